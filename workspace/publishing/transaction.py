"""Applies changes to a workspace so that a crash loses nothing.

One transaction's folder holds each file that it replaces, named by SHA-256, and a plan. The plan's
name is the state: `pending.json` must be rolled back by whoever finds it, and `applied.json` is
history. The old files and the plan are on disk before the workspace is touched.
"""

import contextlib
import errno
import json
import os
import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from fumehood.workspace.guards import git_files
from fumehood.workspace.paths import files, nodes
from fumehood.workspace.paths.nodes import Change, Node, Stamp, are_alike, in_tree_order
from fumehood.workspace.paths.patterns import folders_above
from fumehood.workspace.paths.spelling import Spellings
from fumehood.workspace.paths.tree import ChangedError, Tree

FORMAT_VERSION = 1
PENDING, APPLIED, CONFLICTED = "pending.json", "applied.json", "conflicted.json"
# Above this many files, one sync of the whole file system is quicker than one for each.
_SYNCED_SINGLY = 64
_GIT_LOCK_SECONDS = 2

# Opens the new bytes of a change to a file.
Content = Callable[[Change], BinaryIO]
# What stood at each path when its change was worked out.
Stamps = Mapping[str, Stamp | None]


class PublishError(Exception):
    """Changes cannot be applied or undone. Unless it says more, nothing was changed."""


class UnfinishedError(PublishError):
    """The workspace is left partly changed. Its next user rolls the pending plan back."""


@dataclass(frozen=True)
class Transaction:
    """Some changes, with the saved files that can take them back."""

    folder: str
    workspace: str
    time: float
    changes: list[Change]
    # The plan's optional keys: call_id, session, tool, name, held, undoes and made_by_tools.
    about: dict[str, Any] = field(default_factory=dict)

    @property
    def name(self) -> str:
        return os.path.basename(self.folder)

    @property
    def call_id(self) -> str:
        return str(self.about.get("call_id", self.name))

    @classmethod
    def load(cls, folder: str, state: str) -> "Transaction":
        path = os.path.join(folder, state)
        try:
            with open(path, encoding="utf-8") as file:
                plan = json.load(file)
            if plan.pop("format") != FORMAT_VERSION:
                raise PublishError(f"{path} has a later format; upgrade fumehood")
            changes = [
                Change(name, old and Node(*old), new and Node(*new))
                for name, old, new in plan.pop("changes")
            ]
            return cls(folder, plan.pop("workspace"), plan.pop("time"), changes, plan)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise PublishError(f"{path} is damaged: {error}") from None

    def apply(self, content: Content, expected: Stamps, *, syncs_new: bool) -> dict[str, Stamp]:
        """Makes all of the changes or none, and gives the stamps of what it has put there."""
        is_bulk = sum(syncs_new or bool(change.old) for change in self.changes) > _SYNCED_SINGLY
        try:
            with self._tree() as tree:
                self._save(tree, content, expected, is_bulk=is_bulk)
                with self._git_locks(tree):
                    stamps = _perform(tree, self.changes, content, expected, is_bulk=is_bulk)
            self._mark(PENDING, APPLIED)
        except OSError as error:
            try:
                self.roll_back()
            except OSError:
                raise UnfinishedError(f"the changes are only partly applied: {error}") from error
            raise PublishError(f"the changes could not be applied: {error}") from error
        return stamps

    def roll_back(self) -> list[str]:
        """Restores whatever is as we left it. Returns the paths that someone else has changed.

        Their saved files then stay in the folder, which nothing removes until it is old.
        """
        if not os.path.exists(os.path.join(self.folder, PENDING)):  # Nothing was touched yet.
            self.discard()
            return []
        backwards, foreign, expected, folders = [], [], {}, {""}
        by_path = {change.path: change for change in self.changes}
        with self._tree() as tree:
            self._remove_our_files(tree)
            look = looker(tree, by_path)
            for path in in_tree_order(by_path):
                change, parent = by_path[path], path.rpartition("/")[0]
                now, expected[path] = look(path)
                if are_alike(now, change.old):
                    continue
                is_ours = are_alike(now, change.new) or (now is None and change.clears_first)
                has_place = parent in folders or are_alike(look(parent)[0], Node("folder"))
                if is_ours and has_place and self.has_saved(change.old):
                    backwards.append(Change(path, now, change.old))
                    if are_alike(change.old, Node("folder")):
                        folders.add(path)
                else:
                    foreign.append(path)
            is_bulk = len(backwards) > _SYNCED_SINGLY
            _perform(tree, backwards, lambda c: self.open_saved(c.new), expected, is_bulk=is_bulk)
        if foreign:
            self._mark(PENDING, CONFLICTED)
        else:
            self.discard()
        return foreign

    def discard(self) -> None:
        for state in (PENDING, APPLIED):  # The plan goes first: it must never outlive its files.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self.folder, state))
        shutil.rmtree(self.folder, ignore_errors=True)

    def has_saved(self, node: Node | None) -> bool:
        """Whether the node can be made again from this folder."""
        if node is None or node.kind != "file":
            return True
        with Tree(self.folder) as saved:
            found = saved.look(node.content)[0]
        return found is not None and found.content == node.content

    def open_saved(self, node: Node | None) -> BinaryIO:
        assert node is not None
        return nodes.open_file(self.folder, node.content)

    def _tree(self) -> Tree:
        return Tree(self.workspace, self.name, is_owners=True)

    def _save(self, tree: Tree, content: Content, expected: Stamps, *, is_bulk: bool) -> None:
        os.mkdir(self.folder, 0o700)
        with Tree(self.folder) as saved:
            uses = Counter(old.content for _, old, _ in self.changes if old)
            for change in self.changes:
                path, old, new = change
                if old and old.kind == "file" and not saved.stamp(old.content):
                    is_alone = uses[old.content] == 1
                    self._save_file(
                        tree, saved, change, expected[path], is_alone=is_alone, sync=not is_bulk
                    )
                # Undo needs it to tell the owner's `git status` from the owner's `git add`.
                if new and git_files.is_index(path) and new.kind == "file":
                    with content(change) as index:
                        saved.put(new.content, new, index, saved.stamp(new.content))
            if is_bulk:
                saved.sync()
        plan = {"format": FORMAT_VERSION, "workspace": self.workspace, "time": self.time}
        with open(os.path.join(self.folder, "draft"), "w", encoding="utf-8") as file:
            file.write(json.dumps({**self.about, **plan, "changes": self.changes}))
            file.flush()
            files.sync(file.fileno())
        self._mark("draft", PENDING)
        _sync_folder(self.folder)
        _sync_folder(os.path.dirname(self.folder))

    def _save_file(
        self,
        tree: Tree,
        saved: Tree,
        change: Change,
        stamp: Stamp | None,
        *,
        is_alone: bool,
        sync: bool,
    ) -> None:
        """`is_alone`: no other replaced file has the same bytes."""
        assert change.old is not None
        name = change.old.content
        # A hard link costs nothing, but changes with the file for as long as that has a name. So it
        # will not do for a file with other names, nor stand for an equal file that is gone already.
        if stamp and stamp.links == 1 and is_alone:
            with contextlib.suppress(OSError):  # The workspace is on another file system.
                tree.link_to(change.path, os.path.join(self.folder, name))
        if not saved.stamp(name):
            with tree.open(change.path) as original:
                saved.put(name, change.old, original, sync=sync)
        if not nodes.is_same(tree.stamp(change.path), stamp):
            raise ChangedError(change.path)

    @contextlib.contextmanager
    def _git_locks(self, tree: Tree) -> Iterator[None]:
        """Takes git's own locks, so that the owner's git does not write these files meanwhile."""
        deadline = time.monotonic() + _GIT_LOCK_SECONDS
        with contextlib.ExitStack() as held:
            for path, _, new in self.changes:
                if not git_files.needs_lock(path):
                    continue
                while tree.stamp(f"{path}.lock"):
                    if time.monotonic() > deadline:
                        raise OSError(f"{path}.lock exists; remove it if no git is running")
                    time.sleep(0.02)
                # A lock would keep a folder from being removed, so a removal takes none.
                if new and new.kind == "file":
                    with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                        tree.put(f"{path}.lock", Node("link", content=tree.temporary))
                        held.callback(tree.discard, f"{path}.lock")
            yield

    def _remove_our_files(self, tree: Tree) -> None:
        for folder in {change.path.rpartition("/")[0] for change in self.changes}:
            tree.discard(f"{folder}/{tree.temporary}".lstrip("/"))
        for path, _, _ in self.changes:
            lock = f"{path}.lock"
            if git_files.needs_lock(path) and tree.look(lock)[0] == Node("link", 0, tree.temporary):
                tree.discard(lock)

    def _mark(self, old: str, new: str) -> None:
        os.rename(os.path.join(self.folder, old), os.path.join(self.folder, new))
        if new != PENDING:
            # The rename has settled it. A failure now must not have the saved files discarded.
            with contextlib.suppress(OSError):
                _sync_folder(self.folder)


