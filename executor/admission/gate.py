"""Takes a call through every layer in order, and keeps what a session must remember."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from fumehood.executor.admission.approval import Approvals
from fumehood.executor.admission.checks import Rules, judge
from fumehood.executor.admission.grants import Grant, Grants
from fumehood.executor.admission.hosts import HostApprovals
from fumehood.executor.admission.markers import MarkerCheck
from fumehood.executor.admission.rates import Rates
from fumehood.executor.call import INTERRUPTED, Call, Place
from fumehood.executor.policy.document import Mode, Session
from fumehood.executor.result import Finding, Result

_MODE_CHANGED = "the host changed the mode while this call waited; propose it again"


class Gate:
    """Decides whether a call may run. A refusal is left on the call."""

    def __init__(
        self,
        rules: Rules,
        session: Session,
        look: Callable[[str], Place],
        approvals: Approvals,
        grants: Grants,
        markers: MarkerCheck,
        hosts: HostApprovals,
    ) -> None:
        self.mode, self._limits_rates = session.mode, bool(session.rate_limits)
        self._rules, self._look, self._approvals = rules, look, approvals
        self._grants, self._markers, self._rates = grants, markers, Rates(session.rate_limits)
        self._hosts = hosts
        # Held to read or spend grants and rates, and never while someone is being asked.
        self._lock = threading.Lock()

    @property
    def keeps_counts(self) -> bool:
        return bool(self._grants or self._limits_rates)

    def set_mode(self, mode: Mode) -> None:
        with self._lock:
            self.mode = mode
            self._approvals.forget()
            self._hosts.forget()

    def add_grant(self, tool: str, grant: Grant) -> None:
        with self._lock:
            self._grants.add(tool, grant)

    def note_returned(self, tool: str, result: Result) -> None:
        if result.status == "executed":
            with self._lock:
                self._grants.returned.note(tool, result)

    def admit(self, call: Call) -> None:
        """The checks, then a person if need be. A call that passes has spent its grant and rate."""
        if call.cancel.is_set():
            call.reject(INTERRUPTED)
        if call.may_ask_network:
            call.ask_host = self._hosts.asker_for(call)
        if call.origin == "host" or call.is_rejected:
            return
        call.reject(*self._judge(call, self._look, self._rates))
        if call.tool and call.tool.implementation is None and not call.is_rejected:
            name = call.tool.name
            message = f"{name} has no command or function, so it can only be checked"
            call.reject(Finding("registry", "no_implementation", message, f"tools.{name}"))
        if call.approval_reason and not call.is_rejected:
            self._approvals.ask(call)
        with self._lock:
            if not call.is_rejected:  # Again, as the clock and other calls have moved meanwhile.
                call.reject(*self._mode_changed(call), *self._spent(call, self._rates))
            if not call.is_rejected:
                self._rates.count(call.proposal.tool, time.monotonic())
                self._grants.use(call, datetime.now(UTC))

    def confirm(self, call: Call) -> None:
        """For an admitted call that has waited: are its mode and its grant still in force?"""
        if not (call.origin == "host" or call.is_rejected):
            with self._lock:
                call.reject(
                    *self._mode_changed(call), *self._grants.lapsed(call, datetime.now(UTC))
                )

    def review(self, call: Call, reason: str | None) -> None:
        """Before staged changes are applied. `reason` says why a person should see them."""
        if reason:
            call.risk_level, call.approval_reason = "high", reason
            self._approvals.ask(call, is_review=True)
        self.confirm(call)

    def preview(self, calls: Iterable[Call]) -> Iterator[Call]:
        """Verdicts as a run would give them: earlier calls create files and use up rates."""
        with self._lock:
            rates = self._rates.copy()
        created: set[str] = set()

        def look(path: str) -> Place:
            place = self._look(path)
            if place.location.real not in created:
                return place
            return place._replace(location=place.location._replace(kind="file"))

        for call in calls:
            call.reject(*self._judge(call, look, rates))
            if call.tool and not call.is_rejected:
                rates.count(call.tool.name, time.monotonic())
                if call.tool.overwrites:
                    created.update(place.location.real for place in call.places.values())
                if (reason := call.approval_reason) and not self._approvals.covers(call):
                    needed = Finding("approval", "approval_required", str(reason), call.result.rule)
                    request = self._approvals.request(call)
                    call.update(status="needs_approval", findings=[needed], request=request)
            yield call

    def _judge(self, call: Call, look: Callable[[str], Place], rates: Rates) -> list[Finding]:
        findings = judge(call, self._rules, look)
        if call.tool is None:
            return findings
        findings += self._markers.findings(call)
        with self._lock:
            return findings + self._spent(call, rates)

    def _spent(self, call: Call, rates: Rates) -> list[Finding]:
        granted = self._grants.findings(call, datetime.now(UTC))
        return [*granted, *rates.findings(call.proposal.tool, time.monotonic())]

    def _mode_changed(self, call: Call) -> list[Finding]:
        """Whatever any mode allows, auto allows too."""
        is_kept = self.mode in (call.mode, "auto")
        return (
            []
            if is_kept
            else [Finding("permission", "mode_changed", _MODE_CHANGED, "session.mode")]
        )
