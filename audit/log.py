"""Writes the log: records are appended, and leave only by a pruning that is itself recorded."""

import contextlib
import os
import sqlite3
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from fumehood.audit.database import (
    LOCK_WAIT_SECONDS,
    AuditError,
    check_format,
    create_if_blank,
    reported,
)
from fumehood.audit.records import (
    START,
    Checkpoint,
    Kind,
    Record,
    chain_hash,
    frees_key,
    text_line,
    timestamp,
)
from fumehood.audit.text import json_line, visible

__all__ = [
    "AuditError",
    "AuditLog",
    "KeyTakenError",
    "database_files",
    "default_path",
    "read_records",
]


class KeyTakenError(Exception):
    """Another call has begun under this idempotency key."""


def default_path() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_state_dir("fumehood", appauthor=False), "audit.db")


def database_files(path: str) -> list[str]:
    return [path + suffix for suffix in ("", "-wal", "-shm", "-journal")]


class AuditLog:
    """Appends records durably. Threads and processes may share one file."""

    def __init__(self, path: str, text_copy: str | None = None) -> None:
        self.path = path
        self._text_copy = text_copy
        self._lock = threading.Lock()
        with reported(path):
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            # Created here, because SQLite would let other users read it. An existing database is
            # not opened: closing any descriptor drops the locks that this process holds on it.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._connection = sqlite3.connect(
                path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
            )
            try:
                self._prepare()
            except BaseException:
                self._connection.close()
                raise

    def append(
        self,
        kind: Kind,
        *,
        call_id: str,
        session_id: str,
        user: str,
        tool: str,
        status: str,
        detail: Mapping[str, object],
        retry_key: str = "",
    ) -> Record:
        columns = [visible(text) for text in (call_id, session_id, user, tool, status)]
        columns += json_line(detail), retry_key
        with self._lock, reported(self.path), self._transaction():
            # Within the transaction, so that of two callers with one key only one can start.
            if kind == "intent" and retry_key and not frees_key(self._latest(retry_key)):
                raise KeyTakenError
            record = self._insert(kind, columns)
        _forward(record)
        return record

    def remove_through(self, last: Checkpoint, *, user: str, older_than: str) -> int:
        """Swap the records up to `last` for one that says so. Returns how many went."""
        detail = {"origin": "host", "arguments": {"older_than": older_than}, "through": str(last)}
        columns = [
            os.urandom(8).hex(),
            "",
            visible(user),
            "prune",
            "applied",
            json_line(detail),
            "",
        ]
        execute = self._connection.execute
        with self._lock, reported(self.path), self._transaction():
            if not execute("SELECT 1 FROM records WHERE seq = ? AND hash = ?", last).fetchone():
                return 0  # Another pruning came first.
            execute("PRAGMA secure_delete = ON")  # Or the text would stay in the free pages.
            record = self._insert("prune", columns)
            removed = execute("DELETE FROM records WHERE seq <= ?", [last.seq]).rowcount
        _forward(record)
        return removed

    def latest(self, retry_key: str) -> Record | None:
        with self._lock, reported(self.path):
            return self._latest(retry_key)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _insert(self, kind: Kind, columns: list[str]) -> Record:
        last = "SELECT CAST(seq AS INTEGER), hash FROM records ORDER BY seq DESC LIMIT 1"
        seq, previous = self._connection.execute(last).fetchone() or START
        record = Record._make((seq + 1, timestamp(datetime.now(UTC)), kind, *columns, ""))
        record = record._replace(hash=chain_hash(previous, record))
        self._connection.execute("INSERT INTO records VALUES (?,?,?,?,?,?,?,?,?,?,?)", record)
        if self._text_copy:
            _append_line(self._text_copy, text_line(record))
        return record

    def _latest(self, retry_key: str) -> Record | None:
        # The second condition lets SQLite use the partial index.
        query = "SELECT * FROM records WHERE retry_key = ? AND retry_key != '' ORDER BY seq DESC"
        row = self._connection.execute(f"{query} LIMIT 1", [retry_key]).fetchone()
        return row and Record._make(row)

    def _prepare(self) -> None:
        with self._transaction():
            create_if_blank(self._connection)
            check_format(self._connection, self.path)
        # Changing the journal mode does not wait for other connections by itself.
        deadline = time.monotonic() + LOCK_WAIT_SECONDS
        while True:
            try:
                self._connection.execute("PRAGMA journal_mode = WAL")
                break
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)
        self._connection.execute("PRAGMA synchronous = FULL")

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[None]:
        # The write lock comes first, so that two writers cannot chain onto the same record.
        self._connection.execute("BEGIN IMMEDIATE")
        with self._connection:
            yield


def read_records(path: str) -> Iterator[Record]:
    """Every record in order, without changing the log."""
    from fumehood.audit.reading import Snapshot

    with Snapshot(path) as log:
        yield from log.records()


def _forward(record: Record) -> None:
    """Hand a committed record to `logging`. A host that never imported it has no handler."""
    if "logging" not in sys.modules:
        return
    import logging

    logger = logging.getLogger("fumehood.audit")
    if logger.isEnabledFor(logging.INFO):
        fields = record._asdict()
        # The record is on disk already, so a handler's failure must not change the call's fate.
        with contextlib.suppress(Exception):
            logger.info("%s", json_line(fields), extra={"audit": fields})


def _append_line(path: str, line: str) -> None:
    descriptor = os.open(path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(line + "\n")
