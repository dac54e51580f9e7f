"""Writes the log: records are appended, and leave only by a pruning that is itself recorded."""

import contextlib
import functools
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from fumehood.audit.connection import Connection, checkpoint, transaction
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

if TYPE_CHECKING:
    import logging

_INFO = 20
# One statement is its own transaction. Unless the chain ends with the given record, the new one's
# hash is null, which the table refuses.
_INSERT_IF_LAST = """INSERT INTO records VALUES (?,?,?,?,?,?,?,?,?,?,
    (SELECT CASE WHEN seq = ? AND hash = ? THEN ? END FROM records ORDER BY seq DESC LIMIT 1)
)"""


class KeyTakenError(Exception):
    """Another call has begun under this idempotency key."""


def default_path() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_state_dir("fumehood", appauthor=False), "audit.db")


class AuditLog:
    """Appends records, or raises AuditError. Threads and processes may share one file."""

    def __init__(self, path: str, text_copy: str | None = None) -> None:
        self._text_copy = text_copy
        self._connection = Connection(path)
        self._last_written = START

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
        cancel: threading.Event | None = None,
        sync: bool = True,
    ) -> Record:
        """The record is committed on return. Without `sync`, it reaches the disk a moment later."""
        columns = [*map(visible, (call_id, session_id, user, tool, status))]

        def write(database: sqlite3.Connection) -> Record:
            if not (retry_key or self._text_copy):
                record = _following(self._last_written, kind, columns, json_line(detail), "")
                try:
                    database.execute(
                        _INSERT_IF_LAST, (*record[:-1], *self._last_written, record.hash)
                    )
                    return self._written(record)
                except sqlite3.IntegrityError:
                    pass  # Another writer has been here, so the chain's end must be read.
            with contextlib.ExitStack() as text_copy, transaction(database):
                # In the transaction, so that of two callers with one key only one can start.
                if retry_key and kind == "intent" and not frees_key(_latest(database, retry_key)):
                    raise KeyTakenError
                record = self._insert(database, kind, columns, detail, retry_key)
                if self._text_copy:
                    text_copy.enter_context(_line(self._text_copy, text_line(record)))
            return self._written(record)

        record = self._connection.use(write, cancel)
        self._connection.sync(at_once=sync)
        return _forwarded(record)

    def remove_through(self, last: Checkpoint, *, user: str, older_than: str) -> int:
        """Swap the records up to `last` for one that says so. Returns how many went."""
        detail = {"origin": "host", "arguments": {"older_than": older_than}, "through": str(last)}
        columns = [os.urandom(8).hex(), "", visible(user), "prune", "applied"]

        def swap(database: sqlite3.Connection) -> tuple[Record, int] | None:
            with transaction(database):
                find = "SELECT 1 FROM records WHERE seq = ? AND hash = ?"
                if not database.execute(find, last).fetchone():
                    return None  # Another pruning came first.
                record = self._insert(database, "prune", columns, detail, "")
                gone = database.execute("DELETE FROM records WHERE seq <= ?", [last.seq])
                return record, gone.rowcount

        if swapped := self._connection.use(swap):
            self._connection.sync(at_once=True)
            _forwarded(swapped[0])
        return swapped[1] if swapped else 0

    def erase_removed(self) -> None:
        """The text of removed records is in the `-wal` file until this empties it."""
        self._connection.use(checkpoint)

    def latest(self, retry_key: str, cancel: threading.Event | None = None) -> Record | None:
        return self._connection.use(lambda database: _latest(database, retry_key), cancel)

    def close(self) -> None:
        """A later record opens it again."""
        self._connection.close()

    def _insert(
        self,
        database: sqlite3.Connection,
        kind: Kind,
        columns: list[str],
        detail: Mapping[str, object],
        retry_key: str,
    ) -> Record:
        last = "SELECT CAST(seq AS INTEGER), hash FROM records ORDER BY seq DESC LIMIT 1"
        end = Checkpoint._make(database.execute(last).fetchone() or START)
        if end.seq < self._last_written.seq:  # The file was deleted, renamed or cut short.
            detail = {**detail, "previous_log": str(self._last_written)}
        record = _following(end, kind, columns, json_line(detail), retry_key)
        database.execute("INSERT INTO records VALUES (?,?,?,?,?,?,?,?,?,?,?)", record)
        return record

    def _written(self, record: Record) -> Record:
        self._last_written = Checkpoint(record.seq, record.hash)
        return record


def _following(end: Checkpoint, kind: Kind, columns: list[str], detail: str, key: str) -> Record:
    fields = (end.seq + 1, timestamp(datetime.now(UTC)), kind, *columns, detail, key)
    return Record._make((*fields, chain_hash(end.hash, (*fields, ""))))


def _latest(database: sqlite3.Connection, retry_key: str) -> Record | None:
    # The second condition lets SQLite use the partial index.
    query = "SELECT * FROM records WHERE retry_key = ? AND retry_key != '' ORDER BY seq DESC"
    row = retry_key and database.execute(f"{query} LIMIT 1", [retry_key]).fetchone()
    return Record._make(row) if row else None


def _forwarded(record: Record) -> Record:
    """Hand a committed record to `logging`. A host that never imported it has no handler."""
    if "logging" in sys.modules and (logger := _logger()).isEnabledFor(_INFO):
        fields = record._asdict()
        # The record is committed already, so a handler's failure must not change the call's result.
        with contextlib.suppress(Exception):
            logger.info("%s", json_line(fields), extra={"audit": fields})
    return record


@functools.cache
def _logger() -> "logging.Logger":
    import logging

    return logging.getLogger("fumehood.audit")


@contextlib.contextmanager
def _line(path: str, line: str) -> Iterator[None]:
    """Appends a line to the text copy, and takes it back if its record is not committed."""
    with open(path, "ab", 0, opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        start, data = file.tell(), (line + os.linesep).encode()
        try:
            if file.write(data) != len(data):
                raise OSError(f"{path} has no room for another line")
            yield
        except BaseException:
            if os.fstat(file.fileno()).st_size <= start + len(data):  # Nobody has added to it.
                file.truncate(start)
            raise
