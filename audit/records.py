"""What a record is, and how records chain. docs/audit-log.md is the format's specification."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from fumehood.audit.text import json_line, shorten, visible

FORMAT_VERSION = 1
FIRST_LINK = "0" * 64

Kind = Literal["intent", "outcome", "rejection", "replay", "change"]


class Record(NamedTuple):
    seq: int
    time: str
    kind: str
    call_id: str
    session_id: str
    user: str
    tool: str
    status: str
    detail: str  # A JSON object.
    retry_key: str  # The digest of an idempotency key, or empty.
    hash: str


def chain_hash(previous: str, record: Record) -> str:
    """Covers the hash before and every other column. Each field is prefixed with its length."""
    digest = hashlib.sha256()
    for field in (FORMAT_VERSION, previous, *record[:-1]):
        encoded = str(field).encode()
        digest.update(b"%d:%s" % (len(encoded), encoded))
    return digest.hexdigest()


def first_broken(records: Iterable[Record]) -> int | None:
    """The number of the first record that does not follow from the one before it."""
    previous = FIRST_LINK
    for record in records:
        if record.hash != chain_hash(previous, record):
            return record.seq
        previous = record.hash
    return None


def frees_key(latest: Record | None) -> bool:
    """Whether a call may start under an idempotency key: no earlier one ever ran under it."""
    return latest is None or latest.status == "sandbox_error"


def calls(records: Iterable[Record]) -> Iterator[dict[str, Any]]:
    """Each call once, intent and outcome joined, in the order in which the calls ended.

    A call without an outcome comes last: it is still running, or its supervisor died.
    """
    unfinished: dict[str, dict[str, Any]] = {}
    for record in records:
        call = unfinished.pop(record.call_id, None) or {
            "time": record.time,
            "call_id": record.call_id,
            "session_id": record.session_id,
            "user": record.user,
            "tool": record.tool,
            "records": [],
        }
        call.update(json.loads(record.detail), status=record.status)
        call["records"].append(record.seq)
        if record.kind == "intent":
            unfinished[record.call_id] = {**call, "status": "interrupted"}
        else:
            yield call
    yield from unfinished.values()


def reason(call: dict[str, Any]) -> str:
    """Why a call was not executed, in a few words."""
    if findings := call.get("findings"):
        return ", ".join(f"{finding['layer']}/{finding['code']}" for finding in findings)
    return str(call.get("error") or "")


def text_line(record: Record) -> str:
    """One record as one line, for the text copy."""
    detail = json.loads(record.detail)
    arguments = json_line(detail["arguments"]) if "arguments" in detail else ""
    parts = (record.time, record.call_id, json_line(record.tool), record.status, arguments)
    return visible(" ".join(filter(None, (*parts, shorten(reason(detail), 500)))))
