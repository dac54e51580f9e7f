"""A list of hosts, with real clients and servers on loopback."""

import io
import json
import re
import socket
import subprocess
import sys
import tarfile
import threading
import zipfile
from pathlib import Path

import pytest
from servers import Echo, Silent, Tunnel

from fumehood import ConfigurationError, tool
from support import (
    cell,
    cli,
    connecting,
    eventually,
    has_mounts,
    line,
    logged_calls,
    need,
    output,
    python,
    sh,
    warned,
    write,
)


def rows(result):
    return [(each.host, each.port, each.allowed) for each in result.connections]


def test_one_host_is_reached_and_another_sees_nothing(allowing, shell, serve, log, resolved):
    listed, other = serve(), serve()
    hood = allowing(f"api.test:{listed.port}")
    result = shell(hood, f"curl -sS http://API.test.:{listed.port}/")
    assert (output(result), rows(result)) == ("hello", [("api.test", listed.port, True)])
    assert (result.connections[0].sent_bytes > 50, result.connections[0].received_bytes > 50) == (
        True,
        True,
    )
    assert (result.denials, "gateway" in result.enforcement.layers) == ([], True)
    places = [("other.test", listed.port), ("other.test", other.port), ("api.test", other.port)]
    for name, port in places:
        result = shell(hood, f"curl -sS http://{name}:{port}/")
        assert (result.status, rows(result)) == ("failed", [(name, port, False)])
        (denial,) = result.denials
        assert (denial.source, denial.remedy) == ("observed", f"--network {name}:{port}")
    for name in ("localhost", "127.0.0.1", "127.77.9.9"):
        assert shell(hood, f"curl -sS {name}:{listed.port} {name}:{other.port}").stdout == ""
    assert (listed.connections, other.connections, resolved) == (1, 0, [])
    assert logged_calls(log)[1]["connections"][0]["allowed"] is False
    assert (
        output(shell(allowing(f"other.test:{other.port}"), f"curl -s other.test:{other.port}"))
        == "hello"
    )


def test_any_tcp_protocol_and_the_hosts_own_port(allowing, shell, serve):
    echo = serve(Echo)
    hood = allowing(f"*.api.test:{echo.port}", f"localhost:{echo.port}", f"bücher.test:{echo.port}")
    names = ("a.b.api.test", "xn--bcher-kva.test")
    for name in names:
        code = f"""line = socket.create_connection(("{name}", {echo.port}))
print(line.recv(3), line.send(b"ping"), line.recv(4))"""
        assert output(connecting(hood, code)) == "b'hi ' 4 b'ping'\n"
    assert connecting(hood, f"socket.create_connection(('api.test', {echo.port}))").exit_code
    # Only bubblewrap's sandbox resolves names for a program that knows no proxy.
    for name in ("localhost", "127.0.0.1", *(names if has_mounts(hood) else ())):
        talk = f"exec 5<> /dev/tcp/{name}/{echo.port}; head -c3 <&5; printf ping >&5; head -c4 <&5"
        assert output(shell(hood, talk)) == "hi ping"
    assert shell(hood, f"true < /dev/tcp/api.test/{echo.port}").status == "failed"


def test_what_is_sent_just_before_the_end_arrives(allowing, confiner, shell, serve):
    echo = serve(Echo)
    name = "api.test" if confiner == "bubblewrap" else "localhost"
    output(shell(allowing(f"{name}:{echo.port}"), f"echo last > /dev/tcp/{name}/{echo.port}"))
    eventually(lambda: echo.requests == [b"last\n"])


@pytest.mark.bubblewrap("only a network namespace has a resolver")
def test_a_look_up_alone_is_on_record_and_reaches_no_resolver(allowing, resolved):
    result = sh(allowing("api.test"), "getent ahostsv4 secret-data.other.test")
    assert (rows(result), resolved) == ([("secret-data.other.test", None, False)], [])
    assert result.denials[0].remedy == "--network secret-data.other.test"


