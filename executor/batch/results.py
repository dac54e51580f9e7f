"""A batch's results, and the file that keeps them."""

import contextlib
import json
import os
import re
import shutil
import stat
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, BinaryIO, Self

from fumehood.audit.syncing import set_lock
from fumehood.executor.batch.jobs import JobId
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.result import Result

_ROW_KEYS = {"id", "call_id", "status", "line", "effects", "usage", "enforcement"}
# How `JobResult.to_json` begins: the id, which may be cut short, and then the next key.
_ROW_START, _AFTER_ID = b'{"id": ', b', "call_id": "'
_ID = re.compile(rb'"(?:[^"\\]|\\.?)*"?|n(?:u(?:ll?)?)?|-?\d*')


@dataclass(frozen=True, kw_only=True)
class JobResult(Result):
    """How one job of a batch ended. It has every field of `Result` too."""

    # None for a line that is not a job, or that repeats an id.
    id: JobId | None = None
    # The job's place in the input, from 1.
    line: int = 0
    # A digest of the job, by which a later run notices an edit.
    job_sha256: str | None = None
    # Each file that `collect` matched: its text or, if it is not UTF-8, its bytes in base64.
    collected: dict[str, str] = field(default_factory=dict)
    collected_base64: dict[str, str] = field(default_factory=dict)
    # The exact bytes of a stream that is not UTF-8. Its text then has U+FFFD in places.
    stdout_base64: str | None = None
    stderr_base64: str | None = None
    # The host's name, or on Ray the node's id. None if no node answered.
    node: str | None = None
    # The result of each of the job's cases, in their order. Its `id` is the case's.
    cases: list["JobResult"] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain JSON types."""
        own = Result.to_dict(replace(self, cases=[]) if self.cases else self)
        return {"id": self.id, **own, "cases": [each.to_dict() for each in self.cases]}

    @classmethod
    def _from_dict(cls, plain: Mapping[str, Any]) -> Self:
        cases = [cls._from_dict(each) for each in plain.get("cases", ())]
        return super()._from_dict({**plain, "cases": cases})


class ResultFile(contextlib.ExitStack):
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
        status = os.fstat(self._file.fileno())
        self._is_regular = stat.S_ISREG(status.st_mode)
        if self._is_regular:
            try:
                set_lock(self._file.fileno(), held=True)
                if not os.path.samestat(status, os.stat(path)):  # The other batch has replaced it.
                    raise BlockingIOError
            except BlockingIOError:
                self.close()
                message = f"{path}: another batch is writing it; wait, or name another output"
                raise ConfigurationError(message) from None
            self.callback(os.fsync, self._file.fileno())

    def earlier_rows(self) -> Iterator[dict[str, Any]]:
        """The rows in the file. Read them all before `write`, so that a torn last line is cut."""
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

    def finish_without(self, is_outdated: Callable[[int], bool]) -> None:
        """Removes rows by number, from 0. A copy replaces the file, so a crash loses nothing."""
        path = os.path.realpath(self._path)
        folder, name = os.path.split(path)
        try:
            descriptor, copy = tempfile.mkstemp(prefix=f".{name[:50]}-", dir=folder)
            with contextlib.ExitStack() as on_failure:
                on_failure.callback(os.unlink, copy)
                with open(descriptor, "wb") as new, open(path, "rb") as old:
                    for number, (line, _) in enumerate(_rows(old, path)):
                        if not is_outdated(number):
                            new.write(line)
                    new.flush()
                    os.fsync(descriptor)
                shutil.copymode(path, copy)
                if sys.platform == "win32":  # Windows cannot replace an open file.
                    self.close()
                os.replace(copy, path)
                on_failure.pop_all()
        except OSError as error:
            problem = f"outdated rows could not be removed: {error.strerror} in {folder}"
            raise OSError(error.errno, f"{name}: {problem}; run the same command again") from None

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
    """Each line with its row. Any other file is refused, so that a mistyped path loses nothing."""
    is_ours = False
    for number, line in enumerate(file, 1):
        try:
            row = json.loads(line.decode("utf-8-sig"))
        except (ValueError, RecursionError):
            if line.isspace() or _is_torn_row(line, after_a_row=is_ours):
                continue
            row = None
        is_ours = isinstance(row, dict) and row.keys() >= _ROW_KEYS
        if not is_ours:
            raise ConfigurationError(
                f"{path}, line {number}: this is not a batch's result, so the file is left as it "
                "is; remove that line, or name another output"
            )
        yield line, row


def _is_torn_row(line: bytes, *, after_a_row: bool) -> bool:
    """If no whole row shows that the file is ours, the line itself must show it."""
    text = line.partition(b"\0")[0]  # A power failure can leave zeros in place of some bytes.
    if line.endswith(b"\n") or not _ROW_START.startswith(text[: len(_ROW_START)]):
        return False
    id = _ID.match(text, len(_ROW_START))
    rest = text[id.end() :] if id else b""
    return after_a_row or (bool(text) and _AFTER_ID.startswith(rest[: len(_AFTER_ID)]))
