"""Moves bytes between the host and a child, with flat memory whatever the child writes.

The child only ever holds pipes and terminals made here. A host descriptor would let it reopen or
chmod the file behind it, or type into the user's terminal.
"""

import contextlib
import fcntl
import os
import select
import stat
import sys
import termios
import time
from collections.abc import Callable

from fumehood.profiles.backend import Job
from fumehood.profiles.profile import Limits
from fumehood.profiles.sink import Sink
from fumehood.profiles.terminal import borrowed_terminal

_CHUNK = 1 << 16


def wants_terminal(job: Job) -> bool:
    return job.stream and job.stdin == 0 and os.isatty(0) and os.isatty(1)


class Streams(contextlib.ExitStack):
    """The descriptors of one job. `child_ends` become the child's 0, 1, 2 and, for a reply, 3."""

    def __init__(self, job: Job, limits: Limits) -> None:
        super().__init__()
        self.stdout = Sink(limits.kept_output, 1 if job.stream else None, job.lookahead)
        self.stderr = Sink(limits.kept_output, 2 if job.stream else None, job.lookahead)
        self.reply = Sink(limits.kept_output)
        self._ceiling = limits.output_ceiling
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._owned: set[int] = set()
        self.callback(lambda: self._close(*self._owned))
        self._source = job.stdin if isinstance(job.stdin, int) else None
        self._pending = memoryview(job.stdin if isinstance(job.stdin, bytes) else b"")

        self.on_terminal = wants_terminal(job)
        if self.on_terminal:
            ours, stdin = self._own(*self.enter_context(borrowed_terminal()))
            self._input, stdout = self._own(os.dup(ours), os.dup(stdin))
            self._readers[ours] = self.stdout.feed
        else:
            stdin, self._input = self._own(*os.pipe())
            stdout = self.pipe_into(self.stdout.feed)
            self._rewind_afterwards(stdin)
        os.set_blocking(self._input, False)
        # One pipe keeps the order of the two streams when they go to the same place.
        merged = job.stream and os.path.sameopenfile(1, 2)
        self.child_ends = [stdin, stdout, stdout if merged else self.pipe_into(self.stderr.feed)]
        if job.wants_reply:
            self.child_ends.append(self.pipe_into(self.reply.feed))

    def pipe_into(self, consume: Callable[[bytes], None]) -> int:
        """The write end of a new pipe whose contents go to `consume`."""
        ours, theirs = self._own(*os.pipe())
        self._readers[ours] = consume
        return theirs

    def read_from(self, descriptor: int, consume: Callable[[bytes], None]) -> None:
        """Pump one more descriptor to its end. It stays the caller's to close."""
        self._readers[descriptor] = consume

    def handed_over(self, *descriptors: int) -> None:
        """Close our copies of the child's ends, so that its exit shows as the end of each pipe."""
        self._close(*self.child_ends, *descriptors)

    def pump(self, on_overflow: Callable[[], None], seconds: float | None = None) -> bool:
        """Copy until every pipe from the child has ended. False if the time ran out first."""
        deadline = None if seconds is None else time.monotonic() + seconds
        while self._readers:
            left = None if deadline is None else (deadline - time.monotonic()) * 1000
            if left is not None and left <= 0:
                return False
            poller = select.poll()
            for descriptor in self._readers:
                poller.register(descriptor, select.POLLIN)
            if self._pending:
                poller.register(self._input, select.POLLOUT)
            elif self._source is not None:
                poller.register(self._source, select.POLLIN)
            else:
                self._close(self._input)
            for descriptor, _ in poller.poll(left):
                if descriptor in self._readers:
                    self._read(descriptor)
                elif self._pending:
                    self._write_input()
                else:
                    self._read_source(descriptor)
            largest = max(self.stdout.size, self.stderr.size, self.reply.size)
            if self._ceiling is not None and largest > self._ceiling:
                on_overflow()
        return True

    def _read(self, descriptor: int) -> None:
        try:
            if chunk := os.read(descriptor, _CHUNK):
                self._readers[descriptor](chunk)
                return
        except BlockingIOError:
            return
        except OSError:
            # A terminal ends with EIO. If instead the host's reader has gone, closing our end
            # gives the child the SIGPIPE that it would have had without us.
            pass
        del self._readers[descriptor]
        self._close(descriptor)

    def _write_input(self) -> None:
        try:
            self._pending = self._pending[os.write(self._input, self._pending[:_CHUNK]) :]
        except BlockingIOError:
            pass
        except OSError:
            self._pending, self._source = memoryview(b""), None

    def _read_source(self, source: int) -> None:
        try:
            self._pending = memoryview(os.read(source, _CHUNK))
        except BlockingIOError:
            return
        except OSError:
            pass
        if not self._pending:
            self._source = None

    def _rewind_afterwards(self, child_end: int) -> None:
        """Give a file back what we read ahead, so that `while read ...; done < file` works."""
        source = self._source
        if source is None or not stat.S_ISREG(os.fstat(source).st_mode):
            return
        start = os.lseek(source, 0, os.SEEK_CUR)
        (pipe,) = self._own(os.dup(child_end))

        def rewind() -> None:
            unread = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
            position = os.lseek(source, 0, os.SEEK_CUR) - unread - len(self._pending)
            os.lseek(source, max(start, position), os.SEEK_SET)

        self.callback(rewind)

    def _own(self, *descriptors: int) -> tuple[int, ...]:
        self._owned.update(descriptors)
        return descriptors

    def _close(self, *descriptors: int) -> None:
        for descriptor in self._owned.intersection(descriptors):
            self._owned.remove(descriptor)
            os.close(descriptor)
