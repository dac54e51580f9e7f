"""A sandbox that outlasts its jobs, as its owner sees it."""

import socket
from abc import ABC, abstractmethod
from dataclasses import replace

from fumehood.profiles.job import Job, Traffic
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile


class SandboxEndedError(Exception):
    """The job did not run, because the sandbox had ended. A new one may run it."""


class LastingSandbox(ABC):
    """Its jobs share scratch space, a loopback and their limits, and may leave processes behind."""

    # False once `close` has been called.
    is_open = True

    @abstractmethod
    def start(self, profile: Profile, job: Job) -> Process:
        """The profile's guards are in place first. It must be one that `can_share` this."""

    @abstractmethod
    def guard(self, profile: Profile) -> None:
        """Add this profile's guards, or else end."""

    @abstractmethod
    def environment(self, profile: Profile) -> dict[str, str]:
        """All the variables that a job with this profile starts with."""

    @abstractmethod
    def take_traffic(self) -> Traffic:
        """What went through its gateway between jobs, since this was last asked."""

    @abstractmethod
    def connect(self, port: int) -> socket.socket | None:
        """To a server on its loopback. None if nothing listens there."""

    @abstractmethod
    def has_processes(self) -> bool:
        """Whether anything still runs in it."""

    @abstractmethod
    def keep_limits(self) -> None:
        """Call it often between jobs. It ends the sandbox at a limit that only sampling shows."""

    @abstractmethod
    def why_ended(self) -> str | None:
        """None while it can take a job."""

    @abstractmethod
    def close(self, reason: str = "it was closed") -> None:
        """Returns once none of its processes is left."""


def can_share(one: Profile, other: Profile) -> bool:
    """Whether they differ only in what can change from one job to the next."""
    return one is other or _fixed_part(one) == _fixed_part(other)


def _fixed_part(profile: Profile) -> Profile:
    limits = replace(profile.limits, seconds=None, kept_output=None)
    guards = dict.fromkeys(("hidden", "protected", "pinned_links", "sockets"), ())
    return replace(profile, limits=limits, env={}, home_files={}, copies={}, **guards)  # type: ignore[arg-type]
