"""The acting half of a call. Every call takes the four steps in `Runner._run_in`."""

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood.executor.call import Call
from fumehood.executor.changes.background import Background
from fumehood.executor.changes.databases import closed_databases
from fumehood.executor.changes.effects import Writers, files_at_the_limit
from fumehood.executor.changes.views import Live, Review, View, WithWalFiles
from fumehood.executor.common.concurrency import MAX_AT_ONCE
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.envelope import own_patterns, scan
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.call_plans import CallPlans, Plan
from fumehood.executor.planning.jobs import temporary_name
from fumehood.executor.policy.document import Session
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.recording.streams import start_of
from fumehood.executor.result import Alert
from fumehood.executor.running.explaining import announce_directory_only, explain
from fumehood.executor.running.outcomes import result_fields
from fumehood.executor.running.pictures import convert_pictures
from fumehood.executor.running.sandboxes import Sandboxes
from fumehood.executor.running.slots import Slots
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.profile import Profile, within
from fumehood.workspace.paths.files import Folder

if TYPE_CHECKING:
    from fumehood.executor.wrapping.wrapped import WrappedServer

_NOT_PERSISTENT = "pass --no-persistent, or set persistent = false under [session]"


@dataclass(eq=False, repr=False)
class Runner:
    """Runs admitted calls, and leaves on each how it ended."""

    plans: CallPlans
    recorder: Recorder
    redactor: Redactor
    session: Session
    keep_undo: bool
    server: "WrappedServer | None" = None
    _slots: Slots = field(default_factory=lambda: Slots(MAX_AT_ONCE))
    _writers: Writers = field(default_factory=Writers)

    def __post_init__(self) -> None:
        self.backend, self.planner = self.plans.backend, self.plans.planner
        self._scanned = own_patterns(self.session.scan_patterns)
        self.sandboxes = Sandboxes(self.plans, self.recorder, lambda: self._background.tick())
        self._background = Background(
            self.planner, self.recorder, self.sandboxes.has_processes, self.session.effects
        )

    def run(self, call: Call, review: Review) -> None:
        try:
            self._check_isolation()
            if call.filesystem in ("none", "read"):
                plan = self.plans.plan(call)
                self._run_in([*self._reading_views(call, plan)], call)
            else:
                with self._background.writing(call):
                    self._prepare_to_write(call)
                    plan = self.plans.plan(call)
                    outcome = self._run_in([*self._writing_views(call, plan, review)], call)
                    self._warn_of_changes(call, plan, outcome)
        except SandboxError as error:
            call.update(status="sandbox_error", error=str(error), effects=[])
        self._background.tell(call)
        if self.session.scan:
            self._scan(call)

    def _run_in(self, views: list[View], call: Call) -> Outcome:
        """Runs the call in the first of these views in which it starts. None has more access."""
        for view in views:
            with view:
                try:
                    job, profile = view.refresh()
                    outcome = self._start_and_wait(call, job, profile, view.path)
                except SandboxError:  # Nothing has run, so the next view is safe to try.
                    if view is views[-1]:
                        raise
                    continue
                self._read_outcome(call, job, profile, outcome)
                view.publish(outcome)
                break
        return outcome

    def _reading_views(self, call: Call, plan: Plan) -> Iterator[View]:
        is_own_sandbox = not (call.is_served or plan.profile.persistent)
        if call.filesystem == "read" and is_own_sandbox and not call.is_builtin:
            named = [place.location.real for place in call.places.values()]
            paths = [*named, *plan.guarded.databases]
            if databases := closed_databases(plan.profile.workspace, paths):
                yield WithWalFiles(call, plan, databases)
        yield View(call, plan)

    def _writing_views(self, call: Call, plan: Plan, review: Review) -> Iterator[View]:
        must_stage = call.result.dry_run or self.keep_undo or call.is_reviewed
        staged_plan = plan if must_stage else self._plan_to_stage_git(call, plan)
        if staged_plan:
            from fumehood.executor.changes.staged_views import OnCopy, OnOverlay, Staging

            parts = self.backend, self.planner.guards, self.recorder.store, review, self.keep_undo
            if plan.profile.write:  # A tool that only appends needs a copy of its files alone.
                yield OnOverlay(call, staged_plan, Staging(*parts))
            yield OnCopy(call, staged_plan, Staging(*parts))
        if must_stage:
            return
        if self.session.effects:
            yield Live(call, plan, self.planner.guards, self._writers)
        else:
            yield View(call, plan)

    def _plan_to_stage_git(self, call: Call, plan: Plan) -> Plan | None:
        """Git that may meet a guard is staged, so that it changes all of its files or none."""
        job, profile, guarded = plan
        if call.is_server or not git_calls.may_stop_halfway(job, profile):
            return None
        if self._staging_problem() or (profile.persistent and call.origin == "host"):
            return None
        if not profile.persistent:
            return plan
        apart = git_calls.apart_from_the_shell(job, profile, call.state)
        return Plan(*apart, guarded) if apart else None

    def _start_and_wait(self, call: Call, job: Job, profile: Profile, folder: str) -> Outcome:
        """`folder` is where the call's writes land."""
        if self.server and call.is_served:
            return self.server.call(call, profile)
        outcome = None
        try:
            outcome = self.sandboxes.run(call, job, profile)
            return outcome
        finally:
            has_failed = outcome is None or outcome.exit_code != 0
            if has_failed and call.is_builtin and call.filesystem == "write":
                _remove_temporary_files(call, folder)

    def _read_outcome(self, call: Call, job: Job, profile: Profile, outcome: Outcome) -> None:
        if call.is_rejected:
            return
        call.update(**result_fields(job, outcome, profile, self.redactor))
        convert_pictures(call, self.plans)
        explain(call, job, profile, outcome, self.backend.scratch, self.planner.environment)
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
            from fumehood.executor.changes.undo import recover

            recover(call, self.recorder, self.planner.host.workspace)

    def _warn_of_changes(self, call: Call, plan: Plan, outcome: Outcome) -> None:
        _, profile, guarded = plan
        were_enforced = self.backend.enforcement.level == "kernel" and not outcome.unguarded
        enforced = guarded.protected if were_enforced else []
        call.warn(*self.planner.guards.alerts(guarded, profile.write, enforced))
        call.warn(*files_at_the_limit(call.result, profile))
        if self.plans.cache and profile.cache:
            call.warn(*self.plans.cache.keep_within_limit())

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
        self._background.flush()

    def close(self) -> None:
        if self.server:
            self.server.close()
        self.sandboxes.close()
        self._background.flush()
        self.backend.close()
        self.planner.guards.tracker.close()

    def require_staging(self) -> None:
        if self.server:
            raise ConfigurationError(
                "a wrapped server runs on between calls, so its changes cannot be held back for a "
                "dry run, a review or an undo; use confirm mode"
            )
        if self.session.persistent:
            raise ConfigurationError(
                "a dry run, a review or an undo gives each call a view of its own, which a "
                f"persistent sandbox and its background jobs cannot share; {_NOT_PERSISTENT}"
            )
        if problem := self._staging_problem():
            raise ConfigurationError(problem)

    def require_persistence(self) -> None:
        if not self.backend.has_persistence:
            raise ConfigurationError(
                "a persistent sandbox needs the Linux sandbox: elsewhere its guards cannot be kept "
                f"up, and its processes cannot all be found and ended; {_NOT_PERSISTENT}"
            )

    def _staging_problem(self) -> str | None:
        host, what = self.planner.host, "a dry run, a review or an undo"
        if self.backend.enforcement.level != "kernel":
            return (
                f"directory-only mode cannot promise {what}, because a tool can write anywhere; "
                "use a sandbox, or work on a copy"
            )
        for path in host.write:
            if not within(path, host.workspace) or host.workspace not in host.writable:
                return (
                    f"{what} covers the workspace alone, and as a whole, but {path} is writable "
                    "apart from it; remove that write path"
                )
        return None

    def _check_isolation(self) -> None:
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
