"""What the supervisor tells a sandbox: first how to confine its tools, and then what to run."""

from typing import TypedDict


class HomeMessage(TypedDict):
    # {protected file: the file in the home that is shown in its place}.
    copies: dict[str, str]
    # By name, relative to the home.
    home_files: dict[str, bytes]


class Setup(TypedDict):
    """All that can be prepared before a command is known."""

    workspace: str
    # Whether a call may leave processes behind.
    persistent: bool
    is_root: bool

    home_contents: HomeMessage
    pinned_links: list[str]
    # The guards that bubblewrap has mounted, each with the inode to expect. A mask has none.
    mounted: list[tuple[str, int | None]]
    # What Landlock lets a tool write.
    writable: list[str]
    granted_sockets: list[str]
    landlock_abi: int

    # The seccomp filters, and the numbers of two system calls.
    allowlist: bytes
    denylist: bytes
    observer: tuple[bytes, dict[int, str]] | None
    seccomp_call: int
    clone_call: int
    # Whether the observer reports every refusal, and not only connections to the outside.
    explains: bool
    # The ports on which the gateway listens. None means no network.
    ports: list[int] | None

    rlimits: list[tuple[int, int, int]]
    scratch: list[str]
    scratch_limit: int
    scratch_size: int
    private_proc_files: list[str]
    home: str
    # The folder of the background jobs' output, relative to the home.
    logs: str

    # Modules to import before the first call, and the environment to import them in.
    preload: tuple[str, ...]
    preload_env: dict[bytes, bytes]


class CallRequest(TypedDict):
    """One call. Its link and its streams come with it, as descriptors."""

    number: int
    argv: list[bytes]
    # A preloaded module whose `main` does what `argv` would.
    module: str | None
    env: dict[bytes, bytes]
    # Where it starts, relative to the workspace.
    folder: str
    seconds: float
    on_terminal: bool
    # These two are as in `Job`.
    resident: bool
    fresh_home: bool
