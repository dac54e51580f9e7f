"""What the supervisor tells a sandbox: first how to confine a tool, later what to run."""

from typing import Literal, TypedDict


class Setup(TypedDict):
    """All that can be prepared before the command is known."""

    workspace: str
    env: dict[bytes, bytes]
    terminal: bool
    home_folders: list[str]
    home_files: dict[str, bytes]
    # Paths that must be mount points, each with the inode expected there unless it is a mask.
    guards: list[tuple[str, int | None]]
    pinned_links: tuple[str, ...]
    # {guarded file: the file among `home_files` that is shown in its place}.
    copies: dict[str, str]
    is_root: bool
    writable: list[str]
    landlock_abi: int
    allowlist: bytes
    denylist: bytes
    observer: tuple[bytes, dict[int, str]] | None
    # Whether the observer reports every refusal, and not only connections to the outside.
    explains: bool
    # Those on which the gateway listens. None for no network.
    ports: list[int] | None
    seccomp_call: int
    rlimits: list[tuple[int, int, int]]
    scratch: list[str]
    scratch_limit: int
    seconds: float
    # Whether the tool's process stays, and answers job after job.
    is_worker: bool
    # For the fork server.
    clone_call: int
    scratch_size: int
    private_proc_files: list[str]
    module: str | None
    preload: tuple[str, ...]
    # For a lasting sandbox. The folder of the jobs' logs is relative to the home.
    writable_roots: list[str]
    home: str
    logs: str


class Overlay(TypedDict):
    """One overlay of a staged call."""

    path: str
    lower: str
    upper: str
    work: str
    # The outermost guards beneath `path`, by relative name.
    guards: list[str]


class Staging(TypedDict):
    """What a fork server mounts for one staged call."""

    overlays: list[Overlay]
    # Where the server has the layers, which no tool may reach.
    folder: str


class StartRequest(TypedDict):
    """The command. Its streams come with it, as descriptors."""

    argv: list[bytes]
    env: dict[bytes, bytes]
    # A module, already imported, whose `main` does what `argv` would.
    module: str | None
    streams: int
    # Where it starts, relative to the workspace.
    folder: str


class Guards(TypedDict):
    """What a lasting sandbox must hide and protect from now on."""

    mounts: dict[str, Literal["hide", "protect", "link"]]
    # Folders that must not be renamed.
    pins: list[str]
    # {protected file: the file in the home that is shown in its place}.
    copies: dict[str, str]
    # By relative name.
    home_files: dict[str, bytes]


class CallRequest(TypedDict):
    """A call in a lasting sandbox. Its link and its streams come with it, as descriptors."""

    number: int
    argv: list[bytes]
    env: dict[bytes, bytes]
    folder: str
    seconds: float
    # As in `Job`.
    resident: bool
    fresh_home: bool
    # It goes on when the host replaces a guarded file, as a background job does.
    is_server: bool


# From a lasting sandbox's first process to a tool's: the request with further rlimits, and then
# the call's link and streams.
Order = tuple[tuple[CallRequest, list[tuple[int, int, int]]], list[int]]
