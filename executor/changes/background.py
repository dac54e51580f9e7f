"""Logs what changes in live places between calls, while a persistent sandbox has processes.

The kernel does not say who made a change, so the user's own edits in that time are logged too.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

from fumehood.audit.database import AuditError
from fumehood.executor.call import Call
from fumehood.executor.changes.copy_rules import CopyRules
from fumehood.executor.changes.effects import MAX_EFFECTS, Baseline
from fumehood.executor.planning.guard_finder import Guarded
from fumehood.executor.planning.jobs import persistent_code
from fumehood.executor.planning.planner import Planner
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert
from fumehood.profiles.job import SandboxError
from fumehood.profiles.profile import Profile

# A job that never stops writing gets records further and further apart.
_FIRST_SECONDS, _LONGEST_SECONDS = 1, 60
_MAX_UNTOLD = 100


class _Period(NamedTuple):
    """How the workspace stood when changes were last logged."""

    profile: Profile
    guarded: Guarded
    # None if the policy lists no effects.
    baseline: Baseline | None


class Background:
    """Each period starts where the last one ended. What a call reports itself is left out."""

    def __init__(
        self,
        planner: Planner,
        recorder: Recorder,
        rules: CopyRules,
        is_active: Callable[[], bool],
        effects: bool,
    ) -> None:
        self._rules = rules
        self._planner, self._recorder = planner, recorder
        self._is_active, self._lists_effects = is_active, effects
        self._lock = threading.RLock()
        self._period: _Period | None = None
        # The code paths of the latest call. Planning with them fills the cache for the next call.
        self._code: tuple[str, ...] = ()
        self._was_active = False
        self._writers = 0
        # The paths that calls have reported in this period. None if they could not list all.
        self._reported: set[str | None] | None = set()
        self._untold: dict[Alert, None] = {}
        self._interval: float = _FIRST_SECONDS
        self._due = 0.0

    @contextlib.contextmanager
    def writing(self, call: Call) -> Iterator[None]:
        """Around each call that can write. Raises SandboxError before it runs."""
        if not ((call.persistent or call.is_server or self._period) and self._rules.live_places):
            yield
            return
        with self._lock:
            self._planner.guards.tracker.watch()
            self._code = persistent_code(call)
            try:
                self.settle()
            except AuditError as error:
                raise SandboxError(f"earlier changes could not be logged: {error}") from None
            # A server is a background job from its start.
            self._was_active |= call.is_server
            self._writers += not call.is_server
        try:
            yield
        finally:
            with self._lock:
                self._writers -= not call.is_server
                self._note(call)
                self._interval, self._due = _FIRST_SECONDS, time.monotonic() + _FIRST_SECONDS
                # The next call or tick meets such an error too, and deals with it.
                with contextlib.suppress(SandboxError, AuditError):
                    self.settle()

    def tick(self) -> None:
        if self._period and time.monotonic() > self._due:
            self._due = time.monotonic() + self._interval
            if (self._was_active or self._is_active()) and self.settle():
                self._interval = min(2 * self._interval, _LONGEST_SECONDS)
            else:
                self._interval = _FIRST_SECONDS

    def tell(self, call: Call) -> None:
        """Adds the warnings about background changes that no result has carried yet."""
        if self._untold:
            with self._lock:
                call.warn(*self._untold)
                self._untold = {}

    def settle(self) -> bool:
        """Log what has changed since the last time. False if nothing has."""
        with self._lock:
            if self._writers:
                return False
            # Asked first, so that a job's last change comes before the look that ends its period.
            is_active, has_logged = self._is_active(), False
            old, guards = self._period, self._planner.guards
            if not (old and guards.is_quiet_since(old.guarded)):
                profile, guarded = self._planner.plan("write", code=self._code)
                profile = replace(profile, write=self._rules.live_places)
                baseline = Baseline(profile, guards) if self._lists_effects else None
                self._period = _Period(profile, guarded, baseline)
                if old and (self._was_active or is_active):
                    has_logged = self._log(old)
            self._was_active, self._reported = is_active, set()
            return has_logged

    def flush(self) -> None:
        """Logs the last changes of processes that have just been ended."""
        with contextlib.suppress(SandboxError, AuditError):
            if self._period:
                self.settle()

    def _note(self, call: Call) -> None:
        result = call.result
        if self._reported is None or len(result.effects or ()) >= MAX_EFFECTS:
            self._reported = None
        else:
            self._reported.update(each.path for each in result.effects or ())
            self._reported.update(each.path for each in result.warnings)

    def _log(self, period: _Period) -> bool:
        reported, (profile, guarded, baseline) = self._reported, period
        effects = baseline.effects(reported) if baseline and reported is not None else []
        found = self._planner.guards.alerts(
            guarded, profile.write, guarded.protected, "between calls"
        )
        alerts = [each for each in found if each.path not in (reported or ())]
        if effects:
            message = (
                "files changed between calls, while processes were running; the log lists them"
            )
            alerts.append(Alert("background_changes", None, message))
        if alerts:
            self._recorder.background(effects=effects[:MAX_EFFECTS], warnings=alerts)
            self._untold |= dict.fromkeys(alerts[: max(0, _MAX_UNTOLD - len(self._untold))])
        return bool(alerts)
