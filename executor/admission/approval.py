"""Asks the host whether a call may run. Anything but a plain yes, in time, is a no."""

import contextlib
import contextvars
import copy
import hashlib
import json
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field

from fumehood.audit.text import json_line, shorten
from fumehood.executor.admission.question import question
from fumehood.executor.admission.shell.rules import commands_in
from fumehood.executor.call import Call
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.result import ApprovalRequest, Effect, Finding
from fumehood.language import N_, _

_POLL_SECONDS = 0.05
_RISKS = {"low": N_("low risk"), "medium": N_("medium risk"), "high": N_("high risk")}
_CHANGES = {"created": N_("created"), "modified": N_("modified"), "deleted": N_("deleted")}


@dataclass(frozen=True)
class Decision:
    """An approver's answer, where True or False says too little."""

    approved: bool
    # Passed on to the model with a refusal.
    reason: str = field(default="", kw_only=True)
    # Do not ask again in this session for calls within the request's scope.
    remember: bool = field(default=False, kw_only=True)


Approver = Callable[[ApprovalRequest], bool | Decision | Awaitable[bool | Decision]]


class Approvals:
    """The approver, and the answers that hold for the session."""

    def __init__(self, approver: Approver | None, timeout: float, redactor: Redactor) -> None:
        self.approver = approver
        self._timeout = timeout
        self._redactor = redactor
        self._remembered: set[str] = set()

    def forget(self) -> None:
        self._remembered = set()

    def covers(self, call: Call) -> bool:
        return bool(self._remembered) and _scope(call)[0] in self._remembered

    def ask(self, call: Call, *, is_review: bool = False) -> None:
        """Notes the answer on the call, and rejects the call unless it is yes."""
        approver = call.approver or self.approver
        name: str | None = getattr(approver, "__name__", type(approver).__name__)
        name = None if approver is None else name
        noted = call.notes["approval"] = {"approver": name, "answer": "remembered"}

        def refuse(code: str, message: str) -> None:
            noted["answer"] = code
            call.reject(Finding("approval", code, message, call.result.rule))

        if self.covers(call):
            return None
        if approver is None:
            reason = call.approval_reason
            return refuse("no_approver", f"the call needs approval ({reason}); nobody can be asked")
        remembered = self._remembered  # An answer given under one mode does not outlast it.
        key, scope = _scope(call)
        answer = _answer_in_time(approver, self.request(call, is_review), call)
        decision = Decision(answer) if isinstance(answer, bool) else answer
        if call.cancel.is_set():
            return refuse("interrupted", "the host cancelled the call")
        if isinstance(answer, TimeoutError):
            return refuse("approval_timeout", "no approval came in time")
        if not isinstance(decision, Decision):
            fault = f"returned a {type(answer).__name__}"
            if isinstance(answer, BaseException):
                import logging

                # Its text is for the host, and not for the model.
                logging.getLogger("fumehood").error("the approver failed", exc_info=answer)
                fault, noted["error"] = (
                    f"raised {type(answer).__name__}",
                    shorten(repr(answer), 2000),
                )
            return refuse("approver_error", f"the approver {fault}, which counts as no")
        if decision.approved is not True:
            reason = f": {shorten(str(decision.reason), 2000)}" if decision.reason else ""
            return refuse("approval_denied", f"the approver refused the call{reason}")
        noted["answer"] = "once"
        if decision.remember and key:
            remembered.add(key)
            noted |= {"answer": "session", "scope": str(scope)}
        return None

    def request(self, call: Call, is_review: bool = False) -> ApprovalRequest:
        scope = _scope(call)[1]
        name, arguments, reason = call.proposal.tool, call.proposal.arguments, call.approval_reason
        effects = list(call.result.effects or ()) if is_review else []
        changes = [_change(each) for each in effects]
        details = [
            _("{name} is {value}", name=json_line(path), value=json_line(place.location.relative))
            for path, place in call.places.items()
            if path != place.location.relative
        ] + changes
        if call.uses_cache and not (is_review or call.result.dry_run):
            details.append(_("what it leaves in ~/.cache is kept for later calls"))
        if call.sandbox.disposable:
            details.append(_("the workspace is disposable: its secrets and .git are not guarded"))
        details += [*_persistent(call), *_network(call, is_review)]
        for line in (call.result.diff or "").split("\n")[:-1]:
            details.append(f"| {line if line.startswith('+') else self._redactor.text(line)}")

        def gist() -> Iterable[str]:
            if call.tool and call.tool.shell_argument and not is_review:
                return commands_in(arguments[call.tool.shell_argument])
            return map(_change, sorted(effects, key=lambda each: each.change == "created"))

        # The model's words lose known values only: were whatever looks secret masked, a model
        # could hide a command.
        mask, risk = self._redactor.known_values, _(_RISKS.get(call.risk_level, call.risk_level))
        heading = _("{tool} ({risk}): {reason}", tool=name, risk=risk, reason=_(reason or ""))
        return ApprovalRequest(
            tool=name,
            arguments=copy.deepcopy(arguments),
            risk_level=call.risk_level,
            reason=str(reason or ""),
            scope=scope and mask(str(scope)),
            _shown_scope=scope and mask(_(scope)),
            text=question(heading, arguments, details, gist, mask),
            timeout=self._timeout,
            effects=effects if is_review else None,
            diff=call.result.diff,
            _digest=_digest(call),
        )


