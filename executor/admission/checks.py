"""The layers that judge a proposal. Pure: what they need from the disk is handed to them.

Every layer speaks even if an earlier one has objected, so that defence in depth can be seen.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from fumehood.audit.text import shorten
from fumehood.executor.admission.shell.rules import LineVerdict, TerminalRules
from fumehood.executor.child import arithmetic
from fumehood.executor.formats.reading import Proposal
from fumehood.executor.policy.document import GlobalRules, Mode, Risk
from fumehood.executor.result import Finding
from fumehood.executor.tools import templates
from fumehood.executor.tools.builtins import BASH, REPLACING, SHELL, TERMINAL, Shell
from fumehood.executor.tools.registry import Registry
from fumehood.executor.tools.tool import Command, Tool
from fumehood.workspace.paths import Location, is_device_name, malformed, windows_hazard

_MAX_PATHS = 1000
_MAX_FINDINGS_A_LAYER = 20
# The policy key behind each code. Any other code comes from a rule that no policy can change.
_POLICY_KEYS = {
    "blocked_pattern": "global_rules.blocked_patterns",
    "content_too_long": "global_rules.max_content_length",
    "extension_not_allowed": "global_rules.allowed_extensions",
    "forbidden_tool": "tools.{}.risk_level",
    "hidden_path": "sandbox.hide",
    "read_only_mode": "session.mode",
    "tool_not_allowed": "session.tools",
    "unknown_tool": "session.tools",
}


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
    terminal: TerminalRules
    dry_run: bool = False
    shell: Shell = SHELL
    windows_paths: bool = sys.platform == "win32"

    @property
    def staged(self) -> bool:
        """Whether writes land on a copy, so that there is nothing to approve beforehand."""
        return self.dry_run or self.mode == "review"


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
    # The rule that lets the call run unasked, or that makes it need approval.
    rule: str = "session.mode"


def judge(proposal: Proposal, rules: Rules, look: Callable[[str], Place]) -> Verdict:
    if proposal.problem:
        return Verdict([_with_rule(proposal.problem, "")])
    tool = rules.registry.tools.get(proposal.tool)
    if tool is None:
        offered = ", ".join(rules.registry.enabled) or "none"
        message = f"there is no tool {_quoted(proposal.tool)}; the tools are: {offered}"
        return Verdict([_with_rule(Finding("registry", "unknown_tool", message), "")])

    arguments = templates.with_defaults(tool.parameters, proposal.arguments)
    paths = list(_path_values(tool, arguments))
    places = {
        path: look(path)
        for _, path in paths[:_MAX_PATHS]
        if isinstance(path, str) and not _unusable(path, rules)
    }
    line = _judge_line(tool, arguments, rules)
    layers = (
        rules.registry.schema(tool).findings(proposal.arguments),
        _permission(tool, rules),
        _paths(tool, paths, places, rules),
        _content(tool, proposal.arguments, rules.global_rules),
        line.findings,
    )
    findings = [
        _with_rule(finding, tool.name)
        for layer in layers
        for finding in islice(layer, _MAX_FINDINGS_A_LAYER)
    ]
    replaced = [path for path, place in places.items() if place.location.kind == "file"]
    replaces = tool.builtin in REPLACING and bool(replaced)
    if replaces and not rules.staged:
        loss = f"overwriting {_quoted(replaced[0])} cannot be undone"
        return Verdict(findings, tool, places, "high", loss, True, "built-in: overwriting")
    reason, rule = _need_for_approval(tool, rules, line.doubt)
    return Verdict(findings, tool, places, tool.risk_level, reason, replaces, rule)


def _with_rule(finding: Finding, tool: str) -> Finding:
    key = "tools.{}.parameters" if finding.layer == "schema" else _POLICY_KEYS.get(finding.code)
    rule = finding.rule or (key.format(tool) if key else f"built-in: {finding.code}")
    return replace(finding, rule=rule)


def _need_for_approval(tool: Tool, rules: Rules, doubt: str | None) -> tuple[str | None, str]:
    """Why a person must be asked, if one must, and the rule that says so either way."""
    mode, risk = rules.mode, f"tools.{tool.name}.risk_level"
    if tool.risk_level == "high":
        return f"{tool.name} is a high-risk tool", risk
    if doubt:
        return f"the rules cannot judge this line: {doubt}", "built-in: doubtful_line"
    if rules.staged and tool.writes and mode is not None:
        return None, "built-in: dry_run" if rules.dry_run else "session.mode"
    if tool.builtin == TERMINAL and mode != "auto":
        return "a terminal runs unasked only in auto mode", "session.mode"
    if mode is None:
        reason = "the policy sets no mode, so only low-risk tools run unasked"
        return None if tool.risk_level == "low" else reason, risk
    if mode == "confirm" and tool.writes:
        return f"{tool.name} can change files, and the mode is confirm", "session.mode"
    return None, "session.mode"


def _judge_line(tool: Tool, arguments: Mapping[str, Any], rules: Rules) -> LineVerdict:
    if tool.builtin != TERMINAL:
        return LineVerdict([])
    line = arguments.get("cmd")
    if problem := templates.unfit_for_argv(line) if isinstance(line, str) else "must be a string":
        return LineVerdict([Finding("rules", "invalid_argument", f"cmd {problem}")])
    if rules.shell == BASH:
        return rules.terminal.judge(str(line))
    return rules.terminal.judge_for_cmd(str(line))


def _permission(tool: Tool, rules: Rules) -> Iterator[Finding]:
    if tool.name not in rules.registry.enabled:
        offered = ", ".join(rules.registry.enabled) or "none"
        message = f"{tool.name} is not allowed in this session; the tools are: {offered}"
        yield Finding("permission", "tool_not_allowed", message)
    if tool.risk_level == "forbidden":
        yield Finding("permission", "forbidden_tool", f"{tool.name} is forbidden by the policy")
    if rules.mode == "read-only" and (tool.writes or tool.builtin == TERMINAL):
        message = f"{tool.name} is not a reading tool, and this session is read-only"
        yield Finding("permission", "read_only_mode", message)


def _path_values(tool: Tool, arguments: Mapping[str, Any]) -> Iterator[tuple[str, object]]:
    for name in tool.paths:
        value = arguments.get(name)
        for path in value if isinstance(value, list) else [value]:
            if path is not None:
                yield name, path


def _unusable(path: str, rules: Rules) -> tuple[str, str] | None:
    """A code and a reason, for a path that must not even be looked up."""
    if problem := malformed(path):
        return "invalid_path", problem
    return windows_hazard(path) if rules.windows_paths else None


def _paths(
    tool: Tool, paths: list[tuple[str, object]], places: Mapping[str, Place], rules: Rules
) -> Iterator[Finding]:
    if len(paths) > _MAX_PATHS:
        yield Finding("path", "invalid_path", f"one call may name at most {_MAX_PATHS} paths")
    for name, path in paths[:_MAX_PATHS]:
        if not isinstance(path, str):
            yield Finding("path", "invalid_path", f"{name} must be a string")
        elif unusable := _unusable(path, rules):
            yield Finding("path", unusable[0], f"{name} {unusable[1]}")
        else:
            for code, problem in _path_problems(tool, path, places[path], rules.global_rules):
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
