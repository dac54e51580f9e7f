"""The items of OpenAI's Responses that a client must answer, other than a function's call.

`shell` and `apply_patch` become calls to our built-ins. The rest are refused, each in its own type.
"""

from collections.abc import Callable
from dataclasses import replace

from fumehood.executor.formats.answer import echoed
from fumehood.executor.formats.proposal import Node, Proposal, as_node, make_proposal
from fumehood.executor.formats.reply import Reply
from fumehood.executor.formats.shell_output import shell_output
from fumehood.executor.formats.strict_json import JsonError

NAME = "openai-responses"
DEFINITIONS = (
    ({"type": "shell"}, ("run_terminal",)),
    ({"type": "apply_patch"}, ("write_file", "edit_file")),
)
# The type demands a picture. This one is a single transparent pixel.
_NO_SCREEN = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0"
    "lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII=",
}


# By an item's type: its reply's type, and that reply's own fields.
_REPLIES: dict[str, tuple[str, Callable[[Reply], Node]]] = {
    "shell_call": ("shell_call_output", lambda reply: {"output": shell_output(reply)}),
    "apply_patch_call": (
        "apply_patch_call_output",
        lambda reply: {"status": "failed" if reply.is_error else "completed", "output": reply.text},
    ),
    "custom_tool_call": ("custom_tool_call_output", lambda reply: {"output": reply.text}),
    "local_shell_call": (
        "local_shell_call_output",
        lambda reply: {"id": reply.call_id, "output": reply.text},
    ),
    "computer_call": (
        "computer_call_output",
        lambda _: {"status": "incomplete", "output": dict(_NO_SCREEN)},
    ),
    "tool_search_call": ("tool_search_output", lambda _: {"execution": "client", "tools": []}),
    "mcp_approval_request": (
        "mcp_approval_response",
        lambda reply: {"approve": False, "reason": reply.text},
    ),
}
CALL_TYPES = tuple(_REPLIES)
_FIELDS = dict(_REPLIES.values())


def is_hosted(item: Node) -> bool:
    """The provider runs these itself."""
    in_container = as_node(item.get("environment")).get("type") == "container_reference"
    is_search = item.get("type") == "tool_search_call"
    return in_container or (is_search and item.get("execution") != "client")


def caller_of(item: Node) -> Node:
    """The field that takes an output to the hosted program that made the call."""
    caller = as_node(item.get("caller"))
    known = {key: caller[key] for key in ("type", "caller_id") if isinstance(caller.get(key), str)}
    return {"caller": known} if known else {}


def read_call(item: Node) -> Proposal:
    kind = item["type"]
    echo = {"type": _REPLIES[kind][0], **caller_of(item)}
    call_id = item.get("id" if kind == "mcp_approval_request" else "call_id")
    inner = as_node(item.get("action") or item.get("operation"))
    tool, arguments, form, commands, fault = item.get("name") or kind, {}, None, (), None
    try:
        if kind == "shell_call":
            tool, arguments, commands = "run_terminal", _line(inner), tuple(inner["commands"])
            if type(length := inner.get("max_output_length")) is int:
                echo["max_output_length"] = length
        elif kind == "apply_patch_call":
            tool, arguments, form = _patch(inner)
        else:
            raise JsonError("unsupported_call", "only function tools, shell and apply_patch run")
    except JsonError as error:
        fault = error
    call = make_proposal(NAME, item, call_id, tool, arguments, (item, inner), fault)
    return replace(call, _form=form, _commands=commands)._answered(echo=echo)


def reply_of_its_type(reply: Reply) -> Node:
    echo = echoed(reply, "type", "caller", "max_output_length")
    key = "approval_request_id" if echo["type"] == "mcp_approval_response" else "call_id"
    return {**echo, key: reply.call_id, **_FIELDS[echo["type"]](reply)}


def _line(action: Node) -> Node:
    """The commands as one line, in which they are checked together."""
    commands, milliseconds = action.get("commands"), action.get("timeout_ms")
    if not isinstance(commands, list) or not all(isinstance(each, str) for each in commands):
        raise JsonError("invalid_arguments", "commands must be a list of strings")
    if milliseconds is None:
        return {"cmd": "\n".join(commands)}
    if type(milliseconds) is not int or abs(milliseconds) >= 1 << 63:
        raise JsonError("invalid_arguments", "timeout_ms must be an integer")
    return {"cmd": "\n".join(commands), "timeout": milliseconds / 1000}


def _patch(operation: Node) -> tuple[str, Node, str | None]:
    kind, path, diff = (operation.get(key) for key in ("type", "path", "diff"))
    if kind == "delete_file":
        return "write_file", {"path": path, "delete": True}, "delete_file"
    if kind not in ("create_file", "update_file") or not isinstance(diff, str):
        expected = "create_file or update_file with a diff, or delete_file"
        raise JsonError("invalid_arguments", f"the operation must be {expected}")
    if kind == "update_file":
        return "edit_file", {"path": path, "diff": diff}, "patch_file"
    lines = diff.removesuffix("\n").split("\n") if diff else []
    if not all(line.startswith("+") for line in lines):
        raise JsonError("invalid_arguments", "each line of a new file must start with +")
    return "write_file", {"path": path, "content": "".join(f"{x[1:]}\n" for x in lines)}, None
