"""What leaves the supervisor: records for the log, and results for the caller.

Every field of either is redacted unless it is named here, so a new field is safe from the start.
"""

import dataclasses
import json
import os
import threading
from collections.abc import Iterable, Mapping
from typing import Any

from fumehood.audit.database import AuditError, database_files
from fumehood.audit.log import AuditLog, KeyTakenError, default_path
from fumehood.audit.records import Kind, Record
from fumehood.audit.text import json_line, shorten
from fumehood.executor.call import INTERRUPTED, Call, new_id
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.redaction import LOOKAHEAD, Redactor
from fumehood.executor.recording.streams import for_reply
from fumehood.executor.result import Alert, Result
from fumehood.profiles.job import Enforcement

# Output can be a megabyte a call. The log keeps its start and its true size.
_LOGGED_OUTPUT = 4096
_LONGEST_ERROR = 2000
_COLUMNS = ("call_id", "session_id", "tool", "status")
# Numbers, digests and words from our own fixed lists. Programs compare them.
_OUR_FIELDS = frozenset(
    {"call_id", "status", "limit", "usage", "enforcement", "exit_code", "origin", "mode", "retry"}
    | {"layer", "code", "change", "sha256", "operation", "source", "stdout_bytes", "stderr_bytes"}
    | {"question"}
    | {"images"}  # Not ours, but a marker would only break a picture.
)
# Output was redacted as it was cut, and a provider needs its id back as it wrote it.
_LEFT_IN_RESULTS = _OUR_FIELDS | {"stdout", "stderr", "request", "_streams", "_reply_to"}


def audit_paths(audit: str | None) -> tuple[str, str]:
    """The log, and the folder beside it for stages and undo data."""
    log = os.path.abspath(default_path() if audit is None else audit)
    return log, os.path.realpath(f"{log}.undo")


