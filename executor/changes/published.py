"""Sums up what was published while one call ran, which may have taken several steps."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

from fumehood.executor.call import Call
from fumehood.executor.changes.effects import effects_of
from fumehood.executor.result import Alert, Effect, Result
from fumehood.workspace.paths.nodes import Change, are_alike, in_tree_order

if TYPE_CHECKING:  # A call that uses no private copy does not load its code.
    from fumehood.workspace.views.outgoing import Outgoing

# The tool's name in the call that runs a wrapped program.
WRAP = "wrap"
_MAX_NAMED = 5


@dataclass
class Published:
    # By path: from what stood there at first, to what stands there now.
    changes: dict[str, Change] = field(default_factory=dict)
    held: dict[str, Change] = field(default_factory=dict)
    conflicts: list[str] = field(default_factory=list)
    secrets: set[str] = field(default_factory=set)
    # The files that did not fit in the disk limit.
    dropped: list[str] = field(default_factory=list)

    def add(self, outgoing: "Outgoing") -> None:
        for change in outgoing.changes:
            first = self.changes.get(change.path, change)
            self.changes[change.path] = change._replace(old=first.old)
        self.held |= {change.path: change for change in outgoing.held}
        self.conflicts += [change.path for change in outgoing.conflicts]
        self.secrets |= outgoing.secrets

    def effects(self) -> list[Effect]:
        changes = (self.changes[path] for path in in_tree_order(self.changes))
        real = [change for change in changes if not are_alike(change.old, change.new)]
        return without_digests(effects_of(real), self.secrets)

    def alerts(self) -> list[Alert]:
        if not self.conflicts:
            return []
        message = (
            f"{listed(self.conflicts)} changed in the workspace meanwhile, or cannot be replaced "
            "there. The workspace's version stays, and `fumehood accept` shows the tool's. "
            "Read the file again before you change it"
        )
        return [Alert("conflict", self.conflicts[0], message)]


def without_digests(effects: list[Effect], secrets: set[str]) -> list[Effect]:
    """A digest would let a short secret be guessed."""
    return [replace(each, sha256=None) if each.path in secrets else each for each in effects]


def listed(paths: Iterable[str]) -> str:
    names = [*dict.fromkeys(paths)]
    more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more


def is_wrapped(call: Call) -> bool:
    return call.origin == "host" and call.result.tool == WRAP


def about_call(result: Result) -> dict[str, Any]:
    """What a transaction notes of the call that made it."""
    return {"call_id": result.call_id, "session": result.session_id, "tool": result.tool}
