"""The built-in tools. Path arguments arrive resolved, relative to the working folder."""

import binascii
import codecs
import io
import os
import sys
from itertools import islice

from fumehood.executor.child import editing, listing, pictures, reading, writing
from fumehood.workspace.paths.files import Folder, open_beneath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import TypeVar

    _Item = TypeVar("_Item")

_MAX_FILES = 2000
_MAX_MATCHES = 100
_MAX_FOUND_FILES, _MAX_FOUND_LINES = 1000, 500
_LARGEST_SEARCHED_FILE = 8 << 20
# Bytes of a reply that are reserved for the JSON around the value.
_WRAPPING = 100


class Builtins:
    """A method for each built-in, which takes the tool's arguments and returns its value."""

    def __init__(
        self,
        *,
        may_replace: bool,
        largest_reply: int,
        temporary: str,
        programs: dict[str, str | None],
        as_named: list[str],
        job_logs: list[str] | None = None,
    ) -> None:
        # This is false unless replacing the file was approved, so a file that appeared since stays.
        self._may_replace = may_replace
        self._largest_reply = largest_reply
        self._temporary = temporary
        self._programs = programs
        # The paths before their links were resolved.
        self._as_named = as_named
        # If the path names a background job's log: its text, from each sandbox that has one.
        self._job_logs = job_logs
        # The pictures that a method returns beside its value.
        self.images: list[dict[str, str]] = []

    def calc(self, expression: str) -> float:
        from fumehood.executor.child import arithmetic

        return arithmetic.evaluate(arithmetic.parse(expression))

    def write_file(self, path: str, content: str) -> dict[str, object]:
        size = writing.write_text(path, content, self._temporary, may_replace=self._may_replace)
        return {"path": path, "bytes": size}

    def create_note(self, filename: str, content: str) -> dict[str, object]:
        return self.write_file(filename, content)

    def edit_file(
        self, path: str, old: str, new: str, replace_all: bool = False
    ) -> dict[str, object]:
        value: dict[str, object] = {"path": path}

        def edit(text: str) -> str:
            text, value["replaced"] = editing.replaced(text, old, new, everywhere=replace_all)
            return text

        writing.edit_text(path, edit, self._temporary)
        return value

    def insert_text(self, path: str, after_line: int, text: str) -> dict[str, object]:
        from fumehood.executor.child.patching import inserted

        writing.edit_text(path, lambda old: inserted(old, int(after_line), text), self._temporary)
        return {"path": path}

    def patch_file(self, path: str, diff: str) -> dict[str, object]:
        from fumehood.executor.child.patching import patched

        writing.edit_text(path, lambda old: patched(old, diff), self._temporary)
        return {"path": path}

    def delete_file(self, path: str, delete: bool) -> dict[str, object]:
        if any(map(os.path.islink, self._as_named)):
            raise ValueError(f"this is a link to {path}; name the file, or use the terminal")
        if not self._may_replace:  # The file did not exist when the call was checked.
            raise FileNotFoundError(f"{path} does not exist")
        with Folder(".", path) as folder:
            os.unlink(folder.at(folder.name), dir_fd=folder.descriptor)
        return {"path": path, "deleted": delete}

    def read_file(
        self, path: str, offset: int | None = None, limit: int | None = None, column: int = 1
    ) -> str:
        with self._open(path) as file:
            size = file.seek(0, os.SEEK_END)
            file.seek(0)
            if kind := pictures.media_type(file.peek(64)):
                return self._show(path, kind, file.read(pictures.IMAGE_ROOM))
            try:
                if offset or limit or column > 1:
                    room = max(1, self._largest_reply - _WRAPPING)
                    return reading.read_lines(file, int(offset or 1), int(column), limit, room)
                if size <= self._largest_reply:
                    return file.read().decode("utf-8-sig")
            except UnicodeError:
                raise writing.not_text(path) from None
        raise ValueError(
            f"{path} has {size} bytes, above the output limit of {self._largest_reply}; "
            "read_file reads a part, with offset and limit"
        )

    def _open(self, path: str) -> io.BufferedReader:
        if self._job_logs is None:
            return open(open_beneath(".", path, os.O_RDONLY), "rb")
        if len(self._job_logs) != 1:
            problem = "is in several sandboxes" if self._job_logs else "is gone or cannot be read"
            raise ValueError(f"the log {path} {problem}; try the tool that started its job")
        return io.BufferedReader(io.BytesIO(self._job_logs[0].encode()))

    def _show(self, path: str, kind: str, picture: bytes) -> str:
        data = binascii.b2a_base64(picture, newline=False)
        if len(data) > pictures.IMAGE_ROOM:
            raise ValueError(f"{path} is a picture above 24 MB; make a smaller copy to read")
        self.images.append({"media_type": kind, "data": data.decode()})
        return f"{path} is a picture ({kind}, {len(picture)} bytes)."

    def list_folder(self, path: str) -> list[str]:
        return listing.two_levels(path, _MAX_FILES)

    def read_note(self, filename: str) -> str:
        return self.read_file(filename)

    def append_checklist(self, filename: str, item: str) -> dict[str, object]:
        return {"path": filename, "bytes": writing.append_line(filename, f"- [ ] {item}")}

    def list_files(self) -> list[str]:
        names = list(islice(listing.files(), _MAX_FILES + 1))
        if len(names) > _MAX_FILES:
            names[-1] = f"... (the list stops at {_MAX_FILES} files)"
        return names

    def search_docs(self, q: str) -> list[dict[str, object]]:
        wanted = q.casefold()
        matches: list[dict[str, object]] = []
        skipped: dict[str, str] = {}
        for path, number, line in _lines(skipped):
            found = line.casefold().find(wanted)
            if found >= 0:
                if len(matches) == _MAX_MATCHES:
                    print(f"the search stops at {_MAX_MATCHES} matches", file=sys.stderr)
                    break
                text = listing.around(line, found).strip()
                matches.append({"path": path, "line": number, "text": text})
        listing.report_skipped(skipped)
        return matches

    def find_files(self, glob: str) -> list[str]:
        from fumehood.executor.child.searching import Search

        return sorted(_first(Search(".", glob).files(), _MAX_FOUND_FILES, "files"))

    def grep(self, pattern: str, path: str = ".", glob: str | None = None) -> list[str]:
        from fumehood.executor.child.searching import Search

        search = Search(path, glob)
        matches = _first(search.matches(pattern, self._programs["rg"]), _MAX_FOUND_LINES, "lines")
        listing.report_skipped(search.skipped)
        lines = []
        for name, number, line, start in sorted(matches):
            text = line.decode(errors="replace")
            position = len(line[:start].decode(errors="replace"))
            lines.append(f"{name}:{number}:" + listing.around(text.rstrip("\r\n"), position))
        return lines


