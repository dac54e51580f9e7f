"""Makes a tool's output fit a reply: as a terminal would leave it, and cut in the middle."""

import re
from collections.abc import Sequence
from typing import NamedTuple

# A control sequence, a command string such as a title or a link, or a short escape.
_ESCAPE = r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|[\]P_^][^\x07\x1b]*+(?:\x07|\x1b\\)|[ -/]*+[0-~])?"
_LINE_START = r"\x1b\[(?:[01]?G|[12]K)"
_LINES_UP = r"\x1b\[(\d{0,2})[AF]"
# An excerpt keeps both ends of an output: the start says what ran, and the end how it went.
_HEAD_SHARE = 0.4
_NARROWEST_LINE = 400  # The fewest bytes that a shortened line keeps.
_GAP_SIZE = 200  # The most bytes that the note on a gap takes.


class Excerpt(NamedTuple):
    """A text, whose middle may be missing."""

    head: str
    tail: str = ""
    missing_bytes: int = 0
    # Whether later output overwrote some text, as a progress bar does.
    redrawn: bool = False

    @property
    def size(self) -> int:
        return byte_size(self.head) + byte_size(self.tail)


def byte_size(text: str) -> int:
    return len(text.encode(errors="replace"))


def as_displayed(text: str) -> Excerpt:
    """The text without colours, and with only the last state of whatever was redrawn."""
    if not re.search(r"[\x1b\r\x08]", text):
        return Excerpt(text)
    lines: list[str] = []
    redrawn = False
    for line in text.split("\n"):
        if up := sum(int(count or 1) for count in re.findall(_LINES_UP, line)):
            redrawn = True
            del lines[-up:]
        states = re.sub(_ESCAPE, "", re.sub(_LINE_START, "\r", line)).split("\r")
        *earlier, last = [state for state in states if state.strip()] or [""]
        redrawn |= bool(earlier)
        lines.append(_after_backspaces(last) if "\b" in last else last)
    return Excerpt("\n".join(lines), redrawn=redrawn)


def _after_backspaces(line: str) -> str:
    kept: list[str] = []
    for character in line:
        if character == "\b":
            del kept[-1:]
        else:
            kept.append(character)
    return "".join(kept)


def shares(sizes: Sequence[int], room: int) -> list[int]:
    """Equal shares of the room. What a small part does not need goes to the larger ones."""
    given = list(sizes)
    for done, index in enumerate(sorted(range(len(sizes)), key=sizes.__getitem__)):
        given[index] = min(sizes[index], room // (len(sizes) - done))
        room -= given[index]
    return given


class Position(NamedTuple):
    """Where in a file a text starts. Both count from 1, and columns count characters."""

    line: int = 1
    column: int = 1


START = Position()


def within(excerpt: Excerpt, room: int, advice: str, origin: Position = START) -> str:
    """About `room` bytes of the excerpt, with notes on what is left out and how to get it."""
    if excerpt.size <= room and not excerpt.missing_bytes:
        return excerpt.head + excerpt.tail
    start, end = (text.encode(errors="replace") for text in excerpt[:2])
    saved: dict[int, int] = {}
    if not excerpt.missing_bytes:
        start, saved = _with_shorter_lines(start + end, room, advice, origin)
        if len(start) <= room:
            return start.decode()
        end = start
    wanted = min(len(start), int(room * _HEAD_SHARE))
    tail = end[max(0, len(end) - (room - wanted)) :]
    head = start[: room - len(tail)]
    # Both parts are cut at line ends, unless that would lose more than half of the part.
    head_end, tail_start = head.rfind(b"\n") + 1, tail.find(b"\n") + 1
    if head_end > len(head) // 2:
        head = head[:head_end]
    if tail_start < len(tail) // 2:
        tail = tail[tail_start:]
    first = origin.line + head.count(b"\n")
    if excerpt.missing_bytes:
        place, size = f"from line {first}", excerpt.size + excerpt.missing_bytes
    else:
        last = origin.line + start.count(b"\n", 0, len(start) - len(tail) - 1)
        place = f"lines {first} to {last}"
        size = len(start) + sum(saved[line] for line in saved if first <= line <= last)
    gap = _gap(size - len(head) - len(tail), place, advice)
    before, after = (text.decode(errors="ignore") for text in (head, tail))
    if before and not before.endswith("\n"):
        before += "\n"
    return f"{before}{gap}\n{after}"


def _with_shorter_lines(
    text: bytes, room: int, advice: str, origin: Position
) -> tuple[bytes, dict[int, int]]:
    """Cuts the middle out of very long lines, so that they do not push the other lines out.

    Also returns the bytes saved on each shortened line, by line number.
    """
    lines = text.split(b"\n")
    width = max(_NARROWEST_LINE, room // 8)
    long = [index for index, line in enumerate(lines) if len(line) > width + _GAP_SIZE]
    sizes = [len(lines[index]) for index in long]
    spare = room - (len(text) - sum(sizes)) - _GAP_SIZE * len(long)
    width = max([width, *shares(sizes, spare)])
    saved = {}
    for index in long:
        line, number = lines[index], origin.line + index
        if len(line) <= width + _GAP_SIZE:
            continue
        head = line[: width - width // 5].decode(errors="ignore")
        tail = line[-(width // 5) :].decode(errors="ignore")
        column = len(head) + 1
        if index == 0 and origin.column > 1:
            column = len(head.removeprefix("...")) + origin.column
        missing = len(line) - byte_size(head + tail)
        gap = _gap(missing, f"line {number}, from column {column}", advice)
        lines[index] = (head + gap + tail).encode()
        saved[number] = len(line) - len(lines[index])
    return b"\n".join(lines), saved


def _gap(size: int, place: str, advice: str) -> str:
    return f"[... {size} bytes are left out ({place}). {advice}]"
