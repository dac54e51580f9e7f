"""Printing for people. Whatever came from a model or a tool passes through `visible` here."""

import os
import re
import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

from fumehood.audit.text import visible
from fumehood.language import LANGUAGES, MODEL_WRITTEN, _, current, glossed, translated

WIDTH = 80
_MAX_NAMED = 5
_COLOURS = {"bold": "1", "red": "31", "green": "32", "yellow": "33"}
STATUS_COLOURS = {
    "executed": "green",
    "allowed": "green",
    "confirmed": "green",
    "needs_approval": "yellow",
}
# The widest status or verdict, with its Chinese term before it.
_GLOSSED_WIDTH = 22


def lab_language(words: Sequence[str]) -> str | None:
    """The language of the lab folder that the command runs in, if it runs in one."""
    if words[:2] in (["lab", "grade"], ["lab", "gradebook"]):
        return None  # A hand-in does not choose the teacher's language.
    try:
        folder = os.getcwd()
        while not os.path.isfile(os.path.join(folder, "lab.toml")):
            if folder == os.path.dirname(folder):
                return None
            folder = os.path.dirname(folder)
        with open(os.path.join(folder, "lab.toml"), encoding="utf-8-sig", errors="replace") as file:
            found = re.search(r"""(?m)^[ \t]*lang *= *["'](\w+)""", file.read(4096))
    except OSError:
        return None
    return found[1] if found and found[1] in LANGUAGES else None


def painted(text: str, colour: str, stream: TextIO | None = None) -> str:
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    # The older Windows console prints the codes as text. Windows Terminal sets this variable.
    understood = sys.platform != "win32" or "WT_SESSION" in os.environ
    if wanted and understood and (stream or sys.stdout).isatty():
        return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
    return text


def status_word(status: str, width: int = 0) -> str:
    if width and current() != "en":
        width = _GLOSSED_WIDTH
    return painted(padded(visible(glossed(status)), width), STATUS_COLOURS.get(status, "red"))


def complain(message: str) -> None:
    print(painted("fumehood:", "red", sys.stderr), visible(translated(message)), file=sys.stderr)


def translation_notice() -> None:
    if current() != "en":
        print(_(MODEL_WRITTEN), end="\n\n")


def first_names(names: Sequence[str]) -> str:
    shown, more = ", ".join(names[:_MAX_NAMED]), len(names) - _MAX_NAMED
    return _("{names} and {count} more", names=shown, count=more) if more > 0 else shown


def tally(counts: Iterable[tuple[str, int]]) -> str:
    """How many there are of each status."""
    parts = (_("{count} {status}", count=count, status=glossed(status)) for status, count in counts)
    return visible(_(", ").join(parts))


def paragraph(text: str, first: str = "", indent: int | None = None) -> None:
    """Wrapped text after a label, or at an indent."""
    print(*wrapped(text, first, indent), sep="\n")


def wrapped(text: str, first: str = "", indent: int | None = None, room: int = WIDTH) -> list[str]:
    import wcwidth

    rest = " " * (width_of(first) if indent is None else indent)
    return wcwidth.wrap(
        visible(text), room, initial_indent=first, subsequent_indent=rest, break_on_hyphens=False
    )


def width_of(text: str) -> int:
    """The width in terminal columns. A Chinese character takes two."""
    if text.isascii() and text.isprintable():
        return len(text)
    import wcwidth

    return wcwidth.width(text)


def padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def clipped(text: str, width: int) -> str:
    import wcwidth

    # Measuring is slow, and a text can be megabytes long.
    text = text[: 4 * width]
    return text if width_of(text) <= width else wcwidth.clip(text, 0, width - 3) + "..."
