"""Changes a text by lines, as providers' editing tools do. Every other byte stays."""

import re
from collections.abc import Callable

_END_OF_FILE = "*** End of File"
_MARK = "\ufeff"


def inserted(text: str, after_line: int, new: str) -> str:
    mark, lines, ending = _lines(text)
    if after_line > len(lines):
        raise ValueError(f"the file has only {len(lines)} lines")
    lines[after_line:after_line] = [line + ending for line in _split(new)]
    return _joined(mark, lines, ending, text)


def patched(text: str, diff: str) -> str:
    """OpenAI's V4A diff. A hunk takes the first place after the one before. Raises ValueError."""
    mark, lines, ending = _lines(text)
    # One string for each strictness, so that finding a hunk takes linear time.
    strips: list[Callable[[str], str]] = [str, str.rstrip, str.strip]
    views = [
        (strip, "".join(f"\n{strip(line)}" for line in _split(text.removeprefix(_MARK))) + "\n")
        for strip in strips
    ]
    result: list[str] = []
    done = 0
    for anchors, hunk, is_last in _hunks(diff):
        place = done
        for anchor in anchors:  # One that has been passed may still enclose this hunk.
            if (found := _find(views, [anchor], place)) is not None:
                place = found + 1
            elif _find(views, [anchor], 0) is None:
                raise ValueError(f"the file has no line {anchor!r}")
        old = [line[1:] for line in hunk if line[0] != "+"]
        # New lines that nothing places go at the end.
        start = max(place, len(lines) - len(old)) if is_last or not (old or anchors) else place
        if (found := _find(views, old, start) if old else start) is None:
            raise ValueError("the file does not have these lines:\n" + "\n".join(old[:20]))
        result += lines[done:found]
        for line in hunk:
            result += {" ": lines[found : found + 1], "+": [line[1:] + ending], "-": []}[line[0]]
            found += line[0] != "+"
        done = found
    return _joined(mark, result + lines[done:], ending, text)


def _hunks(diff: str) -> list[tuple[list[str], list[str], bool]]:
    hunks: list[tuple[list[str], list[str], bool]] = [([], [], False)]
    for line in _split(diff):
        if line == _END_OF_FILE:
            hunks[-1:] = [(*hunks[-1][:2], True), ([], [], False)]
        elif line.startswith("@@"):
            hunks += [([], [], False)] if hunks[-1][1] else []
            # A unified diff's numbers name no line.
            anchor = re.sub(r"@@(?: -[\d,]+ \+[\d,]+ @@.*)? ?", "", line, count=1)
            hunks[-1][0].extend([anchor] if anchor.strip() else [])
        elif line[:1] in " +-":
            hunks[-1][1].append(line or " ")
        elif line != "*** End Patch":
            raise ValueError(f"a line of a diff starts with a space, +, - or @@, not {line[:80]!r}")
    if not any(line[0] in "+-" for _, hunk, _ in hunks for line in hunk):
        raise ValueError("the diff changes nothing")
    return [each for each in hunks if each[1]]


def _find(
    views: list[tuple[Callable[[str], str], str]], wanted: list[str], first: int
) -> int | None:
    """The format lets blanks at the ends of lines differ, where nothing matches exactly."""
    for strip, view in views:
        if skipped := re.compile(rf"(?:\n[^\n]*+){{{first}}}+").match(view):
            at = view.find("".join(f"\n{strip(line)}" for line in wanted) + "\n", skipped.end())
            if at >= 0:
                return view.count("\n", 0, at)
    return None


def _split(text: str) -> list[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    return [line.removesuffix("\r") for line in lines]


def _lines(text: str) -> tuple[str, list[str], str]:
    """The byte-order mark, the lines with their endings, and the ending for a new line."""
    body, ending = text.removeprefix(_MARK), "\r\n" if "\r\n" in text else "\n"
    whole = body if body.endswith("\n") or not body else body + ending
    return _MARK * text.startswith(_MARK), re.findall(r"[^\n]*\n", whole), ending


def _joined(mark: str, lines: list[str], ending: str, before: str) -> str:
    text = mark + "".join(lines)
    return text if before.endswith("\n") or before == mark else text.removesuffix(ending)
