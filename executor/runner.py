"""The acting half of a call: log the intent, run the child, log the outcome."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fumehood.audit.log import AuditError
from fumehood.executor.confinement import Confinement, Needs
from fumehood.executor.jobs import result_fields
from fumehood.executor.journal import Journal
from fumehood.executor.redaction import LOOKAHEAD, Redactor
from fumehood.executor.replies import tool_text
from fumehood.executor.result import Alert, Result
from fumehood.profiles.backend import Backend, Job, SandboxError
from fumehood.profiles.denials import find_denials


class Runner:
    def __init__(
        self,
        backend: Backend,
        confinement: Confinement,
        journal: Journal,
        redactor: Redactor,
        *,
        explain: bool,
        scan: bool,
    ) -> None:
        self._backend = backend
        self._confinement = confinement
        self._journal = journal
        self._redactor = redactor
        self._explain = explain
        self._scan = scan

    def run(
        self, call: Result, context: Mapping[str, Any], job: Job, needs: Needs, key: str = ""
    ) -> Result:
        try:
            self._journal.intent(call, context, key)
        except AuditError as error:
            return replace(call, status="sandbox_error", error=f"nothing ran: {error}")
        carried = {"retry": context["retry"]} if key else {}
        try:
            result = self._confined(
                call, replace(job, observe=self._explain, lookahead=LOOKAHEAD), needs
            )
        except SandboxError as error:
            result = replace(call, status="sandbox_error", error=str(error))
        except BaseException as error:
            reason = f"the supervisor was interrupted ({type(error).__name__})"
            self._journal.conclude(
                "outcome", replace(call, status="killed", error=reason), carried, key
            )
            raise
        return self._journal.conclude("outcome", result, carried, key)

    def _confined(self, call: Result, job: Job, needs: Needs) -> Result:
        plan = self._confinement.plan(needs)
        outcome = self._backend.run(plan.profile, job)
        redact = self._redactor.text
        denials = find_denials(plan.profile, self._backend.scratch, job.argv, outcome)
        result = replace(
            call,
            **result_fields(job, outcome, plan.profile.limits, self._redactor),
            denials=[
                replace(
                    each, target=redact(each.target), remedy=each.remedy and redact(each.remedy)
                )
                for each in denials
            ],
            warnings=[
                replace(each, path=each.path and redact(each.path), message=redact(each.message))
                for each in self._confinement.alerts(plan)
            ],
        )
        return _scanned(result) if self._scan else result


def _scanned(result: Result) -> Result:
    from fumehood.executor.provenance import scan

    if not (patterns := scan(tool_text(result))):
        return result
    message = f"the result holds text that reads like instructions ({', '.join(patterns)})"
    return replace(
        result, warnings=[*result.warnings, Alert("instruction_like_text", None, message)]
    )
