"""Asks the host whether a call may run. Anything but a plain yes, in time, is a no."""

import contextlib
import contextvars
import copy
import json
import queue
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator
from dataclasses import dataclass, field

from fumehood.audit.text import json_line, shorten
from fumehood.executor.admission.question import question, socket_details
from fumehood.executor.admission.shell.rules import commands_in
from fumehood.executor.call import Call
from fumehood.executor.common.digests import json_digest
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.result import ApprovalRequest, Effect, Finding
from fumehood.language import N_, _

_POLL_SECONDS = 0.05
_RISKS = {"low": N_("low risk"), "medium": N_("medium risk"), "high": N_("high risk")}
_CHANGES = {"created": N_("created"), "modified": N_("modified"), "deleted": N_("deleted")}


@dataclass(frozen=True)
class Decision:
    """An approver's answer, for when True or False is not enough."""

    approved: bool
    # With a refusal, the model is told this reason.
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
        """Notes the answer on the call, and rejects the call unless the answer is yes."""
        approver = call.approver or self.approver
        name = None if approver is None else getattr(approver, "__name__", type(approver).__name__)
        noted = call.notes["approval"] = {"approver": name, "answer": "remembered"}
        if self.covers(call):
            return
        if refusal := self._refusal(approver, call, is_review):
            noted["answer"] = refusal[0]
            call.reject(Finding("approval", *refusal, call.result.rule))

    def _refusal(
        self, approver: Approver | None, call: Call, is_review: bool
    ) -> tuple[str, str] | None:
        """Asks the approver. Returns a code and a message, or None for a yes."""
        if approver is None:
            reason = call.approval_reason
            return "no_approver", f"the call needs approval ({reason}); nobody can be asked"
        noted = call.notes["approval"]
        # A change of mode replaces this set, so an answer given under the old mode is dropped.
        remembered = self._remembered
        key, scope = _scope(call)
        answer = _answer_in_time(approver, self.request(call, is_review), call)
        decision = Decision(answer) if isinstance(answer, bool) else answer
        if call.cancel.is_set():
            return "interrupted", "the host cancelled the call"
        if isinstance(answer, TimeoutError):
            return "approval_timeout", "no approval came in time"
        if not isinstance(decision, Decision):
            verb = "returned a"
            if isinstance(answer, BaseException):
                import logging

                # The error's text goes to the host and the log, and never to the model.
                logging.getLogger("fumehood").error("the approver failed", exc_info=answer)
                noted["error"] = shorten(repr(answer), 2000)
                verb = "raised"
            message = f"the approver {verb} {type(answer).__name__}, which counts as no"
            return "approver_error", message
        if decision.approved is not True:
            reason = f": {shorten(str(decision.reason), 2000)}" if decision.reason else ""
            return "approval_denied", f"the approver refused the call{reason}"
        noted["answer"] = "once"
        if decision.remember and key:
            remembered.add(key)
            noted.update(answer="session", scope=str(scope))
        return None

    def request(self, call: Call, is_review: bool = False) -> ApprovalRequest:
        scope = _scope(call)[1]
        name, arguments = call.proposal.tool, call.proposal.arguments
        reason = call.approval_reason
        effects = list(call.result.effects or ()) if is_review else []
        details = [
            _("{name} is {value}", name=json_line(path), value=json_line(place.location.relative))
            for path, place in call.places.items()
            if path != place.location.relative
        ] + [_change(each) for each in effects]
        if call.uses_cache and not (is_review or call.result.dry_run):
            details.append(_("what it leaves in ~/.cache is kept for later calls"))
        if call.sandbox.disposable:
            details.append(_("the workspace is disposable: its secrets and .git are not protected"))
        details += [*_persistent(call), *_network(call, is_review), *socket_details(call.sockets)]
        for line in (call.result.diff or "").split("\n")[:-1]:
            details.append(f"| {line if line.startswith('+') else self._redactor.text(line)}")

        def summary() -> Iterable[str]:
            if call.tool and call.tool.shell_argument and not is_review:
                return commands_in(arguments[call.tool.shell_argument])
            return map(_change, sorted(effects, key=lambda each: each.change == "created"))

        # Only known secrets are masked, as a model could hide a command in what only looks secret.
        mask = self._redactor.known_values
        risk = _(_RISKS.get(call.risk_level, call.risk_level))
        heading = _("{tool} ({risk}): {reason}", tool=name, risk=risk, reason=_(reason or ""))
        return ApprovalRequest(
            tool=name,
            arguments=copy.deepcopy(arguments),
            risk_level=call.risk_level,
            reason=mask(str(reason)) if call.doubt else str(reason or ""),
            scope=scope and mask(str(scope)),
            _shown_scope=scope and mask(_(scope)),
            text=question(heading, arguments, details, summary, mask),
            timeout=self._timeout,
            effects=effects if is_review else None,
            diff=call.result.diff,
            _about=call.asks_about or ("review" if is_review else "call"),
            _digest=_digest(call),
        )


