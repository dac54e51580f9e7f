"""The host's own proxy. Every proxy here is a listener on loopback that connects nowhere."""

import socket
import socketserver
import subprocess

import pytest
from servers import Echo, Tunnel, Web

from fumehood import ConfigurationError
from fumehood.profiles.network.access import Upstream
from fumehood.profiles.network.host_proxy import proxies_in, proxy_for
from support import connecting, has_mounts, output, sh


def chosen(name, port=443, no_proxy="", **environment):
    proxies = dict(proxies_in(environment or {"HTTPS_PROXY": "proxy.test"}))
    fixed = {"fixed.test": "192.0.2.7", "six.test": "2001:db8::7", "near.test": "127.0.0.1"}
    proxy = proxy_for(Upstream(fixed, proxies, no_proxy, ""), name, port)
    return proxy and proxy.name


@pytest.mark.parametrize(
    ("no_proxy", "exempt", "proxied"),
    [
        ("", "localhost near.test", "a.test"),
        ("*", "a.test 192.0.2.7", ""),
        ("A.test.", "a.test x.a.test", "xa.test a.test.test"),
        (" b.test,, .a.test c.test", "a.test x.a.test c.test", "d.test"),
        ("*.a.test", "x.a.test *.a.test", "a.test xa.test"),
        ("a.test:443,b.test:80", "a.test", "b.test"),
        ("192.0.2.9/24", "192.0.2.7 fixed.test", "198.51.100.7 a.test six.test"),
        ("2.7,192.0.2.8,192.0.2.0/99", "192.0.2.8", "192.0.2.7"),
        ("2001:db8::/32", "six.test", "fixed.test"),
        ("[2001:db8::7]:443", "six.test", "fixed.test"),
    ],
)
def test_no_proxy(no_proxy, exempt, proxied):
    names = [*exempt.split(), *proxied.split()]
    assert [name for name in names if chosen(name, no_proxy=no_proxy)] == proxied.split()


def test_all_proxy_is_the_fallback_and_lower_case_wins():
    variables = {"ALL_PROXY": "upper.test", "all_proxy": "all.test", "HTTPS_PROXY": "own.test"}
    assert [chosen("a.test", port, **variables) for port in (80, 443)] == ["all.test", "own.test"]


@pytest.mark.parametrize("url", ["socks4://me:dummy@127.0.0.1:9", "http://me:dummy@127.0.0.1:x"])
def test_an_unusable_proxy_matters_only_where_it_would_be_used(supervisor, web, monkeypatch, url):
    monkeypatch.setenv("ALL_PROXY", url)
    place = f"localhost:{web.port}"
    assert output(sh(supervisor(sandbox={"network": [place]}), f"curl -s {place}")) == "hello"
    with pytest.raises(ConfigurationError, match=r"ALL_PROXY must .* far\.test") as raised:
        supervisor(sandbox={"network": ["far.test"]})
    assert "dummy" not in str(raised.value)
    asking = supervisor({"session": {"ask_network": True}}, approver=lambda _: True)
    assert "ALL_PROXY must" in sh(asking, "curl -s far.test").text


class Forwarding(Web):
    """Like a stock Squid it opens no plain tunnel. It quotes the login, as an error page may."""

    def do_GET(self):
        self.server.requests.append((self.path, self.headers, self.read_body()))
        self.answer(self.headers["Proxy-Authorization"].encode() + b"\n")

    do_POST = do_GET


@pytest.fixture
def forwarding(serve, monkeypatch):
    proxy = serve(Forwarding)
    monkeypatch.setenv("http_proxy", f"http://me:dummy@127.0.0.1:{proxy.port}")
    return proxy


