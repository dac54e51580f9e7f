"""Speaks MCP to a confined server, over its stdin and stdout. Only JSON comes back."""

import contextlib
import json
import logging
import re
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
from pydantic import BaseModel, ValidationError

from fumehood.executor.host.spawning import Spawned
from fumehood.profiles.sink import Sink

LONGEST_MESSAGE = 32 << 20
UNREADABLE = "the server answered, but its answer cannot be read as MCP"
_MAX_TOOLS, _MAX_LISTED = 1000, 100_000
# A server may log its answer just before it sends it, so an unreadable line is not final at once.
_GRACE_SECONDS = 1
# For each list: the session's method, and the field of a page that holds the items.
_LISTS = {
    "tools/list": ("list_tools", "tools"),
    "resources/list": ("list_resources", "resources"),
    "resources/templates/list": ("list_resource_templates", "resourceTemplates"),
    "prompts/list": ("list_prompts", "prompts"),
}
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
    """A client of one server process. It offers the server no roots, sampling or elicitation."""

    def __init__(self, server: Spawned) -> None:
        super().__init__()
        self.server, self.stderr = server, Sink(keep=0)
        self.has_ended = threading.Event()
        self.sent_too_much = False
        self._last_id = 0
        self._failing: set[int] = set()
        self._portal = self.enter_context(start_blocking_portal())
        self._session = self.enter_context(self._portal.wrap_async_context_manager(self._open()))
        self.callback(server.kill)
        self._readers = [
            threading.Thread(target=each, daemon=True) for each in (self._read, self._read_stderr)
        ]
        for reader in self._readers:
            reader.start()

    def handshake(self, deadline: float, cancel: threading.Event) -> None:
        async def old_or_new_protocol() -> None:
            try:
                await self._session.initialize()
            except MCPError:
                await self._session.discover()

        self._ask(old_or_new_protocol, deadline, cancel)

    @property
    def instructions(self) -> str | None:
        return self._session.instructions

    @property
    def capabilities(self) -> dict[str, Any]:
        return dict(_plain(self._session.server_capabilities) or {})

    def list_tools(self, deadline: float, cancel: threading.Event) -> list[dict[str, Any]]:
        if "tools" not in self.capabilities and self.capabilities.keys() & {"resources", "prompts"}:
            return []
        return list(self.request("tools/list", {}, deadline, cancel)["tools"])

    def request(
        self,
        method: str,
        params: dict[str, Any],
        deadline: float,
        cancel: threading.Event,
        on_progress: Callable[[float, float | None, str | None], None] | None = None,
    ) -> dict[str, Any]:
        """The server's result. A list comes with all its pages."""

        async def report(progress: float, total: float | None, message: str | None) -> None:
            if on_progress:
                on_progress(progress, total, message)

        async def send() -> Any:
            if method in _LISTS:
                return await self._all_pages(*_LISTS[method])
            if method == "resources/read":
                return {"contents": (await self._session.read_resource(params["uri"])).contents}
            name, arguments = params["name"], params.get("arguments")
            if method == "prompts/get":
                prompt = await self._session.get_prompt(name, arguments)
                return {"description": prompt.description, "messages": prompt.messages}
            return await self._session.call_tool(name, arguments, progress_callback=report)

        return dict(_plain(self._ask(send, deadline, cancel)))

    def stderr_tail(self) -> bytes:
        """The end of the server's stderr. Call this after the server has ended."""
        self._readers[1].join(5)
        tail = self.stderr.tail
        # The text begins at a line start, so that no half of a secret gets past redaction.
        return tail.partition(b"\n")[2] if self.stderr.size > len(tail) else tail

    async def _all_pages(self, lister: str, key: str) -> dict[str, Any]:
        most = _MAX_TOOLS if key == "tools" else _MAX_LISTED
        items: list[Any] = []
        params, first = None, None
        for _ in range(_MAX_TOOLS):
            page = _plain(await getattr(self._session, lister)(params=params))
            # Some servers write an empty cursor for none, and answer it with the first page again.
            if page == first:
                return {key: items}
            items += page[key]
            if len(items) > most:
                break
            if "nextCursor" not in page:
                return {key: items}
            params, first = types.PaginatedRequestParams(cursor=page["nextCursor"]), first or page
        raise ValueError(f"it lists more than {most} {key}, or its pages never end")

    def _ask(
        self, work: Callable[[], Awaitable[Any]], deadline: float, cancel: threading.Event
    ) -> Any:
        try:
            future = self._portal.start_task_soon(work)
        except RuntimeError:  # Another call has closed this client.
            raise NoAnswerError(is_late=False) from None
        try:
            while not wait([future], _POLL_SECONDS).done:
                is_late = time.monotonic() > deadline
                if is_late or cancel.is_set():
                    raise NoAnswerError(is_late=is_late)
            return future.result()
        except (MCPError, ValueError, RuntimeError, CancelledError) as error:
            if self.has_ended.is_set() or isinstance(error, CancelledError):
                raise NoAnswerError(is_late=False) from None
            raise RefusedError(_error_text(error)) from None
        except BaseException:
            # Only killing the server makes sure that it stops working on an abandoned call.
            self.server.kill()
            future.cancel()
            raise

    @contextlib.asynccontextmanager
    async def _open(self) -> AsyncIterator[ClientSession]:
        self._arriving, incoming = anyio.create_memory_object_stream[SessionMessage | Exception]()
        outgoing, leaving = anyio.create_memory_object_stream[SessionMessage]()

        async def write() -> None:
            async for each in leaving:
                if isinstance(each.message, types.JSONRPCRequest):
                    self._last_id = int(each.message.id)
                line = each.message.model_dump_json(by_alias=True, exclude_unset=True) + "\n"
                with contextlib.suppress(OSError, ValueError):  # `_read` notices the server's end.
                    await anyio.to_thread.run_sync(self.server.stdin.write, line.encode())

        info = types.Implementation(name="fumehood", version=version("fumehood"))
        # Output schemas are not validated, since their patterns would run here without a limit.
        session = ClientSession(incoming, outgoing, client_info=info, validate_tool_results=False)
        async with self._arriving, incoming, outgoing, leaving, anyio.create_task_group() as group:
            group.start_soon(write)
            async with session:
                yield session
            group.cancel_scope.cancel()

    def _read(self) -> None:
        try:
            while line := self.server.stdout.readline(LONGEST_MESSAGE):
                if not line.endswith(b"\n"):
                    break
                if message := _message_in(line):
                    self._portal.call(self._arriving.send, SessionMessage(message))
                else:
                    self._fail_unless_answered(answered_id(line, self._last_id))
            self.sent_too_much = len(line) == LONGEST_MESSAGE
        except (RuntimeError, CancelledError, anyio.ClosedResourceError, anyio.BrokenResourceError):
            pass  # This client is closing.
        finally:
            self.has_ended.set()
            with contextlib.suppress(RuntimeError, CancelledError):
                self._portal.call(self._arriving.close)  # This fails each waiting request.

    def _fail_unless_answered(self, request_id: int | None) -> None:
        """Fails the request soon. The SDK ignores that if a proper answer has come by then."""
        if request_id is None or request_id > self._last_id or request_id in self._failing:
            return
        self._failing.add(request_id)
        self._portal.start_task_soon(self._fail_soon, request_id)

    async def _fail_soon(self, request_id: int) -> None:
        await anyio.sleep(_GRACE_SECONDS)
        error = types.ErrorData(code=types.PARSE_ERROR, message=UNREADABLE)
        message = types.JSONRPCError(jsonrpc="2.0", id=request_id, error=error)
        with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await self._arriving.send(SessionMessage(message))

    def _read_stderr(self) -> None:
        while chunk := self.server.stderr.read1():  # type: ignore[attr-defined]
            self.stderr.feed(chunk)


