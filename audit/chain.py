"""Verifies the hash chain of records, in one pass and constant memory."""

from collections.abc import Iterable
from typing import NamedTuple

from fumehood.audit.records import START, Checkpoint, Record, chain_hash, detail_of


class ChainState(NamedTuple):
    problem: str | None = None
    first_bad: int | None = None  # None if no single record is at fault.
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
    """`kept` is a checkpoint that was stored elsewhere. The chain must pass through it."""
    first = pruning = hash_at_kept = None
    bad_seq = fault = None
    head = START
    count = 0
    for record in records:
        count += 1
        if first is None:
            first = record  # Checked last, because a later pruning record says what it follows.
        elif not fault:
            fault = _fault(head, record)
            bad_seq = record.seq
        if record.kind == "prune":
            pruning = record
        if kept and record.seq == kept.seq:
            hash_at_kept = record.hash
        head = Checkpoint(record.seq, record.hash)

    start = _pruned_through(pruning) if pruning else START
    # A pruning record that was itself altered says nothing about where the log should start.
    pruning_is_bad = fault and pruning and pruning.seq == bad_seq
    if first and not pruning_is_bad and _fault(start, first):
        fault = _fault(start, first)
        bad_seq = first.seq
    state = ChainState(None, None, count, head, start.seq, pruning.time if pruning else None)
    if fault:
        return state._replace(first_bad=bad_seq, problem=f"record {bad_seq} {fault}")
    return state._replace(problem=_missed(kept, start, head, hash_at_kept)) if kept else state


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


def _missed(kept: Checkpoint, start: Checkpoint, head: Checkpoint, found: str | None) -> str | None:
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
