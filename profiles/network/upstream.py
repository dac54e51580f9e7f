"""Connects to an allowed host, directly or through the host's own proxy."""

import functools
import re
import socket
import ssl
from collections.abc import Iterable
from urllib.request import proxy_bypass_environment  # type: ignore[attr-defined]

from fumehood.profiles import forks
from fumehood.profiles.network.access import Network, Proxy, Upstream
from fumehood.profiles.network.hosts import Host, allows, is_address, is_localhost, is_public

CONNECT_SECONDS = 20
_MAX_ADDRESSES = 4
_LONGEST_PROXY_ANSWER = 16 << 10


class StoppedError(Exception):
    """A rule does not let the connection go on. The message says which."""

    def __init__(self, reason: str, cause: str = "stopped") -> None:
        super().__init__(reason)
        self.cause = cause


def connect(network: Network, name: str, port: int) -> socket.socket:
    """Raises StoppedError."""
    try:
        return _connect(network, name, port)
    except OSError as error:
        raise StoppedError(error.strerror or str(error), "unreachable") from None


def _connect(network: Network, name: str, port: int) -> socket.socket:
    upstream = network.upstream
    fixed = upstream.addresses.get(name) or (name if is_address(name) else None)
    is_loopback = is_localhost(name) or (fixed or "").startswith(("127.", "::1"))
    if not is_loopback and (proxy := proxy_for(upstream, name, port)):
        return _open_tunnel(proxy, fixed or name, port)
    if fixed or is_localhost(name):
        return _connect_to_first([fixed] if fixed else ["127.0.0.1", "::1"], port)
    # The name is resolved once, so that the address that was checked is the one that is used.
    found = [str(each[4][0]) for each in socket.getaddrinfo(name, port, type=socket.SOCK_STREAM)]
    return _connect_to_first(permitted_addresses(found, port, network.allowed), port)


def permitted_addresses(addresses: list[str], port: int, allowed: Iterable[Host]) -> list[str]:
    """The addresses that are public or listed. Raises StoppedError if there is none."""
    if kept := [each for each in addresses if is_public(each) or allows(allowed, each, port)]:
        return kept
    raise StoppedError(addresses[0], "private")


def proxy_for(upstream: Upstream, name: str, port: int) -> Proxy | None:
    is_exempt = proxy_bypass_environment(f"{name}:{port}", {"no": upstream.no_proxy})
    return None if is_exempt else upstream.proxies.get("http" if port == 80 else "https")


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


def _open_tunnel(proxy: Proxy, name: str, port: int) -> socket.socket:
    found = socket.getaddrinfo(proxy.name, proxy.port, type=socket.SOCK_STREAM)
    server = _connect_to_first([str(each[4][0]) for each in found], proxy.port)
    place = f"[{name}]:{port}" if ":" in name else f"{name}:{port}"
    lines = [f"CONNECT {place} HTTP/1.1", f"Host: {place}"]
    lines += [f"Proxy-Authorization: {proxy.authorization}"] * bool(proxy.authorization)
    try:
        server.sendall("\r\n".join([*lines, "", ""]).encode())
        answer = b""
        # The answer is read byte by byte, since the bytes after it belong to the child.
        while not answer.endswith(b"\r\n\r\n") and len(answer) < _LONGEST_PROXY_ANSWER:
            answer += (byte := server.recv(1))
            if not byte:
                break
        status = re.match(rb"HTTP/1\.[01] (\d{3})", answer)
        if not (status and status[1].startswith(b"2") and answer.endswith(b"\r\n\r\n")):
            raise OSError(f"the proxy answered {status[1].decode() if status else 'no HTTP'}")
    except OSError:
        forks.close(server)
        raise
    return server