class Recorder:
    """Writes one session's records. The log is opened on first use, so `check` never touches it."""

    def __init__(
        self,
        audit: str | None,
        text_copy: str | None,
        redactor: Redactor,
        *,
        session: str,
        user: str,
        workspace: str,
        policy: str,
        enforcement: Enforcement,
    ) -> None:
        self._path, self.store = audit_paths(audit)
        copy = text_copy and os.path.join(os.path.dirname(self._path), text_copy)
        if copy in database_files(self._path):
            raise ConfigurationError(
                f"global_rules.audit_log: {text_copy} is the log's own name; choose another"
            )
        # All that no tool may see.
        self.files = [*database_files(self._path), self.store, *filter(None, [copy])]
        self._log, self._redactor = AuditLog(self._path, copy), redactor
        self._session, self._user = redactor.text(session), redactor.text(user)
        self._where = {"workspace": workspace, "policy": policy}
        self._enforcement = vars(enforcement)

    def close(self) -> None:
        self._log.close()

    def intent(self, call: Call) -> None:
        """Raises AuditError, or KeyTakenError if another call has begun under this key."""
        known = {
            name: getattr(call.result, name) for name in ("rule", "provider_call_id", "dry_run")
        }
        call.owed = None
        try:
            self._append("intent", call, "started", self._context(call) | known, call.key_digest)
        except KeyTakenError:
            call.owed = "rejection"
            raise
        call.owed = "outcome"

    def conclude(self, call: Call) -> Result:
        """The call's last record, and its result."""
        kind, call.owed = call.owed or "outcome", None
        result = self.redacted(call.result)
        fields = result.to_dict()
        for name in _COLUMNS:
            del fields[name]
        if kind == "rejection":
            return self._settle(kind, call, result, result.status, self._context(call) | fields)
        # Under a key the record is what a retry gets back, so it stays whole.
        detail = call.notes | (fields if call.key_digest else self._clipped(fields))
        result = self._settle(kind, call, result, result.status, detail, call.key_digest)
        if call.exact_output is None:
            return result
        exact = {"value": call.result.value, "served": call.result.served, **call.exact_output}
        return dataclasses.replace(result, **exact, _redacted=result)

    def replay(self, call: Call, earlier: Result) -> Result:
        call.owed, detail = None, self._context(call) | {"replay_of": earlier.call_id}
        streams = for_reply(
            {"stdout": earlier.stdout, "stderr": earlier.stderr}, {}, self._redactor
        )
        earlier = dataclasses.replace(earlier, _reply_to=call.result._reply_to, _streams=streams)
        return self._settle("replay", call, earlier, "replayed", detail)

    def applied(self, call: Call) -> Result:
        """Ends the intent of a change that the host made to the workspace."""
        call.owed, result = None, self.redacted(call.result)
        detail = self._context(call) | {"effects": result.to_dict()["effects"]}
        return self._settle("change", call, result, "applied", detail)

    def interrupted(self, call: Call, error: BaseException) -> None:
        call.cancel.set()  # So that the log is not waited for long.
        if call.owed == "outcome":
            reason = f"the supervisor was interrupted ({type(error).__name__})"
            call.update(status="killed", error=reason)
        else:
            call.reject(INTERRUPTED)
        if call.owed:
            self.conclude(call)

    def change(self, name: str, arguments: Mapping[str, Any], key: str = "", **more: str) -> str:
        """A change that the host makes, which must not take effect unrecorded. Gives its id."""
        detail = {"origin": "host", "arguments": arguments, "workspace": self._where["workspace"]}
        try:
            return self._write(
                "change", new_id(), name, "applied", detail | more, retry_key=key
            ).call_id
        except AuditError as error:
            raise ConfigurationError(f"{name} could not be logged: {error}") from error

    def latest_change(self, key: str) -> dict[str, Any]:
        """Its detail, or nothing."""
        try:
            record = self._log.latest(key)
        except AuditError as error:
            raise ConfigurationError(str(error)) from error
        return dict(json.loads(record.detail)) if record else {}

    def background(self, **lists: Iterable[object]) -> None:
        """What belongs to no call, under the names of a result's fields. Raises AuditError."""
        seen = {name: [*map(vars, items)] for name, items in lists.items()}
        self._write(
            "change", new_id(), "background", "applied", {"arguments": {}, **seen, **self._where}
        )

    def latest(self, call: Call) -> Record | None:
        return self._log.latest(call.key_digest, call.cancel)

    def redacted(self, result: Result) -> Result:
        clean: Result = self._redacted(result)
        if clean.error:  # Only now, or the cut could leave half of a secret.
            return dataclasses.replace(clean, error=shorten(clean.error, _LONGEST_ERROR))
        return clean

    def _redacted(self, item: Any) -> Any:
        if isinstance(item, list):
            return [self._redacted(each) for each in item]
        if not hasattr(item, "__dataclass_fields__"):
            return self._redactor.json(item)
        fields = vars(item)
        changes = {
            name: (self._redactor.json if name == "value" else self._redacted)(fields[name])
            for name in filter(fields.get, fields.keys() - _LEFT_IN_RESULTS)
        }
        return item if changes.items() <= fields.items() else dataclasses.replace(item, **changes)

    def _context(self, call: Call) -> dict[str, Any]:
        """What the log keeps about a call beside its result."""
        proposal = call.proposal
        raw = {} if proposal.raw is None else {"raw": proposal.raw}
        known: dict[str, Any] = {"origin": call.origin, "arguments": proposal.arguments}
        if call.has_network and (call.tool or call.command):
            known |= {"network": [*call.network], "ask_network": call.asks_network}
        if call.sandbox.disposable:
            known["disposable"] = True
        if call.persistent and call.sandbox.publish:
            known["publish"] = [*call.sandbox.publish]
        if call.persistent:  # Names alone, as a variable is the usual place for a secret.
            carried = {"folder": call.state.folder, "variables": sorted(call.state.exported)}
            known |= {"persistent": True, "carried": carried}
        return {**known, **raw, **self._where, "mode": call.mode, **call.notes}

    def _clipped(self, fields: dict[str, Any]) -> dict[str, Any]:
        def start(text: str) -> str:
            seen = text[: _LOGGED_OUTPUT + LOOKAHEAD]
            return self._redactor.text(seen, strict=True, keep=_LOGGED_OUTPUT)

        texts = (name for name in ("stdout", "stderr", "diff") if fields[name])
        clipped = fields | {name: start(fields[name]) for name in texts}
        clipped["images"] = [{**image, "data": ""} for image in fields["images"]]
        if fields["value"] and len(json_line(fields["value"])) > _LOGGED_OUTPUT:
            value = json_line(self._redactor.json(fields["value"], strict=True))
            clipped |= {"value": None, "value_start": shorten(value, _LOGGED_OUTPUT)}
        return clipped

    def _settle(
        self,
        kind: Kind,
        call: Call,
        result: Result,
        status: str,
        detail: dict[str, Any],
        key: str = "",
    ) -> Result:
        """The call is over, so a log that fails now is reported beside its result."""
        try:
            self._append(kind, call, status, detail, key)
        except AuditError as error:
            alert = Alert("not_logged", self._path, f"this result is not in the log: {error}")
            return dataclasses.replace(result, warnings=[*result.warnings, self._redacted(alert)])
        return result

    def _append(
        self, kind: Kind, call: Call, status: str, detail: dict[str, Any], key: str
    ) -> None:
        result = call.result
        # A power failure must not leave a change, or a used key, with no intent on record.
        must_last = kind == "change" or (kind == "intent" and (bool(key) or self._can_act(call)))
        self._write(kind, result.call_id, result.tool, status, detail, key, call.cancel, must_last)

    def _can_act(self, call: Call) -> bool:
        is_confined = self._enforcement["level"] == "kernel"
        return not is_confined or call.filesystem in ("append", "write") or call.has_network

    def _write(
        self,
        kind: Kind,
        call_id: str,
        tool: str,
        status: str,
        detail: dict[str, Any],
        retry_key: str = "",
        cancel: threading.Event | None = None,
        sync: bool = True,
    ) -> Record:
        redacted = {"enforcement": self._enforcement, **detail}  # Every record states it.
        for name in filter(detail.get, detail.keys() - _OUR_FIELDS):
            redacted[name] = self._redactor.json(detail[name], strict=True)
        return self._log.append(
            kind,
            call_id=call_id,
            tool=self._redactor.text(tool, strict=True),
            status=status,
            detail=redacted,
            session_id=self._session,
            user=self._user,
            retry_key=retry_key,
            cancel=cancel,
            sync=sync,
        )
