"""Speaks MCP to a confined server, over its stdin and stdout. Only JSON comes back."""

import contextlib
import logging
import threading
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import CancelledError, wait
from importlib.metadata import version
from typing import Any

import anyio
import mcp_types as types
from anyio.from_thread import start_blocking_portal
from mcp import ClientSession, MCPError
from mcp.shared.message import SessionMessage

from fumehood.executor.spawning import Spawned
from fumehood.profiles.sink import Sink

LONGEST_MESSAGE = 32 << 20
_MAX_TOOLS = 1000
_POLL_SECONDS = 0.05
# The SDK would log a server's own words, unredacted, to the host's stderr.
for _name in ("client", "mcp.client", "mcp.shared"):
    logging.getLogger(_name).addHandler(logging.NullHandler())


class NoAnswerError(Exception):
    """The server has ended, or did not answer in time."""

    def __init__(self, *, is_late: bool) -> None:
        super().__init__()
        self.is_late = is_late


class RefusedError(Exception):
    """The server answered with an error, or with something that is not MCP."""


class McpClient(contextlib.ExitStack):
    """One server process. It is offered no roots, sampling or elicitation."""

    def __init__(self, server: Spawned) -> None:
        super().__init__()
        self.server, self.stderr = server, Sink(keep=0)
        self.has_ended = threading.Event()
        self.sent_too_much = False
        self._portal = self.enter_context(start_blocking_portal())
        self._session = self.enter_context(self._portal.wrap_async_context_manager(self._open()))
        self.callback(server.kill)
        self._readers = [
            threading.Thread(target=each, daemon=True) for each in (self._read, self._read_stderr)
        ]
        for reader in self._readers:
            reader.start()

    def greet(self, deadline: float, cancel: threading.Event) -> None:
        async def either_generation() -> None:
            try:
                await self._session.initialize()
            except MCPError:
                await self._session.discover()

        self._ask(either_generation, deadline, cancel)

    def list_tools(self, deadline: float, cancel: threading.Event) -> list[dict[str, Any]]:
        async def all_pages() -> list[dict[str, Any]]:
            tools: list[types.Tool] = []
            params = None
            for _ in range(_MAX_TOOLS):
                page = await self._session.list_tools(params=params)
                if len(tools := tools + page.tools) > _MAX_TOOLS:
                    break
                if not page.next_cursor:
                    return [_plain(tool) for tool in tools]
                params = types.PaginatedRequestParams(cursor=page.next_cursor)
            raise ValueError(f"it lists more than {_MAX_TOOLS} tools")

        return list(self._ask(all_pages, deadline, cancel))

    def call_tool(
        self, name: str, arguments: dict[str, Any], deadline: float, cancel: threading.Event
    ) -> dict[str, Any]:
        return _plain(self._ask(lambda: self._session.call_tool(name, arguments), deadline, cancel))

    def last_words(self) -> bytes:
        """The end of its stderr, once it has ended."""
        self._readers[1].join(5)
        tail = self.stderr.tail
        # From the start of a line, so that no half of a secret gets past redaction.
        return tail.partition(b"\n")[2] if self.stderr.size > len(tail) else tail

    def _ask(
        self, work: Callable[[], Awaitable[Any]], deadline: float, cancel: threading.Event
    ) -> Any:
        try:
            future = self._portal.start_task_soon(work)
        except RuntimeError:  # Another call has closed this client.
            raise NoAnswerError(is_late=False) from None
        try:
            while not wait([future], _POLL_SECONDS).done:
                if (is_late := time.monotonic() > deadline) or cancel.is_set():
                    raise NoAnswerError(is_late=is_late)
            return future.result()
        except (MCPError, ValueError, RuntimeError, CancelledError) as error:
            if self.has_ended.is_set() or isinstance(error, CancelledError):
                raise NoAnswerError(is_late=False) from None
            raise RefusedError(str(error)) from None
        except BaseException:
            # Only its end makes sure that it does no more for a call that has been given up.
            self.server.kill()
            future.cancel()
            raise

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[ClientSession]:
        self._arriving, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()

        async def write() -> None:
            async for each in leaving:
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
                with contextlib.suppress(OSError, ValueError):  # Its end shows on stdout too.
                    await anyio.to_thread.run_sync(self.server.stdin.write, line.encode())

        info = types.Implementation(name="fumehood", version=version("fumehood"))
        # Its output schemas are not used, since their patterns would run here without a limit.
        session = ClientSession(incoming, outgoing, client_info=info, validate_tool_results=False)
        async with self._arriving, incoming, outgoing, leaving, anyio.create_task_group() as group:
            group.start_soon(write)
            async with session:
                yield session
            group.cancel_scope.cancel()

    def _read(self) -> None:
        try:
            while (line := self.server.stdout.readline(LONGEST_MESSAGE)).endswith(b"\n"):
                try:
                    message = types.jsonrpc_message_adapter.validate_json(line, by_name=False)
                except ValueError:
                    continue  # Many servers print a banner.
                self._portal.call(self._arriving.send, SessionMessage(message))
            self.sent_too_much = len(line) == LONGEST_MESSAGE
        except (RuntimeError, CancelledError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            pass  # This client is closing.
        finally:
            self.has_ended.set()
            with contextlib.suppress(RuntimeError, CancelledError):
                self._portal.call(self._arriving.close)  # It fails each request that is waiting.

    def _read_stderr(self) -> None:
        while chunk := self.server.stderr.read1():  # type: ignore[attr-defined]
            self.stderr.feed(chunk)


def _plain(model: Any) -> dict[str, Any]:
    return dict(model.model_dump(mode="json", by_alias=True, exclude_none=True, exclude={"meta"}))
