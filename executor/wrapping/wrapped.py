"""Another MCP server, run confined, whose tools the supervisor offers as its own."""

import contextlib
import json
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from fumehood.audit.text import shorten, visible
from fumehood.executor.call import Call
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.recording.redaction import Redactor
from fumehood.executor.result import Alert, Finding
from fumehood.executor.wrapping.mcp_client import (
    LONGEST_MESSAGE,
    McpClient,
    NoAnswerError,
    RefusedError,
)
from fumehood.executor.running.planner import Planner
from fumehood.executor.running.start_failures import grants_needed
from fumehood.executor.spawning import Spawned
from fumehood.executor.tools.tool import Filesystem, Served
from fumehood.profiles.job import Outcome, Output, SandboxError, Traffic, Usage
from fumehood.profiles.process import KILLED
from fumehood.profiles.profile import Profile

_START_SECONDS = 60
_ENDING_SECONDS = 2


class WrappedServer:
    """It is started again when it has ended, or when its sandbox no longer fits the mode."""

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

    def definitions(self, access: Filesystem) -> list[dict[str, Any]]:
        """Starts it. Raises ConfigurationError."""
        cancel = threading.Event()
        try:
            client = self._connected(access, cancel)
            return client.list_tools(time.monotonic() + _START_SECONDS, cancel)
        except (NoAnswerError, RefusedError) as error:
            raise ConfigurationError(self._why_not_started(error)) from None
        except SandboxError as error:
            raise ConfigurationError(str(error)) from None

    def call(self, call: Call, profile: Profile) -> Outcome:
        """It may reject the call, which then has not reached the server. Raises SandboxError."""
        assert call.tool is not None
        served = call.tool.implementation
        assert isinstance(served, Served)
        with self._lock:
            before, had_started = self._client, self._access is not None
            client = self._connected(call.filesystem, call.cancel)
        if had_started and client is not before:
            message = "The server was started again, so what it held in memory is gone."
            call.warn(Alert("sandbox_restarted", None, message))
        began, gateway = time.monotonic(), getattr(client.server._process, "gateway", None)
        tally = gateway and gateway.open_tally(call.ask_host)
        deadline = began + (profile.limits.seconds or math.inf)
        ending: dict[str, Any] = {"exit_code": 1, "killed": False, "stderr": Output()}
        try:
            # Asked each time, as a server need not say that it has changed.
            now = [
                each
                for each in client.list_tools(deadline, call.cancel)
                if each["name"] == call.tool.name
            ]
            if now != [served.definition]:
                message = "the server has changed or removed this tool since it was listed"
                call.reject(Finding("registry", "tool_changed", message, "built-in: tool_changed"))
            name, arguments = call.tool.name, dict(call.proposal.arguments)
            answer = (
                {} if call.is_rejected else client.call_tool(name, arguments, deadline, call.cancel)
            )
            reply = _as_reply(answer)
            ending["exit_code"] = int("error" in reply)
        except RefusedError as error:
            reply = {"error": f"the server refused the call: {error}"}
        except NoAnswerError as error:
            reply, ending = self._after_its_end(client, error, call.cancel)
        finally:
            traffic = gateway.close_tally(tally) if gateway else Traffic()
        if "error" in reply and not ending["stderr"].size:  # So that a denial can be read from it.
            ending["stderr"] = Output(tail=reply["error"].encode(errors="replace")[-4096:])
        data = json.dumps(reply, ensure_ascii=False).encode(errors="replace")
        usage = Usage(round(time.monotonic() - began, 4), 0, 0)
        replied = Output(data, size=len(data))
        return Outcome(
            client.server._enforcement,
            usage=usage,
            stdout=Output(),
            reply=replied,
            traffic=traffic,
            **ending,
        )

    def hang_up(self) -> None:
        """As MCP's clients do: a server gets a moment to end by itself."""
        if client := self._client:
            client.server.stdin.raw.close()  # type: ignore[attr-defined]
            with contextlib.suppress(TimeoutError):
                client.server.wait(_ENDING_SECONDS)

    def end(self) -> None:
        """Returns once its processes are gone."""
        with self._lock:
            if client := self._client:
                if client.has_ended.is_set():  # So that its own exit status is the one on record.
                    with contextlib.suppress(TimeoutError):
                        client.server.wait(_ENDING_SECONDS)
                self.close()
                client.server.wait()

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.close()

    def _connected(self, access: Filesystem, cancel: threading.Event) -> McpClient:
        with self._lock:
            if self._client and (self._client.has_ended.is_set() or self._access != access):
                self.end()
            if self._client is None:
                self._client, self._access = McpClient(self._spawn(access)), access
                try:
                    self._client.greet(time.monotonic() + _START_SECONDS, cancel)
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
        words = client.last_words()
        is_stopped = error.is_late or cancel.is_set() or result.limit is not None
        ending = {
            "exit_code": KILLED if is_stopped else result.exit_code or 1,
            "killed": is_stopped,
            "limit": "time" if error.is_late else result.limit,
            "stderr": Output(words, words, len(words)),
        }
        cause = f"sent more than {LONGEST_MESSAGE >> 20} MiB" if client.sent_too_much else "ended"
        return {
            "error": f"the server {cause} before it answered; the next call starts it again"
        }, ending

    def _why_not_started(self, error: Exception) -> str:
        client = self._client
        assert client is not None
        self.end()
        result, said = client.server.wait(), client.last_words()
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


def _as_reply(result: dict[str, Any]) -> dict[str, Any]:
    """In the form in which our own tools answer."""
    parts = result.get("content", ())
    images = [
        {"media_type": each["mimeType"], "data": each["data"]}
        for each in parts
        if each["type"] == "image"
    ]
    value = "\n".join(_texts(parts)) or result.get("structuredContent")
    if result.get("isError"):
        return {"error": value if isinstance(value, str) else "the tool failed"}
    return {"value": value, "images": images}


def _texts(parts: list[dict[str, Any]]) -> Iterator[str]:
    for part in parts:
        match part:
            case {"text": str(text)} | {"resource": {"text": str(text)}}:
                yield text
            case {"type": "resource_link", "uri": str(uri)}:
                yield uri
            case {"type": str(kind)} if kind != "image":
                yield f"[{shorten(kind, 20)} content is left out]"
