"""Reads a log without changing it, and without trusting what its columns hold."""

import functools
import os
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Self

from fumehood.audit.chain import ChainState, check_chain
from fumehood.audit.database import LAYOUT, AuditError, as_audit_error, check_format, when_free
from fumehood.audit.records import START, Call, Checkpoint, Record, calls
from fumehood.audit.selection import Selection
from fumehood.audit.text import visible

_SELECT = f"SELECT {', '.join(Record._fields)} FROM records"
_TYPES = [int] + [str] * (len(Record._fields) - 1)


class LogReader:
    """A snapshot of the log, so that the records that are verified are the ones that are read."""

    def __init__(self, path: str) -> None:
        if not os.path.isfile(path):
            raise AuditError(
                f"{path}: there is no audit log here; "
                "make a call first, or name the log with --audit"
            )
        self.path = path
        with as_audit_error(path):
            try:
                self._connection = when_free(lambda: _connect(path, "mode=ro"))
            except sqlite3.OperationalError as error:
                # In a read-only folder SQLite cannot make its lock files. If no writer left any,
                # the database file is complete by itself.
                refused = error.sqlite_errorname.startswith(("SQLITE_CANTOPEN", "SQLITE_READONLY"))
                real = os.path.realpath(path)
                if not refused or any(os.path.exists(real + end) for end in ("-wal", "-journal")):
                    raise
                self._connection = _connect(path, "immutable=1")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def records(self) -> Iterator[Record]:
        return self._query("ORDER BY seq")

    def record(self, number: int) -> Record | None:
        return next(iter([*self._query("WHERE seq = ?", [number])]), None)

    def calls(self, selection: Selection) -> Iterator[Call]:
        # SQL filters only by the columns that all the records of a call share.
        conditions = {
            "session_id = ?": selection.session,
            "user = ?": selection.user,
            "tool = ?": selection.tool,
            "seq >= (SELECT min(seq) FROM records WHERE time >= ?)": selection.since,
        }
        given = {test: visible(value) for test, value in conditions.items() if value is not None}
        where = " AND ".join(given) or "1"
        return selection.calls(self._query(f"WHERE {where} ORDER BY seq", [*given.values()]))

    def calls_from(self, numbers: Sequence[int]) -> Iterator[Call]:
        return calls(record for seq in numbers for record in self._query("WHERE seq = ?", [seq]))

    def head(self) -> Checkpoint:
        for last in self._query("ORDER BY seq DESC LIMIT 1"):
            try:
                return Checkpoint.parse(f"{last.seq}:{last.hash}")
            except ValueError:
                raise AuditError(f"{self.path}: the last record is damaged") from None
        return START

    def verify(self, kept: Checkpoint | None = None) -> ChainState:
        state = check_chain(self.records(), kept)
        return state if state.problem else state._replace(problem=self._structural_problem())

    def _structural_problem(self) -> str | None:
        """A trigger could swallow new records, and a doctored index could hide old ones."""
        with as_audit_error(self.path):
            found = self._connection.execute("SELECT type, sql FROM sqlite_master").fetchall()
            if any(kind == "trigger" for kind, _ in found):
                return "a trigger was added to the database"
            if not {_words(sql) for _, sql in found} >= set(map(_words, LAYOUT)):
                return "the database's table or indexes were altered"
            (finding,) = self._connection.execute("PRAGMA integrity_check(1)").fetchone()
        return None if finding == "ok" else f"the database is damaged: {finding}"

    def _query(self, clauses: str, values: Sequence[object] = ()) -> Iterator[Record]:
        with as_audit_error(self.path):
            yield from map(_record, self._connection.execute(f"{_SELECT} {clauses}", values))


def read_records(path: str) -> Iterator[Record]:
    with LogReader(path) as log:
        yield from log.records()


def verify_file(path: str, kept: Checkpoint | None = None) -> ChainState:
    """A log that is gone or unreadable is not intact either."""
    try:
        with LogReader(path) as log:
            return log.verify(kept)
    except AuditError as error:
        return ChainState(problem=str(error))


def _connect(path: str, option: str) -> sqlite3.Connection:
    # The URI has an empty authority, which is the only way to give SQLite a Windows share.
    address = Path(path).absolute().as_uri().removeprefix("file://")
    location = f"file://{address if address.startswith('/') else '//' + address}?{option}"
    connection = sqlite3.connect(location, timeout=0, isolation_level=None, uri=True)
    try:
        connection.text_factory = functools.partial(str, encoding="utf-8", errors="surrogateescape")
        connection.execute("PRAGMA trusted_schema = OFF")
        connection.execute("BEGIN")
        check_format(connection, path)
        # A view in the table's place could yield rows for ever.
        table = "SELECT 1 FROM sqlite_master WHERE name = 'records' AND sql LIKE 'CREATE TABLE %'"
        if not connection.execute(table).fetchone():
            raise AuditError(f"{path}: the table of records is gone")
    except BaseException:
        connection.close()
        raise
    return connection


def _record(row: tuple[Any, ...]) -> Record:
    if list(map(type, row)) == _TYPES:
        return Record._make(row)
    # No real record has the number 0 or a lone surrogate, so these substitutes cannot verify.
    texts = (value if isinstance(value, str) else f"\udcff{value!r}" for value in row[1:])
    return Record._make((row[0] if isinstance(row[0], int) else 0, *texts))


def _words(sql: object) -> tuple[str, ...]:
    return tuple(str(sql).split())
