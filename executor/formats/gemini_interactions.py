"""Gemini's Interactions. Its calls differ from those of OpenAI's Responses in two keys."""

from fumehood.executor.formats import gemini
from fumehood.executor.formats.format import Format, MessageReader
from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    has,
    if_finished,
    make_proposal,
    objects,
)
from fumehood.executor.formats.reply import Reply

_NAME = "gemini-interactions"


def is_call(node: Node) -> bool:
    is_shaped = "call_id" not in node and not isinstance(node.get("arguments"), str)
    return node.get("type") == "function_call" and is_shaped


def _is_response(node: Node) -> bool:
    return has(node, "status") and any(isinstance(node.get(k), list) for k in ("steps", "outputs"))


def _read(node: Node, read_message: MessageReader) -> list[Proposal] | None:
    if is_call(node):
        return [_call(node)]
    if not _is_response(node):
        return None
    steps = objects(node, "steps" if has(node, "steps") else "outputs", ("function_call",))
    # A stored interaction holds the earlier turns too.
    inputs = [
        n for n, s in enumerate(steps, 1) if s.get("type") in ("user_input", "function_result")
    ]
    steps = steps[max(inputs, default=0) :]
    calls = [_call(step) for step in steps if step.get("type") == "function_call"]
    said = (step for step in steps if step.get("type") == "model_output" and not calls)
    calls += [call for step in said for call in read_message(step, "model")]
    return if_finished(calls, node["status"])


def _call(step: Node) -> Proposal:
    arguments = step["arguments"] if has(step, "arguments") else {}
    return make_proposal(_NAME, step, step.get("id"), step.get("name"), arguments, (step,))


def _reply(reply: Reply) -> Node:
    images = [
        {"type": "image", "mime_type": each["media_type"], "data": each["data"]}
        for each in reply.images
    ]
    result = [{"type": "text", "text": reply.text}, *images] if images else reply.text
    step = {"type": "function_result", "call_id": reply.call_id, "name": reply.tool}
    return {**step, "result": result, "is_error": reply.is_error}


FORMAT = Format(
    _NAME,
    lambda tools: [{"type": "function", **tool} for tool in tools],
    _reply,
    _read,
    is_response=_is_response,
    call_types=("function_call",),
    tool_name=gemini.TOOL_NAME,
)
