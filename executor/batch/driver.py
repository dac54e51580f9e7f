"""Takes each job of a batch down the pipeline, with a node as its running stage.

A cluster's task costs the driver more than a job does, so short jobs travel in groups. A group has
one task, and one sync of the log before it leaves. On this machine each group is a single job.
"""

import contextlib
import functools
import math
import pickle
import socket
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from typing import Protocol, TypeVar

from fumehood.executor.assembly import Assembly
from fumehood.executor.batch.attempt import Attempt, proposal_for
from fumehood.executor.batch.backlog import FULL, Backlog
from fumehood.executor.batch.jobs import BatchJob
from fumehood.executor.batch.node import GROUP_SECONDS, BatchNode
from fumehood.executor.batch.results import JobResult
from fumehood.executor.batch.slot import Finished
from fumehood.executor.call import Call
from fumehood.executor.intake import Intake
from fumehood.executor.pipeline import advance, advance_together, flow
from fumehood.executor.result import Result
from fumehood.profiles.job import Job, SandboxError

# Retries are limited, so that a job which crashes its node cannot crash every node.
_MOST_LOSSES = 4
_GROUP_BYTES = 1 << 20
# A group is planned to be shorter than a node allows, so that jobs are seldom given back.
_PLANNED_SECONDS = 0.8 * GROUP_SECONDS
# How much the latest job counts in the estimate of a job's time.
_LATEST_SHARE = 0.2
_T = TypeVar("_T")
# A node's name, and its answers by each job's place in the group.
_Answers = tuple[str | None, Mapping[int, Finished | Exception | None]]


class Cluster(Protocol):
    """Other machines that run jobs. `adapters.ray` has the only implementation."""

    def run(
        self, work: Callable[[], Iterator[_T]]
    ) -> Generator[tuple[str, _T | Exception], None, None]:
        """The node's name with each thing that `work` yields or raises. Do not read past the last.

        Raises ConnectionError if the node is lost, and InterruptedError after `stop`.
        """

    def exclude(self, node: str) -> bool:
        """Sends no more work to this node. Returns False if no other node is left."""

    def stop(self) -> None:
        """Ends the work that is under way."""


