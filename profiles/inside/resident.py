"""The process that serves call after call in a persistent sandbox, such as `run_python`'s Python.

It is a tool like any other, so process 1 takes nothing from it but one byte: the exit status.
"""

import _socket
import contextlib
import resource
import time

from fumehood.profiles.linux.inside import channel, processes


class Resident:
    def __init__(self, argv: list[bytes], pid: int, socket: _socket.socket) -> None:
        self.argv, self.pid, self.socket = argv, pid, socket
        socket.setblocking(False)

    def hand_over(self, tag: int, streams: list[int]) -> bool:
        """Gives it a call. False if it has ended, or takes no more."""
        try:
            resource.prlimit(self.pid, processes.TAG_LIMIT, (tag, tag))
            channel.send(self.socket, None, streams)
        except OSError:
            return False
        return True

    def status(self) -> int | None:
        """The status of the call that it has finished. None if it is ending instead."""
        with contextlib.suppress(OSError, IndexError):
            return self.socket.recv(1)[0]
        return None

    def cpu_seconds(self) -> float:
        with contextlib.suppress(OSError):
            return time.clock_gettime(~self.pid << 3 | 2)  # What clock_getcpuclockid gives.
        return 0

    def memory(self) -> int:
        sizes = processes.read(self.pid, "statm").split()
        return int(sizes[1]) * resource.getpagesize() if sizes else 0
