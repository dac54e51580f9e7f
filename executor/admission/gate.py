"""Takes a proposal through every layer in order, and keeps what a session must remember."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fumehood.executor.admission.approval import Approvals, Caller
from fumehood.executor.admission.checks import Place, Rules, Verdict, judge
from fumehood.executor.admission.grants import Grant, Grants
from fumehood.executor.admission.rates import Rates
from fumehood.executor.formats.reading import Proposal
from fumehood.executor.policy.document import Mode, RateLimit
from fumehood.executor.result import Finding, Result
from fumehood.executor.tools import templates
from fumehood.executor.tools.builtins import REPLACING


class Gate:
    def __init__(
        self,
        rules: Rules,
        look: Callable[[str], Place],
        approvals: Approvals,
        rate_limits: Mapping[str, RateLimit],
        user: str,
    ) -> None:
        self.rules = rules
        self._look = look
        self.approvals = approvals
        self._grants = Grants(user)
        self._rates = Rates(rate_limits)
        # Held to read or spend grants and rates, and never while someone is being asked.
        self._lock = threading.Lock()

    def set_mode(self, mode: Mode) -> None:
        with self._lock:
            self.rules = replace(self.rules, mode=mode)
            self.approvals.forget()

    def add_grant(self, tool: str, grant: Grant) -> Grant:
        with self._lock:
            self._grants.add(tool, grant)
        return grant

    def note_returned(self, result: Result) -> None:
        if result.status == "executed":
            with self._lock:
                self._grants.returned.note(result)

    def preview(self, proposals: Iterable[Proposal]) -> Iterator[tuple[Proposal, Verdict]]:
        """Verdicts as a run would give them: earlier calls create files and use up rates."""
        with self._lock:
            rates = self._rates.copy()
        created: set[str] = set()

        def look(path: str) -> Place:
            place = self._look(path)
            if place.location.real not in created:
                return place
            return replace(place, location=place.location._replace(kind="file"))

        for proposal in proposals:
            verdict = self._judge(proposal, self.rules, look, rates)
            if verdict.approval_reason and self.approvals.covers(proposal, verdict):
                verdict = replace(verdict, approval_reason=None)
            if not verdict.findings and verdict.tool and verdict.tool.builtin in REPLACING:
                created.update(place.location.real for place in verdict.places.values())
            if not verdict.findings:
                rates.count(proposal.tool, time.monotonic())
            yield proposal, verdict

    def admit(
        self, proposal: Proposal, rules: Rules, caller: Caller
    ) -> tuple[Verdict, dict[str, Any]]:
        """The final verdict, and who approved and what granted, for the log.

        `rules` are those in force when the call arrived. A call without findings has been
        counted against its grant and its rate.
        """
        verdict = self._judge(proposal, rules, self._look, self._rates)
        noted: dict[str, Any] = {}
        if verdict.findings or verdict.tool is None:
            return verdict, noted
        if verdict.tool.implementation is None:
            message = f"{proposal.tool} has no command or function, so it can only be checked"
            finding = Finding("registry", "no_implementation", message, f"tools.{proposal.tool}")
            return replace(verdict, findings=[finding]), noted
        if verdict.approval_reason:
            refusal, noted["approval"] = self.approvals.ask(proposal, verdict, caller)
            if refusal:
                return replace(verdict, findings=[refusal]), noted

        arguments = templates.with_defaults(verdict.tool.parameters, proposal.arguments)
        with self._lock:
            # Again, since the mode, the clock and other calls may have moved meanwhile.
            now = datetime.now(UTC)
            findings = self._spent(proposal.tool, arguments, now, self._rates)
            if self.rules.mode != rules.mode:
                message = "the host changed the mode while this call waited; propose it again"
                findings.insert(0, Finding("permission", "mode_changed", message, "session.mode"))
            if not findings:
                self._rates.count(proposal.tool, time.monotonic())
                if grant := self._grants.use(proposal.tool, arguments, now):
                    noted["grant"] = grant
        return replace(verdict, findings=findings), noted

    def _judge(
        self, proposal: Proposal, rules: Rules, look: Callable[[str], Place], rates: Rates
    ) -> Verdict:
        verdict = judge(proposal, rules, look)
        if verdict.tool is None:
            return verdict
        arguments = templates.with_defaults(verdict.tool.parameters, proposal.arguments)
        with self._lock:
            later = self._spent(proposal.tool, arguments, datetime.now(UTC), rates)
        return replace(verdict, findings=verdict.findings + later) if later else verdict

    def _spent(
        self, tool: str, arguments: Mapping[str, Any], now: datetime, rates: Rates
    ) -> list[Finding]:
        granted = self._grants.findings(tool, arguments, now)
        return [*granted, *rates.findings(tool, time.monotonic())]
