"""What a backend is asked to run, and how that ended. Plain data."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from fumehood.profiles.values import Value

Limit = Literal["time", "cpu", "memory", "processes", "output", "disk"]
# Where a job's streams lead:
#   captured   its output is kept for the outcome
#   inherited  its output is passed on to the host's own stdout and stderr
#   terminal   the same, through a pseudo-terminal of its own, since a person is at the host's
#   pipes      all three go to the process's owner, who writes and reads them
Stdio = Literal["captured", "inherited", "terminal", "pipes"]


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
    """What a call's whole process tree used."""

    wall_seconds: float
    cpu_seconds: float
    peak_memory_bytes: int


class Job(Value):
    """A command, and where its input and output go."""

    argv: tuple[str, ...]
    # Bytes to feed, or a host descriptor to copy from. The child never holds the descriptor itself.
    stdin: bytes | int = b""
    # The exception: `stdin` is a file made for this job alone, and the child gets it as it is.
    owns_stdin: bool = False
    stdio: Stdio = "captured"
    # Give the child a descriptor 3 for its answer, apart from what it prints.
    wants_reply: bool = False
    observe: bool = False
    # Bytes to keep beyond each point where output is cut, for whoever must see what was split.
    lookahead: int = 0
    # Bytes by which the reply may pass the limit on output.
    reply_margin: int = 0
    # A time limit below the profile's. Jobs that differ in it can still share a sandbox.
    seconds: float = math.inf
    # Where the job starts, relative to the workspace. In an image, it may be absolute.
    folder: str = ""
    # In an image: NAME or UID, perhaps with :GROUP. None is user 0.
    user: str | None = None
    # Setting this event does what `Process.kill` does, even before there is a process.
    cancel: threading.Event = field(default_factory=threading.Event)
    # If `argv` only calls `main` in one of our modules: that module, and what it will import.
    # A backend may then keep them imported, in an interpreter started as `argv` starts it.
    module: str | None = None
    preload: tuple[str, ...] = ()
    # The job runs only our code, which keeps no state. So one sandbox may serve many such jobs.
    stateless: bool = False
    # In a persistent sandbox: the command stays, and serves each later job with the same `argv`. It
    # gets their streams on descriptor 4, and answers there with one byte, the exit status.
    # Descriptor 5 takes its output between jobs.
    resident: bool = False
    # In a persistent sandbox: a home that earlier jobs have not written.
    fresh_home: bool = False
    # Asks whether the job may reach an unlisted (name, port). The event withdraws the question.
    ask_host: Callable[[str, int, threading.Event], bool] | None = None

    @property
    def passes_output_on(self) -> bool:
        return self.stdio in ("inherited", "terminal")


class Output(NamedTuple):
    """One stream: its start, its end (where errors are explained) and its true size."""

    kept: bytes = b""
    tail: bytes = b""
    size: int = 0
    truncated: bool = False
    past_the_cut: bytes = b""
    # Why the stream could not be passed on to the host's stream, unless the reader simply left.
    lost: str | None = None
    before_the_tail: bytes = b""


class Attempt(NamedTuple):
    """Something that the child tried and could not do."""

    operation: str
    target: str
    errno: int


@dataclass(frozen=True)
class BackgroundJob:
    """A process that a call left running. Its number and the path are those inside the sandbox."""

    pid: int
    command: str
    output: str


@dataclass(frozen=True)
class Connection:
    """A connection that a child made or tried. `port` is None where only the look-up was seen."""

    host: str
    port: int | None
    allowed: bool
    sent_bytes: int
    received_bytes: int


class Refusal(NamedTuple):
    """Why a connection did not go on."""

    name: str
    port: int | None
    # "unlisted", "declined", "private", "stopped" by another rule, or "unreachable".
    cause: str
    detail: str = ""


class Traffic(NamedTuple):
    """What a gateway saw."""

    connections: tuple[Connection, ...] = ()
    refusals: tuple[Refusal, ...] = ()


class Outcome(Value):
    """How a job ended, and what it wrote."""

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
    # What the child left in the profile's private copies, where that differs.
    copies: Mapping[str, bytes] = field(default_factory=dict)
    jobs: tuple[BackgroundJob, ...] = ()
    # The inodes of the workspace's files that processes left in the sandbox hold for writing.
    open_files: tuple[int, ...] = ()
    # A resident had to be started again for this job.
    restarted: bool = False
    # The host's folders that served as scratch space. No failure there is a denial.
    own_folders: tuple[str, ...] = ()
    traffic: Traffic = field(default_factory=Traffic)
