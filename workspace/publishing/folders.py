"""Locks and removes the folders of our own store."""

import contextlib
import hashlib
import os
import shutil
import stat
import threading
import time
from collections.abc import Iterator

_LOCK_WAIT_SECONDS = 120


def short_digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def size_of(folder: str) -> int:
    total = 0
    for above, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(OSError):
                total += os.lstat(os.path.join(above, name)).st_size
    return total


@contextlib.contextmanager
def locked(folder: str, wait_until: threading.Event | None = None) -> Iterator[None]:
    """Raises OSError if another holds the lock. With `wait_until`, it waits for a time first."""
    import fcntl  # Windows lacks it, and never makes a store.

    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    descriptor, owner = os.open(folder, os.O_RDONLY), os.getpid()
    try:
        while True:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if not wait_until or wait_until.wait(0.002) or time.monotonic() > deadline:
                    raise OSError(f"another call is still using {folder}") from None
        yield
    finally:
        # Closing is not enough: a process forked meanwhile has a copy of the descriptor.
        # For the same reason, a fork that ends must not unlock.
        if os.getpid() == owner:
            fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def remove_tree(folder: str) -> None:
    """Remove a folder, however a tool locked or nested its folders.

    Each folder is first moved to the top, so that no path grows long and nothing recurses.
    """
    with contextlib.suppress(OSError):  # What is left is tried again by the next user.
        entries = list(os.scandir(folder))
        pending = [entry.path for entry in entries if entry.is_dir(follow_symlinks=False)]
        for parent in pending:
            os.chmod(parent, stat.S_IRWXU)
            for entry in list(os.scandir(parent)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, stat.S_IRWXU)
                    pending.append(os.path.join(folder, os.urandom(8).hex()))
                    os.rename(entry.path, pending[-1])
        shutil.rmtree(folder)
