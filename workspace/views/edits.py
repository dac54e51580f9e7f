"""Finds the paths that tools have changed in a private copy, and how much each has grown."""

import contextlib
import os
import stat
from collections.abc import Iterable

from fumehood.workspace.paths.nodes import Stamp, in_tree_order
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.views.private_copy import PrivateCopy
from fumehood.workspace.views.sides import NO_BASE, is_untouched

# An entry takes room on the disk even if it is empty.
_BYTES_AN_ENTRY = 1024
# The work for a path grows with its depth, so deeper ones are not published.
_DEEPEST = 200
_STAYS = "stays in the sandbox, since"


def changed_paths(copy: PrivateCopy) -> list[str]:
    """The paths that tools have really changed, in tree order."""
    _unlock_folders(copy)
    for path in copy.copy.dirty:
        now, base = copy.copy.stamp(path), copy.bases.get(path, NO_BASE)
        if path.count("/") == _DEEPEST:
            copy.unpublished[path] = f"{_STAYS} it lies more than {_DEEPEST} folders deep"
        elif now and base.copy and base.owner and base.state != "stand-in":
            is_same_folder = now.is_folder and base.copy.is_folder
            if is_same_folder and now.mode != base.copy.mode:
                reason = "new permissions of an existing folder are not copied back"
                copy.unpublished[path] = f"{_STAYS} {reason}"
                copy.bases[path] = base._replace(copy=now)
    copy.copy.dirty = {
        path
        for path in copy.copy.dirty
        if path.count("/") < _DEEPEST
        if not is_untouched(copy.copy.stamp(path), copy.bases.get(path, NO_BASE).copy)
        if not (path in copy.mounted or copy.is_mounted(path) or copy.copy.is_unknown(path))
    }
    if dropped := [*filter(copy.is_read_only, copy.copy.dirty)] if copy.is_read_only else []:
        copy.reset(dropped)
        copy.copy.dirty.difference_update(dropped)
        # Python writes its cache wherever it can.
        told = (path for path in dropped if "__pycache__" not in path.split("/"))
        copy.unpublished |= dict.fromkeys(told, "was dropped, since it is read-only for tools")
    return in_tree_order(copy.copy.dirty)


def _unlock_folders(copy: PrivateCopy) -> None:
    """A folder that cannot be entered would hide its changes, and stop every later call."""
    needed = stat.S_IRUSR | stat.S_IXUSR
    if os.stat(copy.path).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(copy.path, stat.S_IRWXU)
    tried: set[str] = set()
    while True:
        copy.catch_up()
        locked = {
            path: stamp
            for path in (copy.copy.dirty | copy.copy.tracker.snapshot.unreadable) - tried
            if (stamp := copy.copy.stamp(path))
            and stamp.is_folder
            and stamp.mode & needed != needed
            if copy.bases.get(path, NO_BASE).state != "stand-in"
        }
        if not locked:
            return
        tried.update(locked)
        with Tree(copy.path) as tree:
            for path in in_tree_order(locked):
                with contextlib.suppress(OSError):
                    tree.chmod(path, locked[path].mode & 0o777 | stat.S_IRWXU)


def growth(copy: PrivateCopy, paths: Iterable[str]) -> dict[str, int]:
    """By how many bytes each has grown in the copy since both sides were last in step."""

    def size(stamp: Stamp | None) -> int:
        return stamp.size + _BYTES_AN_ENTRY if stamp else 0

    return {p: size(copy.copy.stamp(p)) - size(copy.bases.get(p, NO_BASE).copy) for p in paths}
