"""Tables of well-known file names, quick enough to ask about every file of a walk."""

import functools
import re


class NameTable:
    """Entries are `name`, `folder/name`, `*end`, `start*` or `folder/`, and match at any depth."""

    def __init__(self, text: str) -> None:
        entries = text.split()
        plain = [each for each in entries if not each.endswith(("*", "/"))]
        self._ends = tuple(each[1:] if each[0] == "*" else f"/{each}" for each in plain)
        self._starts = tuple(each[:-1] for each in entries if each.endswith("*"))
        self._folders = [f"/{each}" for each in entries if each.endswith("/")]
        slashes = ((each, at) for each in entries for at, mark in enumerate(each) if mark == "/")
        self._on_the_way = tuple({f"/{each[:at]}" for each, at in slashes})
        self._covers = functools.lru_cache(maxsize=16)(self._is_in_listed_folder)

    def lists(self, relative: str) -> bool:
        """For a file's path, or a folder's path with `/` at its end."""
        folder, _, name = relative.rpartition("/")
        return (
            f"/{relative}".endswith(self._ends)
            or name.startswith(self._starts)
            or self._covers(folder)
        )

    def leads_to_entry(self, folder: str) -> bool:
        return f"/{folder}".endswith(self._on_the_way)

    def _is_in_listed_folder(self, folder: str) -> bool:
        return any(map(f"/{folder}/".__contains__, self._folders))


def is_in_installed_package(relative: str) -> bool:
    """Such files came from a public index, and often include test keys and CI settings."""
    return re.search("(?:^|/)(?:node_modules|site-packages|dist-packages)/", relative) is not None
