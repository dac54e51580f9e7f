"""Appends records to the log. Only pruning removes any, and a pruning is itself recorded."""

import contextlib
import json
import os
import sqlite3
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any, NamedTuple

from fumehood.audit.connection import LogConnection, checkpoint, transaction
from fumehood.audit.database import open_private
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


class KeyTakenError(Exception):
    """Another call has begun under this idempotency key."""


class Entry(NamedTuple):
    """A record that has no place in the chain yet."""

    kind: Kind
    call_id: str
    session_id: str
    user: str
    tool: str
    status: str
    detail: Mapping[str, object]
    retry_key: str = ""
    # Without `sync`, it reaches the disk a moment after it is committed.
    sync: bool = True


def default_path() -> str:
    import platformdirs

    return os.path.join(platformdirs.user_state_dir("fumehood", appauthor=False), "audit.db")


class AuditLog:
    """Appends records, or raises AuditError. Threads and processes may share one file."""

    def __init__(self, path: str, text_copy: str | None = None) -> None:
        self._text_copy = text_copy
        self._connection = LogConnection(path)
        self._last_written = START

    def append(self, kind: Kind, *, cancel: threading.Event | None = None, **fields: Any) -> Record:
        """`fields` are those of `Entry`. The record is committed on return."""
        return self.append_all([Entry(kind, **fields)], cancel)[0]

    def append_all(
        self, entries: Sequence[Entry], cancel: threading.Event | None = None
    ) -> list[Record]:
        """Commits all or none, with one sync at most."""

        def write(database: sqlite3.Connection) -> list[Record]:
            with contextlib.ExitStack() as text_copy, transaction(database):
                records = self._insert(database, entries)
                if self._text_copy:
                    lines = os.linesep.join(map(text_line, records))
                    text_copy.enter_context(_text_copy_lines(self._text_copy, lines))
            self._last_written = Checkpoint(records[-1].seq, records[-1].hash)
            return records

        records = self._connection.use(write, cancel)
        self._connection.sync(at_once=any(entry.sync for entry in entries))
        for record in records:
            _forward(record)
        return records

    def remove_through(self, last: Checkpoint, *, user: str, older_than: str) -> int:
        """Replaces the records up to `last` with a pruning record. Returns how many it removed."""
        detail = {"origin": "host", "arguments": {"older_than": older_than}, "through": str(last)}
        entry = Entry("prune", os.urandom(8).hex(), "", user, "prune", "applied", detail)

        def swap(database: sqlite3.Connection) -> tuple[Record, int] | None:
            with transaction(database):
                find = "SELECT 1 FROM records WHERE seq = ? AND hash = ?"
                if not database.execute(find, last).fetchone():
                    return None  # Another pruning came first.
                [record] = self._insert(database, [entry])
                gone = database.execute("DELETE FROM records WHERE seq <= ?", [last.seq])
                return record, gone.rowcount

        swapped = self._connection.use(swap)
        if swapped is None:
            return 0
        record, removed = swapped
        self._connection.sync(at_once=True)
        _forward(record)
        return removed

    def erase_removed(self) -> None:
        """Empties the `-wal` file, which still holds the text of removed records."""
        self._connection.use(checkpoint)

    def latest(self, retry_key: str, cancel: threading.Event | None = None) -> Record | None:
        return self._connection.use(lambda database: _latest(database, retry_key), cancel)

    def sources(self, session_id: str, user: str) -> dict[str, str]:
        """The latest calls that brought untrusted text to a session, with their tools."""
        query = """SELECT call_id, tool, detail FROM records WHERE session_id = ? AND user = ?
            AND (instr(detail, '"tainted_by": ["') OR instr(detail, '"sources": {"')
                OR tool = 'distrust') ORDER BY seq DESC"""

        def find(database: sqlite3.Connection) -> dict[str, str]:
            names = [visible(session_id), visible(user)]
            with contextlib.closing(database.execute(query, names)) as rows:
                for call_id, tool, text in rows:
                    # The query also matches such words among a model's arguments.
                    detail = json.loads(text)
                    if tool == "distrust" and detail.get("origin") == "host":
                        return {call_id: tool}
                    ids = detail.get("tainted_by") or detail.get("sources")
                    if ids:
                        return {each: tool if each == call_id else "" for each in ids}
            return {}

        return self._connection.use(find)

    def close(self) -> None:
        """Closes the log. A later record opens it again."""
        self._connection.close()

    def _insert(self, database: sqlite3.Connection, entries: Sequence[Entry]) -> list[Record]:
        last = "SELECT CAST(seq AS INTEGER), hash FROM records ORDER BY seq DESC LIMIT 1"
        end = Checkpoint._make(database.execute(last).fetchone() or START)
        if end.seq < self._last_written.seq:  # The file was deleted, renamed or cut short.
            detail = {**entries[0].detail, "previous_log": str(self._last_written)}
            entries = [entries[0]._replace(detail=detail), *entries[1:]]
        now, records = timestamp(datetime.now(UTC)), []
        for entry in entries:
            key = entry.retry_key
            # The key is checked in the transaction, so only one of two callers can start.
            if key and entry.kind == "intent" and not frees_key(_latest(database, key)):
                raise KeyTakenError
            names = entry.call_id, entry.session_id, entry.user, entry.tool, entry.status
            fields = (
                end.seq + 1,
                now,
                entry.kind,
                *map(visible, names),
                json_line(entry.detail),
                key,
            )
            end = Checkpoint(end.seq + 1, chain_hash(end.hash, (*fields, "")))
            records.append(Record._make((*fields, end.hash)))
            database.execute("INSERT INTO records VALUES (?,?,?,?,?,?,?,?,?,?,?)", records[-1])
        return records


def _latest(database: sqlite3.Connection, retry_key: str) -> Record | None:
    # The second condition lets SQLite use the partial index.
    query = "SELECT * FROM records WHERE retry_key = ? AND retry_key != '' ORDER BY seq DESC"
    row = retry_key and database.execute(f"{query} LIMIT 1", [retry_key]).fetchone()
    return Record._make(row) if row else None


def _forward(record: Record) -> None:
    """Hands a committed record to `logging`. A host that never imported it has no handler."""
    if "logging" not in sys.modules:
        return
    import logging

    logger = logging.getLogger("fumehood.audit")
    if logger.isEnabledFor(logging.INFO):
        fields = record._asdict()
        # The record is committed already, so a handler's failure must not change the call's result.
        with contextlib.suppress(Exception):
            logger.info("%s", json_line(fields), extra={"audit": fields})


@contextlib.contextmanager
def _text_copy_lines(path: str, lines: str) -> Iterator[None]:
    """Appends lines to the text copy, and takes them back if their records are not committed."""
    with open(path, "ab", 0, opener=open_private) as file:
        start = file.tell()
        data = (lines + os.linesep).encode()
        try:
            if file.write(data) != len(data):
                raise OSError(f"{path} has no room for another line")
            yield
        except BaseException:
            if os.fstat(file.fileno()).st_size <= start + len(data):  # Nobody has added to it.
                file.truncate(start)
            raise
