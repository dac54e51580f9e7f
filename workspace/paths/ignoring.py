"""Which paths a project's ignore files name. A child can write those, so no guard rests on it."""

import contextlib
import os
from typing import Any

from fumehood.workspace.paths.files import open_beneath
from fumehood.workspace.paths.patterns import folders_above

_LARGEST_FILE = 1 << 20
# The weakest first. `.ignore` is for search tools, and git does not read it.
GIT_FILES = (".git/info/exclude", ".gitignore")
SEARCH_FILES = (*GIT_FILES, ".ignore")


class IgnoreRules:
    """Paths are relative to the root, with `/` between names."""

    def __init__(self, root: str, names: tuple[str, ...], users_own: str = "") -> None:
        self._root, self._names = root, names
        # By folder: (the length of the path of a folder above, its rules), the strongest first.
        self._rules: dict[str | None, list[tuple[int, Any]]] = {None: _compiled(0, users_own)}

    def names(self, path: str, *, is_folder: bool) -> bool:
        """Whether this entry is ignored, given that no folder above it is."""
        for start, rules in self._for(path.rpartition("/")[0]):
            found = rules.check_file(path[start:] + ("/" if is_folder else "")).include
            if found is not None:
                return bool(found)
        return False

    def covers(self, path: str, *, is_folder: bool = False) -> bool:
        """Whether it, or a folder above it, is ignored."""
        is_beneath = any(self.names(folder, is_folder=True) for folder in folders_above(path))
        return is_beneath or self.names(path, is_folder=is_folder)

    def _for(self, folder: str) -> list[tuple[int, Any]]:
        if folder not in self._rules:
            prefix, data = f"{folder}/" if folder else "", b""
            for name in self._names:
                with (
                    contextlib.suppress(OSError),
                    open(open_beneath(self._root, prefix + name, os.O_RDONLY), "rb") as file,
                ):
                    data += file.read(_LARGEST_FILE).removeprefix(b"\xef\xbb\xbf") + b"\n"
            above = self._for(folder.rpartition("/")[0]) if folder else self._rules[None]
            self._rules[folder] = _compiled(len(prefix), data.decode(errors="replace")) + above
        return self._rules[folder]


def _compiled(start: int, text: str) -> list[tuple[int, Any]]:
    if not text.strip():
        return []
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns = []
    for line in text.splitlines():
        with contextlib.suppress(ValueError):  # Git passes over a broken line too.
            patterns.append(GitIgnoreSpecPattern(line))
    return [(start, GitIgnoreSpec(patterns))]
