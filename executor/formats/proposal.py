"""One call, in each provider's shape, as a `Proposal`. A broken call keeps what its reply needs."""

import contextlib
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor.formats.strict_json import (
    LARGEST_PROPOSAL,
    JsonError,
    parse_json,
    plain_copy,
    refuse_duplicate,
    refuse_size,
)
from fumehood.executor.result import Finding

Node = dict[Any, Any]

LONGEST_CALL_ID = 4096  # Some gateways pack a signature into the id.
_LONGEST_EXCERPT = 2000
_PLAIN_SHAPE = 'a call is {"tool": NAME, "arguments": {...}}'
_HERMES_SHAPE = 'a call is {"name": NAME, "arguments": {...}}'
_GEMINI_STREAMING = ("willContinue", "will_continue", "partialArgs", "partial_args")
_NORMAL_ENDINGS = frozenset(
    {
        *("", "stop", "tool_calls", "tool_call", "function_call", "completed", "complete"),
        *("end_turn", "tool_use", "stop_sequence", "pause_turn", "compaction"),
        *("eos", "eos_token", "finish_reason_unspecified"),
    }
)
_EXCERPTS = json.JSONEncoder(ensure_ascii=False, default=lambda item: type(item).__name__)


@dataclass(frozen=True)
class Proposal:
    tool: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    provider_call_id: str | None = None
    # Set when the proposal could not be read. `raw` then holds its start, for the log.
    problem: Finding | None = None
    raw: str | None = None
    # The wire format that it came in, and that the reply must have.
    format: str = "plain"


def unreadable(code: str, message: str, raw: object, tool: object = "") -> Proposal:
    return Proposal(
        tool=_encodable(tool, 200) if isinstance(tool, str) else "",
        problem=Finding("proposal", code, message),
        raw=_encodable(raw if isinstance(raw, str) else _json_start(raw), _LONGEST_EXCERPT),
    )


def refused(proposal: Proposal, code: str, message: str) -> Proposal:
    """The same call, rejected for where it stood. A fault of its own comes first."""
    if proposal.problem:
        return proposal
    rejection = unreadable(code, message, proposal.arguments, proposal.tool)
    return replace(rejection, format=proposal.format, provider_call_id=proposal.provider_call_id)


def if_finished(proposals: Sequence[Proposal], *endings: object) -> Sequence[Proposal]:
    """No call runs from a response that was cut off or withdrawn, however whole it looks.

    Servers close a half-written call for the model. `endings` are the provider's words for how
    the response ended. Providers add words, so only those known to mean a normal end pass.
    """
    for ending in endings:
        word = str(getattr(ending, "value", ending) or "")  # An SDK may give an enum.
        if word.lower() not in _NORMAL_ENDINGS:
            message = f"the response ended with {shorten(word, 60)!r}, so none of its calls ran"
            return [refused(each, "incomplete_call", message) for each in proposals]
    return proposals


def proposal_for(tool: object, arguments: object) -> Proposal:
    return _call("plain", arguments, None, tool, arguments)


def as_data(value: object) -> Any:
    """An SDK's object as a dict. Anything else is returned as it is."""
    if value is None or isinstance(value, dict | list | str):
        return value
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, SimpleNamespace):
        return vars(value)
    dump = getattr(value, "model_dump", None)
    try:
        # Not in JSON mode, which would turn NaN into null.
        fields = dump() if callable(dump) else None
    except (TypeError, ValueError, RecursionError):
        return value
    if not isinstance(fields, dict):
        return value
    present = {key: each for key, each in fields.items() if each is not None}
    # Gemini's bare FunctionCall, which would otherwise pass for a plain call.
    return {"function_call": present} if {"will_continue", "args"} <= fields.keys() else present


def as_node(value: object) -> Node:
    data = as_data(value)
    return data if isinstance(data, dict) else {}


def plain_call(value: object, format: str = "plain") -> Proposal:
    outer = as_node(value)
    wrapped = "tool_call" in outer
    call = as_node(outer["tool_call"]) if wrapped else outer
    name_key = "tool" if "tool" in call else "name"
    arguments_key = "args" if "args" in call and "arguments" not in call else "arguments"
    known = {name_key, arguments_key, "id"}
    if call.get("type") == "tool_call":  # LangChain's label.
        known.add("type")
    unknown = [key for key in call if key not in known]
    if wrapped:
        unknown += [key for key in outer if key not in ("tool_call", "id")]
    shape = _HERMES_SHAPE if format == "hermes" else _PLAIN_SHAPE

    fault = None
    if {"tool", "name"} <= call.keys() or {"arguments", "args"} <= call.keys():
        fault = JsonError("ambiguous_proposal", f"the name or arguments are given twice; {shape}")
    elif name_key not in call:
        fault = JsonError("invalid_proposal", f"this is no tool call or model message; {shape}")
    elif unknown:
        names = ", ".join(shorten(_json_start(key), 80) for key in unknown[:5])
        fault = JsonError("invalid_proposal", f"unknown key {names}; {shape} and nothing else")
    elif arguments_key not in call:
        fault = JsonError("invalid_proposal", f'"arguments" is missing; {shape}')
    call_id = call.get("id", outer.get("id"))
    name, arguments = call.get(name_key), call.get(arguments_key)
    return _call(format, value, call_id, name, arguments, (outer, call), fault)


