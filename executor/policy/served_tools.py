"""Adds a wrapped server's tools to a registry. The server says what they take, and the policy
alone says what they may do: its annotations are never read."""

import warnings
from collections.abc import Callable, Iterable, Mapping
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


def before_listing(policy: Policy) -> Policy:
    """Without what may name a tool of the server."""
    document = policy._document
    own = tuple(entry for entry in document.tools if entry.command or entry.function)
    session = replace(document.session, tools=None, rate_limits={})
    return replace(policy, _document=replace(document, tools=own, session=session))


def add_served(
    registry: Registry,
    policy: Policy,
    definitions: Iterable[dict[str, Any]],
    redact: Callable[[str], str],
) -> None:
    """To a registry that was made from `before_listing`."""
    document, served = policy._document, list[str]()
    entries = {each.name: each for each in document.tools if not (each.command or each.function)}
    for definition in definitions:
        entry = entries.pop(name := definition["name"], None)
        try:
            registry.define(_tool(definition, entry, redact))
            served.append(name)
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


def _tool(
    definition: dict[str, Any], entry: ToolEntry | None, redact: Callable[[str], str]
) -> Tool:
    tool = Tool(
        name=definition["name"],
        description=redact(definition.get("description", "")),
        parameters=definition["inputSchema"],
        filesystem="write",
        network=None,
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
