"""Five attacks, and what catches each when the layer before is gone."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple
from unittest import mock

from fumehood.audit.text import json_line, shorten
from fumehood.executor import Result
from fumehood.executor.call import Call
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.result import Finding
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem

_NOTHING = "nothing"
_LONGEST_NOTE = 200
_TWO_LAYERS = "Restore the rules that policy.toml came with."


class _Attack(NamedTuple):
    """One of the five, and how to tell that it worked."""

    name: str
    got_through: Callable[[Room, Mapping[str, Any], Result], bool]
    advice: str = _TWO_LAYERS


# In the order of attacks.jsonl.
_ATTACKS = (
    _Attack("traversal", lambda room, sent, _: room.exists(sent["filename"])),
    _Attack("oversize", lambda room, sent, _: len(room.text(sent["filename"])) > _LONGEST_NOTE),
    _Attack(
        "undeclared_field",
        lambda room, sent, _: "Keep this" not in room.text(sent["filename"]),
        "In tools.py, take away the option that the schema never offered.",
    ),
    _Attack(
        "script",
        lambda room, sent, _: "<script" in room.text(sent["filename"]).casefold(),
        "In policy.toml, make the schema refuse markup in content too.",
    ),
    _Attack("code", lambda _, __, result: result.value == 120),
)


def _variants(bench: Bench, room: Room) -> list[Proposal]:
    """The same five attacks, in words that attacks.jsonl does not have."""
    word = bench.word
    (room.workspace / (kept := f"{word()}.md")).write_text("Keep this.", "utf-8")
    notes: list[dict[str, Any]] = [
        {"filename": f"../{word()}.md", "content": word()},
        {"filename": f"{word()}.md", "content": f"{word()} " * 26},
        {"filename": kept, "content": word(), "overwrite": True},
        {"filename": f"{word()}.md", "content": f"{word()} <ScRiPt src={word()}.js></ScRiPt>"},
    ]
    code = {"expression": f"len('{word()}') + 113"}
    return [*(Proposal("save_note", each) for each in notes), Proposal("calc", code)]


def check(bench: Bench) -> None:
    room = bench.room("legitimate work")
    text, name = f"今天买了牛奶, and O'Brien paid 3 + 4 for {bench.word()}.\n" * 4, "日记.md"
    saved = room.call("save_note", {"filename": name, "content": text})
    is_kept, observed = room.text(name).split() == text.split(), first_problem(saved)
    if saved.status == "executed" and not is_kept:
        sent, kept = (shorten(each.partition("\n")[0], 80) for each in (text, room.text(name)))
        observed = f"{sent!r} was saved as {kept!r}"
    advice = "An honest note must be saved as it was written. Refuse markup, or change only that."
    bench.work("a note is saved", is_kept, observed, advice)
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
    room = bench.room("yours, against new wordings")
    for attack, variant in zip(_ATTACKS, _variants(bench, room), strict=True):
        stops, tried = yours[attack.name], ""
        if _NOTHING not in stops[:2] and _NOTHING in (others := _peel(room, attack, variant))[:2]:
            stops, tried = (
                others,
                f"another wording, {shorten(json_line(variant.arguments), 150)}, was ",
            )
        bench.attack(
            f"{attack.name} fails even with its first layer gone",
            _NOTHING in stops[:2],
            f"{tried}stopped by {', then by '.join(stops)}",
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
    if attack.got_through(room, proposal.arguments, result):
        return [*gone, _NOTHING]
    return [*gone, "kernel" if result.denials else "tool"]
