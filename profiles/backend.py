"""The interface that every platform's sandbox implements."""

import contextlib
from abc import ABC, abstractmethod

from fumehood.profiles.job import Enforcement, Job, Outcome, SandboxError
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import Sandbox, SandboxEndedError

_ATTEMPTS = 3


class Backend(ABC):
    """One platform's way to enforce a profile."""

    # The backend's name and level, before any layer is applied.
    enforcement: Enforcement
    # Paths where the child sees private, writable space instead of the host's.
    scratch: tuple[str, ...] = ()
    # Whether it can show one folder at another's path, and keep a sandbox between calls.
    has_mounts = has_persistence = False
    # Whether it can hide or protect a path that lies in a writable folder.
    can_guard_writable = True
    # False if a tool's servers listen on the host's own loopback.
    has_own_loopback = False
    # Why `publish` is refused, if it is.
    why_no_servers: str | None = None
    # Why `auto` could not take the platform's first choice.
    second_choice_because: str | None = None

    @abstractmethod
    def system_paths(self) -> list[str]:
        """What any program needs to read on this platform."""

    @abstractmethod
    def describe(self, profile: Profile) -> str:
        """The platform's own form of a profile, for people to read."""

    @abstractmethod
    def open(self, profile: Profile, job: Job) -> Sandbox:
        """A sandbox for jobs like this one, which is not yet started. Raises SandboxError."""

    def close(self) -> None:  # noqa: B027
        """End whatever is kept between jobs."""

    def start(self, profile: Profile, job: Job) -> Process:
        """Starts the job in a sandbox that closes with it. Raises SandboxError if it never ran."""
        for _ in range(_ATTEMPTS):
            with contextlib.ExitStack() as cleanup, contextlib.suppress(SandboxEndedError):
                sandbox = self.open(profile, job)
                cleanup.callback(sandbox.close)
                process = sandbox.start(profile, job)
                process.push(cleanup.pop_all())
                return process
        raise SandboxError(f"the sandbox could not be set up: {sandbox.why_ended()}")

    def run(self, profile: Profile, job: Job) -> Outcome:
        """Start the job, and wait for its end."""
        with self.start(profile, job) as process:
            return process.wait()
