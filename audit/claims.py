"""Weighs claims against the recorded calls. Pure: the caller looks at the files."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, Literal, NamedTuple

from fumehood.audit.records import Call, entries, reason

Verdict = Literal[
    "confirmed", "changed_since", "rejected", "failed", "never_proposed", "unverified"
]
# {"file": PATH, "change": CHANGE} or {"tool": NAME, "arguments": {...}}, the second key optional.
Claim = dict[str, Any]

_CHANGES = ("created", "modified", "deleted")
_SHELL_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s'"<>|;&()]+)""")


class Present(NamedTuple):
    """What lies at a path now. `other` is a link, a special file or one too large to hash."""

    kind: Literal["file", "absent", "other", "unreadable"]
    sha256: str | None = None


class Answer(NamedTuple):
    claim: Claim
    verdict: Verdict
    reason: str
    record: int | None = None
    call_id: str | None = None
    workspace: str | None = None
    recorded_sha256: str | None = None
    present_sha256: str | None = None


class _Weight(IntEnum):
    """Heavier evidence decides, and among equals the later. A refused retry undoes nothing."""

    NAMED = 0
    ATTEMPTED = 1
    UNKNOWN = 2
    DONE = 3


class _Finding(NamedTuple):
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
) -> Iterator[Answer]:
    """`look` takes a workspace and the path of an effect."""
    best: dict[int, tuple[_Finding, Answer]] = {}
    for call in calls:
        workspace = str(call.get("workspace", ""))
        for index, claim in enumerate(claims):
            found = _on_file(claim, call, workspace) if "file" in claim else _on_tool(claim, call)
            if found is None:
                continue
            record = call["records"][-1]
            said = f"record {record}: {call['tool']} {found.reason}"
            answer = Answer(claim, found.verdict, said, record, call["call_id"], workspace)
            if index not in best or _outweighs(found, answer, *best[index]):
                best[index] = found, answer
    for index, claim in enumerate(claims):
        if index not in best:
            yield Answer(claim, "never_proposed", "no call on record matches")
            continue
        found, answer = best[index]
        if effect := found.effect:
            answer = _compared(answer, effect, look(str(answer.workspace), str(effect["path"])))
        yield answer


def _outweighs(new: _Finding, cited: Answer, old: _Finding, cited_before: Answer) -> bool:
    is_later = (cited.record or 0) > (cited_before.record or 0)
    # An old success in another project must not answer for a refusal in this one.
    if cited.workspace != cited_before.workspace or new.weight == old.weight:
        return is_later
    return new.weight > old.weight


def _on_tool(claim: Claim, call: Call) -> _Finding | None:
    if call["tool"] != claim["tool"] or call["status"] == "applied":
        return None
    given = call.get("arguments")
    for name, value in claim.get("arguments", {}).items():
        if not (isinstance(given, dict) and name in given and _same(value, given[name])):
            return None
    if call["status"] == "executed":
        return _Finding(_Weight.DONE, "confirmed", "ran" + " (dry run)" * bool(call.get("dry_run")))
    return _unsuccessful(call)


def _on_file(claim: Claim, call: Call, workspace: str) -> _Finding | None:
    def is_claimed(path: object) -> bool:
        return isinstance(path, str) and _full(workspace, path) == claimed

    claimed = _full(workspace, claim["file"])
    wanted = [claim["change"]] if "change" in claim else ["created", "modified"]
    for effect in entries(call, "effects"):
        if not is_claimed(effect.get("path")):
            continue
        done = f"{effect.get('change')} it"
        if call.get("dry_run"):
            return _Finding(_Weight.ATTEMPTED, "failed", f"{done} only in a dry run")
        if effect.get("change") not in wanted:
            return _Finding(_Weight.ATTEMPTED, "failed", f"{done}, which is not what is claimed")
        ending = "" if call["status"] in ("executed", "applied") else f" (status {call['status']})"
        return _Finding(_Weight.DONE, "confirmed", done + ending, effect)

    if call["status"] == "applied" or not any(map(is_claimed, _possible_paths(call))):
        return None
    ran = call["status"] in ("executed", "failed", "killed")
    if ran and call.get("effects") is None and not call.get("dry_run"):
        return _Finding(_Weight.UNKNOWN, "unverified", "named it, but effects were not tracked")
    if call["status"] != "executed":
        return _unsuccessful(call)
    if entries(call, "denials"):
        return _Finding(_Weight.ATTEMPTED, "failed", "named it, met a denial and left it unchanged")
    return _Finding(_Weight.NAMED, "never_proposed", "named it, but left it unchanged")


def _unsuccessful(call: Call) -> _Finding:
    why = f" ({text})" if (text := reason(call)) else ""
    match call["status"]:
        case "rejected":
            return _Finding(_Weight.ATTEMPTED, "rejected", f"was rejected{why}")
        case "interrupted":
            return _Finding(_Weight.UNKNOWN, "unverified", "started, and has no outcome on record")
        case "replayed":
            return _Finding(_Weight.NAMED, "unverified", f"replayed call {call.get('replay_of')}")
        case status:
            return _Finding(_Weight.ATTEMPTED, "failed", f"ended as {status}{why}")


def _compared(answer: Answer, effect: dict[str, Any], now: Present) -> Answer:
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
    """What a call with no effect may have aimed at. A guess, so it never confirms anything."""
    arguments = call.get("arguments")
    for name, value in arguments.items() if isinstance(arguments, dict) else ():
        for each in value if isinstance(value, list) else [value]:
            yield each
            if name in ("cmd", "argv") and isinstance(each, str):
                yield from map("".join, _SHELL_WORD.findall(each))


def _full(workspace: str, path: str) -> str:
    return os.path.normcase(os.path.normpath(os.path.join(workspace, path)))


def _same(one: object, other: object) -> bool:
    """Equality as in JSON, where true is not 1."""
    if isinstance(one, dict) and isinstance(other, dict):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_same, one, other))
    return one == other and isinstance(one, bool) == isinstance(other, bool)
