"""The acting half of a call: plan its sandbox, run its child, and see what that changed."""

import contextlib
import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood.audit.database import AuditError
from fumehood.executor.call import Call
from fumehood.executor.concurrency import MAX_AT_ONCE
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.envelope import own_patterns, scan
from fumehood.executor.policy.document import Session
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.recording.streams import start_of
from fumehood.executor.result import Alert
from fumehood.executor.running import git_calls
from fumehood.executor.running.background import Background
from fumehood.executor.running.call_plans import CallPlans, on_its_own
from fumehood.executor.running.databases import with_wal_files
from fumehood.executor.running.effects import Watch, Writers, files_at_the_limit
from fumehood.executor.running.explaining import announce_directory_only, explain
from fumehood.executor.running.jobs import temporary_name
from fumehood.executor.running.lasting import Lasting
from fumehood.executor.running.outcomes import result_fields
from fumehood.executor.running.pictures import convert_pictures
from fumehood.executor.running.slots import Slots
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.profile import Profile, within
from fumehood.workspace.files import Folder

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
        self.lasting = Lasting(
            self.backend, self.planner.guards.index, self.recorder, lambda: self._background.tick()
        )
        self._background = Background(
            self.planner, self.recorder, self.lasting.has_processes, self.session.effects
        )

    def close(self) -> None:
        if self.server:
            self.server.close()
        self.lasting.close()
        self._log_last_changes()
        self._background.close()
        self.backend.close()
        self.planner.guards.index.close()

    def end_lasting(self, reason: str | None = None) -> None:
        self.lasting.end(reason)
        if self.server:
            self.server.end()
        self._log_last_changes()

    def _log_last_changes(self) -> None:
        with contextlib.suppress(SandboxError, AuditError):
            if self._background.is_watching:
                self._background.settle()

    def turn(self, call: Call) -> contextlib.AbstractContextManager[None]:
        return self._slots.turn(call)

    def run(self, call: Call, before_applying: Callable[[Call, str | None], None]) -> None:
        """`before_applying` may reject a staged call, whose changes are then dropped."""
        try:
            self._check_isolation()
            if call.filesystem in ("none", "read"):
                self._read(call)
            else:
                with self._background.writing(call):
                    self._write(call, before_applying)
        except SandboxError as error:
            call.update(status="sandbox_error", error=str(error), effects=[])
        self._background.tell(call)
        if self.session.scan and (
            patterns := scan(call.result._reply().tool_text(), self._scanned)
        ):
            message = f"the result holds text that reads like instructions ({', '.join(patterns)})"
            call.warn(Alert("instruction_like_text", None, message))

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

    def require_lasting(self) -> None:
        if not self.backend.can_last:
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

    def _read(self, call: Call) -> None:
        job, profile, guarded = self.plans.plan(call)
        named = [place.location.real for place in call.places.values()]
        if (
            self.backend.can_mount
            and call.filesystem == "read"
            and not (call.is_builtin or call.is_served or profile.lasting)
        ):
            # Nothing has run if this fails. Not every bubblewrap or file system takes an overlay.
            with (
                contextlib.suppress(SandboxError),
                with_wal_files(profile, [*named, *guarded.databases]) as view,
            ):
                if view:
                    self._execute(call, job, view)
                    return
        self._execute(call, job, profile)

    def _write(self, call: Call, before_applying: Callable[[Call, str | None], None]) -> None:
        guards, store = self.planner.guards, self.recorder.store
        call.update(effects=None)  # Unknown, until they have been seen.
        # Nothing writes to a workspace that a crash left half changed. A dry run leaves it be.
        if os.path.isdir(store) and not call.result.dry_run:
            from fumehood.executor.running.undo import recover

            recover(call, self.recorder, self.planner.host.workspace)
        job, profile, guarded = self.plans.plan(call)
        is_reviewed = call.mode == "review" and call.origin == "model"
        must_stage = call.result.dry_run or self.keep_undo or is_reviewed
        outcome = None
        wants_stage = must_stage or git_calls.may_stop_halfway(job, profile)
        apart = on_its_own(call, job, profile) if wants_stage else None
        if apart and (must_stage or not self._staging_problem()):
            from fumehood.executor.running.staging import StagedCall

            staged = StagedCall(call, store, self.backend.can_mount, guards.trusted_now)
            # Unless the host asked for a stage, the call may go on without. Nothing has run.
            with contextlib.suppress(*[] if must_stage else [SandboxError]):
                outcome = staged.run(
                    apart[1],
                    lambda view: self._execute(call, apart[0], view),
                    functools.partial(before_applying, call),
                    is_reviewed=is_reviewed,
                    keep_undo=self.keep_undo,
                    is_half_done=functools.partial(git_calls.was_stopped, job),
                )
        if outcome is None and self.session.effects:
            # What a server changes meanwhile counts as a background job's changes do.
            writing = contextlib.nullcontext() if call.is_server else self._writers.writing(call)
            with writing, Watch(profile, guards.index) as watch:
                outcome = self._execute(call, job, profile)
                watch.report(call)
        outcome = outcome or self._execute(call, job, profile)
        held = self.backend.enforcement.level == "kernel" and not outcome.unguarded
        call.warn(*guards.alerts(guarded, profile.write, guarded.protected if held else []))
        call.warn(*files_at_the_limit(call.result, profile))
        if self.plans.cache and profile.cache:
            call.warn(*self.plans.cache.keep_within_limit())

    def _execute(self, call: Call, job: Job, profile: Profile) -> Outcome:
        try:
            outcome = self._start_and_wait(call, job, profile)
            if call.is_rejected:
                return outcome
            call.update(**result_fields(job, outcome, profile, self.redactor))
            convert_pictures(call, self.plans)
            explain(call, job, profile, outcome, self.backend.scratch, self.planner.environment)
            if outcome.copies:
                from fumehood.executor.running.git_configs import keep_settings

                keep_settings(call, profile, outcome.copies)
            if call.exact_output is not None and not outcome.unguarded:
                streams = {"stdout": outcome.stdout, "stderr": outcome.stderr}
                call.exact_output = {name: start_of(each, None) for name, each in streams.items()}
            return outcome
        finally:
            if call.is_builtin and call.filesystem == "write" and call.result.status != "executed":
                _remove_temporary_files(call, profile)

    def _start_and_wait(self, call: Call, job: Job, profile: Profile) -> Outcome:
        if self.server and call.is_served:
            return self.server.call(call, profile)
        if not profile.lasting:
            with self.backend.start(profile, job) as process:
                call.on_start(process)
                return process.wait()
        self.planner.guards.index.watch_always()
        return self.lasting.run(call, job, profile, lambda: self.plans.profile_now(call, job))

    def _check_isolation(self) -> None:
        if self.backend.enforcement.level == "kernel":
            return
        if self.session.require_kernel:
            raise SandboxError(
                "the policy sets require_kernel and the mode is directory-only; "
                "on Windows, WSL2 gives the Linux sandbox"
            )
        announce_directory_only()


def _remove_temporary_files(call: Call, profile: Profile) -> None:
    """A built-in that was killed could not."""
    workspace = profile.workspace
    root = profile.overlay[0] if profile.overlay else profile.stand_ins.get(workspace, workspace)
    for place in call.places.values():
        with contextlib.suppress(OSError), Folder(root, place.location.relative or "") as folder:
            os.unlink(folder.at(temporary_name(call)), dir_fd=folder.descriptor)
