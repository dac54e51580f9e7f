"""Moves bytes between the host and a child, a thread to a pipe: Windows cannot poll them."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from fumehood.profiles.forks import private_pipe
from fumehood.profiles.job import Job
from fumehood.profiles.sink import Sink, Sinks

_CHUNK = 1 << 16
_LONGEST_DRAIN = 5.0
# An endless wait would be deaf to Ctrl-C.
_WAIT_STEP = 0.05


class Pipes(contextlib.ExitStack):
    """The descriptors of one job. `child_ends` are its stdin, stdout, stderr and any reply."""

    def __init__(self, job: Job, sinks: Sinks) -> None:
        super().__init__()
        self._streaming, self._sinks = job.passes_output_on, sinks
        self._readers: list[threading.Thread] = []
        if job.stdio == "pipes":
            pipes = [private_pipe()[::-1], private_pipe(), private_pipe()]
            self.near_ends = [near for near, _ in pipes]
            self.child_ends = [self.enter_context(far).fileno() for _, far in pipes]
            return
        # The host's descriptor is handed on as it is. A thread that copied from it could not be
        # stopped, and would take input meant for the host; and here it unlocks nothing.
        stdin = job.stdin if isinstance(job.stdin, int) else self._pipe_from(job.stdin)
        wanted = [sinks.stdout, sinks.stderr, *([sinks.reply] if job.wants_reply else [])]
        self.child_ends = [stdin, *map(self._pipe_into, wanted)]

    def drain(self) -> None:
        """Once the tree is gone, take what is left in the pipes."""
        # The host's reader may be slow. Otherwise only a process outside the job can delay this.
        deadline = float("inf") if self._streaming else time.monotonic() + _LONGEST_DRAIN
        for reader in self._readers:
            while reader.is_alive() and time.monotonic() < deadline and not self._sinks.is_given_up:
                reader.join(_WAIT_STEP)

    def _pipe_from(self, data: bytes) -> int:
        theirs, ours = os.pipe()
        self.callback(os.close, theirs)

        def write() -> None:
            with contextlib.suppress(OSError), open(ours, "wb") as pipe:  # It need not be read.
                pipe.write(data)

        _in_background(write)
        return theirs

    def _pipe_into(self, sink: Sink) -> int:
        ours, theirs = os.pipe()
        self.callback(os.close, theirs)

        def read() -> None:
            # If the host's reader has gone, closing our end lets the child find that out.
            with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as pipe:
                while chunk := pipe.read(_CHUNK):
                    sink.feed(chunk)

        self._readers.append(_in_background(read))
        return theirs


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="fumehood-pipe", daemon=True)
    thread.start()
    return thread
