"""Moves bytes between the host and a child, with flat memory whatever the child writes.

The child only ever holds pipes, terminals and files made for it. A host descriptor would let it
reopen or chmod the file behind it, or type into the user's terminal.
"""

import contextlib
import fcntl
import io
import os
import select
import stat
import sys
import termios
import time
from collections.abc import Callable

from fumehood.profiles import forks
from fumehood.profiles.job import Job
from fumehood.profiles.sink import Sinks
from fumehood.profiles.terminal import Relay, drawing_only

_CHUNK = 1 << 16
# Enough reads to empty the largest pipe or terminal buffer.
_DRAINING_ROUNDS = 64


class _Selector:
    """Stands in for `poll`, which on macOS does not support devices such as a terminal."""

    def __init__(self) -> None:
        self._wanted: dict[int, list[int]] = {select.POLLIN: [], select.POLLOUT: []}

    def register(self, descriptor: int, event: int) -> None:
        self._wanted[event].append(descriptor)

    def poll(self, milliseconds: float) -> list[tuple[int, int]]:
        reading, writing = self._wanted.values()
        readable, writable, _ = select.select(reading, writing, [], milliseconds / 1000)
        return [(each, 0) for each in (*readable, *writable)]


class Streams(contextlib.ExitStack):
    """The descriptors of one job. `child_ends` become the child's 0, 1, 2 and, for a reply, 3."""

    def __init__(self, job: Job, sinks: Sinks) -> None:
        super().__init__()
        self._readers: dict[int, Callable[[bytes], None]] = {}
        self._owned: dict[int, io.FileIO] = {}
        self.callback(lambda: self._close(*self._owned))
        self._source = job.stdin if isinstance(job.stdin, int) else None
        self._pending = memoryview(job.stdin if isinstance(job.stdin, bytes) else b"")
        self._input = self._terminal = -1
        self._relay: Relay | None = None
        self._outputs = [
            self.enter_context(drawing_only(sink.feed))
            if job.passes_output_on and os.isatty(number)
            else sink.feed
            for number, sink in ((1, sinks.stdout), (2, sinks.stderr))
        ]
        self.on_terminal = job.stdio == "terminal"
        # For a piped job: the owner's ends of stdin, stdout and stderr.
        self.near_ends: list[io.FileIO] = []
        if job.stdio == "pipes":
            pipes = [forks.private_pipe()[::-1], forks.private_pipe(), forks.private_pipe()]
            self.near_ends = [near for near, _ in pipes]
            self.child_ends = self._own(*(far for _, far in pipes))
            return
        if self.on_terminal:
            with forks.no_fork:
                ends = os.openpty()
                files = [forks.private_file(each, "r+") for each in (*ends, *map(os.dup, ends))]
            self._terminal, stdin, self._input, stdout = self._own(*files)
            termios.tcsetattr(stdin, termios.TCSANOW, termios.tcgetattr(0))
            self._relay = self.enter_context(Relay(self._terminal, sinks.stdout.feed))
            self._readers[self._terminal] = self._relay.show
            os.set_blocking(self._input, False)
        elif job.owns_stdin and self._source is not None:
            stdin, self._source = self._source, None
            stdout = self.pipe_into(self._outputs[0])
        else:
            stdin, self._input = self._own(*forks.private_pipe())
            stdout = self.pipe_into(self._outputs[0])
            self._rewind_afterwards(stdin)
            os.set_blocking(self._input, False)
        if self._source is None:  # Input is written now, so that a short tool need not wait.
            if self._pending:
                self._write_input()
            if not self._pending:
                self._end_input()
        # One pipe keeps the order of the two streams when they go to the same place.
        merged = job.passes_output_on and os.path.sameopenfile(1, 2)
        self.child_ends = [stdin, stdout, stdout if merged else self.pipe_into(self._outputs[1])]
        if job.wants_reply:
            self.child_ends.append(self.pipe_into(sinks.reply.feed))

    def pipe_into(self, consume: Callable[[bytes], None]) -> int:
        """The write end of a new pipe whose contents go to `consume`."""
        ours, theirs = self._own(*forks.private_pipe())
        self._readers[ours] = consume
        return theirs

    def read_from(self, descriptor: int, consume: Callable[[bytes], None]) -> None:
        """Pump one more descriptor, whose end `consume` sees too. It stays the caller's."""
        self._readers[descriptor] = consume

    def handed_over(self, *descriptors: int) -> None:
        """Close our copies of the child's ends, and these further descriptors."""
        self._close(*self.child_ends, *descriptors)

    def pump(self, seconds: float, until: Callable[[], bool]) -> bool:
        """Copy in both directions. False if the time ran out first."""
        deadline = time.monotonic() + seconds
        while not until():
            left = max(0, deadline - time.monotonic())
            if self._relay and self._terminal in self._readers:
                self._relay.keep_up(self.drain)
            self._copy_once(left)
            if not left:
                return until()
        return True

    def drain(self) -> None:
        """Take what the pipes hold. Their ends are not waited for: a stray process may keep one."""
        for _ in range(_DRAINING_ROUNDS):
            if not self._copy_once(0, feeding=False):
                return

    def open_outputs(self) -> list[int]:
        """After `drain`: those of stdout and stderr that some process can still write to."""
        return [each for each, consume in self._readers.items() if consume in self._outputs]

    def _copy_once(self, seconds: float, *, feeding: bool = True) -> bool:
        poller = _Selector() if sys.platform == "darwin" and self.on_terminal else select.poll()
        for descriptor in self._readers:
            poller.register(descriptor, select.POLLIN)
        if feeding and self._pending:
            poller.register(self._input, select.POLLOUT)
        elif feeding and self._source is not None:
            poller.register(self._source, select.POLLIN)
        elif feeding and self._input >= 0:
            self._end_input()
        ready = poller.poll(seconds * 1000)
        for descriptor, _ in ready:
            if descriptor in self._readers:
                self._read(descriptor)
            elif self._pending:
                self._write_input()
            else:
                self._read_source(descriptor)
        return bool(ready)

    def _read(self, descriptor: int) -> None:
        try:
            chunk = os.read(descriptor, _CHUNK)
        except BlockingIOError:
            return
        except OSError:  # A terminal ends with EIO.
            chunk = b""
        try:
            self._readers[descriptor](chunk)
        except OSError:
            chunk = b""  # The host's reader has gone, so the child gets its SIGPIPE.
        if not chunk:
            del self._readers[descriptor]
            self._close(descriptor)

    def _write_input(self) -> None:
        try:
            self._pending = self._pending[os.write(self._input, self._pending[:_CHUNK]) :]
        except BlockingIOError:
            pass
        except OSError:
            self._pending, self._source = memoryview(b""), None

    def _end_input(self) -> None:
        self._close(self._input)
        self._input = -1  # Its number may go to another pipe.

    def _read_source(self, source: int) -> None:
        try:
            self._pending = memoryview(os.read(source, _CHUNK))
        except BlockingIOError:
            return
        except OSError:
            pass
        if not self._pending:
            self._source = None
        if self._relay:
            self._relay.note_typed(bytes(self._pending))
            if self._source is None:  # The user's terminal has hung up, so the child's does too.
                self._readers.pop(self._terminal, None)
                self._close(self._terminal)

    def _rewind_afterwards(self, child_end: int) -> None:
        """Give a file back what we read ahead, so that `while read ...; done < file` works."""
        source = self._source
        if source is None or not stat.S_ISREG(os.fstat(source).st_mode):
            return
        start = os.lseek(source, 0, os.SEEK_CUR)
        (pipe,) = self._own(io.FileIO(os.dup(child_end)))

        def rewind() -> None:
            unread = int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
            position = os.lseek(source, 0, os.SEEK_CUR) - unread - len(self._pending)
            os.lseek(source, max(start, position), os.SEEK_SET)

        self.callback(rewind)

    def _own(self, *files: io.FileIO) -> list[int]:
        self._owned |= {file.fileno(): file for file in files}
        return [file.fileno() for file in files]

    def _close(self, *descriptors: int) -> None:
        if ours := self._owned.keys() & descriptors:
            forks.close(*map(self._owned.pop, ours))
