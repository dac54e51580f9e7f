"""The acting half of a call. Every call takes the four steps in `Runner._run_in`."""

import contextlib
import functools
import math
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from fumehood.executor.call import Call, Place
from fumehood.executor.changes.background import Background
from fumehood.executor.changes.copy_rules import CopyRules
from fumehood.executor.changes.databases import databases_to_open, with_wal_files
from fumehood.executor.changes.effects import Writers, files_at_the_limit
from fumehood.executor.changes.views import Live, Review, View
from fumehood.executor.common.concurrency import MAX_AT_ONCE
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.envelope import own_patterns, scan
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.planning.jobs import temporary_name
from fumehood.executor.policy.document import Session
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.recording.streams import start_of
from fumehood.executor.result import Alert
from fumehood.executor.running.explaining import (
    announce_directory_only,
    announce_landlock,
    as_if_in_place,
    explain,
)
from fumehood.executor.running.outcomes import result_fields
from fumehood.executor.running.pictures import convert_pictures
from fumehood.executor.running.sandboxes import Sandboxes
from fumehood.executor.running.slots import Slots
from fumehood.profiles.copies import moved
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.profile import Profile
from fumehood.workspace.paths.files import Folder

if TYPE_CHECKING:
    from fumehood.executor.changes.synchronizer import Synchronizer
    from fumehood.executor.wrapping.wrapped import WrappedServer

_NOT_PERSISTENT = "pass --no-persistent, or set persistent = false under [session]"


