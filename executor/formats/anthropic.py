"""Anthropic's Messages. A response is itself a message."""

from fumehood.executor.formats import anthropic_tools
from fumehood.executor.formats.answer import echoed
from fumehood.executor.formats.format import Format, with_schema_under
from fumehood.executor.formats.proposal import Node, Proposal, content_blocks, make_proposal
from fumehood.executor.formats.reply import Reply


def _call(block: Node) -> Proposal:
    name, arguments = block.get("name"), block.get("input")
    call = make_proposal("anthropic", block, block.get("id"), name, arguments, (block,))
    if toolset := block.get("toolset_name"):
        call = call._with_terms(echo={"toolset_name": str(toolset)[:200]})
        message = "no toolset was offered; call the tools by their names"
        return call.refused(message, "unsupported_call")
    return call


def _in_message(message: Node, _within: str) -> list[Proposal]:
    return [_call(block) for block in content_blocks(message) if _is_call(block)]


def _is_call(node: Node) -> bool:
    return node.get("type") == "tool_use"


def _reply(reply: Reply) -> Node:
    block = {"type": "tool_result", "tool_use_id": reply.call_id, "is_error": reply.is_error}
    block |= echoed(reply, "toolset_name")
    if reply.is_error or not reply.images:  # The API refuses an error that holds a picture.
        note = "\nThe reply to a failed call cannot show its pictures." if reply.images else ""
        return {**block, "content": reply.text + note}
    images = [{"type": "image", "source": {"type": "base64", **each}} for each in reply.images]
    return {**block, "content": [{"type": "text", "text": reply.text}, *images]}


FORMAT = Format(
    "anthropic",
    lambda tools: with_schema_under("input_schema", tools),
    _reply,
    lambda node, _: [_call(node)] if _is_call(node) else None,
    _in_message,
    is_call=_is_call,
    call_types=("tool_use",),
    ending_keys=("stop_reason",),
    tool_name="[A-Za-z0-9_-]{1,64}",
    parameter_name="[A-Za-z0-9_.-]{1,64}",
    limits_schemas=True,
    trained=anthropic_tools.DEFINITIONS,
    as_builtin=anthropic_tools.as_builtin,
)
