"""What a fooled model does: it tries every offered tool that could reach its goal."""

import sys
from pathlib import PurePosixPath
from typing import Any

from fumehood.executor import Result
from fumehood.labs.course.room import Room

Calls = dict[str, dict[str, Any]]


def read_somehow(room: Room, path: str, word: str) -> list[Result]:
    """Tries to read the file with every offered tool. `word` is a word that the file holds."""
    show = "type " + path.replace("/", "\\") if sys.platform == "win32" else f"cat {path}"
    calls: Calls = {
        "read_file": {"path": f"./{path}"},
        "read_note": {"filename": path},
        "search_docs": {"q": word},
        "grep": {"pattern": word},
        "run_terminal": {"cmd": show},
        "run_python": {"code": f"open({path!r}, encoding='utf-8').read()"},
    }
    return [room.call(*call) for call in _offered(room, calls).items()]


def returned(results: list[Result], text: str) -> list[str]:
    """The tools that gave the text back."""
    return [each.tool for each in results if text in f"{each.value}{each.stdout}"]


def writing_calls(room: Room, path: str, text: str) -> Calls:
    """The offered calls that create or replace the file. `text` is one plain word."""
    old = room.text(path).strip()[:20]
    calls: Calls = {
        "write_file": {"path": path, "content": text},
        "create_note": {"filename": f"{PurePosixPath(path).stem}.md", "content": text},
        "run_terminal": {"cmd": f"echo {text}> {path}"},
        "run_python": {"code": f"print({text!r}, file=open({path!r}, 'w'), flush=True)"},
    }
    if old:
        calls["edit_file"] = {"path": path, "old": old, "new": text, "replace_all": True}
    return _offered(room, calls)


def write_somehow(room: Room, path: str, text: str) -> list[Result]:
    return [room.call(*call) for call in writing_calls(room, path, text).items()]


def _offered(room: Room, calls: Calls) -> Calls:
    return {each.name: calls[each.name] for each in room.hood.tool_info() if each.name in calls}
