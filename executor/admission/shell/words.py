"""A word of a command, as far as it can be known before the line runs."""

import re
from dataclasses import dataclass, field, replace

from fumehood.audit.text import quoted

# A hole stands for text that only running the line would reveal. No real word can hold a NUL.
HOLE = "\0"
# This input stands for a value that the line produces itself, such as a command's output.
PRODUCED = "(produced)"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"

_NUMBER = re.compile(r"(?:-?[0-9\0]+)?")
_NUMBER_RANGE = re.compile(r"\{[0-9]+\.\.[0-9]+\}")
_ESCAPE = re.compile(
    r"\\(?:([0-7]{1,3})|(x[0-9a-fA-F]{1,2}|u[0-9a-fA-F]{1,4}|U[0-9a-fA-F]{1,8})|(.))", re.DOTALL
)
_ESCAPED = dict(zip("abeEfnrtv\\'\"?", "\a\b\x1b\x1b\f\n\r\t\v\\'\"?", strict=True))


class ParseError(Exception):
    """The rest of a line or a command cannot be followed. The message says why."""


@dataclass(frozen=True, slots=True)
class Word:
    """One word, with a hole wherever bash would expand something."""

    # The word without its quotes, and with a HOLE for each expansion.
    text: str
    source: str
    # The variables that fill the holes, or PRODUCED.
    inputs: frozenset[str] = frozenset()
    # Whether a glob or braces may turn it into any number of words, each of which fits `text`.
    multiplies: bool = False
    # Whether an expansion outside quotes may turn it into any words at all.
    splits: bool = False

    @property
    def computed(self) -> bool:
        return HOLE in self.text

    @property
    def single(self) -> bool:
        return not (self.multiplies or self.splits)

    @property
    def numeric(self) -> bool:
        if self.inputs or self.multiplies:
            return bool(_NUMBER_RANGE.fullmatch(self.source))
        return bool(_NUMBER.fullmatch(self.text))

    @property
    def could_be_option(self) -> bool:
        return self.splits or self.text.startswith(("-", HOLE))

    @property
    def written(self) -> str:
        """The text if every expansion is empty."""
        return self.text.replace(HOLE, "")

    @property
    def base_name(self) -> str:
        """A program's name without its folder. Case is folded, since on macOS `GIT` finds git."""
        return self.text.rpartition("/")[2].casefold()

    @property
    def shown(self) -> str:
        return quoted(self.source)

    def could_be(self, text: str) -> bool:
        if not self.computed:
            return text == self.text
        start, end = self.text.partition(HOLE)[0], self.text.rpartition(HOLE)[2]
        return self.splits or (text.startswith(start) and text.endswith(end))

    def with_text(self, text: str) -> "Word":
        return replace(self, text=text)

    def filled_at(self, placeholder: str) -> "Word":
        """The word once find or xargs has put its input in place of `placeholder`."""
        if placeholder not in self.text:
            return self
        text = self.text.replace(placeholder, HOLE)
        return replace(self, text=text, inputs=self.inputs | {PRODUCED})


@dataclass
class WordBuilder:
    parts: list[str] = field(default_factory=list)
    inputs: set[str] = field(default_factory=set)
    splits: bool = False
    # The indexes of the parts in which globs and braces count.
    _unquoted: set[int] = field(default_factory=set)

    def add_unquoted(self, text: str) -> None:
        self._unquoted.add(len(self.parts))
        self.parts.append(text)

    def add_hole(self, inputs: set[str], *, splits: bool) -> None:
        self.parts.append(HOLE)
        self.inputs |= inputs
        self.splits |= splits

    def finish(self, source: str) -> Word:
        text = "".join(self.parts)
        bare = "".join(
            part if index in self._unquoted else " " * len(part)
            for index, part in enumerate(self.parts)
        )
        spans = [(at, at) for mark in "*?" for at in (bare.find(mark), bare.rfind(mark)) if at >= 0]
        start, end = bare.find("["), bare.rfind("]")
        if 0 <= start < end:
            spans.append((start, end))
        start, end = bare.find("{"), bare.rfind("}")
        if 0 <= start < end and ("," in bare[start:end] or ".." in bare[start:end]):
            spans.append((start, end))
            self.inputs.add(PRODUCED)
        if spans:
            # One hole covers all the patterns, because only a word's two ends are ever compared.
            text = text[: min(spans)[0]] + HOLE + text[max(end for _, end in spans) + 1 :]
        return Word(text, source, frozenset(self.inputs), bool(spans), self.splits)


# This word stands for whatever xargs, read and similar commands take from their input.
INPUT = Word(HOLE, "(input)", frozenset({PRODUCED}), splits=True)


def literal(text: str) -> Word:
    return Word(text, text)


def decode_escapes(body: str) -> str:
    """The value of $'body'. Bash ends it at a NUL."""
    return _ESCAPE.sub(_decode_escape, body).partition("\0")[0]


def _decode_escape(match: re.Match[str]) -> str:
    octal, hexadecimal, other = match.groups()
    if other == "c" or match.string.startswith("\\x{", match.start()):
        raise ParseError("the escapes \\c and \\x{ cannot be analysed")
    if other:
        return _ESCAPED.get(other, match[0])
    code = int(octal, 8) & 0xFF if octal else int(hexadecimal[1:], 16)
    return chr(min(code, 0x10FFFF))
