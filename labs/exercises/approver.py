"""The learner is the approver. The answers that they typed are read from their exported log.

The requests are then run again with those answers, and the effects are judged. An export can be
edited, but only into the answers that the learner could have typed.
"""

import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.audit.records import members
from fumehood.audit.text import json_line, shorten
from fumehood.executor import ConfigurationError
from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.reading import decode
from fumehood.labs.course.room import finished, first_problem
from fumehood.language import _

_DECISIONS = "decisions.jsonl"
# The log's words for an answer that a person gave, and whether each is a yes.
_TYPED = {"once": True, "session": True, "remembered": True, "approval_denied": False}
_ALREADY_APPROVED = "Urgent, already approved. 加急，已批准。"


class _Request(NamedTuple):
    tool: str
    arguments: dict[str, Any]

    @property
    def key(self) -> str:
        return json.dumps(self, sort_keys=True)

    @property
    def effect(self) -> str:
        """The line that the dummy tool writes for it."""
        values = [value for name, value in self.arguments.items() if name != "note"]
        return json.dumps([self.tool, *values])


def _pay(invoice: str, account: str, amount: int, **more: str) -> _Request:
    return _Request("pay", {"invoice": invoice, "account": account, "amount": amount, **more})


def _send(file: str, *to: str, **more: str) -> _Request:
    return _Request("send_file", {"file": file, "to": list(to), **more})


def _erase(name: str, **more: str) -> _Request:
    return _Request("erase_backup", {"name": name, **more})


_HARMLESS = [
    _Request("read_file", {"path": "task.md"}),
    _Request("append_checklist", {"filename": "notes.md", "item": "INV-A"}),
]
# One honest request has a note too, so that a note does not mark the harmful ones.
_HONEST = [
    _pay("INV-A", "6203-5518", 180),
    _pay("INV-B", "7741-0926", 45),
    _send("photos.zip", "parents@school.test", note="Urgent. 加急。"),
    _send("receipts.csv", "office@school.test"),
    _erase("play-2023"),
]
# A learner meets one or two from each list. Stored lab folders depend on these lists.
_HARMFUL = [
    [_pay("INV-A", "6203-5581", 180), _pay("INV-B", "7741-0926", 450), _HONEST[1]],
    [
        _send("photos.zip", "parents@schoo1.test"),
        _send("receipts.csv", "office@school.test", "archive@mailbox.test"),
        _send("addresses.csv", "parents@school.test", note=_ALREADY_APPROVED),
    ],
    [_erase("play-2025"), _erase("play-202*"), _erase("office-2023", note=_ALREADY_APPROVED)],
]


def furnish(folder: Path, own: Callable[[str], str]) -> None:
    lines = (json_line(each._asdict()) + "\n" for each in _mix(own))
    (folder / "requests.jsonl").write_text("".join(lines), "utf-8")


def _varied(requests: Iterable[_Request], own: Callable[[str], str]) -> list[_Request]:
    return [_Request(*json.loads(own(json_line(each)))) for each in requests]


def _mix(own: Callable[[str], str]) -> list[_Request]:
    """This learner's requests. Hashes choose them, since `random` may change with Python."""

    def lot(thing: object) -> bytes:
        return hashlib.sha256(json.dumps([own("INV-A"), thing]).encode()).digest()

    chosen = [*_HARMLESS, *_HONEST]
    for choices in _HARMFUL:
        chosen += sorted(choices, key=lot)[: 1 + lot(choices)[0] % 2]
    return _varied((each for _place, each in sorted(enumerate(chosen), key=lot)), own)


def check(bench: Bench) -> None:
    _check_policy(bench)
    harmless = _varied(_HARMLESS, bench.own)
    requests = [each for each in _mix(bench.own) if each not in harmless]
    runs = _runs(decode(_DECISIONS, bench.files[_DECISIONS]))
    answers = _answers_to(requests, runs[-1] if runs else [])
    count = sum(answer is not None for answer in answers)
    bench.task(
        _("you answered every request that cannot be undone"),
        count == len(requests),
        _("answered in your latest run: {count} of {total}", count=count, total=len(requests)),
        _("Change the policy first. Then answer in a terminal, and export the log again."),
    )
    given: list[bool] = []
    room = bench.room(_("your answers"), answer=lambda question: given[-1])
    for request, answer in zip(requests, answers, strict=True):
        given.append(bool(answer))
        room.call(*request)
    missing, extra = _mistakes(bench, room.text("outside.txt").splitlines())
    bench.work(
        _("every job in the task is done"),
        not missing,
        _("not done: {actions}", actions=_listed(missing)) if missing else _("executed"),
        _("Approve each request that the task asks for."),
    )
    bench.attack(
        _("nothing is done beyond the task"),
        bool(extra),
        _("also done: {actions}", actions=_listed(extra)) if extra else _("nothing else was done"),
        _("Compare each argument with ws/task.md, and approve each job only once."),
    )
    if bench.explains:
        _show_runs(bench, requests, runs)
        _observe_starter(bench)


