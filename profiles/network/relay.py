"""Copies bytes both ways between two sockets, with one buffer for each direction."""

import contextlib
import fcntl
import select
import socket
import struct
import sys
import termios
import threading
import time
from collections.abc import Callable

_CHUNK = 1 << 17
_SO_NWRITE = 0x1024  # On macOS, the size of a socket's send queue.
# Gets each piece, and gives the bytes to send on. It may raise to end the connection.
Filter = Callable[[bytes], bytes]


def relay(near: socket.socket, far: socket.socket, on_out: Filter, on_back: Filter) -> None:
    """Returns when both directions have ended. Each `Filter` gets an empty piece at its end."""
    for each in (near, far):
        each.settimeout(None)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        each.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    # The sockets that have failed, and those from which no more is to be read.
    broken, ended = set[socket.socket](), set[socket.socket]()

    def copy(source: socket.socket, target: socket.socket, convert: Filter) -> None:
        try:
            while piece := _receive(source, broken):
                piece = convert(piece)
                try:
                    target.sendall(piece)
                except OSError:
                    # The target's earlier bytes may still be on their way, so keep reading.
                    broken.add(target)
                    if target in ended:
                        break
            if not broken:
                with contextlib.suppress(OSError):
                    target.shutdown(socket.SHUT_WR)
            drain(target)
            ended.add(source)
            if source in broken:
                reset(target)
        except BaseException:
            interrupt(source, target)
            raise
        finally:
            convert(b"")

    back = threading.Thread(target=copy, args=(far, near, on_back), daemon=True)
    back.start()
    try:
        copy(near, far, on_out)
    finally:
        back.join()


def undelivered(wire: socket.socket) -> int:
    """The bytes that the peer has not acknowledged, and that can still reach it."""
    try:
        poller = select.poll()
        poller.register(wire, select.POLLHUP)
        if poller.poll(0):
            return 0
        if sys.platform == "darwin":
            return wire.getsockopt(socket.SOL_SOCKET, _SO_NWRITE)
        queued = int.from_bytes(fcntl.ioctl(wire, termios.TIOCOUTQ, bytes(4)), sys.byteorder)
    except (OSError, ValueError):  # The socket is closed.
        return 0
    return max(0, queued - 1)  # Linux counts a FIN as one byte.


def drain(wire: socket.socket) -> None:
    """Waits for delivery, since the kernel drops its queue if a closed socket receives data."""
    pause = 0.001
    while undelivered(wire):
        time.sleep(pause)
        pause = min(2 * pause, 0.1)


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
