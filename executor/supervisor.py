"""The public face. It reads the host's arguments, and hands each call to the pipeline."""

import functools
import getpass
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any, Literal, Self, get_args

from fumehood.audit.text import shorten
from fumehood.executor.admission.approval import Approvals, Approver
from fumehood.executor.admission.checks import Rules
from fumehood.executor.admission.gate import Gate
from fumehood.executor.admission.grant_terms import as_logged, read_terms
from fumehood.executor.admission.grants import Grant, Grants
from fumehood.executor.admission.idempotency import IdempotencyKeys
from fumehood.executor.admission.markers import MarkerCheck
from fumehood.executor.admission.shell.rules import TerminalRules
from fumehood.executor.call import Call, new_id
from fumehood.executor.concurrency import Callers, in_thread
from fumehood.executor.errors import ConfigurationError, require, suggestion
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.formats.reading import parse_proposals, proposal_for
from fumehood.executor.formats.reply import Recipient
from fumehood.executor.host_commands import AnyPath, Stdin, command_job, overrides, path_text
from fumehood.executor.late_imports import guard_forks, guard_imports
from fumehood.executor.pipeline import Stages, handle
from fumehood.executor.policy.descriptions import described
from fumehood.executor.policy.document import Mode
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.sizes import parse_size
from fumehood.executor.policy.tool_entries import registry_for
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.result import Result
from fumehood.executor.running.cache import cache_for
from fumehood.executor.running.host_paths import resolve_host_paths
from fumehood.executor.running.planner import Planner
from fumehood.executor.running.runner import Runner
from fumehood.executor.tools.functions import function_tool
from fumehood.executor.tools.tool import ToolInfo
from fumehood.profiles.environment import secret_variables
from fumehood.profiles.job import Enforcement
from fumehood.profiles.selection import BACKENDS, select_backend

_Arguments = Mapping[str, Any] | None


