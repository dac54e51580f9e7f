"""The one path from a proposal to a result: checks, approval, log, confined child, log."""

import getpass
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fumehood.audit.database import AuditError, database_files
from fumehood.audit.log import KeyTakenError, default_path
from fumehood.audit.text import shorten
from fumehood.executor.admission.approval import Approvals, Approver, Caller, Staged
from fumehood.executor.admission.checks import Rules
from fumehood.executor.admission.gate import Gate
from fumehood.executor.admission.grant_terms import as_logged
from fumehood.executor.admission.grants import Grant, Terms
from fumehood.executor.admission.idempotency import Retry, earlier_attempt, lock_for
from fumehood.executor.admission.shell.rules import TerminalRules
from fumehood.executor.concurrency import MAX_AT_ONCE, turn
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.formats.reading import Proposal
from fumehood.executor.policy.document import Mode, Policy
from fumehood.executor.policy.sandbox import limits_of
from fumehood.executor.recording.recorder import Recorder, new_id
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.result import Finding, Result, Status
from fumehood.executor.running.effects import Writers
from fumehood.executor.running.host_paths import guard_imports, resolve_host_paths
from fumehood.executor.running.jobs import job_for
from fumehood.executor.running.planner import Needs, Planner, Setting
from fumehood.executor.running.runner import Order, Runner
from fumehood.executor.tools.functions import function_tool
from fumehood.executor.tools.registry import Registry
from fumehood.profiles.environment import secret_variables
from fumehood.profiles.job import Job
from fumehood.profiles.profile import within
from fumehood.profiles.selection import BACKENDS, select_backend

_INTERRUPTED = Finding("approval", "interrupted", "the host gave up before the call could start")