@dataclass(eq=False, repr=False)
class Runner:
    """Runs admitted calls, and leaves on each how it ended."""

    plans: CallPlans
    recorder: Recorder
    redactor: Redactor
    session: Session
    copies: CopyRules
    # How many bytes tools may add to the workspace.
    disk: int
    server: "WrappedServer | None" = None
    _slots: Slots = field(default_factory=lambda: Slots(MAX_AT_ONCE))
    _writers: Writers = field(default_factory=Writers)

    def __post_init__(self) -> None:
        self.backend, self.planner = self.plans.backend, self.plans.planner
        self._scanned = own_patterns(self.session.scan_patterns)
        self.sandboxes = Sandboxes(self.plans, self.recorder, lambda: self._background.tick())
        self._background = Background(
            self.planner,
            self.recorder,
            self.copies,
            self.sandboxes.has_processes,
            self.session.effects,
        )
        self._synchronizer: Synchronizer | None = None
        self._lock = threading.Lock()

    def run(self, call: Call, review: Review) -> None:
        try:
            self._check_isolation()
            if call.filesystem in ("none", "read"):
                self._run_in(self._reading_view(call), call)
            else:
                with self._background.writing(call):
                    self._prepare_to_write(call)
                    view = self._writing_view(call, review)
                    self._warn_of_changes(call, view, self._run_in(view, call))
        except SandboxError as error:
            call.update(status="sandbox_error", error=str(error), effects=[])
        self._background.tell(call)
        if self._synchronizer:
            self._synchronizer.tell(call)
        if self.session.scan:
            self._scan(call)

    def _run_in(self, view: View, call: Call) -> Outcome:
        with view:
            job, profile = view.refresh()
            outcome = self._start_and_wait(call, job, profile, view)
            self._read_outcome(call, job, profile, outcome, view)
            view.publish(outcome)
        return outcome

    def _reading_view(self, call: Call) -> View:
        # While a review or a dry run is going on, the copy holds changes that may never be made.
        is_busy = self._synchronizer and self._synchronizer.is_withholding and not call.persistent
        if is_busy or not self.copies.uses_copy(call):
            return View(call, self.plans)
        from fumehood.executor.changes.on_copy import ReadingCopy

        return ReadingCopy(call, self.plans, self._copy_synchronizer())

    def _writing_view(self, call: Call, review: Review) -> View:
        if not self.copies.uses_copy(call):
            store = self.recorder.store if self.copies.is_default else None
            return Live(call, self.plans, self._writers, store, lists=self.session.effects)
        from fumehood.executor.changes.on_copy import OnCopy

        return OnCopy(call, self.plans, self._copy_synchronizer(), self._writers, review)

    def _copy_synchronizer(self) -> "Synchronizer":
        from fumehood.executor.changes.synchronizer import Synchronizer

        with self._lock:
            if self._synchronizer is None:
                parts = self.planner, self.recorder, self.copies, self.disk
                processes = self.sandboxes.has_processes, self.sandboxes.end
                self._synchronizer = Synchronizer(*parts, *processes)
            return self._synchronizer

    def terminal_workspace(self) -> str:
        if self.plans.root:
            return self.plans.root.workdir
        if self.copies.moves_the_terminal:
            from fumehood.workspace.publishing.transaction import PublishError

            # If the copy cannot be made, the next call says why.
            with contextlib.suppress(OSError, PublishError, SandboxError):
                sync = self._copy_synchronizer()
                return (sync.copy or sync.prepare(None)).path
        return self.planner.host.workspace

    def look(self, path: str) -> Place:
        """What the checks need to know about a path. No guard applies to a tool's own file."""
        copy = self._synchronizer and self._synchronizer.copy
        path = self.on_the_host(path)
        if copy and self.copies.moves_workspace:  # The model knows the paths that tools print.
            path = moved(path, copy.path, self.planner.host.workspace)
        place = self.planner.guards.look(path)
        location = place.location
        if location.relative is None or self.planner.host.is_protected(location.real):
            return place
        is_own = (
            copy.is_tools_file(location.relative)
            if copy
            else self.copies.is_held(location.relative)
        )
        if is_own and not (copy and copy.has_owners_edit(location.relative)):
            return Place(location._replace(kind="file"))
        is_new = location.kind == "absent" and self.copies.is_default
        if is_new and place.hidden and self.planner.guards.is_hidden_by_default(location.real):
            return place._replace(hidden=False)
        return place

    def on_the_host(self, path: str) -> str:
        """A path in the workspace, as the host names it, if it is given as a tool sees it."""
        root = self.plans.root
        return moved(path, root.workdir, self.planner.host.workspace) if root else path

    def _start_and_wait(self, call: Call, job: Job, profile: Profile, view: View) -> Outcome:
        if self.server and call.is_served:
            return self.server.call(call, profile)
        if databases := databases_to_open(call, profile, view):
            with with_wal_files(profile, databases) as folder, contextlib.suppress(SandboxError):
                # Not every machine can mount this. Nothing has run then, and the call goes without.
                return self.sandboxes.run(
                    call, job, replace(profile, additions=folder), view.started
                )
        outcome = None
        try:
            outcome = self.sandboxes.run(call, job, profile, view.started)
            return outcome
        finally:
            has_failed = outcome is None or outcome.exit_code != 0
            if has_failed and call.is_builtin and call.filesystem == "write":
                _remove_temporary_files(call, view.path)

    def _read_outcome(
        self, call: Call, job: Job, profile: Profile, outcome: Outcome, view: View
    ) -> None:
        if call.is_rejected:
            return
        if call.is_interactive:  # Its own timeout was only a time to wait.
            job = replace(job, seconds=math.inf)
        call.update(**result_fields(job, outcome, profile, self.redactor))
        convert_pictures(call, self.plans)
        guarded = replace(view.plan.profile if profile.origin else profile, hidden=view.hidden)
        if profile.origin:
            outcome = as_if_in_place(call, job, outcome, profile.workspace, profile.origin)
        explain(call, job, guarded, outcome, self.backend.scratch, self.planner.environment)
        if outcome.copies:
            from fumehood.executor.changes.git_configs import keep_settings

            keep_settings(call, profile, outcome.copies)
        if call.exact_output is not None and not outcome.unguarded:
            streams = {"stdout": outcome.stdout, "stderr": outcome.stderr}
            call.exact_output = {name: start_of(each, None) for name, each in streams.items()}

    def _prepare_to_write(self, call: Call) -> None:
        call.update(effects=None)  # The effects are unknown until the view has listed them.
        # Nothing writes to a workspace that a crash left half changed. A dry run leaves it be.
        if os.path.isdir(self.recorder.store) and not call.result.dry_run:
            from fumehood.executor.changes.recovery import recover

            recover(call, self.recorder, self.planner.host.workspace)

    def _warn_of_changes(self, call: Call, view: View, outcome: Outcome) -> None:
        _, profile, guarded = view.plan
        were_enforced = self.backend.enforcement.level == "kernel" and not outcome.unguarded
        enforced = guarded.protected if were_enforced else []
        call.warn(*self.planner.guards.alerts(guarded, view.live, enforced))
        call.warn(*files_at_the_limit(call.result, profile))
        if self.plans.cache and profile.cache:
            call.warn(*self.plans.cache.keep_within_limit())
        if not (self.session.effects or call.result.dry_run or call.is_reviewed):
            call.update(effects=None)

    def _scan(self, call: Call) -> None:
        if patterns := scan(call.result._reply().tool_text(), self._scanned):
            message = f"the result holds text that reads like instructions ({', '.join(patterns)})"
            call.warn(Alert("instruction_like_text", None, message))

    def turn(self, call: Call) -> contextlib.AbstractContextManager[None]:
        return self._slots.turn(call)

    def end_persistent(self, reason: str | None = None) -> None:
        self.sandboxes.end(reason)
        if self.server:
            self.server.end()
        self.flush()

    def prepare_root(self, point: str) -> Callable[[str], None] | None:
        """Ends the processes, and gives what takes the root to that point, under a call's id.

        None unless the point is a snapshot or the latest restore.
        """
        root = self.plans.root
        state = root.state_at(point) if root else None
        if root is None or state is None:
            return None
        end = functools.partial(self.sandboxes.end_all, "the host restored a snapshot")
        end()
        self.flush()
        return lambda call_id: root.restore(state, call_id, end)

    def flush(self) -> None:
        """Publishes and logs what background jobs have changed so far."""
        self._background.flush()
        if self._synchronizer:
            self._synchronizer.flush()

    def close(self) -> None:
        if self.server:
            self.server.close()
        self.sandboxes.close()
        self._background.flush()
        self.backend.close()
        if self._synchronizer:
            self._synchronizer.close()
        self.planner.guards.tracker.close()

    def require_staging(self) -> None:
        if self.server:
            raise ConfigurationError(
                "a wrapped server keeps running between calls, so its changes cannot be held back "
                "for a dry run or a review; use confirm mode"
            )
        self.copies.require_whole_cover()

    def require_persistence(self) -> None:
        if not self.backend.has_persistence:
            raise ConfigurationError(
                "a persistent sandbox needs the Linux or macOS sandbox, and directory-only mode "
                f"has neither; {_NOT_PERSISTENT}"
            )

    def _check_isolation(self) -> None:
        if self.backend.second_choice_because:
            announce_landlock()
        if self.backend.enforcement.level == "kernel":
            return
        if self.session.require_kernel:
            raise SandboxError(
                "the policy sets require_kernel and the mode is directory-only; "
                "on Windows, WSL2 gives the Linux sandbox"
            )
        announce_directory_only()


def _remove_temporary_files(call: Call, root: str) -> None:
    """A built-in that was killed could not remove the file that it was writing."""
    for place in call.places.values():
        with contextlib.suppress(OSError), Folder(root, place.location.relative or "") as folder:
            os.unlink(folder.at(temporary_name(call)), dir_fd=folder.descriptor)
