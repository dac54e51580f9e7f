"""Finds where a program's own options end."""

from collections.abc import Sequence
from dataclasses import dataclass

from fumehood.executor.admission.shell.words import HOLE, ParseError, Word, literal

Given = dict[str, Word]


@dataclass(frozen=True)
class Options:
    """A program's options, separated by spaces. A name of one letter is a short option."""

    flags: str = ""
    valued: str = ""
    # These take a value only if it is attached.
    optional: str = ""

    def split(self, program: str, words: Sequence[Word]) -> tuple[Given, list[Word]]:
        """The options, and the words after them. Raises if one is unknown: it may take a value."""
        flags = {"help", "version", *self.flags.split()}
        valued, optional = set(self.valued.split()), set(self.optional.split())
        given: Given = {}
        rest = list(reversed(words))
        while rest and rest[-1].text.startswith("-") and rest[-1].text != "-":
            word = rest.pop()
            if word.text == "--":
                break
            if word.text.startswith("--"):
                name, attached, value = word.text[2:].partition("=")
            else:
                letters = word.text[1:]
                value = letters.lstrip("".join(flag for flag in flags if len(flag) == 1))
                given.update(dict.fromkeys(letters[: len(letters) - len(value)], literal("")))
                if not value:
                    continue
                name, attached, value = value[0], value[1:], value[1:]
            # A hole alone may be empty, and the option would then take the next word.
            if name not in flags | valued | optional or (attached == HOLE and name in valued):
                raise ParseError(f"the effect of {word.shown} on {program} is not known")
            takes_next = name in valued and not attached and rest
            given[name] = rest.pop() if takes_next else word.with_text(value)
            if not given[name].single:
                raise ParseError(f"{given[name].shown} may become several words; quote it")
        return given, rest[::-1]
