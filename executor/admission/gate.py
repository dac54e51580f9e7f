"""Takes a call through every layer in order, and keeps what a session must remember."""

import copy
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from datetime import UTC, datetime

from fumehood.audit.database import AuditError
from fumehood.executor.admission.approval import Approvals
from fumehood.executor.admission.checks import Rules, judge
from fumehood.executor.admission.grants import Grant, Grants
from fumehood.executor.admission.hosts import HostApprovals
from fumehood.executor.admission.markers import MarkerCheck
from fumehood.executor.admission.rates import Rates
from fumehood.executor.admission.taint_tracker import TaintTracker
from fumehood.executor.call import INTERRUPTED, Call, Place
from fumehood.executor.errors import ConfigurationError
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
        taint: TaintTracker,
    ) -> None:
        self.taint = taint
        self.mode = session.mode
        self._limits_rates = bool(session.rate_limits)
        self._rules = rules
        self._look = look
        self._approvals = approvals
        self._grants = grants
        self._markers = markers
        self._rates = Rates(session.rate_limits)
        self._hosts = hosts
        # This lock guards the grants and rates. It is never held while a person is being asked.
        self._lock = threading.Lock()

    @property
    def keeps_counts(self) -> bool:
        return bool(self._grants or self._limits_rates or self.taint.is_on)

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
        """Runs the checks, then asks if needed. An admitted call spends its grant and its rate."""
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
        if not call.is_rejected:
            self.taint.judge(call)
        else:
            call.update(tainted_by=[*self.taint.sources])
        if call.approval_reason and not call.is_rejected:
            self._approvals.ask(call)
        with self._lock:
            # Grants and rates are checked again, since time has passed and other calls have run.
            if not call.is_rejected:
                call.reject(*self._mode_changed(call), *self._grant_and_rate(call, self._rates))
            if not call.is_rejected:
                for name in _counted_as(call):
                    self._rates.count(name, time.monotonic())
                self._grants.use(call, datetime.now(UTC))

    def confirm(self, call: Call) -> None:
        """Rejects an admitted call if its mode or grant ended, or a doubt arose, as it waited."""
        if not (call.origin == "host" or call.is_rejected):
            with self._lock:
                lapsed = self._grants.lapsed(call, datetime.now(UTC))
                lapsed = [*self._mode_changed(call), *lapsed]
            call.reject(*lapsed, *self.taint.late_findings(call))

    def review(self, call: Call, reason: str | None) -> None:
        """Decides whether staged changes are applied. `reason` says why a person must see them."""
        if reason:
            call.risk_level, call.approval_reason = "high", reason
            self._approvals.ask(call, is_review=True)
        self.confirm(call)

    def preview(self, calls: Iterable[Call]) -> Iterator[Call]:
        """Verdicts as a run would give them: earlier calls create files, use up rates and taint."""
        with self._lock:
            rates = copy.deepcopy(self._rates)
        created: set[str] = set()
        sources: dict[str, str] = {}

        def look(path: str) -> Place:
            place = self._look(path)
            if place.location.real not in created:
                return place
            return place._replace(location=place.location._replace(kind="file"))

        for call in calls:
            call.reject(*self._judge(call, look, rates))
            if call.tool and not call.is_rejected:
                try:
                    self.taint.judge(call, sources)
                except AuditError as error:
                    raise ConfigurationError(str(error)) from error
                for name in _counted_as(call):
                    rates.count(name, time.monotonic())
                if call.tool.overwrites:
                    created.update(place.location.real for place in call.places.values())
                reason = call.approval_reason
                if reason and not self._approvals.covers(call):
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
            return findings + self._grant_and_rate(call, rates)

    def _grant_and_rate(self, call: Call, rates: Rates) -> list[Finding]:
        granted = self._grants.findings(call, datetime.now(UTC))
        now = time.monotonic()
        return [*granted, *(f for name in _counted_as(call) for f in rates.findings(name, now))]

    def _mode_changed(self, call: Call) -> list[Finding]:
        if self.mode in (call.mode, "auto"):  # Auto allows whatever another mode allows.
            return []
        return [Finding("permission", "mode_changed", _MODE_CHANGED, "session.mode")]


def _counted_as(call: Call) -> list[str]:
    """Typing to a job can run a command, so it uses up the terminal's rate too."""
    return [call.proposal.tool, *filter(None, [call.types_to])]
