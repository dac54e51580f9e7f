"""The supervisor's end of a resident worker, and of each job that it answers."""

import contextlib
import fcntl
import io
import os
import select
import signal
import sys
import termios
import time
from collections.abc import Callable
from dataclasses import replace

from fumehood.profiles import forks
from fumehood.profiles.job import Enforcement, Job, Limit, Outcome
from fumehood.profiles.linux.arguments import mounted_host_paths
from fumehood.profiles.linux.inside.worker import ANSWER, LENGTH_SIZE
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.linux.process import NotStartedError, SandboxProcess
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.rlimits import rlimit_behind
from fumehood.profiles.usage import Measurement

_CHUNK = 1 << 16
_STARTING_SECONDS = 5
_LONGEST_PATH = 1 << 16


def lifelong(job: Job) -> Job:
    """What a worker for jobs like this one is started with."""
    return replace(job, stdin=b"", piped=True, wants_reply=False)


def mounted_for_workers(profile: Profile) -> Mounted:
    """Our own code opens nothing else."""
    return Mounted(p for p in mounted_host_paths(profile) if within_any(p, profile.untrusted))


class PlainWorkers:
    """Stands in for a fork server where none can run. Each worker gets a bubblewrap of its own."""

    # A server's failures say whether to go on trying for one, and this one's do not.
    has_worked = True

    def __init__(self, profile: Profile, start: Callable[[Job, Profile], Process]) -> None:
        self.mounted, self.start = mounted_for_workers(profile), start

    def close(self) -> None:
        """Each worker ends with its own sandbox."""


class Worker(SandboxProcess):
    """A sandbox that was started with a `lifelong` job."""

    # What it had used when its latest job ended.
    cpu_seconds = 0.0

    def take(self, job: Job, release: Callable[["Worker"], None]) -> Process:
        """`release` gets it back if it is fit for more. Raises NotStartedError, and then ends."""
        call = None
        try:
            (call := _Call(self, job, release)).send()
        except BaseException:
            (call or self).close()
            raise
        return call

    def _begin(self, job: Job) -> None:
        super()._begin(job)
        os.set_blocking(self._streams.near_ends[0].fileno(), False)
        self._enforcement.layers.append("resident-worker")
        self.callback(lambda: forks.close(*self._streams.near_ends))

    def _watch(self) -> None:
        """Each job has a watchdog instead."""


class _Call(Process):
    """One job. Its end is a whole answer, or else the worker's end."""

    def __init__(self, worker: Worker, job: Job, release: Callable[[Worker], None]) -> None:
        assert isinstance(job.stdin, bytes)
        self._worker, (self._requests, self._answers, _) = worker, worker._streams.near_ends
        self._unsent = memoryview(len(job.stdin).to_bytes(LENGTH_SIZE) + job.stdin)
        self._sent = 0
        self._write()  # First, so that it works while the rest is made ready.
        super().__init__(worker._limits)
        self._header, self._unguarded = b"", bytearray()
        # Each text that is still to come: how much of it, and who takes that.
        self._texts: list[tuple[int, Callable[[bytes], object]]] = []
        self._is_gone = self._is_fit = False
        self._begin(job)
        self.callback(lambda: release(worker) if self._is_fit else worker.close())

    def send(self) -> None:
        """Returns once the worker has begun to read it. Most jobs are answered by then."""
        while True:
            self._move(0.02)
            if self._header or _unread(self._requests) < self._sent:
                return
            if self._is_gone:
                raise NotStartedError
            if self._job.cancel.is_set() or time.monotonic() > self._began + _STARTING_SECONDS:
                self._worker._end()

    @property
    def enforcement(self) -> Enforcement:
        return self._worker.enforcement

    @property
    def _is_answered(self) -> bool:
        return len(self._header) == ANSWER.size and not self._texts

    def _pump(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not (self._is_answered or self._is_gone or self._sinks.is_given_up):
            self._move(left := max(0, deadline - time.monotonic()))
            if not left:
                return False
        return True

    def _write(self) -> None:
        try:
            written = self._requests.write(self._unsent[:_CHUNK]) or 0
            self._unsent, self._sent = self._unsent[written:], self._sent + written
        except BrokenPipeError:
            self._unsent = memoryview(b"")

    def _move(self, seconds: float) -> None:
        if self._unsent:
            self._write()
        poller = select.poll()
        poller.register(self._answers, select.POLLIN)
        if self._unsent:
            poller.register(self._requests, select.POLLOUT)
        if self._answers.fileno() in dict(poller.poll(seconds * 1000)):
            self._feed(self._answers.read(_CHUNK) or b"")

    def _feed(self, chunk: bytes) -> None:
        self._is_gone = not chunk
        if missing := ANSWER.size - len(self._header):
            self._header, chunk = self._header + chunk[:missing], chunk[missing:]
            if len(self._header) == ANSWER.size:
                path, *sizes = ANSWER.unpack(self._header)[4:]
                sinks = self._sinks
                takers = self._unguarded.extend, sinks.stdout.feed, sinks.stderr.feed
                sizes = [min(path, _LONGEST_PATH), *sizes]
                pairs = zip(sizes, (*takers, sinks.reply.feed), strict=True)
                self._texts = [each for each in pairs if each[0]]
        while chunk and self._texts:
            size, take = self._texts.pop(0)
            take(chunk[:size])
            self._texts[:0] = [(size - len(chunk), take)] * (size > len(chunk))
            chunk = chunk[size:]

    def _measure(self) -> Measurement:
        sample = self._worker._measure()
        return sample._replace(cpu_seconds=max(0, sample.cpu_seconds - self._worker.cpu_seconds))

    def _breach(self) -> Limit | None:
        return self._worker._breach()

    def _stop(self) -> None:
        self._worker._stop()

    def _end(self) -> None:
        if not self._is_fit:
            self._worker._end()

    def _conclude(self) -> Outcome:
        if not self._is_answered:
            return self._as_the_worker_ended()
        status, can_go_on, cpu_seconds, memory = ANSWER.unpack(self._header)[:4]
        self._worker.cpu_seconds += cpu_seconds
        last_words = self._sinks.stderr.tail if status else b""
        limit = rlimit_behind(status, cpu_seconds, last_words, self._limits)
        lost = os.fsdecode(bytes(self._unguarded)) or None
        outcome = self._outcome_of(status, Measurement(cpu_seconds, memory), limit, unguarded=lost)
        self._is_fit = can_go_on and not (outcome.limit or self._stopping)
        self._end()
        return outcome

    def _as_the_worker_ended(self) -> Outcome:
        self._stop()
        with contextlib.suppress(TimeoutError):
            self._worker.wait(_STARTING_SECONDS)
        self._end()
        report = self._worker.report
        code = (report.exit and report.exit.code) or -signal.SIGKILL
        limit: Limit | None = "time" if code == -signal.SIGALRM else None
        return self._outcome_of(code, Measurement(), limit, unguarded=report.unguarded)


def _unread(pipe: io.FileIO) -> int:
    return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
