"""Reads and replaces single entries beneath a folder, never through a link.

Others may be writing in the same folder. So each change names the stamp that it expects to find,
and raises ChangedError, with nothing lost, if something else stands there.
"""

import contextlib
import ctypes
import errno
import hashlib
import io
import os
import shutil
import stat
import sys
from typing import BinaryIO, Self

from fumehood.workspace.paths import files
from fumehood.workspace.paths.nodes import Node, Stamp, folder_node, is_same

# Our temporary files start so, and are nobody's work.
TEMPORARY = ".fumehood-"
_FOLDER = os.O_RDONLY | getattr(os, "O_DIRECTORY", 0) | getattr(os, "O_NOFOLLOW", 0)
_NOT_THERE = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP)
_FICLONE = 0x40049409
_RENAME_NOREPLACE, _RENAME_EXCHANGE = 1, 2
_libc = ctypes.CDLL(None, use_errno=True) if sys.platform == "linux" else None


class ChangedError(OSError):
    def __init__(self, path: str) -> None:
        super().__init__(f"{path} is being changed")


class FileInMemory(io.BytesIO):
    """A source for `Tree.put`, with the times that the new file is to have."""

    def __init__(self, data: bytes, times: tuple[int, int]) -> None:
        super().__init__(data)
        self.times = times


