"""Anthropic's Messages. A response is itself a message."""

from fumehood.executor.formats.format import Format, with_schema_under
from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    as_node,
    items,
    make_proposal,
)
from fumehood.executor.formats.reply import Reply


def _call(block: Node) -> Proposal:
    name, arguments = block.get("name"), block.get("input")
    return make_proposal("anthropic", block, block.get("id"), name, arguments, (block,))


def _in_message(message: Node, _within: str) -> list[Proposal]:
    blocks = [] if isinstance(message.get("content"), str) else items(message, "content")
    return [_call(block) for block in map(as_node, blocks) if block.get("type") == "tool_use"]


def _reply(reply: Reply) -> Node:
    block = {"type": "tool_result", "tool_use_id": reply.call_id}
    return {**block, "content": reply.text, "is_error": reply.is_error}


FORMAT = Format(
    "anthropic",
    lambda tools: with_schema_under("input_schema", tools),
    _reply,
    lambda node, _: [_call(node)] if node.get("type") == "tool_use" else None,
    _in_message,
    call_types=("tool_use",),
)
