"""Without a network namespace: a tool reaches its own servers, and none of the host's."""

import select
import socket
import sys

import pytest

from support import agent, cell, eventually, line, output, python

TCP = "socket.create_connection(({host!r}, port), 5).send(b'x')"
INTERNET = {
    "tcp": TCP.format(host="127.0.0.1"),
    "any address": TCP.format(host="0.0.0.0"),
    "mapped": TCP.format(host="::ffff:127.0.0.1"),
    "mptcp": "s = socket.socket(proto=262); s.connect(('127.0.0.1', port))",
    "fast open": "socket.socket().sendto(b'x', socket.MSG_FASTOPEN, ('127.0.0.1', port))",
    "a port that was its own": "s = socket.socket(); s.setsockopt(1, socket.SO_REUSEPORT, 1); "
    "s.bind(('127.0.0.1', port)); s.listen(); s.close(); " + TCP.format(host="127.0.0.1"),
}


def heard(listener, seconds=0):
    return bool(select.select([listener], [], [], seconds)[0])


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0), reuse_port=True) as listener:
        yield listener


@pytest.fixture
def unix(workspace, monkeypatch):
    """Makes a socket of the host's in the workspace."""
    monkeypatch.chdir(workspace)
    made = []

    def make(name, kind=socket.SOCK_STREAM):
        made.append(socket.socket(socket.AF_UNIX, kind))
        made[-1].bind(name)
        if kind == socket.SOCK_STREAM:
            made[-1].listen()
        return made[-1]

    yield make
    for each in made:
        each.close()


@pytest.mark.parametrize("name", INTERNET)
def test_no_server_of_the_hosts_is_reached(hood, attempt, server, name):
    code = f"port = {server.getsockname()[1]}; {INTERNET[name]}"
    assert (bool(attempt(hood, code)), heard(server)) == (True, False)
    if attempt(None, code):
        pytest.skip("this kernel refuses it without the sandbox too")
    assert heard(server, 20)


@pytest.mark.parametrize(
    ("kind", "code"),
    [
        (socket.SOCK_STREAM, "socket.socket(socket.AF_UNIX).connect(name)"),
        (socket.SOCK_DGRAM, "socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM).sendto(b'x', name)"),
        (socket.SOCK_DGRAM, "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'x', name)"),
        (socket.SOCK_DGRAM, "socket.socketpair(type=socket.SOCK_RAW)[0].sendto(b'x', name)"),
    ],
)
@pytest.mark.parametrize("is_abstract", [False, True])
def test_no_unix_socket_of_the_hosts_is_reached(
    hood, attempt, unix, marker, kind, code, is_abstract
):
    name = f"\0{marker}" if is_abstract else "host"
    listener, code = unix(name, kind), f"name = {name!r}; {code}"
    assert (bool(attempt(hood, code)), heard(listener)) == (True, False)
    assert (attempt(None, code), heard(listener)) == (None, True)


def test_a_hosts_socket_cannot_take_the_name_of_its_own(hood, attempt, unix):
    listener = unix("host")
    code = "s = socket.socket(socket.AF_UNIX); s.bind('own'); os.rename('host', 'own'); s.listen()"
    assert attempt(hood, f"{code}; socket.socket(socket.AF_UNIX).connect('own')") == "EACCES"
    assert not heard(listener)


def test_a_second_thread_cannot_swap_the_address(hood, attempt, server):
    code = f"""
own = socket.create_server(("127.0.0.1", 0), backlog=1000)
def packed(port): return struct.pack("H", 2) + struct.pack("!H4B8x", port, 127, 0, 0, 1)
both = packed(own.getsockname()[1]), packed({server.getsockname()[1]})
address = ctypes.create_string_buffer(both[0])
def swap():
    while True:
        for each in both:
            address.raw = each
sys.setswitchinterval(1e-5)
threading.Thread(target=swap, daemon=True).start()
results = set()
for turn in range(5000):
    with socket.socket() as client:
        results.add(result := libc.connect(client.fileno(), address, 16))
        if result == 0:
            own.accept()[0].close()
    if turn > 200 and len(results) == 2:
        break
assert len(results) == 2
"""
    assert (attempt(hood, code), heard(server)) == (None, False)