def test_a_name_that_leads_to_this_machine_needs_the_hosts_word(supervisor, web, resolved):
    fetch, entry = f"curl -sS inner.test:{web.port}", f"inner.test:{web.port}"
    result = sh(supervisor(sandbox={"network": [entry]}), fetch)
    assert (web.connections, resolved, rows(result)[0][2]) == (0, ["inner.test"], False)
    assert result.denials[0].remedy == 'hosts = { "inner.test" = "127.0.0.1" }'
    assert "not a public address" in result.text
    assert (
        output(sh(supervisor(sandbox={"network": [entry, f"127.0.0.1:{web.port}"]}), fetch))
        == "hello"
    )
    assert resolved == ["inner.test"] * 2


def test_another_name_in_the_host_header_or_greeting_is_refused(allowing, web, https):
    hood = allowing(f"api.test:{web.port}", f"api.test:{https.port}")
    fronted = f"--connect-to other.test:443:api.test:{https.port} -k https://other.test/"
    for words in (f"-H 'Host: other.test' api.test:{web.port}", fronted):
        result = sh(hood, f"curl -sS {words}")
        assert (result.status, rows(result)[0][2], "named another host" in result.text) == (
            "failed",
            False,
            True,
        )
    assert (web.requests, https.requests) == ([], [])
    assert output(sh(hood, f"curl -sS https://api.test:{https.port}/")) == "hello"


def test_there_is_no_udp(allowing):
    with socket.socket(type=socket.SOCK_DGRAM) as listener:
        listener.bind(("127.0.0.1", 0))
        port = listener.getsockname()[1]
        sh(allowing(f"api.test:{port}"), f"bash -c 'echo in > /dev/udp/api.test/{port}'")
        listener.sendto(b"control", listener.getsockname())
        assert listener.recv(100) == b"control"


def test_a_server_that_is_down_is_no_denial(allowing):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        result = sh(allowing(f"api.test:{port}"), f"curl -sS api.test:{port}")
    assert (rows(result), result.denials) == ([("api.test", port, True)], [])
    assert "Connection refused" in result.warnings[0].message


def test_without_a_list_the_denial_names_the_option(supervisor, web, workspace):
    result = sh(supervisor(), f"curl -sS localhost:{web.port}")
    assert result.denials[0].remedy == f"--network localhost:{web.port}"
    assert (result.connections, "gateway" in result.enforcement.layers) == ([], False)
    words = ("exec", *result.denials[0].remedy.split(), "--workspace", ".")
    assert cli(*words, "--", "curl", "-s", f"localhost:{web.port}", cwd=workspace).stdout == "hello"


def test_many_connections_at_once(allowing, serve):
    echo = serve(Echo)
    code = f"""import socket
held = [socket.create_connection(("api.test", {echo.port})) for _ in range(200)]
print(sum(each.recv(3) == b"hi " for each in held))"""
    result = connecting(allowing(f"api.test:{echo.port}"), code)
    assert (output(result), len(result.connections)) == ("200\n", 200)


def test_a_reset_does_not_become_a_clean_end(allowing, web):
    assert sh(allowing(f"api.test:{web.port}"), f"curl -s api.test:{web.port}/cut").exit_code == 56


def test_abandoned_connections_give_way(allowing, serve, web, monkeypatch):
    monkeypatch.setattr("fumehood.profiles.network.listening.MAX_CONNECTIONS", 3)
    silent = serve(Silent, release=threading.Event())
    hood = allowing(f"localhost:{silent.port}", f"api.test:{web.port}")
    output(line(hood, f"for n in 1 2 3; do true < /dev/tcp/localhost/{silent.port}; done"))
    eventually(lambda: silent.connections == 3)
    assert output(line(hood, f"curl -s api.test:{web.port}", timeout=30)) == "hello"
    silent.release.set()


def test_a_declared_tool_gets_only_its_own_list(allowing, serve):
    first, second = serve(), serve()
    command = {"command": ["curl", "-s", f"api.test:{first.port}", f"api.test:{second.port}"]}
    entries = [
        {"name": "none", **command},
        {"name": "own", **command, "permissions": {"network": [f"api.test:{second.port}"]}},
        {"name": "run_python", "permissions": {"network": "none"}},
    ]
    hood = allowing(f"api.test:{first.port}", tools=entries)
    assert hood.call("none").stdout == ""
    assert hood.call("own").denials[0].remedy == f'permissions.network = ["api.test:{first.port}"]'
    cell(hood, f"import socket; socket.create_connection(('api.test', {first.port}))")
    assert (first.connections, second.connections) == (0, 1)
    assert output(line(hood, f"curl -s api.test:{first.port}")) == "hello"


