"""Asks the host whether a call may run. Anything but a plain yes, in time, is a no."""

import contextlib
import contextvars
import copy
import json
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, NamedTuple

from fumehood.audit.text import json_line, shorten
from fumehood.executor.admission.checks import Verdict
from fumehood.executor.admission.question import question
from fumehood.executor.admission.shell.rules import commands_in
from fumehood.executor.formats.reading import Proposal
from fumehood.executor.policy.document import Risk
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.result import Effect, Finding
from fumehood.executor.tools.builtins import REPLACING, TERMINAL

if TYPE_CHECKING:
    import asyncio

_POLL_SECONDS = 0.05


@dataclass(frozen=True, kw_only=True)
class ApprovalRequest:
    tool: str
    # A copy: changing it does not change what runs.
    arguments: dict[str, Any]
    risk_level: Risk
    reason: str
    # What `Decision(remember=True)` would cover. None if it cannot be remembered.
    scope: str | None
    # The whole request, safe to print, with known secrets masked.
    text: str
    # Seconds until silence counts as no.
    timeout: float
    # In review mode, what the call has changed in its staged copy. Otherwise None.
    effects: list[Effect] | None = None
    diff: str | None = None
    # Set once nobody is waiting for the answer any more.
    _withdrawn: threading.Event = field(default_factory=threading.Event, repr=False)


@dataclass(frozen=True)
class Decision:
    """An approver's answer, where True or False says too little."""

    approved: bool
    # Passed on to the model with a refusal.
    reason: str = field(default="", kw_only=True)
    # Do not ask again in this session for calls within the request's scope.
    remember: bool = field(default=False, kw_only=True)


Approver = Callable[[ApprovalRequest], bool | Decision | Awaitable[bool | Decision]]


class Caller(NamedTuple):
    """How the host's own task reaches a call that is under way."""

    cancel: threading.Event
    loop: "asyncio.AbstractEventLoop | None" = None


class Staged(NamedTuple):
    """Changes that wait for a review."""

    reason: str
    effects: list[Effect]
    diff: str


class Answer(NamedTuple):
    refusal: Finding | None
    # For the log: who was asked, and what they said.
    record: dict[str, str | None]


class Approvals:
    def __init__(self, approver: Approver | None, timeout: float, redactor: Redactor) -> None:
        self._approver = approver
        name: str = getattr(approver, "__name__", type(approver).__name__)
        self._name = None if approver is None else name
        self._timeout = timeout
        self._redactor = redactor
        self._remembered: set[str] = set()

    def forget(self) -> None:
        self._remembered = set()

    def covers(self, proposal: Proposal, verdict: Verdict) -> bool:
        return bool(self._remembered) and _scope(proposal, verdict)[0] in self._remembered

    def ask(
        self, proposal: Proposal, verdict: Verdict, caller: Caller, staged: Staged | None = None
    ) -> Answer:
        if staged:  # Each diff is its own question, so no answer is remembered.
            verdict = replace(
                verdict, risk_level="high", approval_reason=staged.reason, rule="session.mode"
            )

        def refusal(code: str, message: str) -> Answer:
            finding = Finding("approval", code, message, verdict.rule)
            return Answer(finding, {"approver": self._name, "answer": code})

        if self.covers(proposal, verdict):
            return Answer(None, {"approver": self._name, "answer": "remembered"})
        if self._approver is None:
            reason = verdict.approval_reason
            return refusal(
                "no_approver", f"the call needs approval ({reason}); nobody can be asked"
            )
        remembered = self._remembered  # An answer given under one mode does not outlast it.
        key, scope = _scope(proposal, verdict)
        request = self._request(proposal, verdict, scope, staged)
        answer = _answer_in_time(self._approver, request, caller)
        if caller.cancel.is_set():
            return refusal("interrupted", "the host cancelled the call")
        if isinstance(answer, TimeoutError):
            return refusal("approval_timeout", "no approval came in time")
        decision = Decision(answer) if isinstance(answer, bool) else answer
        if not isinstance(decision, Decision):
            kind = type(answer).__name__
            fault = f"raised {kind}" if isinstance(answer, BaseException) else f"returned a {kind}"
            return refusal("approver_error", f"the approver {fault}, which counts as no")
        if decision.approved is not True:
            reason = f": {shorten(str(decision.reason), 2000)}" if decision.reason else ""
            return refusal("approval_denied", f"the approver refused the call{reason}")
        if decision.remember and key:
            remembered.add(key)
            return Answer(None, {"approver": self._name, "answer": "session", "scope": scope})
        return Answer(None, {"approver": self._name, "answer": "once"})

    def _request(
        self, proposal: Proposal, verdict: Verdict, scope: str | None, staged: Staged | None
    ) -> ApprovalRequest:
        reason = verdict.approval_reason or ""
        lines = []
        for path, place in verdict.places.items():
            if path != place.location.relative:
                lines.append(f"  {json_line(path)} is {json_line(place.location.relative)}")
        if staged:
            lines += (f"  {effect.change} {json_line(effect.path)}" for effect in staged.effects)
            for line in staged.diff.split("\n")[:-1]:
                is_new = line.startswith("+")
                lines.append(f"  | {line if is_new else self._redactor.text(line)}")
        # The model's words lose known values only: were whatever looks secret masked, a model
        # could hide a command.
        mask = self._redactor.known_values
        heading = f"{proposal.tool} ({verdict.risk_level} risk): {reason}"

        def gist() -> Iterator[str]:
            if staged:
                losses_first = sorted(staged.effects, key=lambda each: each.change == "created")
                yield from (f"{each.change} {json_line(each.path)}" for each in losses_first)
            elif verdict.tool and verdict.tool.builtin == TERMINAL:
                yield from commands_in(proposal.arguments["cmd"])

        return ApprovalRequest(
            tool=proposal.tool,
            arguments=copy.deepcopy(proposal.arguments),
            risk_level=verdict.risk_level,
            reason=reason,
            scope=scope and mask(scope),
            text=question(heading, proposal.arguments, lines, gist, mask),
            timeout=self._timeout,
            effects=list(staged.effects) if staged else None,
            diff=staged.diff if staged else None,
        )


