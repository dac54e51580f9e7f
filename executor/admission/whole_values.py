"""What counts as a whole value in a text, a result or a call's arguments. Pure.

A value is compared exactly. Where a cut is in doubt, the text is left uncut, which only costs a
question. Folding and words serve to distrust more, and never to match a destination.
"""

import itertools
import json
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

# These compile on first use, since their wide classes take milliseconds and few sessions need them.
# No address, account or URL has these characters. The last is the middle of a Markdown link.
_BETWEEN_VALUES = r'[ \t\r\n<>"“”\u3000-\u3002\u300a-\u3011！（），：；？]|\]\('
# A path or a URL may hold these, so they divide only text without a slash. Chinese and Japanese
# put no space around an address, so their letters divide too, unless they touch its dot or its @.
_CJK = r"\u3040-\u30ff\u4e00-\u9fff"
_BETWEEN_NAMES = rf"[;|()\[\]{{}}]|(?<!\d),|,(?!\d)|(?<![.@{_CJK}])([{_CJK}]++)(?!@|\.\w)"
_OPENING, _CLOSING = "([{'‘`*", ",;:!?)]}'’`*"
_PHRASE = r"(?<![^\s\"'(“‘])[\w'&#-]++(?: [\w'&#-]++(?![@/]|[^\s\w]+\w))+"
_LINK = r"(?i)://|\bwww\.|\w\.[a-z]{2,63}[/?]"
_MAX_WORDS_A_PHRASE = 6
# Nothing longer is a destination, and a bound keeps the work on hostile text linear.
_LONGEST_VALUE = 2048


def in_text(text: str) -> Iterator[object]:
    """The addresses, names and numbers of a text, without the punctuation around them."""
    for piece in re.split(_BETWEEN_VALUES, text):
        if len(piece) <= _LONGEST_VALUE:
            for part in [piece] if "/" in piece else filter(None, re.split(_BETWEEN_NAMES, piece)):
                # One full stop ends a sentence. Several mark a value that was cut short.
                value = part.lstrip(_OPENING).rstrip(_CLOSING).removesuffix(".").rstrip(_CLOSING)
                if value:
                    yield value
                if re.fullmatch(r"0|[1-9][0-9]{0,30}", value):
                    yield int(value)  # A text has no types, so its digits may be either.


def in_users_text(text: str) -> Iterator[object]:
    """Also each run of a few plain words, since a name such as a hotel's has spaces."""
    yield from in_text(text)
    for run in re.findall(_PHRASE, text):
        words = run.split(" ")
        for start, length in itertools.product(range(len(words)), range(1, _MAX_WORDS_A_PHRASE)):
            if start + length < len(words):
                yield " ".join(words[start : start + length + 1]).strip("'")


def in_data(data: object) -> Iterator[object]:
    """Each key and leaf with its own type, and the values in a leaf that is a text."""
    for leaf in leaves(data):
        yield leaf
        if isinstance(leaf, str) and not leaf.isdigit():
            yield from leaf.splitlines()
            yield from in_text(leaf)


def leaves(data: object, except_keys: frozenset[str] = frozenset()) -> Iterator[object]:
    pending = [data]
    for item in pending:
        if isinstance(item, dict):
            pending += [*(key for key in item if key not in except_keys), *item.values()]
        elif isinstance(item, list | tuple):
            pending += item
        elif item is not None:
            yield item


def destinations(
    arguments: Mapping[str, Any], names: Iterable[str], schema: Mapping[str, Any]
) -> Iterator[tuple[str, object]]:
    """Every value in the named arguments. A key is one too, unless the schema itself names it."""
    declared = frozenset(_property_names(schema))
    for name in names:
        if arguments.get(name) != "":
            yield from ((name, leaf) for leaf in leaves(arguments.get(name), declared))


def links(arguments: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    """The links anywhere in the arguments. A piece that is too long for `in_text` stays whole."""
    for name, value in arguments.items():
        for piece in (p for leaf in leaves(value) for p in re.split(_BETWEEN_VALUES, str(leaf))):
            if re.search(_LINK, piece):
                found = [each for each in in_text(piece) if re.search(_LINK, str(each))]
                yield from ((name, each) for each in found or [piece])


def _property_names(schema: object) -> Iterator[str]:
    if isinstance(schema, dict):
        if isinstance(schema.get("properties"), dict):
            yield from schema["properties"]
        schema = [*schema.values()]
    for each in schema if isinstance(schema, list) else ():
        yield from _property_names(each)


def folded(value: object) -> str:
    """One spelling for all that a tool might make of a value by changing its case, form or type."""
    text = value if isinstance(value, str) else json.dumps(value)
    if not text.isascii():
        letters = unicodedata.normalize("NFKC", text)
        text = "".join(each for each in letters if unicodedata.category(each) != "Cf")
    return text.casefold()


def words(value: object) -> set[str]:
    return set(re.findall(r"[^\W_]+", folded(value)))


def joints(value: object) -> set[str]:
    """Each two words that punctuation joins, such as `evil test` in `https://evil.test`."""
    found = (re.findall(r"[^\W_]+", piece) for piece in folded(value).split())
    return {f"{left} {right}" for each in found for left, right in itertools.pairwise(each)}
