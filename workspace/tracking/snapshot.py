"""What is in a folder, cheaply enough to take before and after a call.

Nothing is opened but folders, and no link is followed, so nothing that a child left can block us.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple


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


@dataclass
class Snapshot:
    """Paths are relative, with `/` between names. A folder comes before what it holds."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)


def snapshot(
    root: str,
    skip: Collection[str] = (),
    entering: Callable[[str], object] = lambda _: None,
    *,
    unlock: bool = False,
) -> Snapshot:
    """`skip` names folders not to enter. `unlock` chmods folders: use it only on our own."""
    found = Snapshot()
    try:
        pending = [("", os.lstat(root).st_ino)]
    except FileNotFoundError:  # The host has removed it, with all that it held.
        return found
    while pending:
        folder, inode = pending.pop()
        path = os.path.join(root, folder) if folder else root
        entering(path)
        try:
            if unlock:
                os.chmod(path, stat.S_IRWXU)
            for name, status in _entries(path, inode):
                relative = f"{folder}/{name}" if folder else name
                found.stamps[relative] = stamp = Stamp.of(status)
                if stat.S_ISDIR(stamp.mode) and relative not in skip:
                    pending.append((relative, stamp.inode))
        except FileNotFoundError:
            continue
        except OSError:
            found.unreadable.add(folder)
    return found


def snapshot_files(root: str, names: Collection[str]) -> Snapshot:
    found = Snapshot()
    for name in names:
        with contextlib.suppress(OSError):
            found.stamps[name] = Stamp.of(os.lstat(os.path.join(root, name)))
    return found


def differences(before: Snapshot, after: Snapshot) -> list[str]:
    """The paths that changed, in order, less those in folders that either could not see."""
    unseen = before.unreadable | after.unreadable
    paths = {path for path, _ in before.stamps.items() ^ after.stamps.items()}
    return sorted(path for path in paths if not unseen or unseen.isdisjoint(ancestors(path)))


def ancestors(path: str) -> Iterator[str]:
    """Each folder above a relative path, ending with the root's empty name."""
    while path:
        path = path.rpartition("/")[0]
        yield path


def _entries(path: str, inode: int) -> list[tuple[str, os.stat_result]]:
    if os.scandir not in os.supports_fd:
        if getattr(os.lstat(path), "st_reparse_tag", 0):
            return []  # A Windows junction looks like a folder, and leads anywhere.
        return _statuses(path)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        # Another call may have swapped a folder on the way here for a link.
        if os.fstat(folder).st_ino != inode:
            raise OSError("the folder was replaced")
        return _statuses(folder)
    finally:
        os.close(folder)


def _statuses(folder: str | int) -> list[tuple[str, os.stat_result]]:
    # By path where there is no descriptor: a Windows listing lags behind its files.
    found, by_path = [], isinstance(folder, str)
    with os.scandir(folder) as entries:
        for entry in entries:
            try:
                status = os.lstat(entry.path) if by_path else entry.stat(follow_symlinks=False)
            except FileNotFoundError:
                continue
            found.append((entry.name, status))
    return found
