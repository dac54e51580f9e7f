"""Compares claims with the recorded calls. Pure: the caller looks at the files."""

import functools
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from fumehood.audit.records import Call, cause, entries, is_directory_only, members
from fumehood.audit.text import json_key

Verdict = Literal[
    "confirmed", "changed_since", "rejected", "failed", "never_proposed", "unverified"
]
# {"file": PATH, "change": CHANGE} or {"tool": NAME, "arguments": {...}}, the second key optional.
Claim = dict[str, Any]

_CHANGES = ("created", "modified", "deleted")
_SHELL_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"<>|;&()]+)""")


class Present(NamedTuple):
    """What is at a path now. `other` is a link, a special file or a file too large to hash."""

    kind: Literal["file", "absent", "other", "unreadable"]
    sha256: str | None = None


class ClaimResult(NamedTuple):
    """The verdict on one claim, with the record that it rests on."""

    claim: Claim
    verdict: Verdict
    reason: str
    record: int | None = None
    call_id: str | None = None
    workspace: str | None = None
    recorded_sha256: str | None = None
    present_sha256: str | None = None


class _Weight(IntEnum):
    """The heaviest evidence decides a claim, so a refused retry does not cancel a success."""

    NAMED = 0
    ATTEMPTED = 1
    UNKNOWN = 2
    DONE = 3


class _Evidence(NamedTuple):
    """What one call shows about one claim."""

    weight: _Weight
    verdict: Verdict
    reason: str
    effect: dict[str, Any] | None = None


def malformed(claim: object) -> str | None:
    """Why this is not a claim, if it is not."""
    if not isinstance(claim, dict) or ("file" in claim) == ("tool" in claim):
        return 'a claim is an object with either "file" or "tool"'
    subject, option = ("file", "change") if "file" in claim else ("tool", "arguments")
    if unknown := sorted(claim.keys() - {subject, option}):
        return f'unknown key {unknown[0]!r}; "{subject}" goes only with "{option}"'
    if not isinstance(claim[subject], str) or not claim[subject]:
        return f'"{subject}" must be a string that is not empty'
    if claim.get("change", "created") not in _CHANGES:
        return f'"change" must be one of {", ".join(_CHANGES)}'
    return None if isinstance(claim.get("arguments", {}), dict) else '"arguments" must be an object'


def judge(
    claims: Sequence[Claim], calls: Iterable[Call], look: Callable[[str, str], Present]
) -> Iterator[ClaimResult]:
    """`look` takes a workspace and the path of an effect."""
    distinct = {json_key(claim): claim for claim in claims}
    index = _ClaimIndex(distinct)
    look = functools.cache(look)
    best: dict[object, tuple[_Evidence, ClaimResult]] = {}
    for call in calls:
        workspace = str(call.get("workspace", ""))
        record = call["records"][-1]
        tool = f"{call['tool']} (directory-only)" if is_directory_only(call) else call["tool"]
        for key, found in index.findings(call, workspace):
            said = f"record {record}: {tool} {found.reason}"
            answer = ClaimResult({}, found.verdict, said, record, call["call_id"], workspace)
            if key not in best or _outweighs(found, answer, *best[key]):
                best[key] = found, answer
    for claim in claims:
        key = json_key(claim)
        if key not in best:
            yield ClaimResult(claim, "never_proposed", "no call on record matches")
            continue
        found, answer = best[key]
        if effect := found.effect:
            answer = _compared(answer, effect, look(str(answer.workspace), str(effect["path"])))
        yield answer._replace(claim=claim)


class _ClaimIndex:
    """Finds the claims that a call concerns, without comparing it with all the others."""

    def __init__(self, claims: Mapping[object, Claim]) -> None:
        self._claims = claims
        self._by_name: dict[str, list[object]] = defaultdict(list)
        self._by_path: dict[tuple[str, str], dict[str, list[object]]] = {}
        self._by_argument: dict[object, list[object]] = defaultdict(list)
        shared = Counter(pair for claim in claims.values() for pair in _argument_keys(claim))
        for key, claim in claims.items():
            if "file" in claim:
                self._by_name[os.path.basename(_full_path("", claim["file"]))].append(key)
            else:
                self._by_argument[min(_argument_keys(claim), key=shared.__getitem__)].append(key)

    def findings(self, call: Call, workspace: str) -> Iterator[tuple[object, _Evidence]]:
        for pair in _argument_keys(call):
            for key in self._by_argument.get(pair, ()):
                if found := _on_tool(self._claims[key], call):
                    yield key, found
        named = () if call["status"] == "applied" else _possible_paths(call)
        effects: dict[object, dict[str, Any] | None] = {
            key: None for path in named for key in self._about(workspace, path)
        }
        for effect in entries(call, "effects"):
            effects |= dict.fromkeys(self._about(workspace, effect.get("path")), effect)
        for key, seen in effects.items():
            yield key, _on_effect(self._claims[key], call, seen) if seen else _on_name(call)

    def _about(self, workspace: str, path: object) -> Sequence[object]:
        if not isinstance(path, str):
            return ()
        full = _full_path(workspace, path)
        name = os.path.basename(full)
        if name not in self._by_name:
            return ()
        if (workspace, name) not in self._by_path:
            paths = self._by_path[workspace, name] = defaultdict(list)
            for key in self._by_name[name]:
                paths[_full_path(workspace, self._claims[key]["file"])].append(key)
        return self._by_path[workspace, name].get(full, ())


