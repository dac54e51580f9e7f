"""What is in a folder, cheaply enough to take before and after a call.

Nothing is opened but folders, and no link is followed, so nothing that a child left can block us.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass, field

from fumehood.workspace.paths.nodes import Stamp

# Up to this many, to compare a path with each is quicker than to look up its ancestors.
_FEW_FOLDERS = 64


@dataclass
class Snapshot:
    """Paths are relative, with `/` between names. A folder comes before what it holds."""

    stamps: dict[str, Stamp] = field(default_factory=dict)
    unreadable: set[str] = field(default_factory=set)


def snapshot(
    root: str,
    skip: Collection[str] = (),
    entering: Callable[[str], object] = lambda _: None,
    start: str = "",
) -> Snapshot:
    """`skip` names folders not to enter. With `start`, only what lies beneath that folder."""
    found = Snapshot()
    try:
        pending = [(start, os.lstat(os.path.join(root, start) if start else root).st_ino)]
    except FileNotFoundError:  # The host has removed it, with all that it held.
        return found
    while pending:
        folder, inode = pending.pop()
        path = os.path.join(root, folder) if folder else root
        entering(path)
        try:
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


def paths_beneath(folders: set[str], paths: Iterable[str]) -> list[str]:
    if len(folders) > _FEW_FOLDERS:
        return [path for path in paths if not folders.isdisjoint(ancestors(path))]
    prefixes = tuple(f"{folder}/" for folder in folders)
    return [path for path in paths if path.startswith(prefixes)] if folders else []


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
