"""Moves bytes between the host and a child, a thread to a pipe: Windows cannot poll them."""

import contextlib
import os
import threading
import time
from collections.abc import Callable

from fumehood.profiles.backend import Job
from fumehood.profiles.profile import Limits
from fumehood.profiles.sink import Sink

_CHUNK = 1 << 16
_LONGEST_DRAIN = 5.0
# An endless wait would be deaf to Ctrl-C.
WAIT_STEP = 0.05


class Pipes(contextlib.ExitStack):
    """The descriptors of one job. `child_ends` are its stdin, stdout, stderr and any reply."""

    def __init__(self, job: Job, limits: Limits) -> None:
        super().__init__()
        self.stdout = Sink(limits.kept_output, 1 if job.stream else None, job.lookahead)
        self.stderr = Sink(limits.kept_output, 2 if job.stream else None, job.lookahead)
        self.reply = Sink(limits.kept_output)
        self.overflowed = False
        self._ceiling = limits.output_ceiling
        self._streaming = job.stream
        self._readers: list[threading.Thread] = []
        # The host's descriptor is handed on as it is. A thread that copied from it could not be
        # stopped, and would take input meant for the host; and here it unlocks nothing.
        stdin = job.stdin if isinstance(job.stdin, int) else self._pipe_from(job.stdin)
        sinks = [self.stdout, self.stderr, *([self.reply] if job.wants_reply else [])]
        self.child_ends = [stdin, *map(self._pipe_into, sinks)]

    def drain(self) -> None:
        """Once the tree is gone, take what is left in the pipes."""
        # The host's reader may be slow. Otherwise only a process outside the job can delay this.
        deadline = float("inf") if self._streaming else time.monotonic() + _LONGEST_DRAIN
        for reader in self._readers:
            while reader.is_alive() and time.monotonic() < deadline:
                reader.join(WAIT_STEP)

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
                    if self._ceiling is not None and sink.size > self._ceiling:
                        self.overflowed = True

        self._readers.append(_in_background(read))
        return theirs


def _in_background(work: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=work, name="fumehood-pipe", daemon=True)
    thread.start()
    return thread
