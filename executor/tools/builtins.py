"""The built-in tools' declarations. Each runs the method of its name in `child.builtins`."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from fumehood.executor.child import arithmetic
from fumehood.executor.result import Finding
from fumehood.executor.tools.tool import Builtin, Command, JobInput, PythonCode, Tool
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
_NONEMPTY = {"type": "string", "minLength": 1}
_SECONDS = {"type": "number", "exclusiveMinimum": 0, "description": "In seconds"}
_INTERACTIVE = {
    "type": "boolean",
    "description": "Start it on a terminal, for a program that prompts, such as a debugger. The "
    "call returns when it waits for input, or after timeout (default 5), and send_input goes on",
}
_GLOB = {
    "type": "string",
    "minLength": 1,
    "description": "Such as *.py, which matches at any depth, or src/**/*.{js,ts}",
}
_SEARCHING = ("fumehood.executor.child.searching", "pathspec", "pydantic_core")


def _count(description: str) -> dict[str, Any]:
    return {"type": "integer", "minimum": 1, "description": description}


def _builtin(
    name: str,
    description: str,
    required: dict[str, Any],
    optional: dict[str, Any] | None = None,
    **fields: Any,
) -> Tool:
    """Each parameter's name maps to its schema. `fields` are those of `Tool`."""
    properties = required | (optional or {})
    parameters = {
        "type": "object",
        "properties": properties,
        "required": [*required],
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
        if isinstance(arguments.get("expression"), str):
            arithmetic.parse(arguments["expression"])
    except ValueError as error:
        return Finding("content", "invalid_expression", str(error))
    return None


def _check_timeout(arguments: Mapping[str, Any]) -> Finding | None:
    """A policy may have replaced the schema, and the supervisor itself uses this number."""
    seconds = arguments.get("timeout", 1)
    if type(seconds) in (int, float) and seconds > 0:
        return None
    return Finding("content", "invalid_argument", "timeout must be a number of seconds above zero")


def _check_code(arguments: Mapping[str, Any]) -> Finding | None:
    if not isinstance(arguments.get("code"), str):
        return Finding("content", "invalid_argument", "code must be a string")
    return _check_timeout(arguments)


def _check_input(arguments: Mapping[str, Any]) -> Finding | None:
    pid = arguments.get("pid")
    is_whole = type(pid) is int or (type(pid) is float and pid.is_integer())
    if not (is_whole and isinstance(arguments.get("text"), str)):
        message = "pid must be a whole number, and text a string"
        return Finding("content", "invalid_argument", message)
    return _check_timeout(arguments)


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
        "Read a UTF-8 text file, or some of its lines. A PNG, JPEG, GIF or WebP file is shown.",
        {"path": _PATH},
        {
            "offset": _count("The first line, from 1"),
            "limit": _count("How many lines"),
            "column": _count("For a very long first line: the character to start at, from 1"),
        },
        filesystem="read",
        approval_scope="files",
        position_arguments=("offset", "column"),
        advice="Read them with offset and limit, and column within a line.",
    ),
    _builtin(
        "edit_file",
        "Replace exact text in a UTF-8 file. It must match once, unless replace_all is set.",
        {
            "path": _PATH,
            "old": {
                **_NONEMPTY,
                "description": "The text as the file has it, with its indentation",
            },
            "new": _TEXT,
        },
        {"replace_all": {"type": "boolean"}},
        filesystem="write",
    ),
    _builtin(
        "find_files",
        "List the files whose paths match a glob. Ignored files are left out.",
        {"glob": _GLOB},
        filesystem="read",
        implementation=Builtin("find_files", _SEARCHING),
        advice="Narrow the glob to see them.",
    ),
    _builtin(
        "grep",
        "Find the lines that match a regular expression, as path:line:text. "
        "Ignored files are left out, unless path names them.",
        {"pattern": {**_NONEMPTY, "description": "No lookaround. Start with (?i) to ignore case"}},
        {"path": _PATH, "glob": _GLOB},
        filesystem="read",
        needs_files=False,
        implementation=Builtin("grep", _SEARCHING, programs=("rg",)),
        advice="Narrow the pattern, path or glob to see them.",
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
        {"q": _NONEMPTY},
        filesystem="read",
    ),
    _builtin(
        "run_terminal",
        _TERMINAL,
        {"cmd": _NONEMPTY},
        {"timeout": _SECONDS, "interactive": _INTERACTIVE},
        filesystem="write",
        risk_level="medium",
        implementation=Command((*_SHELL, "{cmd}")),
        shell_argument="cmd",
        timeout_argument="timeout",
        check=_check_timeout,
        advice="To see them, filter the output, or send it to a file and read that.",
        runs_model_code=True,
        network=None,
    ),
    _builtin(
        "send_input",
        "Type to a job that run_terminal started with interactive, and get what it prints next. "
        "The call returns when the job waits for input or ends, or after timeout (default 5).",
        {
            "pid": _count("The job's process"),
            "text": {
                **_TEXT,
                "description": "End a line with \\n. Ctrl-C is \\u0003 and Ctrl-D is \\u0004. "
                "Empty text only gets new output",
            },
        },
        {"timeout": _SECONDS},
        filesystem="write",
        risk_level="medium",
        implementation=JobInput("run_terminal"),
        timeout_argument="timeout",
        check=_check_input,
        advice="To see them, make the job print less at a time.",
        runs_model_code=True,
        network=None,
    ),
    _builtin(
        "run_python",
        "Run Python code, in the workspace's .venv if it has one. It gives the value of the last "
        "expression, and shows matplotlib figures. The code may use await.",
        {"code": _NONEMPTY},
        {"timeout": _SECONDS},
        filesystem="write",
        risk_level="medium",
        implementation=PythonCode("code"),
        timeout_argument="timeout",
        check=_check_code,
        advice="To see them, print a smaller part.",
        runs_model_code=True,
        network=None,
    ),
)
BUILTINS = {tool.name: tool for tool in _DECLARED}
# A form is another set of arguments, beside `path`, with which a provider's own tool uses a file
# built-in. Forms are not separate tools, because a separate tool would bypass the host's grants.
FORMS: dict[str, dict[str, Any]] = {
    "insert_text": {"after_line": {"type": "integer", "minimum": 0}, "text": _TEXT},
    "list_folder": {},
    "patch_file": {"diff": _NONEMPTY},
    "delete_file": {"delete": {"const": True}},
}
