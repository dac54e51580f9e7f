"""Checks the host's arguments to `Supervisor.grant`, so that a mistake cannot open up a tool."""

import dataclasses
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from fumehood.executor.admission.grants import Terms, is_number
from fumehood.executor.errors import suggestion
from fumehood.executor.formats.strict_json import plain_copy
from fumehood.executor.tools.tool import Tool


def read_terms(
    tools: Mapping[str, Tool],
    tool: str,
    equals: Mapping[str, Any],
    one_of: Mapping[str, Sequence[Any]],
    at_least: Mapping[str, float],
    at_most: Mapping[str, float],
    returned_by: Mapping[str, str | tuple[str, str]],
    user: str | None,
    uses: int | None,
    not_before: datetime | None,
    expires: datetime | timedelta | None,
) -> Terms:
    """Raises ValueError."""
    for source in returned_by.values():
        if not (isinstance(source, str) or (isinstance(source, tuple | list) and len(source) == 2)):
            raise ValueError("returned_by takes a tool's name, or (tool, key), for each argument")
    sources: dict[str, tuple[str, str | None]] = {
        name: (source, None) if isinstance(source, str) else (source[0], source[1])
        for name, source in returned_by.items()
    }
    for name in (tool, *(source for source, _ in sources.values())):
        if name not in tools:
            raise ValueError(f"no tool {name!r}; {suggestion(name, tools)}")
    declared = tools[tool].parameters.get("properties")
    for name in (*equals, *one_of, *at_least, *at_most, *sources):
        if declared is not None and name not in declared:
            raise ValueError(f"{tool} has no parameter {name!r}; {suggestion(name, declared)}")
    if not all(isinstance(choices, list | tuple) for choices in one_of.values()):
        raise ValueError("one_of takes a list of values for each argument")
    if not all(map(is_number, (*at_least.values(), *at_most.values()))):
        raise ValueError("at_least and at_most take numbers")
    if uses is not None and (type(uses) is not int or uses < 0):
        raise ValueError("uses must be a whole number, zero or more")
    if isinstance(expires, timedelta):
        expires = datetime.now(UTC) + expires
    return Terms(
        equals=plain_copy(dict(equals)),
        one_of=plain_copy(dict(one_of)),
        at_least=plain_copy(dict(at_least)),
        at_most=plain_copy(dict(at_most)),
        returned_by=sources,
        user=user,
        uses=uses,
        not_before=_moment(not_before),
        expires=_moment(expires),
    )


def as_logged(terms: Terms) -> dict[str, Any]:
    return {
        name: value.isoformat() if isinstance(value, datetime) else value
        for name, value in dataclasses.asdict(terms).items()
        if value not in (None, {})
    }


def _moment(value: object) -> datetime | None:
    if value is not None and not isinstance(value, datetime):
        raise ValueError("not_before takes a datetime, and expires a datetime or a timedelta")
    return value and value.astimezone(UTC)  # Python takes a time without a zone as local time.
