"""The one path from a proposal to a result. Every entry point comes through here."""

import threading
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import NamedTuple, Protocol, cast

from fumehood.audit.database import AuditError
from fumehood.audit.log import KeyTakenError
from fumehood.executor.admission.gate import Gate
from fumehood.executor.admission.idempotency import IdempotencyKeys
from fumehood.executor.call import Call
from fumehood.executor.changes.views import Review
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Result
from fumehood.executor.running.runner import Runner

# A call on its way. It pauses once, between its intent and its run, unless it ends before.
Flow = Generator[None, None, Result]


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


def flow(call: Call, stages: Stages, runner: Running) -> Flow:
    keys, gate, recorder, _ = stages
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
                yield  # A batch sends several calls to another machine here.
                with gate.taint.running(call):
                    runner.run(call, gate.review)
            return recorder.conclude(call)
    except KeyTakenError:  # Another process began first, so its result is the answer.
        return (yield from flow(call, stages, runner))
    except AuditError as error:
        call.update(status="sandbox_error", error=f"nothing ran: {error}")
        return recorder.redacted(call.result)
    except BaseException as error:
        recorder.interrupted(call, error)
        raise


def handle(call: Call, stages: Stages) -> Result:
    with closing(flow(call, stages, stages.runner)) as steps:
        result = advance(steps) or advance(steps)
    assert result
    return result


def advance(steps: Flow, error: BaseException | None = None) -> Result | None:
    """Takes a call to its pause, and gives None, or to its end. `error` is raised in the flow."""
    try:
        steps.throw(error) if error else next(steps)
    except StopIteration as end:
        return cast(Result, end.value)
    return None


def advance_together(
    flows: Sequence[Flow], recorder: Recorder, cancel: threading.Event
) -> list[Result | None]:
    """As `advance`, with one transaction and one sync of the log for all their records."""
    results: list[Result | None] = []
    try:
        with recorder.together(cancel):
            results = [advance(steps) for steps in flows]
    except AuditError as error:
        return [
            recorder.not_logged(result, error) if result else advance(steps, error)
            for steps, result in zip(flows, results, strict=True)
        ]
    return results