def _scope(proposal: Proposal, verdict: Verdict) -> tuple[str | None, str | None]:
    """What approving for the session covers: a key for comparing, and the same in words."""
    # Repeating a call that creates a file overwrites it, which always asks.
    if verdict.risk_level == "high" or verdict.tool is None or verdict.tool.builtin in REPLACING:
        return None, None
    # Resolved, so that re-pointing a link leaves the scope.
    files = [place.location.relative for place in verdict.places.values()]
    if verdict.tool.builtin and files:
        return json.dumps([proposal.tool, files]), f"{proposal.tool} on {json_line(files[0])}"
    what = "this command line" if verdict.tool.builtin == TERMINAL else "these arguments"
    key = json.dumps([proposal.tool, files, proposal.arguments], sort_keys=True)
    return key, f"{proposal.tool} with exactly {what}"


def _answer_in_time(approver: Approver, request: ApprovalRequest, caller: Caller) -> object:
    """What the approver returned or raised. It gets a thread, so that silence blocks nobody."""
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def consult() -> None:
        try:
            answer = approver(request)
            answers.put(
                _awaited(answer, request, caller) if isinstance(answer, Awaitable) else answer
            )
        except BaseException as error:
            answers.put(error)

    deadline = time.monotonic() + request.timeout
    threading.Thread(target=contextvars.copy_context().run, args=[consult], daemon=True).start()
    try:
        while (left := deadline - time.monotonic()) > 0 and not caller.cancel.is_set():
            with contextlib.suppress(queue.Empty):
                return answers.get(timeout=min(left, _POLL_SECONDS))
        return TimeoutError()
    finally:
        request._withdrawn.set()


def _awaited(answer: Awaitable[object], request: ApprovalRequest, caller: Caller) -> object:
    """On the caller's own event loop if there is one, since the approver's objects live there."""
    import asyncio

    async def until_withdrawn() -> object:
        task = asyncio.ensure_future(answer)
        while not (task.done() or request._withdrawn.is_set()):
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        task.cancel()
        return await task

    if caller.loop is None:
        return asyncio.run(until_withdrawn())
    return asyncio.run_coroutine_threadsafe(until_withdrawn(), caller.loop).result()
