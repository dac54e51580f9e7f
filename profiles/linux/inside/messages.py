"""What the supervisor tells a sandbox: first how to confine its tools, and then what to run."""

from typing import TypedDict


class HomeMessage(TypedDict):
    # {protected file: the file in the home that is shown in its place}.
    copies: dict[str, str]
    # By name, relative to the home.
    home_files: dict[str, bytes]


class Notifier(TypedDict):
    """The filter that holds some of a tool's calls until the first process has answered them."""

    program: bytes
    flags: int
    # The calls, by number.
    names: dict[int, str]
    # False if a tool may also run without it.
    is_required: bool


class Setup(TypedDict):
    """All that can be prepared before a command is known."""

    workspace: str
    # Whether a call may leave processes behind.
    persistent: bool
    home: str
    home_contents: HomeMessage
    # The folder of the background jobs' output, relative to the home.
    logs: str
    scratch: list[str]
    scratch_limit: int
    rlimits: list[tuple[int, int, int]]

    landlock_abi: int
    # What Landlock lets a tool write, and connect to.
    writable: list[str]
    granted_sockets: list[str]

    # The seccomp filters, and the number of the system call that loads them.
    allowlist: bytes
    denylist: bytes
    notifier: Notifier | None
    seccomp_call: int
    # Whether every refusal is reported, and not only connections to the outside.
    explains: bool

    # Modules to import before the first call, and the environment to import them in.
    preload: tuple[str, ...]
    preload_env: dict[bytes, bytes]


class BubblewrapSetup(Setup):
    is_root: bool
    pinned_links: list[str]
    # The guards that bubblewrap has mounted, each with the inode to expect. A mask has none.
    mounted: list[tuple[str, int | None]]
    clone_call: int
    # The ports on which the gateway listens. None means no network.
    ports: list[int] | None
    scratch_size: int
    private_proc_files: list[str]


class ImageSetup(BubblewrapSetup):
    # Where the root server has mounted the root.
    root: str
    is_writable: bool
    # Whether tools may change user, and give files to other users.
    has_users: bool
    # Read-only files of ours, by path.
    files: dict[str, bytes]
    # In order: bubblewrap's option, the source, the target, and whether it ends up read-only.
    mounts: list[tuple[str, str, str, bool]]
    pivot_call: int


class Proxy(TypedDict):
    """The gateway, on the host's loopback."""

    port: int
    authorization: bytes
    # The host's own ports that the network list allows. A connection to one goes through it.
    forwarded: list[int]


class LandlockSetup(Setup):
    readable: list[str]
    # The hidden paths beneath readable ones.
    hidden: list[str]
    # The folder that holds the scratch folders, and the one that stands in for /dev/shm.
    scratch_root: str
    shared_memory: str
    # A host's folder to link as ~/.cache.
    cache: str | None
    # Whether each call must find the scratch folders empty.
    renews_scratch: bool
    proxy: Proxy | None
    # The key with which its TCP connections are signed, if the kernel can, and the ports without.
    tcp_key: bytes | None
    published: list[int]
    # Where the preloaded modules' packages are.
    import_path: list[str]


class CallRequest(TypedDict):
    """One call. Its link and its streams come with it, as descriptors."""

    number: int
    # What marks its processes: see `processes`.
    tag: int
    argv: list[bytes]
    # A preloaded module whose `main` does what `argv` would.
    module: str | None
    env: dict[bytes, bytes]
    # Where it starts, relative to the workspace.
    folder: str
    seconds: float
    on_terminal: bool
    # These three are as in `Job`.
    user: str | None
    resident: bool
    fresh_home: bool
