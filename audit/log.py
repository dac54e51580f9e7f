"""The log on disk: one SQLite table, only ever appended to."""

import contextlib
import os
import sqlite3
import threading
import time
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from pathlib import Path

from fumehood.audit.records import (
    FIRST_LINK,
    FORMAT_VERSION,
    Kind,
    Record,
    chain_hash,
    frees_key,
    text_line,
)
from fumehood.audit.text import json_line, visible

_APPLICATION_ID = int.from_bytes(b"fume")
_LOCK_WAIT_SECONDS = 30
_SCHEMA = (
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
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)


class AuditError(Exception):
    """The log cannot be read or written. The message names the file and the cause."""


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
        with _reported(path):
            os.makedirs(os.path.dirname(path), mode=0o700, exist_ok=True)
            # Created here, because SQLite would let other users read it. An existing database is
            # not opened: closing any descriptor drops the locks that this process holds on it.
            with contextlib.suppress(FileExistsError):
                os.close(os.open(path, os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            self._connection = sqlite3.connect(
                path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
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
        with self._lock, _reported(self.path), self._transaction():
            # Within the transaction, so that of two callers with one key only one can start.
            if kind == "intent" and retry_key and not frees_key(self._latest(retry_key)):
                raise KeyTakenError
            last = "SELECT seq, hash FROM records ORDER BY seq DESC LIMIT 1"
            seq, previous = self._connection.execute(last).fetchone() or (0, FIRST_LINK)
            now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
            record = Record._make((seq + 1, now, kind, *columns, ""))
            record = record._replace(hash=chain_hash(previous, record))
            self._connection.execute("INSERT INTO records VALUES (?,?,?,?,?,?,?,?,?,?,?)", record)
            if self._text_copy:
                _append_line(self._text_copy, text_line(record))
        return record

    def latest(self, retry_key: str) -> Record | None:
        with self._lock, _reported(self.path):
            return self._latest(retry_key)

    def close(self) -> None:
        with self._lock:
            self._connection.close()

    def _latest(self, retry_key: str) -> Record | None:
        # The second condition lets SQLite use the partial index.
        query = "SELECT * FROM records WHERE retry_key = ? AND retry_key != '' ORDER BY seq DESC"
        row = self._connection.execute(f"{query} LIMIT 1", [retry_key]).fetchone()
        return row and Record._make(row)

    def _prepare(self) -> None:
        with self._transaction():
            if _is_blank(self._connection):
                for statement in _SCHEMA:
                    self._connection.execute(statement)
            _check_format(self._connection, self.path)
        # Changing the journal mode does not wait for other connections by itself.
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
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
    if not os.path.isfile(path):
        raise AuditError(f"{path}: there is no audit log here")
    location = Path(path).absolute().as_uri() + "?mode=ro"
    with _reported(path), contextlib.closing(sqlite3.connect(location, uri=True)) as connection:
        _check_format(connection, path)
        yield from map(Record._make, connection.execute("SELECT * FROM records ORDER BY seq"))


def _is_blank(connection: sqlite3.Connection) -> bool:
    return connection.execute("SELECT 1 FROM sqlite_master").fetchone() is None


def _check_format(connection: sqlite3.Connection, path: str) -> None:
    if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
        raise AuditError(f"{path}: this is not a fumehood audit log")
    version = connection.execute("PRAGMA user_version").fetchone()[0]
    if version != FORMAT_VERSION:
        raise AuditError(
            f"{path}: the log has format {version} and this fumehood reads format "
            f"{FORMAT_VERSION}; upgrade fumehood"
        )


def _append_line(path: str, line: str) -> None:
    descriptor = os.open(path, os.O_CREAT | os.O_APPEND | os.O_WRONLY, 0o600)
    with open(descriptor, "w", encoding="utf-8") as file:
        file.write(line + "\n")


@contextlib.contextmanager
def _reported(path: str) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        raise AuditError(f"{path}: cannot use the audit log: {error}") from error
