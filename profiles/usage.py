"""Ends a process tree when it passes a limit that the kernel does not end it for."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fumehood.profiles.backend import Limit
from fumehood.profiles.profile import Limits

if TYPE_CHECKING:
    from psutil import Process

_INTERVAL = 0.02
# Sampling may take this share of one core, however many processes the machine runs.
_SAMPLING_SHARE = 0.05
_LONGEST_INTERVAL = 0.25
_GRACE = 2.0


class Sample(NamedTuple):
    cpu_seconds: float = 0
    memory: int = 0
    tasks: int = 0


def exceeded(sample: Sample, limits: Limits) -> Limit | None:
    if sample.tasks > limits.processes:
        return "processes"
    if sample.memory > limits.memory:
        return "memory"
    if limits.cpu_seconds is not None and sample.cpu_seconds > limits.cpu_seconds:
        return "cpu"
    return None


class TreeMeter:
    """Measures the descendants of the sandbox's first process."""

    def __init__(self, pid: int, memory_limit: int) -> None:
        self._pid = pid
        self._memory_limit = memory_limit

    def __call__(self) -> Sample:
        import psutil

        try:
            first = psutil.Process(self._pid)
            tree = first.children(recursive=True)
        except psutil.Error:
            return Sample()
        return measure([first], tree, self._memory_limit)


def measure(ours: "Sequence[Process]", tools: "Sequence[Process]", memory_limit: int) -> Sample:
    """What the tool's processes use. Our own count only for the children that they have reaped."""
    import psutil

    cpu_seconds, memory, tasks = 0.0, 0, 0
    for index, process in enumerate((*ours, *tools)):
        with contextlib.suppress(psutil.Error), process.oneshot():
            times = process.cpu_times()
            cpu_seconds += times.children_user + times.children_system
            if index >= len(ours):
                cpu_seconds += times.user + times.system
                memory += process.memory_info().rss
                tasks += process.num_threads()
    # Resident sizes count shared pages once a process, and Linux's dearer measure does not. It is
    # taken twice, since a process that exits half way has its share counted again in the others.
    for _ in range(2):
        if sys.platform == "linux" and memory > memory_limit:
            memory = sum(map(_own_share_of_memory, tools))
    return Sample(cpu_seconds, memory, tasks)


def _own_share_of_memory(process: "Process") -> int:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        try:
            return int(process.memory_full_info().pss)
        except psutil.AccessDenied:
            return int(process.memory_info().rss)
    return 0


class Watchdog(threading.Thread):
    """Runs beside the pump, which may be blocked on a slow reader when the deadline comes."""

    def __init__(
        self,
        limits: Limits,
        measure: Callable[[], Sample],
        kernel_breach: Callable[[], Limit | None],
        stop: Callable[[], None],
        kill: Callable[[], None],
        cancel: threading.Event | None,
    ) -> None:
        super().__init__(name="fumehood-watchdog", daemon=True)
        self.limit: Limit | None = None
        self.peak = Sample()
        self._limits = limits
        self._measure = measure
        self._kernel_breach = kernel_breach
        self._stop_tree = stop
        self._kill_tree = kill
        self._cancel = cancel
        self._finished = threading.Event()
        self.stopping = False
        self._deadline = time.monotonic() + (limits.seconds or float("inf"))

    def end(self, limit: Limit | None) -> None:
        if not self.stopping:
            self.limit, self.stopping = limit, True
            self._stop_tree()

    def guard(
        self, pump: Callable[[Callable[[], None], float | None], bool], *, at_once: bool
    ) -> None:
        """Watch while `pump` runs. Most calls are over before a thread would be worth starting."""
        try:
            if at_once or not pump(
                lambda: self.end("output"), min(_INTERVAL, self._seconds_left())
            ):
                self.start()
                pump(lambda: self.end("output"), None)
        finally:
            if self.ident is not None:
                self.finish()

    def finish(self) -> None:
        self._finished.set()
        self.join()

    def run(self) -> None:
        try:
            self._watch()
        finally:
            # Reached on an error here too: a tree that nobody watches must not go on.
            if not self._finished.wait(_GRACE):
                self._kill_tree()

    def _seconds_left(self) -> float:
        return max(0, self._deadline - time.monotonic())

    def _watch(self) -> None:
        interval = _INTERVAL
        while not self.stopping:
            if self._finished.wait(min(interval, self._seconds_left())):
                return
            if self._cancel is not None and self._cancel.is_set():
                self.end(None)
            elif not self._seconds_left():
                self.end("time")
            else:
                before = time.thread_time()
                sample = self._measure()
                self.peak = Sample._make(map(max, self.peak, sample))
                if limit := self._kernel_breach() or exceeded(sample, self._limits):
                    self.end(limit)
                cost = time.thread_time() - before
                interval = min(max(_INTERVAL, cost / _SAMPLING_SHARE), _LONGEST_INTERVAL)
