"""Translates a finished English message, by finding the template that it was made from."""

import functools
import re
import string
from collections.abc import Collection, Mapping

_LONGEST_MESSAGE, _DEEPEST = 4000, 8
# Quoted text is taken in one step. It may be a model's, so no template is matched inside it.
_VALUE = r"""(?>(?<![\w\\])(?:'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")|.)+?"""


class Template:
    """An English sentence with `{fields}`, and its translation."""

    def __init__(self, english: str, translation: str) -> None:
        self.translation = translation
        self._parts = [part[:2] for part in string.Formatter().parse(english)]
        self.fixed_text = "".join(text for text, _field in self._parts)
        self._longest_text = max((text for text, _field in self._parts), key=len)

    def values_in(self, message: str) -> dict[str, str] | None:
        found = self._longest_text in message and self._pattern.fullmatch(message)
        return found.groupdict() if found else None

    @functools.cached_property
    def _pattern(self) -> re.Pattern[str]:
        pieces = [""]
        for text, field in self._parts:
            pieces[-1] += re.escape(text)
            if field and f"(?P<{field}>" in "".join(pieces):
                pieces[-1] += f"(?P={field})"
            elif field:
                pieces.append(f"(?P<{field}>{_VALUE})")
        # Only the last field may backtrack, so a message cannot make matching slow.
        return re.compile("".join(f"(?>{each})" for each in pieces[:-1]) + pieces[-1], re.DOTALL)


class Templates:
    """`nested` names the fields whose values are messages themselves."""

    def __init__(self, translations: Mapping[str, str], nested: Collection[str]) -> None:
        self._templates = [Template(*each) for each in translations.items()]
        self._nested = nested

    def translate(self, message: str) -> str:
        """The message itself if no template fits."""
        return self._best(message, {}, 0)[1] if len(message) <= _LONGEST_MESSAGE else message

    def _best(self, message: str, known: dict[str, tuple[int, str]], depth: int) -> tuple[int, str]:
        """The translation that covers most of the message, and how many characters it covers."""
        if message in known or depth > _DEEPEST:
            return known.get(message, (0, message))
        best = (0, message)
        for template in self._templates:
            values = template.values_in(message)
            if values is None:
                continue
            covered = 0
            for name in values.keys() & self._nested:
                count, values[name] = self._best(values[name], known, depth + 1)
                covered += count
            # A template of punctuation alone only joins messages, so it needs one that is known.
            if covered or re.search(r"\w", template.fixed_text):
                covered += len(template.fixed_text)
            if covered > best[0]:
                best = (covered, template.translation.format(**values))
        known[message] = best
        return best
