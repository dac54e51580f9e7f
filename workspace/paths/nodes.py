"""Reads and replaces single entries beneath a folder, never through a link."""

import contextlib
import errno
import hashlib
import os
import shutil
import stat
from collections.abc import Iterator
from typing import BinaryIO, Literal, NamedTuple

from fumehood.workspace.paths import files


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


def node_at(root: str, path: str, largest: int) -> Node | None:
    try:
        with _parent(root, path) as (folder, name):
            mode = os.lstat(name, dir_fd=folder).st_mode
            if stat.S_ISLNK(mode):
                return Node("link", content=os.readlink(name, dir_fd=folder))
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
            return None
        raise
    if stat.S_ISREG(mode):
        return Node("file", mode & 0o777, sha256(root, path, largest))
    return folder_node(mode) if stat.S_ISDIR(mode) else Node("other")


def remove(root: str, path: str, *, is_folder: bool = False) -> None:
    with _parent(root, path) as (folder, name):
        (os.rmdir if is_folder else os.unlink)(name, dir_fd=folder)


def put(root: str, path: str, node: Node, source: BinaryIO | None, temporary: str) -> None:
    """Make `node` stand at `path`. A crash leaves the old entry or the new, and `temporary`."""
    with _parent(root, path) as (folder, name):
        if node.kind == "folder":
            os.mkdir(name, stat.S_IRWXU, dir_fd=folder)
            made = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.fchmod(made, node.mode)
            os.close(made)
            return
        try:
            if source is None:
                os.symlink(node.content, temporary, dir_fd=folder)
            else:
                replaces = os.access(name, os.F_OK, dir_fd=folder)
                _copy(source, folder, temporary, node.mode, sync=replaces)
            os.rename(temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        except OSError:
            with contextlib.suppress(OSError):
                os.unlink(temporary, dir_fd=folder)
            raise


def _copy(source: BinaryIO, folder: int, name: str, mode: int, *, sync: bool) -> None:
    created = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
    with open(created, "wb") as file:
        shutil.copyfileobj(source, file)
        file.flush()
        os.fchmod(created, mode)
        # Its time stays too, or make would see a build's files in the wrong order.
        status = os.fstat(source.fileno())
        os.utime(created, ns=(status.st_atime_ns, status.st_mtime_ns))
        if sync:
            files.sync(created)


@contextlib.contextmanager
def _parent(root: str, path: str) -> Iterator[tuple[int, str]]:
    *folders, name = path.split("/")
    if {"", ".", ".."} & {*folders, name}:
        raise OSError(errno.EINVAL, "Not a plain relative path", path)
    folder = os.open(root, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        for step in folders:
            deeper = os.open(step, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=folder)
            os.close(folder)
            folder = deeper
        yield folder, name
    finally:
        os.close(folder)
