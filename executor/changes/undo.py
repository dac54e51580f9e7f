"""The owner's own changes by way of the history: undo, restore, accept and reject.

Each is logged before it touches the workspace, and is kept in the history like a call.
"""

from collections.abc import Callable, Sequence

from fumehood.audit.database import AuditError
from fumehood.executor.call import Call
from fumehood.executor.changes.effects import effects_of, set_effects
from fumehood.executor.changes.held_files import HeldChanges
from fumehood.executor.changes.history import History, read_transactions
from fumehood.executor.changes.published import about_call, listed, without_digests
from fumehood.executor.changes.recovery import recover
from fumehood.executor.common.concurrency import uninterrupted
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert, Finding, Result
from fumehood.profiles.job import SandboxError
from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.paths.patterns import is_at_or_in, with_folders
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.publishing.held import Waiting
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.reversal import Reversal
from fumehood.workspace.publishing.transaction import PublishError, Transaction, UnfinishedError

KEPT = "`fumehood history` lists what is kept, which is the last 7 days"
# As `Runner.prepare_root`.
PrepareRoot = Callable[[str], Callable[[str], None] | None]


class _RefusedError(Exception):
    """A finding's code and message. Nothing was touched."""


class OwnersChange:
    """Carries out one. `paths` are relative to the workspace, and None means all."""

    def __init__(
        self,
        call: Call,
        recorder: Recorder,
        guards: GuardFinder,
        paths: Sequence[str] | None,
        prepare_root: PrepareRoot | None = None,
    ) -> None:
        """`prepare_root` is for a supervisor that has an image."""
        self._prepare_root = None if paths else prepare_root
        self._call, self._recorder, self._guards, self._paths = call, recorder, guards, paths
        self._workspace = guards.tracker.root
        self._publisher = Publisher(recorder.store, call.cancel)
        self._held = HeldChanges(recorder.store, guards)

    def undo(self, name: str | None) -> Result:
        """If one of the call's files has changed since, nothing is touched."""

        def act() -> None:
            if self._call.result.warnings:  # Whoever asks again after a crash means that undo.
                self._call.update(status="executed", effects=None)
                return
            history = self._history()
            entry = history.find(name) if name else history.latest_call()
            if not (entry and history.standing(entry)):
                what = f"call {name} has no undo data" if name else "there is nothing to undo"
                raise _RefusedError("nothing_to_undo", f"in {self._workspace}, {what}; {KEPT}")
            self._call.proposal.arguments["call_id"] = entry.id
            restore_root = self._prepare_root(entry.id) if self._prepare_root else None
            self._take_back(history.standing(entry), entry.id, is_strict=True)
            if restore_root:
                restore_root(self._call.result.call_id)

        return self._carry_out(act)

    def restore(self, point: str) -> Result:
        """A file that the owner has changed since stays as it is, and is named in a warning."""

        def act() -> None:
            entry = self._history().find(point) if self._prepare_root else None
            restore_root = self._prepare_root(entry.id) if self._prepare_root and entry else None
            transactions = self._history().since(point)
            if transactions is None:
                message = f"in {self._workspace}, no snapshot, call or session is {point}; {KEPT}"
                raise _RefusedError("no_such_point", message)
            self._take_back(transactions, point, is_strict=False)
            if restore_root:
                restore_root(self._call.result.call_id)
            elif self._prepare_root:
                message = (
                    f"{point} is not a snapshot of this supervisor, so only the workspace was "
                    "restored, and not the image's files"
                )
                self._call.warn(Alert("not_restored", None, message))

        return self._carry_out(act)

    def accept(self) -> Result:
        def act() -> None:
            waiting = self._waiting()
            if unseen := self._held.unseen(waiting, self._paths or ()):
                message = (
                    f"a tool has changed {listed(unseen)} since you were shown the held files; "
                    "read the new diff with `fumehood accept`, and then accept it again"
                )
                raise _RefusedError("changed_since_shown", message)
            self._call.update(diff=self._held.diff(waiting))
            self._recorder.intent(self._call)
            changes = self._held.accept(waiting, about_call(self._call.result))
            self._conclude(changes, [each.change.path for each in waiting])

        return self._carry_out(act)

    def reject(self) -> Result:
        def act() -> None:
            paths = [each.change.path for each in self._waiting()]
            self._recorder.intent(self._call)
            self._held.remove([w for w in self._held.files.all() if w.change.path in paths])
            self._conclude([], paths)

        return self._carry_out(act)

    def _history(self) -> History:
        return History(read_transactions(self._publisher, self._workspace), self._recorder.files[0])

    def _waiting(self) -> list[Waiting]:
        waiting = self._held.at(self._paths)
        named = with_folders(each.change.path for each in waiting if each.reason == "held")
        named.update(each.change.path for each in waiting)
        for path in self._paths or ():
            if path not in named:
                message = (
                    f"no change to {path} is held; `fumehood accept` shows what is waiting, and a "
                    "file that was set aside must be named by its own path"
                )
                raise _RefusedError("nothing_held", message)
        return waiting

    def _is_chosen(self, path: str) -> bool:
        return self._paths is None or is_at_or_in(path, self._paths)

    def _take_back(self, transactions: list[Transaction], name: str, *, is_strict: bool) -> None:
        for problem in filter(None, (each.about.get("unreadable") for each in transactions)):
            if is_strict:
                raise _RefusedError("nothing_to_undo", problem)
            self._call.warn(Alert("not_restored", None, problem))
        calls = {each.call_id for each in transactions}
        held = [w for w in self._held.files.all() if w.reason == "held" and w.call_id in calls]
        held = [each for each in held if self._is_chosen(each.change.path)]
        known = [c.path for each in transactions for c in each.changes]
        known += [each.change.path for each in held]
        for path in self._paths or ():
            if not any(is_at_or_in(each, [path]) for each in known):
                raise _RefusedError("nothing_to_undo", f"{path} was not changed there; {KEPT}")
        with Tree(self._workspace) as tree:
            reversal = Reversal(tree, transactions, self._is_chosen)
            lost = reversal.missing()
            self._note_problems(sorted(reversal.conflicts), lost, is_strict=is_strict)
            changes = [change for change in reversal.changes if change.path not in lost]
            about = about_call(self._call.result)
            if is_strict and self._paths is None:
                about["undoes"] = [each.name for each in transactions]
            self._recorder.intent(self._call)
            self._publisher.publish(tree.root, changes, reversal.content, reversal.stamps, about)
        for each in held:
            self._held.files.set_aside(each.name)
        if paths := [each.change.path for each in held]:
            message = f"the held change to {listed(paths)} is withdrawn, and tools no longer see it"
            self._call.warn(Alert("held_withdrawn", paths[0], message))
        self._conclude(changes, name)

    def _note_problems(self, conflicts: list[str], lost: list[str], *, is_strict: bool) -> None:
        changed = f"{listed(conflicts)} has changed since"
        damaged = f"{listed(lost)} has a saved copy that is damaged or was dropped to free space"
        problems = (
            (conflicts, changed, f"{changed}, so your version stays"),
            (lost, damaged, f"{damaged}, so it stays as it is"),
        )
        for paths, problem, warning in problems:
            if paths and is_strict:
                advice = "nothing was touched; to undo the other files, name their paths"
                raise _RefusedError("undo_conflict", f"{problem}, so {advice}")
            if paths:
                self._call.warn(Alert("not_restored", paths[0], warning))

    def _conclude(self, changes: list[Change], value: object) -> None:
        secrets = {path for path, _, _ in changes if self._guards.guard.judge(path) == "hide"}
        set_effects(self._call, without_digests(effects_of(changes), secrets))
        self._call.update(status="executed", value=value)

    def _carry_out(self, act: Callable[[], None]) -> Result:
        call, recorder = self._call, self._recorder
        results: list[Result] = []

        def logged() -> None:
            try:
                recover(call, recorder, self._workspace)
                act()
            except _RefusedError as refusal:
                call.reject(Finding("path", *refusal.args, f"built-in: {refusal.args[0]}"))  # type: ignore[call-arg]
            except AuditError as error:
                raise ConfigurationError(
                    f"{call.result.tool} could not be logged: {error}"
                ) from error
            except (OSError, SandboxError, PublishError) as error:
                is_unknown = isinstance(error, UnfinishedError | SandboxError)
                call.update(status="failed", error=str(error), effects=None if is_unknown else [])
            if call.result.status != "executed":
                results.append(recorder.conclude(call))
            elif call.owed == "outcome":
                results.append(recorder.applied(call))
            else:
                results.append(recorder.redacted(call.result))

        uninterrupted(logged, call.cancel)
        return results[0]
