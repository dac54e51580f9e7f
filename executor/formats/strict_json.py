"""JSON that every reader would read the same way, within limits on size and depth.

Reading has two steps, so that one bad call does not spoil its siblings. `decode` checks the syntax
and only marks the other faults; `plain_copy` refuses them, in whichever part it is given.
"""

import json
import math
import re
from collections import Counter
from typing import Any, NoReturn

LARGEST_PROPOSAL = 8 << 20
LARGEST_DOCUMENT = 64 << 20
DEEPEST_NESTING = 64
_MAX_DIGITS = 4000  # Python converts longer integers in quadratic time, or refuses to.
_TOO_MANY_DIGITS = 10**_MAX_DIGITS
_SURROGATE = re.compile(r"[\ud800-\udfff]")
_SPACE = re.compile(r"[ \t\r\n]*")


class JsonError(ValueError):
    """A refusal, with the code that its finding will have."""

    def __init__(self, code: str, message: str, *, unfinished: bool = False) -> None:
        super().__init__(message)
        self.code = code
        # Whether the text was valid up to its end, so that more text could complete it.
        self.unfinished = unfinished


class _WithDuplicate(dict[str, Any]):
    """An object that repeated a key. It holds only the keys that appeared once."""

    duplicate: str


def parse_json(text: str) -> Any:
    """Exactly one value, with every check applied."""
    return plain_copy(decode(text, several=False)[0])


def json_values(text: str) -> list[Any]:
    """The values in JSON or JSON Lines. Raises ValueError where readers could disagree on one."""
    return [plain_copy(value) for value in decode(text)] if text.strip() else []


def decode_at(text: str, position: int, first_line: int = 1) -> tuple[Any, int]:
    """Like `decode`, for the one value at `position`. Also returns where the value ends."""
    try:
        return _DECODER.raw_decode(text, position)
    except json.JSONDecodeError as error:
        raise _syntax_error(error, first_line) from None
    except RecursionError:
        _refuse_depth()


def _syntax_error(error: json.JSONDecodeError, first_line: int) -> JsonError:
    line = f"line {first_line + error.lineno - 1}, " if "\n" in error.doc.strip() else ""
    message = f"not valid JSON at {line}column {error.colno}: {error.msg.removesuffix(' at')}"
    return JsonError("invalid_json", message, unfinished=error.pos == len(error.doc))


def decode(text: str, first_line: int = 1, *, several: bool = True) -> list[Any]:
    """The JSON values in the text, in order. Pass a part through `plain_copy` before using it."""
    refuse_large_document(text)
    values = []
    position = _after_space(text, 0)
    while True:
        value, end = decode_at(text, position, first_line)
        values.append(value)
        position = _after_space(text, end)
        if position == len(text):
            return values
        if not several or text[position] not in "{[":
            raise _syntax_error(json.JSONDecodeError("Extra data", text, position), first_line)


def plain_copy(value: object, *, wrappers: int = 0) -> Any:
    """A private copy of a JSON value, so that what was checked cannot change before it runs.

    Size is that of compact UTF-8 JSON before escaping. The outermost `wrappers` levels do not count
    towards the depth.
    """
    budget = LARGEST_PROPOSAL

    def spend(size: int) -> None:
        nonlocal budget
        budget -= size
        if budget < 0:
            refuse_size()

    def copy(item: object, depth: int) -> Any:
        if isinstance(item, str):
            spend(len(item) + 2)
            if not item.isascii():
                if _SURROGATE.search(item):
                    raise JsonError("lone_surrogate", "a string holds a lone surrogate")
                spend(len(item.encode()) - len(item))
            return str.__str__(item)
        if isinstance(item, float) and not math.isfinite(item):
            raise JsonError("invalid_number", "NaN and infinity are not JSON numbers")
        if isinstance(item, int) and abs(item) >= _TOO_MANY_DIGITS:
            raise JsonError("invalid_number", "a number has too many digits")
        if item is None or isinstance(item, int | float):
            spend(len(repr(item)))
            return item
        if depth >= DEEPEST_NESTING:
            _refuse_depth()
        if isinstance(item, list | tuple):
            spend(len(item) + 1)
            return [copy(element, depth + 1) for element in item]
        if isinstance(item, dict):
            refuse_duplicate(item)
            spend(2 * len(item) + 1)
            if not all(isinstance(key, str) for key in item):
                raise JsonError("invalid_json", "the keys of an object must be strings")
            return {copy(key, depth): copy(each, depth + 1) for key, each in item.items()}
        raise JsonError("invalid_json", f"a value of type {type(item).__name__} is not JSON")

    return copy(value, -wrappers)


def refuse_duplicate(value: object) -> None:
    """Raises JsonError if the object repeated one of its own keys. Nested ones are not checked."""
    if isinstance(value, _WithDuplicate):
        raise JsonError("duplicate_key", f"the key {value.duplicate[:80]!r} appears twice")


def refuse_size() -> NoReturn:
    raise JsonError("too_large", "larger than the limit of 8 MiB")


def refuse_large_document(text: str | bytes) -> None:
    if len(text) > LARGEST_DOCUMENT:
        limits = "64 MiB for one document or line, and 8 MiB for each proposal in it"
        raise JsonError("too_large", f"larger than the limit of {limits}")


def _refuse_depth() -> NoReturn:
    raise JsonError("too_deep", f"nested deeper than the limit of {DEEPEST_NESTING}") from None


def _after_space(text: str, position: int) -> int:
    space = _SPACE.match(text, position)
    assert space is not None
    return space.end()


def object_of(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    built = dict(pairs)
    if len(built) == len(pairs):
        return built
    counts = Counter(key for key, _ in pairs)
    marked = _WithDuplicate(pair for pair in pairs if counts[pair[0]] == 1)
    marked.duplicate = next(key for key in counts if counts[key] > 1)
    return marked


def _integer(digits: str) -> int:
    return int(digits) if len(digits.lstrip("-")) <= _MAX_DIGITS else _TOO_MANY_DIGITS


_DECODER = json.JSONDecoder(object_pairs_hook=object_of, parse_int=_integer)
