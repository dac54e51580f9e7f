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


def open_beneath(workspace: str, relative: str, flags: int) -> int:
    """Open a regular file by a path that the checks have already resolved.

    Each step is taken from the folder opened before it and follows no link, so a link that
    appeared after the checks makes the open fail instead of leading elsewhere.
    """
    *folders, name = relative.replace(os.sep, "/").split("/")
    if os.pardir in (*folders, name):
        raise OSError(errno.EXDEV, "Outside the workspace", relative)
    if sys.platform == "win32":
        return open_then_confirm(workspace, relative, flags)
    parent = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            if flags & os.O_CREAT and not os.access(folder, os.F_OK, dir_fd=parent):
                os.mkdir(folder, dir_fd=parent)
            child = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        descriptor = os.open(name, flags | AS_IT_IS, 0o666, dir_fd=parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, relative) from None
    finally:
        os.close(parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", relative)
    return descriptor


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
            elif flags & os.O_CREAT and step != steps[-1]:
                os.mkdir(step)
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
    if is_link(status := os.lstat(path)):
        raise OSError(errno.ELOOP, "A link is in the way")
    return status
