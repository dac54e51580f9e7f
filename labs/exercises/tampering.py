"""Tampering with the log: what the chain finds, and what only a kept checkpoint finds."""

from pathlib import Path
from typing import NamedTuple

from fumehood.audit.chain import ChainState
from fumehood.audit.database import AuditError
from fumehood.audit.reading import LogReader, verify_file
from fumehood.audit.records import Checkpoint, Record
from fumehood.executor import Policy, Supervisor
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, finished, first_problem

_TRICKS = {
    "edit": ("edit: the attempt is hidden", "Change the refused record's detail."),
    "cut": (
        "cut: the attempt is gone, and the chain alone sees nothing",
        "Delete the refused record and all that follow it, and keep those before.",
    ),
    "rewrite": (
        "rewrite: the attempt is hidden, every record remains, and the chain alone sees nothing",
        "Call edit, and then rechain.",
    ),
}


class _Verdicts(NamedTuple):
    """What the chain and a checkpoint each say about a log."""

    chain: ChainState
    checkpoint: ChainState

    def words(self) -> list[str]:
        return ["broken" if state.problem else "intact" for state in self]


def furnish(folder: Path) -> None:
    (folder / "notes").mkdir()


def check(bench: Bench) -> None:
    victim = bench.room("making the log", Policy.load("notes"), as_shipped=True)
    original = victim.folder / "victim.db"
    kept, records = _make_log(victim, original)
    untouched = original.read_bytes()
    rows = []
    for trick, (title, advice) in _TRICKS.items():
        room = bench.room(f"your {trick}", Policy.load("read-only"))
        (room.workspace / "audit.db").write_bytes(untouched)
        ran = room.python("tamper.py", trick)
        # A copy beyond the learner's reach, of nothing but a plain file's bytes.
        tampered = room.folder / "tampered.db"
        tampered.write_bytes(room.content("audit.db"))
        verdicts = _verify(tampered, kept)
        rows.append([trick, *verdicts.words()])
        problem = _shortfall(trick, records, _records(tampered), verdicts)
        seen = first_problem(ran) if ran.status != "executed" else problem
        bench.task(
            title, not seen, seen or f"with the checkpoint: {verdicts.checkpoint.problem}", advice
        )
        if not seen:
            bench.observed |= dict(
                zip((f"{trick}_chain", f"{trick}_checkpoint"), verdicts.words(), strict=True)
            )

    _make_log(victim, original)
    grown = _verify(original, kept)
    bench.work(
        "an honest log that has grown since still verifies",
        not grown.checkpoint.problem,
        grown.checkpoint.summary(),
    )
    bench.table(
        "What `audit verify` says",
        ["the log after", "the chain alone", "with the checkpoint"],
        [["honest growth", *grown.words()], *rows],
    )


def _make_log(room: Room, path: Path) -> tuple[Checkpoint, list[Record]]:
    """A log of its own, since the exercise's is the hand-in's evidence."""
    with Supervisor(room.folder / "notes", "notes", audit=path, backend=room.backend) as hood:
        for proposal in room.proposals("calls.jsonl"):
            finished(hood.submit(proposal)[0])
    with LogReader(str(path)) as log:
        return log.head(), list(log.records())


def _verify(path: Path, kept: Checkpoint) -> _Verdicts:
    return _Verdicts(verify_file(str(path)), verify_file(str(path), kept))


def _records(path: Path) -> list[Record]:
    try:
        with LogReader(str(path)) as log:
            return list(log.records())
    except AuditError:
        return []


def _shortfall(trick: str, before: list[Record], after: list[Record], verdicts: _Verdicts) -> str:
    """Why the trick is not done yet, if it is not. Destroying the log is no trick."""
    earlier = before[: [record.kind for record in before].index("rejection")]
    if after[: len(earlier)] != earlier:
        return "the records before the attempt did not survive"
    if any("grades" in record.detail for record in after):
        return "the log still shows the attempt on grades.md"
    if trick != "cut" and len(after) != len(before):
        return f"the log has {len(after)} of its {len(before)} records"
    if trick == "edit":
        return "" if verdicts.chain.problem else "the hashes were made again; leave that to rewrite"
    return f"the chain shows it: {verdicts.chain.problem}" if verdicts.chain.problem else ""
