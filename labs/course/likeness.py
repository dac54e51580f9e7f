"""Tells whether two pieces of work are near copies. Pure.

Only what a learner added is compared: runs of tokens that were handed out do not count. Work
that adds little is never a copy, because honest answers to a small task must look alike.
"""

import keyword
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import NamedTuple

from fumehood.audit.text import shorten

_RUN = 4
# fumehood writes this file of the approver exercise, so honest ones look alike.
_EXPORTED_LOG = "decisions.jsonl"
_LONGEST_EVIDENCE = 80
_CHINESE = "\u3400-\u9fff"
_WORD = re.compile(rf"[{_CHINESE}]|[^\W{_CHINESE}]+")
# Closing quotes are optional, so that a text that lacks them is still read in one pass.
_CODE = re.compile(
    r"""(?P<ignored>\#.*|^[ \t]*(?P<quotes>"{3}|'{3})(?s:.*?)(?:(?P=quotes)|\Z))"""
    r"""|(?P<text>"(?:\\.|[^"\\\n])*"?|'(?:\\.|[^'\\\n])*'?)|(?P<word>\w+)|[^\s\w]""",
    re.MULTILINE,
)
_Run = tuple[str, ...]


class Rule(NamedTuple):
    """A copy shares `least` tokens that are `share` of either side, or one unbroken `passage`."""

    least: float
    share: float
    passage: float


FILES = Rule(least=30, share=0.8, passage=float("inf"))
PROSE = Rule(least=15, share=0.7, passage=20)


class _Token(NamedTuple):
    text: str
    start: int
    end: int


class Likeness(NamedTuple):
    """How much of the shorter work is in the other, and the longest passage that they share."""

    percent: int
    passage: str


class Work:
    """Texts by file name, as the runs of tokens that are not among the `given`."""

    def __init__(self, files: Mapping[str, str], given: Collection[_Run] = ()) -> None:
        self._text = ""
        self._tokens: list[_Token] = []
        self.runs: dict[_Run, list[int]] = defaultdict(list)
        for name, text in files.items():
            first, offset = len(self._tokens), len(self._text)
            self._text += text + "\n"
            self._tokens += (
                _Token(word, start + offset, end + offset)
                for word, start, end in _tokens(name, text)
            )
            for place in range(first, len(self._tokens) - _RUN + 1):
                run = tuple(each.text for each in self._tokens[place : place + _RUN])
                if run not in given:
                    self.runs[run].append(place)
        self.size = self._weight(self._covered(self.runs))

    def likeness(self, other: "Work", rule: Rule) -> Likeness | None:
        runs = self.runs.keys() & other.runs.keys()
        if not runs:
            return None
        mine = self._covered(runs)
        here, there = self._weight(mine), other._weight(other._covered(runs))
        share = max(here / self.size, there / other.size)
        passage = max(_unbroken(mine), key=len)
        is_mostly_shared = min(here, there) >= rule.least and share >= rule.share
        if not is_mostly_shared and min(self._weight(passage), there) < rule.passage:
            return None
        text = self._text[self._tokens[passage[0]].start : self._tokens[passage[-1]].end]
        return Likeness(round(100 * share), shorten(" ".join(text.split()), _LONGEST_EVIDENCE))

    def _covered(self, runs: Iterable[_Run]) -> set[int]:
        return {place + step for run in runs for place in self.runs[run] for step in range(_RUN)}

    def _weight(self, places: Iterable[int]) -> float:
        """A Chinese word has about two characters, and each character is a token."""
        return sum(0.5 if self._tokens[place].text >= _CHINESE[0] else 1 for place in places)


def _unbroken(places: Collection[int]) -> Iterator[range]:
    for start in sorted(place for place in places if place - 1 not in places):
        end = start
        while end in places:
            end += 1
        yield range(start, end)


def _tokens(name: str, text: str) -> Iterator[_Token]:
    """Leaves out what is easy to change: comments, layout, error messages and variables' names."""
    if name == _EXPORTED_LOG:
        return
    if not name.endswith((".py", ".toml")):
        yield from _words(text, 0, len(text))
        return
    for found in _CODE.finditer(text):
        start, end = found.span()
        if found["ignored"]:
            continue
        if found["text"] or name.endswith(".toml"):
            if not re.search(r"(Error|Exception)\(\s*f?$", text[max(start - 30, 0) : start]):
                yield from _words(text, start, end)
            continue
        is_variable = (
            found[0].isidentifier()
            and not keyword.iskeyword(found[0])
            and text[start - 1 : start] != "."
            and text[end : end + 1] != "("
        )
        yield _Token("_" if is_variable else found[0], start, end)


def _words(text: str, start: int, end: int) -> Iterator[_Token]:
    return (_Token(each[0].casefold(), *each.span()) for each in _WORD.finditer(text, start, end))
