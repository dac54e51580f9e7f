"""The interface that every platform's sandbox implements."""

from abc import ABC, abstractmethod

from fumehood.profiles.job import Enforcement, Job, Outcome, SandboxError
from fumehood.profiles.lasting import LastingSandbox
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile


class Backend(ABC):
    """One platform's way to enforce a profile."""

    # The backend's name and level, before any layer is applied.
    enforcement: Enforcement
    # Paths where the child sees private, writable space instead of the host's.
    scratch: tuple[str, ...] = ()
    # Whether a profile's `stand_ins` and `overlay` are honoured.
    can_mount = False
    # Whether `open_lasting` works.
    can_last = False

    @abstractmethod
    def system_paths(self) -> list[str]:
        """What any program needs to read on this platform."""

    @abstractmethod
    def describe(self, profile: Profile) -> str:
        """The platform's own form of a profile, for people to read."""

    @abstractmethod
    def start(self, profile: Profile, job: Job) -> Process:
        """Start the job, or raise SandboxError if it never ran and none of its input was read."""

    def open_lasting(self, profile: Profile, job: Job) -> LastingSandbox:
        """A sandbox for jobs like this one, which is not yet started. Raises SandboxError."""
        raise SandboxError(f"the {self.enforcement.backend} backend has no lasting sandbox")

    def close(self) -> None:  # noqa: B027
        """End whatever is kept between jobs."""

    def run(self, profile: Profile, job: Job) -> Outcome:
        """Start the job, and wait for its end."""
        with self.start(profile, job) as process:
            return process.wait()
