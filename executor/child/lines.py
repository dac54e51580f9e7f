"""A text as lines: finds runs of them, and changes some while the rest keep their endings."""

import bisect
import re
from array import array
from collections.abc import Callable, Iterator
from itertools import accumulate

Comparison = Callable[[str], str]
# Strictest first. A diff may have other blanks at the ends of a line than the file has.
COMPARISONS: tuple[Comparison, ...] = (str, str.rstrip, str.strip)

_BYTE_ORDER_MARK = "\ufeff"
# A line that matches begins a definition or a statement, and does not continue the one before.
_NEW_STATEMENT = re.compile(r"\s*(?!(?:else|elif|elsif|except|finally|catch|rescue|where)\b)\w")


class Lines:
    def __init__(self, text: str) -> None:
        self._mark = _BYTE_ORDER_MARK if text.startswith(_BYTE_ORDER_MARK) else ""
        parts = re.split(r"(\r?\n)", text.removeprefix(self._mark))
        # The last text is what follows the last line ending, so it is usually empty.
        self.texts = parts[::2]
        self._endings = parts[1::2]
        self.count = len(self._endings) + bool(self.texts[-1])
        self._joined: dict[Comparison, tuple[str, array[int]]] = {}

    def find(self, run: list[str], comparison: Comparison, first: int, last: int) -> Iterator[int]:
        """The lines from `first` to `last` on which the run starts."""
        joined, offsets = self._joined_for(comparison)
        wanted = "".join(f"\n{comparison(line)}" for line in run) + "\n"
        end = offsets[max(0, min(last, len(self.texts)))] + len(wanted)
        position = joined.find(wanted, offsets[max(0, min(first, len(self.texts)))], end)
        while position >= 0:
            yield bisect.bisect_left(offsets, position)
            position = joined.find(wanted, position + 1, end)

    def named(self, anchor: str, first: int = 0, last: int | None = None) -> list[int]:
        """The lines that equal the anchor, or else those that hold it as whole words."""
        last = len(self.texts) if last is None else last
        for comparison in (str, str.strip):
            if found := list(self.find([anchor], comparison, first, last)):
                return found
        words = re.compile(rf"(?<!\w){re.escape(anchor.strip())}(?!\w)")
        lines = enumerate(self.texts[first : last + 1], first)
        return [number for number, text in lines if words.search(text)]

    def next_block(self, line: int) -> int | None:
        """The line that opens the next block, after the one that `line` opens, by indentation.

        None if `line` opens no block.
        """
        if not self._opens_block(line):
            return None
        depth = self._depth(line)
        for later in self._filled_after(line):
            is_new = self._depth(later) <= depth and _NEW_STATEMENT.match(self.texts[later])
            if is_new and self._opens_block(later):
                return later
        return len(self.texts)

    def changed(self, changes: list[tuple[int, int, list[str]]]) -> str:
        """The text after the changes. Each is a line, how many lines to remove, and new lines."""
        pieces, done = [], 0
        for start, removed, added in [*changes, (len(self.texts), 0, [])]:
            for line in range(done, start):
                pieces += [self.texts[line], self._ending(line)]
            for number, text in enumerate(added):
                # A new line ends as the line that it replaces, or else as the line before it.
                pieces += [text, self._ending(start + min(number, removed - 1))]
            done = start + removed
        return self._mark + "".join(pieces[:-1])

    def _ending(self, line: int) -> str:
        return self._endings[max(0, min(line, len(self._endings) - 1))] if self._endings else "\n"

    def _joined_for(self, comparison: Comparison) -> "tuple[str, array[int]]":
        """One string and the offset of each line, so that a search takes linear time."""
        if comparison not in self._joined:
            texts = list(map(comparison, self.texts))
            offsets = array("q", accumulate((len(text) + 1 for text in texts), initial=0))
            self._joined[comparison] = "\n" + "\n".join(texts) + "\n", offsets
        return self._joined[comparison]

    def _opens_block(self, line: int) -> bool:
        following = next(self._filled_after(line), line)
        return self._depth(following) > self._depth(line) or self.texts[following].strip() == "{"

    def _filled_after(self, line: int) -> Iterator[int]:
        return (each for each in range(line + 1, len(self.texts)) if self.texts[each].strip())

    def _depth(self, line: int) -> int:
        text = self.texts[line].expandtabs()
        return len(text) - len(text.lstrip())
