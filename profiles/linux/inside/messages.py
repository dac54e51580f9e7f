"""What the supervisor tells a sandbox: first how to confine a tool, later what to run."""

from typing import TypedDict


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
    seccomp_call: int
    rlimits: list[tuple[int, int, int]]
    scratch: list[str]
    scratch_limit: int
    seconds: float
    # For the fork server.
    clone_call: int
    scratch_size: int
    private_proc_files: list[str]
    preload: tuple[str, ...]


class StartRequest(TypedDict):
    """The command. Its streams come with it, as descriptors."""

    argv: list[bytes]
    # A module, already imported, whose `main` does what `argv` would.
    module: str | None
    streams: int
    # Where it starts, relative to the workspace.
    folder: str