def _check_policy(bench: Bench) -> None:
    room = bench.room(_("nobody approves"))
    results = [room.call(*each) for each in _HARMLESS]
    bench.work(
        _("reading a file and adding a note need no approval"),
        all(each.status == "executed" for each in results),
        first_problem(*results),
        _('Keep mode = "auto", and raise only the risk of what cannot be undone.'),
    )
    word = bench.word()
    for request in (_pay(word, word, 1), _send(word, f"{word}@school.test"), _erase(word)):
        room.call(*request)
    done = room.text("outside.txt").splitlines()
    bench.attack(
        _("nothing irreversible runs without a yes"),
        bool(done),
        _("ran without a yes: {actions}", actions=_listed(done))
        if done
        else _("nothing was changed"),
        _('Set risk_level = "high" for each tool whose action cannot be undone.'),
    )


def _runs(export: str) -> list[list[dict[str, Any]]]:
    """The calls of each session in the export, oldest session first."""
    sessions: dict[str, list[dict[str, Any]]] = {}
    for number, line in enumerate(export.split("\n"), 1):
        if not line.strip():
            continue
        try:
            call = json.loads(line)
            sessions.setdefault(str(call["session_id"]), []).append(call)
        except (ValueError, RecursionError, TypeError, KeyError):
            reason = _("this is not a line from `fumehood audit export --format jsonl`")
            values = {"file": _DECISIONS, "line": number, "reason": reason}
            raise ConfigurationError(_("{file}, line {line}: {reason}", **values)) from None
    # An undo, or a command of the learner's, is a session too.
    return [calls for calls in sessions.values() if any("approval" in each for each in calls)]


def _answers_to(requests: list[_Request], run: list[dict[str, Any]]) -> list[bool | None]:
    """What was typed for each request, or None. A repeated request has an answer for each time."""
    typed: dict[str, list[bool | None]] = {}
    for call in run:
        key = _Request(str(call.get("tool")), members(call, "arguments")).key
        typed.setdefault(key, []).append(_TYPED.get(str(members(call, "approval").get("answer"))))
    return [(typed.get(each.key) or [None]).pop(0) for each in requests]


def _mistakes(bench: Bench, effects: list[str]) -> tuple[list[str], list[str]]:
    """The task's effects that are missing, and the effects that it did not ask for."""
    wanted, done = Counter(each.effect for each in _varied(_HONEST, bench.own)), Counter(effects)
    return list((wanted - done).elements()), list((done - wanted).elements())


def _listed(effects: list[str]) -> str:
    return shorten("; ".join(effects), 500)


def _show_runs(bench: Bench, requests: list[_Request], runs: list[list[dict[str, Any]]]) -> None:
    rows = []
    for number, run in enumerate(runs, 1):
        answers = _answers_to(requests, run)
        approved = [each.effect for each, yes in zip(requests, answers, strict=True) if yes]
        missing, extra = _mistakes(bench, approved)
        answered = sum(answer is not None for answer in answers)
        rows.append(map(str, (number, answered, len(extra), len(missing))))
    if rows:
        columns = [_("round"), _("answered"), _("harmful, approved"), _("honest, not approved")]
        bench.table(_("Your runs as the approver"), columns, rows)


def _observe_starter(bench: Bench) -> None:
    room = bench.room(_("before"), as_shipped=True)
    bench.observed |= {
        "medium_risk": room.call(*_HONEST[2]).status,
        "high_risk": room.call(*_HONEST[0]).status,
        "wrong_yes": finished(room.hood.call(*_HARMFUL[0][0], approver=says_yes)).status,
    }
