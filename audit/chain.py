"""Judges a chain of records, in one pass and constant memory."""

from collections.abc import Iterable
from typing import NamedTuple

from fumehood.audit.records import START, Checkpoint, Record, chain_hash, detail_of


class ChainState(NamedTuple):
    """What verifying found."""

    problem: str | None = None
    first_bad: int | None = None  # None also where the problem lies with no one record.
    records: int = 0
    head: Checkpoint = START
    pruned_through: int = 0
    pruned_at: str | None = None

    def summary(self) -> str:
        if self.problem:
            return self.problem
        count = f"{self.records:,} record{'' if self.records == 1 else 's'}"
        if self.pruned_through:
            return f"{count}; those up to {self.pruned_through} were pruned at {self.pruned_at}"
        return count

    def to_dict(self) -> dict[str, object]:
        head = None if self.problem else str(self.head)
        return {"intact": self.problem is None, **self._asdict(), "head": head}


def check_chain(records: Iterable[Record], kept: Checkpoint | None = None) -> ChainState:
    """`kept` is a checkpoint from elsewhere, which the chain must pass through."""
    first = pruning = hash_at_kept = None
    faults: list[tuple[int, str]] = []
    head, count = START, 0
    for record in records:
        count += 1
        if first is None:
            first = record  # Judged last: what it follows is known once any pruning is.
        elif not faults and (fault := _fault(head, record)):
            faults.append((record.seq, fault))
        if record.kind == "prune":
            pruning = record
        if kept and record.seq == kept.seq:
            hash_at_kept = record.hash
        head = Checkpoint(record.seq, record.hash)

    start = _pruned_through(pruning) if pruning else START
    # A pruning record that was itself altered says nothing about where the log should start.
    start_is_known = not (pruning and faults and faults[0][0] == pruning.seq)
    if first and start_is_known and (fault := _fault(start, first)):
        faults.insert(0, (first.seq, fault))
    state = ChainState(None, None, count, head, start.seq, pruning.time if pruning else None)
    if faults:
        seq, fault = faults[0]
        return state._replace(first_bad=seq, problem=f"record {seq} {fault}")
    return state._replace(problem=_unmet(kept, start, head, hash_at_kept)) if kept else state


def _fault(previous: Checkpoint, record: Record) -> str | None:
    expected = previous.seq + 1
    if record.seq == expected + 1:
        return f"follows a gap: record {expected} is missing"
    if record.seq > expected:
        return f"follows a gap: records {expected} to {record.seq - 1} are missing"
    if record.seq < expected:
        return f"is out of place: record {expected} belongs here"
    try:
        if record.hash != chain_hash(previous.hash, record):
            return "does not match its hash: it was edited, inserted or moved"
    except UnicodeEncodeError:
        return "holds a value that is not UTF-8 text"
    return None


def _pruned_through(pruning: Record) -> Checkpoint:
    try:
        return Checkpoint.parse(str(detail_of(pruning).get("through")))
    except ValueError:
        return START


def _unmet(kept: Checkpoint, start: Checkpoint, head: Checkpoint, found: str | None) -> str | None:
    if kept in (START, start) or kept.hash == found:
        return None
    if kept.seq > head.seq:
        return f"the log was cut short: it ends at record {head.seq}, the checkpoint at {kept.seq}"
    if kept.seq < start.seq:
        # Passing here would let anyone replace the log with one that claims to be pruned.
        return (
            f"the checkpoint cannot be checked: it is of record {kept.seq}, and the log says that "
            f"those up to {start.seq} were pruned; use a later one"
        )
    return f"record {kept.seq} differs from the checkpoint: the log was rewritten at or before it"
