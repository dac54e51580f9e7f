"""The public face. Every method hands over to the one pipeline."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import IO, TYPE_CHECKING, Any, Literal, Self, TypeVar, get_args

from fumehood.executor.admission.approval import Approver, Caller
from fumehood.executor.admission.grant_terms import read_terms
from fumehood.executor.admission.grants import Grant
from fumehood.executor.concurrency import in_order
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.formats.known import definitions
from fumehood.executor.formats.reading import Proposal, parse_proposals, proposal_for
from fumehood.executor.pipeline import Pipeline
from fumehood.executor.policy.document import Mode, Policy
from fumehood.executor.result import Result
from fumehood.executor.tools.templates import unfit_for_argv

if TYPE_CHECKING:
    from concurrent.futures import ThreadPoolExecutor

_MAX_THREADS = 256
_T = TypeVar("_T")
_Path = str | os.PathLike[str]
_Arguments = Mapping[str, Any] | None
_Stdin = str | bytes | IO[Any] | None


class Supervisor:
    """Checks tool calls against a policy, runs them in a sandbox and logs them.

    A rejected or failed call is a `Result`. Only the host's own mistakes raise, as
    `ConfigurationError`. Threads and asyncio tasks may share one supervisor.
    """

    def __init__(
        self,
        workspace: _Path = ".",
        policy: _Path | Policy = "read-only",
        *,
        tools: Iterable[Callable[..., Any]] = (),
        audit: _Path | None = None,
        approver: Approver | Literal["terminal"] | None = None,
        secrets: Iterable[str] = (),
        backend: str = "auto",
        session: str | None = None,
        user: str | None = None,
        explain: bool = False,
        dry_run: bool = False,
        keep_undo: bool = False,
    ) -> None:
        self._pipeline = Pipeline(
            os.fspath(workspace),
            policy if isinstance(policy, Policy) else Policy.load(policy),
            functions=tools,
            audit=None if audit is None else os.fspath(audit),
            approver=_approver(approver),
            secrets=_secrets(secrets),
            backend=backend,
            session=session,
            user=user,
            explain=explain,
            dry_run=dry_run,
            keep_undo=keep_undo,
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._pipeline.close()

    def tools(self, format: str = "plain") -> Any:
        """The session's tool definitions, as a provider takes them."""
        return definitions(format, self._pipeline.registry.offered())

    def check(self, tool: str, arguments: _Arguments = None) -> Result:
        """The verdict alone: nothing runs, nobody is asked and nothing is logged."""
        return next(self._check_in_order([_proposal(tool, arguments)]))

    def call(
        self, tool: str, arguments: _Arguments = None, *, idempotency_key: str | None = None
    ) -> Result:
        """Check one call and, if it passes, run it. Under one key it runs at most once."""
        return self._pipeline.handle(_proposal(tool, arguments), _caller(), idempotency_key)

    def submit(self, message: object) -> list[Result]:
        """Check and run each call in a model's message, in order."""
        return [self._pipeline.handle(each, _caller()) for each in parse_proposals(message)]

    def exec(self, argv: Sequence[_Path], *, stdin: _Stdin = None, stream: bool = False) -> Result:
        """Run the host's own command, confined and logged. It may write the workspace.

        With `stream`, output goes to this process's stdout and stderr instead of the result.
        """
        return self._pipeline.execute(_words(argv), _input(stdin), stream, _caller())

    async def acall(
        self, tool: str, arguments: _Arguments = None, *, idempotency_key: str | None = None
    ) -> Result:
        """`call` for asyncio. Cancelling it kills the child."""
        proposal = _proposal(tool, arguments)
        return await _in_thread(
            lambda caller: self._pipeline.handle(proposal, caller, idempotency_key)
        )

    async def asubmit(self, message: object) -> list[Result]:
        """`submit` for asyncio."""
        proposals = parse_proposals(message)
        return await _in_thread(
            lambda caller: [
                self._pipeline.handle(each, caller)
                for each in proposals
                if not caller.cancel.is_set()
            ]
        )

    async def aexec(
        self, argv: Sequence[_Path], *, stdin: _Stdin = None, stream: bool = False
    ) -> Result:
        """`exec` for asyncio."""
        words, source = _words(argv), _input(stdin)
        return await _in_thread(
            lambda caller: self._pipeline.execute(words, source, stream, caller)
        )

    def undo(self, call_id: str | None = None) -> Result:
        """Take back a call made with `keep_undo`: by default, the last one in this workspace."""
        return self._pipeline.undo(call_id)

    def set_mode(self, mode: Mode) -> None:
        """Change the mode. It is logged, and approvals given for the session lapse."""
        if mode not in get_args(Mode):
            raise ConfigurationError(f"no mode {mode!r}; {suggestion(str(mode), get_args(Mode))}")
        self._pipeline.set_mode(mode)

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
            terms = read_terms(
                self._pipeline.registry.tools,
                tool,
                equals=equals or {},
                one_of=one_of or {},
                at_least=at_least or {},
                at_most=at_most or {},
                returned_by=returned_by or {},
                user=user,
                uses=uses,
                not_before=not_before,
                expires=expires,
            )
        except (TypeError, ValueError, AttributeError, OSError) as error:
            raise ConfigurationError(f"grant: {error}") from None
        return self._pipeline.grant(tool, terms)

    def _run_in_order(
        self, proposals: Iterable[Proposal], jobs: int
    ) -> Generator[Result, None, None]:
        caller = _caller()
        handle = functools.partial(self._pipeline.handle, caller=caller)
        yield from (
            map(handle, proposals)
            if jobs == 1
            else in_order(handle, proposals, jobs, caller.cancel)
        )

    def _check_in_order(self, proposals: Iterable[Proposal]) -> Iterator[Result]:
        return self._pipeline.preview(proposals)


def _approver(approver: Approver | str | None) -> Approver | None:
    if approver == "terminal":
        from fumehood.executor.admission.terminal_approver import terminal

        return terminal
    if approver is None or callable(approver):
        return approver
    raise ConfigurationError("approver must be a function, 'terminal' or None")


def _secrets(secrets: Iterable[str]) -> list[str]:
    values = list(secrets)
    if isinstance(secrets, str | Mapping) or not all(isinstance(each, str) for each in values):
        raise ConfigurationError("secrets must be a list of the secret strings themselves")
    return [value for value in values if value.strip()]


def _caller() -> Caller:
    return Caller(threading.Event())


def _proposal(tool: str, arguments: _Arguments) -> Proposal:
    return proposal_for(tool, {} if arguments is None else arguments)


def _words(argv: Sequence[_Path]) -> tuple[str, ...]:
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


@functools.cache
def _threads(_process: int) -> "ThreadPoolExecutor":
    """Not asyncio's own small pool, which calls that wait for approval would fill."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, "fumehood-call")


async def _in_thread(work: Callable[[Caller], _T]) -> _T:
    import asyncio
    import contextvars

    loop = asyncio.get_running_loop()
    caller = Caller(threading.Event(), loop)
    task = loop.run_in_executor(_threads(os.getpid()), contextvars.copy_context().run, work, caller)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        caller.cancel.set()
        # Until the tree is gone and the outcome is logged. anyio cancels again at every wait.
        while not task.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
