"""Copies bytes both ways between two sockets, with one buffer for each direction."""

import contextlib
import socket
import struct
import threading
from collections.abc import Callable

_CHUNK = 1 << 17
# Sees each piece before it is sent on, and may raise to end the connection.
Look = Callable[[bytes], object]


def relay(near: socket.socket, far: socket.socket, on_out: Look, on_back: Look) -> None:
    """Returns when both directions have ended. Each `Look` gets an empty piece at its end."""
    for each in (near, far):
        each.settimeout(None)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        each.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    back = threading.Thread(target=_copy, args=(far, near, on_back), daemon=True)
    back.start()
    try:
        _copy(near, far, on_out)
    finally:
        back.join()


def interrupt(*sockets: socket.socket, resetting: bool = True) -> None:
    """Wakes whoever waits on them. After a reset, the other end cannot take the cut for an end."""
    for each in sockets:
        with contextlib.suppress(OSError):
            if resetting:
                each.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            # Not the method of a TLS socket, which another thread may be using.
            socket.socket.shutdown(each, socket.SHUT_RDWR)


def _copy(source: socket.socket, target: socket.socket, look: Look) -> None:
    try:
        while piece := source.recv(_CHUNK):
            look(piece)
            target.sendall(piece)
        target.shutdown(socket.SHUT_WR)
    except OSError:
        interrupt(source, target, resetting=False)  # What the kernel holds still goes out.
    except BaseException:
        interrupt(source, target)
        raise
    finally:
        look(b"")
