"""Reads a text from left to right, for the syntaxes in which open models print their calls."""

import re
from typing import Any

from fumehood.executor.formats.strict_json import JsonError, decode_at


class Cursor:
    """A position in a text. A method raises JsonError if the text is not what it expects."""

    def __init__(self, text: str, position: int) -> None:
        self.text, self.position = text, position

    def sees(self, pattern: str) -> re.Match[str] | None:
        """Matches the pattern after any white space, without moving."""
        return re.compile(rf"\s*+(?:{pattern})").match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.sees(pattern):
            self.position = found.end()
        return found

    def expect(self, pattern: str, what: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise self.missing(what)

    def until(self, pattern: str, what: str) -> str:
        """The exact text before the next match. The cursor moves past the match."""
        found = re.compile(pattern).search(self.text, self.position)
        if not found:
            raise self.missing(what, is_cut_off=True)
        start, self.position = self.position, found.end()
        return self.text[start : found.start()]

    def json(self) -> Any:
        self.expect(r"(?=\S)", "the JSON")
        value, self.position = decode_at(self.text, self.position)
        return value

    def missing(self, what: str, *, is_cut_off: bool = False) -> JsonError:
        if is_cut_off or self.sees(r"\Z"):
            return JsonError("incomplete_call", f"the call ends before {what}; send it again")
        found = self.text[self.position : self.position + 40]
        return JsonError("invalid_proposal", f"expected {what}, and found {found!r}")
