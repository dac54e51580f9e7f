"""Streams calls as text, JSON, JSON Lines or CSV. A model's words stay data in each format."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator

from fumehood.audit.database import AuditError, database_files, open_private
from fumehood.audit.records import Call, entries, reason
from fumehood.audit.selection import stopping_layer
from fumehood.audit.text import json_line, visible

# The record that ends a wrapped program's session, with its summary and its diff.
WRAP_SUMMARY = "wrap_summary"
_PLAIN_NAME = re.compile(r"[\w.-]+", re.ASCII)
_FORMULA = r"[\s\"]*[=+\-@＝＋－＠]"
_STARTS_FORMULA = re.compile(_FORMULA)
# Where a spreadsheet splits at semicolons, one inside a quoted cell can start a new cell.
_SEMICOLON_BEFORE_FORMULA = re.compile(f";(?={_FORMULA})")
_CSV_COLUMNS = (
    *("time", "call_id", "session_id", "user", "tool", "arguments"),
    *("status", "layer", "reason", "workspace", "effects", "denials", "records"),
)


def tool_name(call: Call) -> str:
    """The name, quoted unless it is one plain word, so that it cannot imitate later fields."""
    name: str = call["tool"]
    return name if _PLAIN_NAME.fullmatch(name) else json_line(name)


def arguments_text(call: Call) -> str:
    """The arguments, or the text of a proposal that could not be read."""
    return json_line(call.get("raw", call.get("arguments")))


def full_reason(call: Call) -> str:
    findings = entries(call, "findings")
    return f"{reason(call)}: {findings[0].get('message')}" if findings else reason(call)


def write_out(pieces: Iterable[str], output: str | None, log: str) -> None:
    if output is None or output == "-":
        sys.stdout.writelines(pieces)
        return
    if any(_same_file(output, own) for own in database_files(os.path.realpath(log))):
        raise AuditError(f"{output}: this is the audit log itself; write to another file")
    try:
        with open(output, "w", encoding="utf-8", newline="", opener=open_private) as file:
            file.writelines(pieces)
    except OSError as error:
        raise AuditError(
            f"{output}: cannot write: {error.strerror}; choose another path"
        ) from error


def _same_file(one: str, other: str) -> bool:
    try:
        return os.path.samefile(one, other)
    except OSError:
        return os.path.realpath(one) == other


def _text(calls: Iterable[Call]) -> Iterator[str]:
    for call in calls:
        fields = (call["time"], tool_name(call), arguments_text(call), call["status"])
        yield "\t".join(map(visible, (*fields, full_reason(call)))) + "\n"


def _json_lines(calls: Iterable[Call]) -> Iterator[str]:
    return (json_line(call) + "\n" for call in calls)


def _json(calls: Iterable[Call]) -> Iterator[str]:
    yield "["
    for index, call in enumerate(calls):
        yield f"{',' if index else ''}\n{json_line(call)}"
    yield "\n]\n"


def _csv(calls: Iterable[Call]) -> Iterator[str]:
    yield ",".join(_CSV_COLUMNS) + "\n"
    for call in calls:
        row = {
            **call,
            "arguments": arguments_text(call),
            "layer": stopping_layer(call),
            "reason": full_reason(call),
        }
        yield ",".join(spreadsheet_cell(row.get(name)) for name in _CSV_COLUMNS) + "\n"


def spreadsheet_cell(value: object) -> str:
    """The value quoted for CSV, so that a spreadsheet never reads it as a formula."""
    if value is None:
        return ""
    text = visible(value) if isinstance(value, str) else json_line(value)
    text = _SEMICOLON_BEFORE_FORMULA.sub(r"\\u003b", text)
    guard = "'" if _STARTS_FORMULA.match(text) else ""
    return '"' + guard + text.replace('"', '""') + '"'


FORMATS: dict[str, Callable[[Iterable[Call]], Iterator[str]]] = {
    "text": _text,
    "json": _json,
    "jsonl": _json_lines,
    "csv": _csv,
}
