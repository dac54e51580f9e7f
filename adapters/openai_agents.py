"""OpenAI Agents: the policy's tools, and a sandbox client."""

import asyncio
import io
import os
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from agents import FunctionTool, RunContextWrapper, ToolOutputImage, ToolOutputText
from agents.sandbox import errors
from agents.sandbox.manifest import Manifest
from agents.sandbox.session import (
    BaseSandboxClient,
    BaseSandboxSession,
    SandboxSession,
    SandboxSessionState,
)
from agents.sandbox.snapshot import NoopSnapshot, NoopSnapshotSpec
from agents.sandbox.snapshot_defaults import resolve_default_local_snapshot_spec
from agents.sandbox.types import ExecResult
from agents.tool_context import ToolContext

from fumehood import ConfigurationError, Supervisor, parse_proposals
from fumehood.adapters.conversation import Entry, follow, own_text
from fumehood.adapters.framework_shell import Shell
from fumehood.adapters.framework_tools import Definition, definitions, pause_key

__all__ = ["FumehoodSandboxClient", "tools"]
_NO_SNAPSHOTS = "the workspace is the user's own folder, so it is never saved or restored"


def tools(hood: Supervisor) -> list[FunctionTool]:
    """A call that needs approval interrupts the run. Approve each one by itself."""
    return [_tool(hood, each) for each in definitions(hood)]


def _history(run: RunContextWrapper[Any]) -> Iterator[Entry]:
    """The run's input. Of the calls that it has made since, a tool can see only the refused."""
    items: list[Any] = run.turn_input
    for item in items:
        if str(item.get("type")).endswith("_output"):
            yield "result", str(item.get("call_id"))
        elif item.get("role") == "user":
            yield "user", own_text(item.get("content"))
    for record in run._approvals.values():  # noqa: SLF001 - The SDK has no public list of them.
        yield from (("result", each) for each in record.rejected)


def _tool(hood: Supervisor, definition: Definition) -> FunctionTool:
    tool, name, description, schema = definition

    async def needs_approval(run: RunContextWrapper[Any], arguments: Any, call_id: str) -> bool:
        await asyncio.to_thread(follow, hood, _history(run), call_id)
        if request := hood.check(tool, arguments).request:
            await asyncio.to_thread(hood.pause, pause_key(call_id, tool, arguments), request)
        return request is not None

    async def invoke(context: ToolContext[Any], text: str) -> Any:
        # From the text, so that broken JSON and repeated keys are refused as anywhere else.
        call = {"type": "function_call", "call_id": context.tool_call_id, "name": tool}
        [proposal] = parse_proposals({**call, "arguments": text})
        await asyncio.to_thread(follow, hood, _history(context), context.tool_call_id)
        approver = None
        if context.is_tool_approved(name, context.tool_call_id):
            key = pause_key(context.tool_call_id, tool, proposal.arguments)
            approver = await asyncio.to_thread(hood.resume, key)
        [result] = await hood.asubmit(proposal, approver=approver)
        images = [
            ToolOutputImage(image_url=f"data:{each.media_type};base64,{each.data}")
            for each in result.images
        ]
        return [ToolOutputText(text=result.text), *images] if images else result.text

    return FunctionTool(
        name, description, schema, invoke, strict_json_schema=False, needs_approval=needs_approval
    )


class _State(SandboxSessionState):
    """What a paused run keeps. It holds no authority: the supervisor is always the client's."""

    type: Literal["fumehood"] = "fumehood"


