"""Idempotency keys. The log is their only store, so they hold across restarts and processes."""

import hashlib
import json
import os
import threading
import time
import weakref
from typing import Any, NamedTuple

from fumehood.audit.records import Record, frees_key
from fumehood.executor.formats.reading import Proposal
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Finding, Result

_POLL_SECONDS = 0.05
# Beyond a call's own time limit, for starting it and recording it.
_MARGIN_SECONDS = 30
_RULE = "idempotency_key"

# Shared by all supervisors of this process, so that an open intent of its own is never a live one.
_locks: weakref.WeakValueDictionary[str, threading.Lock] = weakref.WeakValueDictionary()
_locks_guard = threading.Lock()


class Retry(NamedTuple):
    """Digests, because the key and the arguments may be secret."""

    key: str
    arguments: str

    @classmethod
    def of(cls, given: str, proposal: Proposal, workspace: str, user: str) -> "Retry":
        return cls(
            _digest([workspace, user, given]), _digest([given, proposal.tool, proposal.arguments])
        )

    def noted(self) -> dict[str, Any]:
        """What the log must hold for a later retry to be judged."""
        return {"retry": {"arguments": self.arguments, "owner": _identity(os.getpid())}}


def lock_for(retry: Retry) -> threading.Lock:
    with _locks_guard:
        return _locks.setdefault(retry.key, threading.Lock())


def earlier_attempt(
    recorder: Recorder, retry: Retry, time_limit: float, cancel: threading.Event
) -> Result | Finding | None:
    """The recorded result, or why the key cannot be used, or None if the call may go ahead."""
    deadline = time.monotonic() + time_limit + _MARGIN_SECONDS
    while not frees_key(record := recorder.latest(retry.key)):
        assert record is not None
        detail = json.loads(record.detail)
        if detail["retry"]["arguments"] != retry.arguments:
            message = "this idempotency key was first used with another tool or other arguments"
            return Finding("grant", "idempotency_conflict", message, _RULE)
        if record.kind == "outcome":
            return _recorded_result(record, detail)
        owner = detail["retry"]["owner"]
        running = owner[0] != os.getpid() and _identity(owner[0]) == owner
        if running and time.monotonic() < deadline and not cancel.wait(_POLL_SECONDS):
            continue
        if recorder.latest(retry.key) == record:  # It may have finished just before it exited.
            message = (
                f"the first attempt with this key (call {record.call_id}) has no recorded outcome, "
                "so it may or may not have taken effect; it is not run again"
            )
            return Finding("grant", "outcome_unknown", message, _RULE)
    return None


def _recorded_result(record: Record, detail: dict[str, Any]) -> Result:
    columns = {name: getattr(record, name) for name in ("call_id", "session_id", "tool", "status")}
    return Result._from_dict({**detail, **columns, "replayed": True})


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def _identity(pid: int) -> list[float] | None:
    """A live process, told apart from a later one with the same number."""
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else [pid, process.create_time()]
    except psutil.Error:
        return None
