"""The built-in tools' definitions. Their code is in `child.builtins`."""

import os
import sys
from typing import NamedTuple

from fumehood.executor.policy.document import Filesystem, Risk
from fumehood.executor.tools.tool import Builtin, Tool
from fumehood.profiles.windows.command_line import cmd_argv

# Built-ins that replace a whole file, which is irreversible if the file exists.
REPLACING = ("create_note", "write_file")
TERMINAL = "run_terminal"


class Shell(NamedTuple):
    # What comes before the line.
    argv: tuple[str, ...]
    # For the model, which must know whose syntax to write.
    description: str


BASH = Shell(
    ("bash", "--noprofile", "--norc", "-c", "--"),
    "Run a bash command line in the workspace.",
)
CMD = Shell(
    cmd_argv(os.environ),
    "Run one Windows cmd.exe command line in the workspace. It is not bash or PowerShell.",
)
SHELL = CMD if sys.platform == "win32" else BASH

_NOTE_NAME = {
    "type": "string",
    "description": "A file name ending in .md or .txt, without a folder",
    "pattern": r"^[^/\\.][^/\\]*\.(md|txt)$",
}
_PATH = {"type": "string", "description": "A path relative to the workspace"}
_TEXT = {"type": "string"}


def _builtin(
    name: str,
    description: str,
    filesystem: Filesystem,
    risk_level: Risk = "low",
    /,
    **properties: dict[str, object] | dict[str, str],
) -> Tool:
    return Tool(
        name=name,
        description=description,
        parameters={
            "type": "object",
            "properties": properties,
            "required": list(properties),
            "additionalProperties": False,
        },
        filesystem=filesystem,
        paths=tuple(key for key in properties if key in ("filename", "path")),
        risk_level=risk_level,
        implementation=Builtin(name),
    )


BUILTINS = {
    tool.name: tool
    for tool in (
        _builtin("create_note", "Create a note.", "write", filename=_NOTE_NAME, content=_TEXT),
        _builtin("read_note", "Read a note.", "read", filename=_NOTE_NAME),
        _builtin(
            "append_checklist",
            "Add one checklist item to an existing note.",
            "append",
            filename=_NOTE_NAME,
            item=_TEXT,
        ),
        _builtin("list_files", "List the files in the workspace.", "read"),
        _builtin(
            "calc",
            "Evaluate arithmetic: numbers, parentheses and + - * / // % **.",
            "none",
            expression=_TEXT,
        ),
        _builtin("read_file", "Read a UTF-8 text file.", "read", path=_PATH),
        _builtin(
            "write_file",
            "Write a UTF-8 text file, creating its folders.",
            "write",
            path=_PATH,
            content=_TEXT,
        ),
        _builtin(
            "search_docs",
            "Find the lines of the workspace's text files that contain a phrase, ignoring case.",
            "read",
            q={"type": "string", "minLength": 1},
        ),
        _builtin(
            TERMINAL,
            SHELL.description,
            "write",
            "medium",
            cmd={"type": "string", "minLength": 1},
        ),
    )
}