def _digest(call: Call) -> str:
    proposal, state = call.proposal, [call.state.folder, call.state.exported]
    places = [place.location for place in call.places.values()]
    what = [proposal.tool, proposal.arguments, places, state, call.result.diff]
    rights = [call.filesystem, call.network, call.persistent, call.uses_cache]
    facts = [what, rights, call.approval_reason, call.risk_level]
    return hashlib.sha256(json.dumps(facts, sort_keys=True).encode()).hexdigest()


def _change(effect: Effect) -> str:
    return f"{_(_CHANGES.get(effect.change, effect.change))} {json_line(effect.path)}"


def _persistent(call: Call) -> Iterator[str]:
    if call.persistent:
        yield _("it runs in the persistent sandbox, and what it starts may go on")
    if call.state.folder:
        yield _("it starts in {folder}", folder=json_line(call.state.folder))
    for name, value in call.state.exported.items():
        if value is None:
            yield _("{name} is unset", name=name)
        else:
            yield _("{name} is {value}", name=name, value=json_line(value))


def _network(call: Call, is_review: bool) -> Iterator[str]:
    reached = dict.fromkeys(f"{c.host}:{c.port}" for c in call.result.connections if c.allowed)
    if is_review and reached:
        hosts = ", ".join(reached)
        yield _("it has connected to {hosts}; a request cannot be taken back", hosts=hosts)
    elif call.network and not is_review:
        hosts = ", ".join(call.network)
        yield _("it can connect to {hosts}; a request cannot be taken back", hosts=hosts)
    if call.persistent and call.sandbox.publish:
        ports = json_line(call.sandbox.publish)
        yield _("its ports {ports} are open to this machine's programs", ports=ports)


def _scope(call: Call) -> tuple[str | None, str | None]:
    """What approving for the session covers: a key for comparing, and the same in words."""
    # Repeating a call that creates a file overwrites it, which always asks.
    if call.risk_level == "high" or (tool := call.tool) is None or tool.overwrites:
        return None, None
    # Resolved, so that re-pointing a link leaves the scope.
    files = [place.location.relative for place in call.places.values()]
    if tool.approval_scope == "files" and files:
        return json.dumps([tool.name, files]), N_(
            "{tool} on {file}", tool=tool.name, file=json_line(files[0])
        )
    state = [call.state.folder, call.state.exported]
    key = json.dumps([tool.name, files, call.proposal.arguments, state], sort_keys=True)
    if tool.shell_argument:
        scope = N_("{tool} with exactly this command line", tool=tool.name)
    else:
        scope = N_("{tool} with exactly these arguments", tool=tool.name)
    if call.persistent:
        scope = N_("{scope}, this folder and these variables", scope=scope)
    return key, scope


def _answer_in_time(approver: Approver, request: ApprovalRequest, call: Call) -> object:
    """What the approver returned or raised. It gets a thread, so that silence blocks nobody."""
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def consult() -> None:
        try:
            answer = approver(request)
            answers.put(
                _awaited(answer, request, call) if isinstance(answer, Awaitable) else answer
            )
        except BaseException as error:
            answers.put(error)

    deadline = time.monotonic() + request.timeout
    threading.Thread(target=contextvars.copy_context().run, args=[consult], daemon=True).start()
    try:
        while (left := deadline - time.monotonic()) > 0 and not call.cancel.is_set():
            with contextlib.suppress(queue.Empty):
                return answers.get(timeout=min(left, _POLL_SECONDS))
        return TimeoutError()
    finally:
        request._withdrawn.set()


def _awaited(answer: Awaitable[object], request: ApprovalRequest, call: Call) -> object:
    """On the caller's own event loop if there is one, since the approver's objects live there."""
    import asyncio

    async def until_withdrawn() -> object:
        task = asyncio.ensure_future(answer)
        while not (task.done() or request._withdrawn.is_set()):
            await asyncio.wait([task], timeout=_POLL_SECONDS)
        task.cancel()
        return await task

    if call.loop is None:
        return asyncio.run(until_withdrawn())
    return asyncio.run_coroutine_threadsafe(until_withdrawn(), call.loop).result()
