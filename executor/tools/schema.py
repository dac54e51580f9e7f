"""The schema layer: JSON Schema with ECMA patterns, no fetching, and nothing that can stall us."""

import json
import re
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor.result import Finding

_MAX_FINDINGS = 20
# Deciding is fast. Explaining costs an error for each value and each alternative, which
# multiplies at every level of a recursive schema, so only modest arguments are explained in full.
_MAX_EXPLAINED_VALUES = 2000
_DEEPEST_EXPLAINED_RECURSION = 4
# For the patterns that need backtracking: lookaround and backreferences.
_LONGEST_BACKTRACKED_TEXT = 4096
_MAX_BACKTRACKS = 100_000
_BACKTRACKING_SECONDS = 0.25


class _Budget(threading.local):
    """The time that one call may still spend on backtracking."""

    deadline = 0.0
    # This is kept apart from the match's result, since a failed match under `not` counts as a pass.
    exhausted = False


_budget = _Budget()


class _Pattern:
    """The `pattern` keyword: in linear time where that is possible, and on a budget elsewhere."""

    def __init__(self, _parent: object, pattern: object, _path: object) -> None:
        import jsonschema_rs

        schema: Any = {"pattern": pattern}
        self._pattern = pattern
        try:
            linear = jsonschema_rs.RegexOptions()
            self._validator = jsonschema_rs.validator_for(schema, pattern_options=linear)
            self._backtracks = False
        except jsonschema_rs.ValidationError:
            bounded = jsonschema_rs.FancyRegexOptions(backtrack_limit=_MAX_BACKTRACKS)
            self._validator = jsonschema_rs.validator_for(schema, pattern_options=bounded)
            self._backtracks = True

    def validate(self, text: object) -> None:
        import jsonschema_rs

        if not isinstance(text, str):
            return
        if self._backtracks and (
            len(text) > _LONGEST_BACKTRACKED_TEXT or time.thread_time() > _budget.deadline
        ):
            _budget.exhausted = True
            return
        for error in self._validator.iter_errors(text):
            if not isinstance(error.kind, jsonschema_rs.ValidationErrorKind.Pattern):
                _budget.exhausted = True
            raise ValueError(f'the value does not match "{self._pattern}"')


class Schema:
    """One tool's parameters, compiled."""

    def __init__(self, schema: Mapping[str, Any]) -> None:
        """Raises ValueError if the schema is not one."""
        import jsonschema_rs

        try:
            self._validator = jsonschema_rs.validator_for(
                dict(schema),
                offline=True,
                mask="the value",  # A model's values may be huge, so messages leave them out.
                pattern_options=jsonschema_rs.RegexOptions(),
                keywords={"pattern": _Pattern},
            )
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            raise ValueError(f"{place}: {error.message}".removeprefix(": ")) from None
        except jsonschema_rs.ReferencingError as error:
            raise ValueError(str(error)) from None
        self._names = list(schema.get("properties", ()))
        text = json.dumps(schema)
        self._has_alternatives = '"anyOf"' in text or '"oneOf"' in text
        self._has_references = bool(re.search(r'"\$(ref|dynamicRef|recursiveRef)"', text))

    def findings(self, arguments: Any) -> list[Finding]:
        _budget.deadline = time.thread_time() + _BACKTRACKING_SECONDS
        _budget.exhausted = False
        valid = self._validator.is_valid(arguments)
        if _budget.exhausted:
            message = "the arguments are too long or too costly to match against the patterns"
            return [Finding("schema", "too_complex", message)]
        if valid:
            return []
        findings = [self._finding(error) for error in self._errors(arguments)][:_MAX_FINDINGS]
        unexplained = "the arguments do not fit the schema, and are too large to say where"
        return findings or [Finding("schema", "schema_mismatch", unexplained)]

    def _errors(self, arguments: Any) -> Iterable[Any]:
        import jsonschema_rs

        count, depth = measure(arguments)
        if self._has_alternatives and self._has_references and depth > _DEEPEST_EXPLAINED_RECURSION:
            return ()
        if count <= _MAX_EXPLAINED_VALUES:
            return self._validator.iter_errors(arguments)
        try:
            if not self._has_alternatives:
                self._validator.validate(arguments)
        except jsonschema_rs.ValidationError as first:
            return [first]
        return ()

    def _finding(self, error: Any) -> Finding:
        code = re.sub("[A-Z]", lambda capital: f"_{capital[0].lower()}", error.kind.name)
        place = shorten(".".join(map(str, error.instance_path)), 100)
        message = f"{place}: {shorten(_explained(error), 600)}".removeprefix(": ")
        if code == "false_schema" and error.schema_path[-1:] == ["additionalProperties"]:
            code = "additional_properties"
        if code == "additional_properties" and not place:
            message += f"; the valid names are: {', '.join(self._names) or 'none'}"
        return Finding("schema", "missing_required" if code == "required" else code, message)


def _explained(error: Any) -> str:
    """The library's message, extended to say what an enum or each alternative would accept."""
    if error.kind.name == "enum":
        choices = (json.dumps(each, ensure_ascii=False) for each in error.kind.options)
        return f"the value is not one of {', '.join(choices)}"
    branches = getattr(error.kind, "context", None)
    if not branches or not all(branches):
        return str(error.message)
    reasons = []
    for first, *_ in branches:
        inside = ".".join(map(str, first.instance_path[len(error.instance_path) :]))
        reasons.append(f"{inside}: {_explained(first)}".removeprefix(": "))
    return "no alternative fits: " + "; ".join(dict.fromkeys(reasons))


def measure(value: object) -> tuple[int, int]:
    """How many values there are, and how many containers deep they lie."""
    count, depth, level = 1, 0, [value]
    while level := [
        child
        for each in level
        if isinstance(each, list | dict)
        for child in (each.values() if isinstance(each, dict) else each)
    ]:
        count, depth = count + len(level), depth + 1
    return count, depth
