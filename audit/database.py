"""The SQLite file that writers and readers share: its layout, its version and its errors."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from fumehood.audit.records import FORMAT_VERSION

LOCK_WAIT_SECONDS = 30
# A cancelled call still waits this long, so that its outcome is seldom lost.
_CANCELLED_WAIT_SECONDS = 1
_T = TypeVar("_T")
LAYOUT = (
    """CREATE TABLE records (
        seq INTEGER PRIMARY KEY,
        time TEXT NOT NULL,
        kind TEXT NOT NULL,
        call_id TEXT NOT NULL,
        session_id TEXT NOT NULL,
        user TEXT NOT NULL,
        tool TEXT NOT NULL,
        status TEXT NOT NULL,
        detail TEXT NOT NULL,
        retry_key TEXT NOT NULL,
        hash TEXT NOT NULL
    )""",
    "CREATE INDEX records_by_session ON records (session_id)",
    "CREATE INDEX records_by_retry_key ON records (retry_key) WHERE retry_key != ''",
)
_APPLICATION_ID = int.from_bytes(b"fume")


class AuditError(Exception):
    """The log cannot be read or written. The message names the file and the cause."""


class BusyError(sqlite3.OperationalError):
    """Another connection is in the way, for now."""

    sqlite_errorcode = sqlite3.SQLITE_BUSY


def database_files(path: str) -> list[str]:
    return [path + suffix for suffix in ("", "-wal", "-shm", "-journal")]


def open_private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def when_free(attempt: Callable[[], _T], cancel: threading.Event | None = None) -> _T:
    """Retries while the log is locked. SQLite's own wait cannot be interrupted by a signal."""
    began = time.monotonic()
    pause = 0.001
    while True:
        try:
            return attempt()
        except (sqlite3.OperationalError, BlockingIOError) as error:
            code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_BUSY) & 0xFF
            longest = _CANCELLED_WAIT_SECONDS if cancel and cancel.is_set() else LOCK_WAIT_SECONDS
            if code != sqlite3.SQLITE_BUSY or time.monotonic() - began > longest:
                raise
        time.sleep(pause)
        pause = min(2 * pause, 0.02)


def create_if_blank(connection: sqlite3.Connection) -> None:
    if connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None:
        for statement in LAYOUT:
            connection.execute(statement)
        connection.execute(f"PRAGMA application_id = {_APPLICATION_ID}")
        connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")


def check_format(connection: sqlite3.Connection, path: str) -> None:
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID or version < 1:
        raise AuditError(f"{path}: this is not a fumehood audit log; give --audit another path")
    if version != FORMAT_VERSION:
        raise AuditError(
            f"{path}: the log has format {version} and this fumehood reads format "
            f"{FORMAT_VERSION}; upgrade fumehood"
        )


@contextlib.contextmanager
def as_audit_error(path: str) -> Iterator[None]:
    try:
        yield
    # Tampering causes the last two: a number with no successor, a name that is not UTF-8.
    except (OSError, sqlite3.Error, OverflowError, UnicodeError) as error:
        raise AuditError(
            f"{path}: cannot use the audit log: {error}; "
            "check the file and its disk, or give --audit another path"
        ) from error
