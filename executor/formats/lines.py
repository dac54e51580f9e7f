"""Cuts lines of input into JSON documents and model text, reading no further than it must."""

import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from fumehood.executor.formats.printed import PYTHON_LIST
from fumehood.executor.formats.strict_json import LARGEST_DOCUMENT, JsonError, decode
from fumehood.executor.formats.text import MARKUP, STRING

_Line = tuple[int, str]

# A brace or a bracket, but not prose such as "[1] says".
_JSON_START = re.compile(
    r'\s*+(?:\{|\[(?!/?[A-Z_]++\]|\s*+[\w.-]++\()(?![^\[\]{}"]*+\][^\w\n]*+\w))'
)
_STRING = re.compile(STRING)


class Piece(NamedTuple):
    """A part of the input: JSON if it has `values`, broken if it has an `error`, or else text."""

    line: int
    text: str
    values: list[Any] | None = None
    error: JsonError | None = None


def starts_as_json(text: str) -> bool:
    return _JSON_START.match(text) is not None


def pieces(source: Iterable[str], *, may_read_ahead: bool) -> Iterator[Piece]:
    """`may_read_ahead` is false for a pipe, whose writer may be waiting for a result."""
    # Files that were concatenated have a byte-order mark where each one starts.
    lines: Iterator[_Line] = enumerate((line.removeprefix("\ufeff") for line in source), 1)
    lines = itertools.dropwhile(lambda line: not line[1].strip(), lines)
    ahead: list[_Line] = []
    # Opening words are a model's prose if markup follows, and otherwise bad lines.
    for number, line in _up_to_limit(lines):
        ahead.append((number, line))
        if not starts_as_json(line):
            if re.search(MARKUP, line) or re.match(PYTHON_LIST, line):
                yield _text(itertools.chain(ahead, lines))
                return
        elif len(ahead) == 1 or not may_read_ahead:
            break
    yield from _documents(itertools.chain(ahead, lines))


def _documents(lines: Iterator[_Line]) -> Iterator[Piece]:
    put_back: list[_Line] = []
    one_a_line = False
    while current := put_back.pop() if put_back else next(lines, None):
        number, line = current
        if not line.strip():
            continue
        if not starts_as_json(line) and re.match(MARKUP, line.lstrip()):
            yield _text(itertools.chain([current], reversed(put_back), lines))
            return
        piece = _json([current])
        # Once the input has shown itself to be JSON Lines, a missing brace is not waited for.
        may_go_on = not one_a_line or line.rstrip().endswith(("{", "[", ",", ":"))
        if not (piece.error and piece.error.unfinished and may_go_on and not put_back):
            one_a_line = one_a_line or piece.error is None
            yield piece
            continue
        gathered, following = _gather(current, lines)
        put_back += following
        whole = _json(gathered)
        rest = [each for each in gathered[1:] if each[1].strip()]
        if whole.error is None:
            one_a_line = False
            yield whole
        elif not _opens_list_of_calls(line) and all(_stands_alone(each) for _, each in rest):
            put_back += reversed(rest)  # The input is JSON Lines, with one line cut short.
            yield piece
        elif following or (line.startswith("{") and rest[0][1].startswith((" ", "\t"))):
            yield whole
            # The rest of a broken document must not be read as calls, so skip its indented lines.
            put_back = following or list(itertools.islice(filter(_at_margin, lines), 1))
        else:
            message = f"{whole.error}; nothing after line {number} was used"
            yield whole._replace(error=JsonError(whole.error.code, message))
            return


def _gather(first: _Line, lines: Iterator[_Line]) -> tuple[list[_Line], list[_Line]]:
    """The lines until the brackets close, and the next document's first line if that came first."""
    gathered = [first]
    depth, previous = _depth_change(first[1]), first[1]
    in_list = _opens_list_of_calls(first[1])
    for number, line in _up_to_limit(lines):
        starts_anew = line.startswith("{") and not previous.rstrip().endswith(("[", ",", ":"))
        if starts_anew and not in_list:
            return gathered, [(number, line)]
        gathered.append((number, line))
        if line.strip():
            depth, previous = depth + _depth_change(line), line
        if depth <= 0:
            break
    return gathered, []


def _depth_change(line: str) -> int:
    bare = _STRING.sub("", line)
    return bare.count("{") + bare.count("[") - bare.count("}") - bare.count("]")


def _opens_list_of_calls(line: str) -> bool:
    start = line.strip()
    return start.startswith("[") and start[1:].lstrip()[:1] in ("", "{")


def _at_margin(line: _Line) -> bool:
    return line[1].startswith(("{", "["))


def _stands_alone(line: str) -> bool:
    return line.startswith("{") and line.rstrip().endswith("}")


def _up_to_limit(lines: Iterable[_Line]) -> Iterator[_Line]:
    """Stops just past the limit, so that what was gathered is refused for its size."""
    size = 0
    for number, line in lines:
        yield number, line
        size += len(line)
        if size > LARGEST_DOCUMENT:
            return


def _text(lines: Iterable[_Line]) -> Piece:
    gathered = list(_up_to_limit(lines))
    return Piece(gathered[0][0], "".join(line for _, line in gathered))


def _json(lines: list[_Line]) -> Piece:
    number, text = lines[0][0], "".join(line for _, line in lines)
    try:
        # The newline stays on an oversized line: without it, the line might seem to fit.
        trimmed = text if len(text) > LARGEST_DOCUMENT else text.rstrip("\r\n")
        return Piece(number, text, values=decode(trimmed, number))
    except JsonError as error:
        return Piece(number, text, error=error)
