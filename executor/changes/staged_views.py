"""Views whose writes land beside the workspace: for a dry run, a review or an undo."""

import os
from abc import abstractmethod
from dataclasses import replace
from typing import NamedTuple

from fumehood.executor.call import Call
from fumehood.executor.changes.effects import effects_of, relative_names, set_effects
from fumehood.executor.changes.review import describe, for_review
from fumehood.executor.changes.views import Review, View
from fumehood.executor.common.concurrency import uninterrupted
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.call_plans import Plan
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.profile import Profile, cache_layers
from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.stages import Copy, Overlay, Stage, StagingError
from fumehood.workspace.publishing.transaction import UnfinishedError
from fumehood.workspace.tracking.snapshot import Snapshot, snapshot, snapshot_files


class Staging(NamedTuple):
    """What a staged view needs of its runner."""

    backend: Backend
    guards: GuardFinder
    # The publisher's folder.
    store: str
    review: Review
    keep_undo: bool


class _Staged(View):
    """A dry run discards its changes. Any other call publishes all of them, or none."""

    def __init__(self, call: Call, plan: Plan, staging: Staging) -> None:
        super().__init__(call, plan)
        self._staging, self._publisher = staging, Publisher(staging.store, call.cancel)

    @property
    def path(self) -> str:
        return self._stage.path

    @abstractmethod
    def _make_stage(self, profile: Profile, before: Snapshot, folder: str) -> tuple[Stage, Profile]:
        """The stage, and the profile that shows it as the workspace."""

    def refresh(self) -> tuple[Job, Profile]:
        # Other writable paths lie inside the workspace, or staging would have been refused.
        profile = replace(self._profile, write=self._profile.write[:1])
        try:
            folder = self.enter_context(self._publisher.scratch())
            self._stage, profile = self._make_stage(profile, _writable_files(profile), folder)
        except (OSError, StagingError) as error:
            raise SandboxError(f"the call could not be staged: {error}") from error
        return self._job, profile

    def publish(self, outcome: Outcome) -> None:
        call, stage, guards = self._call, self._stage, self._staging.guards
        try:
            changes = stage.changes()
            if call.result.dry_run:
                describe(call, stage, changes, changes, guards)
                return
            if git_calls.was_stopped(self._job, outcome):
                raise StagingError("git had to change a guarded file too; see the denials")
            reason = None
            if call.is_reviewed:
                changes, shown = for_review(stage, changes, self._profile, guards)
                reason = describe(call, stage, changes, shown, guards)
            try:
                self._staging.review(call, reason)
            finally:
                call.update(effects=[])  # This is what the log says if the call ends here.
            if not call.is_rejected:
                uninterrupted(lambda: self._apply(changes), call.cancel)
        except UnfinishedError as error:
            call.update(status="failed", value=None, error=str(error), effects=None)
        except (OSError, StagingError) as error:
            message = f"nothing was applied: {error}"
            call.update(status="failed", value=None, error=message, effects=[])

    def _apply(self, changes: list[Change]) -> None:
        if changes:
            call_id, keep = self._call.result.call_id, self._staging.keep_undo
            self._publisher.publish(call_id, self._stage, changes, keep=keep)
        self._stage.carry_over_times()
        set_effects(self._call, effects_of(changes))


class OnOverlay(_Staged):
    """Quick to make, but not every backend, kernel or file system can mount it."""

    def _make_stage(self, profile: Profile, before: Snapshot, folder: str) -> tuple[Stage, Profile]:
        stage = Overlay(profile.workspace, before, folder)
        for layer in cache_layers(stage.work) if profile.cache else ():
            os.mkdir(layer, 0o700)
        return stage, replace(profile, overlay=(stage.path, stage.work))


class OnCopy(_Staged):
    def _make_stage(self, profile: Profile, before: Snapshot, folder: str) -> tuple[Stage, Profile]:
        hidden = relative_names(profile.workspace, [entry.path for entry in profile.hidden])
        stage = Copy(profile.workspace, before, folder, hidden)
        return stage, self._staging.backend.on_copy(replace(profile, cache=None), stage.path)


def _writable_files(profile: Profile) -> Snapshot:
    """All of the workspace that a child with this profile could change."""
    root = profile.workspace
    if not profile.write:
        return snapshot_files(root, relative_names(root, [e.path for e in profile.write_files]))
    return snapshot(root, relative_names(root, [entry.path for entry in profile.hidden]))
