"""`run_batch`: reads the host's arguments, and joins the input, the driver and the output."""

import contextlib
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from fumehood.executor.assembly import Assembly
from fumehood.executor.batch.driver import Driver
from fumehood.executor.batch.folder import JobFolder
from fumehood.executor.batch.inputs import Inputs
from fumehood.executor.batch.jobs import BatchJob, job_from, jobs_in
from fumehood.executor.batch.ledger import Ledger
from fumehood.executor.batch.node import BatchNode
from fumehood.executor.batch.results import JobResult, ResultFile, results_in
from fumehood.executor.batch.slot import BatchSettings, in_image
from fumehood.executor.errors import ConfigurationError, require
from fumehood.executor.host.commands import AnyPath, path_text
from fumehood.executor.policy.document import Document, GlobalRules, Session
from fumehood.executor.policy.policy import Policy, as_policy
from fumehood.executor.recording.recorder import audit_paths
from fumehood.profiles import descriptors

Jobs = AnyPath | Iterable[Mapping[str, Any]]
_MOST_WORKERS = 4096
# The descriptors that one worker's sandboxes need on this machine, to start and to run.
_DESCRIPTORS_EACH = 32


def run_batch(
    jobs: Jobs,
    *,
    output: AnyPath | None = None,
    policy: AnyPath | Policy | Mapping[str, Any] = "read-only",
    workers: int | None = None,
    ray: str | None = None,
    redact: bool = False,
    retry_networked: bool = False,
    audit: AnyPath | None = None,
    backend: str = "auto",
    session: str | None = None,
    user: str | None = None,
) -> Iterator[JobResult]:
    """Run each job in a workspace of its own, under the policy's `[sandbox]`.

    Results come in the order in which jobs end. Raises SandboxError if no job can run.
    `policy`, `audit`, `backend`, `session` and `user` are those of `Supervisor`.

    Args:
        jobs: A JSON Lines file, or an iterable of dicts, which another thread reads.
        output: A file for the results. The jobs that are new or edited run at once, and you then
            get all that it holds. Without it, jobs run as you take their results.
        workers: How many jobs run at once. By default it is one for each core.
        ray: A Ray cluster's address, `auto` or `local`.
        redact: Mask secrets in the results. The log is always redacted.
        retry_networked: Run a lost node's job again even if it had network access.
    """
    options = {"policy": policy, "workers": workers, "ray": ray, "redact": redact}
    options |= {"retry_networked": retry_networked, "audit": audit, "backend": backend}

    def results() -> Iterator[Any]:
        with Batch(jobs, output, session=session, user=user, **options) as batch:  # type: ignore[arg-type]
            yield None
            yield from batch.results()

    started = results()
    next(started)  # This makes the batch, so that bad arguments raise now.
    if output is None:
        return started
    for _ in started:
        pass
    return results_in(os.path.abspath(output))


