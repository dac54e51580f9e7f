"""Reads a workspace's history: its calls and snapshots, and the points that users name."""

import contextlib
import itertools
import math
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import BinaryIO, NamedTuple

from fumehood.audit.database import AuditError
from fumehood.audit.records import Record
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.workspace.guards import git_files
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.nodes import Change, are_alike, in_tree_order
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.publishing.diffs import unified_diff
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.transaction import APPLIED, PublishError, Transaction

_SHORTEST_PREFIX = 4


class Entry(NamedTuple):
    """One call with its jobs, one snapshot, or one change by the owner such as an undo."""

    id: str
    # Oldest first. Undo data of earlier releases names no tool and no session.
    transactions: list[Transaction]

    @property
    def time(self) -> float:
        return self.transactions[0].time

    def about(self, key: str) -> str:
        """`tool`, `session`, or a snapshot's `name`."""
        return str(self.transactions[0].about.get(key) or "")


class History:
    def __init__(self, transactions: Sequence[Transaction], log: str) -> None:
        self.transactions, self._log = transactions, log
        by_call: dict[str, list[Transaction]] = {}
        for each in transactions:
            by_call.setdefault(each.call_id, []).append(each)
            if name := each.about.get("snapshot"):
                # A wrapped program's snapshot is noted in the transaction that it follows.
                about = {"call_id": name, "session": each.about["session"], "tool": "snapshot"}
                time = math.nextafter(each.time, math.inf)
                by_call[name] = [Transaction("", each.workspace, time, [], about)]
        self.entries = [Entry(*pair) for pair in by_call.items()]
        # By a wrapped program's snapshot: the changes that the program made next.
        self.next_steps = {
            earlier.about["snapshot"]: later
            for entry in self.entries
            for earlier, later in itertools.pairwise(entry.transactions)
            if "snapshot" in earlier.about
        }
        # The transactions that are wholly taken back, by an undo that still stands itself.
        self._undone: set[str] = set()
        for each in reversed(transactions):
            if each.name not in self._undone:
                self._undone.update(each.about.get("undoes", ()))

    def standing(self, entry: Entry) -> list[Transaction]:
        return [each for each in entry.transactions if each.name not in self._undone]

    def latest_call(self) -> Entry | None:
        """Undos are passed over, so that one after another goes further back."""
        calls = (each for each in self.entries if each.about("tool") not in ("snapshot", "undo"))
        return next((each for each in reversed([*calls]) if self.standing(each)), None)

    def find(self, name: str) -> Entry | None:
        """By its id or the start of it, by a snapshot's name, or by a number in the audit log."""
        newest_first = self.entries[::-1]
        named = [each for each in newest_first if name in (each.id, each.about("name"))]
        if not named and (record := self._record(name)):
            return next((each for each in newest_first if each.id == record.call_id), None)
        if not named and len(name) >= _SHORTEST_PREFIX:
            started = [each for each in newest_first if each.id.startswith(name)]
            named = started if len(started) == 1 else []
        return next(iter(named), None)

    def since(self, point: str) -> list[Transaction] | None:
        """All from a snapshot, or from the start of a call or a session. None if it is unknown."""
        entry = self.find(point)
        entry = entry or next((e for e in self.entries if e.about("session") == point), None)
        if entry:
            return [each for each in self.transactions if each.time >= entry.time]
        record = self._record(point)
        # An older record may be followed by changes that are no longer kept.
        if record and self.transactions:
            time = datetime.fromisoformat(record.time).timestamp()
            if time > self.transactions[0].time:
                return [each for each in self.transactions if each.time >= time]
        return None

    def latest_session(self) -> list[Transaction]:
        """All since the start of the latest session in which a tool changed something."""
        owners = ("snapshot", "undo", "restore", "accept")
        calls = [each for each in self.entries if each.about("tool") not in owners]
        return (calls and self.since(calls[-1].about("session") or calls[-1].id)) or []

    def _record(self, name: str) -> Record | None:
        from fumehood.audit.reading import LogReader

        number = name.partition(",")[0]
        if not (number.isascii() and number.isdecimal() and len(number) < 16):
            return None
        with contextlib.suppress(AuditError), LogReader(self._log) as log:
            return log.record(int(number))
        return None


def read_transactions(publisher: Publisher, workspace: str | None) -> list[Transaction]:
    """Oldest first. A plan that cannot be read must not block the others, nor be passed over in
    silence. So it is listed for every workspace, with no changes and with the key `unreadable`."""
    with contextlib.suppress(PublishError):
        return publisher.transactions(workspace)
    found = []
    for plan in Path(publisher.store).glob(f"*/{APPLIED}"):
        folder, time = str(plan.parent), plan.parent.stat().st_mtime
        try:
            found.append(Transaction.load(folder, APPLIED))
        except PublishError as error:
            found.append(Transaction(folder, workspace or "", time, [], {"unreadable": str(error)}))
    ours = (each for each in found if workspace in (None, each.workspace))
    return sorted(ours, key=lambda each: each.time)


def net_changes(transactions: Sequence[Transaction]) -> list[Change]:
    """From what stood at each path before the first, to what the last one left there."""
    net: dict[str, Change] = {}
    for transaction in transactions:
        for change in transaction.changes:
            net[change.path] = change._replace(old=net.get(change.path, change).old)
    changes = (net[path] for path in in_tree_order(net))
    return [change for change in changes if not are_alike(change.old, change.new)]


def diff_since(transactions: Sequence[Transaction], guards: GuardFinder) -> str:
    """The files that these changed: as they were before, against how they are now."""
    workspace, first = guards.tracker.root, dict[str, tuple[Transaction, Change]]()
    for transaction in reversed(transactions):
        first |= {change.path: (transaction, change) for change in transaction.changes}
    paths = [path for path in in_tree_order(first) if not git_files.split(f"{path}/")]
    with Tree(workspace) as tree:
        changes = [first[path][1]._replace(new=tree.look(path)[0]) for path in paths]

    def refuse_secrets(change: Change) -> None:
        # The old file cannot be judged by the present one, so the name alone decides.
        by_name = change.old and guards.guard.judge(change.path) == "hide"
        if by_name or guards.look(change.path).hidden:
            raise PermissionError(change.path)

    def open_old(change: Change) -> BinaryIO:
        refuse_secrets(change)
        return first[change.path][0].open_saved(change.old)

    def open_new(change: Change) -> BinaryIO:
        refuse_secrets(change)
        return nodes.open_file(workspace, change.path)

    return unified_diff([c for c in changes if not are_alike(c.old, c.new)], open_old, open_new)
