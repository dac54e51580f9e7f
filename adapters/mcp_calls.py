"""The calls that an MCP client has under way, and the questions that they wait on.

A call that needs approval stays paused inside the supervisor, with the arguments that were shown
and, in review mode, with its staged changes. An answer can only resume that call, so nothing that
a client sends with it can change what runs.
"""

import asyncio
import contextvars
import json
import secrets
from collections.abc import Awaitable
from typing import NamedTuple

from fumehood import ApprovalRequest, Decision, Proposal, Result, Supervisor


class PendingApproval(NamedTuple):
    text: str
    # This future is cancelled once the supervisor has stopped waiting.
    answer: asyncio.Future[Decision]

    def settle(self, decision: Decision) -> None:
        if not self.answer.done():
            self.answer.set_result(decision)


class McpCall:
    """A call in its own task, because from protocol 2026-07-28 it outlives its first request."""

    def __init__(self, hood: Supervisor, proposal: Proposal) -> None:
        self.proposal = proposal
        self._events: asyncio.Queue[PendingApproval | None] = asyncio.Queue()
        # A wrapped server's latest notice: how much is done, of what total, and a message.
        self.progress: tuple[float, float | None, str | None] = (0, None, None)
        self.has_progressed = asyncio.Event()
        self._loop = asyncio.get_running_loop()
        context = contextvars.copy_context()
        context.run(_current.set, self)
        running = hood.asubmit(proposal, on_progress=self._note_progress)
        self.task = asyncio.create_task(running, context=context)
        self.task.add_done_callback(lambda _: self._events.put_nowait(None))

    async def next_event(self) -> PendingApproval | Result:
        return await self._events.get() or self.task.result()[0]

    async def ask(self, text: str) -> Decision:
        question = PendingApproval(text, self._loop.create_future())
        self._events.put_nowait(question)
        return await question.answer

    def _note_progress(self, done: float, total: float | None, message: str | None) -> None:
        self.progress = done, total, message
        self._loop.call_soon_threadsafe(self.has_progressed.set)


_current: contextvars.ContextVar[McpCall] = contextvars.ContextVar("call")


def mcp_client(request: ApprovalRequest) -> Awaitable[Decision]:
    """The supervisor's approver. The log knows it by this name."""
    return _current.get().ask(f"Approval needed: {request.text}")


class McpCalls:
    """One client's running calls, and those that wait for its answer."""

    def __init__(self, hood: Supervisor) -> None:
        self._hood = hood
        self._running: set[McpCall] = set()
        self._parked: dict[str, tuple[McpCall, PendingApproval]] = {}

    def start(self, proposal: Proposal) -> McpCall:
        call = McpCall(self._hood, proposal)
        self._running.add(call)
        call.task.add_done_callback(lambda _: self._running.discard(call))
        return call

    def park(self, call: McpCall, question: PendingApproval) -> str:
        """Keeps the call waiting. Returns a random ticket, which the answer must come with."""
        ticket = secrets.token_urlsafe()
        self._parked[ticket] = call, question
        question.answer.add_done_callback(lambda _: self._parked.pop(ticket, None))
        return ticket

    def resume(self, ticket: str, proposal: Proposal, decision: Decision) -> McpCall | None:
        """The call that was waiting for this answer, if any. Any use spends the ticket."""
        if ticket not in self._parked:
            return None
        call, question = self._parked.pop(ticket)
        if proposal.problem or _identity(proposal) != _identity(call.proposal):
            question.settle(Decision(False, reason="the answer came with another call"))
            return None
        question.settle(decision)
        return call

    async def end(self) -> None:
        """Returns when every child is gone and every outcome is logged."""
        for call in self._running:
            call.task.cancel()
        await asyncio.gather(*(call.task for call in self._running), return_exceptions=True)


def _identity(proposal: Proposal) -> str:
    # Calls are compared as text, because Python takes 1, 1.0 and true for equal.
    return json.dumps([proposal.tool, proposal.arguments], sort_keys=True)
