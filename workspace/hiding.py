"""Which workspace paths are hidden, by gitignore patterns."""

import functools
import sys
from collections.abc import Callable, Sequence

_ENV_TEMPLATES = (".env.example", ".env.sample", ".env.template")
# There `.ENV` opens `.env`.
_NAMES_IGNORE_CASE = sys.platform in ("darwin", "win32")


class HideRules:
    def __init__(
        self, patterns: Sequence[str] = (), *, ignore_case: bool = _NAMES_IGNORE_CASE
    ) -> None:
        """Raises ValueError for a pattern that would match nothing."""
        self._ignore_case = ignore_case
        patterns = [pattern.lower() if ignore_case else pattern for pattern in patterns]
        self._custom = [(pattern.startswith("!"), _matcher(pattern)) for pattern in patterns]

    def hides(self, relative: str, *, is_folder: bool) -> bool:
        """Whether this entry is hidden, given that no folder above it is. The last match wins."""
        if self._ignore_case:
            relative = relative.lower()
        for negated, matches in reversed(self._custom):
            if matches(relative, is_folder):
                return not negated
        name = relative.rpartition("/")[2]
        is_env = name == ".env" or name.startswith(".env.")
        # A folder named .env is usually a virtual environment.
        return is_env and not is_folder and name not in _ENV_TEMPLATES

    def hides_or_lies_in_hidden(self, relative: str, *, is_folder: bool) -> bool:
        names = relative.split("/")
        folders = ("/".join(names[:count]) for count in range(1, len(names)))
        return any(self.hides(folder, is_folder=True) for folder in folders) or self.hides(
            relative, is_folder=is_folder
        )


@functools.lru_cache(maxsize=1024)
def _matcher(pattern: str) -> Callable[[str, bool], bool]:
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    regex = GitIgnoreSpecPattern(pattern).regex
    if regex is None or {".", ".."} & set(pattern.removeprefix("!").split("/")):
        raise ValueError(
            f"{pattern!r} can match nothing: write a gitignore pattern relative to the workspace, "
            "such as 'secrets/' or '*.pem'"
        )

    def matches(relative: str, is_folder: bool) -> bool:
        # The library's wildcards stop at a newline, which a file name may hold.
        text = relative.replace("\n", "\0") + ("/" if is_folder else "")
        found = regex.search(text)
        # The library also matches what lies beneath a match. Here `!docs` must not
        # uncover docs/.env, so a match on a folder above does not count.
        return found is not None and not (found.lastgroup and found.end() < len(text))

    return matches
