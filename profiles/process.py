"""A running job, as its owner sees it on every backend.

The owner waits for it or kills it, and leaves its `with` block; none of its processes is left
after that. Limits that the kernel does not enforce are kept by a thread, since the owner may be
elsewhere, or blocked on a slow reader, when one is passed.
"""

import contextlib
import io
import math
import threading
import time
from abc import abstractmethod
from collections.abc import Callable
from typing import Any

from fumehood.profiles.job import Enforcement, Job, Limit, Outcome, Usage
from fumehood.profiles.profile import Limits
from fumehood.profiles.sink import Sinks
from fumehood.profiles.usage import Measurement, exceeded

KILLED = 137  # 128 + SIGKILL.
_INTERVAL = 0.02
# Sampling may take this share of one core, however many processes the machine runs.
_SAMPLING_SHARE = 0.05
_LONGEST_INTERVAL = 0.25
_GRACE = 2.0


class Process(contextlib.ExitStack):
    """One job's whole process tree. A backend fills in the abstract methods."""

    # The owner's ends of the streams, with `stdio="pipes"`. They stay open after the job's end.
    stdin: io.FileIO | None = None
    stdout: io.FileIO | None = None
    stderr: io.FileIO | None = None

    def __init__(self, limits: Limits) -> None:
        super().__init__()
        # For a backend that learns more about the job from outside it.
        self.amend: Callable[[Outcome], Outcome] = lambda outcome: outcome
        self._limits = limits
        self._stopping = self._is_finished = False
        self._stopped_for: Limit | None = None
        self._peak = Measurement()
        # The thread that keeps the limits, and the event that ends it.
        self._watchdog: tuple[threading.Thread, threading.Event] | None = None
        self._outcome: Outcome | None = None

    def wait(self, timeout: float | None = None) -> Outcome:
        """Move input and output until the whole tree is gone. Raises TimeoutError."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        if self._outcome is None:
            while not self._pump(max(0, min(_INTERVAL, deadline - time.monotonic()))):
                self._watch()  # Most calls are over before a thread would be worth starting.
                if time.monotonic() >= deadline:
                    raise TimeoutError("the process is still running")
            self._stop_watching()
            self._outcome = self.amend(self._conclude())
        return self._outcome

    def kill(self, limit: Limit | None = None) -> None:
        """End the whole tree. Any thread may ask, and `wait` then gives the outcome."""
        if not (self._stopping or self._is_finished):
            self._stopped_for, self._stopping = limit, True
            self._stop()

    def __exit__(self, *error: Any) -> None:
        try:
            self._stop_watching()
            self._end()
        finally:
            super().__exit__(*error)

    @property
    @abstractmethod
    def enforcement(self) -> Enforcement:
        """The layers that have been applied."""

    @abstractmethod
    def _pump(self, seconds: float) -> bool:
        """Move bytes for this long at most. True once the tree is gone and all are moved."""

    @abstractmethod
    def _measure(self) -> Measurement:
        """What the tree uses now."""

    @abstractmethod
    def _breach(self) -> Limit | None:
        """A limit at which the kernel has refused something, or that a sample does not show."""

    @abstractmethod
    def _stop(self) -> None:
        """Have the tree ended, without waiting for that."""

    @abstractmethod
    def _end(self) -> None:
        """See to it that the tree is gone, by force if need be."""

    @abstractmethod
    def _conclude(self) -> Outcome:
        """Gather the facts of the end, and pass them to `_outcome_of`."""

    def _begin(self, job: Job) -> None:
        """Starts the clock."""
        self._job, self._sinks, self._began = job, Sinks(job, self._limits), time.monotonic()

    def _outcome_of(
        self, code: int, used: Measurement, limit: Limit | None, **more: Any
    ) -> Outcome:
        """`code` is negative for a signal. `limit` is one that the end itself shows."""
        limit = self._stopped_for or self._breach() or limit
        # A shell goes on after one of its commands is killed, and may end before we notice.
        if code == 0 and limit in ("memory", "processes", "cpu", "disk"):
            code = 128 - KILLED
        peak = Measurement._make(map(max, self._peak, used))
        seconds = time.monotonic() - self._began
        return Outcome(
            self.enforcement,
            128 - code if code < 0 else code,
            code < 0,
            Usage(round(seconds, 4), round(peak.cpu_seconds, 4), peak.memory),
            *self._sinks.outputs(),
            limit=limit if code else None,
            **more,
        )

    def _watch(self) -> None:
        if not (self._watchdog or self._is_finished):
            finished = threading.Event()
            thread = threading.Thread(
                target=self._guard, args=[finished], name="fumehood", daemon=True
            )
            self._watchdog = thread, finished
            thread.start()

    def _stop_watching(self) -> None:
        self._is_finished = True
        if self._watchdog:
            thread, finished = self._watchdog
            finished.set()
            if thread.is_alive():  # A signal can interrupt its start.
                thread.join(_GRACE)

    def _guard(self, finished: threading.Event) -> None:
        try:
            self._keep_limits(finished)
        finally:
            # Reached on an error here too: a tree that nobody watches must not go on.
            if not finished.wait(_GRACE):
                self._end()
                self._sinks.is_given_up = True

    def _keep_limits(self, finished: threading.Event) -> None:
        seconds = min(self._limits.seconds or math.inf, self._job.seconds)
        interval, deadline = _INTERVAL, self._began + seconds
        while not self._stopping:
            if finished.wait(min(interval, max(0, deadline - time.monotonic()))):
                return
            if self._job.cancel.is_set():
                self.kill()
            elif time.monotonic() >= deadline:
                self.kill("time")
            else:
                before, sample = time.thread_time(), self._measure()
                self._peak = Measurement._make(map(max, self._peak, sample))
                limit = self._sinks.breach() or self._breach() or exceeded(sample, self._limits)
                if limit:
                    self.kill(limit)
                cost = time.thread_time() - before
                interval = min(max(_INTERVAL, cost / _SAMPLING_SHARE), _LONGEST_INTERVAL)
