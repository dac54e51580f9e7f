"""One attempt at a job: its call in the log, and the result that the batch gives for it."""

import contextlib
import itertools
from dataclasses import dataclass, replace
from typing import Any

from fumehood.executor.batch.jobs import BatchJob
from fumehood.executor.batch.results import JobResult
from fumehood.executor.batch.slot import Finished
from fumehood.executor.call import Call
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.pipeline import Flow
from fumehood.executor.result import Finding, Result
from fumehood.profiles.job import Enforcement


@dataclass(eq=False, repr=False)
class Attempt:
    """The running stage of a job's call. The job runs on a node while the call's flow is paused."""

    job: BatchJob
    call: Call
    number: int
    # How many of the earlier attempts ended with the loss of their node.
    losses: int
    # How much of a group it takes up.
    weight: int
    # None until the call is begun.
    flow: Flow | None = None
    # The node that answered, and what it said. ConnectionError means that it was lost.
    node: str | None = None
    answer: Finished | Exception | None = None
    result: JobResult | None = None

    @property
    def is_lost(self) -> bool:
        return isinstance(self.answer, ConnectionError)

    def turn(self, call: Call) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def run(self, call: Call, review: object) -> None:
        answer = self.answer
        if self.is_lost:
            call.update(status="killed", error=f"its node was lost: {answer}", effects=None)
            return
        call.notes["node"] = self.node
        if not isinstance(answer, Finished):
            call.update(status="sandbox_error", error=str(answer))
            return
        if answer.cases:
            call.notes["cases"] = [each.result.status for each in answer.cases]
        call.exact_output = answer.exact_output
        ours = {name: getattr(call.result, name) for name in ("call_id", "session_id")}
        call.result = replace(answer.result, **ours)

    def conclude(self, result: Result) -> None:
        job, finished = self.job, self.answer if isinstance(self.answer, Finished) else None
        where: dict[str, Any] = {"line": job.line, "node": self.node}
        ran = finished.cases if finished else ()
        cases = [
            JobResult(**_case_fields(result, each), id=case.id, **where)
            for case, each in itertools.zip_longest(job.cases, ran)
        ]
        fields = vars(result) | (finished.fields if finished else {})
        self.result = JobResult(**fields, id=job.id, job_sha256=job.sha256(), cases=cases, **where)


def proposal_for(job: BatchJob, attempt: int) -> Proposal:
    """What the log says of an attempt."""
    noted: dict[str, Any] = {"id": job.id, "line": job.line, "attempt": attempt}
    noted["argv"] = [*job.argv]
    noted["files"] = [each.path for each in job.files]
    cases = [{"id": each.id, "argv": [*each.argv]} for each in job.cases]
    # The values of variables are left out, as they may be secrets.
    more = {"env": [*dict(job.env)], "image": job.image, "template": job.template}
    noted |= {name: value for name, value in (more | {"cases": cases}).items() if value}
    return Proposal("batch", noted)


def _case_fields(job: Result, case: Finished | None) -> dict[str, Any]:
    """A case that did not run has a result too, since an empty list would pass for success."""
    ours: dict[str, Any] = {"call_id": job.call_id, "session_id": job.session_id}
    if case:
        return vars(case.result) | ours | (case.exact_output or {}) | case.fields
    finding = Finding("proposal", "job_failed", "it did not run, as the job's own command failed")
    unstarted = Enforcement(job.enforcement.backend, job.enforcement.level)
    refusal = {"status": "rejected", "findings": [finding], "rule": finding.rule}
    return {**ours, "tool": job.tool, "enforcement": unstarted, **refusal}
