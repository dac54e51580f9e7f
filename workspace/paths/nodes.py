"""What stands at a path, as plain data."""

import errno
import hashlib
import os
import stat
from collections.abc import Iterable
from typing import BinaryIO, Literal, NamedTuple

from fumehood.workspace.paths import files


class Stamp(NamedTuple):
    """Differs once a file is touched: a child can set `modified`, but never `changed`."""

    mode: int
    inode: int
    size: int
    modified: int
    changed: int
    links: int

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        mode, inode = status.st_mode, status.st_ino
        if stat.S_ISDIR(mode):  # Its times only echo its entries.
            return tuple.__new__(cls, (mode, inode, 0, 0, 0, 0))
        # Not by the constructor, which would cost as much as the `stat`.
        rest = status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_nlink
        return tuple.__new__(cls, (mode, inode, *rest))

    @property
    def is_folder(self) -> bool:
        return stat.S_ISDIR(self.mode)

    @property
    def is_special(self) -> bool:
        """Whether it is a socket, a FIFO or a device."""
        return not (stat.S_ISREG(self.mode) or self.is_folder or stat.S_ISLNK(self.mode))


def is_same(one: Stamp | None, other: Stamp | None) -> bool:
    """Whether nothing was written between two looks. A link or a rename does not count."""
    if one is None or other is None:
        return one is other
    if one.is_folder or other.is_folder:
        return one.is_folder and other.is_folder
    return (one.mode, one.size, one.modified) == (other.mode, other.size, other.modified)


class Node(NamedTuple):
    """What stands at a path. Two nodes are equal if one could replace the other unnoticed."""

    kind: Literal["file", "link", "folder", "other"]
    mode: int = 0
    # A file's SHA-256, or a link's target.
    content: str = ""


class Change(NamedTuple):
    """What stood at a path and what stands there now. None is nothing."""

    path: str
    old: Node | None
    new: Node | None

    def reversed(self) -> "Change":
        return Change(self.path, self.new, self.old)

    @property
    def clears_first(self) -> bool:
        """Whether the old entry must go by itself. A file or link is replaced in one step."""
        if self.old is None or self.new is None:
            return self.old is not None
        return "folder" in (self.old.kind, self.new.kind)


def folder_node(mode: int) -> Node:
    """The owner always gets full access, since we have yet to fill or empty the folder."""
    return Node("folder", mode & 0o3777 | stat.S_IRWXU)


def open_file(root: str, path: str) -> BinaryIO:
    return open(files.open_beneath(root, path.replace("/", os.sep), os.O_RDONLY), "rb")


def sha256(root: str, path: str, largest: int) -> str:
    """Raises OSError unless this is a regular file of at most `largest` bytes."""
    digest, size = hashlib.sha256(), 0
    with open_file(root, path) as file:
        # Counted as it is read too, since another call may be making it longer.
        while max(size, os.fstat(file.fileno()).st_size) <= largest:
            chunk = file.read(1 << 20)
            if not chunk:
                return digest.hexdigest()
            digest.update(chunk)
            size += len(chunk)
    raise OSError(errno.EFBIG, os.strerror(errno.EFBIG), path)


def are_alike(one: Node | None, other: Node | None) -> bool:
    """As `==`, except that a folder's mode does not count."""
    return one == other or bool(one and other and one.kind == other.kind == "folder")


def in_tree_order(paths: Iterable[str]) -> list[str]:
    """A folder comes just before what it holds."""
    return sorted(paths, key=lambda path: path.split("/"))
