"""The one path from a proposal to a result. Every entry point comes through here."""

from contextlib import AbstractContextManager
from dataclasses import replace
from typing import NamedTuple, Protocol

from fumehood.audit.database import AuditError
from fumehood.audit.log import KeyTakenError
from fumehood.executor.admission.gate import Gate
from fumehood.executor.admission.idempotency import IdempotencyKeys
from fumehood.executor.call import Call
from fumehood.executor.changes.views import Review
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Result
from fumehood.executor.running.runner import Runner


class Stages(NamedTuple):
    """The parts that keep a session's state, in the order in which a call meets them."""

    keys: IdempotencyKeys
    gate: Gate
    recorder: Recorder
    runner: Runner


class Running(Protocol):
    """The running stage. A batch has it done by another machine or thread."""

    def turn(self, call: Call) -> AbstractContextManager[None]: ...

    def run(self, call: Call, review: Review) -> None: ...


def handle(call: Call, stages: Stages, elsewhere: Running | None = None) -> Result:
    keys, gate, recorder, _ = stages
    runner = elsewhere or stages.runner
    try:
        # The key comes before the checks, whose grants and rates the first attempt may have spent.
        with keys.turn(call) as earlier:
            if earlier:
                tainted_by = gate.taint.replayed(call, earlier)
                return recorder.replay(call, replace(earlier, tainted_by=tainted_by))
            gate.admit(call)
            with runner.turn(call):
                gate.confirm(call)  # The host may have changed its mind while the call waited.
                if call.is_rejected:
                    return recorder.conclude(call)
                recorder.intent(call)  # No log, no run.
                with gate.taint.running(call):
                    runner.run(call, gate.review)
            return recorder.conclude(call)
    except KeyTakenError:  # Another process began first, so its result is the answer.
        return handle(call, stages, elsewhere)
    except AuditError as error:
        call.update(status="sandbox_error", error=f"nothing ran: {error}")
        return recorder.redacted(call.result)
    except BaseException as error:
        recorder.interrupted(call, error)
        raise
