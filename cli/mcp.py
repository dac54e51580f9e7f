"""The `mcp` subcommand. Its stdout belongs to the protocol."""

import argparse
import sys

from fumehood.cli.display import complain
from fumehood.cli.supervisors import open_supervisor, require_runnable
from fumehood.executor import ConfigurationError, Supervisor


def serve(options: argparse.Namespace) -> int:
    try:
        from fumehood.adapters import mcp_calls, mcp_stdio
    except ImportError as error:
        message = f"the MCP server needs the MCP SDK ({error}): pip install 'mcp>=2.4'"
        raise ConfigurationError(message) from None
    with open_supervisor(options, options.approver or mcp_calls.mcp_client) as hood:
        require_runnable(hood, options)
        is_read_only = hood.policy.to_dict()["session"]["mode"] == "read-only"
        if options.wrap and is_read_only and _all_write(hood):
            complain(
                "the mode is read-only and a server's tools count as writing, so every call will "
                "be refused; try --policy coding, which asks about each"
            )
        if sys.stdin.isatty():
            complain(
                "waiting for MCP messages; a client should start this command (Ctrl-C ends it)"
            )
        mcp_stdio.serve(hood)
    return 0


def _all_write(hood: Supervisor) -> bool:
    """Whether every tool writes, apart from those that stand for resources and prompts."""
    served = (hood.server_info or {}).get("tools", {})
    tools = (each for each in hood.tool_info() if "method" not in served.get(each.name, {}))
    return all(each.filesystem == "write" for each in tools)
