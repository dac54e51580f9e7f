"""The Model Context Protocol's `tools/call`."""

from fumehood.executor.formats.format import Format, MessageReader, with_schema_under
from fumehood.executor.formats.proposal import Node, Proposal, as_node, has, make_proposal
from fumehood.executor.formats.reply import Reply
from fumehood.executor.formats.strict_json import JsonError


def _read(request: Node, _: MessageReader) -> list[Proposal] | None:
    if not has(request, "method"):
        return None
    params, fault = as_node(request.get("params")), None
    if request["method"] != "tools/call":
        fault = JsonError("unsupported_call", 'only the method "tools/call" proposes a call')
    name = None if fault else params.get("name")
    arguments = params["arguments"] if has(params, "arguments") else {}
    wrappers = (request, params)
    return [make_proposal("mcp", request, request.get("id"), name, arguments, wrappers, fault)]


def _reply(reply: Reply) -> Node:
    images = [
        {"type": "image", "data": each["data"], "mimeType": each["media_type"]}
        for each in reply.images
    ]
    result = {"content": [{"type": "text", "text": reply.text}, *images], "isError": reply.is_error}
    if reply.is_error or reply.value is None:
        return result
    # Older versions of the protocol allow only an object here.
    structured = reply.value if isinstance(reply.value, dict) else {"result": reply.value}
    return {**result, "structuredContent": structured}


FORMAT = Format(
    "mcp",
    lambda tools: with_schema_under("inputSchema", tools),
    _reply,
    _read,
    is_call=lambda node: node.get("method") == "tools/call",
    keys=("method",),
    tool_name="[A-Za-z0-9_.-]{1,128}",
)
