"""Decides which jobs of a batch are still to run, and which rows of its output are outdated."""

import json
import sqlite3
import threading
from collections import Counter
from typing import Any

from fumehood.executor.batch.jobs import BatchJob, JobId

_TABLES = """
    PRAGMA cache_size = -256;
    CREATE TABLE seen (id PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE rows (number INTEGER PRIMARY KEY, name UNIQUE, sha256, status, is_current);
"""


class Ledger:
    """The input's ids and the output's earlier rows. They are on disk, so memory stays flat.

    A row is current until its job is seen with an edit, or a later row has its id. A rejection
    describes the input, so it is current only once this run has met the same fault again.
    """

    def __init__(self) -> None:
        self._database = sqlite3.connect("", check_same_thread=False)  # "" is a temporary file.
        self._database.executescript(_TABLES)
        self._lock = threading.Lock()
        self._rows = 0
        self._current: Counter[str] = Counter()
        # How many jobs run again because they were edited.
        self.edited = 0

    def add_row(self, row: dict[str, Any]) -> None:
        """Records a row of the earlier output. Call this for each row, in the file's order."""
        name, status = _name(row["id"], row["line"]), str(row["status"])
        with self._lock:
            self._take(name)
            self._insert(self._rows, name, row.get("job_sha256"), status, status != "rejected")
            self._rows += 1

    def is_first(self, id: JobId) -> bool:
        query = "INSERT OR IGNORE INTO seen VALUES (?)"
        with self._lock:
            return self._execute(query, json.dumps(id)).rowcount > 0

    def is_done(self, job: BatchJob) -> bool:
        """Whether the output has a row for this job as it is now. An older row becomes outdated."""
        name = _name(job.id, job.line)
        with self._lock:
            row = self._take(name)
            if not row:
                return False
            number, sha256, status = row
            # A row that was written before rows had a digest can be matched only by its id.
            matches_by_id = sha256 is None and status != "rejected" and not job.findings
            # A node rejected the job, and the cause, such as a missing template, may have gone.
            may_run_now = status == "rejected" and not job.findings
            if (sha256 == job.sha256() or matches_by_id) and not may_run_now:
                self._insert(number, name, sha256, status, is_current=True)
                return True
            self.edited += status != "rejected"
            return False

    def current(self) -> Counter[str]:
        """The earlier rows that are current, by status."""
        with self._lock:
            return +self._current

    def has_outdated(self) -> bool:
        return self.current().total() < self._rows

    def is_outdated(self, number: int) -> bool:
        query = "SELECT 1 FROM rows WHERE number = ? AND is_current"
        with self._lock:
            return number < self._rows and not self._execute(query, number).fetchone()

    def close(self) -> None:
        with self._lock:
            self._database.close()

    def _insert(
        self, number: int, name: str, sha256: object, status: str, is_current: bool
    ) -> None:
        query = "INSERT INTO rows VALUES (?, ?, ?, ?, ?)"
        self._execute(query, number, name, sha256, status, is_current)
        self._current[status] += is_current

    def _take(self, name: str) -> tuple[int, str | None, str] | None:
        """Removes the row of this name, and gives its number, digest and status."""
        query = "SELECT number, sha256, status, is_current FROM rows WHERE name = ?"
        row = self._execute(query, name).fetchone()
        if not row:
            return None
        number, sha256, status, is_current = row
        self._execute("DELETE FROM rows WHERE number = ?", number)
        self._current[status] -= is_current
        return number, sha256, status

    def _execute(self, query: str, *values: object) -> sqlite3.Cursor:
        try:
            return self._database.execute(query, values)
        except sqlite3.OperationalError as error:
            raise OSError(f"the list of ids cannot be kept in TMPDIR: {error}") from error


def _name(id: object, line: object) -> str:
    return f"line {line}" if id is None else json.dumps(id)
