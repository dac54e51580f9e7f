"""Reads a batch's jobs. A bad job does not affect the others."""

import base64
import contextlib
import functools
import hashlib
import io
import itertools
import json
import re
from collections import Counter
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
_PATH = {"type": "string", "minLength": 1, "maxLength": 4000}
_FILE = {
    "type": ["string", "object"],
    "additionalProperties": False,
    "properties": {"text": _TEXT, "base64": _TEXT, "executable": {"type": "boolean"}},
}
_CASE: dict[str, Any] = {
    "type": "object",
    "required": ["id", "argv"],
    "additionalProperties": False,
    "properties": {
        "id": {"type": ["string", "integer"], "maxLength": 1000},
        "argv": {"type": "array", "items": _TEXT, "minItems": 1},
        "stdin": _TEXT,
        "timeout": {"type": "number", "exclusiveMinimum": 0, "maximum": 10**9},
    },
}
_SHAPE = _CASE | {
    "properties": {
        **_CASE["properties"],
        "files": {"type": "object", "additionalProperties": _FILE, "maxProperties": 10_000},
        "collect": {"type": "array", "items": _TEXT, "maxItems": 100},
        "env": {"type": "object", "additionalProperties": _TEXT, "maxProperties": 1000},
        "image": _PATH,
        "template": _PATH,
        "cases": {"type": "array", "items": _CASE, "maxItems": 10_000},
    },
}


class JobFile(NamedTuple):
    path: str
    content: str
    is_base64: bool = False
    is_executable: bool = False

    def data(self) -> bytes:
        """Raises ValueError."""
        if self.is_base64:  # The `base64` program breaks its output into lines.
            return base64.b64decode("".join(self.content.splitlines()), validate=True)
        return self.content.encode()


class Case(NamedTuple):
    """One command: a job's own, or one of its cases."""

    id: JobId | None
    argv: tuple[str, ...]
    stdin: str
    timeout: float | None


class BatchJob(NamedTuple):
    """One line of the input. The job runs only if it has no findings."""

    line: int
    # None if the line is not a job.
    id: JobId | None = None
    argv: tuple[str, ...] = ()
    files: tuple[JobFile, ...] = ()
    stdin: str = ""
    timeout: float | None = None
    collect: tuple[str, ...] = ()
    env: tuple[tuple[str, str], ...] = ()
    image: str | None = None
    template: str | None = None
    cases: tuple[Case, ...] = ()
    # Of what `template` and `image` name. They stand for those paths in the job's own digest.
    input_digests: tuple[str | None, ...] = ()
    findings: tuple[Finding, ...] = ()

    def sha256(self) -> str:
        """A digest that changes with any edit. A rejected job's digest covers its line number."""
        if self.findings:
            content: object = [self.line, [each.message for each in self.findings]]
        else:
            # Empty fields are left out, so that adding a field later changes no stored digest.
            fields = self._replace(line=0, id=None, image=None, template=None)._asdict()
            fields["files"] = [each if any(each[2:]) else each[:2] for each in self.files]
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
    fields = _without_nulls(fields)
    if isinstance(fields.get("cases"), list):
        fields["cases"] = [*map(_without_nulls, fields["cases"])]
    if isinstance(fields.get("files"), dict):
        fields["files"] = {path: _without_nulls(each) for path, each in fields["files"].items()}
    if findings := _schema().findings(fields) or [*_argv_findings(fields["argv"], "argv")]:
        return _unusable(number, *findings)
    files, collect = fields.get("files", {}), tuple(fields.get("collect", ()))
    faults = itertools.chain(_path_findings([*files], collect), _field_findings(fields))
    return BatchJob(
        number,
        **_case(fields)._asdict(),
        files=tuple(sorted(_file(path, value) for path, value in files.items())),
        collect=tuple(map(_plain, collect)),
        env=tuple(sorted(fields.get("env", {}).items())),
        image=fields.get("image"),
        template=fields.get("template"),
        cases=tuple(map(_case, fields.get("cases", ()))),
        findings=tuple(itertools.islice(faults, 20)),
    )


def _without_nulls(fields: Any) -> Any:
    """Tables write null where a row has no value."""
    if not isinstance(fields, dict):
        return fields
    return {name: each for name, each in fields.items() if each is not None}


def _case(fields: dict[str, Any]) -> Case:
    return Case(
        fields["id"] if isinstance(fields["id"], str) else int(fields["id"]),
        tuple(fields["argv"]),
        fields.get("stdin", ""),
        float(fields["timeout"]) if "timeout" in fields else None,
    )


def _file(path: str, value: str | dict[str, Any]) -> JobFile:
    parts = {"text": value} if isinstance(value, str) else value
    content = parts.get("base64", parts.get("text", ""))
    return JobFile(_plain(path), content, "base64" in parts, bool(parts.get("executable")))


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
        advice = "" if is_whole else "; write one JSON object per line, and no CSV or JSON array"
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


def _invalid(message: str) -> Finding:
    return Finding("schema", "invalid_job", message)


def _argv_findings(argv: list[Any], field: str) -> Iterator[Finding]:
    if not argv[0]:
        yield _invalid(f"{field}: the first word must name a program")
    if problem := next(filter(None, map(unfit_for_argv, argv)), None):
        yield _invalid(f"{field}: a word {problem}")


def _field_findings(fields: dict[str, Any]) -> Iterator[Finding]:
    for name, value in fields.get("env", {}).items():
        problem = unfit_for_argv(name + value) if name and "=" not in name else "is not a name"
        if problem:
            yield _invalid(f"env: {shorten(name, 100)!r} {problem}")
    for name in ("image", "template"):
        if problem := unfit_for_argv(fields.get(name, "")):
            yield _invalid(f"{name}: the path {problem}")
    for path, value in fields.get("files", {}).items():
        if isinstance(value, dict) and ("text" in value) == ("base64" in value):
            yield _invalid(f"files: {shorten(path, 100)!r} must have either text or base64")
        elif isinstance(value, dict):
            try:
                _file(path, value).data()
            except ValueError as error:
                yield _invalid(f"files: {shorten(path, 100)!r} is not base64: {error}")
    cases = fields.get("cases", ())
    for number, case in enumerate(cases):
        yield from _argv_findings(case["argv"], f"cases[{number}].argv")
    for id, count in Counter(case["id"] for case in cases).items():
        if count > 1:
            yield _invalid(f"cases: {count} have the id {shorten(json_line(id), 100)}")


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