def answered_id(line: bytes, last_id: int) -> int | None:
    """The request that an unreadable line seems to answer. None for a banner or a log line."""
    ends = line if len(line) < 400 else line[:200] + line[-200:]
    keys = set(re.findall(rb"[\"'](jsonrpc|id|method|result|error)[\"']\s*:", ends))
    is_answer = (
        {b"id", b"result"} <= keys
        or ({b"id", b"jsonrpc"} <= keys and b"method" not in keys)
        or re.match(rb'[\s{]*"result"\s*:', ends)
    )
    if not is_answer:
        return None
    # The message's own id stands before every nested object, or after the last.
    for own in (rb"^[^{]*{[^{]*?%s", rb"}[^{}]*%s[^{]*$"):
        if found := re.search(own % rb'"id"\s*:\s*"?(\d{1,18})', ends):
            return int(found[1])
    return last_id


def _error_text(error: BaseException) -> str:
    if isinstance(error, ValidationError):
        return f"{UNREADABLE}: {error}"
    if not isinstance(error, MCPError) or error.message == UNREADABLE:
        return str(error)
    data = "" if error.data is None else f" {json.dumps(error.data, ensure_ascii=False)}"
    return f"the server refused the request: {error.message}{data}"


def _message_in(line: bytes) -> types.JSONRPCMessage | None:
    read = types.jsonrpc_message_adapter.validate_json
    try:
        message = read(line, by_name=False)
    except ValueError:
        try:  # JavaScript cuts emoji in half, and its clients accept that and broken UTF-8.
            lenient = json.dumps(json.loads(line.decode(errors="replace")), ensure_ascii=False)
            message = read(re.sub("[\ud800-\udfff]", "\ufffd", lenient), by_name=False)
        except (ValueError, RecursionError):
            return None
    return None if isinstance(message, types.JSONRPCError) and message.id is None else message


def _plain(item: Any) -> Any:
    """The item as JSON, without icons and `_meta`, which can make a client fetch an address."""
    if isinstance(item, BaseModel):
        fields = type(item).model_fields
        return {
            fields[name].alias or name: _plain(value)
            for name, value in item
            if name in fields and name not in ("meta", "icons") and value is not None
        }
    if isinstance(item, dict):
        return {name: _plain(value) for name, value in item.items()}
    return [_plain(each) for each in item] if isinstance(item, list) else item
