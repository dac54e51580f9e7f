"""Applies changes to a workspace so that a crash loses nothing, and takes them back.

One call's folder holds a copy of each file that it replaces, and a plan. The plan's name is the
state: `pending.json` must be rolled back by whoever finds it, and `applied.json` can be undone.
The copies and the plan are on disk before the workspace is touched.
"""

import contextlib
import errno
import json
import os
import shutil
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import BinaryIO

from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.files import sync
from fumehood.workspace.paths.nodes import Change, Node
from fumehood.workspace.paths.spelling import Spellings
from fumehood.workspace.publishing.stages import LARGEST_STAGE, StagingError

FORMAT_VERSION = 1
PENDING, APPLIED = "pending.json", "applied.json"


class UnfinishedError(StagingError):
    """The workspace is left partly changed. A pending plan is finished by its next user."""


@dataclass(frozen=True)
class Transaction:
    """One call's changes, with the saved copies that can take them back."""

    folder: str
    workspace: str
    time: float
    changes: list[Change]

    @property
    def call_id(self) -> str:
        return os.path.basename(self.folder)

    @classmethod
    def load(cls, folder: str, state: str) -> "Transaction":
        path = os.path.join(folder, state)
        try:
            with open(path, encoding="utf-8") as file:
                plan = json.load(file)
            if plan["format"] != FORMAT_VERSION:
                raise StagingError(f"{path} has format {plan['format']}; upgrade fumehood")
            changes = [
                Change(name, old and Node(*old), new and Node(*new))
                for name, old, new in plan["changes"]
            ]
            return cls(folder, plan["workspace"], plan["time"], changes)
        except (ValueError, LookupError, TypeError) as error:
            raise StagingError(f"{path} is damaged: {error}") from None

    @classmethod
    def apply(cls, folder: str, workspace: str, changes: list[Change], view: str) -> None:
        """Bring the changes over from `view`, all of them or none."""
        self = cls(folder, workspace, time.time(), changes)
        self._refuse_conflicts(changes)
        try:
            self._save()
            self._perform(changes, lambda change: nodes.open_file(view, change.path))
        except (OSError, StagingError) as error:
            try:
                self.roll_back()
            except (OSError, StagingError):
                raise UnfinishedError(f"the changes are only partly applied: {error}") from error
            raise StagingError(f"the changes could not be applied: {error}") from error
        self._mark(PENDING, APPLIED)

    def undo(self, announce: Callable[[], None]) -> None:
        self._refuse_conflicts([change.reversed() for change in self.changes])
        for change in self.changes:
            if not self._can_restore(change):
                raise StagingError(f"the saved copy of {change.path} in {self.folder} is damaged")
        announce()
        self._mark(APPLIED, PENDING)
        try:
            kept = self.roll_back()
        except (OSError, StagingError) as error:
            node = self._reader()
            if not all(_same(node(change.path), change.new) for change in self.changes):
                raise UnfinishedError(f"the undo is only partly done: {error}") from error
            self._mark(PENDING, APPLIED)
            raise StagingError(f"nothing was undone: {error}") from error
        if kept:
            raise UnfinishedError(f"{kept[0]} changed during the undo; the rest was undone")

    def roll_back(self) -> list[str]:
        """Restore whatever is as this call left it. Returns the paths that someone else changed.

        Their copies then stay in the folder, which nothing removes until it is old.
        """
        for folder in {change.path.rpartition("/")[0] for change in self.changes}:
            with contextlib.suppress(OSError):
                nodes.remove(self.workspace, os.path.join(folder, self._temporary))
        backwards, foreign = [], []
        restored_folders, node = {""}, self._reader()
        for change in sorted(self.changes, key=lambda change: change.path.split("/")):
            now, parent = node(change.path), change.path.rpartition("/")[0]
            if _same(now, change.old):
                continue
            is_ours = _same(now, change.new) or (now is None and change.clears_first)
            has_place = parent in restored_folders or _same(node(parent), Node("folder"))
            if is_ours and has_place and self._can_restore(change):
                backwards.append(Change(change.path, now, change.old))
                if _same(change.old, Node("folder")):
                    restored_folders.add(change.path)
            else:
                foreign.append(change.path)
        self._perform(backwards, self._saved_copy)
        if foreign:
            self._mark(PENDING, "conflicted.json")
        else:
            self.discard()
        return foreign

    def discard(self) -> None:
        for state in (PENDING, APPLIED):  # The plan first: it must never outlive its copies.
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self.folder, state))
        shutil.rmtree(self.folder, ignore_errors=True)

    @property
    def _temporary(self) -> str:
        return f".fumehood-{self.call_id}"

    def _node(self, path: str) -> Node | None:
        try:
            return nodes.node_at(self.workspace, path, LARGEST_STAGE)
        except OSError:
            return Node("other")  # Whatever it is, it is not what we left.

    def _reader(self) -> Callable[[str], Node | None]:
        """Tells `a` from `A` where the file system does not. Good until something is changed."""
        spellings, ours = Spellings(self.workspace), {change.path for change in self.changes}

        def node(path: str) -> Node | None:
            found, on_disk = self._node(path), spellings.of(path)
            if found is None or on_disk == path:
                return found
            return None if on_disk in ours else Node("other")

        return node

    def _refuse_conflicts(self, changes: Sequence[Change]) -> None:
        """Looks at everything before anything is touched."""
        paths, node = {change.path for change in changes}, self._reader()
        for change in changes:
            parent = change.path.rpartition("/")[0]
            changed = not _same(node(change.path), change.old)
            if parent and parent not in paths:
                changed = changed or not _same(node(parent), Node("folder"))
            if not changed and change.new and change.old and change.old.kind == "folder":
                inside = os.listdir(os.path.join(self.workspace, change.path))
                changed = any(f"{change.path}/{name}" not in paths for name in inside)
            if changed:
                raise StagingError(f"{change.path} has changed since, and would be overwritten")

    def _save(self) -> None:
        os.mkdir(self.folder, 0o700)
        for change in self.changes:
            if change.old and change.old.kind == "file":
                with nodes.open_file(self.workspace, change.path) as original:
                    self._write(change.old.content, original)
                if not self._can_restore(change):
                    raise StagingError(f"{change.path} is being changed")
        plan = {"format": FORMAT_VERSION, "workspace": self.workspace, "time": self.time}
        self._write("draft", json.dumps({**plan, "changes": self.changes}).encode())
        self._mark("draft", PENDING)
        _sync_folder(os.path.dirname(self.folder))

    def _write(self, name: str, source: BinaryIO | bytes) -> None:
        with open(os.path.join(self.folder, name), "wb") as file:
            if isinstance(source, bytes):
                file.write(source)
            else:
                shutil.copyfileobj(source, file)
            file.flush()
            sync(file.fileno())

    def _can_restore(self, change: Change) -> bool:
        if change.old is None or change.old.kind != "file":
            return True
        with contextlib.suppress(OSError):
            return (
                nodes.sha256(self.folder, change.old.content, LARGEST_STAGE) == change.old.content
            )
        return False

    def _saved_copy(self, change: Change) -> BinaryIO:
        assert change.new is not None
        return nodes.open_file(self.folder, change.new.content)

    def _mark(self, old: str, new: str) -> None:
        with contextlib.suppress(FileNotFoundError):  # Nothing was saved, so nothing was touched.
            os.rename(os.path.join(self.folder, old), os.path.join(self.folder, new))
            _sync_folder(self.folder)

    def _perform(self, changes: Sequence[Change], content: Callable[[Change], BinaryIO]) -> None:
        """Removals from the inside out, then the rest from the outside in."""
        ordered = sorted(changes, key=lambda change: change.path.split("/"))
        for change in reversed(ordered):
            if change.clears_first:
                self._clear(change)
        for change in ordered:
            if change.new is None:
                continue
            self._expect(change.path, None if change.clears_first else change.old)
            with content(change) if change.new.kind == "file" else contextlib.nullcontext() as file:
                nodes.put(self.workspace, change.path, change.new, file, self._temporary)

    def _clear(self, change: Change) -> None:
        assert change.old is not None
        self._expect(change.path, change.old)
        try:
            nodes.remove(self.workspace, change.path, is_folder=change.old.kind == "folder")
        except OSError as error:
            # A folder that has gained someone else's files simply stays.
            if change.new or error.errno != errno.ENOTEMPTY:
                raise

    def _expect(self, path: str, node: Node | None) -> None:
        if not _same(self._node(path), node):
            raise StagingError(f"{path} is being changed")


def _same(first: Node | None, second: Node | None) -> bool:
    if first and second and first.kind == second.kind == "folder":
        return True
    return first == second


def _sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        sync(descriptor)
    finally:
        os.close(descriptor)
