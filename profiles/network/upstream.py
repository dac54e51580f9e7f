"""Connects to an allowed host, directly or through the host's own proxy."""

import base64
import functools
import ipaddress
import re
import socket
import ssl
from collections.abc import Iterable

from fumehood.profiles import forks
from fumehood.profiles.network.access import Network, Proxy
from fumehood.profiles.network.host_proxy import proxy_for
from fumehood.profiles.network.hosts import (
    IPV6_LOOPBACK,
    Host,
    allows,
    is_address,
    is_localhost,
    is_public,
    lists_address,
)

CONNECT_SECONDS = 20
_MAX_ADDRESSES = 4
_LONGEST_PROXY_ANSWER = 16 << 10


class StoppedError(Exception):
    """A rule does not let the connection go on. The message says which."""

    def __init__(self, reason: str, cause: str = "stopped") -> None:
        super().__init__(reason)
        self.cause = cause


def connect(network: Network, name: str, port: int, *, is_http: bool = False) -> socket.socket:
    """For plain HTTP, an HTTP proxy opens no tunnel and takes the requests. Raises StoppedError."""
    try:
        return _connect(network, name, port, is_http=is_http)
    except OSError as error:
        raise StoppedError(error.strerror or str(error), "unreachable") from None


def _connect(network: Network, name: str, port: int, *, is_http: bool) -> socket.socket:
    proxy = proxy_for(network.upstream, name, port, is_http=is_http)
    if proxy is None:
        return _connect_to_first(_addresses(network, name, port), port)
    if proxy.problem:
        raise OSError(proxy.problem)
    target = name
    # As in curl, only socks5h leaves the look-up to the proxy.
    if proxy.scheme == "socks5" or _needs_address(network, name, port):
        target = min(_addresses(network, name, port), key=lambda each: ":" in each)
    server = _connect_to_first(_resolve(proxy.name, proxy.port), proxy.port)
    try:
        if proxy.scheme != "http":
            _open_socks_tunnel(server, proxy, target, port)
        elif not is_http:
            _open_http_tunnel(server, proxy, target, port)
    except OSError:
        forks.close(server)
        raise
    return server


def _needs_address(network: Network, name: str, port: int) -> bool:
    """Whether the policy has a rule on this name's address, which a proxy would not apply."""
    limited = (*network.denied, *(rule.host for rule in network.rules))
    if name in network.upstream.addresses or any(is_address(host.name) for host in limited):
        return True
    return _has_only_the_star(network, name, port)


def _has_only_the_star(network: Network, name: str, port: int) -> bool:
    return {host.name for host in network.allowed if host.covers(name, port)} == {"*"}


def _addresses(network: Network, name: str, port: int) -> list[str]:
    found = _candidates(network, name, port)
    kept = [each for each in found if not lists_address(network.denied, each, port)]
    if not kept:
        raise StoppedError(found[0], "denied")
    ruled = [rule.host for rule in network.rules]
    if not network.rules_for(name, port) and any(lists_address(ruled, each, port) for each in kept):
        raise StoppedError("its address has request rules, so no other name may reach it")
    return kept


def _candidates(network: Network, name: str, port: int) -> list[str]:
    if is_localhost(name):
        return ["::1", "127.0.0.1"] if name == IPV6_LOOPBACK else ["127.0.0.1", "::1"]
    if is_address(name) or name in network.upstream.addresses:
        return [network.upstream.addresses.get(name, name)]
    listed = () if _has_only_the_star(network, name, port) else network.allowed
    # The name is resolved once, so that the address that was checked is the one that is used.
    return permitted_addresses(_resolve(name, port), port, listed)


def _resolve(name: str, port: int) -> list[str]:
    return [str(each[4][0]) for each in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)]


def permitted_addresses(addresses: list[str], port: int, allowed: Iterable[Host]) -> list[str]:
    """The addresses that are public or listed. Raises StoppedError if there is none."""
    if kept := [each for each in addresses if is_public(each) or allows(allowed, each, port)]:
        return kept
    raise StoppedError(addresses[0], "private")


def authority(name: str, port: int) -> str:
    return f"[{name}]:{port}" if ":" in name else f"{name}:{port}"


def basic_login(proxy: Proxy) -> bytes:
    """Empty if the proxy has no login."""
    return base64.b64encode(proxy.user + b":" + proxy.password) if proxy.user else b""


@functools.lru_cache(maxsize=4)
def verifying_context(trusted: str) -> ssl.SSLContext:
    context = ssl.create_default_context(cadata=trusted or None)
    context.set_alpn_protocols(["http/1.1"])
    return context


def _connect_to_first(addresses: list[str], port: int) -> socket.socket:
    errors = []
    # The last address is tried too, since it is often of the other IP version.
    for address in dict.fromkeys([*addresses[: _MAX_ADDRESSES - 1], addresses[-1]]):
        try:
            with forks.no_fork:
                family = socket.AF_INET6 if ":" in address else socket.AF_INET
                server = forks.private(socket.socket(family))
        except OSError as error:
            errors.append(error)
            continue
        try:
            server.settimeout(CONNECT_SECONDS)
            server.connect((address, port))
            server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return server
        except OSError as error:
            errors.append(error)
            forks.close(server)
    raise errors[0]


def _open_http_tunnel(server: socket.socket, proxy: Proxy, name: str, port: int) -> None:
    place = authority(name, port)
    head = f"CONNECT {place} HTTP/1.1\r\nHost: {place}\r\n".encode()
    if login := basic_login(proxy):
        head += b"Proxy-Authorization: Basic %s\r\n" % login
    server.sendall(head + b"\r\n")
    answer = b""
    while not answer.endswith(b"\r\n\r\n") and len(answer) < _LONGEST_PROXY_ANSWER:
        answer += _read(server, 1)
    status = re.match(rb"HTTP/1\.[01] (\d{3})", answer)
    if not (status and status[1].startswith(b"2") and answer.endswith(b"\r\n\r\n")):
        raise OSError(f"the proxy answered {status[1].decode() if status else 'no HTTP'}")


def _open_socks_tunnel(server: socket.socket, proxy: Proxy, name: str, port: int) -> None:
    """SOCKS 5 (RFC 1928). Its method 0 has no login, and method 2 has a password (RFC 1929)."""

    def sized(field: bytes) -> bytes:
        return bytes([len(field)]) + field

    server.sendall(b"\5" + sized(b"\0\2" if proxy.user else b"\0"))
    method = _read(server, 2)
    if method == b"\5\2":
        server.sendall(b"\1" + sized(proxy.user) + sized(proxy.password))
        if _read(server, 2)[1]:
            raise OSError("the SOCKS proxy refused the login")
    elif method != b"\5\0":
        raise OSError("the proxy does not speak SOCKS 5, or needs another kind of login")
    try:
        packed = ipaddress.ip_address(name).packed
        address = (b"\1" if len(packed) == 4 else b"\4") + packed
    except ValueError:
        address = b"\3" + sized(name.encode())
    server.sendall(b"\5\1\0" + address + port.to_bytes(2))
    _, status, _, address_type = _read(server, 4)
    if status:
        raise OSError(f"the SOCKS proxy answered with error {status}")
    address_size = {1: 4, 4: 16}.get(address_type) or _read(server, 1)[0]
    _read(server, address_size + 2)  # The proxy's own address and port.


def _read(server: socket.socket, count: int) -> bytes:
    """Exactly this many bytes, since those after a proxy's answer belong to the child."""
    data = b""
    while len(data) < count:
        piece = server.recv(count - len(data))
        if not piece:
            raise OSError("the proxy closed the connection")
        data += piece
    return data
