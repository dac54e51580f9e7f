"""Which workspace paths are hidden: by the policy's gitignore patterns, and then by default."""

import os
import re
import sys
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Literal

from fumehood.workspace.guards.secret_files import has_secret_name
from fumehood.workspace.paths.patterns import folders_above, matcher, without_braces
from fumehood.workspace.paths.spelling import (
    composed,
    fold,
    has_other_spellings,
    real_path,
    retyped,
)

# There `.ENV` opens `.env`.
_NAMES_IGNORE_CASE = sys.platform in ("darwin", "win32")
_Matcher = Callable[[str, bool], bool]
_MAX_SPELLINGS = 1000
# Signs of a regular expression, and of several patterns written as one.
_OTHER_SYNTAX = r"^\^|(?<!\\)\$$|(?<!\\)\||[,; ]\s*\*\."
_ADVICE = "write one gitignore pattern relative to the workspace, such as 'secrets/' or '*.pem'"


class HideRules:
    """Decides by name alone. A file that is hidden by default may yet be exempt for its content."""

    def __init__(
        self,
        patterns: Sequence[str] = (),
        workspace: Sequence[str] = (),
        *,
        ignore_case: bool = _NAMES_IGNORE_CASE,
        defaults: bool = True,
    ) -> None:
        """`workspace` holds its spellings. Raises ValueError for a pattern that matches nothing."""
        self._ignore_case, self._root = ignore_case, next(iter(workspace), None)
        self._defaults = defaults
        # Whether it is an exception, and what matches it as written and when folded.
        self._rules: list[tuple[bool, _Matcher, _Matcher]] = []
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
        for negated, as_written, folded in reversed(self._rules):
            if as_written(composed(relative), is_folder) or (
                folded(fold(relative), is_folder) and self._folds(relative)
            ):
                return None if negated else "policy"
        is_secret = self._defaults and has_secret_name(relative, is_folder=is_folder)
        return "default" if is_secret else None

    def lies_in_hidden(self, relative: str) -> bool:
        return any(self.match(folder, is_folder=True) for folder in folders_above(relative))

    def _folds(self, relative: str) -> bool:
        """On Linux, each folder decides."""
        return self._ignore_case or bool(self._root and has_other_spellings(self._root, relative))

    def _add(self, pattern: str, negated: bool, workspace: Sequence[str]) -> None:
        if os.path.isabs(pattern) and not negated:
            self.absolute.append(pattern)
        for root in (each.replace(os.sep, "/") for each in workspace):
            start = "/".join(pattern.split("/")[: root.count("/") + 1])
            if start == root or (fold(start) == fold(root) and real_path(start) == real_path(root)):
                self._add(pattern[len(start) :].removesuffix("/") or "/*", negated, ())
        # Unlike git, an exception inside a hidden folder works: the rest of it is hidden instead.
        for folder in folders_above(pattern.strip("/")) if negated else ():
            if "*" not in folder and self.match(folder, is_folder=True):
                self._add_rule(f"/{folder}/", True)
                self._add_rule(f"/{folder}/*", False)
        self._add_rule(pattern, negated)

    def _add_rule(self, pattern: str, negated: bool) -> None:
        as_written = matcher(composed(pattern))
        try:
            self._rules.append((negated, as_written, matcher(fold(pattern))))
        except (ValueError, re.error):  # A range such as [Z-a] has no folded form.
            self._rules.append((negated, as_written, as_written))


def spellings(pattern: str) -> list[str]:
    """The pattern, and what it means to someone who types it as for a shell or for Windows."""
    expanded = list(islice(without_braces(pattern), _MAX_SPELLINGS + 1))
    if len(expanded) > _MAX_SPELLINGS or re.search(_OTHER_SYNTAX, expanded[0]):
        raise ValueError
    found = [pattern, *expanded, *(os.path.expanduser(os.path.expandvars(p)) for p in expanded)]
    found += [re.sub(r"\\(?=\w|\*|\.\w)", "/", each) for each in found if not each.startswith("\\")]
    found += [retyped(each) for each in found]
    return list(dict.fromkeys(re.sub("//+", "/", each) for each in found))
