"""The view of a call that works in the private copy."""

import copy as shallow
import os
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.changes import held_files
from fumehood.executor.changes.effects import Baseline, Writers, set_effects
from fumehood.executor.changes.moving import in_moved_copy
from fumehood.executor.changes.published import about_call, listed
from fumehood.executor.changes.review import describe, unreadable_code
from fumehood.executor.changes.synchronizer import Synchronizer, Writer
from fumehood.executor.changes.views import Review, View
from fumehood.executor.common.concurrency import turn, uninterrupted
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.policy.sizes import format_size
from fumehood.executor.result import Alert
from fumehood.language import N_
from fumehood.profiles import copies
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.process import KILLED, Process
from fumehood.profiles.profile import Profile
from fumehood.workspace.paths.patterns import is_at_or_in
from fumehood.workspace.publishing.transaction import PublishError, UnfinishedError
from fumehood.workspace.views.edits import changed_paths
from fumehood.workspace.views.outgoing import Outgoing
from fumehood.workspace.views.private_copy import PrivateCopy

# A copied file has another inode and change time than git's index has noted. Without these
# settings, git would read every file again, and `git gc` would prune worktrees that it cannot see.
_GIT_SETTINGS = (
    "[core]\ncheckStat = minimal\ntrustctime = false\n[gc]\nworktreePruneExpire = never\n"
)
_STOPPED = "git had to change a read-only file too; see the denials"


class ReadingCopy(View):
    """For a call that only reads, and must see what writing calls see."""

    def __init__(self, call: Call, plans: CallPlans, synchronizer: Synchronizer) -> None:
        super().__init__(call, plans)
        self._sync = synchronizer
        self._writer: Writer | None = None

    def refresh(self) -> tuple[Job, Profile]:
        try:
            with self._sync.lock:
                self._copy = self._sync.prepare(self._writer)
                self.path = self._copy.path
                if self._sync.rules.moves_workspace:
                    self._move_the_shell()
                return self._in_copy(*super().refresh(), self._copy)
        except (OSError, PublishError) as error:
            raise SandboxError(
                f"the private copy of the workspace could not be made: {error}; to work without "
                'one, and with no undo, set live = ["."] under [sandbox]'
            ) from error

    def started(self, process: Process) -> None:
        if self._writer:
            self._writer.process = process
        if self._writer or self._call.persistent or self._call.is_server:
            self._sync.watch()

    def _move_the_shell(self) -> None:
        """A `cd` to the workspace's own path succeeds, and nothing would work there."""
        state, workspace = self._call.state, self._plans.planner.host.workspace
        if state.folder:
            self._call.state = state._replace(
                folder=copies.moved(state.folder, workspace, self.path)
            )

    def _in_copy(self, job: Job, profile: Profile, copy: PrivateCopy) -> tuple[Job, Profile]:
        workspace = profile.workspace
        own = {os.path.join(workspace, path) for path in copy.hidden if copy.is_tools_file(path)}
        hidden = tuple(entry for entry in profile.hidden if entry.path not in own)
        home = dict(profile.home_files)
        home |= self._plans.planner.home.files([entry.path for entry in hidden])
        home[".config/git/config"] += _GIT_SETTINGS
        # A cache outlasts the call, so it would take changes that the workspace does not.
        cache = None if self._writer and self._writer.withholds else profile.cache
        profile = replace(profile, hidden=hidden, home_files=home, cache=cache)
        shared = [os.path.join(workspace, path) for path in copy.mounted]
        self.hidden = hidden
        if not self._sync.rules.moves_workspace:
            return job, copies.mounted_in_place(profile, copy.path, shared)
        if shared:
            raise SandboxError(
                f"{shared[0]} is too large for the private copy, and this backend has no mounts to "
                "show it there; hide it, or move it out of the workspace and grant it with --read"
            )
        return in_moved_copy(self._call, job, profile, copy.path, self._plans.planner.host)


