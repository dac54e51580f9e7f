"""Speaks MCP: lists the policy's tools, hands calls to the supervisor and relays its questions."""

import asyncio
from typing import Any

import mcp_types as types
from mcp.server import Server, ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fumehood import Decision, Result, Supervisor, __version__, parse_proposals
from fumehood.adapters.mcp_calls import McpCall, McpCalls, Question

_QUESTION = "approval"
# A box to tick, since a client may accept a form without fields unseen.
_FORM: dict[str, Any] = {
    "type": "object",
    "properties": {"approve": {"type": "boolean", "title": "Approve, once", "default": False}},
    "required": ["approve"],
}
_CANNOT_ASK = Decision(
    False, reason="it needs approval, and this MCP client cannot ask its user (no form elicitation)"
)
_STRAY_ANSWER = (
    "the approval sent with this call was used already, has expired or is not for this call; "
    "send the call again without it"
)

_Context = ServerRequestContext[Any]


def build_server(hood: Supervisor, calls: McpCalls) -> Server[Any]:
    confined = hood.enforcement.level == "kernel"
    tools = [
        types.Tool(
            **definition, annotations=_annotations(tool.filesystem, tool.has_network, confined)
        )
        for definition, tool in zip(hood.tools("mcp"), hood.tool_info(), strict=True)
    ]

    async def list_tools(_: _Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        call = _start_or_resume(calls, context, params)
        try:
            while isinstance(event := await call.next_event(), Question):
                if not _can_ask(context):
                    event.settle(_CANNOT_ASK)
                elif context.protocol_version in MODERN_PROTOCOL_VERSIONS:
                    return _input_required(event, calls.park(call, event))
                else:
                    await _elicit(context, event)
        except BaseException:
            call.task.cancel()
            raise
        return _reply(event)

    return Server("fumehood", version=__version__, on_list_tools=list_tools, on_call_tool=call_tool)


def _annotations(filesystem: str, has_network: bool, confined: bool) -> types.ToolAnnotations:
    """Only what is enforced. Appending cannot be, and a request may change anything."""
    is_open = has_network or not confined
    writes = filesystem in ("append", "write") or is_open
    return types.ToolAnnotations(
        read_only_hint=not writes, destructive_hint=writes, open_world_hint=is_open
    )


def _start_or_resume(
    calls: McpCalls, context: _Context, params: types.CallToolRequestParams
) -> McpCall:
    request = {"name": params.name, "arguments": params.arguments}
    (proposal,) = parse_proposals(
        {"id": context.request_id, "method": "tools/call", "params": request}
    )
    if params.request_state is None:
        return calls.start(proposal)
    decision = _decision((params.input_responses or {}).get(_QUESTION))
    resumed = calls.resume(params.request_state, proposal, decision)
    return resumed or calls.start(proposal.refused(_STRAY_ANSWER))


def _can_ask(context: _Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode means forms.
    return modes is not None and (modes.form is not None or modes.url is None)


def _message(question: Question) -> str:
    return f"Approval needed: {question.text}"


def _input_required(question: Question, ticket: str) -> types.InputRequiredResult:
    """From protocol 2026-07-28 a server sends no requests: the client repeats its own."""
    form = types.ElicitRequestFormParams(message=_message(question), requested_schema=_FORM)
    return types.InputRequiredResult(
        input_requests={_QUESTION: types.ElicitRequest(params=form)}, request_state=ticket
    )


async def _elicit(context: _Context, question: Question) -> None:
    """Ask by a request of our own, and withdraw it if the supervisor stops waiting."""
    asking = asyncio.create_task(
        context.session.elicit_form(_message(question), _FORM, context.request_id)
    )
    either: list[asyncio.Future[Any]] = [asking, question.answer]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if asking.done():
            question.settle(_decision(asking.exception() or asking.result()))
    finally:
        asking.cancel()


def _decision(answer: object) -> Decision:
    if not isinstance(answer, types.ElicitResult):
        return Decision(False, reason="the MCP client gave no usable answer")
    return Decision(answer.action == "accept" and (answer.content or {}).get("approve") is True)


def _reply(result: Result) -> types.CallToolResult:
    reply = result.reply()
    # A client may show its model the structured content instead of the text, and it has no
    # envelope. So it carries only what cannot hold words.
    if not isinstance(result.value, int | float):
        reply.pop("structuredContent", None)
    return types.CallToolResult.model_validate(reply)
