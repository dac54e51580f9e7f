"""Takes each job of a batch down the pipeline, with a node as its running stage."""

import contextlib
import functools
import itertools
import socket
import threading
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from fumehood.executor.assembly import Assembly
from fumehood.executor.batch.jobs import BatchJob
from fumehood.executor.batch.node import BatchNode
from fumehood.executor.batch.results import JobResult
from fumehood.executor.batch.slot import Finished
from fumehood.executor.call import Call
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.intake import Intake
from fumehood.executor.pipeline import handle
from fumehood.executor.result import Finding, Result
from fumehood.profiles.job import Enforcement, Job, SandboxError

# Retries are limited, so that a job which crashes its node cannot crash every node.
_MOST_LOSSES = 4
_T = TypeVar("_T")


class Cluster(Protocol):
    """Other machines that run jobs. `adapters.ray` has the only implementation."""

    def run(self, work: Callable[[], _T]) -> tuple[str, _T | Exception]:
        """The node's name, and what `work` gave or raised. Raises ConnectionError if it is lost."""

    def exclude(self, node: str) -> bool:
        """Sends no more work to this node. Returns False if no other node is left."""

    def stop(self) -> None:
        """Ends the work that is under way."""


class Driver:
    """Logs each job of a batch, and sends it to a node. Threads may share one driver."""

    def __init__(
        self, assembly: Assembly, node: BatchNode, cluster: Cluster | None, retry_networked: bool
    ) -> None:
        self._assembly, self._intake = assembly, Intake(assembly)
        self._node, self._cluster, self._retry_networked = node, cluster, retry_networked

    def run(self, job: BatchJob) -> JobResult:
        """Raises SandboxError if no job can run. Each attempt is a call of its own in the log."""
        stages, callers = self._assembly.parts()
        cancel = threading.Event()
        losses = 0
        with callers.entering(cancel):
            for number in itertools.count(1):
                call = self._new_call(job, number, cancel)
                attempt = _JobAttempt(job, self._node, self._cluster)
                result = handle(call, stages, attempt)
                if result.status == "sandbox_error" and not attempt.finished:
                    if not (self._cluster and attempt.node and self._cluster.exclude(attempt.node)):
                        raise SandboxError(result.error)
                    continue
                # A lost job may have acted on another host, and would then act twice.
                may_repeat = self._retry_networked or not call.acts_outside
                losses += attempt.is_lost
                if not (attempt.is_lost and may_repeat and losses < _MOST_LOSSES):
                    break
        finished = attempt.finished
        where: dict[str, Any] = {"line": job.line, "node": attempt.node}
        ran = finished.cases if finished else ()
        cases = [
            JobResult(**_case_fields(result, each), id=case.id, **where)
            for case, each in itertools.zip_longest(job.cases, ran)
        ]
        fields = vars(result) | (finished.fields if finished else {})
        return JobResult(**fields, id=job.id, job_sha256=job.sha256(), cases=cases, **where)

    def stop(self) -> None:
        """Ends the jobs that are running, and waits until their outcomes are logged."""
        if self._cluster:
            self._cluster.stop()
        self._assembly.close()

    def _new_call(self, job: BatchJob, attempt: int, cancel: threading.Event) -> Call:
        noted: dict[str, Any] = {"id": job.id, "line": job.line, "attempt": attempt}
        noted["argv"] = [*job.argv]
        noted["files"] = [each.path for each in job.files]
        cases = [{"id": each.id, "argv": [*each.argv]} for each in job.cases]
        # The values of variables are left out, as they may be secrets.
        more = {"env": [*dict(job.env)], "image": job.image, "template": job.template}
        noted |= {name: value for name, value in (more | {"cases": cases}).items() if value}
        proposal = Proposal("batch", noted)
        call = self._intake.new_call(proposal, origin="host", command=Job(job.argv), cancel=cancel)
        call.reject(*job.findings)
        return call


def _case_fields(job: Result, case: Finished | None) -> dict[str, Any]:
    """A case that did not run has a result too, since an empty list would pass for success."""
    ours: dict[str, Any] = {"call_id": job.call_id, "session_id": job.session_id}
    if case:
        return vars(case.result) | ours | (case.exact_output or {}) | case.fields
    finding = Finding("proposal", "job_failed", "it did not run, as the job's own command failed")
    unstarted = Enforcement(job.enforcement.backend, job.enforcement.level)
    refusal = {"status": "rejected", "findings": [finding], "rule": finding.rule}
    return {**ours, "tool": job.tool, "enforcement": unstarted, **refusal}


@dataclass
class _JobAttempt:
    """The running stage of one job's call."""

    job: BatchJob
    here: BatchNode
    cluster: Cluster | None
    node: str | None = None
    finished: Finished | None = field(default=None, repr=False)
    is_lost: bool = False

    def turn(self, call: Call) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def run(self, call: Call, review: object) -> None:
        try:
            self.node, answer = self._send(call.cancel)
        except ConnectionError as error:
            self.is_lost = True
            call.update(status="killed", error=f"its node was lost: {error}", effects=None)
            return
        call.notes["node"] = self.node
        if isinstance(answer, Exception):
            where = f"node {self.node} can run no job: " if self.cluster else ""
            call.update(status="sandbox_error", error=f"{where}{answer}")
            return
        if answer.cases:
            call.notes["cases"] = [each.result.status for each in answer.cases]
        self.finished, call.exact_output = answer, answer.exact_output
        ours = {name: getattr(call.result, name) for name in ("call_id", "session_id")}
        call.result = replace(answer.result, **ours)

    def _send(self, cancel: threading.Event) -> tuple[str, Finished | Exception]:
        if self.cluster:
            return self.cluster.run(functools.partial(self.here.run, self.job))
        try:
            return socket.gethostname(), self.here.run(self.job, cancel)
        except SandboxError as error:
            return socket.gethostname(), error
