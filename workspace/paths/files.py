"""Opens workspace files with no gap between check and use. Runs in the sandbox."""

import errno
import os
import stat
import sys

# Flags that open what stands at a path: no link followed, no wait for a FIFO's other end, and no
# line ending changed. Windows has only the last.
if sys.platform == "win32":
    AS_IT_IS = os.O_BINARY
else:
    AS_IT_IS = os.O_NOFOLLOW | os.O_NONBLOCK
# In a reparse point's tag: it stands for another name, as a junction or a symbolic link does.
_NAME_SURROGATE = 0x20000000


def is_link(status: os.stat_result) -> bool:
    """Junctions included, which Python takes for plain folders."""
    tag = getattr(status, "st_reparse_tag", 0)
    return stat.S_ISLNK(status.st_mode) or bool(tag & _NAME_SURROGATE)


def is_real_folder(entry: os.DirEntry[str]) -> bool:
    if not entry.is_dir(follow_symlinks=False):
        return False
    return sys.platform != "win32" or not is_link(entry.stat(follow_symlinks=False))


def sync(descriptor: int) -> None:
    os.fsync(descriptor)
    if sys.platform == "darwin":  # There, `fsync` stops at the drive's cache.
        import contextlib
        import fcntl

        with contextlib.suppress(OSError):  # Not every file system has it.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)


def open_beneath(workspace: str, relative: str, flags: int) -> int:
    """Open a regular file by a path that the checks have already resolved."""
    with Folder(workspace, relative) as folder:
        return folder.open(folder.name, flags)


class Folder:
    """The folder that holds one resolved path.

    Each step is taken from the folder opened before it and follows no link, so a link that
    appeared after the checks makes the open fail instead of leading elsewhere.
    """

    def __init__(self, workspace: str, relative: str, *, create: bool = False) -> None:
        *self._steps, self.name = relative.replace(os.sep, "/").split("/")
        if os.pardir in (*self._steps, self.name):
            raise OSError(errno.EXDEV, "Outside the workspace", relative)
        self._workspace, self._relative, self._create = workspace, relative, create
        self._made: list[str] = []
        # None on Windows, which cannot work from an open folder.
        self.descriptor: int | None = None

    def __enter__(self) -> "Folder":
        try:
            self._descend()
        except OSError as error:
            self.__exit__(OSError, error)
            raise
        return self

    def __exit__(self, _kind: object, error: object = None, _trace: object = None) -> None:
        """After a failure, the folders made on the way go again."""
        if self.descriptor is not None:
            os.close(self.descriptor)
        for path in reversed(self._made) if error else ():
            try:
                with Folder(self._workspace, path) as above:
                    os.rmdir(above.at(above.name), dir_fd=above.descriptor)
            except OSError:
                break  # Another call has put a file there.
        if isinstance(error, OSError) and error.errno:
            raise OSError(error.errno, error.strerror, self._relative) from None

    def at(self, name: str) -> str:
        """A name in this folder, for a function that is given `descriptor` as its `dir_fd`."""
        if self.descriptor is None:
            return os.path.join(self._workspace, *self._steps, name)
        return name

    def open(self, name: str, flags: int, mode: int = 0o666) -> int:
        if self.descriptor is None:
            return open_then_confirm(self._workspace, "/".join([*self._steps, name]), flags)
        descriptor = os.open(name, flags | AS_IT_IS, mode, dir_fd=self.descriptor)
        if not stat.S_ISREG(os.fstat(descriptor).st_mode):
            os.close(descriptor)
            raise OSError(errno.EINVAL, "Not a regular file")
        return descriptor

    def _descend(self) -> None:
        if sys.platform != "win32":
            self.descriptor = os.open(self._workspace, os.O_RDONLY | os.O_DIRECTORY)
        for count, step in enumerate(self._steps, 1):
            path, above = "/".join(self._steps[:count]), self.descriptor
            name = os.path.join(self._workspace, path) if above is None else step
            if self._create:
                try:
                    os.mkdir(name, dir_fd=above)
                    self._made.append(path)
                except FileExistsError:
                    pass
            if above is None:
                _status_unless_link(name)
            else:
                self.descriptor = os.open(name, os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=above)
                os.close(above)


def open_then_confirm(workspace: str, relative: str, flags: int) -> int:
    """For Windows, which cannot open from a folder: look for links before opening, and after.

    No byte is read, written or cut off until the second look. A link that appears between the two
    can at worst have an empty file or folder made elsewhere.
    """
    names = relative.replace(os.sep, "/").split("/")
    steps = [os.path.join(workspace, *names[: count + 1]) for count in range(len(names))]
    try:
        for step in steps:
            if os.path.lexists(step):
                _status_unless_link(step)
        descriptor = os.open(steps[-1], flags & ~os.O_TRUNC | AS_IT_IS, 0o666)
        try:
            *_, named = map(_status_unless_link, steps)
            opened = os.fstat(descriptor)
            if not (stat.S_ISREG(opened.st_mode) and os.path.samestat(opened, named)):
                raise OSError(errno.EINVAL, "Not a regular file")
            if flags & os.O_TRUNC:
                os.ftruncate(descriptor, 0)
        except OSError:
            os.close(descriptor)
            raise
    except OSError as error:
        raise OSError(error.errno, error.strerror, relative) from None
    return descriptor


def _status_unless_link(path: str) -> os.stat_result:
    status = os.lstat(path)
    if is_link(status):
        raise OSError(errno.ELOOP, "A link is in the way")
    return status


def has_writer(file: int) -> bool:
    """Linux refuses a read lease while any process has the file open for writing."""
    if sys.platform != "linux":
        return False
    import fcntl
    import signal

    try:
        # A writer that breaks the lease would send SIGIO, which kills. SIGURG is ignored.
        fcntl.fcntl(file, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
