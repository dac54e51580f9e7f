"""Which workspace paths are hidden: by the policy's gitignore patterns, and then by default."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Literal

from fumehood.workspace.patterns import folders_above, matcher, without_braces
from fumehood.workspace.secret_files import has_secret_name

# There `.ENV` opens `.env`.
_NAMES_IGNORE_CASE = sys.platform in ("darwin", "win32")
_MAX_SPELLINGS = 1000
# Signs of a regular expression, and of several patterns written as one.
_OTHER_SYNTAX = r"^\^|(?<!\\)\$$|(?<!\\)\||[,; ]\s*\*\."
_ADVICE = "write one gitignore pattern relative to the workspace, such as 'secrets/' or '*.pem'"


class HideRules:
    """Decides by name alone. A file that is hidden by default may yet be spared for its content."""

    def __init__(
        self,
        patterns: Sequence[str] = (),
        workspace: Sequence[str] = (),
        *,
        ignore_case: bool = _NAMES_IGNORE_CASE,
    ) -> None:
        """`workspace` holds its spellings. Raises ValueError for a pattern that matches nothing."""
        self._fold: Callable[[str], str] = str.lower if ignore_case else str
        self._rules: list[tuple[bool, Callable[[str, bool], bool]]] = []
        # Patterns that may name files outside the workspace, as globs.
        self.absolute: list[str] = []
        for written in patterns:
            negated = written.lstrip().startswith("!")
            try:
                for pattern in spellings(written.lstrip().removeprefix("!")):
                    self._add(pattern, negated, workspace)
            except ValueError:
                raise ValueError(f"{written!r} can match nothing: {_ADVICE}") from None

    def match(self, relative: str, *, is_folder: bool) -> Literal["policy", "default"] | None:
        """What hides this entry, given that no folder above it is hidden. The last match wins."""
        for negated, matches in reversed(self._rules):
            if matches(self._fold(relative), is_folder):
                return None if negated else "policy"
        return "default" if has_secret_name(relative, is_folder=is_folder) else None

    def lies_in_hidden(self, relative: str) -> bool:
        return any(self.match(folder, is_folder=True) for folder in folders_above(relative))

    def _add(self, pattern: str, negated: bool, workspace: Sequence[str]) -> None:
        if os.path.isabs(pattern) and not negated:
            self.absolute.append(pattern)
        for root in map(self._fold, workspace):
            if f"{self._fold(pattern)}/".startswith(root.replace(os.sep, "/") + "/"):
                self._add(pattern[len(root) :].removesuffix("/") or "/*", negated, ())
        # Unlike git, an exception inside a hidden folder works: the rest of it is hidden instead.
        for folder in folders_above(pattern.strip("/")) if negated else ():
            if "*" not in folder and self.match(folder, is_folder=True):
                self._rules.append((True, matcher(self._fold(f"/{folder}/"))))
                self._rules.append((False, matcher(self._fold(f"/{folder}/*"))))
        self._rules.append((negated, matcher(self._fold(pattern))))


def spellings(pattern: str) -> list[str]:
    """The pattern, and what it means to someone who types it as for a shell or for Windows."""
    expanded = list(islice(without_braces(pattern), _MAX_SPELLINGS + 1))
    if len(expanded) > _MAX_SPELLINGS or re.search(_OTHER_SYNTAX, expanded[0]):
        raise ValueError
    found = [pattern, *expanded, *(os.path.expanduser(os.path.expandvars(p)) for p in expanded)]
    found += [re.sub(r"\\(?=\w|\*|\.\w)", "/", each) for each in found if not each.startswith("\\")]
    return list(dict.fromkeys(re.sub("//+", "/", each) for each in found))
