"""Works out what taking some transactions back would change in the workspace as it is now."""

import contextlib
import os
from collections.abc import Callable, Sequence
from typing import BinaryIO

from fumehood.workspace.guards import git_files
from fumehood.workspace.paths.nodes import Change, Node, Stamp, are_alike, in_tree_order
from fumehood.workspace.paths.patterns import folders_above
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.publishing.transaction import Transaction, looker


class Reversal:
    """A path that someone else has changed since is left as it is, and named in `conflicts`."""

    def __init__(
        self, tree: Tree, transactions: Sequence[Transaction], is_chosen: Callable[[str], bool]
    ) -> None:
        """`transactions` are oldest first."""
        self._tree, self._transactions = tree, transactions
        paths = {c.path: None for each in transactions for c in each.changes if is_chosen(c.path)}
        look = looker(tree, paths)
        found = {path: look(path) for path in paths}
        self.stamps: dict[str, Stamp | None] = {path: found[path][1] for path in found}
        self._sources: dict[str, Transaction] = {}
        self.conflicts: set[str] = set()
        self._wanted = {path: found[path][0] for path in found}
        for transaction in reversed(transactions):
            for change in transaction.changes:
                if change.path in paths and change.path not in self.conflicts:
                    self._take_back(transaction, change)
        changes = {
            path: Change(path, found[path][0], self._wanted[path])
            for path in paths
            if not are_alike(found[path][0], self._wanted[path])
        }
        self._spare_repositories(changes)
        self.changes, blocked = fitted(tree, changes, self.stamps)
        self.conflicts.update(change.path for change in blocked)

    def content(self, change: Change) -> BinaryIO:
        return self._sources[change.path].open_saved(change.new)

    def missing(self) -> list[str]:
        """The paths whose saved file is damaged, or was dropped to free space."""
        files = (change for change in self.changes if change.new and change.new.kind == "file")
        return [path for path, _, new in files if not self._sources[path].has_saved(new)]

    def _take_back(self, transaction: Transaction, change: Change) -> None:
        path, now = change.path, self._wanted[change.path]
        if are_alike(now, change.new) or self._is_only_refreshed(transaction, change):
            self._wanted[path], self._sources[path] = change.old, transaction
        elif not are_alike(now, change.old):
            self.conflicts.add(path)

    def _is_only_refreshed(self, transaction: Transaction, change: Change) -> bool:
        """The owner's `git status` rewrites the index, and changes nothing in it that counts."""
        now = self._wanted[change.path]
        if not (git_files.is_index(change.path) and now and change.new):
            return False
        later = self._sources.get(change.path)
        with (
            contextlib.suppress(OSError),
            later.open_saved(now) if later else self._tree.open(change.path) as current,
            transaction.open_saved(change.new) as left,
        ):
            return git_files.stages_the_same(current.read(), left.read())
        return False

    def _spare_repositories(self, changes: dict[str, Change]) -> None:
        """A repository's state goes back as a whole. Its objects stay if others may need them."""
        parts = {path: found for path in changes if (found := git_files.split(path))}
        states = filter(git_files.is_state, self.conflicts)
        in_conflict = {found[0] for found in map(git_files.split, states) if found}
        # Any file that stays may name an object, as a reflog does.
        in_use = {found[0] for found in map(git_files.split, self.conflicts) if found}
        in_use.update(filter(self._has_others_changes, {folder for folder, _ in parts.values()}))
        for path, (folder, _) in parts.items():
            if git_files.is_object(path):
                if changes[path].new is None and folder in in_use:
                    del changes[path]
            elif folder in in_conflict:
                del changes[path]

    def _has_others_changes(self, folder: str) -> bool:
        """Whether someone else has written a branch, a reflog or the index since."""
        since, root = self._transactions[0].time, self._tree.root
        for above, inner, names in os.walk(os.path.join(root, folder)):
            inner[:] = [name for name in inner if name != "objects"]
            for name in names:
                path = os.path.relpath(os.path.join(above, name), root)
                names_objects = git_files.is_state(path) or "/logs/" in path
                stamp = self._tree.stamp(path) if names_objects else None
                if stamp and path not in self._wanted and stamp.changed / 1e9 > since - 0.02:
                    return True
        return False


def fitted(
    tree: Tree, changes: dict[str, Change], stamps: dict[str, Stamp | None]
) -> tuple[list[Change], list[Change]]:
    """The changes that can be made together, and those that something else is in the way of.

    A missing folder above a new file is added to the first, and to `stamps`.
    """
    made: dict[str, Change] = {}
    blocked = []
    # A folder that is removed stays if anything in it does.
    cleared: set[str] = set()
    for path in reversed(in_tree_order(changes)):  # What a folder holds is settled before it.
        change = changes[path]
        is_clear = not are_alike(change.old, Node("folder")) or _holds_only(tree, path, cleared)
        is_special = change.old and change.old.kind == "other"
        is_in_use = change.old and change.new and (not is_clear or tree.has_writer(path))
        if is_special or is_in_use or not tree.can_change(path):
            blocked.append(change)
            continue
        made[path] = change
        if is_clear and change.new is None:
            cleared.add(path)
    folders: set[str] = set()
    for path in in_tree_order(made):
        if made[path].new and not _has_place(tree, path, made, folders, stamps):
            blocked.append(made.pop(path))
    return [made[path] for path in in_tree_order(made)], blocked


def _holds_only(tree: Tree, folder: str, paths: set[str]) -> bool:
    try:
        names = os.listdir(os.path.join(tree.root, folder))
    except OSError:
        return False
    return all(f"{folder}/{name}" in paths for name in names)


def _has_place(
    tree: Tree,
    path: str,
    made: dict[str, Change],
    folders: set[str],
    stamps: dict[str, Stamp | None],
) -> bool:
    for folder in folders_above(path):
        if folder in folders:
            continue
        change, stamp = made.get(folder), tree.stamp(folder)
        if change and change.new is None and stamp and stamp.is_folder:
            del made[folder]
        elif change:
            if not are_alike(change.new, Node("folder")):
                return False
        elif stamp is None:
            made[folder], stamps[folder] = Change(folder, None, Node("folder", 0o755)), None
        elif not stamp.is_folder:
            return False
        folders.add(folder)
    return True
