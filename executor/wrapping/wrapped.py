"""Another MCP server, run confined, whose tools the supervisor offers as its own."""

import contextlib
import json
import math
import re
import threading
import time
from collections.abc import Callable
from typing import Any

from fumehood.audit.text import shorten, visible
from fumehood.executor.call import Call
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.host.spawning import Spawned
from fumehood.executor.planning.planner import Planner
from fumehood.executor.recording.redaction import LOOKAHEAD, Redactor
from fumehood.executor.result import Alert, Finding
from fumehood.executor.running.start_failures import grants_needed
from fumehood.executor.tools.tool import Filesystem, Served
from fumehood.executor.wrapping.content import as_reply, for_client, without_encoded_secrets
from fumehood.executor.wrapping.mcp_client import (
    LONGEST_MESSAGE,
    UNREADABLE,
    McpClient,
    NoAnswerError,
    RefusedError,
)
from fumehood.profiles.copies import moved
from fumehood.profiles.job import Outcome, Output, SandboxError, Traffic, Usage
from fumehood.profiles.process import KILLED
from fumehood.profiles.profile import Profile
from fumehood.profiles.sink import Sink

_START_SECONDS = 60
_ENDING_SECONDS = 2
# A result would cut a longer error short, so a longer error is given as stderr.
_LONGEST_ERROR = 1500


