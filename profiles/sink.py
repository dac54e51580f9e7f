"""Takes a child's output, with flat memory whatever the child writes."""

import errno
import os
import select
import sys
from collections.abc import Callable

from fumehood.profiles.job import Job, Limit, Output
from fumehood.profiles.profile import Limits

_TAIL = 1 << 14
# A pipe that is ready for writing takes this much without blocking.
_PIECE = 4096


def is_closed_pipe(error: OSError) -> bool:
    """On Windows, a closed pipe gives EINVAL. So does a bad name, but that error has a filename."""
    on_windows = sys.platform == "win32" and error.errno == errno.EINVAL and not error.filename
    return on_windows or isinstance(error, BrokenPipeError)


class Sink:
    """Takes one stream: keeps its start, remembers its end and counts it all."""

    def __init__(self, keep: int | None, lookahead: int = 0) -> None:
        self.size = 0
        self._keep = sys.maxsize if keep is None else keep
        self._lookahead = lookahead
        self._kept = bytearray()
        self._end = b""
        self._lost: str | None = None

    @property
    def tail(self) -> bytes:
        return self._end[-_TAIL:]

    def feed(self, chunk: bytes) -> None:
        if not chunk:
            return
        wanted = chunk[: max(0, self._keep + self._lookahead - self.size)]
        self.size += len(chunk)
        self._end = (self._end + chunk)[-_TAIL - self._lookahead :]
        self._take(wanted)

    def output(self) -> Output:
        kept, past_the_cut = bytes(self._kept[: self._keep]), bytes(self._kept[self._keep :])
        is_cut, before = self.size > self._keep, self._end[:-_TAIL]
        return Output(kept, self.tail, self.size, is_cut, past_the_cut, self._lost, before)

    def _take(self, data: bytes) -> None:
        self._kept += data


class _ForwardingSink(Sink):
    """Passes a stream on to one of the host's descriptors, at the pace of its reader."""

    def __init__(self, keep: int | None, descriptor: int, is_given_up: Callable[[], bool]) -> None:
        super().__init__(keep)
        self._descriptor, self._is_given_up = descriptor, is_given_up

    def _take(self, data: bytes) -> None:
        rest = memoryview(data)
        while rest:
            try:
                if sys.platform == "win32" or select.select([], [self._descriptor], [], 0.1)[1]:
                    rest = rest[os.write(self._descriptor, rest[:_PIECE]) :]
                elif self._is_given_up():
                    raise OSError(errno.ETIMEDOUT, "nothing was reading it")
            except BlockingIOError:
                continue
            except OSError as error:
                self._lost = None if is_closed_pipe(error) else error.strerror
                raise


class Sinks:
    """Where one job's stdout, stderr and reply go."""

    def __init__(self, job: Job, limits: Limits) -> None:
        # Set when the job has been ended, and its output is no longer worth waiting for.
        self.is_given_up = False
        keep, self._ceiling = limits.kept_output, limits.output_ceiling
        self.stdout, self.stderr = [
            _ForwardingSink(keep, number, lambda: self.is_given_up)
            if job.passes_output_on
            else Sink(keep, job.lookahead)
            for number in (1, 2)
        ]
        self.reply = Sink(keep and keep + job.reply_margin)

    def breach(self) -> Limit | None:
        largest = max(self.stdout.size, self.stderr.size, self.reply.size)
        return "output" if self._ceiling is not None and largest > self._ceiling else None

    def outputs(self) -> tuple[Output, Output, Output]:
        return self.stdout.output(), self.stderr.output(), self.reply.output()
