"""Keeps one supervisor's private copy and its workspace in step.

The owner's edits come in before each call, and the tools' changes go out after it. While processes
run, the `Follower` does both from a thread.
"""

import contextlib
import fnmatch
import json
import os
import sys
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import NoReturn

from fumehood.audit.database import AuditError
from fumehood.executor.call import Call, new_id
from fumehood.executor.changes.copy_rules import CopyRules
from fumehood.executor.changes.effects import MAX_EFFECTS, relative_names
from fumehood.executor.changes.follower import Follower
from fumehood.executor.changes.published import Published, about_call, is_wrapped, listed
from fumehood.executor.changes.recovery import recover
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.jobs import persistent_code
from fumehood.executor.planning.planner import Planner
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert
from fumehood.profiles.job import SandboxError
from fumehood.profiles.process import Process
from fumehood.workspace.guards.holding import HoldRules
from fumehood.workspace.paths.tree import ChangedError
from fumehood.workspace.publishing.held import HeldFiles
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.transaction import PublishError
from fumehood.workspace.views import slots
from fumehood.workspace.views.budget import excess
from fumehood.workspace.views.edits import changed_paths, growth
from fumehood.workspace.views.outgoing import Outgoing
from fumehood.workspace.views.private_copy import PrivateCopy
from fumehood.workspace.views.relocation import link_neighbours

_ATTEMPTS = 3
_MAX_UNTOLD = 100
_FILES_WITHOUT_PROGRESS = 5000
_BACKGROUND = "files changed between calls, while processes were running; the log lists them"


@dataclass(eq=False)
class Writer:
    """A writing call that is running in the copy."""

    call: Call
    published: Published = field(default_factory=Published)
    process: Process | None = None

    @property
    def withholds(self) -> bool:
        """Whether its changes must stay in the copy until it has ended."""
        return self.call.result.dry_run or self.call.is_reviewed


