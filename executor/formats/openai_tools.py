"""The items of OpenAI's Responses that a client must answer, other than a function's call.

`shell` and `apply_patch` become calls to our built-ins. The rest are refused, each in its own type.
"""

from collections.abc import Callable
from dataclasses import replace

from fumehood.executor.formats.answer import echoed
from fumehood.executor.formats.excerpts import Excerpt, byte_size, shares
from fumehood.executor.formats.proposal import Node, Proposal, as_node, make_proposal
from fumehood.executor.formats.reply import Reply
from fumehood.executor.formats.strict_json import JsonError

NAME = "openai-responses"
DEFINITIONS = (
    ({"type": "shell"}, ("run_terminal",)),
    ({"type": "apply_patch"}, ("write_file", "edit_file")),
)
# The reply to a `computer_call` must hold a picture. This one is a single transparent pixel.
_NO_SCREEN = {
    "type": "computer_screenshot",
    "image_url": "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAAC0"
    "lEQVR4nGNgAAIAAAUAAXpeqz8AAAAASUVORK5CYII=",
}
# For each type of call: the type of its reply, and a function that gives that reply's fields.
_REPLIES: dict[str, tuple[str, Callable[[Reply], Node]]] = {
    "shell_call": ("shell_call_output", lambda reply: {"output": _shell_output(reply)}),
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
    """Whether the provider runs this item itself."""
    in_container = as_node(item.get("environment")).get("type") == "container_reference"
    is_search = item.get("type") == "tool_search_call"
    return in_container or (is_search and item.get("execution") != "client")


def caller_of(item: Node) -> Node:
    """The `caller` field, which routes an output to the hosted program that made the call."""
    caller = as_node(item.get("caller"))
    known = {key: caller[key] for key in ("type", "caller_id") if isinstance(caller.get(key), str)}
    return {"caller": known} if known else {}


def read_call(item: Node) -> Proposal:
    kind = item["type"]
    echo = {"type": _REPLIES[kind][0], **caller_of(item)}
    call_id = item.get("id" if kind == "mcp_approval_request" else "call_id")
    inner = as_node(item.get("action") or item.get("operation"))
    tool = item.get("name") or kind
    arguments: Node = {}
    form = fault = None
    commands = ()
    try:
        if kind == "shell_call":
            tool, arguments, commands = "run_terminal", _line(inner), tuple(inner["commands"])
            if type(inner.get("max_output_length")) is int:
                echo["max_output_length"] = inner["max_output_length"]
        elif kind == "apply_patch_call":
            tool, arguments, form = _patch(inner)
        else:
            raise JsonError("unsupported_call", "only function tools, shell and apply_patch run")
    except JsonError as error:
        fault = error
    call = make_proposal(NAME, item, call_id, tool, arguments, (item, inner), fault)
    return replace(call, _form=form, _commands=commands)._with_terms(echo=echo)


def reply_of_its_type(reply: Reply) -> Node:
    echo = echoed(reply, "type", "caller", "max_output_length")
    key = "approval_request_id" if echo["type"] == "mcp_approval_response" else "call_id"
    return {**echo, key: reply.call_id, **_FIELDS[echo["type"]](reply)}


def _line(action: Node) -> Node:
    """The arguments of `run_terminal`. The commands are joined, to be checked together."""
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


def _shell_output(reply: Reply) -> list[Node]:
    """Each command's streams and outcome, within `max_output_length`, unless that is tiny."""
    commands = reply.answer.get("parts") or [reply]
    wanted = reply.answer["echo"].get("max_output_length")
    if wanted is None:
        return _entries(commands, reply._room)
    room = max(0, min(reply._room, wanted))
    entries = _entries(commands, room)
    excess = sum(len(each["stdout"]) + len(each["stderr"]) for each in entries) - wanted
    return _entries(commands, max(room - excess, room // 2)) if excess > 0 else entries


def _entries(commands: list[Reply], room: int) -> list[Node]:
    streams = [stream for command in commands for stream in _apart(command)]
    sizes = [byte_size(stream.tool_text()) for stream in streams]
    rooms = shares(sizes, room)
    # A refused command has no output, so its findings get all the room.
    fitted = [
        replace(stream, _room=share if size else room)
        for stream, size, share in zip(streams, sizes, rooms, strict=True)
    ]
    return [_entry(*pair) for pair in zip(fitted[::2], fitted[1::2], strict=True)]


def _apart(command: Reply) -> tuple[Reply, Reply]:
    """Splits a command's reply in two: one with its stdout alone, and one with all the rest."""
    fields, streams = command._fields, dict(command._streams)
    rest: Node = {"stderr": "", "error": None, "denials": [], "warnings": [], "jobs": []}
    shown = {"stdout": streams.pop("stdout", Excerpt(fields["stdout"]))}
    stdout = replace(command, _fields=fields | rest, _streams=shown)
    # An empty stdout stays in the second reply, so that it gives the note on redrawn lines.
    streams["stdout"] = Excerpt("", redrawn=shown["stdout"].redrawn)
    return stdout, replace(command, _streams=streams)


def _entry(stdout: Reply, rest: Reply) -> Node:
    printed = stdout.tool_text()
    ended = {"type": "exit", "exit_code": rest.exit_code}
    return {
        "stdout": stdout._marked(printed) if printed else "",
        "stderr": rest.text.removesuffix("The call ended without output.").rstrip("\n"),
        "outcome": {"type": "timeout"} if rest.exit_code is None else ended,
    }
