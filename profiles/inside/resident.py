"""The process that serves call after call in a persistent sandbox, such as `run_python`'s Python.

It is a tool like any other, so the first process takes only one byte from it: the exit status.
"""

import _socket
import contextlib

from fumehood.profiles.inside import channel


class Resident:
    def __init__(self, argv: list[bytes], pid: int, socket: _socket.socket) -> None:
        self.argv, self.pid, self.socket = argv, pid, socket
        socket.setblocking(False)

    def hand_over(self, streams: list[int]) -> bool:
        """Gives it a call. False if it has ended, or takes no more."""
        try:
            channel.send(self.socket, None, streams)
        except OSError:
            return False
        return True

    def status(self) -> int | None:
        """The status of the call that it has finished. None if it is ending instead."""
        with contextlib.suppress(OSError, IndexError):
            return self.socket.recv(1)[0]
        return None
