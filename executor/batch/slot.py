"""Runs one job at a time, and its cases, in a folder and a root that are then reset."""

import base64
import codecs
import contextlib
import errno
import math
import os
import sys
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from fumehood.audit.text import shorten
from fumehood.executor.assembly import Assembly
from fumehood.executor.batch.folder import MOST_ALERTS, JobFolder
from fumehood.executor.batch.jobs import BatchJob, Case
from fumehood.executor.call import Call
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.host.image_files import copying_call
from fumehood.executor.intake import Intake
from fumehood.executor.policy.policy import Policy
from fumehood.executor.result import Alert, Finding, Result
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.process import Process
from fumehood.profiles.profile import within

if TYPE_CHECKING:
    from fumehood.executor.images.roots import State

# These errors mean that a job's file name is bad, so another node would fail in the same way.
_BAD_NAMES = (0, errno.EEXIST, errno.ENOTDIR, errno.ENAMETOOLONG, errno.EINVAL, errno.EILSEQ)
_BAD_TEMPLATES = (errno.ENOENT, errno.EACCES, errno.EISDIR, errno.EPERM, errno.ELOOP)


class BatchSettings(NamedTuple):
    policy: Policy
    backend: str
    audit: str
    # The batch's input and output files. They are hidden, because they reveal other jobs.
    unseen: tuple[str, ...]
    redact: bool


class Finished(NamedTuple):
    """What a node sends back for one job."""

    # The result for the log. The node redacts it, as the driver does not know the node's secrets.
    result: Result
    # The streams, unless they are to be redacted for the caller too.
    exact_output: dict[str, Any] | None
    # The fields of `JobResult` that hold files, and bytes that are not UTF-8.
    fields: dict[str, Any]
    # Those of its cases that ran.
    cases: tuple["Finished", ...] = ()
    # How long a cluster's node took over it, from making its folder to emptying it.
    seconds: float = 0


def in_image(policy: Policy, image: str | None, **changes: Any) -> Policy:
    """Without an image, the settings that are for the batch's images are left out."""
    sandbox = policy._document.sandbox
    if image is None:
        changes |= {"workdir": None, "disk": None if sandbox.image else sandbox.disk}
    sandbox = replace(sandbox, image=image, **changes)
    return replace(policy, _document=replace(policy._document, sandbox=sandbox))


