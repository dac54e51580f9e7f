"""The one path from a proposal to a result: checks, approval, log, confined child, log."""

import copy
import getpass
import os
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import IO, Any, Self, TypeVar

from fumehood.audit.log import database_files, default_path
from fumehood.audit.text import shorten
from fumehood.executor.approval import ApprovalRequest, Approver, ask
from fumehood.executor.builtin_tools import REPLACING
from fumehood.executor.checks import Place, Rules, Verdict, judge
from fumehood.executor.confinement import Confinement, Needs
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.functions import function_tool
from fumehood.executor.grounds import Grounds, importable_from, settle_grounds
from fumehood.executor.jobs import job_for
from fumehood.executor.policy import Policy
from fumehood.executor.proposals import Proposal, parse_proposals, proposal_for
from fumehood.executor.registry import Registry
from fumehood.executor.result import Finding, Result, Status
from fumehood.executor.runner import Runner
from fumehood.executor.settings import limits_of
from fumehood.executor.templates import unfit_for_argv
from fumehood.executor.tools import FileFunction, PickledFunction
from fumehood.profiles.backend import BACKENDS, Job, select_backend
from fumehood.profiles.environment import secret_variables

_T = TypeVar("_T")
_Path = str | os.PathLike[str]
_Stdin = str | bytes | IO[Any] | None
# What the supervisor imports only when it first needs it.
_LATE_IMPORTS = ("asyncio", "difflib", "jsonschema_rs", "psutil")