def looker(
    tree: Tree, ours: Mapping[str, object]
) -> Callable[[str], tuple[Node | None, Stamp | None]]:
    """`tree.look`, which also tells `a` from `A` where the file system does not.

    `ours` has the paths that are being changed. It is good until something is renamed.
    """
    spellings = Spellings(tree.root)

    def look(path: str) -> tuple[Node | None, Stamp | None]:
        node, stamp = tree.look(path)
        on_disk = spellings.of(path) if node else path
        if on_disk == path:
            return node, stamp
        return (None, None) if on_disk in ours else (Node("other"), stamp)

    return look


def _perform(
    tree: Tree, changes: Sequence[Change], content: Content, expected: Stamps, *, is_bulk: bool
) -> dict[str, Stamp]:
    """Removals go from the inside out, and then the rest from the outside in.

    Git's objects come before the branches that name them, and go only after those have changed.
    """
    by_path = {change.path: change for change in changes}
    ordered = [by_path[path] for path in in_tree_order(by_path)]
    removals = [change for change in reversed(ordered) if change.clears_first]
    is_late = {
        path
        for path, _, new in removals
        if not new and git_files.split(path)
        if not any(by_path[each].new for each in folders_above(path) if each in by_path)
    }
    is_late |= {each for path in is_late for each in folders_above(path) if each in by_path}
    for change in removals:
        if change.path not in is_late:
            _remove(tree, change, expected[change.path])
    stamps, sync = {}, not is_bulk
    additions = [change for change in ordered if change.new]
    for change in sorted(additions, key=_is_git_state_file):
        path, old, new = change
        assert new is not None
        found = None if change.clears_first else expected[path]
        with content(change) if new.kind == "file" else contextlib.nullcontext() as source:
            stamps[path] = tree.put(path, new, source, found, sync=sync and old is not None)
    for change in removals:
        if change.path in is_late:
            _remove(tree, change, expected[change.path])
    if is_bulk:
        tree.sync()
    return stamps


def _is_git_state_file(change: Change) -> bool:
    return git_files.is_state(change.path) and not are_alike(change.new, Node("folder"))


def _remove(tree: Tree, change: Change, expected: Stamp | None) -> None:
    assert expected is not None
    try:
        tree.remove(change.path, expected)
    except OSError as error:
        # A folder that still holds someone else's files simply stays.
        if change.new or error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        files.sync(descriptor)
    finally:
        os.close(descriptor)
