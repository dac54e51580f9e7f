"""The thread that decides when to keep a private copy and its workspace in step, while processes
run. It brings the owner's edits in at once, and has changes published when the copy falls quiet."""

import contextlib
import threading
import time
from collections import deque
from typing import Protocol

from fumehood.executor.common.idling import Idler
from fumehood.profiles.job import SandboxError
from fumehood.workspace.views.pacing import Pacing
from fumehood.workspace.views.private_copy import PrivateCopy

# After each look, the thread rests this many times as long.
_REST = 3
# The same where no notices come, as on macOS, and each look walks both trees.
_WALK_SECONDS, _WALK_REST = 0.5, 20
# While no notice comes, the thread still looks this often. None comes if the workspace is swapped
# from above, or if the owner drops a held file.
_IDLE_SECONDS, _HOLDING_SECONDS = 10, 1


class _Synchronizer(Protocol):
    lock: threading.RLock
    copy: PrivateCopy | None

    @property
    def is_in_use(self) -> bool: ...

    @property
    def is_withholding(self) -> bool: ...

    @property
    def serves_wrapped_program(self) -> bool: ...

    def keep_disk_limit(self, copy: PrivateCopy) -> None: ...

    def flush(self) -> None: ...

    def refresh(self, copy: PrivateCopy) -> None: ...


class Follower:
    """The synchronizer's lock must be held to call `start` or `note_published`."""

    def __init__(self, synchronizer: _Synchronizer) -> None:
        self._sync, self._idler, self._is_running = synchronizer, Idler(), False
        # Paths that are in one publication after another, such as a log, are paced apart from the
        # rest. Otherwise they would hold up every edit.
        self._pacing, self._busy_pacing = Pacing(), Pacing()
        self._lately_published: deque[set[str]] = deque([set(), set()], maxlen=2)
        self._busy: set[str] = set()

    def start(self) -> None:
        """The thread ends by itself once the copy is closed, or no longer in use."""
        if not self._is_running:
            threading.Thread(target=self._follow, name="fumehood", daemon=True).start()
            self._is_running = True

    def note_published(self, paths: set[str]) -> None:
        self._lately_published.append(paths)
        self._busy = set.intersection(*self._lately_published)

    def _follow(self) -> None:
        sync, longest = self._sync, _HOLDING_SECONDS
        while True:
            self._idler.wait(self._has_work, longest)
            began = time.thread_time()
            with sync.lock:
                copy = sync.copy
                if copy is None or not sync.is_in_use:
                    self._is_running = False
                    sync.flush()
                    return
                # The next call meets the same error, and reports it.
                with contextlib.suppress(OSError, SandboxError):
                    self._look(copy)
                longest = _HOLDING_SECONDS if copy.held_names else _IDLE_SECONDS
                has_walked = copy.copy.tracker.version() is None
            cost = time.thread_time() - began
            time.sleep(max(_WALK_SECONDS, _WALK_REST * cost) if has_walked else _REST * cost)

    def _has_work(self) -> bool:
        copy = self._sync.copy
        return not (copy and copy.owner.is_settled() and copy.copy.is_settled())

    def _look(self, copy: PrivateCopy) -> None:
        sync, changed = self._sync, copy.catch_up()
        if changed:
            sync.keep_disk_limit(copy)
        if sync.is_withholding:
            return
        now, busy, dirty = time.monotonic(), self._busy, copy.copy.dirty
        is_due = self._pacing.is_due(now, not changed <= busy, is_waiting=not dirty <= busy)
        if is_due and sync.serves_wrapped_program:
            self._pacing = Pacing()  # A run of edits to different files is not slowed down.
        if self._busy_pacing.is_due(now, bool(changed & busy), is_waiting=bool(dirty & busy)):
            is_due = True
        if is_due:
            sync.flush()
        if copy.owner.dirty or copy.held_names:
            sync.refresh(copy)
