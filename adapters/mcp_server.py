"""Speaks MCP: lists the policy's tools, hands calls to the supervisor and relays its questions."""

import asyncio
import contextlib
import functools
from typing import Any

import mcp_types as types
from mcp import MCPError
from mcp.server import Server, ServerRequestContext
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from fumehood import Decision, Result, Supervisor, __version__, parse_proposals
from fumehood.adapters.mcp_calls import McpCall, McpCalls, PendingApproval

_QUESTION = "approval"
# The form has a box to tick, since a client may accept an empty form without showing it.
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
# Clients commonly give up after 60 seconds without a notice.
_NOTICE_SECONDS = 5
# For each request that a wrapped server may take beside its tools: the SDK's handler and result.
_RELAYED: dict[str, tuple[str, type[types.Result]]] = {
    "resources/list": ("on_list_resources", types.ListResourcesResult),
    "resources/templates/list": ("on_list_resource_templates", types.ListResourceTemplatesResult),
    "resources/read": ("on_read_resource", types.ReadResourceResult),
    "prompts/list": ("on_list_prompts", types.ListPromptsResult),
    "prompts/get": ("on_get_prompt", types.GetPromptResult),
}

_Context = ServerRequestContext[Any]


def build_server(hood: Supervisor, calls: McpCalls) -> Server[Any]:
    confined = hood.enforcement.level == "kernel"
    server = hood.server_info or {"instructions": None, "tools": {}}
    tools = []
    handlers: dict[str, Any] = {}
    for definition, tool in zip(hood.tools("mcp"), hood.tool_info(), strict=True):
        served = server["tools"].get(tool.name, {})
        if "method" in served:
            handler, kind = _RELAYED[served["method"]]
            handlers[handler] = functools.partial(_relay, calls, definition, kind)
            continue
        hints = _annotations(tool.filesystem, tool.has_network, confined)
        # The handshake versions of the protocol allow only an object as structured content.
        schema = served.get("outputSchema", {})
        more = {"output_schema": schema} if schema.get("type") == "object" else {}
        tools.append(types.Tool(**definition, **more, title=served.get("title"), annotations=hints))

    async def list_tools(_: _Context, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=tools)

    async def call_tool(
        context: _Context, params: types.CallToolRequestParams
    ) -> types.CallToolResult | types.InputRequiredResult:
        ended = await _run(calls, context, params.name, params.arguments, params)
        return _reply(ended) if isinstance(ended, Result) else ended

    handlers |= {"on_list_tools": list_tools, "on_call_tool": call_tool}
    return Server("fumehood", version=__version__, instructions=server["instructions"], **handlers)


async def _relay(
    calls: McpCalls, tool: dict[str, Any], kind: type[types.Result], context: _Context, params: Any
) -> types.Result:
    """A request for resources or prompts is a call to the tool that stands for it."""
    given = {name: getattr(params, name) for name in tool["inputSchema"]["properties"]}
    arguments = {name: value for name, value in given.items() if value is not None}
    ended = await _run(calls, context, tool["name"], arguments, params)
    if not isinstance(ended, Result):
        return ended
    if ended.status != "executed":
        raise MCPError(types.INTERNAL_ERROR, ended.text)
    return kind.model_validate(ended.served)


async def _run(
    calls: McpCalls, context: _Context, name: str, arguments: object, params: object
) -> Result | types.InputRequiredResult:
    call = _start_or_resume(calls, context, {"name": name, "arguments": arguments}, params)
    reporting = asyncio.create_task(_report_progress(context, call))
    try:
        while True:
            event = await call.next_event()
            if isinstance(event, Result):
                return event
            if not _can_ask(context):
                event.settle(_CANNOT_ASK)
            elif context.protocol_version not in MODERN_PROTOCOL_VERSIONS:
                await _elicit(context, event)
            elif isinstance(params, types.InputResponseRequestParams):
                return _input_required(event, calls.park(call, event))
            else:
                event.settle(_CANNOT_ASK)  # A request for a list cannot be repeated with an answer.
    except BaseException:
        call.task.cancel()
        raise
    finally:
        reporting.cancel()


async def _report_progress(context: _Context, call: McpCall) -> None:
    """Passes on a wrapped server's notices, and repeats the last so that the client waits on."""
    sent = -1.0
    while True:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_NOTICE_SECONDS):
                await call.has_progressed.wait()
        call.has_progressed.clear()
        done, total, message = call.progress
        sent = done if done > sent else sent + 1e-6  # MCP wants each number above the last.
        await context.session.report_progress(sent, total, message)


def _annotations(filesystem: str, has_network: bool, confined: bool) -> types.ToolAnnotations:
    """Hints that promise only what is enforced. Appending is not, and a request may write."""
    is_open = has_network or not confined
    writes = filesystem in ("append", "write") or is_open
    return types.ToolAnnotations(
        read_only_hint=not writes, destructive_hint=writes, open_world_hint=is_open
    )


def _start_or_resume(
    calls: McpCalls, context: _Context, request: dict[str, Any], params: object
) -> McpCall:
    (proposal,) = parse_proposals(
        {"id": context.request_id, "method": "tools/call", "params": request}
    )
    if not isinstance(params, types.InputResponseRequestParams) or params.request_state is None:
        return calls.start(proposal)
    decision = _decision((params.input_responses or {}).get(_QUESTION))
    resumed = calls.resume(params.request_state, proposal, decision)
    return resumed or calls.start(proposal.refused(_STRAY_ANSWER))


def _can_ask(context: _Context) -> bool:
    capabilities = context.session.client_capabilities
    modes = capabilities.elicitation if capabilities else None
    # A client that names no mode means forms.
    return modes is not None and (modes.form is not None or modes.url is None)


def _input_required(question: PendingApproval, ticket: str) -> types.InputRequiredResult:
    """From protocol 2026-07-28 a server sends no requests: the client repeats its own."""
    form = types.ElicitRequestFormParams(message=question.text, requested_schema=_FORM)
    return types.InputRequiredResult(
        input_requests={_QUESTION: types.ElicitRequest(params=form)}, request_state=ticket
    )


async def _elicit(context: _Context, question: PendingApproval) -> None:
    """Ask by a request of our own, and withdraw it if the supervisor stops waiting."""
    asking = asyncio.create_task(
        context.session.elicit_form(question.text, _FORM, context.request_id)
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
    # envelope. So it carries words only where a wrapped server sent them that way.
    if not isinstance(result.value, int | float):
        reply.pop("structuredContent", None)
    if result.served and not result.limit:
        reply["content"] += result.served.get("content", [])
        if isinstance(result.served.get("structuredContent"), dict):
            reply["structuredContent"] = result.served["structuredContent"]
    return types.CallToolResult.model_validate(reply)