def chat_call(value: object, *, from_openai: bool = False) -> Proposal:
    """An item of `tool_calls`. OpenAI writes the arguments as text, Ollama as an object."""
    call = as_node(value)
    if call.get("type") == "custom":
        return unsupported_call("openai", call, call.get("id"), as_node(call.get("custom")))
    if "function" not in call and not from_openai:
        return plain_call(call or value)
    function = as_node(call.get("function"))
    name, arguments = function.get("name"), function.get("arguments")
    labelled = call.get("id") is not None and call.get("type") is not None
    format = "openai" if from_openai or labelled or isinstance(arguments, str) else "ollama"
    return _call(format, value, call.get("id"), name, arguments, (call, function))


def responses_call(item: Node) -> Proposal:
    call_id = item.get("call_id")
    if item["type"] == "custom_tool_call":
        return unsupported_call("openai-responses", item, call_id, item)
    name, arguments = item.get("name"), item.get("arguments")
    return _call("openai-responses", item, call_id, name, arguments, (item,))


def anthropic_call(block: Node) -> Proposal:
    name, arguments = block.get("name"), block.get("input")
    return _call("anthropic", block, block.get("id"), name, arguments, (block,))


def gemini_call(part: Node) -> Proposal:
    calls = [part[key] for key in ("functionCall", "function_call") if part.get(key) is not None]
    call = as_node(calls[0])
    call = as_node(call.get("function_call", call))  # As `as_data` wraps the SDK's object.
    fault = None
    if len(calls) > 1 or "arguments" in call:
        fault = JsonError("ambiguous_proposal", 'a part has one functionCall, with "args"')
    elif any(call.get(key) for key in _GEMINI_STREAMING):
        fault = JsonError("incomplete_call", "the call was cut off before its end; send it again")
    elif part.get("thought"):
        fault = JsonError("ambiguous_proposal", "the call is part of a thought")
    arguments = _optional(call.get("args"))
    return _call("gemini", part, call.get("id"), call.get("name"), arguments, (part, call), fault)


def mcp_call(request: Node) -> Proposal:
    params = as_node(request.get("params"))
    fault = None
    if request["method"] != "tools/call":
        fault = JsonError("unsupported_call", 'only the method "tools/call" proposes a call')
    name, arguments = None if fault else params.get("name"), _optional(params.get("arguments"))
    return _call("mcp", request, request.get("id"), name, arguments, (request, params), fault)


def unsupported_call(format: str, raw: Node, call_id: object, named: Node) -> Proposal:
    fault = JsonError("unsupported_call", "only function tools, with JSON arguments, can be called")
    return _call(format, raw, call_id, named.get("name"), None, (), fault)


def _call(
    format: str,
    raw: object,
    call_id: object,
    name: object,
    arguments: object,
    wrappers: tuple[Node, ...] = (),
    fault: JsonError | None = None,
) -> Proposal:
    """Every proposal is made here. `wrappers` are the objects that its parts were taken from."""
    known_id = None
    try:
        known_id = _call_id(call_id)
        for wrapper in wrappers:
            refuse_duplicate(wrapper)
        if fault:
            raise fault
        if not isinstance(name, str):
            raise JsonError("invalid_proposal", "the tool's name must be a string")
        if isinstance(arguments, str) and format in ("openai", "openai-responses"):
            arguments = _from_text(arguments)
        tool, copied = plain_copy([name, arguments], wrappers=1)
        if not isinstance(copied, dict):
            raise JsonError("invalid_arguments", "arguments must be an object; for none, write {}")
    except JsonError as error:
        rejection = unreadable(error.code, str(error), raw, name)
        return replace(rejection, format=format, provider_call_id=known_id)
    return Proposal(tool, copied, known_id, format=format)


def _call_id(value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, str | int) and not isinstance(value, bool):
        text = str(plain_copy(value))
        if len(text) <= LONGEST_CALL_ID:
            return text
    expected = f"a string or an integer of at most {LONGEST_CALL_ID} characters"
    raise JsonError("invalid_proposal", f"the call's id must be {expected}")


def _from_text(arguments: str) -> Any:
    if len(arguments) > LARGEST_PROPOSAL:
        refuse_size()
    try:
        return parse_json(arguments) if arguments else {}
    except JsonError as error:
        raise JsonError(error.code, f"in the arguments: {error}") from None


def _optional(arguments: object) -> object:
    """Gemini and MCP leave the arguments out when there are none."""
    return {} if arguments is None else arguments


def _json_start(value: object) -> str:
    """Encoded piece by piece, as the value may be huge, cyclic or not JSON at all."""
    text = ""
    with contextlib.suppress(TypeError, ValueError, RecursionError):
        for piece in _EXCERPTS.iterencode(value):
            text += piece[: _LONGEST_EXCERPT + 1]
            if len(text) > _LONGEST_EXCERPT:
                break
    return _encodable(text, _LONGEST_EXCERPT)


def _encodable(text: str, length: int) -> str:
    return shorten(text[: length + 1].encode(errors="backslashreplace").decode(), length)
