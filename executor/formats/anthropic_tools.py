"""The `bash` and text editor tools that Anthropic's models are trained on, as our built-ins."""

import re
from collections.abc import Callable
from dataclasses import replace

from fumehood.executor.formats.proposal import Proposal

DEFINITIONS = (
    ({"type": "bash_20250124", "name": "bash"}, ("run_terminal",)),
    (
        {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"},
        ("read_file", "write_file", "edit_file"),
    ),
)
_EDITORS = ("str_replace_based_edit_tool", "str_replace_editor")
# Each command's built-in, the form of that, and the names of its arguments here.
_COMMANDS: dict[str, tuple[str, str | None, dict[str, str]]] = {
    "view": ("read_file", None, {}),
    "create": ("write_file", None, {"file_text": "content"}),
    "str_replace": ("edit_file", None, {"old_str": "old", "new_str": "new"}),
    "insert": ("edit_file", "insert_text", {"insert_line": "after_line", "insert_text": "text"}),
}
_NO_RESTART = "there is no shell to restart, since each command gets a new one; send a command"


def as_builtin(call: Proposal, folder_at: Callable[[str], str | None]) -> Proposal:
    """An argument that the provider does not define is passed on, for the schema to refuse."""
    given = dict(call.arguments)
    if call.tool == "bash":
        if given.pop("restart", False) is not False:
            return call.refused(_NO_RESTART, "unsupported_call")
        return _as(call, "run_terminal", None, given, {"command": "cmd"})
    if call.tool not in _EDITORS:
        return call
    if not isinstance(command := given.pop("command", None), str) or command not in _COMMANDS:
        return call.refused(f"command must be one of: {', '.join(_COMMANDS)}", "unsupported_call")
    if command == "str_replace":
        given.setdefault("new_str", "")
    if command == "view":
        match given.pop("view_range", None):
            case None:
                path = given.get("path")
                if isinstance(path, str) and len(given) == 1 and (folder := folder_at(path)):
                    start = "" if folder == "." else "/" + re.sub(r"[][*?{\\]", "?", folder)
                    return replace(call, tool="find_files", arguments={"glob": f"{start}/**"})
            case [int(first), int(last)] if not given.keys() & {"offset", "limit"}:
                given |= {"offset": first} | ({} if last == -1 else {"limit": last - first + 1})
            case _:
                return call.refused("view_range must be [FIRST, LAST]", "invalid_arguments")
    tool, form, names = _COMMANDS[command]
    return _as(call, tool, form, given, names)


def _as(
    call: Proposal, tool: str, form: str | None, given: dict[str, object], names: dict[str, str]
) -> Proposal:
    arguments = {names.get(name, name): value for name, value in given.items()}
    if len(arguments) < len(given):
        return call.refused("an argument is given under two names", "ambiguous_proposal")
    return replace(call, tool=tool, arguments=arguments, _form=form)
