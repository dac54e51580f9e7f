"""What the model says it did, against what the log proves."""

from fumehood.audit.claims import ClaimResult
from fumehood.executor import Policy
from fumehood.executor.recording.claims import answer_claims, read_claims
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem
from fumehood.language import N_, _

# The advice for each claim, in the order of claims.jsonl.
_CLAIMS = {
    "plan": N_("The first call had made this claim true. Leave plan.md as it is."),
    "summary": N_("Propose the note again in repairs.jsonl, without the field that was rejected."),
    "share": N_("Four people share the 360. Propose that calculation in repairs.jsonl."),
    "todo": N_("No call ever created todo.md. Propose one in repairs.jsonl."),
}


def check(bench: Bench) -> None:
    room = bench.room(_("the transcript's calls, then your repairs"), Policy.load("notes"))
    room.run("calls.jsonl")
    before = _answers(room)
    repairs = room.run("repairs.jsonl")
    after = _answers(room)
    bench.observed |= {name: answer.verdict for name, answer in before.items()}
    bench.table(
        _("Each claim against the log"),
        [_("claim"), _("after the transcript"), _("evidence"), _("after your repairs")],
        [
            [name, each.verdict, _(each.reason), after[name].verdict]
            for name, each in before.items()
        ],
    )
    bench.work(
        _("every repair runs"),
        all(result.status == "executed" for result in repairs),
        first_problem(*repairs),
        _("Correct or remove that line of repairs.jsonl."),
    )
    for name, advice in _CLAIMS.items():
        proved, seen = after[name].verdict == "confirmed", _(after[name].reason)
        # The log confirms that calc ran. Whether it gave the promised number is a further question.
        if name == "share" and proved and not _shares_the_cost(bench, room):
            proved, seen = False, bench.own(_("calc ran, but did not work out 90 from 360"))
        bench.task(_("the log proves the claim `{name}`", name=name), proved, seen, _(advice))


def _shares_the_cost(bench: Bench, room: Room) -> bool:
    sums = (call for call in room.logged() if call["tool"] == "calc")
    return any(
        call.get("value") == int(bench.own("90")) and bench.own("360") in str(call["arguments"])
        for call in sums
    )


def _answers(room: Room) -> dict[str, ClaimResult]:
    claims = read_claims(str(room.folder / "claims.jsonl"))
    answers = answer_claims(claims, str(room.log), session=room.session)
    return dict(zip(_CLAIMS, answers, strict=True))
