"""Changes a text by lines, as providers' editing tools do. Every other byte stays.

A diff is in OpenAI's V4A format. Where the format's own reader would guess a hunk's place, or put
it in another function than its `@@` line names, this one refuses the whole diff.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from fumehood.executor.child.lines import COMPARISONS, Lines

_END_OF_FILE = "*** End of File"
_HEADER = re.compile(r"@@(?: -(?P<line>\d{1,9})(?:,\d+)? \+[\d,]+ @@)? ?(?P<anchor>.*)")
_AMBIGUOUS = "these lines fit in more than one place; add context, or an @@ line for the class"


class Hunk:
    def __init__(self) -> None:
        # The lines that the hunk's `@@` headers name, outermost first.
        self.anchors: list[str] = []
        # Each line starts with a space, + or -.
        self.lines: list[str] = []
        # The line that a unified diff's header gives, from 1.
        self.number: int | None = None
        self.ends_file = False

    @property
    def old(self) -> list[str]:
        return [line[1:] for line in self.lines if line[0] != "+"]


class Region(NamedTuple):
    """The lines on which a hunk may start: those after `anchor`, up to and including `last`."""

    anchor: int
    last: int


def inserted(text: str, after_line: int, new: str) -> str:
    lines = Lines(text)
    if after_line > lines.count:
        raise ValueError(f"the file has only {lines.count} lines")
    return lines.changed([(after_line, 0, _split(new))])


def patched(text: str, diff: str) -> str:
    """The text with the diff applied. Raises ValueError."""
    lines = Lines(text)
    changes: list[tuple[int, int, list[str]]] = []
    cursor, latest_anchor = 0, -1
    for hunk in _hunks(diff):
        cursor, anchor = _place(lines, hunk, cursor, latest_anchor)
        latest_anchor = max(latest_anchor, anchor)
        kinds = "".join(line[0] for line in hunk.lines)
        for run in re.finditer(r" |[-+]+", kinds):
            removed = run[0].count("-")
            if run[0] != " ":
                added = [line[1:] for line in hunk.lines[slice(*run.span())] if line[0] == "+"]
                changes.append((cursor, removed, added))
            cursor += removed + (run[0] == " ")
    return lines.changed(changes)


def _hunks(diff: str) -> list[Hunk]:
    hunks = [Hunk()]
    for line in _split(diff):
        if line == _END_OF_FILE:
            hunks[-1].ends_file = True
            hunks.append(Hunk())
        elif header := _HEADER.fullmatch(line):
            if hunks[-1].lines:
                hunks.append(Hunk())
            if header["anchor"].strip():
                hunks[-1].anchors.append(header["anchor"])
            if header["line"]:
                hunks[-1].number = int(header["line"])
        elif line[:1] in " +-":
            hunks[-1].lines.append(line or " ")
        elif line != "*** End Patch":
            raise ValueError(f"a line of a diff starts with a space, +, - or @@, not {line[:80]!r}")
    if not any(line[0] in "+-" for hunk in hunks for line in hunk.lines):
        raise ValueError("the diff changes nothing")
    return [hunk for hunk in hunks if hunk.lines]


def _place(lines: Lines, hunk: Hunk, cursor: int, latest_anchor: int) -> tuple[int, int]:
    """The line on which the hunk starts, at `cursor` or later, and the line of its anchor."""
    regions = _regions(lines, hunk.anchors, latest_anchor)
    # The format passes over a single anchor that names no line.
    is_lost = not regions and len(hunk.anchors) == 1 and not lines.named(hunk.anchors[0])
    if is_lost:
        regions = _regions(lines, [], latest_anchor)
    is_passed = any(0 <= region.anchor < cursor for region in regions)
    regions = [region for region in regions if region.last >= cursor]
    if not regions:
        raise ValueError(
            f"the lines {hunk.anchors} are not in the file, each inside the one before, "
            "or they come before the previous hunk. Hunks go in the order of the file"
        )
    if not hunk.old:
        return _place_without_context(lines, hunk, regions[0], cursor), regions[0].anchor

    stated = _stated_start(lines, hunk)
    if stated is not None and stated >= cursor:
        for region in regions:
            if region.anchor <= stated <= region.last:
                return stated, region.anchor

    matches = _matches(lines, hunk.old, regions, cursor)
    first = next(matches, None)
    quoted = "\n".join(hunk.old[:20])
    if first is None:
        under = f" under {hunk.anchors[-1].strip()!r}" if hunk.anchors and not is_lost else ""
        raise ValueError(f"the file does not have these lines{under}:\n{quoted}")
    if is_lost or hunk.ends_file or hunk.number is not None:
        # The hunk's own hint was wrong, so only the lack of a second match shows its place.
        is_ambiguous = next(matches, None) is not None
    else:
        # The format takes the first match, unless an earlier hunk has passed a block of this name.
        is_ambiguous = is_passed and any(anchor != first[1] for _, anchor in matches)
    if is_ambiguous:
        raise ValueError(f"{_AMBIGUOUS}:\n{quoted}")
    return first


def _regions(lines: Lines, anchors: list[str], latest_anchor: int) -> list[Region]:
    """One region for each place where the anchors stand inside each other, in the file's order."""
    regions = [Region(-1, len(lines.texts))]
    for anchor in anchors:
        inner: dict[int, int] = {}
        for outer in regions:
            named = lines.named(anchor, outer.anchor + 1, outer.last)
            for line, following in zip(named, [*named[1:], outer.last], strict=False):
                last = lines.next_block(line)
                if last is None:
                    # A line that opens no block, such as a heading, reaches to the next anchor.
                    last = min(following, latest_anchor) if latest_anchor > line else following
                inner[line] = min(last, outer.last)
        regions = [Region(*region) for region in sorted(inner.items())]
    return regions


def _stated_start(lines: Lines, hunk: Hunk) -> int | None:
    """Where the end-of-file mark or the header's number puts the hunk, if it fits there."""
    if hunk.ends_file:
        start, comparisons = lines.count - len(hunk.old), COMPARISONS
    elif hunk.number is not None:
        start, comparisons = hunk.number - 1, COMPARISONS[:1]
    else:
        return None
    fits = any(start in lines.find(hunk.old, each, start, start) for each in comparisons)
    return start if fits else None


def _matches(
    lines: Lines, old: list[str], regions: list[Region], cursor: int
) -> Iterator[tuple[int, int]]:
    """Each start with its anchor's line, by the strictest comparison that finds any."""
    # Models often repeat the anchor as the first line of context, so that is tried last.
    for skipped in (1, 0):
        for comparison in COMPARISONS:
            is_found = False
            for anchor, last in regions:
                for start in lines.find(old, comparison, max(cursor, anchor + skipped), last):
                    is_found = True
                    yield start, anchor
            if is_found:
                return


def _place_without_context(lines: Lines, hunk: Hunk, region: Region, cursor: int) -> int:
    if hunk.ends_file or not lines.count:
        return max(cursor, lines.count)
    if region.anchor >= 0:
        return max(cursor, region.anchor + 1)
    if hunk.number is not None and cursor <= hunk.number <= lines.count:
        return hunk.number
    # OpenAI's two readers differ here: one takes the start of the file, and the other its end.
    raise ValueError(f"nothing says where the new lines go; add context, or {_END_OF_FILE}")


def _split(text: str) -> list[str]:
    lines = text.removesuffix("\n").split("\n") if text else []
    return [line.removesuffix("\r") for line in lines]
