"""Gemini's generateContent, in camel case or, as its SDK writes it, in snake case."""

from fumehood.executor.formats.format import Format, MessageReader, with_schema_under
from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    as_node,
    has,
    if_finished,
    make_proposal,
    objects,
    only_one,
)
from fumehood.executor.formats.reply import Reply
from fumehood.executor.formats.strict_json import JsonError

TOOL_NAME = "[A-Za-z_][A-Za-z0-9_.:-]{0,127}"
_CALL_KEYS = ("functionCall", "function_call")
_STREAMING_KEYS = ("willContinue", "will_continue", "partialArgs", "partial_args")
# A response to a blocked prompt has no candidates.
_BLOCKED_KEYS = ("promptFeedback", "prompt_feedback")


def _read(node: Node, read_message: MessageReader) -> list[Proposal] | None:
    def in_candidate(candidate: Node, role: str | None) -> list[Proposal]:
        calls = read_message(candidate.get("content"), role)
        return if_finished(calls, candidate.get("finishReason"), candidate.get("finish_reason"))

    if has(node, *_CALL_KEYS):
        return [_call(node)]
    if has(node, "candidates"):
        return only_one([in_candidate(each, "model") for each in objects(node, "candidates")])
    if as_node(node.get("content")).get("parts"):
        return in_candidate(node, None)
    return [] if has(node, "functionResponse", "function_response", *_BLOCKED_KEYS) else None


def _call(part: Node) -> Proposal:
    calls = [part[key] for key in _CALL_KEYS if has(part, key)]
    call = as_node(calls[0])
    call = as_node(call.get("function_call", call))  # `as_data` wraps the SDK's object so.
    fault = None
    if len(calls) > 1 or "arguments" in call:
        fault = JsonError("ambiguous_proposal", 'a part has one functionCall, with "args"')
    elif any(call.get(key) for key in _STREAMING_KEYS):
        fault = JsonError("incomplete_call", "the call was cut off before its end; send it again")
    elif part.get("thought"):
        fault = JsonError("ambiguous_proposal", "the call is part of a thought")
    name, arguments = call.get("name"), call["args"] if has(call, "args") else {}
    return make_proposal("gemini", part, call.get("id"), name, arguments, (part, call), fault)


def _definitions(tools: list[Node]) -> list[Node]:
    declarations = with_schema_under("parametersJsonSchema", tools)
    return [{"functionDeclarations": declarations}] if tools else []


def _reply(reply: Reply) -> Node:
    response = {"error" if reply.is_error else "output": reply.text}
    answer: dict[str, object] = {"name": reply.tool, "response": response}
    if images := [{"mimeType": each["media_type"], "data": each["data"]} for each in reply.images]:
        answer["parts"] = [{"inlineData": each} for each in images]
    return {"functionResponse": {"id": reply.call_id, **answer} if reply.call_id else answer}


FORMAT = Format(
    "gemini",
    _definitions,
    _reply,
    _read,
    lambda message, _: [_call(p) for p in objects(message, "parts") if has(p, *_CALL_KEYS)],
    is_response=lambda node: isinstance(node.get("candidates"), list) or has(node, *_BLOCKED_KEYS),
    is_call=lambda node: has(node, "functionCall"),
    keys=("candidates", "parts", *_CALL_KEYS),
    ending_keys=("finishReason",),
    tool_name=TOOL_NAME,
)
