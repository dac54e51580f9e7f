"""Messages from the supervisor into a sandbox, with descriptors. Only plain lines come back."""

import _socket  # `socket` would double the sandbox's start-up.
import marshal
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from typing import Any, NoReturn

_HEADER = 8
_DESCRIPTOR = 4
_MAX_DESCRIPTORS = 8
# macOS lacks these flags. Python ignores SIGPIPE, and a tool's process closes every descriptor.
NO_SIGNAL: int = getattr(_socket, "MSG_NOSIGNAL", 0)
CLOSE_ON_EXEC: int = getattr(_socket, "MSG_CMSG_CLOEXEC", 0)


def adopt(descriptor: int) -> _socket.socket:
    return _socket.socket(_socket.AF_UNIX, _socket.SOCK_STREAM, 0, descriptor)


def send(channel: _socket.socket, message: "Any", descriptors: "Sequence[int]" = ()) -> None:
    body = marshal.dumps(message)
    send_bytes(channel, len(body).to_bytes(_HEADER) + body, descriptors)


def send_bytes(channel: _socket.socket, data: bytes, descriptors: "Sequence[int]") -> None:
    packed = b"".join(each.to_bytes(_DESCRIPTOR, sys.byteorder) for each in descriptors)
    rights = [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, packed)] if descriptors else []
    sent = channel.sendmsg([data], rights, NO_SIGNAL)
    if sent < len(data):
        channel.sendall(data[sent:], NO_SIGNAL)


def receive_bytes(channel: _socket.socket, size: int) -> tuple[bytes, list[int]]:
    room = _socket.CMSG_SPACE(_DESCRIPTOR * _MAX_DESCRIPTORS)
    data, rights, _, _ = channel.recvmsg(size, room, _socket.MSG_WAITALL | CLOSE_ON_EXEC)
    return data, [each for _, _, packed in rights for each in memoryview(packed).cast("i")]


def receive(channel: _socket.socket) -> "tuple[Any, list[int]]":
    """One message and no more. Raises EOFError once the supervisor has hung up."""
    header, descriptors = receive_bytes(channel, _HEADER)
    size, body = int.from_bytes(header), b""
    while len(body) < size:
        piece = channel.recv(size - len(body), _socket.MSG_WAITALL)
        if not piece:
            raise EOFError
        body += piece
    return marshal.loads(body), descriptors


def line(*words: object) -> bytes:
    return (" ".join(map(str, words)).replace("\n", " ") + "\n").encode()


def report(channel: _socket.socket, *words: object) -> None:
    try:
        channel.sendall(line(*words), NO_SIGNAL)
    except OSError:
        os._exit(1)  # Nobody is listening, so nothing may go on.


def fail(channel: _socket.socket, error: Exception) -> "NoReturn":
    report(channel, "error", ascii(str(error))[1:-1])
    os._exit(1)
