"""Syncs the log's `-wal` file outside SQLite's lock, so that writers can share one sync.

A committed record already survives a killed process. A sync makes it survive a power failure.
"""

import contextlib
import itertools
import os
import sys
import threading

if sys.platform == "win32":
    import msvcrt
else:
    import fcntl

# This delay is half of the 100 ms that the manual promises.
_DELAY_SECONDS = 0.05
_IDLE_ROUNDS = 20
# On Windows a lock also blocks writes, so the locked byte is far past the end of the file.
_UNUSED_OFFSET = (1 << 31) - 2


class Syncer:
    """Syncs and locks the `-wal` file. SQLite has no lock on it for our descriptor to drop."""

    def __init__(self, path: str) -> None:
        self._descriptor: int | None = os.open(path, os.O_RDWR)
        self._lock = threading.RLock()  # A signal handler may close the log during a sync.
        self._tickets = itertools.count(1)
        self._synced = 0
        self._is_due = False
        self._timer = threading.Lock()  # Held while the syncing thread runs.
        self._closed = threading.Event()
        self._failure: OSError | None = None
        self._folder = None if sys.platform == "win32" else os.path.dirname(path)

    def __enter__(self) -> None:
        """Locks out the other writers. Raises BlockingIOError if one of them holds the lock."""
        assert self._descriptor is not None
        set_lock(self._descriptor, held=True)

    def __exit__(self, *_: object) -> None:
        if self._descriptor is not None:
            set_lock(self._descriptor, held=False)

    def sync(self) -> None:
        """Raises OSError, also for a delayed sync that has failed since the last call."""
        ticket = next(self._tickets)
        with self._lock:
            # A sync that began after this ticket was drawn has covered its record too.
            if ticket > self._synced and self._descriptor is not None:
                began = next(self._tickets)
                _sync(self._descriptor)
                self._sync_folder()
                self._synced = began
        self._raise_failure()

    def sync_soon(self) -> None:
        self._is_due = True
        if self._timer.acquire(blocking=False):
            try:
                threading.Thread(target=self._keep_syncing, name="fumehood", daemon=True).start()
            except RuntimeError:  # Python is shutting down.
                self._timer.release()
                self._sync_if_due()
        self._raise_failure()

    def close(self) -> None:
        if sys.is_finalizing():  # Python has frozen our thread, which may still hold a lock.
            self._lock = threading.RLock()
        else:
            self._closed.set()
        self._sync_if_due(is_closing=True)
        with self._lock:
            descriptor, self._descriptor = self._descriptor, None
        if descriptor is not None:
            os.close(descriptor)

    def _keep_syncing(self) -> None:
        """The thread lingers, as starting or waking one would cost a third of a short call."""
        quiet_rounds = 0
        while quiet_rounds < _IDLE_ROUNDS and not self._closed.wait(_DELAY_SECONDS):
            quiet_rounds = 0 if self._is_due else quiet_rounds + 1
            self._sync_if_due()
        self._timer.release()
        self._sync_if_due()  # A record may have come just before the release.

    def _sync_if_due(self, is_closing: bool = False) -> None:
        if self._is_due or is_closing:
            self._is_due = False
            try:
                self.sync()
            except OSError as error:
                self._failure = error

    def _sync_folder(self) -> None:
        """Syncs the folder once, so that the file's name survives too. Some file systems cannot."""
        if folder := self._folder:
            self._folder = None
            with contextlib.suppress(OSError):
                descriptor = os.open(folder, os.O_RDONLY)
                try:
                    os.fsync(descriptor)
                finally:
                    os.close(descriptor)

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure:
            raise failure


def set_lock(descriptor: int, *, held: bool) -> None:
    if sys.platform == "win32":
        os.lseek(descriptor, _UNUSED_OFFSET, os.SEEK_SET)
        try:
            msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)
        except PermissionError as error:
            raise BlockingIOError(*error.args) from None
    else:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


def _sync(descriptor: int) -> None:
    if sys.platform == "darwin":  # On macOS, `fsync` stops at the drive's cache.
        with contextlib.suppress(OSError):  # Some file systems lack F_FULLFSYNC.
            fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            return
    getattr(os, "fdatasync", os.fsync)(descriptor)
