"""A sandbox as its owner sees it, on every backend."""

import socket
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace

from fumehood.profiles.job import Job, SandboxError, Traffic
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile


class SandboxEndedError(Exception):
    """The job did not run, because the sandbox had ended. A new one may run it."""


class Sandbox(ABC):
    """Owns confined processes.

    The jobs of a persistent sandbox share scratch space, a loopback and their limits, and may leave
    processes behind. Any other sandbox is closed after one job, and needs only `start` and `close`.
    """

    # False once `close` has been called.
    is_open = True

    @abstractmethod
    def start(self, profile: Profile, job: Job) -> Process:
        """The profile may differ from the sandbox's own as far as `can_share` allows.

        Raises SandboxError or SandboxEndedError if the job never ran and read none of its input.
        """

    def close(self, reason: str = "it was closed") -> None:
        """Returns once none of its processes is left."""
        self.is_open = False

    def why_ended(self) -> str | None:
        """None while it can take a job."""
        return None

    def has_processes(self) -> bool:
        return False

    def keep_limits(self) -> None:  # noqa: B027
        """Call it often between jobs. It ends the sandbox at a limit that only sampling shows."""

    def is_asleep(self) -> bool:
        """Whether `keep_limits` has nothing to do for now. It is quick, and never waits."""
        return False

    def environment(self, profile: Profile) -> dict[str, str]:
        """All the variables that a job with this profile starts with."""
        return dict(profile.env)

    def take_traffic(self) -> Traffic:
        """What went through its gateway between jobs, since this was last asked."""
        return Traffic()

    def read_log(self, path: str) -> bytes | None:
        """The output of a background job, by the path that a result gave. None if there is none."""
        return None

    def connect(self, port: int) -> socket.socket | None:
        """Connects to a server on its loopback. None if nothing listens there."""
        return None


class SingleJobSandbox(Sandbox):
    """For a backend that confines a job as it starts it, so that the sandbox ends with the job."""

    def __init__(self, launch: Callable[[Profile, Job], Process]) -> None:
        self._launch = launch

    def start(self, profile: Profile, job: Job) -> Process:
        refuse_mounts(profile)
        return self._launch(profile, job)


def refuse_mounts(profile: Profile) -> None:
    if profile.stand_ins or profile.additions:
        raise SandboxError("this backend cannot mount what the profile asks for")


def can_share(one: Profile, other: Profile) -> bool:
    """Whether they differ only in what can change from one job to the next."""
    return fixed_part(one) == fixed_part(other)


def missing_guard(sandbox: Profile, wanted: Profile) -> str | None:
    """A path that needs a guard which a sandbox of the first profile lacks. None is added later."""
    entries = {*wanted.hidden} - {*sandbox.hidden}
    entries |= {*wanted.protected} - {*sandbox.protected}
    links = {*wanted.pinned_links, *wanted.copies} - {*sandbox.pinned_links, *sandbox.copies}
    return min({entry.path for entry in entries} | links, default=None)


def fixed_part(profile: Profile) -> Profile:
    return replace(
        profile,
        limits=replace(profile.limits, seconds=None, kept_output=None),
        env={},
        hidden=(),
        protected=(),
        too_large=(),
        pinned_links=(),
        sockets=(),
        home_files={},
        copies={},
    )


def guards_of(profile: Profile) -> tuple[object, ...]:
    """Equal for two profiles whose guards are the same."""
    p = profile
    return p.hidden, p.protected, p.pinned_links, p.sockets, p.home_files, p.copies
