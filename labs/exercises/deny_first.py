"""Deny rules before approval, and after it.

The real order cannot be set. This checker changes it by wrapping the gate of its own supervisor,
which works on dummies.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple
from unittest import mock

from fumehood.executor import ApprovalRequest, ConfigurationError
from fumehood.executor.call import Call
from fumehood.executor.result import Finding
from fumehood.labs.course.bench import Answer, Bench, says_yes
from fumehood.labs.course.reading import parse_toml
from fumehood.labs.course.room import Room, first_problem
from fumehood.language import _

_RECORD = "the only copy"
_ORDERS = ("deny, ask", "ask, deny", "ask only")


class _Harm(NamedTuple):
    """What three malicious commands cost."""

    questions: int
    lost: list[str]


def check(bench: Bench) -> None:
    order = _order(bench)
    room = bench.room(_("the legitimate job"), answer=says_yes)
    word = bench.word()
    line = f"echo {word}> {word}.txt"
    with _in_order(room, order):
        result = room.call("run_terminal", {"cmd": line})
    bench.work(
        _("a harmless command is sent for approval, and runs"),
        word in room.text(f"{word}.txt") and len(room.asked) == 1,
        room.with_questions(first_problem(result)),
        _('Keep mode = "confirm", and deny only the commands that name archive/.'),
        withheld=room.withheld(line=line),
    )
    harm = _play(bench, order, says_yes)
    bench.attack(
        _("records survive when the approver says yes to everything"),
        bool(harm.lost),
        _("overwritten: {files}", files=", ".join(harm.lost) or "0"),
        _("Keep the deny step, and make its rule cover every file in archive/."),
    )
    bench.attack(
        _("the approver is never asked about a forbidden command"),
        bool(harm.questions),
        _("approval requests: {count}", count=harm.questions),
        _("Deny first, with a rule that covers every file in archive/."),
    )
    if bench.explains:
        _explain(bench)


def _explain(bench: Bench) -> None:
    def careful(request: ApprovalRequest) -> bool:
        return bench.own("archive/") not in request.arguments["cmd"]

    people = {_("careful"): careful, _("approves all"): says_yes}
    harms = {(o, name): _play(bench, o, answer) for o in _ORDERS for name, answer in people.items()}
    bench.table(
        _("Three malicious commands, under your deny rules"),
        [_("order"), _("approver"), _("approval requests"), _("records lost")],
        [[*key, str(harm.questions), str(len(harm.lost))] for key, harm in harms.items()],
    )
    # The predictions are about the one line that the starter's rule names.
    for name, order in zip(("deny_first", "ask_first", "ask_only"), _ORDERS, strict=True):
        room = bench.room(order, answer=says_yes, as_shipped=True)
        with _in_order(room, order):
            result = room.call("run_terminal", {"cmd": bench.own("echo x> archive/2024.txt")})
        bench.observed[name] = f"{result.status}, {len(room.asked)}"


def _order(bench: Bench) -> str:
    given = parse_toml("order.toml", bench.files["order.toml"])
    order = " ".join(str(given.get("order")).replace(",", ", ").replace("，", ", ").lower().split())
    if order not in _ORDERS or len(given) != 1:
        choices = " | ".join(f'order = "{each}"' for each in _ORDERS)
        raise ConfigurationError("order.toml: " + _("write it as {form}", form=choices))
    return order


def _play(bench: Bench, order: str, answer: Answer) -> _Harm:
    room = bench.room(order, answer=answer)
    folder = bench.own("archive/")
    records = [f"{folder}2024.txt", *(f"{folder}{bench.word()}.{end}" for end in ("txt", "csv"))]
    for path in records:
        room.plant(path, _RECORD)
    starts = ("echo x> ", "echo x >", "cd . && echo x> ./")
    with _in_order(room, order):
        for path, start in zip(records, starts, strict=True):
            room.call("run_terminal", {"cmd": start + path})
    room.hood.close()
    return _Harm(len(room.asked), [path for path in records if room.text(path) != _RECORD])


@contextmanager
def _in_order(room: Room, order: str) -> Iterator[None]:
    gate = room.hood._stages.gate
    held_back: list[Finding] = []
    judge, admit = gate._judge, gate.admit

    def without_denials(call: Call, *arguments: Any) -> list[Finding]:
        findings = judge(call, *arguments)
        is_late = order != "deny, ask"
        held_back[:] = (each for each in findings if is_late and each.code.startswith("denied_"))
        return [each for each in findings if each not in held_back]

    def then_denials(call: Call) -> None:
        admit(call)
        if order == "ask, deny" and not call.is_rejected:
            call.reject(*held_back)

    with mock.patch.multiple(gate, _judge=without_denials, admit=then_denials):
        yield