class Supervisor:
    """Checks tool calls against a policy, runs them in a sandbox and logs them.

    A rejected or failed call is a `Result`. Only the host's own mistakes raise, as
    `ConfigurationError`. Threads and asyncio tasks may share one supervisor.
    """

    def __init__(
        self,
        workspace: AnyPath = ".",
        policy: AnyPath | Policy | Mapping[str, Any] = "read-only",
        *,
        tools: Iterable[Callable[..., Any]] = (),
        audit: AnyPath | None = None,
        approver: Approver | Literal["terminal"] | None = None,
        secrets: Iterable[str] = (),
        backend: str = "auto",
        session: str | None = None,
        user: str | None = None,
        explain: bool = False,
        dry_run: bool = False,
        keep_undo: bool = False,
    ) -> None:
        if backend not in BACKENDS:
            raise ConfigurationError(f"no backend {backend!r}; {suggestion(backend, BACKENDS)}")
        require("tools", tools, Iterable, "a list of functions")
        require("session", session, str | None, "a string")
        require("user", user, str | None, "a string")
        if not isinstance(policy, Policy):
            policy = (
                Policy.from_dict(policy) if isinstance(policy, Mapping) else Policy.load(policy)
            )
        document, settings = policy._document, policy._document.session
        workspace, ask, environment = (
            path_text("workspace", workspace),
            _approver(approver),
            dict(os.environ),
        )
        self._policy, self._dry_run = policy, bool(dry_run)
        self._max_reply = parse_size(settings.max_reply) if settings.max_reply else None
        self._session, user = session or new_id(), user or _login()
        known = _secrets(secrets) | secret_variables(environment | document.sandbox.set_env)
        redactor = Redactor(known.values())
        self._registry = registry_for(policy, [function_tool(each, known) for each in tools])
        first_backend = [select_backend(backend)]
        self._enforcement = first_backend[0].enforcement
        self._recorder = Recorder(
            None if audit is None else path_text("audit", audit),
            document.global_rules.audit_log,
            redactor,
            session=self._session,
            user=user,
            workspace=(real := os.path.realpath(workspace)),
            policy=policy._file or policy._name,
            enforcement=self._enforcement,
        )
        terminal = TerminalRules(
            settings.programs, settings.deny, settings.deny_commands, settings.allow_commands
        )
        sources = [*filter(None, [policy._file]), *policy._parents]
        host = resolve_host_paths(
            workspace,
            document.sandbox,
            self._recorder.files,
            [*sources, *self._registry.source_files(real)],
            self._registry.programs(),
            terminal.named_programs,
        )
        guard_imports(host)
        rules = Rules(self._registry, document.global_rules, terminal, settings.overwrite)
        recorder, cache = self._recorder, cache_for(policy, host)

        def assemble(mode: Mode | None) -> tuple[Stages, Callers]:
            chosen = first_backend.pop() if first_backend else select_backend(backend)
            planner = Planner(host, document.sandbox, chosen, environment)
            look, seconds = planner.guards.look, planner.limits.seconds or 0
            approvals = Approvals(ask, settings.approval_timeout, redactor)
            markers = MarkerCheck(real, look, redactor)
            gate = Gate(
                rules, replace(settings, mode=mode), look, approvals, Grants(user, real), markers
            )
            runner = Runner(
                chosen, planner, recorder, redactor, settings, cache, explain, keep_undo
            )
            keys = IdempotencyKeys(recorder, real, user, rules.registry.enabled, seconds)
            return Stages(keys, gate, recorder, runner), Callers(runner.close, recorder.close)

        self._assemble = assemble
        self._by_process = {os.getpid(): assemble(settings.mode)}
        if dry_run or keep_undo or settings.mode == "review":
            self._stages.runner.require_staging()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await in_thread(lambda *_: self.close())

    def close(self) -> None:
        """End the calls that are running, log their outcomes, and close the log."""
        if parts := self._by_process.get(os.getpid()):
            parts[1].close()

    @property
    def policy(self) -> Policy:
        return self._policy

    @property
    def enforcement(self) -> Enforcement:
        """The backend and its level. Each result adds the layers that were applied."""
        return replace(self._enforcement, layers=[], missing=[])

    def tools(self, format: str = "plain") -> Any:
        """The session's tool definitions, as a provider takes them."""
        describe = functools.partial(
            described,
            document=self._policy._document,
            mode=[*self._by_process.values()][-1][0].gate.mode,
            is_confined=self._enforcement.level == "kernel",
        )
        return self._registry.definitions(format, describe)

    def tool_info(self) -> list[ToolInfo]:
        """What those tools may do, in the same order."""
        return [
            ToolInfo(tool.name, tool.filesystem, tool.risk_level, tool.implementation is not None)
            for tool in self._registry.offered()
        ]

    def check(self, tool: str, arguments: _Arguments = None) -> Result:
        """The verdict alone: nothing runs, nobody is asked and nothing is logged."""
        return next(self._preview([_proposal(tool, arguments)]))

    def call(
        self, tool: str, arguments: _Arguments = None, *, idempotency_key: str | None = None
    ) -> Result:
        """Check one call and, if it passes, run it. Under one key it runs at most once."""
        return self._handle([_proposal(tool, arguments)], idempotency_key=idempotency_key)[0]

    def submit(self, message: object) -> list[Result]:
        """Check and run each call in a model's message, in order."""
        return self._handle(parse_proposals(message))

    def exec(
        self,
        argv: Sequence[AnyPath],
        *,
        stdin: Stdin = None,
        stream: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
        memory: int | str | None = None,
        max_output: int | str | None = None,
        read: Sequence[AnyPath] = (),
        tmp: AnyPath | None = None,
        action: str | None = None,
        cancel: threading.Event | None = None,
        cwd: AnyPath | None = None,
        redact: bool = True,
    ) -> Result:
        """Run the host's own command, confined and logged. It may write the workspace.

        With `stream`, output goes to this process's stdout and stderr instead of the result.
        `action` tells a reader of the log what the command is for. Setting `cancel` kills it.
        `cwd` is a folder of the workspace. Without `redact` the result, but never the log, has
        the exact output. The other options change the policy's sandbox, for this command alone.
        """
        require("exec: action", action, str | None, "a string")
        require("exec: cancel", cancel, threading.Event | None, "a threading.Event")
        require("exec: redact", redact, bool, "True or False")
        job = command_job(argv, stdin, stream, cwd, self._stages.runner.planner.host.workspace)
        sandbox = self._policy._document.sandbox
        limits = {"timeout": timeout, "memory": memory, "max_output": max_output}
        changed = overrides(self._stages.runner, sandbox, stream, env, read, tmp, **limits)
        # Names alone, as a variable is the usual place for a secret.
        noted = {
            "action": action,
            "env": sorted(env or ()),
            "read": changed["read"],
            "cwd": job.folder,
            "argv": [*job.argv],
        }
        proposal = Proposal("exec", {name: value for name, value in noted.items() if value})
        fields = {"command": job, "overrides": changed, "exact_output": None if redact else {}}
        return self._handle([proposal], cancel, origin="host", **fields)[0]

    async def acall(
        self, tool: str, arguments: _Arguments = None, *, idempotency_key: str | None = None
    ) -> Result:
        """`call` for asyncio. Cancelling it kills the child."""
        proposals, key = [_proposal(tool, arguments)], idempotency_key
        return await in_thread(
            lambda cancel, loop: self._handle(proposals, cancel, loop=loop, idempotency_key=key)[0]
        )

    async def asubmit(self, message: object) -> list[Result]:
        """`submit` for asyncio."""
        proposals = parse_proposals(message)
        return await in_thread(lambda cancel, loop: self._handle(proposals, cancel, loop=loop))

    async def aexec(
        self, argv: Sequence[AnyPath], *, stdin: Stdin = None, stream: bool = False, **options: Any
    ) -> Result:
        """`exec` for asyncio."""
        options |= {"stdin": stdin, "stream": stream}
        return await in_thread(lambda cancel, _: self.exec(argv, cancel=cancel, **options))

    def undo(self, call_id: str | None = None) -> Result:
        """Take back a call made with `keep_undo`: by default, the last one in this workspace."""
        from fumehood.executor.running.undo import undo

        require("undo: call_id", call_id, str | None, "a string")
        call = self._new_call(Proposal("undo", {"call_id": call_id}), origin="host")
        call.update(dry_run=False)
        with self._callers.entering(call.cancel):
            return undo(call, self._recorder, self._stages.runner.planner.host.workspace)

    def set_mode(self, mode: Mode) -> None:
        """Change the mode. It is logged, and approvals given for the session lapse."""
        if mode not in get_args(Mode):
            raise ConfigurationError(f"no mode {mode!r}; {suggestion(mode, get_args(Mode))}")
        if mode == "review":
            self._stages.runner.require_staging()
        self._log_change("set_mode", {"from": self._stages.gate.mode, "to": mode})
        self._stages.gate.set_mode(mode)

    def grant(
        self,
        tool: str,
        *,
        equals: Mapping[str, Any] | None = None,
        one_of: Mapping[str, Sequence[Any]] | None = None,
        at_least: Mapping[str, float] | None = None,
        at_most: Mapping[str, float] | None = None,
        returned_by: Mapping[str, str | tuple[str, str]] | None = None,
        user: str | None = None,
        uses: int | None = None,
        not_before: datetime | None = None,
        expires: datetime | timedelta | None = None,
    ) -> Grant:
        """Narrow a tool to one task. From now on it runs only where one of its grants covers it.

        The mappings are keyed by argument. `returned_by` names the tool, or (tool, key), whose
        result in this session must have held the value.
        """
        try:
            bounds = (equals or {}, one_of or {}, at_least or {}, at_most or {}, returned_by or {})
            terms = read_terms(self._registry.tools, tool, *bounds, user, uses, not_before, expires)
        except (TypeError, ValueError, AttributeError, OSError) as error:
            raise ConfigurationError(f"grant: {error}") from None
        name = self._log_change("grant", {"tool": tool, **as_logged(terms)})
        grant = Grant(f"grant {name}", terms, lambda: self._log_change("revoke", {"grant": name}))
        self._stages.gate.add_grant(tool, grant)
        return grant

    @property
    def _stages(self) -> Stages:
        return self._parts()[0]

    @property
    def _callers(self) -> Callers:
        return self._parts()[1]

    def _parts(self) -> tuple[Stages, Callers]:
        """A forked worker gets its own: it has none of its parent's threads or sandboxes."""
        if os.getpid() not in self._by_process:
            stages, callers = [*self._by_process.values()][-1]
            if stages.gate.keeps_counts or callers.is_closed:
                raise ConfigurationError(
                    "this supervisor comes from before a fork, and it is closed or has grants or "
                    "rate limits, which processes cannot share; make one in this process"
                )
            self._by_process.setdefault(os.getpid(), self._assemble(stages.gate.mode))
        return self._by_process[os.getpid()]

    def _new_call(self, proposal: Proposal, **fields: Any) -> Call:
        guard_forks()
        result = Result(
            call_id=new_id(),
            provider_call_id=proposal.provider_call_id,
            session_id=self._session,
            tool=shorten(proposal.tool, 200),
            status="allowed",
            rule="built-in: host_command" if "command" in fields else None,
            enforcement=self.enforcement,
            dry_run=self._dry_run,
            _reply_to=Recipient(proposal.format, proposal.provider_call_id, self._max_reply),
        )
        keeps_cache = self._policy._document.sandbox.cache
        return Call(proposal, result, mode=self._stages.gate.mode, may_cache=keeps_cache, **fields)

    def _handle(
        self, proposals: list[Proposal], cancel: threading.Event | None = None, **fields: Any
    ) -> list[Result]:
        if (key := fields.get("idempotency_key")) is not None and not (
            isinstance(key, str) and key
        ):
            raise ConfigurationError("idempotency_key must be a string that is not empty")
        (stages, callers), results, cancel = self._parts(), [], cancel or threading.Event()
        with callers.entering(cancel):
            for proposal in proposals:
                call = self._new_call(proposal, cancel=cancel, **fields)
                results.append(handle(call, stages))
                if call.origin == "model":
                    stages.gate.note_returned(proposal.tool, results[-1])
        return results

    def _preview(self, proposals: Iterable[Proposal]) -> Iterator[Result]:
        calls = self._stages.gate.preview(map(self._new_call, proposals))
        return (self._recorder.redacted(call.result) for call in calls)

    def _log_change(self, name: str, arguments: Mapping[str, Any]) -> str:
        with self._callers.entering(threading.Event()):
            return self._recorder.change(name, arguments)


def _approver(approver: Approver | str | None) -> Approver | None:
    if approver == "terminal":
        from fumehood.executor.admission.terminal_approver import terminal

        return terminal
    if approver is None or callable(approver):
        return approver
    raise ConfigurationError("approver must be a function, 'terminal' or None")


def _secrets(secrets: Iterable[str]) -> dict[str, str]:
    is_list = isinstance(secrets, Iterable) and not isinstance(secrets, str | Mapping)
    secrets = list(secrets) if is_list else ()
    if not is_list or not all(isinstance(each, str) for each in secrets):
        raise ConfigurationError("secrets must be a list of the secret strings themselves")
    return {f"secrets[{index}]": value for index, value in enumerate(secrets) if value.strip()}


def _proposal(tool: str, arguments: _Arguments) -> Proposal:
    return proposal_for(tool, {} if arguments is None else arguments)


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"
