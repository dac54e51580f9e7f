"""The folders that a call can work in, and how its changes get from each to the workspace."""

import contextlib
from collections.abc import Callable

from fumehood.executor.call import Call
from fumehood.executor.changes.effects import Baseline, Writers, relative_names, set_effects
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Entry, Profile, within_any

# Shows a call's changes to whoever must approve them, with the reason to look, if there is one. It
# may reject the call.
Review = Callable[[Call, str | None], None]


class View(contextlib.ExitStack):
    """The workspace itself, with nothing to publish. Leaving the block discards what it made."""

    def __init__(self, call: Call, plans: CallPlans) -> None:
        super().__init__()
        self._call, self._plans = call, plans
        # Where the call's files are, as the host sees it.
        self.path = plans.planner.host.workspace
        # What it cannot read, whether by a mount or because it was never copied.
        self.hidden: tuple[Entry, ...] = ()
        # Where it writes the host's own files.
        self.live: tuple[str, ...] = ()

    def refresh(self) -> tuple[Job, Profile]:
        """Makes it show the workspace as it is now, and gives what to run in it.

        Raises SandboxError if this view cannot be had.
        """
        call, root, overlay = self._call, self._plans.root, None
        if root and call.is_in_image:
            discards = call.result.dry_run and not call.persistent
            overlay = self.enter_context(root.in_use(discards=discards))
            call.update(image=root.image.digest)
        self.plan = self._plans.plan(call, self.path, overlay)
        self.hidden = self.plan.profile.hidden
        return self.plan.job, self.plan.profile

    def started(self, process: Process) -> None:
        """The call's process has started."""

    def publish(self, outcome: Outcome) -> None:
        """Brings the call's changes to the workspace, and notes them on its result."""


class Live(View):
    """The workspace itself, for a writing call. Its changes are there already, so publishing only
    lists them, and takes out again the new files that the host would run."""

    def __init__(
        self, call: Call, plans: CallPlans, writers: Writers, store: str | None, *, lists: bool
    ) -> None:
        """`store` takes the held files. With None, nothing is held."""
        super().__init__(call, plans)
        self._writers, self._store, self._needs_baseline = writers, store, lists or bool(store)

    def refresh(self) -> tuple[Job, Profile]:
        job, profile = super().refresh()
        self.live = profile.write
        if self._needs_baseline:
            if not self._call.is_server:  # A server's changes count as a background job's do.
                self.enter_context(self._writers.writing(self._call))
            self._baseline = Baseline(profile, self._plans.planner.guards)
        return job, profile

    def publish(self, outcome: Outcome) -> None:
        root, used = self._plans.root, self.plan.profile.root
        if root and used and used.is_private and root.has_others_files(self.path):
            root.give_back(self.path)
        if not self._needs_baseline:
            return
        effects = self._baseline.effects()
        created = [effect.path for effect in effects if effect.change == "created"]
        held = self._hold(self._store, created) if self._store and created else []
        self._call.update(held=held)
        set_effects(self._call, [effect for effect in effects if effect.path not in held])

    def _hold(self, store: str, created: list[str]) -> list[str]:
        from fumehood.executor.changes.held_files import HeldChanges
        from fumehood.workspace.guards.holding import HoldRules

        planner = self._plans.planner
        trusted, live = (
            relative_names(self.path, paths)
            for paths in (self.plan.guarded.trusted, planner.host.live)
        )
        paths = [path for path in created if not within_any(path, ["/", *live])]
        rules, call_id = HoldRules(planner.guards.guard, trusted), self._call.result.call_id
        return HeldChanges(store, planner.guards).take_back(paths, rules, call_id)