def test_its_own_servers_work_as_usual(hood):
    code = """import asyncio, socket
def talk(host, family=socket.AF_INET, to=None, **more):
    with socket.create_server((host, 0), family=family, **more) as server:
        server.listen(5)
        client = socket.create_connection((to or host, server.getsockname()[1]))
        peer = server.accept()[0]
        client.sendall(b"x")
        client.close()
        assert (peer.recv(9), peer.recv(9)) == (b"x", b"")
talk("127.0.0.1"), talk("", to="localhost"), talk("127.0.0.2")
if socket.has_dualstack_ipv6():
    talk("", socket.AF_INET6, "127.0.0.1", dualstack_ipv6=True)
with socket.socket() as finder:  # The usual way to find a free port.
    finder.bind(("", 0))
    port = finder.getsockname()[1]
async def main():
    async with await asyncio.start_server(lambda r, w: w.write(b"ok\\n"), "127.0.0.1", port):
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        print((await reader.readline()).decode(), end="")
asyncio.run(main())
for _ in range(1500):
    socket.socket().close()
try:
    socket.create_connection(("127.0.0.1", port))
except ConnectionRefusedError:
    print("closed")"""
    assert output(python(hood, code)) == "ok\nclosed\n"


SERVE = (
    "import socket; s = socket.create_server(('', {})); s.setblocking(False); s.getsockname()[1]"
)


def test_the_host_and_other_sandboxes_cannot_reach_its_server(supervisor, attempt):
    hood = supervisor("agent")
    result = cell(hood, SERVE.format(0))
    if "signed-loopback" in result.enforcement.missing:
        pytest.skip("this kernel cannot sign TCP")
    code = f"socket.create_connection(('127.0.0.1', {result.value}), 0.3)"
    assert attempt(supervisor(), code) == "ECONNREFUSED"
    with pytest.raises(TimeoutError):
        socket.create_connection(("127.0.0.1", int(result.value)), 0.3)
    assert "BlockingIOError" in cell(hood, "s.accept()").error
    assert "Permission" in cell(hood, "s.setsockopt(6, 32, bytes(216))").error
    output(line(hood, f'{sys.executable} -c "import socket; {code.replace("0.3", "20")}"'))
    assert cell(hood, "s.accept()").status == "executed"


def test_a_published_port_is_open_to_the_host_on_loopback_only(supervisor):
    with socket.create_server(("127.0.0.1", 0)) as finder:
        port = finder.getsockname()[1]
    hood = supervisor(agent(sandbox={"publish": [port]}))
    cell(hood, SERVE.format(port))
    socket.create_connection(("127.0.0.1", port), 20).close()
    eventually(lambda: cell(hood, "s.accept()").status == "executed")
    assert cell(hood, "s.getsockopt(1, 25, 16)").value == repr(b"lo\0")  # SO_BINDTODEVICE
    assert "Permission" in cell(hood, "s.setsockopt(1, 25, b'')").error


def test_no_abstract_name_is_served(hood, attempt, marker):
    code = f"s = socket.socket(socket.AF_UNIX); s.bind('\\0{marker}'); s.listen()"
    assert (attempt(hood, code), attempt(None, code)) == ("EACCES", None)


def test_a_listed_port_needs_no_proxy_and_is_recorded(supervisor, server):
    port = server.getsockname()[1]
    code = f"import socket; socket.create_connection(('127.0.0.1', {port})).send(b'hello\\n')"
    sandbox = {"network": [f"localhost:{port}"]}
    denied = python(supervisor(sandbox=sandbox | {"deny_network": ["localhost"]}), code)
    assert (denied.status, heard(server)) == ("failed", False)
    result = python(supervisor(sandbox=sandbox), code)
    assert [(each.port, each.sent_bytes) for each in result.connections] == [(port, 6)]
    with server.accept()[0] as peer:
        assert peer.recv(9) == b"hello\n"


def test_a_granted_unix_socket_is_reached(supervisor, attempt, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with socket.socket(socket.AF_UNIX) as listener:
        listener.bind("s")
        listener.listen()
        code = "socket.socket(socket.AF_UNIX).connect('../s')"
        assert (attempt(supervisor(), code), heard(listener)) == ("EACCES", False)
        granted = supervisor(sandbox={"sockets": [str(tmp_path / "s")]})
        assert (attempt(granted, code), heard(listener)) == (None, True)
