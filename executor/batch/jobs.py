"""Reads a batch's jobs. A bad job does not affect the others."""

import contextlib
import functools
import hashlib
import io
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO, NamedTuple

from fumehood.audit.text import json_line, shorten
from fumehood.executor.formats.files import bounded_lines
from fumehood.executor.formats.strict_json import JsonError, decode_at, parse_json, plain_copy
from fumehood.executor.result import Finding
from fumehood.executor.tools.schema import Schema
from fumehood.executor.tools.templates import unfit_for_argv
from fumehood.workspace.paths.location import malformed
from fumehood.workspace.paths.patterns import matcher

JobId = str | int
_BEFORE_NAME, _BEFORE_VALUE = re.compile(r"\s*[{,]\s*"), re.compile(r"\s*:\s*")
_TEXT = {"type": "string"}
_SHAPE = {
    "type": "object",
    "required": ["id", "argv"],
    "additionalProperties": False,
    "properties": {
        "id": {"type": ["string", "integer"], "maxLength": 1000},
        "argv": {"type": "array", "items": _TEXT, "minItems": 1},
        "files": {"type": "object", "additionalProperties": _TEXT, "maxProperties": 10_000},
        "stdin": _TEXT,
        "timeout": {"type": "number", "exclusiveMinimum": 0, "maximum": 10**9},
        "collect": {"type": "array", "items": _TEXT, "maxItems": 100},
    },
}


class BatchJob(NamedTuple):
    """One line of the input. The job runs only if it has no findings."""

    line: int
    # None if the line is not a job.
    id: JobId | None = None
    argv: tuple[str, ...] = ()
    files: tuple[tuple[str, str], ...] = ()
    stdin: str = ""
    timeout: float | None = None
    collect: tuple[str, ...] = ()
    findings: tuple[Finding, ...] = ()

    def sha256(self) -> str:
        """A digest that changes with any edit. A rejected job's digest covers its line number."""
        if self.findings:
            content: object = [self.line, [each.message for each in self.findings]]
        else:
            # Empty fields are left out, so that adding a field later changes no stored digest.
            fields = self._replace(line=0, id=None)._asdict()
            content = {name: value for name, value in fields.items() if value}
        return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()

    def repeated(self) -> "BatchJob":
        message = f"an earlier job has the id {shorten(json_line(self.id), 100)}; give each its own"
        return _unusable(self.line, Finding("proposal", "repeated_id", message))


def jobs_in(file: BinaryIO, name: str) -> Iterator[BatchJob]:
    """Reads one job from each line, and closes the file at its end."""
    with io.TextIOWrapper(file, encoding="utf-8", errors="surrogateescape") as text:
        for number, line in enumerate(bounded_lines(text, name), 1):
            # Files that were concatenated have a byte-order mark where each one starts.
            line = line.removeprefix("\ufeff")
            if line.strip():
                yield _from_text(number, line)


def job_from(number: int, value: object) -> BatchJob:
    try:
        fields = plain_copy(value)
    except JsonError as error:
        id = value.get("id") if error.code == "too_large" and isinstance(value, dict) else None
        return _unusable(number, Finding("proposal", error.code, str(error)), id=_as_id(id))
    if not isinstance(fields, dict):
        message = "a job is one JSON object with an id and an argv, on a line of its own"
        return _unusable(number, Finding("proposal", "invalid_job", message))
    # Tables write null where a row has no value.
    fields = {name: each for name, each in fields.items() if each is not None}
    if findings := _schema().findings(fields) or [*_argv_findings(fields["argv"])]:
        return _unusable(number, *findings)
    files, collect = fields.get("files", {}), tuple(fields.get("collect", ()))
    return BatchJob(
        number,
        fields["id"] if isinstance(fields["id"], str) else int(fields["id"]),
        tuple(fields["argv"]),
        tuple(sorted((_plain(path), text) for path, text in files.items())),
        fields.get("stdin", ""),
        float(fields["timeout"]) if "timeout" in fields else None,
        tuple(map(_plain, collect)),
        tuple(itertools.islice(_path_findings([*files], collect), 20)),
    )


def _from_text(number: int, line: str) -> BatchJob:
    try:
        line.encode()
        return job_from(number, parse_json(line.rstrip("\n")))
    except UnicodeEncodeError:
        finding = Finding("proposal", "invalid_encoding", "not UTF-8; save the file as UTF-8")
    except JsonError as error:
        if error.code == "too_large":
            return _unusable(number, Finding("proposal", error.code, str(error)), id=_id_in(line))
        is_whole = line.lstrip().startswith("{") and not error.unfinished
        advice = "" if is_whole else "; write one JSON object a line, and no CSV or JSON array"
        finding = Finding("proposal", error.code, f"{error}{advice}")
    return _unusable(number, finding)


def _id_in(line: str) -> JobId | None:
    """The id in an oversized line. The line may be cut off, so it is read field by field."""
    position = 0
    with contextlib.suppress(JsonError):
        while before := _BEFORE_NAME.match(line, position):
            name, position = decode_at(line, before.end())
            colon = _BEFORE_VALUE.match(line, position)
            if not colon:
                break
            value, position = decode_at(line, colon.end())
            if name == "id":
                return _as_id(value)
    return None


def _as_id(value: object) -> JobId | None:
    try:
        id = plain_copy(value)
    except JsonError:
        return None
    if _schema().findings({"id": id, "argv": ["true"]}):
        return None
    return id if isinstance(id, str) else int(id)


def _unusable(number: int, *findings: Finding, id: JobId | None = None) -> BatchJob:
    placed = (Finding(each.layer, each.code, f"line {number}: {each.message}") for each in findings)
    return BatchJob(number, id, findings=tuple(placed))


@functools.cache
def _schema() -> Schema:
    return Schema(_SHAPE)


def _argv_findings(argv: list[Any]) -> Iterator[Finding]:
    if not argv[0]:
        yield Finding("schema", "invalid_job", "argv: the first word must name a program")
    if problem := next(filter(None, map(unfit_for_argv, argv)), None):
        yield Finding("schema", "invalid_job", f"argv: a word {problem}")


def _path_findings(files: list[str], collect: tuple[str, ...]) -> Iterator[Finding]:
    for field, path in (*(("files", each) for each in files), *(("collect", e) for e in collect)):
        shown = f"{field}: {shorten(path, 100)!r}"
        if path.startswith("/") or ".." in path.split("/"):
            yield Finding("path", "path_traversal", f"{shown} must be relative, and have no `..`")
        elif problem := malformed(_plain(path)) or (field == "collect" and _glob_problem(path)):
            yield Finding("path", "invalid_path", f"{shown} {problem}")
    # In this order, whatever repeats a path or lies beneath it comes directly after it.
    ordered = sorted((f"{_plain(path)}/", path) for path in files)
    for (start, path), (following, _) in itertools.pairwise([*ordered, ("", "")]):
        if following.startswith(start) or path.endswith("/"):
            message = f"files: {shorten(path, 100)!r} is a folder, or is named twice"
            yield Finding("path", "invalid_path", message)


def _glob_problem(pattern: str) -> str | None:
    try:
        matcher(f"/{_plain(pattern)}")
    except ValueError:
        return "is not a glob that could match a file"
    return None


def _plain(path: str) -> str:
    return "/".join(name for name in path.split("/") if name not in ("", "."))
