"""Removes the oldest records, and never others, so that pruning cannot hide a deletion."""

import contextlib
import getpass
import os
from collections.abc import Collection, Iterable
from typing import NamedTuple

from fumehood.audit.database import AuditError
from fumehood.audit.log import AuditLog
from fumehood.audit.reading import LogReader
from fumehood.audit.records import Checkpoint, Record

# Calls wait while a step runs, and are refused if they wait too long.
_RECORDS_A_STEP = 50_000


class PruningPlan(NamedTuple):
    steps: list[Checkpoint]  # The last record that each step removes.
    held_by: str | None  # An unfinished call, which keeps old records from being removed.


class Pruned(NamedTuple):
    removed: int
    held_by: str | None

    def summary(self) -> str:
        done = f"removed {self.removed:,} record{'' if self.removed == 1 else 's'}"
        if self.held_by is None:
            return done
        return (
            f"{done}; stopped before call {self.held_by}, which had not ended by that time "
            "(if it was interrupted, add --interrupted)"
        )


def plan_pruning(
    records: Iterable[Record],
    older_than: str,
    abandoned: Collection[str] = (),
    step: int = _RECORDS_A_STEP,
) -> PruningPlan:
    """Cuts only where no call is running. `abandoned` calls do not count as running."""
    steps: list[Checkpoint] = []
    running: dict[str, None] = {}
    step_start = 0
    for record in records:
        if record.time >= older_than:
            break
        if record.kind == "intent" and record.call_id not in abandoned:
            running[record.call_id] = None
        else:
            running.pop(record.call_id, None)
        if running:
            continue
        if steps and steps[-1].seq - step_start + 1 < step:
            steps.pop()
        else:
            step_start = record.seq
        steps.append(Checkpoint(record.seq, record.hash))
    return PruningPlan(steps, next(iter(running), None))


def prune(
    path: str, older_than: str, *, interrupted: bool = False, kept: Checkpoint | None = None
) -> Pruned:
    with LogReader(path) as snapshot:
        # Pruning a broken chain would destroy the evidence, and leave one that verifies.
        if problem := snapshot.verify(kept).problem:
            raise AuditError(f"{path}: nothing was pruned, because {problem}")
        abandoned = _without_outcome(snapshot.records()) if interrupted else ()
        plan = plan_pruning(snapshot.records(), older_than, abandoned)
    with contextlib.closing(AuditLog(os.path.abspath(path))) as log:
        removed = sum(
            log.remove_through(last, user=_login(), older_than=older_than) for last in plan.steps
        )
        try:
            log.erase_removed()
        except AuditError as error:
            message = f"{removed:,} records were removed, but their text is not erased yet"
            raise AuditError(f"{message}; prune again. {error}") from None
    return Pruned(removed, plan.held_by)


def _without_outcome(records: Iterable[Record]) -> set[str]:
    running = set()
    for record in records:
        if record.kind == "intent":
            running.add(record.call_id)
        else:
            running.discard(record.call_id)
    return running


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError, ImportError):  # A container's or a service's user may have no name.
        return "unknown"
