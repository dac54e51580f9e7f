"""Walks a provider's response down to its calls.

Only the paths where a provider puts the model's own output are followed. Nothing is searched for,
so a call that is quoted in a tool's result, a user's message or an argument is never reached.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fumehood.executor.formats import plain
from fumehood.executor.formats.known import FORMATS
from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    as_data,
    as_node,
    has,
    if_finished,
    objects,
    unreadable,
)
from fumehood.executor.formats.strict_json import (
    JsonError,
    decode,
    refuse_duplicate,
    refuse_large_document,
)
from fumehood.executor.formats.text import calls_in_text

_MODEL_ROLES = ("assistant", "model")
_OTHER_ROLES = ("user", "tool", "system", "developer", "function")
_TEXT_TYPES = ("text", "output_text")
# Blocks and items that ask nothing of us: words, thoughts, results and the provider's own tools.
_PASSIVE_TYPE = re.compile(
    r"(\w+_)?(text|thinking)|reasoning\w*|refusal|compaction|program|mcp_\w+"
    r"|(?!tool_call$)\w+_(call|output|result|tool_use)"
)
_SHAPE_KEYS = [key for format in FORMATS.values() for key in format.keys]
_ENDING_KEYS = [key for format in FORMATS.values() for key in format.ending_keys]
_CALL_TYPES = [kind for format in FORMATS.values() for kind in format.call_types]


def calls_in(value: object) -> Iterator[Proposal]:
    """The proposals in a response, a message, a call, or a list of those."""
    for item in _one_or_many(value):
        data = as_data(item)
        try:
            yield from _in_node(data) if isinstance(data, dict) else [plain.read_call(data)]
        except JsonError as error:
            yield unreadable(error.code, str(error), data)


def calls_in_fence(value: object) -> Iterator[Proposal]:
    """Like `calls_in`, but JSON that has nothing to do with tools is part of the answer."""
    for item in _one_or_many(value):
        if _resembles_call(item) or is_model_output(item):
            yield from calls_in(item)


def is_model_output(value: object) -> bool:
    """Whether this is something that a model may say without calling a tool."""
    node = as_node(value)
    return (
        node.get("role") in _MODEL_ROLES
        or as_node(node.get("message")).get("role") in _MODEL_ROLES
        or any(format.is_response(node) for format in FORMATS.values())
    )


def _in_node(node: Node) -> list[Proposal]:
    kind = node["type"] if isinstance(node.get("type"), str) else ""
    is_plain = has(node, "tool", "arguments", "args")
    if node.get("role") in _OTHER_ROLES and not is_plain:
        return []
    if kind in _CALL_TYPES and not has(node, "tool", "role"):
        readers = (format.read for format in FORMATS.values() if kind in format.call_types)
        return next(filter(None, (read(node, _in_message) for read in readers)), [])
    if _PASSIVE_TYPE.fullmatch(kind[:100]) and "tool" not in node:
        return []
    if is_plain:
        return [plain.read_call(node)]
    shapes = [key for key in _SHAPE_KEYS if node.get(key) not in (None, [])]
    if len(shapes) > 1:
        raise JsonError("ambiguous_proposal", f'has both "{shapes[0]}" and "{shapes[1]}"; give one')
    if has(node, "role", "parts", "tool_calls") and not has(node, "steps", "outputs"):
        return _in_message(node)
    calls = _read_by_first_format(node)
    if not (calls and calls[0].problem):  # A rejected bare call keeps its own reason and id.
        refuse_duplicate(node)
    if calls is not None:
        return calls
    if has(node, "content") and "name" not in node:
        return _in_message(node)
    return [] if has(node, "text") else [plain.read_printed_call(node)]


def _read_by_first_format(node: Node) -> list[Proposal] | None:
    for format in FORMATS.values():
        calls = format.read(node, _in_message)
        if calls is not None:
            return if_finished(calls, *map(node.get, format.ending_keys))
    return None


def _in_message(message: object, role: str | None = None, within: str = "") -> list[Proposal]:
    message = as_node(message)
    refuse_duplicate(message)
    role = message.get("role") or role
    if role in _OTHER_ROLES:
        return []
    if role is not None and role not in _MODEL_ROLES:
        raise JsonError("invalid_proposal", 'the role of a model is "assistant" or "model"')
    if has(message, "function", "method", "tool_call", "functionCall", "function_call"):
        raise JsonError("unsupported_call", 'a message must list its calls under "tool_calls"')
    content = message.get("content")
    blocks = [] if isinstance(content, str) else objects(message, "content", _CALL_TYPES)
    native = [format.in_message(message, within) for format in FORMATS.values()]
    calls = [call for group in native for call in group]
    if sum(map(bool, native)) > 1:
        mixed = "the message has calls in two formats; use one"
        return [call.refused(mixed, "ambiguous_proposal") for call in calls]
    # Beside native calls, text is commentary. Without a role, it may be a tool's result.
    if not calls and role is not None:
        texts = [block.get("text") for block in blocks if block.get("type") in _TEXT_TYPES]
        texts += [part.get("text") for part in objects(message, "parts") if not part.get("thought")]
        calls = _in_words([content, *texts])
    # LangChain keeps the provider's finish reason under "response_metadata".
    holders = (message, as_node(message.get("response_metadata")))
    endings = [each.get(key) for each in holders for key in _ENDING_KEYS]
    return if_finished(calls, *endings, message.get("refusal") and "refusal")


def _in_words(pieces: list[Any]) -> list[Proposal]:
    """The calls in a message's text, where a server with no tool parser leaves them."""
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    refuse_large_document(text)
    try:
        return [proposal for value in decode(text) for proposal in _written_calls(value)]
    except JsonError:
        return [proposal for _, proposal in calls_in_text(text, _written_calls)]


def _written_calls(value: object) -> Iterator[Proposal]:
    """Only plain calls count, because a whole message inside a message is a quotation."""
    for item in _one_or_many(value):
        if _resembles_plain_call(item):
            yield plain.read_printed_call(item)


def _resembles_plain_call(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    try:
        refuse_duplicate(value)
    except JsonError:  # The repeated key was dropped, so one key must be enough evidence.
        return has(value, "tool", "name", "arguments", "args")
    return (
        (has(value, "tool", "name") and not value.keys().isdisjoint(("arguments", "args")))
        or has(value, "tool_call")
        or value.keys() in ({"tool"}, {"tool", "parameters"})
        or value.keys() - {"type", "id"} == {"name", "parameters"}
        or value.keys() - {"tool_call_id"} == {"tool_name", "parameters"}
    )


def _resembles_call(value: object) -> bool:
    node = as_node(value)
    return _resembles_plain_call(node) or any(format.is_call(node) for format in FORMATS.values())


def _one_or_many(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]
