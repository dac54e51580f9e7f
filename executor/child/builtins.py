"""The built-in tools. Path arguments arrive resolved, relative to the working folder."""

import json
import os

from fumehood.workspace.files import is_real_folder, open_beneath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator

# In the private home: the hidden paths, which a backend that cannot mount leaves in plain view.
HIDDEN_LIST = ".config/fumehood/hidden.json"
_MOST_FILES = 2000
_MOST_MATCHES = 100
_LONGEST_MATCH = 300
_LARGEST_SEARCHED_FILE = 8 << 20


class Builtins:
    def __init__(self, *, may_replace: bool, largest_reply: int) -> None:
        # False unless replacing this file was approved, so one that appeared since is kept.
        self._may_replace = may_replace
        self._largest_reply = largest_reply

    def calc(self, expression: str) -> float:
        from fumehood.executor.child import arithmetic

        return arithmetic.evaluate(arithmetic.parse(expression))

    def write_file(self, path: str, content: str) -> dict[str, object]:
        data = content.encode()
        flags = os.O_WRONLY | os.O_CREAT | (os.O_TRUNC if self._may_replace else os.O_EXCL)
        with open(open_beneath(".", path, flags), "wb") as file:
            file.write(data)
        return {"path": path, "bytes": len(data)}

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
                raise ValueError(f"{path} is not UTF-8 text") from None

    def read_note(self, filename: str) -> str:
        return self.read_file(filename)

    def append_checklist(self, filename: str, item: str) -> dict[str, object]:
        with open(open_beneath(".", filename, os.O_RDWR | os.O_APPEND), "r+b", 0) as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 4096))
            end = file.read()
            newline = b"\r\n" if b"\r\n" in end else b"\n"
            lead = newline if end and not end.endswith(b"\n") else b""
            written = file.write(lead + b"- [ ] " + item.encode() + newline)
        return {"path": filename, "bytes": written}

    def list_files(self) -> list[str]:
        names: list[str] = []
        for name in _files():
            if len(names) == _MOST_FILES:
                return [*names, f"... (the list stops at {_MOST_FILES} files)"]
            names.append(name)
        return names

    def search_docs(self, q: str) -> list[dict[str, object]]:
        wanted = q.casefold()
        matches: list[dict[str, object]] = []
        for path in _files():
            for number, line in enumerate(_searchable_text(path).split("\n"), 1):
                if (found := line.casefold().find(wanted)) >= 0:
                    start = max(0, found - _LONGEST_MATCH // 2)
                    end = start + _LONGEST_MATCH
                    # Redaction knows a secret that is cut short by these marks.
                    cut = ("..." * (start > 0), line[start:end], "..." * (end < len(line)))
                    excerpt = "".join(cut).strip()
                    matches.append({"path": path, "line": number, "text": excerpt})
                    if len(matches) == _MOST_MATCHES:
                        return matches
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


def _searchable_text(path: str) -> str:
    try:
        with open(open_beneath(".", path, os.O_RDONLY), "rb") as file:
            data = file.read(_LARGEST_SEARCHED_FILE)
    except OSError:
        return ""
    return "" if b"\0" in data else data.decode("utf-8-sig", "replace")