def _first(found: "Iterator[_Item]", count: int, what: str) -> "list[_Item]":
    items = list(islice(found, count + 1))
    if not items:
        print(f"no {what} match; what the ignore files name was not searched", file=sys.stderr)
    elif len(items) > count:
        print(f"the search stops at {count} {what}, and there are more; narrow it", file=sys.stderr)
    return items[:count]


def _lines(skipped: dict[str, str]) -> "Iterator[tuple[str, int, str]]":
    """Each line of each text file. `skipped` gains the files that were not read whole, and why."""
    for path in listing.files():
        try:
            with open(open_beneath(".", path, os.O_RDONLY), "rb") as file:
                data = file.read(_LARGEST_SEARCHED_FILE)
                is_cut = bool(file.read(1))
        except OSError as error:
            if not os.path.islink(path):
                skipped[path] = error.strerror or ""
            continue
        if b"\0" in data:
            if listing.is_wide_text(data):
                skipped[path] = listing.NOT_UTF8
            continue
        for number, line in enumerate(data.removeprefix(codecs.BOM_UTF8).split(b"\n"), 1):
            try:
                yield path, number, line.decode()
            except UnicodeDecodeError:
                skipped[path] = listing.NOT_UTF8
        if is_cut:
            skipped[path] = "it is larger than 8 MiB"
