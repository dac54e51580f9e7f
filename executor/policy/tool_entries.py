"""Builds a registry from a policy's `[[tools]]` and the host's functions."""

import os
from collections.abc import Iterable
from dataclasses import replace

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.policy.document import ToolEntry
from fumehood.executor.policy.policy import Policy
from fumehood.executor.tools.builtins import BUILTINS
from fumehood.executor.tools.registry import Registry
from fumehood.executor.tools.tool import Command, FileFunction, Implementation, Tool

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


def registry_for(policy: Policy, functions: Iterable[Tool] = ()) -> Registry:
    document = policy._document
    registry = Registry()
    session, listed = document.session, document.session.tools
    registry.is_persistent = session.persistent
    denies = session.deny or session.deny_commands
    registry.has_terminal_rules = session.programs is not None or bool(denies)
    registry.enabled = dict.fromkeys([e.name for e in document.tools] if listed is None else listed)
    try:
        for index, entry in enumerate(document.tools):
            place = f"{policy._name}: tools[{index}] ({entry.name})"
            registry.define(_from_entry(entry))
        for function in functions:
            place = f"tool {function.name}"
            registry.define(function)
            registry.enabled[function.name] = None
    except ValueError as error:
        raise ConfigurationError(f"{place}: {error}") from None
    check_names(registry, policy)
    return registry


def check_names(registry: Registry, policy: Policy) -> None:
    limited = policy._document.session.rate_limits
    for key, names in (("tools", registry.enabled), ("rate_limits", limited)):
        for name in names.keys() - registry.tools.keys():
            hint = suggestion(name, registry.tools)
            raise ConfigurationError(f"{policy._name}: session.{key}: no tool {name!r}; {hint}")


def check_labels(policy: Policy) -> None:
    """A label under a misspelt name would define an empty tool, and leave the real one bare."""
    for entry in policy._document.tools:
        is_defined = entry.command or entry.function or entry.parameters is not None
        if (entry.sends or entry.returns) and not (is_defined or entry.name in BUILTINS):
            raise ConfigurationError(
                f"{policy._name}: there is no built-in {entry.name!r} to label, and the entry has "
                f"no command, function or parameters; {suggestion(entry.name, BUILTINS)}"
            )


def _from_entry(entry: ToolEntry) -> Tool:
    implementation = _implementation(entry)
    base = BUILTINS.get(entry.name) if implementation is None else None
    if base is None:
        base = Tool(
            name=entry.name, description="", parameters=_NO_ARGUMENTS, implementation=implementation
        )
    elif entry.parameters is not None and not _fits_builtin(entry.parameters, base):
        # A built-in's name with other arguments is another tool, which can be checked but not run.
        base = Tool(name=entry.name, description="", parameters=_NO_ARGUMENTS)
    return adjusted(base, entry)


def adjusted(base: Tool, entry: ToolEntry) -> Tool:
    network = entry.permissions.network
    return replace(
        base,
        description=entry.description or base.description,
        parameters=base.parameters if entry.parameters is None else entry.parameters,
        filesystem=entry.permissions.filesystem or base.filesystem,
        paths=tuple(dict.fromkeys((*base.paths, *entry.paths))),
        network=base.network if network is None else () if network == "none" else network,
        risk_level=entry.risk_level or base.risk_level,
        returns=entry.returns or base.returns,
        sends=base.sends if entry.sends is None else entry.sends,
    )


def _fits_builtin(parameters: dict[str, object], builtin: Tool) -> bool:
    declared = parameters.get("properties", {})
    needed, known = builtin.parameters["required"], builtin.parameters["properties"]
    return isinstance(declared, dict) and set(needed) <= set(declared) <= set(known)


def _implementation(entry: ToolEntry) -> Implementation | None:
    if entry.command is not None and entry.function is not None:
        raise ValueError("give a command or a function, not both")
    if entry.command is not None:
        return Command(entry.command)
    if entry.function is None:
        return None
    file, _, name = entry.function.rpartition(":")
    if not file or not name.isidentifier():
        raise ValueError("function: write it as 'file.py:name'")
    if not os.path.isfile(file):
        raise ValueError(f"function: there is no file {file}")
    from fumehood.executor.tools.imports import imported_by_file

    return FileFunction(file, name, imported_by_file(file))
