"""The grant layer: what one task may do with a tool that the policy allows in general."""

import hashlib
import json
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import Any

from fumehood.audit.text import json_key, json_line, shorten
from fumehood.executor.call import Call
from fumehood.executor.result import Finding, Result
from fumehood.profiles.values import Value
from fumehood.workspace.paths.location import is_alias

# The oldest values are forgotten first. A model then only has to look a value up again.
_MAX_REMEMBERED = 20_000
_MAX_FROM_ONE_RESULT = 5_000
_ABSENT = object()


class ReturnedValues:
    """The strings and numbers that this session's tools have returned, as digests."""

    def __init__(self) -> None:
        self._digests: OrderedDict[bytes, None] = OrderedDict()
        self._lock = threading.Lock()  # The grants and the taint layer both add to this record.

    def note(self, tool: str, result: Result) -> None:
        for key, leaf in islice(_leaves(returned_data(result)), _MAX_FROM_ONE_RESULT):
            for under in {None, key}:
                self.add(tool, leaf, under)

    def add(self, tool: str, value: object, key: str | None = None) -> None:
        digest = _digest(tool, key, value)
        with self._lock:
            self._digests[digest] = None
            self._digests.move_to_end(digest)
            if len(self._digests) > _MAX_REMEMBERED:
                self._digests.popitem(last=False)

    def includes(self, tool: str, key: str | None, value: object) -> bool:
        values = value if isinstance(value, list) else [value]
        return bool(values) and all(_digest(tool, key, each) in self._digests for each in values)


def returned_data(result: Result) -> object:
    """A command's output counts as JSON if it is JSON, and otherwise line by line."""
    if result.value is not None or not result.stdout:
        return result.value
    try:
        return json.loads(result.stdout)
    except (ValueError, RecursionError):
        return result.stdout.splitlines()


def _leaves(value: object) -> Iterator[tuple[str | None, object]]:
    pending: list[tuple[str | None, object]] = [(None, value)]
    for key, item in pending:
        if isinstance(item, dict):
            pending.extend(item.items())
        elif isinstance(item, list):
            pending.extend((key, element) for element in item)
        elif item is not None:
            yield key, item


def _digest(tool: str, key: str | None, value: object) -> bytes:
    return hashlib.blake2b(json.dumps([tool, key, value]).encode(), digest_size=16).digest()


class Terms(Value, kw_only=True):
    """What a grant requires of a call. The mappings are keyed by argument."""

    equals: Mapping[str, Any]
    one_of: Mapping[str, Sequence[Any]]
    at_least: Mapping[str, float]
    at_most: Mapping[str, float]
    # Argument: (the tool that must have returned its value, the key that it stood under).
    returned_by: Mapping[str, tuple[str, str | None]]
    user: str | None
    uses: int | None
    not_before: datetime | None
    expires: datetime | None


class Grant:
    """What `Supervisor.grant` returns."""

    def __init__(self, name: str, terms: Terms, note_revoked: Callable[[], object]) -> None:
        self._note_revoked = note_revoked
        self._name = name
        self._terms = terms
        self._used = 0
        self._revoked = False

    def revoke(self) -> None:
        """End the grant. Its tool stays closed until there is another."""
        self._revoked = True  # Set before logging, so that it holds even if the log fails.
        self._note_revoked()


class Grants:
    """A tool with any grant runs only under one of them. The gate holds the lock."""

    def __init__(self, user: str, workspace: str) -> None:
        self.returned = ReturnedValues()
        self._user, self._workspace = user, workspace
        self._by_tool: dict[str, list[Grant]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_tool)

    def add(self, tool: str, grant: Grant) -> None:
        self._by_tool.setdefault(tool, []).append(grant)

    def findings(self, call: Call, now: datetime) -> list[Finding]:
        """Nothing if a grant covers the call. Otherwise, why the closest, newest one does not."""
        if call.types_to in self._by_tool and call.proposal.tool not in self._by_tool:
            message = f"{call.types_to} has grants, so typing to its jobs needs a grant too"
            return [Finding("grant", "outside_grant", message, "built-in: typed_input")]
        grants = reversed(self._by_tool.get(call.proposal.tool, ()))
        return min((self._objections(each, call, now) for each in grants), key=len, default=[])

    def use(self, call: Call, now: datetime) -> None:
        """Count a call against the first grant that covers it, and note that grant on the call."""
        for grant in self._by_tool.get(call.proposal.tool, ()):
            if not self._objections(grant, call, now):
                grant._used += 1
                call.notes["grant"] = grant._name
                return

    def lapsed(self, call: Call, now: datetime) -> list[Finding]:
        """Why the grant that a call was counted against is no longer valid."""
        for grant in self._by_tool.get(call.proposal.tool, ()):
            if grant._name == call.notes.get("grant"):
                return [
                    Finding("grant", *each, grant._name) for each in self._invalidity(grant, now)
                ]
        return self.findings(call, now)

    def _objections(self, grant: Grant, call: Call, now: datetime) -> list[Finding]:
        terms = grant._terms
        problems = list(self._invalidity(grant, now))
        if terms.uses is not None and grant._used >= terms.uses:
            message = f"the grant allowed {terms.uses} call(s), all now used"
            problems.append(("grant_exhausted", message))
        problems += self._mismatches(terms, call.arguments)
        problems += self._links(terms, call)
        return [Finding("grant", code, message, grant._name) for code, message in problems]

    def _links(self, terms: Terms, call: Call) -> Iterator[tuple[str, str]]:
        """A grant names a file by its path, and a tool could turn that path into a link."""
        named = {*terms.equals, *terms.one_of, *terms.returned_by}
        for name in named.intersection(call.tool.paths if call.tool else ()):
            value = call.arguments.get(name)
            values = value if isinstance(value, list) else [value]
            if any(is_alias(self._workspace, path) for path in call.places if path in values):
                message = f"{name} leads through a link, which the grant does not cover"
                yield "outside_grant", message

    def _invalidity(self, grant: Grant, now: datetime) -> Iterator[tuple[str, str]]:
        terms = grant._terms
        if grant._revoked:
            yield "grant_revoked", "the grant for this tool has been withdrawn"
        if terms.user not in (None, self._user):
            yield "wrong_user", "the grant for this tool is another user's"
        if terms.not_before and now < terms.not_before:
            yield "grant_not_started", f"the grant starts at {terms.not_before.isoformat()}"
        if terms.expires and now >= terms.expires:
            yield "grant_expired", "the grant for this tool has expired"

    def _mismatches(self, terms: Terms, arguments: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        single = [(name, [value]) for name, value in terms.equals.items()]
        for name, allowed in (*single, *terms.one_of.items()):
            if json_key(arguments.get(name, _ABSENT)) not in map(json_key, allowed):
                shown = shorten(" or ".join(map(json_line, allowed)), 300)
                yield "outside_grant", f"for this task, {name} must be {shown}"
        for name, bound in terms.at_least.items():
            if not (is_number(arguments.get(name)) and arguments[name] >= bound):
                yield "outside_grant", f"for this task, {name} must be a number, at least {bound}"
        for name, bound in terms.at_most.items():
            if not (is_number(arguments.get(name)) and arguments[name] <= bound):
                yield "outside_grant", f"for this task, {name} must be a number, at most {bound}"
        for name, (tool, key) in terms.returned_by.items():
            if not self.returned.includes(tool, key, arguments.get(name)):
                message = f"{name} must be a value that {tool} returned; call it first"
                yield "value_not_returned", message


def is_number(value: object) -> bool:
    return isinstance(value, int | float) and not isinstance(value, bool)
