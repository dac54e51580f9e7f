"""The policies that have names."""

from fumehood.executor.policy.course import COURSE
from fumehood.executor.policy.document import (
    Document,
    Permissions,
    SandboxSettings,
    Session,
    ToolEntry,
)

_NOTES = ("create_note", "read_note", "append_checklist", "list_files", "calc")
_READING = ("read_file", "read_note", "list_files", "search_docs", "calc")
_ANALYSIS = (*_READING, "run_terminal")
_CODING = (*_ANALYSIS, "write_file", "create_note", "append_checklist")
_FILE_TOOLS = ("read_file", "edit_file", "write_file", "find_files", "grep")
_AGENT = (*_FILE_TOOLS, "run_terminal", "send_input", "run_python")
# Programs that read and print, and are not interpreters.
_BATCH_PROGRAMS = (
    *("basename", "cat", "cut", "diff", "dirname", "du", "echo", "find", "grep", "head", "ls"),
    *("printf", "pwd", "sort", "stat", "tail", "tr", "uniq", "wc"),
)

PRESETS = {
    "read-only": Document(session=Session(mode="read-only", tools=_READING)),
    "notes": Document(session=Session(mode="auto", tools=_NOTES)),
    "analysis": Document(session=Session(mode="confirm", tools=_ANALYSIS)),
    "batch": Document(
        session=Session(mode="auto", tools=_ANALYSIS, programs=_BATCH_PROGRAMS),
        tools=(ToolEntry(name="run_terminal", permissions=Permissions(filesystem="read")),),
    ),
    "coding": Document(session=Session(mode="confirm", tools=_CODING)),
    "agent": Document(
        session=Session(
            mode="auto",
            tools=_AGENT,
            overwrite="allow",
            max_reply="30KB",
            persistent=True,
            keep_undo=True,
        ),
        sandbox=SandboxSettings(cache=True, timeout=300),
    ),
    "course": COURSE,
}
