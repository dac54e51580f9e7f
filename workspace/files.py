"""Opens workspace files with no gap between check and use. Runs in the sandbox."""

import errno
import os
import stat


def open_beneath(workspace: str, relative: str, flags: int) -> int:
    """Open a regular file by a path that the checks have already resolved.

    Each step is taken from the folder opened before it and follows no link, so a link that
    appeared after the checks makes the open fail instead of leading elsewhere.
    """
    *folders, name = relative.split(os.sep)
    if os.pardir in (*folders, name):
        raise OSError(errno.EXDEV, "Outside the workspace", relative)
    parent = os.open(workspace, os.O_RDONLY | os.O_DIRECTORY)
    try:
        for folder in folders:
            if flags & os.O_CREAT and not os.access(folder, os.F_OK, dir_fd=parent):
                os.mkdir(folder, dir_fd=parent)
            child = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
            os.close(parent)
            parent = child
        # Without O_NONBLOCK, opening a FIFO would wait for its other end.
        descriptor = os.open(name, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o666, dir_fd=parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, relative) from None
    finally:
        os.close(parent)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise OSError(errno.EINVAL, "Not a regular file", relative)
    return descriptor
