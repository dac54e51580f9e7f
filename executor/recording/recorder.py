"""What leaves the supervisor: records for the log, and results for the caller.

Every field of either is redacted unless it is named here, so a new field is safe from the start.
"""

import contextlib
import dataclasses
import json
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from fumehood.audit.database import AuditError, database_files
from fumehood.audit.log import AuditLog, Entry, KeyTakenError, default_path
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
# Records of any other kind have the status of the call's result.
_STATUSES = {"intent": "started", "replay": "replayed", "change": "applied"}
# These fields hold numbers, digests and our own fixed words, which programs compare.
_OUR_FIELDS = frozenset(
    {"call_id", "status", "limit", "usage", "enforcement", "exit_code", "origin", "mode", "retry"}
    | {"layer", "code", "change", "sha256", "operation", "source", "stdout_bytes", "stderr_bytes"}
    | {"question", "tainted_by"}
    | {"images"}  # A tool makes these, but a marker would only break a picture.
)
# Output was redacted as it was cut, and a provider needs its id back as it wrote it.
_LEFT_IN_RESULTS = _OUR_FIELDS | {"stdout", "stderr", "request", "_streams", "_reply_to"}


def audit_paths(audit: str | None) -> tuple[str, str]:
    """The log's path, and the folder beside it for staged changes and undo data."""
    log = os.path.abspath(default_path() if audit is None else audit)
    return log, os.path.realpath(f"{log}.undo")