class Tree:
    """Use it in `with`, for one batch of work: it keeps its latest folder open."""

    def __init__(self, root: str, name: str = "copy", *, is_owners: bool = False) -> None:
        """`is_owners`: a replaced file passes on its access rights, and must have no writer."""
        self._is_owners = is_owners
        self.root, self.temporary = root, TEMPORARY + name
        self._open: tuple[str, int] | None = None
        self._can_clone = sys.platform == "linux"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._open:
            os.close(self._open[1])
        self._open = None

    def stamp(self, path: str) -> Stamp | None:
        try:
            folder, name = self._parent(path)
            return Stamp.of(os.lstat(name, dir_fd=folder))
        except OSError as error:
            if error.errno in _NOT_THERE:
                return None
            raise

    def open(self, path: str) -> BinaryIO:
        folder, name = self._parent(path)
        descriptor = os.open(name, os.O_RDONLY | files.AS_IT_IS, dir_fd=folder)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise ChangedError(path)
        return open(descriptor, "rb", 0)

    def look(self, path: str) -> tuple[Node | None, Stamp | None]:
        """The stamp is taken first, so that it differs later if the file changes as it is read."""
        stamp = None
        try:
            stamp = self.stamp(path)
            if stamp is None or not stat.S_ISREG(stamp.mode):
                return self.node_without_content(path, stamp), stamp
            with self.open(path) as file:
                digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
            return Node("file", stamp.mode & 0o777, digest), stamp
        except OSError:
            return Node("other"), stamp

    def node_without_content(self, path: str, stamp: Stamp | None) -> Node | None:
        if stamp is None:
            return None
        if stat.S_ISLNK(stamp.mode):
            folder, name = self._parent(path)
            return Node("link", content=os.readlink(name, dir_fd=folder))
        if stamp.is_folder:
            return folder_node(stamp.mode)
        return Node("other") if stamp.is_special else Node("file", stamp.mode & 0o777)

    def put(
        self,
        path: str,
        node: Node,
        source: BinaryIO | None = None,
        expected: Stamp | None = None,
        *,
        sync: bool = False,
    ) -> Stamp:
        """Makes `node` stand at `path`. A crash leaves the old entry or the new one."""
        folder, name = self._parent(path)
        if node.kind == "folder":
            os.mkdir(name, stat.S_IRWXU, dir_fd=folder)
            self.chmod(path, node.mode)
            return Stamp.of(os.lstat(name, dir_fd=folder))
        try:
            if node.kind == "link":
                os.symlink(node.content, self.temporary, dir_fd=folder)
                written = Stamp.of(os.lstat(self.temporary, dir_fd=folder))
            else:
                written = self._write(folder, self.temporary, source, node.mode, sync)
            self._swap_in(path, expected)
        except BaseException:
            with contextlib.suppress(OSError):
                os.unlink(self.temporary, dir_fd=folder)
            raise
        # The rename has changed the stamp. But an edit since then must not pass for our own work.
        now = self.stamp(path)
        return now if now and is_same(now, written) else written

    def create(self, path: str, source: BinaryIO | None, mode: int) -> Stamp:
        """Quicker than `put`, for a new file that nobody may see half written."""
        return self._write(*self._parent(path), source, mode, sync=False)

    def remove(self, path: str, expected: Stamp) -> None:
        folder, name = self._parent(path)
        if expected.is_folder:
            os.rmdir(name, dir_fd=folder)
            return
        self._expect(path, name, expected)
        os.rename(name, self.temporary, src_dir_fd=folder, dst_dir_fd=folder)
        try:
            self._expect(path, self.temporary, expected)
        except ChangedError:
            os.rename(self.temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
            raise
        os.unlink(self.temporary, dir_fd=folder)

    def discard(self, path: str) -> None:
        """Removes a file of our own, if it is there."""
        with contextlib.suppress(OSError):
            folder, name = self._parent(path)
            os.unlink(name, dir_fd=folder)

    def link_to(self, path: str, target: str) -> None:
        folder, name = self._parent(path)
        os.link(name, target, src_dir_fd=folder, follow_symlinks=False)

    def chmod(self, path: str, mode: int) -> None:
        folder, name = self._parent(path)
        if sys.platform != "linux":
            os.chmod(name, mode, dir_fd=folder, follow_symlinks=False)
            return
        descriptor = os.open(name, os.O_PATH | os.O_NOFOLLOW, dir_fd=folder)
        try:
            os.chmod(f"/proc/self/fd/{descriptor}", mode)  # On a link, this fails.
        finally:
            os.close(descriptor)

    def set_time(self, path: str, modified: int) -> None:
        folder, name = self._parent(path)
        os.utime(name, ns=(modified, modified), dir_fd=folder, follow_symlinks=False)

    def has_writer(self, path: str) -> bool:
        """What a program writes to a file that has been replaced is lost."""
        with contextlib.suppress(OSError), self.open(path) as file:
            return files.has_writer(file.fileno())
        return False

    def can_change(self, path: str) -> bool:
        """Whether its folder lets us replace it. A folder that is not there yet does."""
        try:
            return os.access(".", os.W_OK, dir_fd=self._parent(path)[0])
        except OSError as error:
            return error.errno in _NOT_THERE

    def sync(self) -> None:
        """Has everything on this file system reach the disk."""
        if _libc is None:
            os.sync()
        elif _libc.syncfs(self._parent("any")[0]):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    def _write(
        self, folder: int, name: str, source: BinaryIO | None, mode: int, sync: bool
    ) -> Stamp:
        created = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder)
        with open(created, "wb", io.DEFAULT_BUFFER_SIZE) as file:
            if source:
                times = _times_of(source)
                if isinstance(source, FileInMemory) or not self._clone(source.fileno(), created):
                    shutil.copyfileobj(source, file)
                    file.flush()
                # The time stays too, or make would see a build's files in the wrong order.
                os.utime(created, ns=times)
            os.fchmod(created, mode)
            if sync:
                files.sync(created)
            return Stamp.of(os.fstat(created))

    def _clone(self, source: int, target: int) -> bool:
        """Where the file system can share blocks between files, a copy takes no room."""
        if self._can_clone:
            import fcntl

            try:
                fcntl.ioctl(target, _FICLONE, source)
            except OSError:
                self._can_clone = False
        return self._can_clone

    def _swap_in(self, path: str, expected: Stamp | None) -> None:
        folder, name = self._parent(path)
        self._expect(path, name, expected)
        if expected and self._is_owners:
            self._pass_on_rights(folder, name)
        flag = _RENAME_EXCHANGE if expected else _RENAME_NOREPLACE
        if not _rename_with(flag, folder, self.temporary, name):
            self._expect(path, name, expected)
            os.rename(self.temporary, name, src_dir_fd=folder, dst_dir_fd=folder)
        elif expected:
            # What we took out is looked at again, since it may have been saved a moment ago.
            try:
                # In this order, a writer is either still there or has changed the stamp.
                if self._is_owners and self.has_writer(_beside(path, self.temporary)):
                    raise ChangedError(path)
                self._expect(path, self.temporary, expected)
            except ChangedError:
                _rename_with(flag, folder, self.temporary, name)
                raise
            os.unlink(self.temporary, dir_fd=folder)

    def _pass_on_rights(self, folder: int, name: str) -> None:
        """The user, the group, and the extended attributes, which hold the access control list."""
        old, new = (os.lstat(each, dir_fd=folder) for each in (name, self.temporary))
        if (old.st_uid, old.st_gid) != (new.st_uid, new.st_gid):
            user = old.st_uid if os.getuid() == 0 else -1
            with contextlib.suppress(PermissionError):  # We are not in its group.
                os.chown(self.temporary, user, old.st_gid, dir_fd=folder, follow_symlinks=False)
        if sys.platform == "linux" and stat.S_ISREG(old.st_mode) and stat.S_ISREG(new.st_mode):
            source, target = (f"/proc/self/fd/{folder}/{each}" for each in (name, self.temporary))
            with contextlib.suppress(OSError):  # Not every file system has them.
                for key in os.listxattr(source, follow_symlinks=False):
                    if not key.startswith("security."):  # The system sets these itself.
                        value = os.getxattr(source, key, follow_symlinks=False)
                        os.setxattr(target, key, value, follow_symlinks=False)
                        os.chmod(target, stat.S_IMODE(new.st_mode))  # A list sets the mode too.

    def _expect(self, path: str, name: str, expected: Stamp | None) -> None:
        if not is_same(self.stamp(_beside(path, name)), expected):
            raise ChangedError(path)

    def _parent(self, path: str) -> tuple[int, str]:
        above, _, name = path.rpartition("/")
        if self._open and self._open[0] == above and name not in ("", ".", ".."):
            return self._open[1], name
        if {"", ".", ".."} & set(path.split("/")):
            raise OSError(errno.EINVAL, "Not a plain relative path", path)
        self.__exit__()
        folder = os.open(self.root, _FOLDER)
        try:
            for step in above.split("/") if above else ():
                deeper = os.open(step, _FOLDER, dir_fd=folder)
                os.close(folder)
                folder = deeper
        except OSError:
            os.close(folder)
            raise
        self._open = above, folder
        return folder, name


def _times_of(source: BinaryIO) -> tuple[int, int]:
    if isinstance(source, FileInMemory):
        return source.times
    status = os.fstat(source.fileno())
    return status.st_atime_ns, status.st_mtime_ns


def _beside(path: str, name: str) -> str:
    return "/".join([*path.split("/")[:-1], name])


def _rename_with(flag: int, folder: int, old: str, new: str) -> bool:
    """False if nothing was renamed, as where the platform or the file system lacks the flag."""
    rename = getattr(_libc, "renameat2", None)
    return bool(rename and rename(folder, os.fsencode(old), folder, os.fsencode(new), flag) == 0)