class Batch(contextlib.ExitStack):
    """One run of a batch. Closing it ends the jobs that are running."""

    def __init__(
        self,
        jobs: Jobs,
        output: AnyPath | None,
        *,
        policy: AnyPath | Policy | Mapping[str, Any],
        workers: int | None,
        ray: str | None,
        redact: bool,
        retry_networked: bool,
        audit: AnyPath | None,
        backend: str,
        **names: str | None,
    ) -> None:
        super().__init__()
        require("workers", workers, int | None, "a whole number")
        require("ray", ray, str | None, "a cluster's address, 'auto' or 'local'")
        self._jobs, source = _source(jobs)
        output = None if output is None else path_text("output", output)
        log = audit_paths(None if audit is None else path_text("audit", audit))[0]
        unseen = tuple(os.path.realpath(each) for each in (source, output) if each)
        if len({*unseen, os.path.realpath(log)}) <= len(unseen):
            raise ConfigurationError("the jobs, the output and the log must be different files")
        policy = as_policy(policy).disposable_by_default()
        # A node may run jobs without a kernel sandbox only if the host names that backend.
        policy = _for_jobs(policy, require_kernel=bool(ray) and backend == "auto")
        folder = os.path.dirname(source) if source else os.getcwd()
        self._inputs = Inputs(folder, policy._document.sandbox.image)
        self._workers = _checked(workers, is_local=ray is None)
        # What this run has added to the output, by status.
        self.counts: Counter[str] = Counter()
        with contextlib.ExitStack() as cleanup:
            node = BatchNode(BatchSettings(policy, backend, log, unseen, bool(redact)))
            cleanup.callback(node.close)
            if ray is None:
                node.prepare()
            # The driver runs nothing, and the paths that jobs read may be on the nodes alone.
            empty = JobFolder()
            cleanup.callback(empty.remove)
            policy = in_image(policy, None, read=())
            options: dict[str, Any] = {"audit": log, "backend": backend, "in_place": True, **names}
            assembly = Assembly(empty.path, policy, **options)
            self.ledger = cleanup.enter_context(contextlib.closing(Ledger()))
            self._output = None if output is None else cleanup.enter_context(ResultFile(output))
            if self._output:
                for row in self._output.earlier_rows():
                    self.ledger.add_row(row)
            cluster = None
            if ray is not None:
                from fumehood.adapters.ray import RayCluster

                cluster = cleanup.enter_context(contextlib.closing(RayCluster(ray)))
                # A task is queued behind each running one, so that no core is idle while we log.
                self._workers = workers or min(2 * max(1, cluster.cores), _MOST_WORKERS)
            self._driver = Driver(assembly, node, cluster, self._workers, bool(retry_networked))
            cleanup.callback(self._driver.stop)
            self.push(cleanup.pop_all())

    def results(self) -> Iterator[JobResult]:
        """Runs the jobs. Each result is written to the output before it is yielded."""
        answers = self._driver.results(self._to_do())
        for result in self.enter_context(contextlib.closing(answers)):
            if self._output:
                self._output.write(result)
            self.counts[result.status] += 1
            yield result
        if self._output and self.ledger.has_outdated():
            self._output.finish_without(self.ledger.is_outdated)

    def _to_do(self) -> Iterator[BatchJob]:
        for job in self._jobs:
            if job.id is not None and not self.ledger.is_first(job.id):
                job = job.repeated()
            job = self._inputs.completed(job)
            if not self.ledger.is_done(job):
                yield job


def _source(jobs: Jobs) -> tuple[Iterator[BatchJob], str | None]:
    """The jobs, and the path of their file if they have one."""
    if not isinstance(jobs, str | os.PathLike):
        if isinstance(jobs, bytes | Mapping) or not isinstance(jobs, Iterable):
            raise ConfigurationError("jobs must be a path, or an iterable of dicts")
        return map(job_from, itertools.count(1), jobs), None
    path = path_text("jobs", jobs)
    if path != "-" and (os.path.isdir(path) or not os.access(path, os.R_OK)):
        problem = "is not a file that you can read" if os.path.exists(path) else "does not exist"
        raise ConfigurationError(f"{path} {problem}; name a file with one job per line")
    whole = None if path == "-" else os.path.abspath(path)

    def read() -> Iterator[BatchJob]:
        # Not sys.stdin, which Python cannot close while a thread is reading it.
        with open(whole or 0, "rb", closefd=bool(whole)) as file:
            yield from jobs_in(file, path)

    return read(), whole


def _for_jobs(policy: Policy, *, require_kernel: bool) -> Policy:
    """The policy without its tools, which no job calls. Refuses what a batch cannot have."""
    document = policy._document
    session, sandbox = document.session, document.sandbox
    shared = {"cache": sandbox.cache, "write": sandbox.write, "persistent": session.persistent}
    if named := [name for name, is_set in shared.items() if is_set]:
        raise ConfigurationError(
            f"{policy._name}: jobs share nothing that they can write, so a batch cannot have "
            f"{' or '.join(named)}; use a policy without that, such as the preset read-only"
        )
    if session.ask_network:
        raise ConfigurationError(
            f"{policy._name}: a batch asks nobody, so it cannot have ask_network; "
            "add the hosts to sandbox.network"
        )
    session = Session(
        effects=session.effects,
        scan=session.scan,
        scan_patterns=session.scan_patterns,
        require_kernel=session.require_kernel or require_kernel,
        max_reply=session.max_reply,
        tools=(),
    )
    rules = GlobalRules(audit_log=document.global_rules.audit_log)
    kept = replace(Document(), sandbox=sandbox, credentials=document.credentials)
    return replace(policy, _document=replace(kept, session=session, global_rules=rules))


def _checked(workers: int | None, *, is_local: bool) -> int:
    room = max(1, descriptors.limit() // _DESCRIPTORS_EACH) if is_local else _MOST_WORKERS
    if workers is None:
        affinity = getattr(os, "sched_getaffinity", None)
        return min(len(affinity(0)) if affinity else os.cpu_count() or 1, room)
    if not 1 <= workers <= room:
        message = f"between 1 and {room} jobs can run at once, not {workers}"
        if is_local and workers > 0:
            message += "; for more, raise the limit on open files (ulimit -n)"
        raise ConfigurationError(message)
    return workers