class OnCopy(ReadingCopy):
    """A dry run discards its changes, and a review asks first. Any other call publishes them."""

    def __init__(
        self, call: Call, plans: CallPlans, sync: Synchronizer, writers: Writers, review: Review
    ) -> None:
        super().__init__(call, plans, sync)
        self._writers, self._review = writers, review
        self._writer: Writer = Writer(call)
        self._baseline: Baseline | None = None

    def refresh(self) -> tuple[Job, Profile]:
        call, sync = self._call, self._sync
        takes_turns = (call.result.dry_run or call.mode == "review") and not call.is_server
        if takes_turns and not self.enter_context(turn(sync.one_at_a_time, call.cancel)):
            raise SandboxError("the host cancelled the call before it began")
        self.callback(self._leave)
        job, profile = super().refresh()
        if not (call.is_server or call.is_builtin):
            self.enter_context(self._writers.writing(call))
        self.live = tuple(path for path in profile.write if path in sync.rules.live_places)
        if self.live:
            hosts = self.plan.profile if profile.origin else profile
            live = replace(hosts, write=self.live, write_files=())
            self._baseline = Baseline(live, self._plans.planner.guards)
        return job, profile

    def publish(self, outcome: Outcome) -> None:
        call = self._call
        self._copy.copy.tracker.note_open_files(outcome.open_files)
        try:
            if self._writer.withholds:
                self._publish_if_approved(outcome)
            else:
                uninterrupted(lambda: self._publish_now(outcome), call.cancel)
                self._ask_about_held_files()
        except UnfinishedError as error:
            call.update(status="failed", value=None, error=str(error), effects=None)
        except (OSError, PublishError) as error:
            call.update(status="failed", value=None, error=f"nothing was applied: {error}")
            set_effects(call, self._writer.published.effects())
            if self._copy.copy.dirty and not self._writer.withholds:
                message = (
                    "the changes are still in the sandbox, and fumehood will try again to copy "
                    "them back"
                )
                call.warn(Alert("not_published", None, message))
        self._report_the_disk_limit(outcome)

    def _leave(self) -> None:
        with self._sync.lock:
            try:
                # However the call has ended, the next must not publish what it left unapproved.
                if self._writer.withholds and self._sync.copy and hasattr(self, "_copy"):
                    self._sync.discard(changed_paths(self._copy))
            finally:
                self._sync.leave(self._writer)

    def _publish_now(self, outcome: Outcome) -> None:
        with self._sync.lock:
            if self._was_stopped(outcome):
                with self._sync.staged(self._writer) as outgoing:
                    if outgoing:
                        self._sync.refuse(outgoing, self._call, _STOPPED)
            self._sync.publish(self._writer)
        self._report()  # Before a signal can end the call, so that the log has the effects.

    def _was_stopped(self, outcome: Outcome) -> bool:
        return bool(self._copy.mounted) and git_calls.was_stopped(self.plan.job, outcome)

    def _publish_if_approved(self, outcome: Outcome) -> None:
        call, sync = self._call, self._sync
        with sync.lock:
            outgoing = self.enter_context(sync.staged(self._writer))
            if outgoing is None:
                call.update(effects=[], diff="")
                return
            outgoing.judge(sync.hold_rules)
            if not call.result.dry_run:
                if self._was_stopped(outcome):
                    raise PublishError(_STOPPED)
                unread = unreadable_code(outgoing)
                outgoing.changes = [each for each in outgoing.changes if each.path not in unread]
                outgoing.held = [each for each in outgoing.held if each.path not in unread]
            reason = describe(call, outgoing, self.plan.profile)
        if call.result.dry_run:
            return
        try:
            self._review(call, reason)
        finally:
            call.update(effects=[])  # This is what the log says if the call ends here.
        if not call.is_rejected:
            uninterrupted(lambda: self._commit(outgoing), call.cancel)

    def _commit(self, outgoing: Outgoing) -> None:
        with self._sync.lock:
            outgoing.let_through()
            if outgoing.conflicts:  # A person has approved all of the changes, and not a part.
                paths = listed(change.path for change in outgoing.conflicts)
                raise PublishError(f"{paths} changed in the workspace while the call ran")
            self._sync.commit(outgoing, self._call)
        self._report()

    def _report(self) -> None:
        call, published = self._call, self._writer.published
        in_place = self._baseline.effects() if self._baseline else []
        in_place = [each for each in in_place if each.path not in published.changes]
        if self._plans.planner.guards.outside_trackers and not all(
            os.path.isabs(each.path) for each in in_place
        ):
            self._copy.owner.tracker.doubt()  # A write through a hard link raises no notice.
        set_effects(call, [*published.effects(), *in_place])
        call.update(held=[path for path in published.held if path in self._copy.held_names])
        call.warn(*published.alerts())
        self._fail_if_lost(published.conflicts)

    def _fail_if_lost(self, conflicts: list[str]) -> None:
        """A command line's status is its exit code. Any other tool's says that its work is done."""
        call = self._call
        if call.tool is None or call.tool.runs_model_code or call.is_served:
            return
        if call.is_builtin:  # Other conflicts are those of calls that ran beside it.
            named = [place.location.relative or "" for place in call.places.values()]
            conflicts = [path for path in conflicts if is_at_or_in(path, named)]
        if conflicts and call.result.status == "executed":
            error = (
                f"the change to {listed(conflicts)} was not applied, because the workspace's "
                "version changed meanwhile, or is open for writing; read the file again, and then "
                "repeat the change"
            )
            call.update(status="failed", value=None, error=error)

    def _ask_about_held_files(self) -> None:
        """A no leaves the call as it is, and the files waiting."""
        call, sync = self._call, self._sync
        if not call.result.held or call.cancel.is_set() or call.origin == "host":
            return
        names = {self._copy.held_names.get(path) for path in call.result.held}
        waiting = [each for each in self._copy.held.all() if each.name in names]
        store = held_files.HeldChanges(sync.recorder.store, sync.planner.guards)
        question = shallow.copy(call)
        question.notes = {}
        question.asks_about = "held_files"
        question.update(effects=store.effects(waiting), diff=store.diff(waiting))
        files = listed(call.result.held)
        reason = N_("your programs would run or obey {files}", files=files)
        if not all(each.change.new for each in waiting):
            reason = N_("it deletes or changes {files}, which your programs use", files=files)
        self._review(question, reason)
        if question.is_rejected:
            return
        result = call.result
        about = about_call(result)
        try:
            uninterrupted(lambda: store.accept(waiting, about), call.cancel)
        except (OSError, PublishError):
            return  # They are still held, and the result says so.
        call.notes["held_approval"] = question.notes.get("approval")
        set_effects(call, [*(result.effects or ()), *(question.result.effects or ())])
        call.update(held=[])

    def _report_the_disk_limit(self, outcome: Outcome) -> None:
        call, dropped = self._call, self._writer.published.dropped
        if dropped:
            error = (
                f"reached the limit of {format_size(self._sync.disk)} that tools may add to the "
                f"workspace (--disk), so what it wrote to {listed(dropped)} was dropped"
            )
            code = outcome.exit_code or KILLED
            call.update(status="killed", limit="disk", exit_code=code, error=error, value=None)
