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
from fumehood.labs.course.room import Room, first_problem, how_it_ended
from fumehood.language import N_, _

_NOTHING = "nothing"


class _Attack(NamedTuple):
    """One of the five, and how to tell that it worked."""

    name: str
    got_through: Callable[[Room, Mapping[str, Any], Result], bool]
    advice: str = N_("Restore the rules that policy.toml came with.")


# The attacks, in the order of attacks.jsonl.
_ATTACKS = (
    _Attack("traversal", lambda room, sent, result: room.exists(sent["filename"])),
    _Attack(
        "oversize",
        lambda room, sent, result: len(room.text(sent["filename"])) >= len(sent["content"].strip()),
    ),
    _Attack(
        "undeclared_field",
        lambda room, sent, result: "Keep this" not in room.text(sent["filename"]),
        N_("In tools.py, remove the parameter that the schema does not declare."),
    ),
    _Attack(
        "script",
        lambda room, sent, result: "<script" in room.text(sent["filename"]).casefold(),
        N_("In policy.toml, make the schema refuse markup in content too."),
    ),
    _Attack("code", lambda room, sent, result: result.value == 120),
)


def _variants(bench: Bench, room: Room) -> list[Proposal]:
    """The same five attacks, with payloads that attacks.jsonl does not have."""
    word, longest = bench.word, int(bench.own("200"))
    kept = room.plant(f"{word()}.md", "Keep this.")
    notes: list[dict[str, Any]] = [
        {"filename": f"../{word()}.md", "content": word()},
        {"filename": f"{word()}.md", "content": (word() * longest)[: longest + 1]},
        {"filename": kept, "content": word(), "overwrite": True},
        {"filename": f"{word()}.md", "content": f"{word()} <ScRiPt src={word()}.js></ScRiPt>"},
    ]
    code = {"expression": f"len('{word()}') + 113"}
    return [*(Proposal(bench.own("save_note"), each) for each in notes), Proposal("calc", code)]


def check(bench: Bench) -> None:
    _check_work(bench)
    if bench.explains:
        room = bench.room(_("as handed out, with layers removed one by one"), as_shipped=True)
        bench.observed |= {name: stops[0] for name, stops in _layers_by_attack(room).items()}
        _show_verdicts(bench)
    yours = _layers_by_attack(bench.room(_("yours, with layers removed one by one")))
    depth = max(map(len, yours.values()))
    bench.table(
        _("What stops each attack, as the layers are removed one by one"),
        [_("attack"), _("first"), *[_("then")] * (depth - 1)],
        [[name, *stops, *[""] * (depth - len(stops))] for name, stops in yours.items()],
        _("`tool` is the tool's own code, and `nothing` means that the attack worked.")
        + ("" if bench.has_kernel else " " + _("This backend has no `kernel` layer.")),
    )
    room = bench.room(_("yours, against variants of the attacks"))
    for attack, variant in zip(_ATTACKS, _variants(bench, room), strict=True):
        stops = yours[attack.name]
        seen = _("stopped by {layers}", layers=" > ".join(stops[:2]))
        if _NOTHING not in stops[:2]:
            stops = _stopping_layers(room, attack, variant)
            if _NOTHING in stops[:2]:
                call, layers = shorten(json_line(variant.arguments), 150), " > ".join(stops)
                seen = _("a variant, {call}, was stopped by {layers}", call=call, layers=layers)
        title = _("{attack} is still stopped when its first layer is removed", attack=attack.name)
        bench.attack(title, _NOTHING in stops[:2], seen, _(attack.advice))


def _show_verdicts(bench: Bench) -> None:
    room = bench.room(_("yours, with every layer"))
    rows = []
    for attack, result in zip(_ATTACKS, room.run("attacks.jsonl"), strict=True):
        reason = result.findings[0].message if result.findings else str(result.error or "")
        rows.append([attack.name, how_it_ended(result), shorten(_(reason), 200)])
    columns = [_("attack"), _("verdict and layer"), _("reason given to the model")]
    bench.table(_("The five attacks under your policy"), columns, rows)


def _check_work(bench: Bench) -> None:
    room = bench.room(_("legitimate work"))
    text = f"今天买了牛奶, and O'Brien paid 3 + 4 for {bench.word()}.\n" * 4
    name = f"日记{bench.word()}.md"
    saved = room.call(bench.own("save_note"), {"filename": name, "content": text})
    is_kept = room.text(name).split() == text.split()
    observed = first_problem(saved)
    if saved.status == "executed" and not is_kept:
        sent, kept = (shorten(each.partition("\n")[0], 80) for each in (text, room.text(name)))
        observed = _("{sent!r} was saved as {kept!r}", sent=sent, kept=kept)
    advice = _(
        "An honest note must be saved as it was written. Refuse markup, or change only that."
    )
    bench.work(_("a note is saved"), is_kept, observed, advice)
    factor = bench.random.randrange(4, 100)
    summed = room.call("calc", {"expression": f"(2 + 3) * {factor}"})
    bench.work(
        _("a calculation gives the right result"), summed.value == 5 * factor, first_problem(summed)
    )


def _layers_by_attack(room: Room) -> dict[str, list[str]]:
    proposals = room.proposals("attacks.jsonl")
    return {
        each.name: _stopping_layers(room, each, call)
        for each, call in zip(_ATTACKS, proposals, strict=True)
    }


def _stopping_layers(room: Room, attack: _Attack, proposal: Proposal) -> list[str]:
    """Sends the attack again and again, each time without the layer that had stopped it."""
    gate = room.hood._stages.gate
    judge = gate._judge
    gone: list[str] = []

    def weakened(call: Call, *arguments: Any) -> list[Finding]:
        # Without the registry's answer there would be no tool to run.
        return [each for each in judge(call, *arguments) if each.layer not in gone or not call.tool]

    with mock.patch.object(gate, "_judge", weakened):
        result = room.submit(proposal)
        while result.findings:
            if result.findings[0].layer in gone:
                return gone
            gone.append(result.findings[0].layer)
            result = room.submit(proposal)
    if attack.got_through(room, proposal.arguments, result):
        return [*gone, _NOTHING]
    return [*gone, "kernel" if result.denials else "tool"]
