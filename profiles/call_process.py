"""The supervisor's end of one call in a sandbox on Linux or macOS."""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol

from fumehood.profiles import forks
from fumehood.profiles.job import BackgroundJob, Enforcement, Job, Limit, Outcome, SandboxError
from fumehood.profiles.posix import LOGS, PosixProcess, hangs_up
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import SandboxEndedError
from fumehood.profiles.usage import Measurement

if TYPE_CHECKING:
    from fumehood.profiles.network.gateway import Gateway

# Long enough for a resident to be interrupted and then killed.
ENDING_SECONDS = 5


class _Sandbox(Protocol):
    """What a call needs of its `PosixSandbox`."""

    enforcement: Enforcement
    gateway: "Gateway | None"
    home: str
    own_folders: tuple[str, ...]
    scratch_used: int

    def breaches(self) -> dict[Limit, int]: ...

    def measure(self, number: int) -> Measurement: ...

    def tell(self, kind: str, body: Any, descriptors: list[int]) -> None: ...

    def close(self, reason: str) -> None: ...


class CallProcess(PosixProcess):
    """One call's processes. Those that it leaves in a persistent sandbox are no longer its own."""

    def __init__(self, sandbox: _Sandbox, profile: Profile) -> None:
        super().__init__(profile.limits, sandbox.enforcement)
        self._sandbox, self._is_persistent = sandbox, profile.persistent
        self._number, self._is_gone = 0, False
        self._breaches_at_start = sandbox.breaches()
        self._cpu_at_start: float | None = None

    def run(self, job: Job, send: Callable[[list[int]], int]) -> None:
        """Returns once the tool has started. Raises SandboxEndedError or SandboxError.

        `send` takes the link and the streams to the sandbox, and gives the call's number.
        """
        try:
            if self._sandbox.gateway:
                self.use_gateway(self._sandbox.gateway, job, is_own=not self._is_persistent)
            self._begin(job)
            self._number = send([self.far_end.fileno(), *self._streams.child_ends])
            forks.close(self.far_end)
            self._streams.handed_over()
            has_started = self._await_start()
            if self.report.error:
                raise SandboxError(f"the call could not be set up: {self.report.error}")
            if not (has_started or self.report.exit):  # With an exit, only this call was ended.
                raise SandboxEndedError
        except BaseException:
            self.close()
            raise

    def _measure(self) -> Measurement:
        has_started = self.report.started
        sample = self._sandbox.measure(self._number)
        # A resident, or a sandbox that is reused, has already used CPU time on earlier calls.
        # A failed sample is empty, and would charge this call with all of that.
        if self._cpu_at_start is None and has_started and sample.tasks:
            has_past = self._job.resident or (self._number > 1 and not self._is_persistent)
            self._cpu_at_start = sample.cpu_seconds if has_past else 0
        used = 0 if self._cpu_at_start is None else sample.cpu_seconds - self._cpu_at_start
        return sample._replace(cpu_seconds=used)

    def _breach(self) -> Limit | None:
        for limit, count in self._sandbox.breaches().items():
            if count > self._breaches_at_start.get(limit, 0):
                return limit
        return None

    def _end(self) -> None:
        if self.report.exit is None and not self._is_gone:
            forks.close(self.far_end)
            self._stop()
            if not hangs_up(self.link, ENDING_SECONDS):
                self._sandbox.close("it stopped answering")
            self._is_gone = True

    def _conclude(self) -> Outcome:
        log = f"{LOGS}/{self._number}.log"
        # A job that still holds the call's pipes must not be left with broken or full ones.
        pipes = self._streams.open_outputs()
        if self._is_persistent and (pipes or self.report.jobs):
            self._sandbox.tell("log", log, pipes)
        if self.report.exit:
            self._sandbox.scratch_used = self.report.exit.scratch_used
        path = f"{self._sandbox.home}/{log}"
        jobs = tuple(BackgroundJob(pid, words, path) for pid, words in self.report.jobs)
        open_files, restarted = self.report.open_files, self.report.restarted
        outcome = replace(super()._conclude(), own_folders=self._sandbox.own_folders)
        return replace(outcome, jobs=jobs, open_files=open_files, restarted=restarted)
