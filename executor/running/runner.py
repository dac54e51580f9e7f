"""The acting half of a call: log the intent, run the child, see what it did, log the outcome."""

import functools
import os
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from fumehood.audit.database import AuditError
from fumehood.executor.admission.approval import Staged
from fumehood.executor.formats.reply import tool_text
from fumehood.executor.policy.document import Session
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.recording.redaction import LOOKAHEAD, Redactor
from fumehood.executor.result import Alert, Finding, Result
from fumehood.executor.running.effects import Watch, Writers
from fumehood.executor.running.jobs import result_fields
from fumehood.executor.running.planner import Needs, Plan, Planner, Setting
from fumehood.profiles.backend import Backend
from fumehood.profiles.denials import find_denials
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.profile import Profile


@dataclass(frozen=True)
class Order:
    """One admitted call. `call` is its result so far."""

    call: Result
    context: Mapping[str, Any]
    job: Job
    needs: Needs
    retry_key: str = ""
    # In review mode: asks about the staged changes, and returns a refusal or None.
    review: Callable[[Staged], Finding | None] | None = None
    setting: Setting | None = None


@dataclass(frozen=True, kw_only=True)
class Runner:
    backend: Backend
    planner: Planner
    recorder: Recorder
    redactor: Redactor
    settings: Session
    # The folder for stages and undo data.
    store: str
    explain: bool
    dry_run: bool
    keep_undo: bool
    writers: Writers

    def run(self, order: Order, noted: Mapping[str, Any]) -> Result:
        """`noted` goes into the outcome record, and a review may add to it meanwhile."""
        call = replace(order.call, dry_run=self.dry_run)
        try:
            self.recorder.intent(call, order.context, order.retry_key)
        except AuditError as error:
            return replace(call, status="sandbox_error", error=f"nothing ran: {error}")
        try:
            result = self._redacted(self._confined(call, order))
        except SandboxError as error:
            result = replace(call, status="sandbox_error", error=str(error))
        except BaseException as error:
            reason = f"the supervisor was interrupted ({type(error).__name__})"
            stopped = replace(call, status="killed", error=reason, effects=None)
            self.recorder.conclude("outcome", stopped, noted, order.retry_key)
            raise
        return self.recorder.conclude("outcome", result, noted, order.retry_key)

    def _confined(self, call: Result, order: Order) -> Result:
        self._check_isolation()
        job = replace(order.job, observe=self.explain, lookahead=LOOKAHEAD)

        lost: list[str] = []

        def as_result(profile: Profile, outcome: Outcome) -> Result:
            lost.extend(filter(None, [outcome.unguarded]))
            fields = result_fields(job, outcome, profile, self.redactor)
            denials = find_denials(profile, self.backend.scratch, job.argv, outcome)
            return replace(call, **fields, denials=denials)

        if order.needs.filesystem in ("none", "read"):
            profile = self.planner.plan(order.needs).profile
            return as_result(profile, self.backend.run(profile, job))
        recovered = self._recover(call)
        plan = self.planner.plan(order.needs)
        if order.setting:
            plan = order.setting.applied_to(plan)
        if self.dry_run or self.keep_undo or order.review:
            from fumehood.executor.running.staging import Fate, StagedCalls

            staged = StagedCalls(self.backend, self.store, self.planner.guards.trusted_now)
            fate = Fate(self.dry_run, self.keep_undo, order.review)
            result = staged.run(plan, job, fate, as_result)
        else:
            result = self._watched(plan, job, as_result)
        return replace(
            result,
            warnings=[
                *recovered,
                *self.planner.alerts(plan, guards_held=not lost),
                *result.warnings,
            ],
        )

    def _watched(
        self, plan: Plan, job: Job, as_result: Callable[[Profile, Outcome], Result]
    ) -> Result:
        if not self.settings.effects:
            return replace(
                as_result(plan.profile, self.backend.run(plan.profile, job)), effects=None
            )
        index = self.planner.index
        with self.writers.writing() as overlapped, Watch(plan.profile, index) as watch:
            outcome = self.backend.run(plan.profile, job)
            effects, alerts = watch.effects()
        if overlapped.is_set():
            message = "another writing call ran meanwhile, so some effects may be that call's"
            alerts.append(Alert("overlapping_calls", None, message))
        return replace(as_result(plan.profile, outcome), effects=effects, warnings=alerts)

    def _check_isolation(self) -> None:
        if self.backend.enforcement.level == "kernel":
            return
        if self.settings.require_kernel:
            raise SandboxError(
                "the policy sets require_kernel and the mode is directory-only; "
                "on Windows, WSL2 gives the Linux sandbox"
            )
        _announce_directory_only()

    def _recover(self, call: Result) -> list[Alert]:
        """Nothing writes to a workspace that a crash left half changed. A dry run leaves it be."""
        if self.dry_run or not os.path.isdir(self.store):
            return []
        from fumehood.executor.running.undo import recover

        return recover(self.store, self.recorder, call.session_id, self.planner.host.workspace)

    def _redacted(self, result: Result) -> Result:
        """Output was redacted as it was cut. These are the other words of the tool's choosing."""

        def redact(text: Any) -> Any:
            return text and self.redactor.text(text)

        result = replace(
            result,
            diff=redact(result.diff),
            findings=[replace(each, message=redact(each.message)) for each in result.findings],
            effects=result.effects and [replace(e, path=redact(e.path)) for e in result.effects],
            denials=[
                replace(each, target=redact(each.target), remedy=redact(each.remedy))
                for each in result.denials
            ],
            warnings=[
                replace(each, path=redact(each.path), message=redact(each.message))
                for each in result.warnings
            ],
        )
        return _scanned(result) if self.settings.scan else result


@functools.cache
def _announce_directory_only() -> None:
    print(
        "fumehood: directory-only mode: the network and files outside the workspace are not "
        "blocked. On Windows, WSL2 gives the Linux sandbox.",
        file=sys.stderr,
    )


def _scanned(result: Result) -> Result:
    from fumehood.executor.formats.envelope import scan

    if not (patterns := scan(tool_text(result))):
        return result
    message = f"the result holds text that reads like instructions ({', '.join(patterns)})"
    alert = Alert("instruction_like_text", None, message)
    return replace(result, warnings=[*result.warnings, alert])