def test_a_function_declares_its_hosts(supervisor, web):
    url = f"http://localhost:{web.port}/"

    @tool(network=[f"localhost:{web.port}"])
    def fetch() -> str:
        import urllib.request

        return urllib.request.urlopen(url).read().decode()

    hood = supervisor(tools=[fetch])
    assert [hood.call("fetch").value for _ in range(3)] == ["hello"] * 3


def test_a_dry_run_has_none_and_review_says_what_was_sent(allowing, web, workspace):
    fetch, entry = f"curl -s api.test:{web.port} > a.txt", f"api.test:{web.port}"
    write(workspace / "a.txt", "old")
    line(allowing(entry, session={"persistent": False}, dry_run=True), fetch)
    assert web.connections == 0
    asked = []
    session = {"persistent": False, "mode": "review"}
    result = line(
        allowing(entry, session=session, approver=lambda r: bool(asked.append(r.text))), fetch
    )
    assert web.connections == 1
    assert "cannot be taken back" in asked[0]
    assert "cannot be taken back" in result.text


@pytest.mark.parametrize("answer", [True, False])
def test_the_approver_is_asked_once_for_each_host(allowing, shell, web, log, answer):
    asked = []
    hood = allowing(
        session={"ask_network": True}, approver=lambda r: asked.append(r.text) or answer
    )
    for name in ("api.test", "api.test", "other.test"):
        assert (
            shell(hood, f"curl -s {name}:{web.port} {name}:{web.port}").stdout
            == "hellohello" * answer
        )
    assert [
        f"{name}:{web.port}" in text
        for name, text in zip(("api.test", "other.test"), asked, strict=True)
    ] == [True] * 2
    # The gateway as a proxy takes one plain request to a connection.
    assert web.connections == (3 if has_mounts(hood) else 6) * answer
    assert [call["tool"] for call in logged_calls(log)].count("ask_network") == 2


def test_a_job_loses_a_host_when_the_answers_are_forgotten(allowing, web, workspace):
    hood = allowing(session={"ask_network": True}, approver=lambda _: True)
    fetch = f"curl -s api.test:{web.port}"
    step = f"until [ -e go$n ]; do sleep 0.01; done; {fetch}; touch done$n"
    line(hood, f"{fetch}; for n in 1 2; do {step}; done &")
    for number in (1, 2):
        write(workspace / f"go{number}")
        eventually((workspace / f"done{number}").exists)
        hood.set_mode("auto")
    assert web.connections == 2


def test_with_nobody_to_ask_the_answer_is_no(allowing, web):
    result = line(allowing(session={"ask_network": True}), f"curl -s api.test:{web.port}")
    assert (web.connections, result.denials[0].remedy) == (0, f"--network api.test:{web.port}")


def test_the_hosts_proxy_is_used(supervisor, serve, monkeypatch, resolved):
    proxy = serve(Tunnel, onward=(port := serve(Echo).port))
    monkeypatch.setenv("HTTPS_PROXY", f"http://me:dummy@127.0.0.1:{proxy.port}")
    talk = f"print(socket.create_connection(('far.test', {port})).recv(3))"
    sandbox = {"network": [f"far.test:{port}"]}
    hood = supervisor(sandbox=sandbox)
    assert connecting(hood, talk).stdout == "b'hi '\n"
    variables = output(sh(hood, "env")).lower()
    assert ("me:dummy" in variables, "_proxy=" in variables) == (False, not has_mounts(hood))
    assert proxy.requests[0].startswith(f"CONNECT far.test:{port} ")
    assert ("Basic bWU6ZHVtbXk=" in proxy.requests[0], "far.test" in resolved) == (True, False)
    monkeypatch.setenv("NO_PROXY", ".test")
    connecting(supervisor(sandbox=sandbox), talk)
    assert (proxy.connections, "far.test" in resolved) == (1, True)


