"""Brings a stage's changes to the workspace, and takes them back.

Stages and undo data lie in one folder beside the audit log. One lock orders all who use it.
"""

import contextlib
import os
import shutil
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.publishing.stages import Stage, StagingError
from fumehood.workspace.publishing.transaction import APPLIED, PENDING, Transaction

LARGEST_STORE = 1 << 30
OLDEST_SECONDS = 7 * 24 * 3600
_PRUNING_SECONDS = 60
_LOCK_WAIT_SECONDS = 120
_STAGE, _PRUNED = "stage-", "pruned"


class Publisher:
    """A wait for the lock ends early once `cancel` is set."""

    def __init__(self, folder: str, cancel: threading.Event | None = None) -> None:
        self._cancel = cancel or threading.Event()
        self._folder = folder
        self._unfinished = os.path.join(folder, "unfinished")

    @contextlib.contextmanager
    def scratch(self) -> Iterator[str]:
        """A folder for one stage. Its lock shows others that its owner is alive."""
        with contextlib.ExitStack() as held:
            with self._locked():
                folder = tempfile.mkdtemp(prefix=_STAGE, dir=self._folder)
                held.enter_context(_lock(folder))
            held.callback(_remove_tree, folder)
            yield folder

    def publish(self, call_id: str, stage: Stage, changes: list[Change], *, keep: bool) -> None:
        folder = os.path.join(self._folder, call_id)
        with self._locked(), self._changing():
            Transaction.apply(folder, stage.workspace, changes, stage.path)
            if not keep:
                Transaction.load(folder, APPLIED).discard()
            # Pruning reads every call's folder, so small calls in quick succession share one.
            recent = time.time() - self._pruned_at() < _PRUNING_SECONDS
            if not recent or (keep and _size(folder) > LARGEST_STORE // 1000):
                self._prune()

    def latest(self, call_id: str | None, workspace: str | None) -> Transaction | None:
        """The newest call that fits and can be undone or must be rolled back."""
        if not os.path.isdir(self._folder):
            return None
        with self._locked():
            self._prune()
            for entry in self._newest_first():
                for state in (APPLIED, PENDING) if call_id in (None, entry.name) else ():
                    if os.path.exists(os.path.join(entry.path, state)):
                        call = Transaction.load(entry.path, state)
                        if workspace in (None, call.workspace):
                            return call
        return None

    def undo(self, call: Transaction, announce: Callable[[], None]) -> None:
        with self._locked(), self._changing():
            if not os.path.exists(os.path.join(call.folder, APPLIED)):
                raise StagingError(f"call {call.call_id} has just been undone")
            call.undo(announce)

    def is_unfinished(self) -> bool:
        return os.path.exists(self._unfinished)

    def recover(self, workspace: str) -> list[tuple[Transaction, list[str]]]:
        """Roll back what a crash left half done, each with the paths that had to be left."""
        with self._locked():
            folders = (entry.path for entry in self._newest_first())
            pending = [
                Transaction.load(folder, PENDING)
                for folder in folders
                if os.path.exists(os.path.join(folder, PENDING))
            ]
            done = [(each, each.roll_back()) for each in pending if each.workspace == workspace]
            if len(done) == len(pending):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(self._unfinished)
            return done

    @contextlib.contextmanager
    def _changing(self) -> Iterator[None]:
        """Leaves a mark if cut short. Without one, no call has to search for pending plans."""
        marked_already = self.is_unfinished()
        Path(self._unfinished).touch()
        yield
        if not marked_already:
            os.unlink(self._unfinished)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        with _lock(self._folder, self._cancel):
            yield

    def _newest_first(self) -> list[os.DirEntry[str]]:
        with os.scandir(self._folder) as listed:
            folders = [entry for entry in listed if entry.is_dir(follow_symlinks=False)]
        return sorted(folders, key=_changed_at, reverse=True)

    def _pruned_at(self) -> float:
        mark = Path(self._folder, _PRUNED)
        return mark.stat().st_mtime if mark.exists() else 0

    def _prune(self) -> None:
        """Drop abandoned stages, and undo data past the age or, oldest first, past the size."""
        Path(self._folder, _PRUNED).touch()
        size = 0
        for entry in self._newest_first():
            if entry.name.startswith(_STAGE):
                with contextlib.suppress(OSError), _lock(entry.path):
                    _remove_tree(entry.path)
            elif not os.path.exists(os.path.join(entry.path, PENDING)):
                newest, size = not size, size + _size(entry.path)
                too_old = time.time() - _changed_at(entry) > OLDEST_SECONDS
                if too_old or (size > LARGEST_STORE and not newest):
                    Transaction(entry.path, "", 0, []).discard()


def _size(folder: str) -> int:
    with os.scandir(folder) as files:
        return sum(file.stat().st_size for file in files)


def _changed_at(entry: os.DirEntry[str]) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:  # A stage whose call has just ended.
        return 0


@contextlib.contextmanager
def _lock(folder: str, wait_until: threading.Event | None = None) -> Iterator[None]:
    """Raises OSError if another holds the lock. With `wait_until`, it waits for a time first."""
    import fcntl  # Windows lacks it, and never makes a store.

    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    descriptor = os.open(folder, os.O_RDONLY)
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
        fcntl.flock(descriptor, fcntl.LOCK_UN)
        os.close(descriptor)


def _remove_tree(folder: str) -> None:
    """Remove a stage, however a tool locked or nested its folders.

    Each folder is first moved to the top, so that no path grows long and nothing recurses.
    """
    pending = [
        entry.path for entry in list(os.scandir(folder)) if entry.is_dir(follow_symlinks=False)
    ]
    with contextlib.suppress(OSError):  # What is left is tried again by the next user.
        for parent in pending:
            os.chmod(parent, stat.S_IRWXU)
            for entry in list(os.scandir(parent)):
                if entry.is_dir(follow_symlinks=False):
                    os.chmod(entry.path, stat.S_IRWXU)
                    pending.append(os.path.join(folder, os.urandom(8).hex()))
                    os.rename(entry.path, pending[-1])
        shutil.rmtree(folder)