class Supervisor:
    """Checks tool calls against a policy, runs them in a sandbox and logs them.

    A rejected or failed call is a `Result`. Only the host's own mistakes raise, as
    `ConfigurationError`.
    """

    def __init__(
        self,
        workspace: _Path = ".",
        *,
        policy: _Path | Policy = "read-only",
        tools: Iterable[Callable[..., Any]] = (),
        audit: _Path | None = None,
        approver: Approver | None = None,
        backend: str = "auto",
        session: str | None = None,
        user: str | None = None,
        explain: bool = False,
    ) -> None:
        if backend not in BACKENDS:
            raise ConfigurationError(f"no backend {backend!r}; {suggestion(backend, BACKENDS)}")
        self._policy = policy if isinstance(policy, Policy) else Policy.load(policy)
        self._approver = approver
        self._session = session or _new_id()
        self._explain = explain
        self._backend = select_backend(backend)

        document = self._policy._document
        secrets = secret_variables(os.environ)
        functions = [function_tool(function, secrets) for function in tools]
        registry = Registry(document, self._policy._name, functions)
        self._rules = Rules(registry, document.session.mode, document.global_rules)

        log = os.path.abspath(default_path() if audit is None else audit)
        text_copy = _text_copy(log, document.global_rules.audit_log)
        audit_files = [*database_files(log), *filter(None, [text_copy])]
        grounds = settle_grounds(
            os.fspath(workspace), document.sandbox, audit_files, self._sources()
        )
        _guard_imports(grounds)
        self._confinement = Confinement(grounds, document.sandbox, self._backend)
        self._runner = Runner(self._backend, self._confinement, log, text_copy, user or _login())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._runner.close()

    def check(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """The verdict alone: nothing runs, nobody is asked and nothing is logged."""
        return next(self._check_in_order([_proposal(tool, arguments)]))

    def call(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """Check one call and, if it passes, run it."""
        return self._handle(_proposal(tool, arguments), None)

    def submit(self, message: object) -> list[Result]:
        """Check and run each call in a model's message, in order."""
        return [self._handle(proposal, None) for proposal in parse_proposals(message)]

    def exec(self, argv: Sequence[_Path], *, stdin: _Stdin = None, stream: bool = False) -> Result:
        """Run the host's own command, confined and logged. It may write the workspace.

        With `stream`, output goes to this process's stdout and stderr instead of the result.
        """
        return self._exec(argv, stdin, stream, None)

    async def acall(self, tool: str, arguments: Mapping[str, Any] | None = None) -> Result:
        """`call` for asyncio. Cancelling it kills the child."""
        proposal = _proposal(tool, arguments)
        return await _in_thread(lambda cancel: self._handle(proposal, cancel))

    async def asubmit(self, message: object) -> list[Result]:
        """`submit` for asyncio."""
        proposals = parse_proposals(message)
        return await _in_thread(
            lambda cancel: [self._handle(each, cancel) for each in proposals if not cancel.is_set()]
        )

    async def aexec(
        self, argv: Sequence[_Path], *, stdin: _Stdin = None, stream: bool = False
    ) -> Result:
        """`exec` for asyncio."""
        return await _in_thread(lambda cancel: self._exec(argv, stdin, stream, cancel))

    def _handle(self, proposal: Proposal, cancel: threading.Event | None) -> Result:
        verdict = judge(proposal, self._rules, self._confinement.look)
        findings = verdict.findings or self._last_objection(proposal, verdict)
        context = self._context(proposal)
        if findings:
            return self._runner.refuse(self._result(proposal, "rejected", findings), context)
        limits = limits_of(self._policy._document.sandbox, streaming=False)
        untrusted = self._confinement.grounds.untrusted
        job, needs = job_for(verdict, proposal.arguments, limits, untrusted)
        job = replace(job, observe=self._explain, cancel=cancel)
        return self._runner.run(self._result(proposal, "allowed", []), context, job, needs)

    def _last_objection(self, proposal: Proposal, verdict: Verdict) -> list[Finding]:
        assert verdict.tool is not None
        if verdict.tool.implementation is None:
            message = f"{proposal.tool} has no command or function, so it can only be checked"
            return [Finding("registry", "no_implementation", message)]
        if verdict.approval_reason is None:
            return []
        arguments = copy.deepcopy(proposal.arguments)
        request = ApprovalRequest(
            proposal.tool, arguments, verdict.risk_level, verdict.approval_reason
        )
        refusal = ask(self._approver, request)
        return [refusal] if refusal else []

    def _exec(
        self, argv: Sequence[_Path], stdin: _Stdin, stream: bool, cancel: threading.Event | None
    ) -> Result:
        words = _command_words(argv)
        proposal = Proposal("exec", {"argv": list(words)})
        job = Job(words, _input(stdin), stream=stream, observe=self._explain, cancel=cancel)
        needs = Needs(filesystem="write", streaming=stream)
        call = self._result(proposal, "allowed", [])
        return self._runner.run(call, {**self._context(proposal), "origin": "host"}, job, needs)

    def _check_in_order(self, proposals: Iterable[Proposal]) -> Iterator[Result]:
        """Verdicts as a run would give them: a file that a built-in would create then exists."""
        created: set[str] = set()

        def look(path: str) -> Place:
            place = self._confinement.look(path)
            if place.location.real not in created:
                return place
            return replace(place, location=place.location._replace(kind="file"))

        for proposal in proposals:
            verdict = judge(proposal, self._rules, look)
            if verdict.findings:
                yield self._result(proposal, "rejected", verdict.findings)
            elif verdict.approval_reason:
                needed = Finding("approval", "approval_required", verdict.approval_reason)
                yield self._result(proposal, "needs_approval", [needed])
            else:
                if verdict.tool and verdict.tool.builtin in REPLACING:
                    created.update(place.location.real for place in verdict.places.values())
                yield self._result(proposal, "allowed", [])

    def _require_code(self) -> None:
        """For a caller that means to run things: refuse tools that can only be checked."""
        for name in self._rules.registry.enabled:
            tool = self._rules.registry.tools[name]
            if tool.implementation is None and tool.risk_level != "forbidden":
                raise ConfigurationError(
                    f"{self._policy._name}: tool {name} has no command or function, and no "
                    "built-in has its name and parameters; it can be checked but not run"
                )

    def _describe_sandbox(self) -> str:
        return self._backend.describe(self._confinement.plan(Needs(filesystem="write")).profile)

    def _result(self, proposal: Proposal, status: Status, findings: list[Finding]) -> Result:
        return Result(
            call_id=_new_id(),
            provider_call_id=proposal.provider_call_id,
            session_id=self._session,
            tool=shorten(proposal.tool, 200),
            status=status,
            findings=findings,
            enforcement=copy.deepcopy(self._backend.enforcement),
        )

    def _context(self, proposal: Proposal) -> dict[str, Any]:
        """What the log keeps about a call beside its result."""
        return {
            "origin": "model",
            "arguments": proposal.arguments,
            **({} if proposal.raw is None else {"raw": proposal.raw}),
            "workspace": self._confinement.grounds.workspace,
            "policy": self._policy._file or self._policy._name,
            "mode": self._rules.mode,
        }

    def _sources(self) -> Iterator[str]:
        """The files that decide what runs: the policy and the tools' code."""
        if self._policy._file:
            yield self._policy._file
        for tool in self._rules.registry.tools.values():
            match tool.implementation:
                case FileFunction(file):
                    yield file
                case PickledFunction(_, sources):
                    yield from sources


def _new_id() -> str:
    return os.urandom(8).hex()


def _login() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        return f"uid {os.getuid()}"


def _proposal(tool: str, arguments: Mapping[str, Any] | None) -> Proposal:
    is_mapping = isinstance(arguments, Mapping)
    return proposal_for(
        tool, dict(arguments or {}) if is_mapping or arguments is None else arguments
    )


def _text_copy(log: str, name: str | None) -> str | None:
    path = os.path.join(os.path.dirname(log), name) if name else None
    if path in database_files(log):
        raise ConfigurationError(f"global_rules.audit_log: {name} is the database's own name")
    return path


def _command_words(argv: Sequence[_Path]) -> tuple[str, ...]:
    if isinstance(argv, str | bytes):
        raise ConfigurationError("exec takes a list of words; for a line, use ['sh', '-c', line]")
    words = tuple(map(os.fsdecode, argv))
    if not words or not words[0]:
        raise ConfigurationError("exec needs a program to run")
    for word in words:
        if problem := unfit_for_argv(word):
            raise ConfigurationError(f"exec: an argument {problem}")
    return words


def _input(stdin: _Stdin) -> bytes | int:
    if stdin is None or isinstance(stdin, bytes):
        return stdin or b""
    return stdin.encode() if isinstance(stdin, str) else stdin.fileno()


def _guard_imports(grounds: Grounds) -> None:
    """A child that can write to a folder on the import path could plant a module for us to load."""
    if folders := importable_from(grounds):
        for name in _LATE_IMPORTS:
            __import__(name)
        warnings.warn(
            f"tools can write to {folders[0]}, which is on this program's import path, so a tool "
            "could plant a module there for it to import; use a separate workspace, or `python -P`",
            RuntimeWarning,
            stacklevel=3,
        )


async def _in_thread(work: Callable[[threading.Event], _T]) -> _T:
    import asyncio

    cancel = threading.Event()
    task = asyncio.ensure_future(asyncio.to_thread(work, cancel))
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancel.set()
        await asyncio.wait([task])  # Until the tree is gone and the outcome is logged.
        raise
