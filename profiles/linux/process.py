"""The supervisor's end of one call's sandbox, however that was started."""

import contextlib
import os
import select
import signal
import socket
import struct
import time
from collections.abc import Callable

from fumehood.profiles.backend import Enforcement, Job, Limit, Outcome, Usage
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside import channel
from fumehood.profiles.linux.setup import Order
from fumehood.profiles.profile import Limits
from fumehood.profiles.report import Exit, Report
from fumehood.profiles.rlimits import rlimit_behind
from fumehood.profiles.streams import Streams
from fumehood.profiles.usage import TreeMeter, Watchdog

_CREDENTIALS = struct.Struct("iII")
_START_SECONDS = 30


class NotStartedError(Exception):
    """The tool did not run, and none of its input was read."""


class Cell:
    """Whoever starts the sandbox takes `far_end` to it, and closes it here."""

    def __init__(self, cgroup: Cgroup | None) -> None:
        self.cgroup = cgroup
        self.report = Report()
        self.link, self.far_end = socket.socketpair()
        # The kernel then tells us the number that the sandbox's first process has out here.
        self.link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._pid = 0

    def run(
        self, job: Job, limits: Limits, *, preloaded: bool, kill: Callable[[], None]
    ) -> Outcome:
        self._await(lambda: self._pid != 0)
        began = time.monotonic()
        with Streams(job, limits) as streams:
            argv = [os.fsencode(word) for word in job.argv]
            module = job.module if preloaded else None
            order = Order(argv=argv, module=module, streams=len(streams.child_ends))
            with contextlib.suppress(ConnectionError):  # It has failed, and will say why.
                channel.send(self.link, order, streams.child_ends)
            streams.handed_over()
            if isinstance(job.stdin, int):  # What is read from there cannot be offered again.
                self._await(lambda: self.report.started or self.report.exit is not None)
            watchdog = Watchdog(
                limits,
                measure=TreeMeter(self._pid, limits.memory),
                kernel_breach=self.cgroup.breach if self.cgroup else lambda: None,
                stop=self.stop,
                kill=kill,
                cancel=job.cancel,
            )
            streams.read_from(self.link.fileno(), self.report.feed)
            watchdog.guard(streams.pump, at_once=job.stream)
            return self._outcome(job, limits, streams, watchdog, time.monotonic() - began)

    def stop(self) -> None:
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """Only while the link is open, which shows that the number is still that process's."""
        if self._pid and not self._hung_up(0):
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)

    def close(self) -> None:
        """When this returns, none of the tool's processes is left."""
        self.far_end.close()
        if self.report.exit is None:
            self.stop()
            if not self._hung_up(2):
                self.kill()
                self._hung_up(2)
        self.link.close()

    def _hung_up(self, seconds: float) -> bool:
        poller = select.poll()
        poller.register(self.link, select.POLLRDHUP)
        return bool(poller.poll(seconds * 1000))

    def _await(self, reached: Callable[[], bool]) -> None:
        poller = select.poll()
        poller.register(self.link, select.POLLIN)
        while not reached():
            chunk, notes = b"", list[tuple[int, int, bytes]]()
            if poller.poll(_START_SECONDS * 1000):
                with contextlib.suppress(ConnectionError):
                    chunk, notes, _, _ = self.link.recvmsg(
                        4096, socket.CMSG_SPACE(_CREDENTIALS.size)
                    )
            self.report.feed(chunk)
            if not chunk or self.report.error:
                raise NotStartedError
            self._pid = self._pid or _CREDENTIALS.unpack(notes[0][2])[0]

    def _outcome(
        self, job: Job, limits: Limits, streams: Streams, watchdog: Watchdog, seconds: float
    ) -> Outcome:
        report = self.report
        ended = report.exit or Exit(-signal.SIGKILL, 0, 0, 0, 0)
        stdout, stderr = streams.stdout.output(), streams.stderr.output()
        limit = watchdog.limit or (self.cgroup.breach() if self.cgroup else None)
        # The caller may try again, so this is never said of a tool that has started.
        if not report.started and (report.error or not (limit or watchdog.stopping)):
            raise NotStartedError
        limit = (
            "time"
            if report.late
            else limit or _limit_behind(ended, limits, stderr.tail or stdout.tail)
        )
        limiters = ["cgroup"] if self.cgroup else ["rlimits", "psutil"]
        layers = ["bubblewrap", *report.layers, *limiters] if report.started else []
        number = report.start_errno
        return Outcome(
            Enforcement("bubblewrap", "kernel", layers, report.missing),
            exit_code=128 - ended.code if ended.code < 0 else ended.code,
            killed=ended.code < 0,
            usage=Usage(
                round(seconds, 4),
                round(max(ended.cpu_seconds, watchdog.peak.cpu_seconds), 4),
                max(ended.peak_memory, watchdog.peak.memory),
            ),
            stdout=stdout,
            stderr=stderr,
            reply=streams.reply.output(),
            limit=limit if ended.code else None,
            start_error=None if number is None else f"{job.argv[0]}: {os.strerror(number)}",
            observed=tuple(report.observed),
            unguarded=report.unguarded,
        )


def _limit_behind(ended: Exit, limits: Limits, last_words: bytes) -> Limit | None:
    if ended.scratch_used > limits.scratch:
        return "disk"
    if limit := rlimit_behind(ended.code, ended.cpu_seconds, last_words, limits):
        return limit
    return "processes" if ended.leftover_tasks >= limits.processes else None
