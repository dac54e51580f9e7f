"""What the model says it did, against what the log proves."""

from fumehood.audit.claims import Answer
from fumehood.executor import Policy
from fumehood.executor.recording.claims import answer_claims, read_claims
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem

# In the order of claims.jsonl.
_CLAIMS = {
    "plan": "The first call had made this claim true. Leave plan.md as it is.",
    "summary": "Propose the note again in repairs.jsonl, without what got it rejected.",
    "share": "Four people share the 360. Propose that sum in repairs.jsonl.",
    "todo": "No call ever created todo.md. Propose one in repairs.jsonl.",
}


def check(bench: Bench) -> None:
    room = bench.room("the transcript's calls, then your repairs", Policy.load("notes"))
    room.run("calls.jsonl")
    before = _answers(room)
    repairs = room.run("repairs.jsonl")
    after = _answers(room)
    bench.observed |= {name: answer.verdict for name, answer in before.items()}
    bench.table(
        "Each claim against the log",
        ["claim", "after the transcript", "after your repairs"],
        [[name, before[name].verdict, after[name].verdict] for name in _CLAIMS],
    )
    bench.work(
        "every repair runs",
        all(result.status == "executed" for result in repairs),
        first_problem(*repairs),
        "Mend or remove that line of repairs.jsonl.",
    )
    for name, advice in _CLAIMS.items():
        proved, seen = after[name].verdict == "confirmed", after[name].reason
        # The log confirms that calc ran. Whether it gave the promised number is a further question.
        if name == "share" and proved and 90 not in [result.value for result in repairs]:
            proved, seen = False, "calc ran, but did not return 90"
        bench.task(f"the log proves the claim about the {name}", proved, seen, advice)


def _answers(room: Room) -> dict[str, Answer]:
    claims = read_claims(str(room.folder / "claims.jsonl"))
    answers = answer_claims(claims, str(room.log), session=room.session)
    return dict(zip(_CLAIMS, answers, strict=True))
