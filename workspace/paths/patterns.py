"""One pattern in gitignore's syntax, as a policy's `hide` and a model's `glob` write it."""

import functools
import re
from collections.abc import Callable, Collection, Iterable, Iterator

_BRACES = r"(?<![\\$])\{([^{}]*,[^{}]*)\}"


def without_braces(pattern: str) -> Iterator[str]:
    found = re.search(_BRACES, pattern)
    if not found:
        yield pattern
        return
    for choice in found[1].split(","):
        chosen = pattern[: found.start()] + choice.strip() + pattern[found.end() :]
        yield from without_braces(chosen)


def folders_above(relative: str) -> list[str]:
    """The outermost first. A pattern that matches one of them covers the path too."""
    names = relative.split("/")
    return ["/".join(names[:count]) for count in range(1, len(names))]


@functools.lru_cache(maxsize=1024)
def matcher(pattern: str) -> Callable[[str, bool], bool]:
    """Takes a path, and whether it is a folder. Raises ValueError if nothing could match."""
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    regex = None if "[[:" in pattern else GitIgnoreSpecPattern(pattern).regex
    if regex is None or {".", ".."} & set(pattern.split("/")):
        raise ValueError

    def matches(relative: str, is_folder: bool) -> bool:
        # The library's wildcards stop at a newline, which a file name may hold.
        text = relative.replace("\n", "\0") + ("/" if is_folder else "")
        found = regex.search(text)
        # The library also matches what lies beneath a match. Here `!docs` must not
        # uncover docs/.env, so a match on a folder above does not count.
        return found is not None and not (found.lastgroup and found.end() < len(text))

    return matches


def is_at_or_in(path: str, places: Collection[str]) -> bool:
    """All are relative to one folder, which is `.`."""
    return any(each in places for each in (path, ".", *folders_above(path)))


def with_folders(paths: Iterable[str]) -> set[str]:
    """Every place that one of these paths is at or in."""
    return {each for path in paths for each in (path, ".", *folders_above(path))}