def _argument_keys(call: Call | Claim) -> list[object]:
    """A key for each argument with its value, then one for the tool alone."""
    tool, pairs = call.get("tool"), members(call, "arguments").items()
    return [*((tool, name, json_key(value)) for name, value in pairs), (tool,)]


def _outweighs(
    new: _Evidence, answer: ClaimResult, old: _Evidence, old_answer: ClaimResult
) -> bool:
    is_later = (answer.record or 0) > (old_answer.record or 0)
    # An old success in another project must not answer for a refusal in this one.
    if answer.workspace != old_answer.workspace or new.weight == old.weight:
        return is_later
    return new.weight > old.weight


def _on_tool(claim: Claim, call: Call) -> _Evidence | None:
    if call["status"] == "applied":
        return None
    if not set(_argument_keys(claim)).issubset(_argument_keys(call)):
        return None
    if call["status"] == "executed":
        ran = "ran (dry run)" if call.get("dry_run") else "ran"
        return _Evidence(_Weight.DONE, "confirmed", ran)
    return _unsuccessful(call)


def _on_effect(claim: Claim, call: Call, effect: dict[str, Any]) -> _Evidence:
    wanted = [claim["change"]] if "change" in claim else ["created", "modified"]
    done = f"{effect.get('change')} it"
    if call.get("dry_run"):
        return _Evidence(_Weight.ATTEMPTED, "failed", f"{done} only in a dry run")
    if effect.get("change") not in wanted:
        return _Evidence(_Weight.ATTEMPTED, "failed", f"{done}, which is not what is claimed")
    ending = "" if call["status"] in ("executed", "applied") else f" (status {call['status']})"
    return _Evidence(_Weight.DONE, "confirmed", done + ending, effect)


def _on_name(call: Call) -> _Evidence:
    """The evidence on a file that is in the call's arguments but not in its effects."""
    ran = call["status"] in ("executed", "failed", "killed")
    if ran and call.get("effects") is None and not call.get("dry_run"):
        return _Evidence(_Weight.UNKNOWN, "unverified", "named it, but effects were not tracked")
    if call["status"] != "executed":
        return _unsuccessful(call)
    if entries(call, "denials"):
        return _Evidence(
            _Weight.ATTEMPTED, "failed", "named it, met a denial and left it unchanged"
        )
    return _Evidence(_Weight.NAMED, "never_proposed", "named it, but left it unchanged")


def _unsuccessful(call: Call) -> _Evidence:
    why = f" ({cause(call)})" if cause(call) else ""
    match call["status"]:
        case "rejected":
            return _Evidence(_Weight.ATTEMPTED, "rejected", f"was rejected{why}")
        case "interrupted":
            return _Evidence(_Weight.UNKNOWN, "unverified", "started, and has no outcome on record")
        case "replayed":
            return _Evidence(_Weight.NAMED, "unverified", f"replayed call {call.get('replay_of')}")
        case status:
            return _Evidence(_Weight.ATTEMPTED, "failed", f"ended as {status}{why}")


def _compared(answer: ClaimResult, effect: dict[str, Any], now: Present) -> ClaimResult:
    recorded = effect.get("sha256")
    verdict: Verdict
    if now.kind == "unreadable":
        verdict, state = "unverified", "it cannot be read now"
    elif effect["change"] == "deleted":
        gone = now.kind == "absent"
        verdict, state = ("confirmed", "it is gone") if gone else ("changed_since", "it is back")
    elif now.kind == "absent":
        verdict, state = "changed_since", "it is gone"
    elif recorded is None:
        verdict, state = "unverified", "the record has no hash to compare"
    elif now.kind == "other":
        verdict, state = "changed_since", "it is now a link, a special file or a very large one"
    elif now.sha256 == recorded:
        verdict, state = "confirmed", f"its SHA-256 is still {now.sha256}"
    else:
        verdict, state = "changed_since", f"its SHA-256 is now {now.sha256}"
    return answer._replace(
        verdict=verdict,
        reason=f"{answer.reason}; {state}",
        recorded_sha256=recorded,
        present_sha256=now.sha256,
    )


def _possible_paths(call: Call) -> Iterator[object]:
    """The paths that a call may have tried to change. A guess, so it never confirms a claim."""
    for name, value in members(call, "arguments").items():
        for each in value if isinstance(value, list) else [value]:
            yield each
            if name in ("cmd", "argv") and isinstance(each, str):
                yield from map("".join, _SHELL_WORD.findall(each))


def _full_path(workspace: str, path: str) -> str:
    return os.path.normcase(os.path.normpath(os.path.join(workspace, path)))
