"""The folders that a call can work in, and how its changes get from each to the workspace."""

import contextlib
from collections.abc import Callable
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.changes.databases import with_wal_files
from fumehood.executor.changes.effects import Baseline, Writers, set_effects
from fumehood.executor.planning.call_plans import Plan
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile

# Shows a staged call's changes to whoever must approve them, with the reason to look, if there is
# one. It may reject the call, whose changes are then dropped.
Review = Callable[[Call, str | None], None]


class View(contextlib.ExitStack):
    """The workspace itself, with nothing to publish. Leaving the block discards what it made."""

    def __init__(self, call: Call, plan: Plan) -> None:
        super().__init__()
        self._call, self._job, self._profile = call, plan.job, plan.profile

    @property
    def path(self) -> str:
        """Where the call's writes land, as the host sees it."""
        return self._profile.workspace

    def refresh(self) -> tuple[Job, Profile]:
        """Makes it show the workspace as it is now, and gives what to run in it.

        Raises SandboxError if this view cannot be had.
        """
        return self._job, self._profile

    def publish(self, outcome: Outcome) -> None:
        """Brings the call's changes to the workspace, and notes them on its result."""


class WithWalFiles(View):
    """For a reading tool: the workspace, with the files that SQLite needs to open `databases`."""

    def __init__(self, call: Call, plan: Plan, databases: list[str]) -> None:
        super().__init__(call, plan)
        self._databases = databases

    def refresh(self) -> tuple[Job, Profile]:
        folder = self.enter_context(with_wal_files(self._profile, self._databases))
        return self._job, replace(self._profile, additions=folder)


class Live(View):
    """The workspace itself, for a writing call. Its changes are there already, so publishing only
    lists them."""

    def __init__(self, call: Call, plan: Plan, guards: GuardFinder, writers: Writers) -> None:
        super().__init__(call, plan)
        self._guards, self._writers = guards, writers

    def refresh(self) -> tuple[Job, Profile]:
        if not self._call.is_server:  # A server's changes count as a background job's do.
            self.enter_context(self._writers.writing(self._call))
        self._baseline = Baseline(self._profile, self._guards)
        return self._job, self._profile

    def publish(self, outcome: Outcome) -> None:
        set_effects(self._call, self._baseline.effects())
