"""The interface that every platform's sandbox implements."""

import sys
import threading
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from fumehood.profiles.profile import Profile

BACKENDS = ("auto", "bubblewrap", "seatbelt", "directory")

Limit = Literal["time", "cpu", "memory", "processes", "output", "disk"]


class SandboxError(Exception):
    """The sandbox did not start, so nothing ran. The message gives the cause and the fix."""


@dataclass(frozen=True)
class Enforcement:
    """The isolation in force. `layers` is empty when no child was started."""

    backend: str
    level: Literal["kernel", "directory-only"]
    layers: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Usage:
    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int


@dataclass(frozen=True)
class Job:
    argv: tuple[str, ...]
    # Bytes to feed, or a host descriptor to copy from. The child never holds the descriptor itself.
    stdin: bytes | int = b""
    # Pass output on to the host's own stdout and stderr instead of keeping it.
    stream: bool = False
    # Give the child a descriptor 3 for its answer, apart from what it prints.
    wants_reply: bool = False
    observe: bool = False
    # Bytes to keep past the point where output is cut, for whoever must see what was split.
    lookahead: int = 0
    cancel: threading.Event | None = None
    # If `argv` only calls `main` in one of our modules: that module, and what it will import.
    # A backend may then keep them imported, in an interpreter started as `argv` starts it.
    module: str | None = None
    preload: tuple[str, ...] = ()


class Output(NamedTuple):
    """One stream: its start, its end (where errors are explained) and its true size."""

    kept: bytes = b""
    tail: bytes = b""
    size: int = 0
    truncated: bool = False
    past_the_cut: bytes = b""
    # Why it could not be passed on to the host's stream, unless the reader simply left.
    lost: str | None = None


class Attempt(NamedTuple):
    """Something that the child tried and could not do."""

    operation: str
    target: str
    errno: int


@dataclass(frozen=True)
class Outcome:
    enforcement: Enforcement
    exit_code: int
    killed: bool
    usage: Usage
    stdout: Output
    stderr: Output
    reply: Output = field(default_factory=Output)
    limit: Limit | None = None
    # Why the program itself could not be started (exit 126 or 127).
    start_error: str | None = None
    observed: tuple[Attempt, ...] = ()
    # A guarded path that the host replaced while the child ran, which ended the child.
    unguarded: str | None = None


class Backend(Protocol):
    @property
    def enforcement(self) -> Enforcement:
        """The backend's name and level, before any layer is applied."""

    @property
    def scratch(self) -> tuple[str, ...]:
        """Paths where the child sees private, writable space instead of the host's."""

    @property
    def can_mount(self) -> bool:
        """Whether a profile's `stand_ins` and `overlay` are honoured."""

    def system_paths(self) -> list[str]:
        """What any program needs to read on this platform."""

    def describe(self, profile: Profile) -> str:
        """The platform's own form of a profile, for people to read."""

    def run(self, profile: Profile, job: Job) -> Outcome:
        """Run the job until its whole tree is gone, or raise SandboxError before it starts."""

    def close(self) -> None:
        """End whatever is kept between jobs."""


def select_backend(name: str) -> Backend:
    """The backend of this name. There is no fallback to a weaker one."""
    platform = sys.platform
    if name == "auto":
        name = {"darwin": "seatbelt", "win32": "directory"}.get(platform, "bubblewrap")
    if name == "directory" and platform == "win32":
        from fumehood.profiles.windows.backend import WindowsDirectory

        return WindowsDirectory()
    if name == "directory":
        from fumehood.profiles.directory import Directory

        return Directory()
    if name == "bubblewrap" and platform == "linux":
        from fumehood.profiles.linux.backend import Bubblewrap

        return Bubblewrap()
    if name == "seatbelt" and platform == "darwin":
        from fumehood.profiles.macos.backend import Seatbelt

        return Seatbelt()
    from fumehood.profiles.foreign import Foreign

    return Foreign(name)
