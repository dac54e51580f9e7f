"""Keeps a host's forks from holding our pipes and sockets open.

A pipe ends only when its last copy is closed. A worker that the host forks during a call would
keep a copy for as long as it lives, so each is replaced in the worker as it starts.
"""

import contextlib
import io
import os
import socket
import sys
import threading
import weakref
from typing import TypeVar

_File = TypeVar("_File", io.FileIO, socket.socket)
# Held to make or close such a descriptor, and around `Popen`, which has a pipe of its own.
no_fork = threading.RLock()
_private: weakref.WeakSet[io.FileIO | socket.socket] = weakref.WeakSet()


def private(made: _File) -> _File:
    """Takes a socket or a file that was made under `no_fork`."""
    _private.add(made)
    return made


def private_file(descriptor: int, mode: str) -> io.FileIO:
    """Takes over a descriptor that was made under `no_fork`."""
    return private(io.FileIO(descriptor, mode))


def private_pipe() -> tuple[io.FileIO, io.FileIO]:
    with no_fork:
        reader, writer = os.pipe()
        return private_file(reader, "r"), private_file(writer, "w")


def private_sockets() -> tuple[socket.socket, socket.socket]:
    with no_fork:
        pair = socket.socketpair()
        _private.update(pair)
    for end in pair:
        end.setblocking(True)  # The host's default timeout would make it non-blocking.
    return pair


def close(*files: io.FileIO | socket.socket) -> None:
    with no_fork:
        for file in files:
            file.close()


def _let_go() -> None:
    """The numbers stay taken, so that the objects that hold them close nothing else later."""
    with open(os.devnull, "r+b") as nothing:
        for file in list(_private):
            with contextlib.suppress(ValueError, OSError):  # It is closed already.
                os.dup2(nothing.fileno(), file.fileno(), inheritable=False)
    _private.clear()
    no_fork.release()


if sys.platform != "win32":
    os.register_at_fork(
        before=no_fork.acquire, after_in_parent=no_fork.release, after_in_child=_let_go
    )
