"""pydantic-ai: the policy's tools as a toolset, and a workspace backend."""

import asyncio
import base64
import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pydantic_ai import ApprovalRequired, BinaryContent, RunContext, Tool, ToolFailed, ToolReturn
from pydantic_ai.messages import ModelMessage
from pydantic_ai.toolsets import FunctionToolset
from pydantic_ai.workspaces import (
    CommandResult,
    WorkspaceOutputLimitError,
    WorkspaceRef,
    WorkspaceTimeoutError,
    WorkspaceUnavailableError,
)
from pydantic_ai.workspaces.protocol import validate_timeout

from fumehood import ConfigurationError, Supervisor
from fumehood.adapters.conversation import Entry, follow, own_text
from fumehood.adapters.framework_shell import Shell
from fumehood.adapters.framework_tools import Definition, definitions, pause_key

__all__ = ["FumehoodWorkspace", "toolset"]
_POLL_SECONDS = 0.5


def toolset(hood: Supervisor) -> FunctionToolset[Any]:
    """A call that needs approval ends the run with `DeferredToolRequests`.

    The question is its metadata's `text`. Give the agent that type among its `output_type`.
    """
    return FunctionToolset([_tool(hood, each) for each in definitions(hood)], id="fumehood")


def _history(messages: list[ModelMessage]) -> Iterator[Entry]:
    for message in messages:
        parts: Sequence[Any] = message.parts
        results = [each.tool_call_id for each in parts if each.part_kind.endswith("tool-return")]
        yield from (("result", each) for each in results)
        # What a tool adds to its result travels beside that result, as a prompt of the user's.
        for each in () if results else parts:
            if each.part_kind == "user-prompt":
                yield "user", own_text(each.content)


def _tool(hood: Supervisor, definition: Definition) -> Tool[Any]:
    async def call(context: RunContext[Any], /, **arguments: Any) -> Any:
        tool, approver = definition.tool, None
        key = pause_key(context.tool_call_id, tool, arguments)
        await asyncio.to_thread(follow, hood, _history(context.messages), context.tool_call_id)
        if context.tool_call_approved:
            approver = await asyncio.to_thread(hood.resume, key)
        elif request := hood.check(tool, arguments).request:
            await asyncio.to_thread(hood.pause, key, request)
            raise ApprovalRequired({"text": request.text, "reason": request.reason})
        result = await hood.acall(tool, arguments, approver=approver)
        if result.status != "executed":
            note = "\nThe reply to a failed call cannot show its pictures." if result.images else ""
            raise ToolFailed(result.text + note)
        images = [
            BinaryContent(base64.b64decode(each.data), media_type=each.media_type)
            for each in result.images
        ]
        return ToolReturn(result.text, content=images) if images else result.text

    # Commands that a model gives together often depend on each other.
    writes = any(i.name == definition.tool and i.filesystem != "read" for i in hood.tool_info())
    return Tool.from_schema(call, *definition[1:], takes_ctx=True, sequential=writes)


class FumehoodWorkspace:
    """A run's `workspace`. Its commands and file operations are lines for `run_terminal`."""

    def __init__(self, hood: Supervisor, ref: WorkspaceRef | None = None) -> None:
        self._shell, self._ref = Shell(hood), ref
        self._own = WorkspaceRef(provider="fumehood", id=hood.workspace)

    @property
    def ref(self) -> WorkspaceRef | None:
        return self._ref

    async def working_dir(self) -> str:
        if self._ref not in (None, self._own):
            raise WorkspaceUnavailableError("this reference names another workspace")
        if not os.path.isdir(self._own.id):
            raise WorkspaceUnavailableError(f"the workspace {self._own.id} no longer exists")
        self._ref = self._own
        return self._shell.inside(self._own.id)

    async def run(
        self,
        command: str | Sequence[str],
        *,
        shell: bool = False,
        env: Mapping[str, str] | None = None,
        timeout: float | None = None,
    ) -> CommandResult:
        if isinstance(command, str) != shell:
            raise TypeError("give a list of arguments, or a shell command with shell=True")
        validate_timeout(timeout)
        await self.working_dir()
        line = command if isinstance(command, str) else shlex.join(command)
        running = asyncio.create_task(self._shell.arun(line, timeout, env or {}))
        try:
            # A folder that the host removes stays mounted, so the command would not notice.
            while not (await asyncio.wait([running], timeout=_POLL_SECONDS))[0]:
                await self.working_dir()
            ended = running.result()
        except ConfigurationError as error:  # The supervisor is closed.
            raise WorkspaceUnavailableError(str(error)) from None
        finally:
            running.cancel()
            await asyncio.wait([running])
        await self.working_dir()
        streams = {"stdout": ended.stdout, "stderr": ended.stderr}
        if ended.timed_out:
            raise WorkspaceTimeoutError("the command ran out of time", **streams)
        if ended.truncated:
            kept = max(len(each.encode()) for each in streams.values())
            raise WorkspaceOutputLimitError("the output passed max_output", limit=kept, **streams)
        return CommandResult(exit_code=ended.exit_code, **streams)
