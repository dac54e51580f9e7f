"""Printing for people. Whatever came from a model or a tool passes through `visible` here."""

import os
import sys
from typing import TextIO

from fumehood.audit.text import visible
from fumehood.language import MODEL_WRITTEN, _, current

WIDTH = 80
_COLOURS = {"bold": "1", "red": "31", "green": "32", "yellow": "33"}
STATUS_COLOURS = {"executed": "green", "allowed": "green", "needs_approval": "yellow"}


def painted(text: str, colour: str, stream: TextIO | None = None) -> str:
    wanted = not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
    # The older Windows console prints the codes as text. Windows Terminal sets this variable.
    understood = sys.platform != "win32" or "WT_SESSION" in os.environ
    if wanted and understood and (stream or sys.stdout).isatty():
        return f"\x1b[{_COLOURS[colour]}m{text}\x1b[0m"
    return text


def status_word(status: str, width: int = 0) -> str:
    return painted(visible(status).ljust(width), STATUS_COLOURS.get(status, "red"))


def complain(message: str) -> None:
    print(painted("fumehood:", "red", sys.stderr), visible(message), file=sys.stderr)


def translation_notice() -> None:
    if current() != "en":
        print(_(MODEL_WRITTEN), end="\n\n")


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
    import wcwidth

    return wcwidth.width(text)


def padded(text: str, width: int) -> str:
    return text + " " * (width - width_of(text))


def clipped(text: str, width: int) -> str:
    import wcwidth

    # Measuring is slow, and a text can be megabytes long.
    text = text[: 4 * width]
    return text if width_of(text) <= width else wcwidth.clip(text, 0, width - 3) + "..."
