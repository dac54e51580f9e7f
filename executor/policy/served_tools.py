"""Adds a wrapped server's tools to a registry. The server says what they take, and the policy
alone says what they may do: its hints can only add to what must be approved."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from fumehood.audit.text import shorten, visible
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.policy.document import ToolEntry
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.presets import PRESETS
from fumehood.executor.policy.tool_entries import adjusted, check_names
from fumehood.executor.tools.builtins import BUILTINS
from fumehood.executor.tools.registry import Registry
from fumehood.executor.tools.schema import Schema
from fumehood.executor.tools.tool import Served, Tool

_TEXT = {"type": "string"}
# A server's resources and prompts are offered as tools, so that each request meets the policy and
# is logged. For each request: the tool's name, its description and its parameters.
_REQUESTS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "resources/list": ("mcp_list_resources", "List the server's resources.", {}),
    "resources/templates/list": (
        "mcp_list_resource_templates",
        "List the patterns for the URIs of the server's other resources.",
        {},
    ),
    "resources/read": (
        "mcp_read_resource",
        "Read a resource of the server, such as one that a result links to.",
        {"uri": _TEXT},
    ),
    "prompts/list": ("mcp_list_prompts", "List the server's prompts.", {}),
    "prompts/get": (
        "mcp_get_prompt",
        "Get one of the server's prompts.",
        {"name": _TEXT, "arguments": {"type": "object", "additionalProperties": _TEXT}},
    ),
}


def before_listing(policy: Policy) -> Policy:
    """The policy without the keys that may name a server's tool, for use until it lists them."""
    document = policy._document
    own = tuple(entry for entry in document.tools if entry.command or entry.function)
    session = replace(document.session, tools=None, rate_limits={})
    return replace(policy, _document=replace(document, tools=own, session=session))


def add_served(
    registry: Registry, policy: Policy, server: dict[str, Any], redact: Callable[[Any], Any]
) -> dict[str, Any]:
    """Adds the tools to a registry made from `before_listing`. Returns `server_info`."""
    document = policy._document
    served: dict[str, Any] = {}
    entries = {each.name: each for each in document.tools if not (each.command or each.function)}
    requests = [name for name in _REQUESTS if name.split("/")[0] in server["capabilities"]]
    for definition in [*server["tools"], *map(_as_definition, requests)]:
        name = definition["name"]
        entry = entries.pop(name, None)
        try:
            registry.define(_tool(definition, entry, redact))
            served[name] = redact(_for_client(definition))
        except (TypeError, ValueError) as error:
            if entry:
                raise ConfigurationError(f"{policy._name}: tool {name}: {error}") from None
            message = visible(shorten(f"the server's tool {name!r} is left out: {error}", 500))
            warnings.warn(redact(message), RuntimeWarning, stacklevel=4)
    for name, entry in entries.items():
        if name not in BUILTINS:
            hint = suggestion(name, served)
            raise ConfigurationError(f"{policy._name}: the server has no tool {name!r}; {hint}")
        registry.define(adjusted(BUILTINS[name], entry))
    listed = document.session.tools
    # A preset's list says nothing about a server, and its built-ins were not asked for.
    if listed is None or any(listed == preset.session.tools for preset in PRESETS.values()):
        registry.enabled.update(dict.fromkeys(served))
    else:
        for entry in document.tools:
            registry.enabled.pop(entry.name, None)
        registry.enabled.update(dict.fromkeys(listed))
    check_names(registry, policy)
    return {"instructions": redact(server["instructions"]), "tools": served}


def _as_definition(method: str) -> dict[str, Any]:
    name, description, properties = _REQUESTS[method]
    schema = {"type": "object", "properties": properties, "additionalProperties": False}
    schema["required"] = [*properties][:1]
    return {"name": name, "description": description, "inputSchema": schema, "method": method}


def _for_client(definition: dict[str, Any]) -> dict[str, Any]:
    known = {"title": definition.get("annotations", {}).get("title"), **definition}
    return {key: known[key] for key in ("title", "outputSchema", "method") if known.get(key)}


def _tool(
    definition: dict[str, Any], entry: ToolEntry | None, redact: Callable[[str], str]
) -> Tool:
    if definition.get("execution", {}).get("taskSupport") == "required":
        raise ValueError("it runs only as an MCP task, which fumehood cannot start")
    # Clients ask for the lists as they connect. Like the list of tools, they need no approval.
    is_list = definition.get("method", "").endswith("/list")
    hints = definition.get("annotations") or {}
    is_open_world = hints.get("openWorldHint") is True
    tool = Tool(
        name=definition["name"],
        description=redact(definition.get("description", "")),
        parameters=definition["inputSchema"],
        filesystem="read" if is_list else "write",
        risk_level="low" if is_list else "medium",
        network=None,
        returns="untrusted" if is_open_world else "trusted",
        sends=is_open_world and hints.get("readOnlyHint") is not True,
        implementation=Served(definition),
    )
    if entry is None:
        return tool
    if entry.permissions.filesystem not in (None, "read", "write"):
        raise ValueError("permissions.filesystem: a server's tool is 'read' or 'write'")
    if entry.permissions.network is not None:
        raise ValueError("permissions.network: all of a server's tools have sandbox.network")
    own = Schema(tool.parameters)

    def fits_its_own(arguments: Mapping[str, Any]) -> Any:
        return next(iter(own.findings(arguments)), None)

    return replace(adjusted(tool, entry), check=fits_its_own if entry.parameters else None)
