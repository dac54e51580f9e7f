"""The `bash` and text editor tools that Anthropic's models are trained on, as our built-ins."""

from collections.abc import Callable
from dataclasses import replace

from fumehood.executor.formats.proposal import Node, Proposal, with_own_names

DEFINITIONS = (
    ({"type": "bash_20250124", "name": "bash"}, ("run_terminal",)),
    (
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
        ("read_file", "write_file", "edit_file"),
    ),
)
_EDITORS = ("str_replace_based_edit_tool", "str_replace_editor")
# For each editor command: our built-in, its form, and our names for the command's arguments.
_COMMANDS: dict[str, tuple[str, str | None, dict[str, str]]] = {
    "view": ("read_file", None, {}),
    "create": ("write_file", None, {"file_text": "content"}),
    "str_replace": ("edit_file", None, {"old_str": "old", "new_str": "new"}),
    "insert": ("edit_file", "insert_text", {"insert_line": "after_line", "insert_text": "text"}),
}
# Anthropic's own code treats null in these arguments as absent.
_OPTIONAL = (
    *("command", "restart", "view_range", "file_text"),
    *("old_str", "new_str", "insert_line", "insert_text"),
)
_PHRASES = {
    "`(old|new)`": r"`\1_str`",
    ", or set replace_all": "",
    "with offset and limit": "with view_range",
    r"with offset=(\d+)": r"with view_range [\1, -1]",
    r"offset (?=\d+ is past)": "line ",
}


def as_builtin(call: Proposal, folder_at: Callable[[str], str | None]) -> Proposal:
    """An argument that the provider does not define is passed on, for the schema to refuse."""
    given = {k: v for k, v in call.arguments.items() if v is not None or k not in _OPTIONAL}
    if call.tool == "bash":
        return _bash(call, given)
    if call.tool not in _EDITORS:
        return call
    command = given.pop("command", None)
    if not isinstance(command, str) or command not in _COMMANDS:
        return call.refused(f"command must be one of: {', '.join(_COMMANDS)}", "unsupported_call")
    call = call._with_terms(phrases=_PHRASES)
    tool, form, names = _COMMANDS[command]
    if command == "view":
        return _view(call, given, folder_at)
    if command == "str_replace":
        given.setdefault("new_str", "")
    if command == "insert" and "new_str" in given:  # As in the editors before 20250728.
        names = {**names, "new_str": "text"}
    return _as(call, tool, form, given, names)


def _bash(call: Proposal, given: Node) -> Proposal:
    restarts = given.pop("restart", False)
    if not isinstance(restarts, bool):
        return call.refused("restart must be true or false", "invalid_arguments")
    if restarts:
        given.setdefault("command", "echo The shell was restarted.")
    return _as(replace(call, _restarts=restarts), "run_terminal", None, given, {"command": "cmd"})


def _view(call: Proposal, given: Node, folder_at: Callable[[str], str | None]) -> Proposal:
    match given.pop("view_range", None):
        case None:
            if isinstance(given.get("path"), str) and folder_at(given["path"]):
                return _as(call, "read_file", "list_folder", given, {})
        case [first, last] if _is_range(first, last) and not given.keys() & {"offset", "limit"}:
            given |= {"offset": first} | ({} if last == -1 else {"limit": last - first + 1})
        case _:
            expected = "[FIRST, LAST]: lines count from 1, and LAST is -1 or at least FIRST"
            return call.refused(f"view_range must be {expected}", "invalid_arguments")
    return _as(call._with_terms(numbered=True), "read_file", None, given, {})


def _is_range(first: object, last: object) -> bool:
    return type(first) is int and type(last) is int and first >= 1 and (last >= first or last == -1)


def _as(
    call: Proposal, tool: str, form: str | None, given: Node, names: dict[str, str]
) -> Proposal:
    call = with_own_names(replace(call, tool=tool, arguments=given, _form=form), names)
    return call._with_terms(arguments={own: theirs for theirs, own in names.items()})
