"""The acting half of a call: log the intent, run the child, log the outcome."""

import threading
from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

from fumehood.audit.log import AuditError, AuditLog
from fumehood.audit.records import Kind
from fumehood.audit.text import json_line, shorten
from fumehood.executor.confinement import Confinement, Needs
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.jobs import result_fields
from fumehood.executor.result import Alert, Result
from fumehood.profiles.backend import Backend, Job, SandboxError
from fumehood.profiles.denials import find_denials

# Output can be a megabyte a call. The log keeps its start and its true size.
_LOGGED_OUTPUT = 4096
_COLUMNS = ("call_id", "session_id", "tool", "status")


class Runner:
    def __init__(
        self,
        backend: Backend,
        confinement: Confinement,
        audit: str,
        text_copy: str | None,
        user: str,
    ) -> None:
        self._backend = backend
        self._confinement = confinement
        self._audit = audit
        self._text_copy = text_copy
        self._user = user
        self._log: AuditLog | None = None
        self._opening = threading.Lock()
        self._closed = False

    def close(self) -> None:
        with self._opening:
            self._closed = True
            if self._log:
                self._log.close()

    def refuse(self, result: Result, context: Mapping[str, Any]) -> Result:
        """Record a call that will not run."""
        return self._conclude("rejection", result, context)

    def run(self, call: Result, context: Mapping[str, Any], job: Job, needs: Needs) -> Result:
        try:
            self._append("intent", call, {**context, "enforcement": asdict(call.enforcement)})
        except AuditError as error:
            return replace(call, status="sandbox_error", error=f"nothing ran: {error}")
        try:
            plan = self._confinement.plan(needs)
            outcome = self._backend.run(plan.profile, job)
        except SandboxError as error:
            result = replace(call, status="sandbox_error", error=str(error))
        except BaseException as error:
            reason = f"the supervisor was interrupted ({type(error).__name__})"
            self._conclude("outcome", replace(call, status="killed", error=reason), {})
            raise
        else:
            result = replace(
                call,
                **result_fields(job, outcome, plan.profile.limits),
                denials=find_denials(plan.profile, self._backend.scratch, job.argv, outcome),
                warnings=self._confinement.alerts(plan),
            )
        return self._conclude("outcome", result, {})

    def _conclude(self, kind: Kind, result: Result, context: Mapping[str, Any]) -> Result:
        """The call's fate is settled, so a log that fails now is reported beside it."""
        try:
            self._append(kind, result, {**context, **_logged_fields(result)})
        except AuditError as error:
            alert = Alert("not_logged", self._audit, f"this result is not in the log: {error}")
            return replace(result, warnings=[*result.warnings, alert])
        return result

    def _append(self, kind: Kind, call: Result, detail: Mapping[str, Any]) -> None:
        with self._opening:
            if self._closed:
                raise ConfigurationError("this supervisor is closed")
            # Opened on first use, so that `check` alone never touches it.
            log = self._log = self._log or AuditLog(self._audit, self._text_copy)
        log.append(
            kind,
            call_id=call.call_id,
            session_id=call.session_id,
            user=self._user,
            tool=call.tool,
            status="started" if kind == "intent" else call.status,
            detail=detail,
        )


def _logged_fields(result: Result) -> dict[str, Any]:
    fields = {name: value for name, value in result.to_dict().items() if name not in _COLUMNS}
    for stream in ("stdout", "stderr"):
        fields[stream] = shorten(fields[stream], _LOGGED_OUTPUT)
    if len(value := json_line(result.value)) > _LOGGED_OUTPUT:
        fields |= {"value": None, "value_start": shorten(value, _LOGGED_OUTPUT)}
    return fields