class _Session(BaseSandboxSession):
    """A session whose commands and file operations are lines for `run_terminal`."""

    def __init__(self, hood: Supervisor, state: SandboxSessionState, *, is_resumed: bool) -> None:
        manifest = state.manifest
        if manifest.root not in (hood.workspace, hood.terminal_workspace):
            raise ConfigurationError(f"the sandbox's root can only be {hood.workspace}")
        # The model is told the root, and the session's own commands name it.
        state.manifest = manifest.model_copy(update={"root": hood.terminal_workspace})
        grants = manifest.extra_path_grants
        if grants or manifest.users or manifest.groups or manifest.mount_targets():
            raise ConfigurationError("a manifest cannot add paths, mounts or users; use the policy")
        self.state, self._shell = state, Shell(hood)
        self._is_resumed, self._is_running = is_resumed, False

    async def _ensure_backend_started(self) -> None:
        # A resumed session must not write the manifest's files again, over the model's work.
        self._set_start_state_preserved(self._is_resumed)

    async def _after_start(self) -> None:
        self._is_resumed = self._is_running = True

    async def _shutdown_backend(self) -> None:
        self._is_running = False

    async def running(self) -> bool:
        return self._is_running and os.path.isdir(self.state.manifest.root)

    async def _exec_internal(
        self, *command: str | Path, timeout: float | None = None
    ) -> ExecResult:
        words = [str(word) for word in command]
        match words:
            case ["sh" | "bash" | "/bin/sh" | "/bin/bash", "-c" | "-lc", line]:
                pass  # The terminal is a shell already, and its rules should see the line itself.
            case _:
                line = shlex.join(words)
        env = await self.state.manifest.environment.resolve()
        ended = await self._shell.arun(line, timeout, env)
        if ended.timed_out:
            raise errors.ExecTimeoutError(command=command, timeout_s=timeout)
        stderr = ended.stderr + ("[fumehood] the output was cut short\n" if ended.truncated else "")
        return ExecResult(
            stdout=ended.stdout.encode(), stderr=stderr.encode(), exit_code=ended.exit_code
        )

    async def mkdir(self, path: Path | str, *, parents: bool = False, user: Any = None) -> None:
        """Skips making the root, which every session does first, so that no person is asked."""
        if not (parents and str(path) == self.state.manifest.root):
            await super().mkdir(path, parents=parents, user=user)

    async def read(self, path: Path, *, user: Any = None) -> io.IOBase:
        name = self._named(path, user, for_write=False)
        try:
            return io.BytesIO(await asyncio.to_thread(self._shell.read, name))
        except FileNotFoundError as error:
            raise errors.WorkspaceReadNotFoundError(path=path, cause=error) from error
        except OSError as error:
            raise errors.WorkspaceArchiveReadError(path=path, cause=error) from error

    async def write(self, path: Path, data: io.IOBase, *, user: Any = None) -> None:
        name, content = self._named(path, user, for_write=True), data.read()
        try:
            content = content.encode() if isinstance(content, str) else content
            await asyncio.to_thread(self._shell.write, name, content)
        except OSError as error:
            raise errors.WorkspaceArchiveWriteError(path=path, message=str(error)) from error

    async def persist_workspace(self) -> io.IOBase:
        raise ConfigurationError(_NO_SNAPSHOTS)

    async def hydrate_workspace(self, data: io.IOBase) -> None:
        raise ConfigurationError(_NO_SNAPSHOTS)

    def _named(self, path: Path, user: object, *, for_write: bool) -> str:
        if user:
            raise ConfigurationError("the sandbox has one user")
        return str(self.normalize_path(path, for_write=for_write))


class FumehoodSandboxClient(BaseSandboxClient[None]):
    """The `client` of a `SandboxRunConfig`. Every session works in the supervisor's workspace."""

    backend_id = "fumehood"
    supports_default_options = True

    def __init__(self, hood: Supervisor) -> None:
        self._hood = hood

    async def create(
        self, *, snapshot: Any = None, manifest: Manifest | None = None, options: None = None
    ) -> SandboxSession:
        is_none = snapshot is None or isinstance(snapshot, NoopSnapshot | NoopSnapshotSpec)
        # The runner passes that default where the user has asked for nothing.
        if not is_none and snapshot != resolve_default_local_snapshot_spec():
            raise ConfigurationError(_NO_SNAPSHOTS)
        manifest = self._validate_manifest_for_create(manifest or Manifest())
        if manifest.root == Manifest().root:
            manifest = manifest.model_copy(update={"root": self._hood.workspace}, deep=True)
        state = _State(manifest=manifest, snapshot=NoopSnapshot(id="fumehood"))
        return self._wrap_session(_Session(self._hood, state, is_resumed=False))

    async def resume(self, state: SandboxSessionState) -> SandboxSession:
        if not isinstance(state.snapshot, NoopSnapshot):
            raise ConfigurationError(_NO_SNAPSHOTS)
        return self._wrap_session(_Session(self._hood, state, is_resumed=True))

    async def delete(self, session: SandboxSession) -> SandboxSession:
        """The workspace stays, and so does whatever the supervisor keeps running."""
        return session

    def serialize_session_state(self, state: SandboxSessionState) -> dict[str, object]:
        """With the workspace's own path, since the next supervisor may have another copy."""
        manifest = state.manifest.model_copy(update={"root": self._hood.workspace})
        return super().serialize_session_state(state.model_copy(update={"manifest": manifest}))

    def deserialize_session_state(self, payload: dict[str, object]) -> SandboxSessionState:
        return self._deserialize_session_state_payload(payload, _State)
