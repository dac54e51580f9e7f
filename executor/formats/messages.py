"""Walks a provider's response down to its calls.

Only the paths where a provider puts the model's own output are followed. Nothing is searched for,
so a call that is quoted in a tool's result, a user's message or an argument is never reached.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    anthropic_call,
    as_data,
    as_node,
    chat_call,
    gemini_call,
    if_finished,
    mcp_call,
    plain_call,
    refused,
    responses_call,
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
_GEMINI_CALL = ("functionCall", "function_call")
_RESPONSES_CALL = ("function_call", "custom_tool_call")
_OWN_OUTPUT = (*_RESPONSES_CALL, "message")
_ENDING_KEYS = ("stop_reason", "finish_reason", "done_reason", "status")
_TEXT_TYPES = ("text", "output_text")
# Blocks and items that ask nothing of us: words, thoughts, results and the provider's own tools.
_PASSIVE_TYPE = re.compile(
    r"(\w+_)?(text|thinking)|reasoning\w*|refusal|compaction|program|mcp_\w+"
    r"|(?!tool_call$)\w+_(call|output|result|tool_use)"
)
# Keys that each announce a shape of their own. An object may have only one of them.
_SHAPE_KEYS = (
    *("choices", "candidates", "output", "message", "parts", "tool_calls"),
    *("function", "method", "tool_call", *_GEMINI_CALL),
)


def calls_in(value: object) -> Iterator[Proposal]:
    """The proposals in a response, a message, a call, or a list of those."""
    for item in _one_or_many(value):
        data = as_data(item)
        try:
            yield from _in_node(data) if isinstance(data, dict) else [plain_call(data)]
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
        or any(isinstance(node.get(key), list) for key in ("choices", "candidates", "output"))
        or _is_completion(node)
        or _is_blocked_prompt(node)
    )


def _in_node(node: Node) -> Sequence[Proposal]:
    kind = node.get("type")
    if node.get("role") in _OTHER_ROLES and not _has(node, "tool", "arguments", "args"):
        return []
    if kind == "tool_use" and not _has(node, "tool", "role"):
        return [anthropic_call(node)]
    if kind in _RESPONSES_CALL and not _has(node, "tool", "role"):
        return if_finished([responses_call(node)], node.get("status"))
    if isinstance(kind, str) and _PASSIVE_TYPE.fullmatch(kind[:100]) and "tool" not in node:
        return []
    if _has(node, "tool", "arguments", "args"):
        return [plain_call(node)]
    shapes = [key for key in _SHAPE_KEYS if node.get(key) not in (None, [])]
    if len(shapes) > 1:
        raise JsonError("ambiguous_proposal", f'has both "{shapes[0]}" and "{shapes[1]}"; give one')
    if _has(node, "role", "parts", "tool_calls"):
        return _in_message(node)
    if _has(node, "tool_call"):
        return [plain_call(node)]
    if _has(node, "function") or kind == "custom":
        return [chat_call(node)]
    if _has(node, *_GEMINI_CALL):
        return [gemini_call(node)]
    if _has(node, "method"):
        return [mcp_call(node)]
    return _in_response(node)


def _in_response(node: Node) -> Sequence[Proposal]:
    refuse_duplicate(node)
    if _has(node, "choices"):
        return _only_one([_in_choice(choice) for choice in _objects(node, "choices")])
    if _has(node, "candidates"):
        return _only_one([_in_candidate(each, "model") for each in _objects(node, "candidates")])
    if _has(node, "output"):
        items = _objects(node, "output")
        statuses = (each.get("status") for each in items if each.get("type") in _OWN_OUTPUT)
        cause = as_node(node.get("incomplete_details")).get("reason")
        return if_finished(_in_output(items), cause, node.get("status"), *statuses)
    if as_node(node.get("message")):
        if "finish_reason" in node:
            return _in_choice(node)
        return if_finished(_in_message(node["message"]), node.get("done_reason"))
    if _is_completion(node):
        return if_finished(_in_words([node["response"]]), node.get("done_reason"))
    if as_node(node.get("content")).get("parts"):  # One of Gemini's candidates.
        return _in_candidate(node, None)
    if _has(node, "content") and "name" not in node:
        return _in_message(node)
    if _has(node, "text", "functionResponse", "function_response") or _is_blocked_prompt(node):
        return []
    return [plain_call(node)]


def _in_choice(choice: Node) -> Sequence[Proposal]:
    if _has(choice, "delta"):
        raise JsonError("incomplete_call", "this is one chunk of a stream; join the chunks first")
    if _has(choice, "text") and not _has(choice, "message"):
        return if_finished(_in_words([choice["text"]]), choice.get("finish_reason"))
    if not as_node(choice.get("message")):
        raise JsonError("invalid_proposal", 'a choice must have a "message"')
    calls = _in_message(choice["message"], role="assistant", from_openai=True)
    return if_finished(calls, choice.get("finish_reason"))


def _in_candidate(candidate: Node, role: str | None) -> Sequence[Proposal]:
    calls = _in_message(candidate.get("content"), role=role)
    return if_finished(calls, candidate.get("finishReason"), candidate.get("finish_reason"))


def _only_one(alternatives: list[Sequence[Proposal]]) -> Sequence[Proposal]:
    """Choices are rival answers to one prompt: to run them all would do the work several times."""
    proposals = [proposal for each in alternatives for proposal in each]
    if sum(map(bool, alternatives)) <= 1:
        return proposals
    message = "several alternative answers make calls; the host must submit just one of them"
    return [refused(proposal, "ambiguous_proposal", message) for proposal in proposals]


def _in_output(items: list[Node]) -> Sequence[Proposal]:
    calls = [responses_call(item) for item in items if item.get("type") in _RESPONSES_CALL]
    messages = (item for item in items if item.get("type") == "message")
    return calls or [proposal for message in messages for proposal in _in_message(message)]


def _in_message(
    value: object, *, role: str | None = None, from_openai: bool = False
) -> Sequence[Proposal]:
    """`role` is what the surroundings imply, for a message that states none."""
    message = as_node(value)
    refuse_duplicate(message)
    role = message.get("role") or role
    if role in _OTHER_ROLES:
        return []
    if role is not None and role not in _MODEL_ROLES:
        raise JsonError("invalid_proposal", 'the role of a model is "assistant" or "model"')
    if _has(message, "function", "method", "tool_call", *_GEMINI_CALL):
        raise JsonError("unsupported_call", 'a message must list its calls under "tool_calls"')
    content = message.get("content")
    blocks = [] if isinstance(content, str) else _objects(message, "content")
    parts = _objects(message, "parts")
    # LangChain keeps the provider's word in a table of its own.
    holders = (message, as_node(message.get("response_metadata")))
    endings = [each.get(key) for each in holders for key in _ENDING_KEYS]
    endings.append(message.get("refusal") and "refusal")
    native = [
        [chat_call(call, from_openai=from_openai) for call in _items(message, "tool_calls")],
        [anthropic_call(block) for block in blocks if block.get("type") == "tool_use"],
        [gemini_call(part) for part in parts if _has(part, *_GEMINI_CALL)],
    ]
    calls = [call for group in native for call in group]
    if sum(map(bool, native)) > 1:
        mixed = "the message has calls in two formats; use one"
        return [refused(call, "ambiguous_proposal", mixed) for call in calls]
    # Beside native calls, text is commentary. Without a role, it may be a tool's result.
    if calls or role is None:
        return if_finished(calls, *endings)
    texts = [block.get("text") for block in blocks if block.get("type") in _TEXT_TYPES]
    texts += [part.get("text") for part in parts if not part.get("thought")]
    return if_finished(_in_words([content, *texts]), *endings)


def _in_words(pieces: list[Any]) -> Sequence[Proposal]:
    """The text of a message, where a server with no parser for tools leaves the calls."""
    text = "".join(piece for piece in pieces if isinstance(piece, str))
    refuse_large_document(text)
    try:
        return [proposal for value in decode(text) for proposal in _written_calls(value)]
    except JsonError:
        return [proposal for _, proposal in calls_in_text(text, _written_calls)]


def _written_calls(value: object) -> Iterator[Proposal]:
    """Plain calls alone: a whole message inside a message is a quotation."""
    for item in _one_or_many(value):
        if _resembles_plain_call(item):
            yield plain_call(item)


def _resembles_plain_call(value: object) -> bool:
    if not isinstance(value, dict):
        return False
    try:
        refuse_duplicate(value)
    except JsonError:  # The repeated key is gone, so less is left to go by.
        return _has(value, "tool", "name", "arguments", "args")
    return (
        (_has(value, "tool", "name") and not value.keys().isdisjoint(("arguments", "args")))
        or _has(value, "tool_call")
        or value.keys() in ({"tool"}, {"tool", "parameters"}, {"name", "parameters"})
    )


def _resembles_call(value: object) -> bool:
    node = as_node(value)
    return (
        _resembles_plain_call(node)
        or _has(node, "tool_calls", "functionCall")
        or "arguments" in as_node(node.get("function"))
        or node.get("type") == "tool_use"
        or node.get("method") == "tools/call"
    )


def _is_completion(node: Node) -> bool:
    """Ollama's answer to `generate`."""
    return isinstance(node.get("response"), str) and _has(node, "done")


def _is_blocked_prompt(node: Node) -> bool:
    """Gemini then sends no candidates."""
    return _has(node, "promptFeedback", "prompt_feedback")


def _has(node: Node, *keys: str) -> bool:
    """SDKs write null for every field that is absent."""
    return any(node.get(key) is not None for key in keys)


def _one_or_many(value: object) -> Sequence[object]:
    return value if isinstance(value, list | tuple) else [value]


def _items(node: Node, key: str) -> Sequence[object]:
    items = node.get(key)
    if items is not None and not isinstance(items, list | tuple):
        raise JsonError("invalid_proposal", f'"{key}" must be a list')
    return items or []


def _objects(node: Node, key: str) -> list[Node]:
    objects = [as_data(item) for item in _items(node, key)]
    for each in objects:
        if not isinstance(each, dict):
            raise JsonError("invalid_proposal", f'"{key}" must be a list of objects')
        # A call answers for its own duplicates, which spares its siblings.
        if each.get("type") not in ("tool_use", *_RESPONSES_CALL):
            refuse_duplicate(each)
    return objects
