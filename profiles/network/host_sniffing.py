"""Finds the host names in a connection's TLS ClientHello or first HTTP request. Pure.

Many sites share one address, and these names choose between them.
"""

import re
from collections.abc import Iterator

from fumehood.profiles.network.hosts import is_same, plain_name

MAX_HEAD_BYTES = 1 << 16
_HANDSHAKE, _CLIENT_HELLO, _SERVER_NAME = b"\x16\x03", 1, 0
_MAX_RECORDS = 64


class UnreadableError(Exception):
    """The bytes look like TLS or HTTP, but their host names cannot be parsed."""


def sniff_hosts(first_bytes: bytes) -> list[str] | None:
    """None if more bytes are needed. A server cannot act on so few bytes either."""
    if _HANDSHAKE.startswith(first_bytes[:2]):
        names = _hosts_in_client_hello(first_bytes)
    else:
        names = _hosts_in_request(first_bytes.lstrip(b"\r\n"))
    if names is None and len(first_bytes) > MAX_HEAD_BYTES:
        if first_bytes.startswith(_HANDSHAKE) or re.match(rb"\s*+(?:\Z|[!-~]++ )", first_bytes):
            raise UnreadableError
        return []  # Another protocol, with no line in it.
    return names


def is_http(first_bytes: bytes) -> bool:
    return re.match(rb"[A-Z-]+ [!-~]+ HTTP/1\.[01]\r?\n", first_bytes) is not None


def is_tls(first_byte: bytes) -> bool:
    return first_byte == _HANDSHAKE[:1]


def all_match(name: str, named: list[str]) -> bool:
    """Whether every host in `named` is `name`. Ports are ignored, since they select no site."""
    plain = (plain_name(re.sub(r":[0-9]*\Z", "", each)) for each in named)
    return all(each is not None and is_same(each, name) for each in plain)


def hosts_in_target(method: bytes, target: bytes) -> list[str]:
    """The host in a request line that has an absolute URL or the method CONNECT."""
    if url := re.match(rb"[^/]*://([^/?#]*)", target):
        return [url[1].decode("latin-1")]
    return [target.decode("latin-1")] if method.upper() == b"CONNECT" else []


def _hosts_in_request(data: bytes) -> list[str] | None:
    end = data.find(b"\n")
    if end < 0:
        return None
    words = data[:end].split()
    if len(words) < 3 or not words[-1].upper().startswith(b"HTTP/"):
        return []
    ends = [data.find(blank) for blank in (b"\n\n", b"\n\r\n") if blank in data]
    if not ends:
        return None
    # Headers are read as loosely as any server does: folded lines, stray spaces, and a bare CR.
    head = re.sub(rb"\r?\n[ \t]++(?!(?i:host)\s*:)", b" ", data[end : min(ends)])
    hosts = re.findall(rb"(?i)[\r\n][ \t]*+host[ \t]*+:([^\r\n]*+)", head)
    return [*hosts_in_target(*words[:2]), *(each.strip().decode("latin-1") for each in hosts)]


def _hosts_in_client_hello(data: bytes) -> list[str] | None:
    message, at = b"", 0
    for _ in range(_MAX_RECORDS):
        end = at + 5 + int.from_bytes(data[at + 3 : at + 5])
        if not _HANDSHAKE.startswith(data[at : at + 2]):
            break
        if len(data) < at + 5:
            return None
        # A part of a record counts too, in case a server does not wait for the rest.
        message, at = message + data[at + 5 : end], end
        if len(message) >= 4 + int.from_bytes(message[1:4]):
            if message[0] != _CLIENT_HELLO:
                break
            return [*_server_names(_Fields(message[1:]).sized(3))]
    raise UnreadableError


def _server_names(hello: "_Fields") -> Iterator[str]:
    hello.take(2 + 32)  # The version and the random bytes.
    for width in (1, 2, 1):  # The session, the ciphers and the compressions.
        hello.sized(width)
    extensions = hello.sized(2) if hello.rest else hello
    while extensions.rest:
        kind, body = int.from_bytes(extensions.take(2)), extensions.sized(2)
        names = body.sized(2) if kind == _SERVER_NAME else _Fields(b"")
        while names.rest:
            names.take(1)
            yield bytes(names.sized(2).rest).decode("latin-1")


class _Fields:
    def __init__(self, data: bytes | memoryview) -> None:
        self.rest = memoryview(data)

    def take(self, count: int) -> memoryview:
        if count > len(self.rest):
            raise UnreadableError
        taken, self.rest = self.rest[:count], self.rest[count:]
        return taken

    def sized(self, width: int) -> "_Fields":
        return _Fields(self.take(int.from_bytes(self.take(width))))
