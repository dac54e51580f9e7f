"""What a process is like on Linux and macOS: pipes, and a socket on which its starter reports."""

import contextlib
import math
import os
import select
import signal
import socket
import time
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.profiles import forks
from fumehood.profiles.job import Enforcement, Job, Limit, Outcome, Traffic
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Limits
from fumehood.profiles.report import ChildReport, Exit
from fumehood.profiles.rlimits import rlimit_behind
from fumehood.profiles.streams import Streams
from fumehood.profiles.usage import Measurement

if TYPE_CHECKING:
    from fumehood.profiles.network.gateway import Gateway

START_SECONDS = 30
# In the home of a persistent sandbox: the output of background jobs.
LOGS = ".jobs"


def has_event(connection: socket.socket, event: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(connection, event)
    return bool(poller.poll(seconds * 1000))


def hangs_up(connection: socket.socket, seconds: float) -> bool:
    """Waits for the other side to close, and reads nothing. Our side must be shut for writing."""
    deadline = time.monotonic() + seconds
    # macOS has no POLLRDHUP, and its `poll` returns at once while there is unread data.
    event = getattr(select, "POLLRDHUP", select.POLLHUP)
    while not has_event(connection, event, max(0, deadline - time.monotonic())):
        if time.monotonic() >= deadline:
            return False
        time.sleep(0.001)
    return True


class PosixProcess(Process):
    """Whoever starts the child takes `far_end` to it, and closes it here."""

    def __init__(self, limits: Limits, enforcement: Enforcement) -> None:
        super().__init__(limits)
        self.report = ChildReport()
        self.link, self.far_end = forks.private_sockets()
        self.callback(forks.close, self.link, self.far_end)
        self._enforcement = enforcement
        self._take_traffic: Callable[[], Traffic] = Traffic

    def use_gateway(self, gateway: "Gateway", job: Job, *, is_own: bool) -> None:
        """Counts the gateway's traffic as this job's. With `is_own`, it closes with the job."""
        tally = gateway.open_tally(job.ask_host, is_call=is_own or job.stdio != "pipes")
        began = time.monotonic()

        def is_hurried() -> bool:
            seconds = min(self._limits.seconds or math.inf, job.seconds)
            return self._stopping or job.cancel.is_set() or time.monotonic() > began + seconds

        def take_traffic() -> Traffic:
            if is_own:
                gateway.close(is_hurried)
            return gateway.close_tally(tally)

        self._take_traffic = take_traffic
        layers = [*self._enforcement.layers, "gateway"]
        self._enforcement = replace(self._enforcement, layers=layers)
        self.callback(take_traffic)

    @property
    def enforcement(self) -> Enforcement:
        return replace(
            self._enforcement,
            layers=[*self._enforcement.layers] if self.report.started else [],
            missing=[*self.report.missing, *self._enforcement.missing],
        )

    def _begin(self, job: Job) -> None:
        super()._begin(job)
        self._streams = self.enter_context(Streams(job, self._sinks))
        self._streams.read_from(self.link.fileno(), self.report.feed)

    def _await_start(self) -> bool:
        """False only if the tool has not run, and never will. None of its input is read yet."""
        while not (self.report.started or self._is_over()):
            if has_event(self.link, select.POLLIN, 0.02):
                chunk = b""
                with contextlib.suppress(ConnectionError):
                    chunk = self.link.recv(4096)
                self.report.feed(chunk)
            else:
                self._watch()
                if time.monotonic() > self._began + START_SECONDS:
                    self.kill()
        if self.report.error or not (self.report.started or self._stopping or self._breach()):
            return False
        if self._job.stdio == "pipes":
            self.stdin, self.stdout, self.stderr = self._streams.near_ends
        if self._job.stdio != "captured":
            self._watch()
        return True

    def _stop(self) -> None:
        """The process at the far end then kills the tree."""
        with contextlib.suppress(OSError):
            self.link.shutdown(socket.SHUT_WR)

    def _is_over(self) -> bool:
        return self.report.is_over or self._sinks.is_given_up

    def _pump(self, seconds: float) -> bool:
        if not self._streams.pump(seconds, self._is_over):
            return False
        self._end()
        self._streams.drain()
        return True

    def _conclude(self) -> Outcome:
        report, number = self.report, self.report.start_errno
        ended = report.exit or Exit(-signal.SIGKILL, 0, 0, 0, 0)
        return self._outcome_of(
            ended.code,
            Measurement(ended.cpu_seconds, ended.peak_memory),
            "time" if report.late else self._limit_behind(ended),
            start_error=number and f"{self._job.argv[0]}: {os.strerror(number)}",
            observed=tuple(report.observed),
            unguarded=report.unguarded,
            copies=report.copies,
            traffic=self._take_traffic(),
        )

    def _limit_behind(self, ended: Exit) -> Limit | None:
        if ended.scratch_used > self._limits.scratch:
            return "disk"
        last_words = (self._sinks.stderr.tail or self._sinks.stdout.tail) if ended.code else b""
        if limit := rlimit_behind(ended.code, ended.cpu_seconds, last_words, self._limits):
            return limit
        return "processes" if ended.leftover_tasks >= self._limits.processes else None
