"""Asks the kernel which sockets listen at an address, through sock_diag(7).

Each is given by its cookie, a number that the kernel never uses twice.
"""

import _socket
import contextlib
import struct
from collections.abc import Iterator

from fumehood.profiles.linux.inside.notices import failure

_SO_COOKIE = 57
SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST = 4, 20, 0x301
_ERROR, _DONE = 2, 3
_LISTENING = 1 << 10
_SHOW_FILE, _FILE = 2, 1
_HEADER = struct.Struct("IHHII")


def cookie_of(socket: _socket.socket) -> bytes:
    return socket.getsockopt(_socket.SOL_SOCKET, _SO_COOKIE, 8)


def on_port(port: int) -> set[bytes]:
    """Those of TCP that a connection to the loopback could reach."""
    found = set()
    for family, length in ((_socket.AF_INET, 4), (_socket.AF_INET6, 16)):
        for row in _dump(struct.pack("BBxxI48x", family, _socket.IPPROTO_TCP, _LISTENING)):
            address = _socket.inet_ntop(family, row[8 : 8 + length]).removeprefix("::ffff:")
            is_local = address.startswith("127.") or address in ("0.0.0.0", "::", "::1")
            if is_local and int.from_bytes(row[4:6]) == port:
                found.add(row[44:52])
    return found


def on_inode(inode: int) -> set[bytes]:
    """The unix sockets whose file has this inode, on any device: overlays give another one."""
    wanted = struct.pack("I", inode & 0xFFFFFFFF)
    rows = _dump(struct.pack("BxxxIII8x", _socket.AF_UNIX, _LISTENING, 0, _SHOW_FILE))
    # The attribute that we asked for comes first, if the socket has a file.
    return {row[8:16] for row in rows if row[18:24] == struct.pack("H", _FILE) + wanted}


def _dump(request: bytes) -> Iterator[bytes]:
    made = _socket.socket(_socket.AF_NETLINK, _socket.SOCK_RAW, SOCK_DIAG)
    with contextlib.closing(made) as line:
        line.send(
            _HEADER.pack(_HEADER.size + len(request), _BY_FAMILY, _DUMP_REQUEST, 0, 0) + request
        )
        while True:
            data, start = line.recv(1 << 16), 0
            while start < len(data):
                length, kind, *_ = _HEADER.unpack_from(data, start)
                body = data[start + _HEADER.size : start + length]
                if kind in (_ERROR, _DONE):
                    if error := -struct.unpack_from("i", body)[0]:
                        raise failure(error)
                    return
                yield body
                start += (length + 3) & ~3