def _digest(call: Call) -> str:
    state = [call.state.folder, call.state.exported]
    places = [place.location for place in call.places.values()]
    what = [call.proposal.tool, call.proposal.arguments, places, state, call.result.diff]
    rights = [call.filesystem, call.network, call.persistent, call.uses_cache, *call.sockets]
    # A doubt names calls, and another process may know of other ones.
    reason = "untrusted_text" if call.doubt else call.approval_reason
    return json_digest([what, rights, reason, call.risk_level])


def _change(effect: Effect) -> str:
    return f"{_(_CHANGES.get(effect.change, effect.change))} {json_line(effect.path)}"


def _persistent(call: Call) -> Iterator[str]:
    if call.persistent:
        yield _("it runs in the persistent sandbox, and what it starts may go on")
    if call.types_to:  # The job has the folder and variables with which it was started.
        return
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
    if call.network and call.sandbox.deny_network and not is_review:
        yield _("it cannot connect to {hosts}", hosts=", ".join(call.sandbox.deny_network))
    if call.persistent and call.sandbox.publish:
        ports = json_line(call.sandbox.publish)
        yield _("its ports {ports} are open to this machine's programs", ports=ports)


def _scope(call: Call) -> tuple[str | None, str | None]:
    """What approving for the session covers: a key for comparing, and the same in words."""
    tool = call.tool
    # Repeating a call that creates a file overwrites it, which always asks.
    # The same text means something else at another prompt.
    if call.risk_level == "high" or tool is None or tool.overwrites or call.types_to:
        return None, None
    # The paths are resolved, so a link that later points elsewhere is outside the scope.
    files = [place.location.relative for place in call.places.values()]
    if tool.approval_scope == "files" and files:
        scope = N_("{tool} on {file}", tool=tool.name, file=json_line(files[0]))
        return json.dumps([tool.name, files]), scope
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
    """What the approver returned or raised. It runs in a thread, so that the wait can time out."""
    answers: queue.SimpleQueue[object] = queue.SimpleQueue()

    def consult() -> None:
        try:
            answer: object = approver(request)
            if isinstance(answer, Awaitable):
                answer = _awaited(answer, request, call)
            answers.put(answer)
        except BaseException as error:
            answers.put(error)

    deadline = time.monotonic() + request.timeout
    threading.Thread(target=contextvars.copy_context().run, args=[consult], daemon=True).start()
    try:
        while time.monotonic() < deadline and not call.cancel.is_set():
            left = max(0, deadline - time.monotonic())
            with contextlib.suppress(queue.Empty):
                return answers.get(timeout=min(left, _POLL_SECONDS))
        return TimeoutError()
    finally:
        request._withdrawn.set()


def _awaited(answer: Awaitable[object], request: ApprovalRequest, call: Call) -> object:
    """Awaits on the caller's event loop if it has one, since the approver's objects live there."""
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
