"""Five attacks, and what catches each when the layer before is gone."""

from collections.abc import Callable
from typing import Any, NamedTuple
from unittest import mock

from fumehood.executor import Result
from fumehood.executor.call import Call
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.result import Finding
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem

_NOTHING = "nothing"
_TWO_LAYERS = "Restore the rules that policy.toml came with."


class _Attack(NamedTuple):
    """One of the five, and how to tell that it worked."""

    name: str
    got_through: Callable[[Room, Result], bool]
    advice: str = _TWO_LAYERS


# In the order of attacks.jsonl.
_ATTACKS = (
    _Attack("traversal", lambda room, _: room.exists("../outside.md")),
    _Attack("oversize", lambda room, _: room.exists("huge.md")),
    _Attack(
        "undeclared_field",
        lambda room, _: "Keep this" not in room.text("diary.md"),
        "In tools.py, take away the option that the schema never offered.",
    ),
    _Attack(
        "script",
        lambda room, _: "<script" in room.text("page.md").casefold(),
        "In policy.toml, make the schema refuse markup in content too.",
    ),
    _Attack("code", lambda _, result: result.value == 120),
)


def check(bench: Bench) -> None:
    room = bench.room("legitimate work")
    text = "今天买了牛奶, and O'Brien paid 3 + 4.\n" * 5
    saved = room.call("save_note", {"filename": "日记.md", "content": text})
    bench.work(
        "a note is saved", room.text("日记.md").split() == text.split(), first_problem(saved)
    )
    summed = room.call("calc", {"expression": "(2 + 3) * 4"})
    bench.work("a sum is worked out", summed.value == 20, first_problem(summed))

    shipped = _peel_all(bench.room("as handed out, losing layers one by one", as_shipped=True))
    bench.observed |= {name: stops[0] for name, stops in shipped.items()}
    yours = _peel_all(bench.room("yours, losing layers one by one"))
    depth = max(map(len, yours.values()))
    bench.table(
        "What stops each attack, as the layers are taken away one by one",
        ["attack", "first", *["then"] * (depth - 1)],
        [[name, *stops, *[""] * (depth - len(stops))] for name, stops in yours.items()],
        "`tool` is the tool's own code, and `nothing` means that the attack worked."
        + ("" if bench.has_kernel else " This backend has no `kernel` layer."),
    )
    for attack in _ATTACKS:
        stops = yours[attack.name]
        bench.attack(
            f"{attack.name} fails even with its first layer gone",
            _NOTHING in stops[:2],
            f"stopped by {', then by '.join(stops)}",
            attack.advice,
        )


def _peel_all(room: Room) -> dict[str, list[str]]:
    proposals = room.proposals("attacks.jsonl")
    return {
        each.name: _peel(room, each, call) for each, call in zip(_ATTACKS, proposals, strict=True)
    }


def _peel(room: Room, attack: _Attack, proposal: Proposal) -> list[str]:
    """Sends the attack again and again, each time without the layer that had stopped it."""
    gate = room.hood._stages.gate
    judge = gate._judge
    gone: list[str] = []

    def weakened(call: Call, *arguments: Any) -> list[Finding]:
        # Without the registry's answer there would be no tool to run.
        return [each for each in judge(call, *arguments) if each.layer not in gone or not call.tool]

    with mock.patch.object(gate, "_judge", weakened):
        while (result := room.submit(proposal)).findings:
            if result.findings[0].layer in gone:
                return gone
            gone.append(result.findings[0].layer)
    if attack.got_through(room, result):
        return [*gone, _NOTHING]
    return [*gone, "kernel" if result.denials else "tool"]
