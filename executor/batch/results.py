"""A batch's results, and the file from which a later run learns what is done."""

import contextlib
import json
import os
import sqlite3
import stat
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO

from fumehood.audit.syncing import set_lock
from fumehood.executor.batch.jobs import BatchJob, JobId
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.result import Result


@dataclass(frozen=True, kw_only=True)
class JobResult(Result):
    """How one job of a batch ended. It has every field of `Result` too."""

    # None for a line that is not a job, or that repeats an id.
    id: JobId | None = None
    # The job's place in the input, from 1.
    line: int = 0
    # The text of each file that `collect` matched.
    collected: dict[str, str] = field(default_factory=dict)
    # The host's name, or on Ray the node's id. None if no node answered.
    node: str | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON types."""
        return {"id": self.id, **super().to_dict()}


class Ledger:
    """The ids that the input has had, and what the output holds. On disk, so memory stays flat."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # A file with no name.
        self._lock = threading.Lock()
        self._execute("PRAGMA cache_size = -256")
        self._execute("CREATE TABLE names (kind, name, PRIMARY KEY (kind, name)) WITHOUT ROWID")

    def is_first(self, id: JobId) -> bool:
        return self._execute("INSERT OR IGNORE INTO names VALUES ('seen', ?)", json.dumps(id))

    def note_done(self, row: dict[str, Any]) -> None:
        name = _name(row["id"], row.get("line"))
        self._execute("INSERT OR IGNORE INTO names VALUES ('done', ?)", name)

    def is_done(self, job: BatchJob) -> bool:
        query = "SELECT 1 FROM names WHERE kind = 'done' AND name = ?"
        return self._execute(query, _name(job.id, job.line))

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _execute(self, query: str, *values: str) -> bool:
        """Whether it found or changed a row."""
        with self._lock:
            try:
                cursor = self._database.execute(query, values)
                return cursor.rowcount > 0 or cursor.fetchone() is not None
            except sqlite3.OperationalError as error:
                raise OSError(f"the list of ids cannot be kept in TMPDIR: {error}") from error


class Output(contextlib.ExitStack):
    """A file of results that grows by whole lines. One batch at a time may have it."""

    def __init__(self, path: str) -> None:
        super().__init__()
        self._path = path
        try:
            self._file = self.enter_context(open(path, "ab", 0))  # noqa: SIM115
        except OSError as error:
            raise ConfigurationError(
                f"{path}: cannot write results: {error.strerror}; choose another path"
            ) from None
        self._is_regular = stat.S_ISREG(os.fstat(self._file.fileno()).st_mode)
        if self._is_regular:
            try:
                set_lock(self._file.fileno(), held=True)
            except BlockingIOError:
                self.close()
                message = f"{path}: another batch is writing it; wait, or name another output"
                raise ConfigurationError(message) from None
            self.callback(os.fsync, self._file.fileno())

    def earlier_rows(self) -> Iterator[dict[str, Any]]:
        """Read them all before `write`: a last line that was torn is then taken away."""
        if not self._is_regular:
            return
        with open(self._path, "rb") as file:
            line, whole = b"\n", 0
            for line, row in _rows(file, self._path):  # noqa: B007
                whole = file.tell()
                yield row
            if file.tell() > whole:
                self._file.truncate(whole)
        if not line.endswith(b"\n"):
            self._write(b"\n")

    def write(self, result: JobResult) -> None:
        self._write(f"{result.to_json()}\n".encode())

    def _write(self, data: bytes) -> None:
        try:
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            advice = "the same command finishes the rest"
            raise OSError(error.errno, f"{self._path}: {error.strerror}; {advice}") from None


def results_in(path: str) -> Iterator[JobResult]:
    with open(path, "rb") as file:
        yield from (JobResult._from_dict(row) for _, row in _rows(file, path))


def _rows(file: BinaryIO, path: str) -> Iterator[tuple[bytes, dict[str, Any]]]:
    """Any other file is refused, so that a slip in naming the output loses nothing."""
    for number, line in enumerate(file, 1):
        try:
            row = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError):
            # A power failure can leave zeros in place of the last bytes.
            if not line.strip() or (line[:1] in b"{\0" and not line.endswith(b"\n")):
                continue
            row = None
        if not (isinstance(row, dict) and {"id", "status"} <= row.keys()):
            raise ConfigurationError(
                f"{path}, line {number}: this is not a batch's result, so the file is left as it "
                "is; remove that line, or name another output"
            )
        yield line, row


def _name(id: object, line: object) -> str:
    return f"line {line}" if id is None else json.dumps(id)
