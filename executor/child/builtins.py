"""The built-in tools. Path arguments arrive resolved, relative to the working folder."""

import codecs
import json
import os
import sys

from fumehood.executor.child import writing
from fumehood.workspace.files import is_real_folder, open_beneath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# In the private home: the hidden paths, which a backend that cannot mount leaves in plain view.
HIDDEN_LIST = ".config/fumehood/hidden.json"
_MAX_FILES = 2000
_MAX_MATCHES = 100
_MAX_NAMED = 20
_LONGEST_MATCH = 300
_LARGEST_SEARCHED_FILE = 8 << 20


class Builtins:
    """A method for each built-in, which takes the tool's arguments and returns its value."""

    def __init__(self, *, may_replace: bool, largest_reply: int, temporary: str) -> None:
        # False unless replacing this file was approved, so one that appeared since is kept.
        self._may_replace = may_replace
        self._largest_reply = largest_reply
        self._temporary = temporary

    def calc(self, expression: str) -> float:
        from fumehood.executor.child import arithmetic

        return arithmetic.evaluate(arithmetic.parse(expression))

    def write_file(self, path: str, content: str) -> dict[str, object]:
        size = writing.write_text(path, content, self._temporary, may_replace=self._may_replace)
        return {"path": path, "bytes": size}

    def create_note(self, filename: str, content: str) -> dict[str, object]:
        return self.write_file(filename, content)

    def read_file(self, path: str) -> str:
        with open(open_beneath(".", path, os.O_RDONLY), "rb") as file:
            if (size := os.fstat(file.fileno()).st_size) > self._largest_reply:
                raise ValueError(
                    f"{path} has {size} bytes, above the output limit of {self._largest_reply}"
                )
            try:
                return file.read().decode("utf-8-sig")
            except UnicodeDecodeError:
                raise writing.not_text(path) from None

    def read_note(self, filename: str) -> str:
        return self.read_file(filename)

    def append_checklist(self, filename: str, item: str) -> dict[str, object]:
        return {"path": filename, "bytes": writing.append_line(filename, f"- [ ] {item}")}

    def list_files(self) -> list[str]:
        names: list[str] = []
        for name in _files():
            if len(names) == _MAX_FILES:
                return [*names, f"... (the list stops at {_MAX_FILES} files)"]
            names.append(name)
        return names

    def search_docs(self, q: str) -> list[dict[str, object]]:
        wanted = q.casefold()
        matches: list[dict[str, object]] = []
        skipped: dict[str, str] = {}
        for path, number, line in _lines(skipped):
            if (found := line.casefold().find(wanted)) >= 0:
                if len(matches) == _MAX_MATCHES:
                    print(f"the search stops at {_MAX_MATCHES} matches", file=sys.stderr)
                    break
                start = max(0, found - _LONGEST_MATCH // 2)
                end = start + _LONGEST_MATCH
                # Redaction knows a secret that is cut short by these marks.
                cut = ("..." * (start > 0), line[start:end], "..." * (end < len(line)))
                matches.append({"path": path, "line": number, "text": "".join(cut).strip()})
        for path, reason in list(skipped.items())[:_MAX_NAMED]:
            print(f"{path} was not searched in full: {reason}", file=sys.stderr)
        if len(skipped) > _MAX_NAMED:
            print(f"nor were {len(skipped) - _MAX_NAMED} more files", file=sys.stderr)
        return matches


def _files() -> "Iterator[str]":
    """Regular files in name order, shallowest first. Hidden ones are left out."""
    with open(os.path.join(os.environ["HOME"], HIDDEN_LIST), "rb") as file:
        hidden = set(json.load(file))
    folders = [""]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder or "."), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            if path in hidden:
                continue
            if is_real_folder(entry):
                if entry.name != ".git":
                    folders.append(path)
            elif os.path.isfile(path):
                yield path


def _lines(skipped: dict[str, str]) -> "Iterator[tuple[str, int, str]]":
    """Each line of each text file. `skipped` gains the files that were not read whole, and why."""
    for path in _files():
        try:
            with open(open_beneath(".", path, os.O_RDONLY), "rb") as file:
                data = file.read(_LARGEST_SEARCHED_FILE)
                is_cut = bool(file.read(1))
        except OSError as error:
            if not os.path.islink(path):
                skipped[path] = error.strerror or ""
            continue
        if b"\0" in data:
            if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                skipped[path] = "it is not UTF-8"
            continue
        for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1):
            try:
                yield path, number, line.decode()
            except UnicodeDecodeError:
                skipped[path] = "it is not UTF-8"
        if is_cut:
            skipped[path] = "it is larger than 8 MiB"
