"""Brings changes to a workspace, and keeps what they replace.

All of it lies in one folder beside the audit log, the store. It has a folder for each transaction,
`held` for the changes that wait, and `copies` for the private copies. One lock orders its writers.
"""

import contextlib
import io
import os
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from fumehood.workspace.paths.nodes import Change, Stamp
from fumehood.workspace.publishing.folders import locked, remove_tree, size_of
from fumehood.workspace.publishing.transaction import (
    APPLIED,
    PENDING,
    Content,
    PublishError,
    Stamps,
    Transaction,
    UnfinishedError,
)

HELD, COPIES = "held", "copies"
LARGEST_HISTORY = 4 << 30
OLDEST_SECONDS = 7 * 24 * 3600
# The owner's own files stay this long whatever their size, or a tool could push them out.
_SAFE_SECONDS = 24 * 3600
_PRUNING_SECONDS = 60
_STAGE, _PRUNED = "stage-", "pruned"


class Publisher:
    """A wait for the lock ends early once `cancel` is set."""

    def __init__(self, store: str, cancel: threading.Event | None = None) -> None:
        self.store, self._cancel = store, cancel or threading.Event()
        self._unfinished = os.path.join(store, "unfinished")

    @contextlib.contextmanager
    def stage(self) -> Iterator[str]:
        """A folder for new files on their way. Its lock shows others that its owner is alive."""
        with contextlib.ExitStack() as held:
            with self._locked():
                folder = tempfile.mkdtemp(prefix=_STAGE, dir=self.store)
                held.enter_context(locked(folder))
            held.callback(remove_tree, folder)
            yield folder

    def publish(
        self,
        workspace: str,
        changes: list[Change],
        content: Content,
        expected: Stamps,
        about: dict[str, Any],
        *,
        keep: bool = True,
        syncs_new: bool = True,
    ) -> dict[str, Stamp]:
        """Raises PublishError or OSError. Without `keep`, the old files go once all is done.

        Without `syncs_new`, files that replace nothing reach the disk when the system sees fit.
        """
        with self._locked():
            folder = os.path.join(self.store, os.urandom(8).hex())
            transaction = Transaction(folder, workspace, time.time(), changes, about)
            # This mark stays if we are cut short, so that no call must search for pending plans.
            was_marked = self.is_unfinished()
            Path(self._unfinished).touch()
            stamps = transaction.apply(content, expected, syncs_new=syncs_new)
            if not was_marked:
                os.unlink(self._unfinished)
            if not keep:
                transaction.discard()
            # Pruning reads every transaction's folder, so small ones in quick succession share it.
            is_large = sum(stamp.size for stamp in expected.values() if stamp) > 1 << 26
            if is_large or time.time() - self._pruned_at() > _PRUNING_SECONDS:
                self._prune()
        return stamps

    def mark(self, workspace: str, about: dict[str, Any]) -> None:
        """Keeps a place in the history, as a transaction that changes nothing."""
        self.publish(workspace, [], lambda _: io.BytesIO(), {}, about)

    def transactions(self, workspace: str | None) -> list[Transaction]:
        """Those of one workspace, or of all, oldest first."""
        if not os.path.isdir(self.store):
            return []
        with self._locked():
            self._prune()
            found = [each for each in self._load(APPLIED) if workspace in (None, each.workspace)]
        return sorted(found, key=lambda each: each.time)

    def is_unfinished(self) -> bool:
        return os.path.exists(self._unfinished)

    def require_finished(self, workspace: str) -> None:
        """Raises UnfinishedError if the workspace has half of a change, which will go again."""
        if self.is_unfinished():
            with self._locked():
                if any(each.workspace == workspace for each in self._load(PENDING)):
                    raise UnfinishedError("an interrupted change must be rolled back first")

    def recover(self, workspace: str) -> list[tuple[Transaction, list[str]]]:
        """Rolls back what a crash left half done, each with the paths that had to be left."""
        with self._locked():
            pending = self._load(PENDING)
            done = [(each, each.roll_back()) for each in pending if each.workspace == workspace]
            if len(done) == len(pending):
                Path(self._unfinished).unlink(missing_ok=True)
            return done

    def forget(self, workspace: str | None) -> None:
        """Removes the history of one workspace, or of all."""
        for transaction in self.transactions(workspace):
            transaction.discard()

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        os.makedirs(self.store, mode=0o700, exist_ok=True)
        with locked(self.store, self._cancel):
            yield

    def _load(self, state: str) -> list[Transaction]:
        folders = (each.path for each in self._newest_first())
        return [Transaction.load(f, state) for f in folders if os.path.exists(f"{f}/{state}")]

    def _newest_first(self) -> list[os.DirEntry[str]]:
        with os.scandir(self.store) as listed:
            folders = [entry for entry in listed if entry.is_dir(follow_symlinks=False)]
        ours = (each for each in folders if each.name not in (HELD, COPIES, "questions"))
        return sorted(ours, key=_changed_at, reverse=True)

    def _pruned_at(self) -> float:
        mark = Path(self.store, _PRUNED)
        return mark.stat().st_mtime if mark.exists() else 0

    def _prune(self) -> None:
        """Drops abandoned stages, and history that is too old or, oldest first, too large."""
        with contextlib.suppress(OSError):  # A full disk is when pruning is needed most.
            Path(self.store, _PRUNED).touch()
        size = 0
        for entry in self._newest_first():
            if entry.name.startswith(_STAGE):
                with contextlib.suppress(OSError), locked(entry.path):
                    remove_tree(entry.path)
            elif not os.path.exists(os.path.join(entry.path, PENDING)):
                is_newest, size = not size, size + size_of(entry.path)
                age, is_over = time.time() - _changed_at(entry), size > LARGEST_HISTORY
                if age > OLDEST_SECONDS or (is_over and age > _SAFE_SECONDS):
                    Transaction(entry.path, "", 0, []).discard()
                elif is_over and not is_newest:
                    _drop_tools_files(entry)


def _drop_tools_files(entry: os.DirEntry[str]) -> None:
    """Drops the saved files that tools had written themselves, such as earlier builds."""
    with contextlib.suppress(OSError, PublishError):
        times = entry.stat().st_atime_ns, entry.stat().st_mtime_ns
        for name in Transaction.load(entry.path, APPLIED).about.get("made_by_tools", ()):
            Path(entry.path, name).unlink(missing_ok=True)
        os.utime(entry.path, ns=times)


def _changed_at(entry: os.DirEntry[str]) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:  # A stage whose call has just ended.
        return 0