@pytest.mark.parametrize("place", ["far.test", "far.test:8080"])
def test_plain_http_goes_to_the_proxy_as_requests(supervisor, forwarding, resolved, place):
    hood = supervisor(sandbox={"network": [place]})
    result = sh(hood, f"curl -sS -H 'Range: bytes=0-9' -d body {place}/a?b {place}/c")
    assert output(result) == "Basic [REDACTED]**\n" * 2
    for path, (url, headers, body) in zip(("a?b", "c"), forwarding.requests, strict=True):
        assert (url, body, headers["Range"]) == (f"http://{place}/{path}", b"body", "bytes=0-9")
        assert headers["Proxy-Authorization"] == "Basic bWU6ZHVtbXk="
    assert (forwarding.connections, "far.test" in resolved) == (1 if has_mounts(hood) else 2, False)


@pytest.mark.parametrize(
    ("target", "host", "fetched"),
    [
        ("/b", "far.test", ["http://far.test/b"]),
        ("http://far.test:22/b", "far.test:22", ["http://far.test/b"]),
        ("/b", "other.test", []),
        ("http://other.test/", "far.test", []),
        ("@other.test/", "far.test", []),
    ],
)
def test_a_later_request_cannot_choose_another_server(
    supervisor, forwarding, target, host, fetched
):
    code = f"""import http.client
server = http.client.HTTPConnection("far.test")
for target, host in (("/a", "far.test"), {(target, host)}):
    server.request("GET", target, headers={{"Host": host}})
    server.getresponse().read()"""
    output(connecting(supervisor(sandbox={"network": ["far.test"]}), code))
    assert [url for url, _, _ in forwarding.requests] == ["http://far.test/a", *fetched]


def test_another_protocol_is_still_tunnelled(supervisor, serve, monkeypatch):
    proxy = serve(Tunnel, onward=serve(Echo).port)
    monkeypatch.setenv("ALL_PROXY", f"127.0.0.1:{proxy.port}")
    hood = supervisor(sandbox={"network": ["far.test:22"]})
    assert (
        output(connecting(hood, "print(socket.create_connection(('far.test', 22)).recv(3))"))
        == "b'hi '\n"
    )
    assert proxy.requests[0].startswith("CONNECT far.test:22 ")


class Socks(socketserver.StreamRequestHandler):
    """Notes the login and the destination, and then answers one HTTP request itself."""

    def handle(self):
        def sized():
            return read(read(1)[0])

        read, write = self.rfile.read, self.wfile.write
        login = None
        if read(1) == b"\5" and 2 in sized():
            write(b"\5\2")
            login = read(1), sized(), sized()
            write(b"\1\0")
        else:
            write(b"\5\0")
        command = read(4)
        name = sized().decode() if command[3] == 3 else socket.inet_ntoa(read(4))
        self.server.requests.append((login, command, name, int.from_bytes(read(2))))
        write(b"\5\0\0\1" + bytes(6))
        b"".join(iter(self.rfile.readline, b"\r\n"))
        write(b"HTTP/1.1 200 OK\r\nContent-Length: 5\r\n\r\nsocks")


@pytest.mark.parametrize("start", ["socks5h://", "socks5h://me:dummy@", "socks5://"])
def test_a_socks_proxy_is_asked_as_curl_asks_it(supervisor, serve, monkeypatch, start):
    proxy = serve(Socks)
    url, place = f"{start}127.0.0.1:{proxy.port}", f"far.test:{proxy.port}"
    monkeypatch.setenv("ALL_PROXY", url)
    hood = supervisor(sandbox={"network": [place, f"localhost:{proxy.port}"]})
    assert output(sh(hood, f"curl -sS {place}")) == "socks"
    on_the_host = ["curl", "-qsS", "--resolve", f"{place}:127.0.0.1", "-x", url, place]
    assert subprocess.check_output(on_the_host) == b"socks"
    ours, curls = proxy.requests
    assert ours == curls


def test_a_name_resolved_for_socks_must_be_public(supervisor, serve, monkeypatch):
    proxy = serve(Socks)
    monkeypatch.setenv("ALL_PROXY", f"socks5://127.0.0.1:{proxy.port}")
    result = sh(supervisor(sandbox={"network": ["far.test"]}), "curl -sS far.test")
    assert (proxy.connections, "not a public address" in result.text) == (0, True)
