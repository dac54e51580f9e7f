"""The workspace's files, as the built-ins that list and search see them."""

import codecs
import json
import os
import sys
from collections.abc import Callable, Iterator

from fumehood.workspace.paths.files import is_real_folder

# This file in the private home lists the hidden paths, for a backend that cannot mask them.
HIDDEN_LIST = ".config/fumehood/hidden.json"
# This file in the private home holds the ignore rules that the user has for every repository.
USERS_IGNORE_FILE = ".config/fumehood/ignore"
NOT_UTF8 = "it is not UTF-8"
_MAX_NAMED = 20


def in_home(name: str) -> str:
    return os.path.join(os.environ["HOME"], name)


def hidden_paths() -> set[str]:
    with open(in_home(HIDDEN_LIST), "rb") as file:
        return set(json.load(file))


def files(
    start: str = "", is_ignored: Callable[..., bool] = lambda *_, **__: False
) -> Iterator[str]:
    """Regular files in name order, shallowest first. Hidden ones are left out."""
    hidden, folders = hidden_paths(), [start]
    for folder in folders:
        try:
            entries = sorted(os.scandir(folder or "."), key=lambda entry: entry.name)
        except OSError:
            continue
        for entry in entries:
            path = f"{folder}/{entry.name}" if folder else entry.name
            is_folder = is_real_folder(entry)
            if path in hidden or is_ignored(path, is_folder=is_folder):
                continue
            if is_folder:
                if entry.name != ".git":
                    folders.append(path)
            elif entry.is_file(follow_symlinks=False) or os.path.isfile(path):
                yield path


def two_levels(start: str, most: int) -> list[str]:
    """Two levels of a folder's entries, except names that start with a dot. Folders end in /."""
    hidden = hidden_paths()

    def entries(folder: str) -> list[str]:
        with os.scandir(folder or ".") as found:
            shown = (each for each in found if not each.name.startswith("."))
            shown = (each for each in shown if folder + each.name not in hidden)
            return sorted(folder + e.name + ("/" if is_real_folder(e) else "") for e in shown)

    paths = entries("" if start == "." else f"{start}/")
    for folder in [path for path in paths if path.endswith("/")]:
        try:
            paths += entries(folder)
        except OSError as error:
            print(f"{folder} could not be listed: {error.strerror}", file=sys.stderr)
    if len(paths) > most:
        print(f"{len(paths) - most} more entries are left out", file=sys.stderr)
    return sorted(paths[:most])


def is_wide_text(data: bytes) -> bool:
    """Whether data with zero bytes is UTF-16 or UTF-32 text, and not binary, by its start."""
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE, codecs.BOM_UTF32_BE)):
        return True
    for encoding in ("utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"):
        try:
            text = codecs.getincrementaldecoder(encoding)().decode(data[:1024])
        except UnicodeError:
            continue
        if "".join(text.split()).isprintable():
            return True
    return False


def report_skipped(skipped: dict[str, str]) -> None:
    for path, reason in list(skipped.items())[:_MAX_NAMED]:
        print(f"{path} was not searched in full: {reason}", file=sys.stderr)
    if len(skipped) > _MAX_NAMED:
        print(f"nor were {len(skipped) - _MAX_NAMED} more files", file=sys.stderr)


def around(line: str, position: int, length: int = 300) -> str:
    """The part of the line around `position`. Dots tell redaction where a secret may be cut."""
    start = max(0, position - length // 2)
    end = start + length
    return ("..." if start else "") + line[start:end] + ("..." if end < len(line) else "")
