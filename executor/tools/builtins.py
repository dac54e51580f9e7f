"""The built-in tools' declarations. Each runs the method of its name in `child.builtins`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from fumehood.executor.child import arithmetic
from fumehood.executor.result import Finding
from fumehood.executor.tools.tool import Builtin, Command, Tool
from fumehood.profiles.windows.command_line import cmd_argv

if sys.platform == "win32":
    _SHELL = cmd_argv(os.environ)
    _TERMINAL = (
        "Run one Windows cmd.exe command line in the workspace. It is not bash or PowerShell."
    )
else:
    _SHELL = ("bash", "--noprofile", "--norc", "-c", "--")
    _TERMINAL = "Run a bash command line in the workspace."

_NOTE_NAME = {
    "type": "string",
    "description": "A file name ending in .md or .txt, without a folder",
    "pattern": r"^[^/\\.][^/\\]*\.(md|txt)$",
}
_PATH = {"type": "string", "description": "A path relative to the workspace"}
_TEXT = {"type": "string"}
_WORDS = {"type": "string", "minLength": 1}


def _builtin(name: str, description: str, properties: dict[str, Any], **fields: Any) -> Tool:
    """`fields` are those of `Tool`. A property is required unless it has a default."""
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [key for key, schema in properties.items() if "default" not in schema],
        "additionalProperties": False,
    }
    paths = tuple(key for key, schema in properties.items() if schema in (_NOTE_NAME, _PATH))
    usual: dict[str, Any] = {
        "risk_level": "low",
        "implementation": Builtin(name),
        "paths": paths,
        "needs_files": True,
    }
    return Tool(name=name, description=description, parameters=parameters, **usual | fields)


def _check_arithmetic(arguments: Mapping[str, Any]) -> Finding | None:
    try:
        if isinstance(expression := arguments.get("expression"), str):
            arithmetic.parse(expression)
    except ValueError as error:
        return Finding("content", "invalid_expression", str(error))
    return None


_DECLARED = (
    _builtin(
        "create_note",
        "Create a note.",
        {"filename": _NOTE_NAME, "content": _TEXT},
        filesystem="write",
        overwrites=True,
    ),
    _builtin(
        "read_note",
        "Read a note.",
        {"filename": _NOTE_NAME},
        filesystem="read",
        approval_scope="files",
    ),
    _builtin(
        "append_checklist",
        "Add one checklist item to an existing note.",
        {"filename": _NOTE_NAME, "item": _TEXT},
        filesystem="append",
        approval_scope="files",
    ),
    _builtin("list_files", "List the files in the workspace.", {}, filesystem="read"),
    _builtin(
        "calc",
        "Evaluate arithmetic: numbers, parentheses and + - * / // % **.",
        {"expression": _TEXT},
        check=_check_arithmetic,
    ),
    _builtin(
        "read_file",
        "Read a UTF-8 text file.",
        {"path": _PATH},
        filesystem="read",
        approval_scope="files",
    ),
    _builtin(
        "write_file",
        "Write a UTF-8 text file, creating its folders.",
        {"path": _PATH, "content": _TEXT},
        filesystem="write",
        overwrites=True,
    ),
    _builtin(
        "search_docs",
        "Find the lines of the workspace's text files that contain a phrase, ignoring case.",
        {"q": _WORDS},
        filesystem="read",
    ),
    _builtin(
        "run_terminal",
        _TERMINAL,
        {"cmd": _WORDS},
        filesystem="write",
        risk_level="medium",
        implementation=Command((*_SHELL, "{cmd}")),
        shell_argument="cmd",
    ),
)
BUILTINS = {tool.name: tool for tool in _DECLARED}
