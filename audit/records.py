"""What a record is, and how records chain. docs/reference/log.md specifies it."""

import hashlib
import json
import math
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, Literal, NamedTuple

from fumehood.audit.text import json_line, shorten, visible

FORMAT_VERSION = 1
FIRST_LINK = "0" * 64

Kind = Literal["intent", "outcome", "rejection", "replay", "change", "prune"]
# A call's records, joined. After tampering, any field from `detail` can have any JSON type.
Call = dict[str, Any]

# This depth is far more than we write, and far less than Python can encode again.
_DEEPEST_DETAIL = 300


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


class Checkpoint(NamedTuple):
    """A record's number and hash, which together vouch for the chain up to it."""

    seq: int
    hash: str

    def __str__(self) -> str:
        return f"{self.seq}:{self.hash}"

    @classmethod
    def parse(cls, token: str) -> "Checkpoint":
        found = re.fullmatch(r"([0-9]{1,19}):([0-9a-f]{64})", token.strip())
        if not found:
            raise ValueError(f"{token!r} is not a checkpoint from `fumehood audit head`")
        return cls(int(found[1]), found[2])


START = Checkpoint(0, FIRST_LINK)


def timestamp(moment: datetime) -> str:
    """The time in a form of fixed width, so that times compare as text."""
    return moment.astimezone(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def chain_hash(previous: str, record: tuple[object, ...]) -> str:
    """Hashes the previous hash and all columns but the last, each prefixed with its length."""
    fields = map(str.encode, map(str, (FORMAT_VERSION, previous, *record[:-1])))
    return hashlib.sha256(b"".join([b"%d:%s" % (len(each), each) for each in fields])).hexdigest()


def frees_key(latest: Record | None) -> bool:
    """Whether a call may start under an idempotency key: no earlier one ever ran under it."""
    return latest is None or latest.status == "sandbox_error"


def detail_of(record: Record) -> dict[str, Any]:
    """A detail that is not a printable JSON object is returned as text, under `damaged`."""
    try:
        detail = _DECODER.decode(record.detail)
    except (ValueError, RecursionError):
        detail = None
    brackets = record.detail.count("[") + record.detail.count("{")
    if isinstance(detail, dict) and (brackets < _DEEPEST_DETAIL or _is_shallow(detail)):
        return detail
    return {"damaged": record.detail}


def calls(records: Iterable[Record]) -> Iterator[Call]:
    """Each call once, intent and outcome joined, in the order in which the calls ended.

    A call without an outcome comes last: it is still running, or its supervisor died.
    """
    unfinished: dict[str, Call] = {}
    for record in records:
        begun = unfinished.pop(record.call_id, {})
        # Only tampering puts another kind of record after an intent. Both are shown.
        if begun and record.kind not in ("outcome", "change"):
            yield begun
            begun = {}
        is_intent = record.kind == "intent"
        columns = {
            "time": begun.get("time", record.time),
            "ended": None if is_intent else record.time,
            "call_id": record.call_id,
            "session_id": record.session_id,
            "user": record.user,
            "tool": record.tool,
            "status": "interrupted" if is_intent else record.status,
            "records": [*begun.get("records", ()), record.seq],
        }
        # The columns come first in the call, and no detail overrides them.
        call = {**columns, **begun, **detail_of(record), **columns}
        if is_intent:
            unfinished[record.call_id] = call
        else:
            yield call
    yield from unfinished.values()


def entries(call: Call, name: str) -> list[dict[str, Any]]:
    """The objects in a list such as `findings` or `effects`."""
    listed = call.get(name)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []


def members(call: Call, name: str) -> dict[str, Any]:
    """The members of an object such as `arguments`, or none if the field is no object."""
    value = call.get(name)
    return value if isinstance(value, dict) else {}


def strings(holder: dict[str, Any], name: str) -> list[str]:
    """The strings in a list such as `tainted_by`."""
    listed = holder.get(name)
    return [each for each in listed if isinstance(each, str)] if isinstance(listed, list) else []


def is_directory_only(call: Call) -> bool:
    return members(call, "enforcement").get("level") == "directory-only"


def reason(call: Call) -> str:
    """What a call's status does not say, in a few words. Every view of the log prints it.

    The lack of a sandbox comes first, so that shortening never cuts it off.
    """
    isolation = "directory-only" if is_directory_only(call) else ""
    return "; ".join(filter(None, (isolation, cause(call))))


def cause(call: Call) -> str:
    """Why a call was not executed, or that it was a dry run."""
    if "damaged" in call:
        return "the record is damaged"
    if call.get("tool") == "background" and call.get("status") == "applied":
        changed = len(entries(call, "effects"))
        rows = entries(call, "connections")
        refused = sum(not each.get("allowed") for each in rows)
        return f"between calls: {changed} files changed, {len(rows)} connections, {refused} refused"
    if findings := entries(call, "findings"):
        return ", ".join(f"{each.get('layer')}/{each.get('code')}" for each in findings)
    if call.get("status") == "interrupted":
        return "no outcome is on record"
    if error := call.get("error"):
        return str(error)
    if limit := call.get("limit"):
        return f"{limit} limit"
    if exit_code := call.get("exit_code"):
        return f"exit status {exit_code}"
    return "dry run" if call.get("dry_run") else ""


def text_line(record: Record) -> str:
    """The record's line in the text copy of the log."""
    detail = detail_of(record)
    arguments = json_line(detail["arguments"]) if "arguments" in detail else ""
    parts = (record.time, record.call_id, json_line(record.tool), record.status, arguments)
    return visible(" ".join(filter(None, (*parts, shorten(reason(detail), 500)))))


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a JSON number")
    return number


def _is_shallow(value: object) -> bool:
    level = [value]
    for _ in range(_DEEPEST_DETAIL):
        level = [
            child
            for parent in level
            if isinstance(parent, dict | list)
            for child in (parent.values() if isinstance(parent, dict) else parent)
        ]
    return not level


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite)
