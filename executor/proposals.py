"""Turns what a model said into proposals. Pure, and it never repairs anything."""

from dataclasses import dataclass, field
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor.result import Finding
from fumehood.executor.strict_json import (
    LARGEST_PROPOSAL,
    JsonError,
    parse_json,
    plain_copy,
    refuse_size,
)

_LONGEST_EXCERPT = 2000


@dataclass(frozen=True)
class Proposal:
    tool: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    provider_call_id: str | None = None
    # Set when the proposal could not be read. `raw` then holds its start, for the log.
    problem: Finding | None = None
    raw: str | None = None


def unreadable(code: str, message: str, raw: str, tool: object = "") -> Proposal:
    return Proposal(
        tool=shorten(tool, 200) if isinstance(tool, str) else "",
        problem=Finding("proposal", code, message),
        raw=shorten(raw, _LONGEST_EXCERPT),
    )


def proposal_for(tool: object, arguments: object) -> Proposal:
    try:
        name, copied = plain_copy(tool), plain_copy(arguments)
    except JsonError as error:
        return unreadable(error.code, str(error), "", tool)
    if not isinstance(name, str):
        return unreadable("invalid_proposal", "the tool's name must be a string", repr(name))
    if not isinstance(copied, dict):
        return unreadable("invalid_arguments", "arguments must be an object", repr(copied), name)
    return Proposal(name, copied)


def parse_proposals(message: object) -> list[Proposal]:
    if isinstance(message, Proposal):
        return [message]
    try:
        if isinstance(message, str) and len(message) > LARGEST_PROPOSAL:
            refuse_size()
        value = parse_json(message) if isinstance(message, str) else plain_copy(message)
    except JsonError as error:
        return [unreadable(error.code, str(error), message if isinstance(message, str) else "")]
    return [_plain_call(call) for call in (value if isinstance(value, list) else [value])]


def _plain_call(call: object) -> Proposal:
    if not isinstance(call, dict) or set(call) != {"tool", "arguments"}:
        expected = 'a proposal is {"tool": NAME, "arguments": {...}} and nothing else'
        return unreadable("invalid_proposal", expected, repr(call))
    return proposal_for(call["tool"], call["arguments"])
