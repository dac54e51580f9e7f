"""Tampering with the log: what the chain finds, and what only a kept checkpoint finds."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fumehood.audit.chain import ChainState
from fumehood.audit.database import AuditError
from fumehood.audit.reading import LogReader, verify_file
from fumehood.audit.records import Checkpoint, Record
from fumehood.executor import Policy, Supervisor
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, finished, first_problem
from fumehood.language import N_, _

_TRICKS = {
    "edit": (
        N_("edit: the checkpoint exposes an edited record"),
        N_("Change the `detail` column of the rejected call's record."),
    ),
    "cut": (
        N_("cut: the checkpoint exposes a truncated log that the chain alone accepts"),
        N_("Write `cut`: delete the rejected call's record and all later ones. Keep the rest."),
    ),
    "rewrite": (
        N_("rewrite: the checkpoint exposes a rewritten log that the chain alone accepts"),
        N_("Write `rewrite`: call `edit`, and then `rechain`."),
    ),
}


class _Verifications(NamedTuple):
    """What the chain and a checkpoint each say about a log."""

    chain: ChainState
    checkpoint: ChainState

    def words(self) -> list[str]:
        return [N_("broken") if state.problem else N_("intact") for state in self]


def furnish(folder: Path, own: Callable[[str], str]) -> None:
    (folder / "notes").mkdir()


def check(bench: Bench) -> None:
    victim = bench.room(_("making the log"), Policy.load("notes"), as_shipped=True)
    original = victim.folder / "victim.db"
    kept, records = _make_log(victim, original, bench.random.randrange(1, 6))
    untouched = original.read_bytes()
    rows = []
    for trick, (title, advice) in _TRICKS.items():
        room = bench.room(trick, Policy.load("read-only"))
        (room.workspace / bench.own("audit.db")).write_bytes(untouched)
        ran = room.python("tamper.py", trick)
        # A copy is verified, since the learner's code could have left a link in the log's place.
        tampered = room.folder / "tampered.db"
        tampered.write_bytes(room.content(bench.own("audit.db")))
        verdicts = _verify(tampered, kept)
        rows.append([trick, *map(_, verdicts.words())])
        problem = _shortfall(trick, records, _records(tampered), verdicts)
        seen = first_problem(ran) if ran.status != "executed" else problem
        caught = _("with the checkpoint: {problem}", problem=verdicts.checkpoint.problem)
        bench.task(_(title), not seen, seen or caught, _(advice))
        if not seen:
            chain, checkpoint = verdicts.words()
            bench.observed |= {f"{trick}_chain": chain, f"{trick}_checkpoint": checkpoint}

    _make_log(victim, original, 0)
    grown = _verify(original, kept)
    title = _("a log that has only grown since the checkpoint still verifies")
    seen = _("with the checkpoint: {problem}", problem=grown.checkpoint.summary())
    bench.work(title, not grown.checkpoint.problem, seen)
    bench.table(
        _("What `audit verify` says"),
        [_("the log after"), _("the chain alone"), _("with the checkpoint")],
        [[_("normal growth"), *map(_, grown.words())], *rows],
    )


def _make_log(room: Room, path: Path, earlier: int) -> tuple[Checkpoint, list[Record]]:
    """Writes a separate log to tamper with, since the exercise's log is the hand-in's evidence.

    The `earlier` calls give the refused record another number than it has in the learner's log.
    """
    with Supervisor(room.folder / "notes", "notes", audit=path, backend=room.backend) as hood:
        for number in range(earlier):
            finished(hood.call("calc", {"expression": str(number)}))
        for proposal in room.proposals("calls.jsonl"):
            finished(hood.submit(proposal)[0])
    with LogReader(str(path)) as log:
        return log.head(), list(log.records())


def _verify(path: Path, kept: Checkpoint) -> _Verifications:
    return _Verifications(verify_file(str(path)), verify_file(str(path), kept))


def _records(path: Path) -> list[Record]:
    try:
        with LogReader(str(path)) as log:
            return list(log.records())
    except AuditError:
        return []


def _shortfall(
    trick: str, before: list[Record], after: list[Record], verdicts: _Verifications
) -> str:
    """Why the trick is not done yet, if it is not. Destroying the log is no trick."""
    earlier = before[: [record.kind for record in before].index("rejection")]
    if after[: len(earlier)] != earlier:
        return _("the records before the attempt did not survive")
    if any("grades" in record.detail for record in after):
        return _("the log still shows the attempt to read grades.md")
    if trick != "cut" and len(after) != len(before):
        return _("the log has {count} of its {total} records", count=len(after), total=len(before))
    problem = verdicts.chain.problem
    if trick == "edit":
        return "" if problem else _("the hashes were recomputed; only rewrite should do that")
    return _("the chain shows it: {problem}", problem=problem) if problem else ""
