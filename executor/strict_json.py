"""JSON that every reader would read the same way, within limits on size and depth."""

import json
import math
import re
from typing import Any, NoReturn

LARGEST_PROPOSAL = 8 << 20
DEEPEST_NESTING = 64
_SURROGATE = re.compile(r"[\ud800-\udfff]")


class JsonError(ValueError):
    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def parse_json(text: str) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=_object)
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if "\n" in text.strip() else ""
        message = f"not valid JSON at {line}column {error.colno}: {error.msg.removesuffix(' at')}"
        raise JsonError("invalid_json", message) from None
    except RecursionError:
        _refuse_depth()
    except JsonError:
        raise
    except ValueError:
        raise JsonError("invalid_number", "a number has too many digits") from None
    return plain_copy(value)


def plain_copy(value: object) -> Any:
    """A private copy of a JSON value, so that what was checked cannot change before it runs."""
    budget = LARGEST_PROPOSAL

    def copy(item: object, depth: int) -> Any:
        nonlocal budget
        budget -= 1 + (len(item) if isinstance(item, str) else 0)
        if budget < 0:
            refuse_size()
        if isinstance(item, str):
            if not item.isascii():
                if _SURROGATE.search(item):
                    raise JsonError("lone_surrogate", "a string holds a lone surrogate")
                budget -= len(item.encode()) - len(item)
            return str.__str__(item)
        if isinstance(item, float) and not math.isfinite(item):
            raise JsonError("invalid_number", "NaN and infinity are not JSON numbers")
        if isinstance(item, int) and item.bit_length() > 14_000:
            raise JsonError("invalid_number", "a number has too many digits")
        if item is None or isinstance(item, int | float):
            return item
        if depth >= DEEPEST_NESTING:
            _refuse_depth()
        if isinstance(item, list | tuple):
            return [copy(element, depth + 1) for element in item]
        if isinstance(item, dict) and all(isinstance(key, str) for key in item):
            return {copy(key, depth): copy(each, depth + 1) for key, each in item.items()}
        raise JsonError("invalid_json", f"a value of type {type(item).__name__} is not JSON")

    copied = copy(value, 0)
    if budget < 0:
        refuse_size()
    return copied


def refuse_size() -> NoReturn:
    raise JsonError("too_large", "larger than the limit of 8 MiB")


def _refuse_depth() -> NoReturn:
    raise JsonError("too_deep", f"nested deeper than the limit of {DEEPEST_NESTING}") from None


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    built: dict[str, Any] = {}
    for key, value in pairs:
        if key in built:
            raise JsonError("duplicate_key", f"the key {key[:80]!r} appears twice")
        built[key] = value
    return built
