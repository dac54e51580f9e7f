"""What the supervisor writes to the audit log. Everything is redacted, strictly, on its way in."""

import contextlib
import os
import threading
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fumehood.audit.database import AuditError
from fumehood.audit.log import AuditLog
from fumehood.audit.records import Kind, Record
from fumehood.audit.text import json_line, shorten
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.redaction import LOOKAHEAD, Redactor
from fumehood.executor.result import Alert, Result
from fumehood.profiles.job import Enforcement

# Output can be a megabyte a call. The log keeps its start and its true size.
_LOGGED_OUTPUT = 4096
_COLUMNS = ("call_id", "session_id", "tool", "status")
# The fields that can hold a model's or a tool's words. The rest are ours.
_FOREIGN = (
    *("arguments", "raw", "provider_call_id", "findings", "approval"),
    *("value", "stdout", "stderr", "error", "denials", "warnings", "effects", "diff"),
)


def new_id() -> str:
    return os.urandom(8).hex()


class Recorder:
    def __init__(
        self,
        path: str,
        text_copy: str | None,
        user: str,
        redactor: Redactor,
        enforcement: Enforcement,
    ) -> None:
        self._enforcement = vars(enforcement)
        self._path = path
        self._text_copy = text_copy
        self._user = user
        self._redactor = redactor
        self._log: AuditLog | None = None
        self._opening = threading.Lock()
        self._closed = False

    def close(self) -> None:
        with self._opening:
            self._closed = True
            if self._log:
                self._log.close()

    def intent(self, call: Result, context: Mapping[str, Any], key: str = "") -> None:
        """Raises AuditError, or KeyTakenError if another call has begun under this key."""
        known = {name: getattr(call, name) for name in ("rule", "provider_call_id", "dry_run")}
        detail = {**context, **known}
        self._append("intent", call.call_id, call.session_id, call.tool, "started", detail, key)

    def conclude(
        self, kind: Kind, result: Result, context: Mapping[str, Any], key: str = ""
    ) -> Result:
        """The call's fate is settled, so a log that fails now is reported beside it."""
        fields = {name: value for name, value in result.to_dict().items() if name not in _COLUMNS}
        # Under a key the record is what a retry gets back, so it stays whole.
        detail = {**context, **(fields if key else self._clipped(fields))}
        try:
            self._append(
                kind, result.call_id, result.session_id, result.tool, result.status, detail, key
            )
        except AuditError as error:
            alert = Alert("not_logged", self._path, f"this result is not in the log: {error}")
            return replace(result, warnings=[*result.warnings, alert])
        return result

    def replay(self, retry: Result, original: str, context: Mapping[str, Any]) -> None:
        """Nothing ran, and the original is on record, so a log that fails here loses little."""
        detail = {**context, "replay_of": original}
        with contextlib.suppress(AuditError):
            self._append(
                "replay", retry.call_id, retry.session_id, retry.tool, "replayed", detail, ""
            )

    def change(
        self, event_id: str, session: str, name: str, arguments: Mapping[str, Any], **more: object
    ) -> None:
        """A change that the host makes. It must not take effect unrecorded."""
        detail = {"origin": "host", "arguments": arguments, **more}
        try:
            self._append("change", event_id, session, name, "applied", detail, "")
        except AuditError as error:
            raise ConfigurationError(f"{name} could not be logged: {error}") from error

    def latest(self, key: str) -> Record | None:
        return self._opened().latest(key)

    def _clipped(self, fields: dict[str, Any]) -> dict[str, Any]:
        def start(text: str) -> str:
            seen = text[: _LOGGED_OUTPUT + LOOKAHEAD]
            return self._redactor.text(seen, strict=True, keep=_LOGGED_OUTPUT)

        texts = (name for name in ("stdout", "stderr", "diff") if fields[name])
        clipped = fields | {name: start(fields[name]) for name in texts}
        if len(json_line(fields["value"])) > _LOGGED_OUTPUT:
            value = json_line(self._redactor.json(fields["value"], strict=True))
            clipped |= {"value": None, "value_start": shorten(value, _LOGGED_OUTPUT)}
        return clipped

    def _append(
        self,
        kind: Kind,
        call_id: str,
        session: str,
        tool: str,
        status: str,
        detail: Mapping[str, Any],
        key: str,
    ) -> None:
        redacted = {
            name: self._redactor.json(value, strict=True) if name in _FOREIGN and value else value
            for name, value in detail.items()
        }
        self._opened().append(
            kind,
            call_id=call_id,
            session_id=session,
            user=self._user,
            tool=self._redactor.text(tool, strict=True),
            status=status,
            detail={"enforcement": self._enforcement, **redacted},  # Every record states it.
            retry_key=key,
        )

    def _opened(self) -> AuditLog:
        """Opened on first use, so that `check` alone never touches it."""
        with self._opening:
            if self._closed:
                raise ConfigurationError("this supervisor is closed")
            self._log = self._log or AuditLog(self._path, self._text_copy)
            return self._log
