"""A writer's connection to the log, which stays correct if the host forks or touches the files.

SQLite assumes that nobody else touches its files, and loses records in silence otherwise:

- A connection goes on writing to a file that was deleted or renamed. So the files are looked at
  before each use, and the log is opened anew if they have changed.
- A connection must not cross a fork. So all are closed before one, and opened again on use.
- Closing any descriptor of a file, as a copy does, drops the process's locks on it. Another writer
  would then think that it is the last, and delete the `-wal` file. So we hold locks of our own.

Before 3.51.3, SQLite can also lose records when one process commits just as another starts a
checkpoint. Both happen only inside `use`, so writers take turns there.
"""

import contextlib
import os
import sqlite3
import struct
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

from fumehood.audit.database import (
    AuditError,
    BusyError,
    as_audit_error,
    check_format,
    create_if_blank,
    database_files,
    when_free,
)
from fumehood.audit.file_systems import require_local
from fumehood.audit.syncing import Syncer

if sys.platform != "win32":
    import fcntl

# The bytes that SQLite locks to show that a connection is open: (suffix, start, length).
_OPEN_RANGES = (("", 0x40000002, 510), ("-shm", 128, 1))
# F_OFD_SETLK on every Linux. A Python built with old C headers, as uv's is, lacks the name.
_F_OFD_SETLK = 37
_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = NORMAL",  # `sync` does the syncing.
    "fullfsync = ON",  # For checkpoints on macOS.
    "secure_delete = ON",  # Overwrites pruned text, which would otherwise stay in free pages.
)
_T = TypeVar("_T")

# Held while any connection is in use, and across a fork. Nobody waits for a writer under it.
_lock = threading.RLock()
_connections: "weakref.WeakSet[LogConnection]" = weakref.WeakSet()


class LogConnection:
    """A connection to whichever log is at `path` now. Threads may share one."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._database: sqlite3.Connection | None = None
        self._identity: dict[str, int | None] = {}
        self._wal: Syncer | None = None
        self._range_locks: list[tuple[int, int, int]] = []
        with _lock:
            _connections.add(self)

    def use(
        self, work: Callable[[sqlite3.Connection], _T], cancel: threading.Event | None = None
    ) -> _T:
        """Runs `work`, and retries it while another writer holds the log. Raises AuditError."""

        def attempt() -> _T:
            with _lock:
                if self._has_moved():
                    self._disconnect()
                database = self._database or self._connect()
                with self._writers_lock():
                    return work(database)

        with as_audit_error(self._path):
            return when_free(attempt, cancel)

    def sync(self, *, at_once: bool) -> None:
        """Writes the committed records to disk, now or very soon. Raises AuditError."""
        if wal := self._wal:  # A closed connection was synced as it closed.
            with as_audit_error(self._path):
                wal.sync() if at_once else wal.sync_soon()

    def close(self) -> None:
        """Closes the connection. The next use opens it again."""
        with _lock, contextlib.suppress(AuditError), as_audit_error(self._path):
            when_free(self._disconnect)

    def __del__(self) -> None:
        # Never close during a transaction: closing our descriptors would drop its locks.
        if self._database and not _lock._is_owned() and _lock.acquire(blocking=False):  # type: ignore[attr-defined]
            self.close()
            _lock.release()

    def _writers_lock(self) -> contextlib.AbstractContextManager[None]:
        assert self._wal is not None
        return self._wal

    def _has_moved(self) -> bool:
        return [*map(_inode, self._identity)] != [*self._identity.values()]

    def _connect(self) -> sqlite3.Connection:
        os.makedirs(os.path.dirname(self._path), mode=0o700, exist_ok=True)
        path = os.path.realpath(self._path)
        require_local(os.path.dirname(path))
        with contextlib.ExitStack() as cleanup:
            with contextlib.nullcontext() if _inode(path) else _creating(path):
                database = sqlite3.connect(
                    path, timeout=0, isolation_level=None, check_same_thread=False
                )
                cleanup.callback(database.close)
                with transaction(database):
                    create_if_blank(database)
                    check_format(database, self._path)
            for setting in _SETTINGS:
                database.execute(f"PRAGMA {setting}")
            check_format(database, self._path)  # This read creates the `-wal` and `-shm` files.
            self._wal = Syncer(f"{path}-wal")
            cleanup.pop_all()
        self._database = database
        self._identity = {name: _inode(name) for name in (self._path, f"{path}-wal", f"{path}-shm")}
        if sys.platform == "linux":
            for suffix, start, length in _OPEN_RANGES:
                self._range_locks.append((os.open(path + suffix, os.O_RDONLY), start, length))
                _set_lock(fcntl.F_RDLCK, *self._range_locks[-1])
        return database

    def _disconnect(self) -> None:
        if self._database is None:
            return
        if not self._has_moved():
            for lock in self._range_locks:  # Lets the last connection remove the `-wal` file.
                _set_lock(fcntl.F_UNLCK, *lock)
        elif not (os.path.exists(self._path) and os.path.getsize(self._path) == 0):
            with self._writers_lock():
                checkpoint(self._database)  # The newest records follow the file to its new name.
        if self._wal:
            self._wal.close()
        self._database.close()
        for descriptor, _, _ in self._range_locks:
            os.close(descriptor)
        self._database = self._wal = None
        self._identity = {}
        self._range_locks = []


@contextlib.contextmanager
def transaction(database: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock first, so that two writers cannot chain onto the same record."""
    with database:
        database.execute("BEGIN IMMEDIATE")
        yield


def checkpoint(database: sqlite3.Connection) -> None:
    """Move everything from the `-wal` file into the database, and empty it."""
    if database.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
        raise BusyError("another program is still reading it")


def _inode(path: str) -> int | None:
    """None for a missing file. An empty file counts as missing, unless it is the `-wal`."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_ino if status.st_size or path.endswith("-wal") else None


@contextlib.contextmanager
def _creating(path: str) -> Iterator[None]:
    """Lets one writer at a time create a log, with no file left over from an earlier log."""
    with contextlib.ExitStack() as held:
        if sys.platform != "win32":  # On Windows, an open log cannot be renamed or deleted.
            folder = os.open(os.path.dirname(path), os.O_RDONLY)
            held.callback(os.close, folder)
            fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _inode(path) and os.path.exists(f"{path}-shm"):
                for name in filter(os.path.exists, database_files(path)):
                    os.unlink(name)
        # We create the file, because SQLite would let other users read it.
        with contextlib.suppress(FileExistsError):
            os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
        yield


def _set_lock(kind: int, descriptor: int, start: int, length: int) -> None:
    """The lock belongs to this descriptor, so closing another one leaves it in place."""
    fcntl.fcntl(descriptor, _F_OFD_SETLK, struct.pack("hhqqq", kind, 0, start, length, 0))


def _close_before_fork() -> None:
    _lock.acquire()
    for connection in list(_connections):
        connection.close()


if sys.platform != "win32":
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_lock.release, after_in_child=_lock.release
    )
