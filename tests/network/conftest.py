import contextlib
import os
import socket
import sys

import pytest
from servers import Server, Web, secured

from fumehood.profiles.network.access import CERTIFICATE_VARIABLES
from support import has_mounts, is_fast


@pytest.fixture(autouse=True)
def resolved(monkeypatch):
    """The names that reach the host's resolver. None goes further, and no real proxy is used."""
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name in (*CERTIFICATE_VARIABLES, "SSL_CERT_DIR"):
            monkeypatch.delenv(name)
    names, real = [], socket.getaddrinfo

    def only_loopback(name, *rest, **more):
        names.append(name)
        return real("127.0.0.1", *rest, **more)

    monkeypatch.setattr(socket, "getaddrinfo", only_loopback)
    return names


@pytest.fixture
def serve():
    with contextlib.ExitStack() as servers:
        yield lambda handler=Web, *rest, **more: servers.enter_context(
            Server(handler, *rest, **more)
        )


@pytest.fixture
def web(serve):
    return serve()


@pytest.fixture
def https(serve, tmp_path, monkeypatch):
    """It serves api.test, and the host trusts it."""
    context, file = secured("api.test", tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(file))
    (tmp_path / "served").mkdir()
    return serve(Web, context, root=tmp_path / "served")


@pytest.fixture
def allowing(supervisor):
    """Every name in these tests leads to loopback."""

    def make(*network, session=(), credentials=(), tools=(), sandbox=(), **options):
        names = ("api.test", "other.test", "a.b.api.test", "bücher.test")
        settings = {"network": network, "hosts": dict.fromkeys(names, "127.0.0.1"), **dict(sandbox)}
        policy = {"extends": "agent", "session": dict(session), "sandbox": settings}
        return supervisor({**policy, "credentials": credentials, "tools": tools}, **options)

    return make


@pytest.fixture(params=["plain", "fast", "persistent"])
def shell(request, monkeypatch):
    """Runs a line by each of the three paths."""
    calls = sys.maxsize if request.param == "plain" else 0
    monkeypatch.setattr("fumehood.profiles.linux.pool.JOBS_BEFORE_A_SERVER", calls)

    def run(hood, script):
        result = hood.exec(["bash", "-c", script], persistent=request.param == "persistent")
        assert is_fast(result) == (request.param == "fast" and has_mounts(hood)), result
        return result

    return run
