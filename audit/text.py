"""Keeps text from models and tools as text: one line, with nothing that a terminal acts on."""

import json
import re

# Controls, line separators, lone surrogates, and characters that reorder or hide their neighbours.
_UNSAFE = re.compile(
    r"[\x00-\x1f\x7f-\x9f\xad\u061c\u180e\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff"
    r"\ud800-\udfff\U000e0000-\U000e007f]"
)
_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


def visible(text: str) -> str:
    """The text on one line, safe to print: each unsafe character becomes its JSON escape."""
    return _UNSAFE.sub(
        lambda found: json.dumps(found[0]).strip('"').replace("\x7f", r"\u007f"), text
    )


def json_line(value: object) -> str:
    """JSON that is safe to print, and leaves letters outside ASCII readable."""
    return visible(_ENCODER.encode(value))


def json_key(value: object) -> object:
    """A hashable key that is equal for values that are equal as JSON, where true is not 1."""
    if isinstance(value, dict):
        return frozenset((name, json_key(each)) for name, each in value.items())
    if isinstance(value, list):
        return ("list", *map(json_key, value))
    return (value,) if isinstance(value, bool) else value


def shorten(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 3] + "..."


def quoted(text: str) -> str:
    """A model's text as a message shows it."""
    return repr(shorten(text, 100))
