"""Ollama's `chat` and `generate`. Its calls are in `tool_calls`, which `openai.py` reads."""

from fumehood.executor.formats import openai
from fumehood.executor.formats.format import Format, MessageReader
from fumehood.executor.formats.proposal import Node, Proposal, as_node, has
from fumehood.executor.formats.reply import Reply


def _read(node: Node, read_message: MessageReader) -> list[Proposal] | None:
    if as_node(node.get("message")):
        return read_message(node["message"])
    if _is_completion(node):
        return read_message({"content": node["response"]}, "assistant")
    return None


def _is_completion(node: Node) -> bool:
    return isinstance(node.get("response"), str) and has(node, "done")


def _reply(reply: Reply) -> Node:
    message: dict[str, object] = {"role": "tool", "content": reply.text, "tool_name": reply.tool}
    if reply.images:
        message["images"] = [each["data"] for each in reply.images]
    return {**message, "tool_call_id": reply.call_id} if reply.call_id else message


FORMAT = Format(
    "ollama",
    openai.FORMAT.definitions,
    _reply,
    _read,
    is_response=_is_completion,
    keys=("message",),
    ending_keys=("done_reason",),
)
