"""OpenAI's Chat Completions."""

from fumehood.executor.formats import plain
from fumehood.executor.formats.format import Format, MessageReader
from fumehood.executor.formats.proposal import (
    Node,
    Proposal,
    as_node,
    has,
    if_finished,
    items,
    make_proposal,
    objects,
    only_one,
)
from fumehood.executor.formats.strict_json import JsonError

TOOL_NAME = "[A-Za-z0-9_-]{1,64}"
_ONLY_FUNCTIONS = "only function tools, with JSON arguments, can be called"


def _read(node: Node, read_message: MessageReader) -> list[Proposal] | None:
    if has(node, "function") or node.get("type") == "custom":
        return [_call(node)]
    if has(node, "choices"):
        return only_one([_in_choice(each, read_message) for each in objects(node, "choices")])
    is_choice = "finish_reason" in node and as_node(node.get("message"))
    return _in_choice(node, read_message) if is_choice else None


def _in_choice(choice: Node, read_message: MessageReader) -> list[Proposal]:
    if has(choice, "delta"):
        raise JsonError("incomplete_call", "this is one chunk of a stream; join the chunks first")
    is_text = has(choice, "text") and not has(choice, "message")
    message = {"content": choice["text"]} if is_text else as_node(choice.get("message"))
    if not message:
        raise JsonError("invalid_proposal", 'a choice must have a "message"')
    return if_finished(read_message(message, "assistant", "openai"), choice.get("finish_reason"))


def _in_message(message: Node, within: str) -> list[Proposal]:
    return [_call(each, within) for each in items(message, "tool_calls")]


def _call(value: object, within: str = "") -> Proposal:
    """An item of `tool_calls`. Ollama shares the list, and writes the arguments as an object."""
    call = as_node(value)
    if call.get("type") == "custom":
        name = as_node(call.get("custom")).get("name")
        fault = JsonError("unsupported_call", _ONLY_FUNCTIONS)
        return make_proposal("openai", call, call.get("id"), name, None, fault=fault)
    if "function" not in call and within != "openai":
        return plain.read_call(call or value)
    function = as_node(call.get("function"))
    name, arguments = function.get("name"), function.get("arguments")
    labelled = has(call, "id") and has(call, "type")
    format = "openai" if within == "openai" or labelled or isinstance(arguments, str) else "ollama"
    wrappers = (call, function)
    return make_proposal(format, value, call.get("id"), name, arguments, wrappers, as_text=True)


FORMAT = Format(
    "openai",
    lambda tools: [{"type": "function", "function": tool} for tool in tools],
    lambda reply: {
        "role": "tool",
        "tool_call_id": reply.call_id,
        "content": reply.text_without_images,
    },
    _read,
    _in_message,
    is_response=lambda node: isinstance(node.get("choices"), list),
    is_call=lambda node: has(node, "tool_calls") or "arguments" in as_node(node.get("function")),
    keys=("choices", "tool_calls", "function"),
    ending_keys=("finish_reason",),
    tool_name=TOOL_NAME,
    limits_schemas=True,
)
