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
    # The sockets that have failed, and those from which no more is to be read.
    broken, ended = set[socket.socket](), set[socket.socket]()

    def copy(source: socket.socket, target: socket.socket, look: Look) -> None:
        try:
            while piece := _receive(source, broken):
                look(piece)
                try:
                    target.sendall(piece)
                except OSError:
                    # What it said before is still on its way back, so read on until that is done.
                    broken.add(target)
                    if target in ended:
                        break
            ended.add(source)
            if source in broken:
                reset(target)
            elif target not in broken:
                with contextlib.suppress(OSError):
                    target.shutdown(socket.SHUT_WR)
        except BaseException:
            interrupt(source, target)
            raise
        finally:
            look(b"")

    (back := threading.Thread(target=copy, args=(far, near, on_back), daemon=True)).start()
    try:
        copy(near, far, on_out)
    finally:
        back.join()


def reset(wire: socket.socket) -> None:
    """Wakes its reader. Closing it then sends a reset, so a cut cannot pass for a clean end."""
    with contextlib.suppress(OSError):
        wire.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        socket.socket.shutdown(wire, socket.SHUT_RD)


def interrupt(*sockets: socket.socket, resetting: bool = True) -> None:
    """Wakes whoever reads or writes them."""
    for each in sockets:
        if resetting:
            reset(each)
        with contextlib.suppress(OSError):
            # Not the method of a TLS socket, which another thread may be using.
            socket.socket.shutdown(each, socket.SHUT_RDWR)


def _receive(source: socket.socket, broken: set[socket.socket]) -> bytes:
    try:
        return source.recv(_CHUNK)
    except OSError:
        broken.add(source)
        return b""
