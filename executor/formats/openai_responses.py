"""OpenAI's Responses."""

from fumehood.executor.formats import gemini_interactions, openai, openai_tools
from fumehood.executor.formats.answer import echoed
from fumehood.executor.formats.format import Format, MessageReader
from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    as_node,
    has,
    if_finished,
    make_proposal,
    objects,
)
from fumehood.executor.formats.reply import Reply

_NAME = openai_tools.NAME
_CALL_TYPES = ("function_call", *openai_tools.CALL_TYPES)


def _read(node: Node, read_message: MessageReader) -> list[Proposal] | None:
    if gemini_interactions.is_call(node):
        return None
    if node.get("type") in _CALL_TYPES:
        if openai_tools.is_hosted(node):
            return []
        return if_finished([_call(node)], node.get("status"))
    if not has(node, "output") or as_node(node["output"]):  # Other providers put an object there.
        return None
    output = objects(node, "output", _CALL_TYPES)
    calls = [item for item in output if item.get("type") in _CALL_TYPES]
    calls = [item for item in calls if not openai_tools.is_hosted(item)]
    messages = [item for item in output if item.get("type") == "message"]
    found = [*map(_call, calls)] or [each for item in messages for each in read_message(item)]
    cause = as_node(node.get("incomplete_details")).get("reason")
    return if_finished(found, cause, *(each.get("status") for each in (node, *calls, *messages)))


def _call(item: Node) -> Proposal:
    call_id, name, arguments = item.get("call_id"), item.get("name"), item.get("arguments")
    if item["type"] != "function_call":
        return openai_tools.read_call(item)
    call = make_proposal(_NAME, item, call_id, name, arguments, (item,), as_text=True)
    if caller := openai_tools.caller_of(item):
        call = call._with_terms(echo=caller)
    if item.get("namespace"):
        return call.refused("no namespace was offered; leave it out", "unsupported_call")
    return call


def _reply(reply: Reply) -> Node:
    if echoed(reply, "type"):
        return openai_tools.reply_of_its_type(reply)
    images = [
        {"type": "input_image", "image_url": "data:{media_type};base64,{data}".format(**each)}
        for each in reply.images
    ]
    output = [{"type": "input_text", "text": reply.text}, *images] if images else reply.text
    item = {"type": "function_call_output", "call_id": reply.call_id, "output": output}
    return {**item, **echoed(reply, "caller")}


FORMAT = Format(
    _NAME,
    # Strict mode refuses a schema with an optional property.
    lambda tools: [{"type": "function", **tool, "strict": False} for tool in tools],
    _reply,
    _read,
    is_response=lambda node: isinstance(node.get("output"), list),
    keys=("output",),
    call_types=_CALL_TYPES,
    ending_keys=("status",),
    tool_name=openai.TOOL_NAME,
    limits_schemas=True,
    trained=openai_tools.DEFINITIONS,
)
