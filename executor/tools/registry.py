"""The tools that one supervisor knows, built from the policy and the host's functions."""

import os
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.policy.document import Document, ToolEntry
from fumehood.executor.tools import templates
from fumehood.executor.tools.builtins import BUILTINS, SHELL, TERMINAL
from fumehood.executor.tools.schema import Schema
from fumehood.executor.tools.tool import (
    Command,
    FileFunction,
    Implementation,
    PickledFunction,
    Tool,
)

_TOOL_NAME = re.compile(r"[\w.:-]{1,128}")
_SCRIPT_ENDINGS = (".awk", ".bash", ".js", ".mjs", ".pl", ".py", ".rb", ".sh")
_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}


class Registry:
    def __init__(self, document: Document, policy_name: str, functions: Iterable[Tool]) -> None:
        """Raises ConfigurationError for a tool that could not be enforced as it is written."""
        self._policy_name = policy_name
        self._schemas: dict[str, Schema] = {}
        defined: dict[str, Tool] = {}
        for index, entry in enumerate(document.tools):
            try:
                self._define(defined, _from_entry(entry))
            except ValueError as error:
                place = f"{policy_name}: tools[{index}] ({entry.name})"
                raise ConfigurationError(f"{place}: {error}") from None
        listed = list(defined) if document.session.tools is None else document.session.tools
        self.enabled = dict.fromkeys(listed)
        for function in functions:
            try:
                self._define(defined, function)
            except ValueError as error:
                raise ConfigurationError(f"tool {function.name}: {error}") from None
            self.enabled[function.name] = None
        self.tools = {**BUILTINS, **defined}
        for key, names in (("tools", self.enabled), ("rate_limits", document.session.rate_limits)):
            for name in names.keys() - self.tools.keys():
                hint = suggestion(name, self.tools)
                raise ConfigurationError(f"{policy_name}: session.{key}: no tool {name!r}; {hint}")

    def offered(self) -> list[Tool]:
        """The tools that a model should be told about."""
        tools = (self.tools[name] for name in self.enabled)
        return [tool for tool in tools if tool.risk_level != "forbidden"]

    def source_files(self, workspace: str) -> Iterator[str]:
        for tool in self.tools.values():
            match tool.implementation:
                case FileFunction(file):
                    yield file
                case PickledFunction(_, sources):
                    yield from sources
                case Command((program, *arguments)):
                    scripts = [word for word in arguments if word.endswith(_SCRIPT_ENDINGS)]
                    for word in (program, *scripts) if os.path.dirname(program) else scripts:
                        if not templates.placeholders(word):
                            yield os.path.normpath(os.path.join(workspace, word))

    def programs(self) -> Iterator[str]:
        """The programs that tools start by a bare name."""
        for tool in self.offered():
            if tool.builtin == TERMINAL:
                yield SHELL.argv[0]
            elif (
                isinstance(command := tool.implementation, Command)
                and "/" not in command.template[0]
            ):
                yield command.template[0]

    def require_code(self) -> None:
        """For a caller that means to run things: refuse tools that can only be checked."""
        for tool in self.offered():
            if tool.implementation is None:
                raise ConfigurationError(
                    f"{self._policy_name}: tool {tool.name} has no command or function, and no "
                    "built-in has its name and parameters; it can be checked but not run"
                )

    def schema(self, tool: Tool) -> Schema:
        if tool.name not in self._schemas:
            self._schemas[tool.name] = Schema(tool.parameters)
        return self._schemas[tool.name]

    def _define(self, defined: dict[str, Tool], tool: Tool) -> None:
        if not _TOOL_NAME.fullmatch(tool.name):
            raise ValueError("name: use 1 to 128 letters, digits and _ . : -")
        if tool.name in defined:
            raise ValueError("name: another tool has this name")
        try:
            self.schema(tool)
        except (TypeError, ValueError) as error:
            raise ValueError(f"parameters: not a usable JSON Schema: {error}") from None
        declared = tool.parameters.get("properties", {})
        for name in tool.paths:
            if name not in declared:
                raise ValueError(f"paths: no parameter {name!r}; {suggestion(name, declared)}")
        if tool.paths and tool.filesystem == "none" and tool.implementation:
            raise ValueError("it takes paths, so its filesystem permission cannot be 'none'")
        if tool.filesystem == "append" and not tool.paths:
            raise ValueError("paths: 'append' covers only the declared paths, and there are none")
        if isinstance(tool.implementation, Command):
            _check_template(tool, tool.implementation.template)
        defined[tool.name] = tool


def _from_entry(entry: ToolEntry) -> Tool:
    implementation = _implementation(entry)
    base = BUILTINS.get(entry.name) if implementation is None else None
    if base is None:
        base = Tool(
            name=entry.name, description="", parameters=_NO_ARGUMENTS, implementation=implementation
        )
    elif entry.parameters is not None and not _fits_builtin(entry.parameters, base):
        # Same name, other arguments: someone else's tool, which can be checked but not run.
        base = Tool(name=entry.name, description="", parameters=_NO_ARGUMENTS)
    return replace(
        base,
        description=entry.description or base.description,
        parameters=base.parameters if entry.parameters is None else entry.parameters,
        filesystem=entry.permissions.filesystem or base.filesystem,
        paths=tuple(dict.fromkeys((*base.paths, *entry.paths))),
        risk_level=entry.risk_level or base.risk_level,
    )


def _fits_builtin(parameters: dict[str, object], builtin: Tool) -> bool:
    declared = parameters.get("properties", {})
    return isinstance(declared, dict) and set(declared) == set(builtin.parameters["properties"])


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


def _check_template(tool: Tool, template: tuple[str, ...]) -> None:
    if not template or not template[0] or templates.placeholders(template[0]):
        raise ValueError("command: the first word must be a fixed program")
    declared = tool.parameters.get("properties", {})
    certain = {*tool.parameters.get("required", ()), *templates.with_defaults(tool.parameters, {})}
    for word in template:
        if problem := templates.unfit_for_argv(word):
            raise ValueError(f"command: a word {problem}")
        for name in templates.placeholders(word):
            if name not in declared:
                raise ValueError(f"command: no parameter {name!r}; {suggestion(name, declared)}")
            if name not in certain:
                raise ValueError(f"command: {name!r} must be required or have a default")
