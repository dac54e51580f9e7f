"""One learner's names and numbers. Pure.

Stored lab folders depend on which values a name gets, so the calculation must not change.
"""

import hashlib
import re
import unicodedata
from collections.abc import Mapping
from typing import NamedTuple

# A tag has no vowels, so that it spells no word.
_LETTERS = "bcdfghjkmnpqrstvwxz23456789"


class Variation(NamedTuple):
    """What stands for each text of the material. Only whole words are replaced."""

    replacements: Mapping[str, str]

    @classmethod
    def of(cls, varied: Mapping[str, str | list[str]], exercise: str, learner: str) -> "Variation":
        """A text gets its `{tag}` or `{TAG}`. Lists of the same length all give the same place."""
        if not learner:
            return cls({})
        digest = hashlib.sha256(f"{exercise}\0{plain_name(learner)}".encode()).digest()
        tag = "".join(_LETTERS[byte % len(_LETTERS)] for byte in digest[:4])
        place = int.from_bytes(digest[4:8])
        chosen = {
            old: new if isinstance(new, str) else new[place % len(new)]
            for old, new in varied.items()
        }
        for old, new in chosen.items():
            chosen[old] = new.replace("{tag}", tag).replace("{TAG}", tag.upper())
        return cls(chosen)

    def apply(self, text: str) -> str:
        if not self.replacements:
            return text
        words = sorted(self.replacements, key=len, reverse=True)
        pattern = "|".join(map(_as_whole_word, words))
        return re.sub(pattern, lambda found: self.replacements[found[0]], text, flags=re.ASCII)

    def apply_to_file(self, content: bytes) -> bytes:
        if b"\0" in content:  # A database or a picture.
            return content
        return self.apply(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")

    def undone(self) -> "Variation":
        return Variation({new: old for old, new in self.replacements.items()})


def plain_name(learner: str) -> str:
    """The name without differences of case, spacing or character width."""
    return "".join(unicodedata.normalize("NFKC", learner).casefold().split())


def _as_whole_word(text: str) -> str:
    before = r"\b" if re.match(r"\w", text[0], re.ASCII) else ""
    after = r"\b" if re.match(r"\w", text[-1], re.ASCII) else ""
    return before + re.escape(text) + after
