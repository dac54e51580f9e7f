"""Idempotency keys. The log is their only store, so they hold across restarts and processes."""

import contextlib
import json
import os
import threading
import time
import weakref
from collections.abc import Collection, Iterator

from fumehood.audit.records import frees_key
from fumehood.executor.call import INTERRUPTED, Call
from fumehood.executor.common.concurrency import PerProcess, turn
from fumehood.executor.common.digests import json_digest
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Finding, Result
from fumehood.profiles.values import Value

_POLL_SECONDS = 0.05
# A call may take this much longer than its time limit, for starting and recording it.
_MARGIN_SECONDS = 30
_RULE = "idempotency_key"

# All supervisors in this process share these locks. So whoever holds a key's lock knows that an
# intent from this process with no outcome belongs to a call that is no longer running.
_locks: weakref.WeakValueDictionary[tuple[int, str], threading.Lock] = weakref.WeakValueDictionary()
_locks_guard = PerProcess(threading.Lock)


class IdempotencyKeys(Value):
    """Runs the calls that share a key one at a time, and answers a retry from the log."""

    recorder: Recorder
    # A key belongs to one user in one workspace.
    workspace: str
    user: str
    enabled_tools: Collection[str]
    time_limit: float

    @contextlib.contextmanager
    def turn(self, call: Call) -> Iterator[Result | None]:
        """Yields the result of an earlier attempt, if there is one. It may reject the call."""
        given, proposal = call.idempotency_key, call.proposal
        can_run = not proposal.problem and proposal.tool in self.enabled_tools
        # A dry run has no effect to repeat, and must not use up the real call's key.
        if not given or call.result.dry_run or not can_run:
            yield None
            return
        # Only digests are stored, because the key and the arguments may be secret.
        call.key_digest = json_digest([self.workspace, self.user, given])
        arguments = json_digest([given, proposal.tool, proposal.arguments])
        call.notes["retry"] = {"arguments": arguments, "owner": _identity(os.getpid())}
        with _locks_guard():
            lock = _locks.setdefault((os.getpid(), call.key_digest), threading.Lock())
        with turn(lock, call.cancel) as has_turn:
            earlier = self._earlier_attempt(call, arguments) if has_turn else INTERRUPTED
            if isinstance(earlier, Finding):
                call.reject(earlier)
            yield earlier if isinstance(earlier, Result) else None

    def _earlier_attempt(self, call: Call, arguments: str) -> Result | Finding | None:
        """The recorded result, or why the key cannot be used, or None if the call may go ahead."""
        deadline = time.monotonic() + self.time_limit + _MARGIN_SECONDS
        while True:
            record = self.recorder.latest(call)
            if record is None or frees_key(record):
                return None
            detail = json.loads(record.detail)
            if detail["retry"]["arguments"] != arguments:
                message = "this idempotency key was first used with another tool or other arguments"
                return Finding("grant", "idempotency_conflict", message, _RULE)
            if record.kind == "outcome":
                return Result._from_dict({**detail, **record._asdict(), "replayed": True})
            owner = detail["retry"]["owner"]
            running = owner[0] != os.getpid() and _identity(owner[0]) == owner
            if running and time.monotonic() < deadline and not call.cancel.wait(_POLL_SECONDS):
                continue
            # The owner may have logged its outcome just before it exited, so the log is read again.
            if self.recorder.latest(call) == record:
                message = (
                    f"the first attempt with this key (call {record.call_id}) has no recorded "
                    "outcome, so it may or may not have taken effect; it is not run again"
                )
                return Finding("grant", "outcome_unknown", message, _RULE)


def _identity(pid: int) -> list[float] | None:
    """A live process's pid and start time, which tell it from a later one with the same pid."""
    import psutil

    try:
        process = psutil.Process(pid)
        return None if process.status() == psutil.STATUS_ZOMBIE else [pid, process.create_time()]
    except psutil.Error:
        return None