@pytest.mark.bubblewrap("the address belongs to a network namespace")
def test_a_listed_address_becomes_one_of_the_sandboxs_own(supervisor):
    """Nothing connects to it: that a program can bind it shows where a connection would arrive."""
    code = "import socket; socket.socket().bind(('192.0.2.7', 0))"
    assert python(supervisor(sandbox={"network": ["192.0.2.7:9"]}), code).status == "executed"
    assert python(supervisor(sandbox={"network": ["api.test"]}), code).status == "failed"


def test_a_wrapped_server_has_the_list(allowing, web):
    script = str(Path(__file__).parents[1] / "adapters" / "scripted_mcp.py")
    hood = allowing(
        f"localhost:{web.port}", sandbox={"read": [script]}, wrap=[sys.executable, script]
    )
    assert hood.call("connect", {"text": str(web.port)}).status == "executed"
    eventually(lambda: web.connections == 1)
    assert all(each.has_network for each in hood.tool_info())


def test_certificates_that_a_tool_could_change_are_refused(allowing, workspace, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(write(workspace / "ca.pem")))
    with pytest.raises(ConfigurationError, match=r"SSL_CERT_FILE .* where tools can write"):
        allowing("api.test")


def test_a_jobs_connections_between_calls_are_logged(allowing, web, workspace, log):
    hood = allowing(f"api.test:{web.port}")
    line(hood, f"(until [ -e go ]; do sleep 0.01; done; curl -s {{api,other}}.test:{web.port}) &")
    write(workspace / "go")

    def logged():
        return [each["host"] for call in logged_calls(log) for each in call.get("connections", ())]

    eventually(lambda: logged() == ["api.test", "other.test"])


def test_a_spawned_server_has_the_list(allowing, web):
    server = allowing(f"api.test:{web.port}").spawn(["curl", "-s", f"api.test:{web.port}"])
    assert (server.stdout.read(), rows(server.wait())) == (b"hello", [("api.test", web.port, True)])


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def test_a_published_port_leads_to_the_agents_server(allowing, tmp_path, workspace):
    port, unpublished = free_port(), free_port()
    hood = allowing(sandbox={"publish": [port]})
    for each in (port, unpublished):
        answer = "lambda reader, writer: (writer.write(b'page'), writer.close())"
        output(
            cell(hood, f"import asyncio; await asyncio.start_server({answer}, '127.0.0.1', {each})")
        )
    with socket.create_connection(("127.0.0.1", port)) as client:
        assert client.recv(10) == b"page"
    with pytest.raises(ConfigurationError, match=f"port {port} cannot be opened"):
        allowing(sandbox={"publish": [port]})
    file = write(tmp_path / "a.toml", f'extends = "agent"\nsandbox.publish = [{port}]')
    proposal = '{"tool": "run_python", "arguments": {"code": "1"}}'
    for words in (
        ("check", "--policy", file, "-"),
        ("policy", "diff", file, file, "--proposals", "-"),
    ):
        assert cli(*words, input=proposal, cwd=workspace).returncode == 0
    # On the host's own loopback, the kernel drops the packets instead.
    with pytest.raises(ConnectionRefusedError if has_mounts(hood) else TimeoutError):
        socket.create_connection(("127.0.0.1", unpublished), 1)
    hood.close()
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection(("127.0.0.1", port))


def test_directory_only_mode_says_that_no_list_holds(supervisor, web):
    hood = supervisor(sandbox={"network": ["api.test"]}, backend="directory")
    result = sh(hood, f"curl -s 127.0.0.1:{web.port}")
    assert (result.stdout, warned(result)) == ("hello", ["network_not_enforced"])
    assert "network-list" in result.enforcement.missing


