"""LangChain and LangGraph: the policy's tools, and a sandbox for Deep Agents."""

import asyncio
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import HumanMessage, ToolMessage
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt
from pydantic import PrivateAttr

from fumehood import ApprovalRequest, Decision, Result, Supervisor
from fumehood.adapters.conversation import Entry, follow, own_text
from fumehood.adapters.deep_agents import FumehoodSandbox
from fumehood.adapters.framework_tools import Definition, definitions, pause_key

__all__ = ["FumehoodSandbox", "tools"]
# The fields of an approval request that an interrupt shows.
_SHOWN = ("tool", "arguments", "risk_level", "reason", "text")


def tools(hood: Supervisor) -> list[BaseTool]:
    """In a graph with a checkpointer, a call that needs approval interrupts the run.

    Resume it with `Command(resume=True)`. Any other answer refuses, and a string gives the reason.
    """
    return [_LangChainTool(hood, each) for each in definitions(hood)]


def _history(settings: dict[str, Any]) -> Iterator[Entry]:
    """The graph's messages. Outside a graph, or in one without `messages`, there are none."""
    try:
        messages = settings["__pregel_read"]("messages")
    except KeyError:
        return
    # A model may have written a subgraph's prompt, and middleware marks the messages that it adds.
    is_nested = "|" in settings.get("checkpoint_ns", "")
    for each in messages if isinstance(messages, list) else ():
        if isinstance(each, ToolMessage):
            yield "result", each.tool_call_id
        elif isinstance(each, HumanMessage) and not (
            is_nested or each.name or each.additional_kwargs
        ):
            yield "user", own_text(each.content)


class _LangChainTool(BaseTool):
    """One of the policy's tools. Its arguments go to the supervisor as the model wrote them."""

    handle_tool_error: Any = True
    _hood: Supervisor = PrivateAttr()
    _tool: str = PrivateAttr()

    def __init__(self, hood: Supervisor, definition: Definition) -> None:
        tool, name, description, schema = definition
        super().__init__(
            name=name, description=description, args_schema={"properties": {}, **schema}
        )
        self._hood, self._tool = hood, tool

    def _to_args_and_kwargs(self, tool_input: Any, tool_call_id: str | None) -> Any:
        """Keeps the input whole, since LangChain would take an argument named `config` itself."""
        return (tool_input, tool_call_id), {}

    def _run(self, arguments: Any, call_id: str | None, config: RunnableConfig) -> Any:
        approver = self._approver(arguments, call_id, config)
        return self._message(self._hood.call(self._tool, arguments, approver=approver), call_id)

    async def _arun(self, arguments: Any, call_id: str | None, config: RunnableConfig) -> Any:
        approver = await asyncio.to_thread(self._approver, arguments, call_id, config)
        result = await self._hood.acall(self._tool, arguments, approver=approver)
        return self._message(result, call_id)

    def _approver(self, arguments: Any, call_id: str | None, config: RunnableConfig) -> Any:
        """LangGraph runs this again on resuming, and `interrupt` then returns the answer."""
        settings = ensure_config(config).get("configurable", {})
        follow(self._hood, _history(settings), call_id)
        if not settings.get("__pregel_checkpointer"):
            return None  # Nothing could resume, so the supervisor's own approver is asked.
        key = pause_key([str(settings.get("thread_id")), call_id], self._tool, arguments)
        as_shown = self._hood.resume(key)
        request = self._hood.check(self._tool, arguments).request
        if not (as_shown or request):
            return None
        try:
            answer = interrupt(request and {name: getattr(request, name) for name in _SHOWN})
        except GraphInterrupt:
            if request is None:
                return None
            self._hood.pause(key, request)
            raise
        if answer is True:
            return as_shown
        reason = answer if isinstance(answer, str) else ""
        if request is None:  # The refusal still holds, though the call now needs no approval.
            raise ToolException(f"The call did not run: a person refused it. {reason}")

        def paused_run(_: ApprovalRequest) -> Decision:
            return Decision(False, reason=reason)

        return paused_run

    def _message(self, result: Result, call_id: str | None) -> Any:
        images = [
            {"type": "image", "base64": each.data, "mime_type": each.media_type}
            for each in result.images
        ]
        content: Any = [{"type": "text", "text": result.text}, *images] if images else result.text
        if call_id is None:
            return content
        fields: dict[str, Any] = {"tool_call_id": call_id, "name": self.name}
        if result.status == "executed":
            return ToolMessage(content, **fields)
        # Anthropic refuses an error that holds a picture, so the host alone gets those.
        text = result.text
        if images:
            text += "\nPictures are not shown for a call that failed."
        return ToolMessage(text, status="error", artifact=images or None, **fields)
