"""The folder beside the audit log that holds stages and undo data. One lock orders its users."""

import contextlib
import os
import shutil
import stat
import tempfile
import time
from collections.abc import Callable, Iterator

from fumehood.workspace.nodes import Change
from fumehood.workspace.staging import Stage, StagingError
from fumehood.workspace.transaction import APPLIED, PENDING, Transaction

LARGEST_STORE = 1 << 30
OLDEST_SECONDS = 7 * 24 * 3600
_STAGE = "stage-"


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    @contextlib.contextmanager
    def scratch(self) -> Iterator[str]:
        """A folder for one stage. Its lock shows others that its owner is alive."""
        with contextlib.ExitStack() as held:
            with self._locked():
                self._prune()
                folder = tempfile.mkdtemp(prefix=_STAGE, dir=self._folder)
                held.enter_context(_lock(folder))
            held.callback(_remove_tree, folder)
            yield folder

    def apply(self, call_id: str, stage: Stage, changes: list[Change], *, keep: bool) -> None:
        folder = os.path.join(self._folder, call_id)
        with self._locked():
            Transaction.apply(folder, stage.workspace, changes, stage.view)
            if not keep:
                Transaction.load(folder, APPLIED).discard()
            self._prune()

    def known(self) -> list[Transaction]:
        """The calls that can be undone, or must be rolled back, oldest first."""
        if not os.path.isdir(self._folder):
            return []
        with self._locked():
            self._prune()
            calls = (*self._transactions(APPLIED), *self._transactions(PENDING))
            return sorted(calls, key=lambda each: each.time)

    def undo(self, call: Transaction, announce: Callable[[list[Change]], None]) -> None:
        with self._locked():
            if not os.path.exists(os.path.join(call.folder, APPLIED)):
                raise StagingError(f"call {call.call_id} has just been undone")
            call.undo(announce)

    def recover(self, workspace: str) -> list[tuple[Transaction, list[str]]]:
        """Roll back what a crash left half done, each with the paths that had to be left."""
        with self._locked():
            pending = [each for each in self._transactions(PENDING) if each.workspace == workspace]
            return [(each, each.roll_back()) for each in pending]

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        os.makedirs(self._folder, mode=0o700, exist_ok=True)
        with _lock(self._folder):
            yield

    def _transactions(self, state: str) -> Iterator[Transaction]:
        for name in os.listdir(self._folder):
            if os.path.exists(os.path.join(self._folder, name, state)):
                yield Transaction.load(os.path.join(self._folder, name), state)

    def _prune(self) -> None:
        """Drop abandoned stages, and undo data past the age or, oldest first, past the size."""
        with os.scandir(self._folder) as listed:
            folders = [entry for entry in listed if entry.is_dir(follow_symlinks=False)]
        size = 0
        for entry in sorted(folders, key=_changed_at, reverse=True):
            if entry.name.startswith(_STAGE):
                with contextlib.suppress(OSError), _lock(entry.path, wait=False):
                    _remove_tree(entry.path)
            elif not os.path.exists(os.path.join(entry.path, PENDING)):
                with os.scandir(entry.path) as files:
                    newest, size = not size, size + sum(file.stat().st_size for file in files)
                too_old = time.time() - _changed_at(entry) > OLDEST_SECONDS
                if too_old or (size > LARGEST_STORE and not newest):
                    Transaction(entry.path, "", 0, []).discard()


def _changed_at(entry: os.DirEntry[str]) -> float:
    try:
        return entry.stat().st_mtime
    except FileNotFoundError:  # A stage whose call has just ended.
        return 0


@contextlib.contextmanager
def _lock(folder: str, *, wait: bool = True) -> Iterator[None]:
    import fcntl  # Windows lacks it, and never makes a store.

    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield
    finally:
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
