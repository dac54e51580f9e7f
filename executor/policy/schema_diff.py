"""Which arguments one JSON Schema admits that another does not, keyword by keyword.

A direction is claimed only for keywords that are known here. Any other difference "changes".
"""

import json
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal

from fumehood.audit.text import json_line

Direction = Literal["adds", "removes", "changes"]

_CEILINGS = ("maxLength", "maxItems", "maxProperties", "maxContains", "maximum", "exclusiveMaximum")
# Each lower bound, with the value that holds when the keyword is absent.
_FLOORS = {
    **dict.fromkeys(("minLength", "minItems", "minProperties"), 0),
    **dict.fromkeys(("minimum", "exclusiveMinimum"), -math.inf),
    "minContains": 1,
}
# Having one of these admits less than lacking it, but two values cannot be ranked.
_CONSTRAINTS = ("pattern", "multipleOf", "const")
_ANNOTATIONS = ("title", "description", "examples", "$comment", "deprecated")
_TYPES = ("array", "boolean", "integer", "null", "number", "object", "string")
_DEFINITIONS = ("#/$defs/", "#/definitions/")


@dataclass(frozen=True)
class Difference:
    """What the second policy does to a model's capabilities at one key. None means unset."""

    direction: Direction
    key: str
    old: Any
    new: Any
    # For a list, the entries that differ. They are all only in `old`, or all only in `new`.
    entries: tuple[Any, ...] = ()

    def described(self) -> str:
        if self.entries:
            # Entries are compared as text, since Python's `in` would take true for 1.
            is_new = json_line(self.entries[0]) in map(json_line, self.new or ())
            entries = ", ".join(map(json_line, self.entries))
            return f"{'now' if is_new else 'no longer'} lists {entries}"
        values = (self.old, self.new)
        return " -> ".join("unset" if value is None else json_line(value) for value in values)


def ranked(
    key: str, old: object, new: object, old_rank: float, new_rank: float
) -> list[Difference]:
    """A higher rank allows more."""
    if old_rank == new_rank:
        return []
    return [Difference("adds" if new_rank > old_rank else "removes", key, old, new)]


def ceiling(key: str, old: float | None, new: float | None) -> list[Difference]:
    return ranked(key, old, new, *(math.inf if each is None else each for each in (old, new)))


def listed(key: str, old: Any, new: Any, *, allows: bool) -> Iterator[Difference]:
    """Compares unordered lists whose entries each allow something, or each forbid something.

    None means that there is no list, and so no restriction.
    """
    if allows and (old is None or new is None):
        yield from ranked(key, old, new, old is None, new is None)
        return
    gained, lost = _only_in(new or (), old or ()), _only_in(old or (), new or ())
    if gained:
        yield Difference("adds" if allows else "removes", key, old, new, gained)
    if lost:
        yield Difference("removes" if allows else "adds", key, old, new, lost)


def undirected(changes: Iterable[Difference]) -> Iterator[Difference]:
    return (replace(change, direction="changes") for change in changes)


def schema_changes(key: str, old: Any, new: Any) -> Iterator[Difference]:
    if not _has_dependent_parts([old, new]):
        yield from _compare(key, old, new)
    elif _canonical(old) != _canonical(new):
        yield Difference("changes", key, old, new)


def _has_dependent_parts(value: object) -> bool:
    """Whether loosening one part could tighten another, so that parts cannot be judged alone."""
    if isinstance(value, list):
        return any(map(_has_dependent_parts, value))
    if not isinstance(value, dict):
        return False
    target = value.get("$ref")
    return (
        (isinstance(target, str) and not target.startswith(_DEFINITIONS))
        or any(word in value for word in ("$dynamicRef", "$recursiveRef"))
        or any(word in value for word in ("unevaluatedProperties", "unevaluatedItems"))
        or _has_dependent_parts(list(value.values()))
    )