class Pipeline:
    def __init__(
        self,
        workspace: str,
        policy: Policy,
        *,
        functions: Iterable[Callable[..., Any]],
        audit: str | None,
        approver: Approver | None,
        secrets: Sequence[str],
        backend: str,
        session: str | None,
        user: str | None,
        explain: bool,
        dry_run: bool,
        keep_undo: bool,
    ) -> None:
        if backend not in BACKENDS:
            raise ConfigurationError(f"no backend {backend!r}; {suggestion(backend, BACKENDS)}")
        document, settings = policy._document, policy._document.session
        self.backend = select_backend(backend)
        self._policy = policy
        self._slots = threading.Semaphore(MAX_AT_ONCE)
        self._session = session or new_id()
        self._user = user or _login()
        self._limits = limits_of(document.sandbox, streaming=False)

        known = {f"secrets[{index}]": value for index, value in enumerate(secrets)}
        known |= secret_variables(os.environ)
        self._redactor = Redactor(known.values())
        tools = [function_tool(function, known) for function in functions]
        self.registry = Registry(document, policy._name, tools)

        log, store = audit_paths(audit)
        text_copy = _text_copy(log, document.global_rules.audit_log)
        host = resolve_host_paths(
            workspace,
            document,
            audit_files=[*database_files(log), store, *filter(None, [text_copy])],
            sources=[
                *filter(None, [policy._file]),
                *self.registry.source_files(os.path.realpath(workspace)),
            ],
            programs=self.registry.programs(),
        )
        guard_imports(host)
        self.planner = Planner(host, document.sandbox, self.backend)
        self._recorder = Recorder(
            log, text_copy, self._user, self._redactor, self.backend.enforcement
        )
        self._runner = Runner(
            backend=self.backend,
            planner=self.planner,
            recorder=self._recorder,
            redactor=self._redactor,
            settings=settings,
            store=store,
            explain=explain,
            dry_run=dry_run,
            keep_undo=keep_undo,
            writers=Writers(),
        )
        if dry_run or keep_undo or settings.mode == "review":
            self._require_staging()
        terminal = TerminalRules(settings.programs, settings.deny, settings.deny_commands)
        self._gate = Gate(
            Rules(self.registry, settings.mode, document.global_rules, terminal, dry_run),
            self.planner.look,
            Approvals(approver, settings.approval_timeout, self._redactor),
            settings.rate_limits,
            self._user,
        )

    def close(self) -> None:
        self._recorder.close()
        self.backend.close()
        self.planner.index.close()

    def set_mode(self, mode: Mode) -> None:
        if mode == "review":
            self._require_staging()
        change = {"from": self._gate.rules.mode, "to": mode}
        self._recorder.change(new_id(), self._session, "set_mode", change)
        self._gate.set_mode(mode)

    def grant(self, tool: str, terms: Terms) -> Grant:
        grant_id = new_id()
        self._recorder.change(grant_id, self._session, "grant", {"tool": tool, **as_logged(terms)})

        def note_revoked() -> None:
            self._recorder.change(new_id(), self._session, "revoke", {"grant": grant_id})

        return self._gate.add_grant(tool, Grant(f"grant {grant_id}", terms, note_revoked))

    def undo(self, call_id: str | None) -> Result:
        from fumehood.executor.running.undo import undo

        blank = self._result(Proposal("undo"), "allowed")
        workspace = self.planner.host.workspace
        return undo(self._runner.store, self._recorder, blank, workspace, call_id)

    def preview(self, proposals: Iterable[Proposal]) -> Iterator[Result]:
        for proposal, verdict in self._gate.preview(proposals):
            if verdict.findings:
                yield self._result(proposal, "rejected", verdict.findings)
            elif verdict.approval_reason:
                needed = Finding(
                    "approval", "approval_required", verdict.approval_reason, verdict.rule
                )
                yield self._result(proposal, "needs_approval", [needed])
            else:
                yield self._result(proposal, "allowed", rule=verdict.rule)

    def handle(self, proposal: Proposal, caller: Caller, key: str | None = None) -> Result:
        if key is not None and not (isinstance(key, str) and key):
            raise ConfigurationError("idempotency_key must be a string that is not empty")
        # A dry run has no effect to repeat, and must not use up the real call's key.
        keyed = key is not None and not self._runner.dry_run
        if not (key and keyed) or proposal.problem or proposal.tool not in self.registry.enabled:
            result = self._admit_and_run(proposal, caller, None)
        else:
            retry = Retry.of(key, proposal, self.planner.host.workspace, self._user)
            with turn(lock_for(retry), caller.cancel) as has_turn:
                if not has_turn:
                    return self._reject(proposal, [_INTERRUPTED], self._context(proposal))
                result = self._run_at_most_once(proposal, caller, retry)
        self._gate.note_returned(result)
        return result

    def execute(
        self,
        words: tuple[str, ...],
        stdin: bytes | int,
        stream: bool,
        caller: Caller,
        setting: Setting | None = None,
    ) -> Result:
        proposal = Proposal("exec", {**(setting.logged() if setting else {}), "argv": list(words)})
        order = Order(
            self._result(proposal, "allowed", rule="built-in: host_command"),
            {**self._context(proposal), "origin": "host"},
            Job(words, stdin, stream=stream, cancel=caller.cancel),
            Needs(filesystem="write", streaming=stream, code=setting.code if setting else ()),
            setting=setting,
        )
        return self._run(proposal, order, {}, caller)

    def _admit_and_run(self, proposal: Proposal, caller: Caller, retry: Retry | None) -> Result:
        rules = self._gate.rules
        context = self._context(proposal)
        try:
            verdict, admitted = self._gate.admit(proposal, rules, caller)
        except (KeyboardInterrupt, SystemExit):
            self._reject(proposal, [_INTERRUPTED], context)
            raise
        if verdict.findings:
            return self._reject(proposal, verdict.findings, context | admitted)
        noted = retry.noted() if retry else {}

        def review(staged: Staged) -> Finding | None:
            refusal, noted["approval"] = self._gate.approvals.ask(proposal, verdict, caller, staged)
            return refusal

        untrusted = self.planner.host.untrusted
        job, needs = job_for(verdict, proposal.arguments, self._limits, untrusted)
        program = self.planner.host.programs.get(job.argv[0], job.argv[0])
        order = Order(
            self._result(proposal, "allowed", rule=verdict.rule),
            context | admitted | noted,
            replace(job, argv=(program, *job.argv[1:]), cancel=caller.cancel),
            needs,
            retry.key if retry else "",
            review if rules.mode == "review" else None,
        )
        return self._run(proposal, order, noted, caller)

    def _run(
        self, proposal: Proposal, order: Order, noted: dict[str, Any], caller: Caller
    ) -> Result:
        with turn(self._slots, caller.cancel) as has_turn:
            if has_turn:
                return self._runner.run(order, noted)
        return self._reject(proposal, [_INTERRUPTED], dict(order.context))

    def _reject(
        self, proposal: Proposal, findings: Sequence[Finding], context: dict[str, Any]
    ) -> Result:
        rejection = self._result(proposal, "rejected", findings)
        return self._recorder.conclude("rejection", rejection, context)

    def _require_staging(self) -> None:
        host = self.planner.host
        if self.backend.enforcement.level != "kernel":
            raise ConfigurationError(
                "directory-only mode cannot promise a dry run, a review or an undo, "
                "because a tool can write anywhere"
            )
        if host.write and host.workspace not in host.writable:
            raise ConfigurationError(
                "a dry run, a review and undo need the whole workspace to be writable; "
                "remove it from the read paths"
            )
        for path in host.write:
            if not within(path, host.workspace):
                raise ConfigurationError(
                    f"a dry run, a review and undo cover the workspace alone, and {path} is "
                    "writable too; remove that write path"
                )

    def _run_at_most_once(self, proposal: Proposal, caller: Caller, retry: Retry) -> Result:
        """The key is looked up before the checks, which the first attempt may have used up."""
        while True:
            try:
                earlier = earlier_attempt(
                    self._recorder, retry, self._limits.seconds or 0, caller.cancel
                )
                if earlier is None:
                    return self._admit_and_run(proposal, caller, retry)
                break
            except KeyTakenError:
                continue  # Another process started first.
            except AuditError as error:
                return replace(
                    self._result(proposal, "sandbox_error"), error=f"nothing ran: {error}"
                )
        context = self._context(proposal)
        if isinstance(earlier, Finding):
            return self._reject(proposal, [earlier], context)
        self._recorder.replay(self._result(proposal, "allowed"), earlier.call_id, context)
        return earlier

    def _result(
        self,
        proposal: Proposal,
        status: Status,
        findings: Sequence[Finding] = (),
        rule: str | None = None,
    ) -> Result:
        redact = self._redactor.text
        return Result(
            call_id=new_id(),
            provider_call_id=proposal.provider_call_id,
            session_id=self._session,
            tool=shorten(
                proposal.tool if proposal.tool in self.registry.tools else redact(proposal.tool),
                200,
            ),
            status=status,
            findings=[replace(finding, message=redact(finding.message)) for finding in findings],
            rule=findings[0].rule if findings else rule,
            enforcement=replace(self.backend.enforcement, layers=[], missing=[]),
            _format=proposal.format,
        )

    def _context(self, proposal: Proposal) -> dict[str, Any]:
        """What the log keeps about a call beside its result."""
        return {
            "origin": "model",
            "arguments": proposal.arguments,
            **({} if proposal.raw is None else {"raw": proposal.raw}),
            "workspace": self.planner.host.workspace,
            "policy": self._policy._file or self._policy._name,
            "mode": self._gate.rules.mode,
        }


def audit_paths(audit: str | None) -> tuple[str, str]:
    """The log, and the folder beside it for stages and undo data."""
    log = os.path.abspath(default_path() if audit is None else audit)
    return log, os.path.realpath(f"{log}.undo")


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def _text_copy(log: str, name: str | None) -> str | None:
    path = os.path.join(os.path.dirname(log), name) if name else None
    if path in database_files(log):
        raise ConfigurationError(f"global_rules.audit_log: {name} is the database's own name")
    return path