class Driver:
    """Logs each job of a batch, and sends it to a node. Each attempt is a call of its own."""

    def __init__(
        self,
        assembly: Assembly,
        node: BatchNode,
        cluster: Cluster | None,
        workers: int,
        retry_networked: bool,
    ) -> None:
        self._assembly, self._intake = assembly, Intake(assembly)
        self._stages, self._callers = assembly.parts()
        self._node, self._cluster, self._retry_networked = node, cluster, retry_networked
        self._backlog = Backlog(self._run, workers)
        # What recent jobs have taken on the cluster. The first ones go alone.
        self._seconds_each = GROUP_SECONDS

    def results(self, jobs: Iterable[BatchJob]) -> Generator[JobResult, None, None]:
        """In the order in which they arrive. Raises SandboxError if no job can run."""
        try:
            for attempt in self._backlog.run(map(self._new_attempt, jobs)):
                assert attempt.result
                yield attempt.result
        finally:
            self.stop()

    def stop(self) -> None:
        """Ends the jobs that are running, and waits until their outcomes are logged."""
        waiting = self._backlog.close()
        if self._cluster:
            self._cluster.stop()
        _interrupt(waiting, InterruptedError())
        self._assembly.close()

    def _new_attempt(self, job: BatchJob, number: int = 1, losses: int = 0) -> Attempt:
        call = self._intake.new_call(
            proposal_for(job, number), origin="host", command=Job(job.argv)
        )
        call.reject(*job.findings)
        # A lost node takes a whole group with it. So a job goes alone if it cannot be repeated,
        # or if it may be the one that has crashed a node.
        goes_alone = not self._cluster or losses or not self._may_repeat(call)
        return Attempt(job, call, number, losses, FULL if goes_alone else self._weight(job))

    def _weight(self, job: BatchJob) -> int:
        share = max(self._seconds_each / _PLANNED_SECONDS, len(pickle.dumps(job)) / _GROUP_BYTES)
        return min(FULL, math.ceil(share * FULL))

    def _may_repeat(self, call: Call) -> bool:
        """A lost job may have acted on another host, and would then act twice."""
        return self._retry_networked or not call.acts_outside

    def _run(self, group: list[Attempt]) -> None:
        cancel = threading.Event()
        # Those that this thread has yet to finish or pass on, by their place in the group.
        ours = dict(enumerate(group))
        with contextlib.ExitStack() as cleanup:
            try:
                cleanup.enter_context(self._callers.entering(cancel))
                ours = dict(enumerate(self._begin(group, cancel)))
                answers = cleanup.enter_context(contextlib.closing(self._send(ours, cancel)))
                while ours:
                    self._take(next(answers), ours, cancel)
            except BaseException as error:
                _interrupt(ours.values(), error)
                raise

    def _begin(self, group: list[Attempt], cancel: threading.Event) -> list[Attempt]:
        """Gives the attempts whose intents are in the log. One that was given back has its own."""
        new = [attempt for attempt in group if attempt.flow is None]
        for attempt in group:
            attempt.call.cancel = cancel
            attempt.flow = attempt.flow or flow(attempt.call, self._stages, attempt)
        self._advance(new, cancel)
        return [attempt for attempt in group if not attempt.result]

    def _send(
        self, ours: Mapping[int, Attempt], cancel: threading.Event
    ) -> Generator[_Answers, None, None]:
        """An error of the whole task is the answer for each attempt that is still in `ours`."""
        jobs = [attempt.job for attempt in ours.values()]
        if not self._cluster:
            try:
                yield socket.gethostname(), {0: self._node.run(jobs[0], cancel)}
            except SandboxError as error:
                yield socket.gethostname(), {0: error}
            return
        try:
            for node, report in self._cluster.run(functools.partial(self._node.run_group, jobs)):
                yield node, dict.fromkeys(ours, report) if isinstance(report, Exception) else report
        except ConnectionError as error:
            yield None, dict.fromkeys(ours, error)

    def _take(self, answers: _Answers, ours: dict[int, Attempt], cancel: threading.Event) -> None:
        """Logs the outcomes, and removes from `ours` the attempts that the node has answered."""
        node, by_place = answers
        answered = []
        for place, answer in by_place.items():
            if isinstance(answer, Finished):
                seconds = min(answer.seconds, GROUP_SECONDS)
                self._seconds_each += _LATEST_SHARE * (seconds - self._seconds_each)
            elif answer and node and self._cluster:
                answer = SandboxError(f"node {node} can run no job: {answer}")
            if answer:
                ours[place].node, ours[place].answer = node, answer
                answered.append(ours[place])
        self._advance(answered, cancel)
        for place in sorted(by_place, reverse=True):
            if not by_place[place]:
                self._backlog.put_back(ours[place])
            del ours[place]

    def _advance(self, attempts: list[Attempt], cancel: threading.Event) -> None:
        """Takes the calls one step on, and passes on those that end."""
        flows = [attempt.flow for attempt in attempts if attempt.flow]
        results = advance_together(flows, self._stages.recorder, cancel)
        finished = []
        try:
            for attempt, result in zip(attempts, results, strict=True):
                if result and self._must_repeat(attempt, result):
                    losses = attempt.losses + attempt.is_lost
                    again = self._new_attempt(attempt.job, attempt.number + 1, losses)
                    self._backlog.replace(attempt, again)
                elif result:
                    attempt.conclude(result)
                    finished.append(attempt)
        finally:
            self._backlog.finish(finished)

    def _must_repeat(self, attempt: Attempt, result: Result) -> bool:
        """Raises SandboxError if no job can run."""
        if result.status == "sandbox_error" and not isinstance(attempt.answer, Finished):
            if not (self._cluster and attempt.node and self._cluster.exclude(attempt.node)):
                raise SandboxError(result.error)
            return True
        has_tries_left = attempt.losses + 1 < _MOST_LOSSES
        return attempt.is_lost and has_tries_left and self._may_repeat(attempt.call)


def _interrupt(attempts: Iterable[Attempt], error: BaseException) -> None:
    """Logs an outcome for each attempt that has an intent and no outcome."""
    for attempt in attempts:
        if attempt.flow:
            with contextlib.suppress(type(error)):
                advance(attempt.flow, error)
