"""Reads and copies what tools have written, with the root server's right to every user's files.

A tool may be changing a folder meanwhile, so all is reached by descriptor and no link is followed.
"""

import contextlib
import errno
import os
import stat
from collections.abc import Iterator

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
_OPAQUE = "user.overlay.opaque"
# An empty file is not free.
_BYTES_PER_ENTRY = 1024
_RACES = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.ENXIO)


def size(upper: str, workspace: str | None) -> int:
    """The bytes in a layer, and those in the workspace that the supervisor may be unable to see."""
    with _opened(upper) as folder:
        total = _size(folder, counts_all=True)
    if workspace:
        with _opened(workspace) as folder:
            total += _size(folder, counts_all=_is_others(os.fstat(folder)))
    return total


def has_others_files(workspace: str, paths: set[str] | None) -> bool:
    """For the supervisor. It looks at the folder and these paths, or with None at all in it."""

    def is_others(status: os.stat_result) -> bool:
        return (status.st_uid, status.st_gid) != (os.getuid(), os.getgid())

    pending = [workspace, *(f"{workspace}/{path}" for path in paths or ())]
    for path in pending:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if is_others(status):
                return True
            if paths is None and stat.S_ISDIR(status.st_mode):
                if not os.access(path, os.R_OK | os.X_OK):
                    return True
                pending += (f"{path}/{name}" for name in os.listdir(path))
    return False


def give_back(workspace: str) -> None:
    """Makes user 0 the owner of everything in a folder."""
    with _opened(workspace) as folder:
        if _is_others(os.fstat(folder)):
            os.fchown(folder, 0, 0)
        _give_back(folder)


def merge(layers: list[str], target: str) -> None:
    """Fills an empty folder with one layer that does what these do. The top layer is first."""
    for layer in reversed(layers):
        with _opened(layer) as source:
            _merge(source, target, {})


def _size(folder: int, *, counts_all: bool) -> int:
    total = 0
    for name, status in _entries(folder):
        counts = counts_all or _is_others(status)
        total += _BYTES_PER_ENTRY + status.st_blocks * 512 // _names(status) if counts else 0
        if stat.S_ISDIR(status.st_mode):
            with _unless_raced(), _opened(name, folder) as inner:
                total += _size(inner, counts_all=counts)
    return total


def _give_back(folder: int) -> None:
    for name, status in _entries(folder):
        with _unless_raced():
            if _is_others(status):
                os.chown(name, 0, 0, dir_fd=folder, follow_symlinks=False)
            if stat.S_ISDIR(status.st_mode):
                with _opened(name, folder) as inner:
                    _give_back(inner)


def _merge(source: int, target: str, copied: dict[int, str]) -> None:
    """No tool can reach `target`. `copied` has the path of each file's copy, by inode."""
    import shutil

    for name, status in _entries(source):
        path = f"{target}/{name}"
        was_there = os.path.lexists(path)
        was_folder = was_there and stat.S_ISDIR(os.lstat(path).st_mode)
        with _unless_raced(), contextlib.ExitStack() as opened:
            is_folder = stat.S_ISDIR(status.st_mode)
            inner = opened.enter_context(_opened(name, source)) if is_folder else -1
            if not (is_folder and was_folder and _OPAQUE not in os.listxattr(inner)):
                if was_there:
                    (shutil.rmtree if was_folder else os.unlink)(path)
                if not is_folder:
                    _copy(source, name, status, path, copied)
                    continue
                os.mkdir(path, 0o700)
                if was_there:  # What it has replaced hid the image's folder too.
                    os.setxattr(path, _OPAQUE, b"y")
            _merge(inner, path, copied)
    _copy_attributes(source, os.fstat(source), target)


def _copy(
    folder: int, name: str, status: os.stat_result, path: str, copied: dict[int, str]
) -> None:
    if not stat.S_ISREG(status.st_mode):
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=folder), path)
        else:  # A deletion is a character device.
            os.mknod(path, status.st_mode, status.st_rdev)
        _copy_attributes(None, status, path)
    elif status.st_nlink > 1 and status.st_ino in copied:
        os.link(copied[status.st_ino], path)
    else:
        with _opened(name, folder, os.O_NOFOLLOW | os.O_NONBLOCK) as old:
            with open(path, "xb") as new:
                _copy_data(old, new.fileno(), status.st_size)
            _copy_attributes(old, status, path)
        copied[status.st_ino] = path


def _copy_data(old: int, new: int, length: int) -> None:
    """Holes stay holes, or a sparse file would take far more space than was counted for it."""
    os.ftruncate(new, length)
    position = 0
    with _unless_raced():  # ENXIO says that no data is left.
        while (position := os.lseek(old, position, os.SEEK_DATA)) < length:
            end = min(length, os.lseek(old, position, os.SEEK_HOLE))
            os.lseek(new, position, os.SEEK_SET)
            position += os.sendfile(new, old, position, end - position) or length


def _copy_attributes(source: int | None, status: os.stat_result, path: str) -> None:
    os.chown(path, status.st_uid, status.st_gid, follow_symlinks=False)
    if not stat.S_ISLNK(status.st_mode):
        os.chmod(path, stat.S_IMODE(status.st_mode))
    if source is not None:
        for key in os.listxattr(source):
            is_overlays = key.startswith("user.overlay.") and key != _OPAQUE
            if key.startswith(("user.", "system.posix_acl")) and not is_overlays:
                os.setxattr(path, key, os.getxattr(source, key))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns), follow_symlinks=False)


def _entries(folder: int) -> list[tuple[str, os.stat_result]]:
    found = []
    for name in os.listdir(folder):
        with contextlib.suppress(FileNotFoundError):
            found.append((name, os.lstat(name, dir_fd=folder)))
    return found


def _is_others(status: os.stat_result) -> bool:
    return bool(status.st_uid or status.st_gid)


def _names(status: os.stat_result) -> int:
    return 1 if stat.S_ISDIR(status.st_mode) else max(1, status.st_nlink)


@contextlib.contextmanager
def _opened(name: str, folder: int | None = None, flags: int = _FOLDER) -> Iterator[int]:
    descriptor = os.open(name, flags, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _unless_raced() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in _RACES:
            raise
