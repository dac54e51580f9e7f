"""What a program has sent reaches the server, however early either side ends."""

import contextlib
import socket
import socketserver
import sys
import threading

import pytest

from fumehood.profiles.network import listening
from support import eventually, output, python

SIZE = 2 << 20
START = """import socket, sys
wire = socket.create_connection(("localhost", int(sys.argv[1])))
wire.sendall(b"PUT / HTTP/1.1\\r\\nHost: localhost\\r\\nContent-Length: %s\\r\\n\\r\\n" % SIZE)
"""
ANSWER = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"


class Sink(socketserver.StreamRequestHandler):
    """Reads a request's head, runs the test's `first`, and then counts the body."""

    def handle(self):
        b"".join(iter(self.rfile.readline, b"\r\n"))
        self.server.first(self.request)
        count = 0
        with contextlib.suppress(OSError):
            while count < self.server.size and (piece := self.rfile.read1(1 << 16)):
                count += len(piece)
        self.server.requests.append(count)


@pytest.fixture(params=["plain", "credential"])
def upload(request, serve, allowing, monkeypatch):
    """Gives the call's result, and the server."""

    def run(first, code, size=SIZE, **sandbox):
        server = serve(Sink, first=first, size=size)
        hosts = [f"localhost:{server.port}"]
        monkeypatch.setenv("API_TOKEN", "dummy-token")
        credentials = [{"env": "API_TOKEN", "hosts": hosts}] * (request.param == "credential")
        hood = allowing(*hosts, credentials=credentials, sandbox=sandbox)
        return python(hood, f"SIZE = b'{size}'\n{START}{code}", str(server.port)), server

    return run


@pytest.fixture
def exited(monkeypatch):
    """Set once the program has exited, and the gateway waits for its uploads."""
    event, real = threading.Event(), listening._await_delivery
    monkeypatch.setattr(listening, "_await_delivery", lambda *both: event.set() or real(*both))
    return event


FILL_EVERY_BUFFER = """wire.settimeout(0.3)
sent = 0
try:
    while sent < int(SIZE):
        sent += wire.send(bytes(1 << 16))
except TimeoutError:
    print(sent)
"""


@pytest.mark.parametrize("answer", [b"", ANSWER], ids=["silent", "answering"])
def test_an_upload_is_finished_after_its_program_has_exited(upload, exited, answer):
    def first(wire):
        exited.wait(30)
        wire.sendall(answer)

    result, server = upload(first, FILL_EVERY_BUFFER, 128 << 20)
    eventually(lambda: server.requests)
    assert (server.requests, result.warnings) == ([int(output(result))], [])


@pytest.mark.parametrize("code", [FILL_EVERY_BUFFER, "wire.sendall(bytes(1 << 20))"])
def test_an_upload_that_the_server_never_takes_is_reported(upload, monkeypatch, code):
    monkeypatch.setattr(listening, "STALLED_SECONDS", 0.2)
    release = threading.Event()
    result, _ = upload(lambda _: release.wait(30), code, 128 << 20)
    release.set()
    assert "did not take all" in result.warnings[0].message


def test_the_time_limit_ends_the_wait_for_an_upload(upload, monkeypatch):
    monkeypatch.setattr(listening, "STALLED_SECONDS", sys.maxsize)
    release = threading.Event()
    result, server = upload(lambda _: release.wait(40), FILL_EVERY_BUFFER, 128 << 20, timeout=2)
    assert (server.requests, "did not take all" in result.text) == ([], True)
    release.set()


@pytest.mark.parametrize("half_closes", [False, True])
def test_an_upload_goes_on_after_an_early_answer(upload, half_closes):
    def first(wire):
        wire.sendall(ANSWER)
        if half_closes:
            wire.shutdown(socket.SHUT_WR)

    size = "" if half_closes else len(ANSWER)
    code = f"print(wire.makefile('rb').read({size}).split()[1]); wire.sendall(bytes(int(SIZE)))"
    result, server = upload(first, code)
    eventually(lambda: server.requests)
    assert (output(result), server.requests, result.warnings) == ("b'202'\n", [SIZE], [])
