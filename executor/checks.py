"""The layers that judge a proposal. Pure: what they need from the disk is handed to them.

Every layer speaks even if an earlier one has objected, so that defence in depth can be seen.
"""

import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor import templates
from fumehood.executor.builtin_tools import REPLACING
from fumehood.executor.child import arithmetic
from fumehood.executor.policy import GlobalRules, Mode, Risk
from fumehood.executor.proposals import Proposal
from fumehood.executor.registry import Registry
from fumehood.executor.result import Finding
from fumehood.executor.tools import Command, Tool
from fumehood.workspace.paths import Location, is_device_name, malformed

_MOST_PATHS = 1000
_MOST_FINDINGS_A_LAYER = 20


@dataclass(frozen=True)
class Place:
    """What the supervisor found at a path."""

    location: Location
    hidden: bool = False
    protected: bool = False


@dataclass(frozen=True)
class Rules:
    registry: Registry
    mode: Mode | None
    global_rules: GlobalRules


@dataclass(frozen=True)
class Verdict:
    findings: list[Finding]
    tool: Tool | None = None
    # By path, as the model wrote it.
    places: Mapping[str, Place] = field(default_factory=dict)
    risk_level: Risk = "medium"
    # Why a person must approve the call, if one must.
    approval_reason: str | None = None
    replaces_file: bool = False


def judge(proposal: Proposal, rules: Rules, look: Callable[[str], Place]) -> Verdict:
    if proposal.problem:
        return Verdict([proposal.problem])
    tool = rules.registry.tools.get(proposal.tool)
    if tool is None:
        offered = ", ".join(rules.registry.enabled) or "none"
        message = f"there is no tool {_quoted(proposal.tool)}; the tools are: {offered}"
        return Verdict([Finding("registry", "unknown_tool", message)])

    arguments = templates.with_defaults(tool.parameters, proposal.arguments)
    paths = list(_path_values(tool, arguments))
    places = {
        path: look(path)
        for _, path in paths[:_MOST_PATHS]
        if isinstance(path, str) and not malformed(path)
    }
    layers = (
        rules.registry.schema(tool).findings(proposal.arguments),
        _permission(tool, rules),
        _paths(tool, paths, places, rules.global_rules),
        _content(tool, proposal.arguments, rules.global_rules),
    )
    findings = [
        finding
        for layer in layers
        for finding, _ in zip(layer, range(_MOST_FINDINGS_A_LAYER), strict=False)
    ]
    replaced = [path for path, place in places.items() if place.location.kind == "file"]
    if tool.builtin in REPLACING and replaced:
        reason = f"overwriting {_quoted(replaced[0])} cannot be undone"
        return Verdict(findings, tool, places, "high", reason, replaces_file=True)
    return Verdict(findings, tool, places, tool.risk_level, _approval_reason(tool, rules.mode))


def _approval_reason(tool: Tool, mode: Mode | None) -> str | None:
    if tool.risk_level == "high":
        return f"{tool.name} is a high-risk tool"
    if mode is None and tool.risk_level != "low":
        return "the policy sets no mode, so only low-risk tools run unasked"
    if mode == "confirm" and tool.writes:
        return f"{tool.name} can change files, and the mode is confirm"
    return None


def _permission(tool: Tool, rules: Rules) -> Iterator[Finding]:
    if tool.name not in rules.registry.enabled:
        offered = ", ".join(rules.registry.enabled) or "none"
        message = f"{tool.name} is not allowed in this session; the tools are: {offered}"
        yield Finding("permission", "tool_not_allowed", message)
    if tool.risk_level == "forbidden":
        yield Finding("permission", "forbidden_tool", f"{tool.name} is forbidden by the policy")
    if rules.mode == "read-only" and tool.writes:
        message = f"{tool.name} can change files, and this session is read-only"
        yield Finding("permission", "read_only_mode", message)


def _path_values(tool: Tool, arguments: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for name in tool.paths:
        value = arguments.get(name)
        for path in value if isinstance(value, list) else [value]:
            if path is not None:
                yield name, path


def _paths(
    tool: Tool, paths: list[tuple[str, object]], places: Mapping[str, Place], rules: GlobalRules
) -> Iterator[Finding]:
    if len(paths) > _MOST_PATHS:
        yield Finding("path", "invalid_path", f"one call may name at most {_MOST_PATHS} paths")
    for name, path in paths[:_MOST_PATHS]:
        if not isinstance(path, str):
            yield Finding("path", "invalid_path", f"{name} must be a string")
        elif problem := malformed(path):
            yield Finding("path", "invalid_path", f"{name} {problem}")
        else:
            for code, problem in _path_problems(tool, path, places[path], rules):
                yield Finding("path", code, f"{name}: {_quoted(path)} {problem}")


def _path_problems(
    tool: Tool, path: str, place: Place, rules: GlobalRules
) -> Iterator[tuple[str, str]]:
    relative, kind = place.location.relative, place.location.kind
    if relative is None:
        yield "path_traversal", "leads outside the workspace"
    elif place.hidden:
        yield "hidden_path", "is hidden by the policy"
    elif tool.writes and place.protected:
        yield "protected_path", "is trusted by the host and cannot be changed"
    elif tool.filesystem == "append" and kind == "absent":
        yield "file_not_found", "does not exist; create it first"
    elif kind == "other" or (kind == "folder" and (tool.builtin or tool.filesystem == "append")):
        yield "not_a_file", "is not a regular file"
    if tool.writes and is_device_name(path):
        yield "reserved_name", "is a device's name on Windows"
    if rules.allowed_extensions is not None and kind != "folder":
        allowed = tuple(extension.casefold() for extension in rules.allowed_extensions)
        # Both names, so that a link called a.md does not open a.py.
        names = (os.path.basename(each).casefold() for each in (path, relative or path))
        if not all(name.endswith(allowed) for name in names):
            yield "extension_not_allowed", f"must end in one of: {', '.join(allowed)}"


def _content(tool: Tool, arguments: Mapping[str, Any], rules: GlobalRules) -> Iterator[Finding]:
    for name, value in arguments.items():
        is_path = name in tool.paths
        shown = shorten(name, 100)
        # Text is full of dots and slashes, so patterns made of nothing else are for paths.
        patterns = [each for each in rules.blocked_patterns if is_path or each.strip("./\\")]
        longest = None if is_path else rules.max_content_length
        for text in _strings(value) if patterns or longest is not None else ():
            if longest is not None and len(text) > longest:
                message = f"{shown} has {len(text)} characters; the limit is {longest}"
                yield Finding("content", "content_too_long", message)
            folded = text.casefold()
            if blocked := [pattern for pattern in patterns if pattern.casefold() in folded]:
                message = f"{shown} contains blocked text: {', '.join(map(repr, blocked))}"
                yield Finding("content", "blocked_pattern", message)
    if tool.builtin == "calc" and isinstance(expression := arguments.get("expression"), str):
        try:
            arithmetic.parse(expression)
        except ValueError as error:
            yield Finding("content", "invalid_expression", str(error))
    if isinstance(tool.implementation, Command):
        values = templates.with_defaults(tool.parameters, arguments)
        yield from templates.check_values(tool.implementation.template, values)


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _strings(element)
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()])


def _quoted(text: str) -> str:
    return repr(shorten(text, 100))
