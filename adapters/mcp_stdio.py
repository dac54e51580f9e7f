"""Runs the MCP server on stdin and stdout, and leaves no call behind however it ends."""

import asyncio
import threading
from concurrent.futures import Future, wait

import anyio
from anyio.from_thread import start_blocking_portal
from mcp.server.stdio import stdio_server

from fumehood import Supervisor
from fumehood.adapters.mcp_calls import McpCalls
from fumehood.adapters.mcp_server import build_server

_WAKE_SECONDS = 0.2


def serve(hood: Supervisor) -> None:
    """Serves until the client leaves. The supervisor's approver must be `mcp_client`."""
    # The loop gets a thread, so that a signal's exception lands here and cancels it in good order.
    with start_blocking_portal() as portal:
        serving = portal.start_task_soon(_serve, hood)
        # Another thread can take the signal, and Python then handles it only when this one wakes.
        while not wait([serving], _WAKE_SECONDS).done:
            pass
        serving.result()


async def _serve(hood: Supervisor) -> None:
    calls = McpCalls(hood)
    server = build_server(hood, calls)
    # This file is never closed, because closing would wait for the thread that is reading it.
    stdin = _Lines(open(0, encoding="utf-8", errors="replace", closefd=False))  # noqa: SIM115
    try:
        async with stdio_server(stdin) as (incoming, outgoing):
            try:
                await server.run(incoming, outgoing, server.create_initialization_options())
            finally:
                with anyio.CancelScope(shield=True):
                    await calls.end()
    except* ConnectionError:
        pass  # The client has stopped reading, which is one way to leave.


class _Lines(anyio.AsyncFile[str]):
    """The SDK's own reader cannot be cancelled, so a signal would wait for the next line."""

    async def readline(self) -> str:
        line: Future[str] = Future()
        line.set_running_or_notify_cancel()

        def read() -> None:
            try:
                line.set_result(self.wrapped.readline())
            except OSError:
                line.set_result("")

        threading.Thread(target=read, daemon=True).start()
        return await asyncio.wrap_future(line)
