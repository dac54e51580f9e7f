"""The tools that one supervisor knows."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.formats import schemas
from fumehood.executor.result import Finding
from fumehood.executor.tools import templates
from fumehood.executor.tools.builtins import BUILTINS, FORMS
from fumehood.executor.tools.schema import Schema
from fumehood.executor.tools.tool import (
    Builtin,
    Command,
    FileFunction,
    JobInput,
    PickledFunction,
    Tool,
)
from fumehood.profiles.network.request_rules import check_list

_TOOL_NAME = re.compile(r"[\w.:-]{1,128}")
_SCRIPT_ENDINGS = (".awk", ".bash", ".js", ".mjs", ".pl", ".py", ".rb", ".sh")


class Registry:
    """The built-ins, the tools defined over them, and which of all these are enabled."""

    def __init__(self) -> None:
        self.tools = dict(BUILTINS)
        self.enabled: dict[str, None] = {}
        # These two settings of the session decide whether it can have interactive jobs.
        self.is_persistent = self.has_terminal_rules = False
        self._schemas: dict[tuple[str, str], Schema] = {}

    def offered(self) -> list[Tool]:
        """The tools that a model should be told about."""
        tools = (self.tools[name] for name in self.enabled)
        tools = (tool for tool in tools if tool.risk_level != "forbidden")
        return [tool for tool in tools if not (_types(tool) and self.why_not_interactive())]

    def why_not_interactive(self) -> Finding | None:
        """Why no interactive job can be started or typed to, if none can."""
        pair = terminal, typing = self.tools["run_terminal"], self.tools["send_input"]
        if not self.is_persistent:
            cause, rule = "there is no persistent sandbox to keep them", "session.persistent"
        elif self.has_terminal_rules:
            cause, rule = "the terminal's rules cannot check typed input", "built-in: typed_input"
        elif not all(
            _is_builtin(tool) and tool.name in self.enabled and tool.risk_level != "forbidden"
            for tool in pair
        ):
            cause, rule = "they need the built-ins run_terminal and send_input", "session.tools"
        elif (terminal.filesystem, terminal.network) != (typing.filesystem, typing.network):
            cause = "the policy gives run_terminal and send_input different permissions"
            rule = "tools.send_input.permissions"
        else:
            return None
        message = f"there are no interactive jobs, because {cause}; pipe a command's input to it"
        return Finding("permission", "not_interactive", message, rule)

    def definitions(self, name: str, describe: Callable[[Tool], str], trained: bool = False) -> Any:
        from fumehood.executor.formats.known import format_named

        format, tools = format_named(name), self.offered()
        if trained and not format.trained:
            raise ConfigurationError("trained tools exist only for anthropic and openai-responses")
        builtins = {tool.name for tool in tools if _is_builtin(tool)}
        natives = [each for each in format.trained if trained and builtins.issuperset(each[1])]
        natives = [each for each in natives if each[0].get("name") not in self.tools]
        has_native_shell = any("run_terminal" in replaced for _, replaced in natives)
        if has_native_shell or self.why_not_interactive():
            tools = [_without_interactive(tool) for tool in tools if not _types(tool)]
        own = [
            schemas.definition(tool.name, describe(tool), tool.parameters, format)
            for tool in tools
            if not any(tool.name in replaced for _, replaced in natives)
        ]
        definitions = format.definitions(own)
        return [*(dict(each) for each, _ in natives), *definitions] if natives else definitions

    def in_form(self, tool: Tool, form: str) -> Tool | None:
        """The tool with the arguments of one of `FORMS`, and with its own name and rights.

        None if the form would bypass a policy's schema or code. A policy may only narrow `path`.
        """
        ours, theirs = (dict(each.parameters) for each in (BUILTINS[tool.name], tool))
        path = theirs.get("properties", {}).get("path")
        ours["properties"] = {**ours["properties"], "path": path}
        if not _is_builtin(tool) or ours != theirs:
            return None
        properties = {"path": path, **FORMS[form]}
        parameters = {**ours, "properties": properties, "required": [*properties]}
        tool = replace(tool, parameters=parameters, implementation=Builtin(form))
        return replace(tool, needs_files=False) if form == "list_folder" else tool

    def source_files(self, workspace: str) -> Iterator[str]:
        for tool in self.tools.values():
            match tool.implementation:
                case FileFunction(file=file) | PickledFunction(file=file):
                    yield file
                case Command(template):
                    yield from command_files(template, workspace)

    def programs(self) -> Iterator[str]:
        """The programs that tools start by a bare name."""
        for tool in self.offered():
            match tool.implementation:
                case Command((program, *_)) if "/" not in program:
                    yield program
                case Builtin(programs=programs):
                    yield from programs

    def schema(self, tool: Tool) -> Schema:
        key = tool.name, getattr(tool.implementation, "method", "")
        if key not in self._schemas:
            self._schemas[key] = Schema(tool.parameters)
        return self._schemas[key]

    def define(self, tool: Tool) -> None:
        """Raises ValueError for a tool that could not be enforced as it is written."""
        if not _TOOL_NAME.fullmatch(tool.name):
            raise ValueError("name: use 1 to 128 letters, digits and _ . : -")
        if self.tools.get(tool.name) is not BUILTINS.get(tool.name):
            raise ValueError("name: another tool has this name")
        try:
            self.schema(tool)
        except (TypeError, ValueError) as error:
            raise ValueError(f"parameters: not a usable JSON Schema: {error}") from None
        if tool.network and isinstance(tool.implementation, Builtin):
            raise ValueError("network: this built-in makes no connections")
        try:
            check_list(tool.network or ())
        except ValueError as error:
            raise ValueError(f"network: {error}") from None
        declared = tool.parameters.get("properties", {})
        # A built-in's optional path stays a path when a policy's schema leaves it out.
        optional = BUILTINS[tool.name].paths if isinstance(tool.implementation, Builtin) else ()
        for name in tool.paths:
            if name not in declared and name not in optional:
                raise ValueError(f"paths: no parameter {name!r}; {suggestion(name, declared)}")
        if tool.sends == ():
            raise ValueError(
                "sends: name the destination arguments, or give true if there are none"
            )
        for name in () if isinstance(tool.sends, bool) else tool.sends:
            if name not in declared:
                raise ValueError(f"sends: no parameter {name!r}; {suggestion(name, declared)}")
        if tool.paths and tool.filesystem == "none" and tool.implementation:
            raise ValueError("it takes paths, so its filesystem permission cannot be 'none'")
        if tool.filesystem == "append" and not tool.paths:
            raise ValueError("paths: 'append' covers only the declared paths, and there are none")
        if isinstance(tool.implementation, Command) and not tool.shell_argument:
            _check_template(tool, tool.implementation.template)
        self.tools[tool.name] = tool


def _is_builtin(tool: Tool) -> bool:
    return tool.name in BUILTINS and tool.implementation == BUILTINS[tool.name].implementation


def _types(tool: Tool) -> bool:
    return isinstance(tool.implementation, JobInput)


def _without_interactive(tool: Tool) -> Tool:
    if not tool.shell_argument:
        return tool
    properties = {k: v for k, v in tool.parameters["properties"].items() if k != "interactive"}
    return replace(tool, parameters={**tool.parameters, "properties": properties})


def command_files(template: Sequence[str], workspace: str) -> Iterator[str]:
    """The files that a command runs: its program, if a path names it, and its scripts."""
    program, *arguments = template
    scripts = [word for word in arguments if word.endswith(_SCRIPT_ENDINGS)]
    for word in (program, *scripts) if os.path.dirname(program) else scripts:
        if not templates.placeholders(word):
            yield os.path.normpath(os.path.join(workspace, word))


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