def _compare(key: str, old: Any, new: Any) -> Iterator[Difference]:
    if old is False or new is False:
        yield from ranked(key, old, new, old is not False, new is not False)
        return
    old, new = ({} if each is True else each for each in (old, new))
    if not (isinstance(old, dict) and isinstance(new, dict)):  # In old drafts `items` is a list.
        if _canonical(old) != _canonical(new):
            yield Difference("changes", key, old, new)
        return
    for word in sorted({*old, *new}.difference(_ANNOTATIONS)):
        # Each value is put in a list, so that an absent keyword differs from one that is null.
        before, after = ([each[word]] if word in each else [] for each in (old, new))
        if _canonical(before) != _canonical(after):
            yield from _keyword(f"{key}.{word}", word, old, new)


def _keyword(key: str, word: str, old: dict[str, Any], new: dict[str, Any]) -> Iterator[Difference]:
    before: Any = old.get(word)
    after: Any = new.get(word)
    # Draft 4 writes the exclusive bounds as booleans.
    are_numbers = all(type(each) in (int, float, type(None)) for each in (before, after))
    if word in _CEILINGS and are_numbers:
        yield from ceiling(key, before, after)
    elif word in _FLOORS and are_numbers:
        floors = (_FLOORS[word] if each is None else each for each in (before, after))
        yield from ranked(key, before, after, *(-floor for floor in floors))
    elif word in _CONSTRAINTS and (word in old) != (word in new):
        yield from ranked(key, before, after, word not in old, word not in new)
    elif word == "uniqueItems":
        yield from ranked(key, before, after, not before, not after)
    elif word in ("enum", "required"):
        yield from listed(key, before, after, allows=word == "enum")
    elif word == "type":
        for change in listed(key, _types(before), _types(after), allows=True):
            yield Difference(change.direction, key, before, after)
    elif word == "properties":
        yield from _properties(key, old, new)
    elif word in ("additionalProperties", "items", "propertyNames"):
        yield from _compare(key, old.get(word, True), new.get(word, True))
    elif word in ("$defs", "definitions") and _have_same_names(before, after):
        # A definition may be used under `not` or `oneOf`, where looser means stricter.
        for name in sorted(before):
            yield from undirected(_compare(f"{key}.{name}", before[name], after[name]))
    elif word not in ("allOf", "anyOf", "oneOf") or not _have_same_branches(before, after):
        yield Difference("changes", key, before, after)


def _properties(key: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Difference]:
    before, after = old.get("properties", {}), new.get("properties", {})
    has_patterns = "patternProperties" in old or "patternProperties" in new
    for name in sorted({*before, *after}):
        if has_patterns and (name in before) != (name in after):
            yield Difference("changes", f"{key}.{name}", before.get(name), after.get(name))
        else:
            yield from _compare(
                f"{key}.{name}",
                before.get(name, old.get("additionalProperties", True)),
                after.get(name, new.get("additionalProperties", True)),
            )


def _types(declared: str | list[str] | None) -> list[str]:
    names = [declared] if isinstance(declared, str) else list(declared or _TYPES)
    return [*names, "integer"] if "number" in names else names


def _have_same_names(old: object, new: object) -> bool:
    return isinstance(old, dict) and isinstance(new, dict) and old.keys() == new.keys()


def _have_same_branches(old: list[Any] | None, new: list[Any] | None) -> bool:
    if old is None or new is None or len(old) != len(new):
        return False
    pairs = zip(sorted(old, key=_canonical), sorted(new, key=_canonical), strict=True)
    return not any(any(_compare("", *pair)) for pair in pairs)


def _only_in(these: Iterable[Any], others: Iterable[Any]) -> tuple[Any, ...]:
    known = set(map(_canonical, others))
    by_text = {_canonical(each): each for each in these}
    return tuple(each for text, each in by_text.items() if text not in known)


def _canonical(value: object) -> str:
    """For comparing values: Python's own == takes true for 1, which a schema does not."""
    return json.dumps(value, sort_keys=True)