@dataclass(eq=False, repr=False)
class Synchronizer:
    """`lock` must be held to use `copy`, and for the methods that do not take it."""

    planner: Planner
    recorder: Recorder
    rules: CopyRules
    # How many bytes tools may add to the workspace.
    disk: int
    has_processes: Callable[[], bool]
    # Ends all that runs between calls, for this reason.
    end_processes: Callable[[str], None]

    def __post_init__(self) -> None:
        self.lock = threading.RLock()
        # Calls that withhold their changes take turns, or each would see the other's.
        self.one_at_a_time = threading.Lock()
        self.copy: PrivateCopy | None = None
        self._cleanup = contextlib.ExitStack()
        self._writers: list[Writer] = []
        # What jobs change between calls counts as this call's.
        self._latest: Call | None = None
        self._added = 0
        self.hold_rules = HoldRules(self.planner.guards.guard, ())
        self._run_by_git: set[str] = set()
        self._untold: dict[Alert, None] = {}
        self._discarded: set[str] = set()
        self._follower = Follower(self)
        self._ending: threading.Thread | None = None
        self._is_closed = False

    @property
    def is_withholding(self) -> bool:
        return any(writer.withholds for writer in self._writers)

    @property
    def is_in_use(self) -> bool:
        return bool(self._writers) or self.has_processes()

    @property
    def serves_wrapped_program(self) -> bool:
        return self._latest is not None and is_wrapped(self._latest)

    def prepare(self, writer: Writer | None) -> PrivateCopy:
        """Before each call: settles what jobs have changed, and brings in the owner's edits."""
        with self.lock:
            if self._is_closed:
                raise SandboxError("the supervisor was closed")
            copy = self.copy or self._open()
            if not self._calls():
                self.flush()
            if not self.is_withholding:
                self.refresh(copy)
            if writer:
                self._writers.append(writer)
                self._latest = writer.call
            return copy

    def watch(self) -> None:
        """Once a process has started: keeps both sides in step for as long as any runs."""
        with self.lock:
            self._follower.start()

    def leave(self, writer: Writer) -> None:
        with self.lock:
            if writer in self._writers:
                self._writers.remove(writer)

    def publish(self, writer: Writer | None) -> None:
        """For a call that has ended, or for none. Raises PublishError or OSError."""
        with self.lock:
            if self.is_withholding or not (call := writer.call if writer else self._latest):
                return
            # In review mode, nobody is there to review what a job changes between calls.
            is_unreviewed = call.mode == "review" and not (writer or self._calls())
            for attempt in range(_ATTEMPTS, 0, -1):
                with self.staged(writer) as outgoing:
                    if outgoing is None:
                        return
                    outgoing.judge(None if is_unreviewed else self.hold_rules)
                    # A wrapped program runs for hours, and its later work must not wait or be lost.
                    may_refuse = self._calls() and not is_wrapped(call)
                    if may_refuse and (hooks := outgoing.checked_out(self._run_by_git)):
                        if writer:
                            problem = (
                                f"git would have changed {listed(hooks)}, which git itself runs"
                            )
                            self.refuse(outgoing, call, f"{problem}; the user must do this step")
                        return
                    try:
                        self.commit(outgoing, call, snapshot=is_wrapped(call) and not writer)
                        return
                    except PublishError as error:
                        # The owner has just saved a file, which the next try sees as a conflict.
                        if attempt == 1 or not isinstance(error.__cause__, ChangedError):
                            raise

    def flush(self) -> None:
        """Settles what is in the copy now. A failure is told with the next result."""
        with self.lock:
            if self.copy is None or self.is_withholding:
                return
            try:
                if self._latest and self._latest.result.dry_run:
                    self.discard(changed_paths(self.copy))
                else:
                    self.publish(None)
            except (OSError, PublishError) as error:
                message = f"changes are still only in the sandbox: {error}"
                self._tell_later(Alert("not_published", None, message))

    @contextlib.contextmanager
    def staged(self, writer: Writer | None) -> Iterator[Outgoing | None]:
        """What has changed, within the disk limit. None if nothing has."""
        copy = self.copy
        assert copy is not None
        if not self._owns_all(copy, may_wait=not writer):
            yield None
            return
        paths = self._share_of(writer, self._without_discarded(copy, changed_paths(copy)))
        for reason in set(copy.unpublished.values()):
            names = listed(path[:200] for path, why in copy.unpublished.items() if why == reason)
            message = f"the change to {names} {reason}"
            self._tell_later(Alert("not_published", None, message))
        copy.unpublished.clear()
        if dropped := excess(growth(copy, paths), self._room()):
            copy.reset(dropped)
            self._stop_for_the_disk(sorted(dropped))
            paths = [path for path in paths if path not in dropped]
        if not paths:
            yield None
            return
        self._recover()
        has_writers = len(self._writers) > bool(writer) or self.has_processes()
        with Publisher(self.recorder.store).stage() as stage:
            yield Outgoing(copy, paths, stage, self.planner.guards.guard, has_writers=has_writers)

    def commit(self, outgoing: Outgoing, call: Call, *, snapshot: bool = False) -> None:
        """With `snapshot`, the history gets a point to which `restore` can come back."""
        assert self.copy is not None
        added = sum(growth(self.copy, [c.path for c in outgoing.changes + outgoing.held]).values())
        about = about_call(call.result) | ({"snapshot": new_id()} if snapshot else {})
        outgoing.publish(Publisher(self.recorder.store), about, keep=self.rules.keeps_history)
        self._added = max(0, self._added + added)
        if self.rules.root:
            self.rules.root.added_to_workspace = self._added
        self._follower.note_published({change.path for change in outgoing.everything})
        for writer in self._writers:
            writer.published.add(outgoing)
        if not self._calls():
            self._log_background(outgoing)

    def refuse(self, outgoing: Outgoing, call: Call, reason: str) -> NoReturn:
        """Half of a checkout is worse than none, so all of the changes are set aside."""
        outgoing.set_aside(outgoing.everything, call.result.call_id)
        raise PublishError(reason)

    def discard(self, paths: list[str]) -> None:
        if self.copy and paths:
            self.copy.reset(paths)
            self.refresh(self.copy)
            self.copy.show_held()

    def refresh(self, copy: PrivateCopy) -> None:
        before = set(copy.oversized)
        copy.refresh(self._find_hidden, _show_progress if copy.is_new else None)
        for path in sorted(copy.oversized - before):
            message = (
                f"{path} is too large to copy, so it is read-only. To let tools change it, with no "
                f"undo, add it to `live` under [sandbox], or pass --live"
            )
            self._tell_later(Alert("too_large_to_copy", path, message))

    def keep_disk_limit(self, copy: PrivateCopy) -> None:
        if excess(growth(copy, copy.copy.dirty), self._room()):
            self._stop_for_the_disk([])

    def tell(self, call: Call) -> None:
        """Adds the warnings that no result has carried yet."""
        if self._untold:
            with self.lock:
                call.warn(*self._untold)
                self._untold = {}

    def close(self) -> None:
        """All processes must have ended."""
        with self.lock, self._cleanup:
            self._is_closed = True
            if self.copy and self._latest:
                self.copy.copy.tracker.doubt()
                self.flush()
                self.copy.reset(self._discarded)
            self.copy = None
            # No later result can carry this. The next supervisor sets those changes aside.
            if failures := [each for each in self._untold if each.code == "not_published"]:
                with contextlib.suppress(AuditError):
                    self.recorder.background(warnings=failures)

    def _calls(self) -> list[Writer]:
        """A server counts as a background job."""
        return [writer for writer in self._writers if not writer.call.is_server]

    def _room(self) -> int:
        return self.disk - self._added - (self.rules.root.used if self.rules.root else 0)

    def _owns_all(self, copy: PrivateCopy, *, may_wait: bool) -> bool:
        """Takes back what a tool in an image has given to other users, once its call has ended."""
        root = self.rules.root
        if root and root.has_users:
            with contextlib.suppress(PermissionError):
                copy.catch_up()
            if root.has_others_files(copy.path, copy.copy.dirty):
                if may_wait and self._calls():
                    return False
                root.give_back(copy.path)
                copy.copy.tracker.doubt()
        return True

    def _recover(self) -> None:
        """Another process may have crashed since the latest call began."""
        latest = self._latest
        if latest and not latest.result.dry_run and Publisher(self.recorder.store).is_unfinished():
            witness = Call(latest.proposal, replace(latest.result, warnings=[]))
            try:
                recover(witness, self.recorder, self.planner.host.workspace)
            except (SandboxError, ConfigurationError) as error:
                raise PublishError(str(error)) from error
            self._tell_later(*witness.result.warnings)

    def _without_discarded(self, copy: PrivateCopy, paths: list[str]) -> list[str]:
        """A wrapped program's own working files stay in the copy, and go when it is closed."""
        call = self._latest
        patterns = call.proposal.arguments.get("discard", ()) if call and is_wrapped(call) else ()
        for pattern in patterns:
            found = {path for path in paths if fnmatch.fnmatchcase(path.partition("/")[0], pattern)}
            self._discarded |= found
            copy.copy.dirty -= found
        return [path for path in paths if path not in self._discarded]

    def _share_of(self, writer: Writer | None, paths: list[str]) -> list[str]:
        """A built-in changes only the paths that it names, so among calls that run side by side
        each can keep its own."""
        others = [each.call for each in self._calls() if each is not writer]
        theirs = {path for call in others if call.is_builtin for path in _named(call)}
        if not (writer and others and writer.call.is_builtin):
            return [path for path in paths if path not in theirs]
        own = _named(writer.call)
        return [path for path in paths if any(f"{each}/".startswith(f"{path}/") for each in own)]

    def _open(self) -> PrivateCopy:
        workspace, store = self.planner.host.workspace, self.recorder.store
        mounted = relative_names(workspace, self.rules.shared)
        is_read_only = self.rules.is_read_only if self.rules.moves_workspace else None
        shown = "at its own path" if is_read_only else sorted(mounted)
        settings = json.dumps([self.planner.guards.hiding_settings, shown])
        self.planner.guards.tracker.watch()
        with contextlib.ExitStack() as cleanup:
            # Other users' files may be left in an image's copy, so it goes when the root does.
            folder = self.rules.root.folder if self.rules.root else store
            slot = cleanup.enter_context(
                slots.free_slot(folder, workspace, settings, is_seen=bool(is_read_only))
            )
            held, alias = HeldFiles(store, workspace), self.planner.host.given_workspace
            copy = PrivateCopy(workspace, slot, held, mounted, is_read_only, alias)
            cleanup.callback(copy.close)
            if self.rules.root:  # The image's other users must be able to enter it.
                os.chmod(copy.path, 0o755)
            if is_read_only:
                host = self.planner.host
                link_neighbours(workspace, copy.path, [*host.read, *host.write])
            self._set_leftovers_aside(copy)
            self.refresh(copy)
            copy.show_held()
            self._cleanup, self.copy = cleanup.pop_all(), copy
        return copy

    def _set_leftovers_aside(self, copy: PrivateCopy) -> None:
        """After a crash nobody can say whether they were meant to be published."""
        if paths := [] if copy.is_new else changed_paths(copy):
            with Publisher(self.recorder.store).stage() as stage:
                left = Outgoing(copy, paths, stage, self.planner.guards.guard, has_writers=False)
                left.set_aside(left.everything, new_id())
            copy.reset(paths)
            if kept := [c.path for c in left.changes if c.new and c.new.kind != "folder"]:
                message = (
                    f"an earlier run was interrupted before it copied back {listed(kept)}; "
                    "`fumehood accept` shows what it had written"
                )
                self._tell_later(Alert("recovered", None, message))
        copy.reset([path for path, base in copy.bases.items() if base.state == "held"])

    def _find_hidden(self) -> set[str]:
        guards, workspace = self.planner.guards, self.planner.host.workspace
        # With the latest call's code, the next call of its kind finds its plan made.
        code = persistent_code(self._latest) if self._latest else ()
        guarded = self.planner.plan("write", code=code)[1]
        self.hold_rules = HoldRules(guards.guard, relative_names(workspace, guarded.trusted))
        self._run_by_git = relative_names(workspace, guarded.protected)
        return relative_names(workspace, guarded.hidden)

    def _stop_for_the_disk(self, dropped: list[str]) -> None:
        for writer in self._writers:
            writer.published.dropped += dropped
            if writer.process:
                writer.process.kill("disk")
        if not self._calls():
            message = "background jobs passed the limit on what tools may add (sandbox.disk)"
            self._tell_later(Alert("limit_reached", None, message))
            # In a thread of its own, since ending a sandbox waits for its calls, and they for us.
            if self.has_processes() and not (self._ending and self._ending.is_alive()):
                self._ending = threading.Thread(
                    target=self.end_processes, args=[message], daemon=True
                )
                self._ending.start()

    def _log_background(self, outgoing: Outgoing) -> None:
        published = Published()
        published.add(outgoing)
        effects, alerts = published.effects(), published.alerts()
        if published.held:
            message = f"a job's changes to {listed(published.held)} wait for `fumehood accept`"
            alerts.append(Alert("held_back", None, message))
        if effects:
            alerts.append(Alert("background_changes", None, _BACKGROUND))
        if alerts:
            self._tell_later(*alerts)
            with contextlib.suppress(AuditError):  # The history has it, and no call can start now.
                self.recorder.background(effects=effects[:MAX_EFFECTS], warnings=alerts)

    def _tell_later(self, *alerts: Alert) -> None:
        self._untold |= dict.fromkeys(alerts[: max(0, _MAX_UNTOLD - len(self._untold))])


def _named(call: Call) -> set[str]:
    return {place.location.relative or "" for place in call.places.values()}


def _show_progress(done: int, total: int) -> None:
    if total > _FILES_WITHOUT_PROGRESS and sys.stderr and sys.stderr.isatty():
        line = (
            f"fumehood: making a private copy: {done:,} of {total:,} files" if done < total else ""
        )
        print(f"\r\033[K{line}", end="", file=sys.stderr, flush=True)