class Slot(contextlib.ExitStack):
    """One folder with its sandboxes, for one job at a time."""

    def __init__(self, settings: BatchSettings, image: str | None) -> None:
        super().__init__()
        self.image = image
        with contextlib.ExitStack() as cleanup:
            self._folder, self._redact = JobFolder(), settings.redact
            cleanup.callback(self._folder.remove)
            # A sandbox may check even `fstat(0)` against the path behind the descriptor.
            read = (*settings.policy._document.sandbox.read, self._folder.input_folder)
            self._assembly = Assembly(
                self._folder.path,
                in_image(settings.policy, image, read=read),
                audit=settings.audit,
                backend=settings.backend,
                session=None,
                user=None,
                unseen=settings.unseen,
                in_place=True,
            )
            cleanup.callback(self._assembly.close)
            self._intake = Intake(self._assembly)
            self._runner = self._assembly.parts()[0].runner
            shared = os.path.dirname(self._folder.parent)
            self._private = (shared, os.path.realpath(settings.audit), *settings.unseen)
            if self._runner.planner.plan("write")[0].access(shared) != "none":
                raise ConfigurationError(
                    f"jobs can read {shared}, where other jobs' workspaces lie; grant a narrower "
                    "path, or set TMPDIR to another folder"
                )
            self.push(cleanup.pop_all())

    def run(self, job: BatchJob, cancel: threading.Event, refusal: Finding | None) -> Finished:
        own = Case(job.id, job.argv, job.stdin, job.timeout)
        refusal = refusal or self._fill(job) or self._add_image_files(cancel)
        finished = self._run(own, job, cancel, refusal, job.collect)
        if job.cases and finished.result.status == "executed":
            finished = finished._replace(cases=(*self._run_cases(job, cancel),))
        self._folder.empty()
        self._restore_root(())
        if any(each.result.status == "sandbox_error" for each in (finished, *finished.cases)):
            self._require_a_sandbox(cancel)
        return finished

    def _fill(self, job: BatchJob) -> Finding | None:
        """Why the job cannot run. Raises OSError if the fault is the machine's."""
        template = job.template and os.path.realpath(job.template)
        if template and any(within(path, template) for path in self._private):
            why = "holds the batch's own files or TMPDIR, and so would show other jobs"
            return Finding("path", "invalid_path", f"template: {template} {why}")
        try:
            self._folder.fill(template, job.files)
        except OSError as error:
            if error.errno not in _BAD_NAMES + (_BAD_TEMPLATES if template else ()):
                raise
            field = "template or files" if template else "files"
            message = f"{field}: {error.filename!r} cannot be made: {error.strerror}"
            return Finding("path", "invalid_path", message)
        return None

    def _add_image_files(self, cancel: threading.Event) -> Finding | None:
        """The workspace gets the files that the image has at its place, and the job lacks."""
        if self.image and (fields := copying_call(self._runner)):
            call = self._intake.new_call(Proposal("image_files"), cancel=cancel, **fields)
            self._runner.run(call, lambda *_: None)
            if call.result.status != "executed":
                why = call.result.error or call.result.stderr.strip()
                return Finding("path", "invalid_image", f"its files could not be added: {why}")
        return None

    def _restore_root(self, state: "State") -> None:
        if root := self._assembly.root:
            root.restore(state, "", lambda: self._runner.sandboxes.end_all("its job ended"))

    def _run_cases(self, job: BatchJob, cancel: threading.Event) -> Iterator[Finished]:
        root = self._assembly.root
        state = root.freeze(self._runner.sandboxes.close_if_idle) if root else ()
        with contextlib.closing(self._folder.repeated()) as fresh_states:
            refusal = None
            for case in job.cases:
                if cancel.is_set():
                    return
                try:
                    next(fresh_states, None)
                except OSError as error:
                    if error.errno in (errno.ENOSPC, errno.EDQUOT):
                        raise
                    why = f"what the job left cannot be copied: {error.strerror}"
                    refusal = Finding("path", "invalid_path", why)
                self._restore_root(state)
                timed = case._replace(timeout=case.timeout or job.timeout)
                yield self._run(timed, job, cancel, refusal)

    def _run(
        self,
        case: Case,
        job: BatchJob,
        cancel: threading.Event,
        refusal: Finding | None,
        collect: tuple[str, ...] = (),
    ) -> Finished:
        started: list[Process] = []
        with self._folder.input_file(case.stdin) as stdin:
            command = Job(case.argv, stdin, owns_stdin=True, seconds=case.timeout or math.inf)
            call = self._new_call(command, cancel)
            call.on_start = started.append
            if job.env:
                limits = self._runner.planner.limits
                call.overrides = {"limits": limits, "env": dict(job.env), "read": (), "tmp": None}
            if refusal:
                call.reject(refusal)
            else:
                self._runner.run(call, lambda *_: None)
        files, left_out = self._folder.collect(() if call.is_rejected else collect)
        call.warn(*left_out)
        has_output = call.result.stdout or call.result.stderr
        streams = _binary_streams(started[-1].wait()) if has_output else {}
        fields = self._fields(call, files, streams)
        return Finished(self._assembly.recorder.redacted(call.result), call.exact_output, fields)

    def _fields(
        self, call: Call, files: dict[str, bytes], streams: dict[str, bytes]
    ) -> dict[str, Any]:
        binary = {path: data for path, data in files.items() if not _is_text(data)}
        texts = {path: data.decode() for path, data in files.items() if path not in binary}
        if not self._redact:
            encoded = {f"{name}_base64": _base64(data) for name, data in streams.items()}
            collected_base64 = {path: _base64(data) for path, data in binary.items()}
            return {"collected": texts, "collected_base64": collected_base64, **encoded}
        why = "is not UTF-8, and such bytes cannot be redacted"
        call.warn(*(Alert("bytes_replaced", None, f"{name} {why}") for name in streams))
        for path in [*binary][:MOST_ALERTS]:
            call.warn(Alert("not_collected", path, f"{shorten(path, 200)} {why}"))
        return {"collected": self._assembly.redactor.json(texts)}

    def _new_call(self, command: Job, cancel: threading.Event) -> Call:
        fields: dict[str, Any] = {"command": command, "exact_output": None if self._redact else {}}
        return self._intake.new_call(Proposal("batch"), origin="host", cancel=cancel, **fields)

    def _require_a_sandbox(self, cancel: threading.Event) -> None:
        """Raises SandboxError if even an empty job fails, since the fault is then the machine's."""
        call = self._new_call(Job((sys.executable, "-I", "-S", "-c", "")), cancel)
        self._runner.run(call, lambda *_: None)
        if call.result.status == "sandbox_error":
            raise SandboxError(call.result.error)


def _binary_streams(outcome: Outcome) -> dict[str, bytes]:
    streams = {"stdout": outcome.stdout, "stderr": outcome.stderr}
    return {
        name: each.kept for name, each in streams.items() if not _is_text(each.kept, each.truncated)
    }


def _is_text(data: bytes, is_cut: bool = False) -> bool:
    try:
        codecs.getincrementaldecoder("utf-8")().decode(data, final=not is_cut)
    except UnicodeDecodeError:
        return False
    return True


def _base64(data: bytes) -> str:
    return base64.b64encode(data).decode()