class WrappedServer:
    """A confined server. It restarts when it has ended, or its sandbox no longer fits the mode."""

    def __init__(
        self,
        argv: tuple[str, ...],
        spawn: Callable[[Filesystem], Spawned],
        planner: Planner,
        redactor: Redactor,
    ) -> None:
        self.argv, self._spawn, self._planner, self._redactor = argv, spawn, planner, redactor
        self._client: McpClient | None = None
        self._access: Filesystem | None = None
        self._lock = threading.RLock()

    def describe(self, access: Filesystem) -> dict[str, Any]:
        """Starts the server and asks what it offers. Raises ConfigurationError."""
        cancel = threading.Event()
        try:
            client = self._connected(access, cancel)
            return {
                "tools": client.list_tools(time.monotonic() + _START_SECONDS, cancel),
                "capabilities": client.capabilities,
                "instructions": client.instructions,
            }
        except (NoAnswerError, RefusedError) as error:
            raise ConfigurationError(self._why_not_started(error)) from None
        except SandboxError as error:
            raise ConfigurationError(str(error)) from None

    def call(self, call: Call, profile: Profile) -> Outcome:
        """Sends the call to the server, or rejects it before sending. Raises SandboxError."""
        with self._lock:
            before, had_started = self._client, self._access is not None
            client = self._connected(call.filesystem, call.cancel)
        if had_started and client is not before:
            message = "The server was started again, so what it held in memory is gone."
            call.warn(Alert("sandbox_restarted", None, message))
        began = time.monotonic()
        gateway = getattr(client.server._process, "gateway", None)
        tally = gateway and gateway.open_tally(call.ask_host)
        deadline = began + (profile.limits.seconds or math.inf)
        ending: dict[str, Any] = {"exit_code": 1, "killed": False, "stderr": Output()}
        try:
            reply = self._ask(client, call, _arguments(call, profile), deadline)
            ending["exit_code"] = int("error" in reply)
        except RefusedError as error:
            reply = {"error": str(error)}
        except NoAnswerError as error:
            reply, ending = self._after_its_end(client, error, call.cancel)
        finally:
            traffic = gateway.close_tally(tally) if gateway else Traffic()
        if len(reply.get("error", "")) > _LONGEST_ERROR:
            sink = Sink(profile.limits.kept_output, LOOKAHEAD)
            sink.feed(reply["error"].encode(errors="replace"))
            reply["error"], ending["stderr"] = "the tool failed", sink.output()
        elif "error" in reply and not ending["stderr"].size:  # A denial is read from the tail.
            ending["stderr"] = Output(tail=reply["error"].encode(errors="replace")[-4096:])
        data = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
        return Outcome(
            client.server._enforcement,
            usage=Usage(round(time.monotonic() - began, 4), 0, 0),
            stdout=Output(),
            reply=Output(data, size=len(data)),
            traffic=traffic,
            **ending,
        )

    def hang_up(self) -> None:
        """Closes the server's stdin and gives it a moment to end by itself, as MCP clients do."""
        if client := self._client:
            client.server.stdin.raw.close()  # type: ignore[attr-defined]
            with contextlib.suppress(TimeoutError):
                client.server.wait(_ENDING_SECONDS)

    def end(self) -> None:
        """Ends the server, and returns once its processes are gone."""
        with self._lock:
            if client := self._client:
                if (
                    client.has_ended.is_set()
                ):  # Waiting puts the server's own exit status on record.
                    with contextlib.suppress(TimeoutError):
                        client.server.wait(_ENDING_SECONDS)
                self.close()
                client.server.wait()

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _ask(
        self, client: McpClient, call: Call, params: dict[str, Any], deadline: float
    ) -> dict[str, Any]:
        assert call.tool is not None
        assert isinstance(call.tool.implementation, Served)
        definition = call.tool.implementation.definition
        method = definition.get("method", "tools/call")
        if method == "tools/call":
            # The tools are listed for every call, because a server need not announce a change.
            listed = client.list_tools(deadline, call.cancel)
            if [each for each in listed if each["name"] == call.tool.name] != [definition]:
                message = "the server has changed or removed this tool since it was listed"
                call.reject(Finding("registry", "tool_changed", message, "built-in: tool_changed"))
                return {}
            params = {"name": call.tool.name, "arguments": params}

        def report(done: float, total: float | None, message: str | None) -> None:
            if call.on_progress:
                message = message and shorten(self._redactor.text(message), 500)
                call.on_progress(done, total, message)

        answer = client.request(method, params, deadline, call.cancel, report)
        redacted = without_encoded_secrets(answer, self._redactor)
        shown = {"structuredContent": redacted} if method.endswith("/list") else redacted
        try:
            reply = as_reply(shown, self._redactor)
            call.update(served=for_client(redacted if call.exact_output is None else answer))
        except ValueError:
            raise RefusedError(f"{UNREADABLE} (it has broken base64)") from None
        return reply

    def _connected(self, access: Filesystem, cancel: threading.Event) -> McpClient:
        with self._lock:
            if self._client and (self._client.has_ended.is_set() or self._access != access):
                self.end()
            if self._client is None:
                self._client, self._access = McpClient(self._spawn(access)), access
                try:
                    self._client.handshake(time.monotonic() + _START_SECONDS, cancel)
                except (NoAnswerError, RefusedError) as error:
                    raise SandboxError(self._why_not_started(error)) from None
            return self._client

    def _after_its_end(
        self, client: McpClient, error: NoAnswerError, cancel: threading.Event
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        with self._lock:
            if self._client is client:
                self.end()
        result = client.server.wait()
        words = client.stderr_tail()
        is_stopped = error.is_late or cancel.is_set() or result.limit is not None
        ending = {
            "exit_code": KILLED if is_stopped else result.exit_code or 1,
            "killed": is_stopped,
            "limit": "time" if error.is_late else result.limit,
            "stderr": Output(words, words, len(words)),
        }
        cause = f"sent more than {LONGEST_MESSAGE >> 20} MiB" if client.sent_too_much else "ended"
        message = f"the server {cause} before it answered; the next call starts it again"
        return {"error": message}, ending

    def _why_not_started(self, error: Exception) -> str:
        client = self._client
        assert client is not None
        self.end()
        result, said = client.server.wait(), client.stderr_tail()
        cause = result.error if result.status != "killed" or result.limit else None
        if isinstance(error, NoAnswerError) and error.is_late:
            cause = f"it did not answer in {_START_SECONDS} seconds"
        cause = cause or str(error) or f"it ended with status {result.exit_code}"
        lines = [f"the server did not start: {self._redactor.text(cause)}"]
        if result.status != "sandbox_error" and result.enforcement.level == "kernel":
            lines += grants_needed(self.argv, self._planner, said)
        if words := self._redactor.text(said.decode(errors="replace")).strip().splitlines():
            errors = [line for line in words if re.match(r"\S*(?:Error|Exception|error)", line)]
            lines.append(f"it said: {visible(shorten((errors or words)[-1], 500))}")
        return "; ".join(lines)


def _arguments(call: Call, profile: Profile) -> dict[str, Any]:
    """Where the server sees a copy at a path of its own, a value that is a path follows it."""

    def followed(value: Any) -> Any:
        if isinstance(value, list):
            return [*map(followed, value)]
        if profile.origin and isinstance(value, str) and "\n" not in value:
            return moved(value, profile.origin, profile.workspace)
        return value

    return {name: followed(value) for name, value in call.proposal.arguments.items()}
