"""Our own format: `{"tool": NAME, "arguments": {...}}`, answered with the result's fields."""

from fumehood.audit.text import shorten
from fumehood.executor.formats.format import Format
from fumehood.executor.formats.proposal import Proposal, as_node, has, json_start, make_proposal
from fumehood.executor.formats.reply import Reply
from fumehood.executor.formats.strict_json import JsonError


def read_call(value: object, format: str = "plain", name_key: str = "tool") -> Proposal:
    """Reads a plain call, and refuses unknown keys. An error advises `name_key` for the name."""
    outer = as_node(value)
    wrapped = "tool_call" in outer
    call = as_node(outer["tool_call"]) if wrapped else outer
    shape = f'a call is {{"{name_key}": NAME, "arguments": {{...}}}}'
    name_key = "tool" if "tool" in call else "name"
    arguments_key = "args" if "args" in call and "arguments" not in call else "arguments"
    known = {name_key, arguments_key, "id"}
    if call.get("type") == "tool_call":  # LangChain's label.
        known.add("type")
    unknown = [key for key in call if key not in known]
    if wrapped:
        # Recorded outputs carry a label for their reader. It is never passed to the tool.
        labels = ["description"] if isinstance(outer.get("description"), str) else []
        unknown += [key for key in outer if key not in ("tool_call", "id", *labels)]
    fault = None
    if {"tool", "name"} <= call.keys() or {"arguments", "args"} <= call.keys():
        fault = JsonError("ambiguous_proposal", f"the name or arguments are given twice; {shape}")
    elif name_key not in call:
        fault = JsonError("invalid_proposal", f"this is not a call or a model message; {shape}")
    elif unknown:
        names = ", ".join(shorten(json_start(key), 80) for key in unknown[:5])
        fault = JsonError("invalid_proposal", f"unknown key {names}; {shape} and nothing else")
    elif arguments_key not in call:
        fault = JsonError("invalid_proposal", f'"arguments" is missing; {shape}')
    call_id = call.get("id", outer.get("id"))
    name, arguments = call.get(name_key), call.get(arguments_key)
    return make_proposal(format, value, call_id, name, arguments, (outer, call), fault)


def read_printed_call(value: object) -> Proposal:
    """Like `read_call`, but also accepts the key names that Llama and Command models use."""
    node = as_node(value)
    keys = node.keys() - {"type"} if node.get("type") == "function" else node.keys()
    for call_id, name in (("id", "name"), ("tool_call_id", "tool_name")):
        if keys - {call_id} == {name, "parameters"}:
            parts = (node.get(call_id), node[name], node["parameters"])
            return make_proposal("llama3", value, *parts, (node,))
    return read_call(value)


FORMAT = Format(
    "plain",
    list,
    Reply.marked_fields,
    lambda node, _: [read_call(node)] if has(node, "tool_call") else None,
    keys=("tool_call",),
)