def test_pip_and_uv_install(allowing, https, workspace):
    with zipfile.ZipFile(https.root / "tiny-1.0-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "")
        wheel.writestr(
            "tiny-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1.0\n"
        )
        wheel.writestr(
            "tiny-1.0.dist-info/WHEEL",
            "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        )
        wheel.writestr("tiny-1.0.dist-info/RECORD", "")
    write(
        https.root / "simple/tiny",
        '<a href="/tiny-1.0-py3-none-any.whl">tiny-1.0-py3-none-any.whl</a>',
    )
    hood, index = allowing(f"api.test:{https.port}"), f"-i https://api.test:{https.port}/simple"
    pip = "env/bin/pip install --disable-pip-version-check"
    output(line(hood, f"{sys.executable} -m venv env && {pip} {index} --target by-pip tiny"))
    output(line(hood, f"{sys.executable} -m uv pip install -p env {index} --target by-uv tiny"))
    assert [(workspace / each / "tiny.py").exists() for each in ("by-pip", "by-uv")] == [True] * 2


def test_npm_installs_and_node_fetches(allowing, https, workspace):
    need("node", "npm")
    url, about = f"https://api.test:{https.port}", {"name": "tiny", "version": "1.0.0"}
    with tarfile.open(https.root / "tiny.tgz", "w:gz") as package:
        (entry := tarfile.TarInfo("package/package.json")).size = len(text := json.dumps(about))
        package.addfile(entry, io.BytesIO(text.encode()))
    versions = {"1.0.0": {**about, "dist": {"tarball": f"{url}/tiny.tgz"}}}
    write(
        https.root / "tiny",
        json.dumps({**about, "dist-tags": {"latest": "1.0.0"}, "versions": versions}),
    )
    hood = allowing(f"api.test:{https.port}")
    output(
        line(hood, f"npm install --prefix . --no-audit --no-update-notifier --registry {url} tiny")
    )
    assert (workspace / "node_modules/tiny/package.json").exists()
    knows_proxies = "--use-env-proxy" in output(line(hood, "node --help"))
    fetch = f"fetch('{url}').then(r => r.text()).then(console.log)"
    fetched = line(hood, f'node -e "{fetch}"').stdout
    assert fetched == ("hello\n" if has_mounts(hood) or knows_proxies else "")


def sockets_of_a_new_child():
    listing = subprocess.check_output(["ls", "-l", "/proc/self/fd"], close_fds=False, text=True)
    return set(re.findall(r"socket:\[\d+\]", listing))


def test_the_hosts_children_inherit_no_socket(allowing, web):
    port, before = free_port(), sockets_of_a_new_child()
    hood = allowing(
        sandbox={"publish": [port]}, session={"ask_network": True}, approver=lambda _: True
    )
    # An approved port gets a listener of its own, which comes from the sandbox.
    assert output(line(hood, f"curl -s api.test:{web.port}")) == "hello"
    keep = "lambda reader, writer: (kept.append(writer), writer.write(b'page'))"
    start = f"await asyncio.start_server({keep}, '127.0.0.1', {port})"
    output(cell(hood, f"import asyncio; kept = []; {start}"))
    with socket.create_connection(("127.0.0.1", port)) as client:
        assert (client.recv(4), sockets_of_a_new_child()) == (b"page", before)
        client.set_inheritable(True)
        assert sockets_of_a_new_child() != before


@pytest.mark.parametrize("entry", ["localhost", "[::1]"])
def test_a_listed_port_is_reached_over_ipv6(allowing, shell, serve, web, entry):
    try:
        six, unlisted = serve(address=("::1", web.port)), serve(address=("::1", 0))
    except OSError:
        pytest.skip("there is no IPv6 loopback")
    hood = allowing(f"{entry}:{web.port}", f"api.test:{unlisted.port}")
    assert output(shell(hood, f"curl -sSg 'http://[::1]:{web.port}'")) == "hello"
    assert (six.connections, web.connections) == (1, 0)
    refused = shell(hood, f"curl -sSg 'http://[::1]:{unlisted.port}'")
    assert unlisted.connections == 0
    assert refused.denials[0].remedy == f"--network localhost:{unlisted.port}"


def test_the_hosts_default_socket_timeout_ends_no_connection(allowing, serve, https, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "dummy-token")
    hosts = [f"api.test:{https.port}", f"api.test:{serve().port}"]
    hood = allowing(*hosts, credentials=[{"env": "API_TOKEN", "hosts": hosts[:1]}])
    code = f"""import http.client as c, time
for server in (c.HTTPSConnection({hosts[0]!r}), c.HTTPConnection({hosts[1]!r})):
    server.connect()
    for _ in range(2):
        time.sleep(0.2)
        server.request("GET", "/")
        print(server.getresponse().read().decode())"""
    socket.setdefaulttimeout(0.1)
    try:
        result = connecting(hood, code)
    finally:
        socket.setdefaulttimeout(None)
    assert (output(result), len(result.connections)) == ("hello\n" * 4, 2)
