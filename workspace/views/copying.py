"""Helpers for copying between two trees that others are writing too."""

import contextlib
import errno
import os
import stat
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.paths.tree import ChangedError, Tree

# Two writes this close together may leave a file with the same times.
_CLOCK_TICK_NS = 10_000_000
# The other side has changed something on the way to a path. Its next notice brings us back.
_RACES = (errno.ENOENT, errno.ENOTDIR, errno.ELOOP, errno.EEXIST, errno.ENOTEMPTY, errno.EINVAL)

_T = TypeVar("_T")


def wait_for_the_clock(stamp: Stamp) -> None:
    """Before a file is read: any later write then gives it another stamp."""
    left = stamp.changed + _CLOCK_TICK_NS - time.time_ns()
    if 0 < left <= _CLOCK_TICK_NS:
        time.sleep(left / 1e9)


def is_for_root_alone(status: os.stat_result) -> bool:
    """Root has no privileges in a sandbox, so it could not have read this there."""
    return os.getuid() == 0 and status.st_uid != 0 and not status.st_mode & stat.S_IROTH


def unlocked(tree: Tree, path: str, change: Callable[[], _T]) -> _T:
    """Tools make read-only folders, as Go does for its modules."""
    try:
        return change()
    except PermissionError:
        if "/" not in path:
            os.chmod(tree.root, 0o700)
        else:
            tree.chmod(path.rpartition("/")[0], 0o755)
        return change()


@contextlib.contextmanager
def unless_raced() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not (isinstance(error, ChangedError) or error.errno in _RACES):
            raise