class _Group(threading.local):
    # The records of this thread's calls, while it is inside `Recorder.together`.
    entries: list[Entry] | None = None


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
        # No tool may see these paths.
        self.files = [*database_files(self._path), self.store, *filter(None, [copy])]
        if " " in self.store:
            from fumehood.workspace.views.slots import spare_folder

            self.files += filter(None, [spare_folder(self.store)])
        self._log = AuditLog(self._path, copy)
        self._redactor, self._group = redactor, _Group()
        self.session = redactor.text(session)
        self._user = redactor.text(user)
        self._where = {"workspace": workspace, "policy": policy}
        self._enforcement = vars(enforcement)
        # It is given the id and the lists of each record of what happened between calls.
        self.on_background: Callable[[str, dict[str, Any]], None] = lambda *_: None

    @property
    def has_log(self) -> bool:
        return os.path.exists(self._path)

    def keeps_exactly(self, text: str) -> bool:
        return self._redactor.text(text, strict=True) == text

    def close(self) -> None:
        self._log.close()

    @contextlib.contextmanager
    def together(self, cancel: threading.Event) -> Iterator[None]:
        """Writes the records of this thread's calls at the block's end, or raises AuditError.

        Until then no intent is in the log, so no call may run inside the block.
        """
        self._group.entries = entries = list[Entry]()
        try:
            yield
        finally:
            self._group.entries = None
            if entries:
                self._log.append_all(entries, cancel)

    def intent(self, call: Call) -> None:
        """Raises AuditError, or KeyTakenError if another call has begun under this key."""
        known = {name: vars(call.result)[name] for name in ("rule", "provider_call_id", "dry_run")}
        call.owed = None
        try:
            self._append("intent", call, self._context(call) | known)
        except KeyTakenError:
            call.owed = "rejection"
            raise
        call.owed = "outcome"

    def conclude(self, call: Call) -> Result:
        """Writes the call's last record, and returns its result."""
        kind = call.owed or "outcome"
        call.owed = None
        result = self.redacted(call.result)
        fields = result.to_dict()
        for name in _COLUMNS if result.tainted_by else (*_COLUMNS, "tainted_by"):
            del fields[name]
        if kind == "rejection":
            return self._finish(kind, call, result, self._context(call) | fields)
        # With an idempotency key, a retry is answered from this record, so it is not clipped.
        detail = call.notes | (fields if call.key_digest else self._clipped(fields))
        result = self._finish(kind, call, result, detail)
        if call.exact_output is None:
            return result
        exact = {"value": call.result.value, "served": call.result.served, **call.exact_output}
        return dataclasses.replace(result, **exact, _redacted=result)

    def replay(self, call: Call, earlier: Result) -> Result:
        call.owed = None
        detail = self._context(call) | {"replay_of": earlier.call_id}
        if earlier.tainted_by:
            detail["tainted_by"] = earlier.tainted_by
        output = {"stdout": earlier.stdout, "stderr": earlier.stderr}
        streams = for_reply(output, {}, self._redactor)
        earlier = dataclasses.replace(earlier, _reply_to=call.result._reply_to, _streams=streams)
        return self._finish("replay", call, earlier, detail)

    def applied(self, call: Call) -> Result:
        """Records that a change by the host, such as an undo, was applied to the workspace."""
        call.owed = None
        result = self.redacted(call.result)
        detail = self._context(call) | {"effects": result.to_dict()["effects"]}
        return self._finish("change", call, result, detail)

    def interrupted(self, call: Call, error: BaseException) -> None:
        call.cancel.set()  # A cancelled call waits only briefly for the log.
        if call.owed == "outcome":
            reason = f"the supervisor was interrupted ({type(error).__name__})"
            call.update(status="killed", error=reason)
        else:
            call.reject(INTERRUPTED)
        if call.owed:
            self.conclude(call)

    def change(self, name: str, arguments: Mapping[str, Any], key: str = "", **more: Any) -> str:
        """Records a change by the host, which must not take effect unrecorded. Returns its id."""
        detail = {"origin": "host", "arguments": arguments, "workspace": self._where["workspace"]}
        detail.update(more)
        entry = self._entry("change", new_id(), name, "applied", detail, retry_key=key)
        try:
            return self._log.append_all([entry])[0].call_id
        except AuditError as error:
            raise ConfigurationError(f"{name} could not be logged: {error}") from error

    def latest_change(self, key: str) -> dict[str, Any]:
        """The detail of the latest change with this key, which is empty if there is none."""
        try:
            return self.latest_detail(key)
        except AuditError as error:
            raise ConfigurationError(str(error)) from error

    def latest_detail(self, key: str) -> dict[str, Any]:
        """As `latest_change`, but it raises AuditError."""
        record = self._log.latest(key)
        return dict(json.loads(record.detail)) if record else {}

    def sources_of(self, session: str) -> dict[str, str]:
        """By id, the tools of the calls that brought untrusted text to a session of this name."""
        return self._log.sources(session, self._user)

    def background(self, **lists: Iterable[object]) -> None:
        """Records what happened between calls, by a result's field names. Raises AuditError."""
        seen = {name: [*map(vars, items)] for name, items in lists.items()}
        detail = {"arguments": {}, **seen, **self._where}
        record_id = new_id()
        try:
            self._log.append_all(
                [self._entry("change", record_id, "background", "applied", detail)]
            )
        finally:
            self.on_background(record_id, seen)

    def latest(self, call: Call) -> Record | None:
        return self._log.latest(call.key_digest, call.cancel)

    def redacted(self, result: Result) -> Result:
        clean: Result = self._redacted(result)
        if clean.error:  # Shortened after redaction, since a cut could leave half of a secret.
            return dataclasses.replace(clean, error=shorten(clean.error, _LONGEST_ERROR))
        return clean

    def not_logged(self, result: Result, error: AuditError) -> Result:
        alert = Alert("not_logged", self._path, f"this result is not in the log: {error}")
        return dataclasses.replace(result, warnings=[*result.warnings, self._redacted(alert)])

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
            if call.sandbox.deny_network:
                known["deny_network"] = [*call.sandbox.deny_network]
        if call.sockets and (call.tool or call.command):
            known["sockets"] = [*call.sockets]
        if call.sandbox.disposable:
            known["disposable"] = True
        if call.persistent and call.sandbox.publish:
            known["publish"] = [*call.sandbox.publish]
        if call.persistent:  # Only names are logged, as a variable often holds a secret.
            saved = {"folder": call.state.folder, "variables": sorted(call.state.exported)}
            known |= {"persistent": True, "carried": saved}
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

    def _finish(self, kind: Kind, call: Call, result: Result, detail: dict[str, Any]) -> Result:
        """Writes a last record. The call is over, so a failure of the log is only a warning."""
        try:
            self._append(kind, call, detail)
        except AuditError as error:
            return self.not_logged(result, error)
        return result

    def _append(self, kind: Kind, call: Call, detail: dict[str, Any]) -> None:
        result = call.result
        key = call.key_digest if kind in ("intent", "outcome") else ""
        # A power failure must not leave a change, or a used key, with no intent on record.
        sync = kind == "change" or (kind == "intent" and (bool(key) or self._can_act(call)))
        status = _STATUSES.get(kind, result.status)
        options: dict[str, Any] = {"retry_key": key, "sync": sync}
        entry = self._entry(kind, result.call_id, result.tool, status, detail, **options)
        if self._group.entries is None:
            self._log.append_all([entry], call.cancel)
        else:
            self._group.entries.append(entry)

    def _can_act(self, call: Call) -> bool:
        is_confined = self._enforcement["level"] == "kernel"
        return not is_confined or call.filesystem in ("append", "write") or call.acts_outside

    def _entry(
        self, kind: Kind, call_id: str, tool: str, status: str, detail: dict[str, Any], **more: Any
    ) -> Entry:
        redacted = {"enforcement": self._enforcement, **detail}
        for name in filter(detail.get, detail.keys() - _OUR_FIELDS):
            redacted[name] = self._redactor.json(detail[name], strict=True)
        tool = self._redactor.text(tool, strict=True)
        return Entry(kind, call_id, self.session, self._user, tool, status, redacted, **more)
