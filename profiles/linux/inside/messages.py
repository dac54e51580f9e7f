"""What the supervisor tells a Linux sandbox about how to confine its tools."""

from typing import TypedDict

from fumehood.profiles.inside.messages import Setup


class LinuxSetup(Setup):
    scratch: list[str]

    landlock_abi: int
    # What Landlock lets a tool write, and connect to.
    writable: list[str]
    granted_sockets: list[str]

    # The seccomp filters, and the number of the system call that loads them.
    allowlist: bytes
    denylist: bytes
    seccomp_call: int
    # Whether every refusal is reported, and not only connections to the outside.
    explains: bool


class BubblewrapSetup(LinuxSetup):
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


class LandlockSetup(LinuxSetup):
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
