"""What one child may touch: plain data that every backend enforces in its own way."""

import os
import stat
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import field, replace
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from fumehood.profiles.values import Value

if TYPE_CHECKING:
    from fumehood.profiles.network.access import Network

MIB = 1 << 20
GIB = 1 << 30

Access = Literal["none", "hidden", "protected", "read", "write"]


class Limits(Value):
    """Ceilings on a whole process tree. None means no ceiling."""

    seconds: float | None = 60
    cpu_seconds: float | None = None
    memory: int = 2 * GIB
    processes: int = 256
    file_size: int = GIB
    scratch: int = 512 * MIB
    kept_output: int | None = MIB

    @property
    def output_ceiling(self) -> int | None:
        """How much one stream may carry before the child is killed."""
        return None if self.kept_output is None else max(GIB, self.kept_output)


class Entry(NamedTuple):
    """A path in a place that children can write, and what stood there when the host looked.

    A concurrent child may swap it for a link, so the backend confirms the inode before a tool runs.
    """

    path: str
    inode: int
    is_folder: bool

    @classmethod
    def at(cls, path: str) -> "Entry":
        status = os.lstat(path)
        return cls(path, status.st_ino, stat.S_ISDIR(status.st_mode))


class Root(Value):
    """An image that a child has in place of the host's system."""

    # The backend's own handle on the mounted image.
    overlay: Any
    # Where the workspace appears.
    workdir: str
    is_writable: bool
    # Whether no other user of the host can reach any folder that the child writes. Only then may
    # it make set-user-ID files, or files of other users.
    is_private: bool


class Profile(Value):
    """Every path is absolute and free of links. Anything that is not listed is out of reach."""

    workspace: str
    # None for the host's own system.
    root: Root | None = None
    # If that is a copy at a path of its own: the path of the workspace itself.
    origin: str | None = None
    read: tuple[str, ...] = ()
    write: tuple[str, ...] = ()
    # Single files that stay writable in a read-only workspace.
    write_files: tuple[Entry, ...] = ()
    # (link, target) pairs through which programs are found.
    links: tuple[tuple[str, str], ...] = ()
    hidden: tuple[Entry, ...] = ()
    protected: tuple[Entry, ...] = ()
    # The protected paths that would be writable if they had fitted in the private copy.
    too_large: tuple[str, ...] = ()
    # Links that lead to hidden files, and so must stay as they are.
    pinned_links: tuple[str, ...] = ()
    # Unix sockets seen in the workspace, for kernels that cannot tell whose they are.
    sockets: tuple[Entry, ...] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # Files for the private home folder, by relative path.
    home_files: Mapping[str, str] = field(default_factory=dict)
    limits: Limits = Limits()
    # Everywhere that any child of this supervisor can write, this one or another.
    untrusted: tuple[str, ...] = ()
    # On backends that mount: {granted path or /tmp: the host's folder shown in its place}.
    stand_ins: Mapping[str, str] = field(default_factory=dict)
    # On backends that mount: {protected file: its text}. The child changes a private copy.
    copies: Mapping[str, str] = field(default_factory=dict)
    # On backends that mount: {name: text} of scripts that come first on PATH.
    scripts: Mapping[str, str] = field(default_factory=dict)
    # On backends that mount: a folder whose files seem to lie in the read-only workspace too.
    additions: str | None = None
    # A host's folder to use as the private home, which then outlasts the sandbox.
    home: str | None = None
    # A host's folder to show as ~/.cache.
    cache: str | None = None
    # True for a sandbox that outlasts its jobs.
    persistent: bool = False
    # Whether its tools may trace each other, as a debugger does.
    tracing: bool = False
    # The host's unix sockets that its tools may connect to.
    granted_sockets: tuple[str, ...] = ()
    # The ports on which the host may reach its tools' servers.
    published: tuple[int, ...] = ()
    # None for no network.
    network: "Network | None" = None

    def overridden(
        self,
        limits: Limits,
        env: Mapping[str, str],
        read: Iterable[str],
        tmp: str | None,
        home: str | None = None,
        links: Iterable[tuple[str, str]] = (),
    ) -> "Profile":
        """With other limits, more variables, more to read, and host's folders as /tmp and HOME."""
        return replace(
            self,
            limits=limits,
            env={**self.env, **env},
            read=(*self.read, *read),
            stand_ins={"/tmp": tmp} if tmp else {},
            home=home,
            links=tuple(sorted({*self.links, *links})),
        )

    def access(self, path: str) -> Access:
        """What the child may do with a host path. The most specific grant decides."""
        if within_any(path, (entry.path for entry in self.hidden)):
            return "hidden"
        if within_any(path, (entry.path for entry in self.protected)):
            return "protected"
        grants: dict[str, Access] = {self.workspace: "none"}
        grants.update(dict.fromkeys(self.read, "read"))
        grants.update(dict.fromkeys(self.write, "write"))
        grants.update({entry.path: "write" for entry in self.write_files})
        covering = [root for root in grants if within(path, root)]
        return grants[max(covering, key=len)] if covering else "none"


def within(path: str, folder: str) -> bool:
    """Whether `path` is `folder` or lies beneath it. Both must be normalised."""
    path, folder = os.path.normcase(path), os.path.normcase(folder)
    return path == folder or path.startswith(folder.rstrip(os.sep) + os.sep)


def parents(path: str) -> Iterator[str]:
    """The folders above an absolute path, nearest first."""
    while path != os.path.dirname(path):
        path = os.path.dirname(path)
        yield path


def within_any(path: str, folders: Iterable[str]) -> bool:
    return any(within(path, folder) for folder in folders)


def outermost(paths: Iterable[str]) -> list[str]:
    """The paths that no other one contains."""
    kept: list[str] = []
    for path in sorted(set(paths), key=lambda path: os.path.normcase(path).split(os.sep)):
        if not kept or not within(path, kept[-1]):
            kept.append(path)
    return kept
