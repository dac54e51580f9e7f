"""The policies that have names."""

from fumehood.executor.policy import Document, Session

_NOTES = ("create_note", "read_note", "append_checklist", "list_files", "calc")
_READING = ("read_file", "read_note", "list_files", "search_docs", "calc")

PRESETS = {
    "read-only": Document(session=Session(mode="read-only", tools=_READING)),
    "notes": Document(session=Session(mode="auto", tools=_NOTES)),
}
