"""The layers that judge a proposal. Pure: what they need from the disk is handed to them.

Every layer reports even if an earlier one has rejected the call, so that defence in depth is seen.
"""

import os
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from typing import Any, Literal

from fumehood.audit.text import quoted, shorten
from fumehood.executor.admission.shell.rules import LineVerdict, TerminalRules
from fumehood.executor.call import Call, Place
from fumehood.executor.common.shell_state import JOB_LOG, ShellState
from fumehood.executor.formats.excerpts import Position
from fumehood.executor.policy.document import GlobalRules, Mode
from fumehood.executor.result import Alert, Finding
from fumehood.executor.tools import templates
from fumehood.executor.tools.registry import Registry
from fumehood.executor.tools.tool import Builtin, Command, Tool
from fumehood.language import N_
from fumehood.profiles.values import Value
from fumehood.workspace.paths.location import Location, is_device_name, malformed, windows_hazard
from fumehood.workspace.paths.spelling import retyped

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


class Rules(Value):
    """The settings that the checks apply."""

    registry: Registry
    global_rules: GlobalRules
    terminal: TerminalRules
    overwrite: Literal["ask", "allow"] = "ask"
    # Whether the terminal and Python need approval because nothing confines them.
    asks_before_code: bool = False
    # Whether paths and lines are read as Windows and cmd.exe read them.
    windows: bool = sys.platform == "win32"

    @property
    def allows_tracing(self) -> bool:
        """A tracer could make a later line run other commands than those that a rule judged."""
        tools = self.registry.tools.items()
        shells = {name for name, tool in tools if tool.shell_argument}
        return self.terminal.is_empty and not shells.isdisjoint(self.registry.enabled)


def judge(call: Call, rules: Rules, look: Callable[[str], Place]) -> list[Finding]:
    """The reasons to reject a call. Also sets its tool, its places and its need for approval."""
    proposal = call.proposal
    if proposal.problem:
        return [_with_rule(Finding("proposal", *proposal.problem), "")]
    tool = rules.registry.tools.get(proposal.tool)
    if tool is None:
        offered = ", ".join(rules.registry.enabled) or "none"
        message = f"there is no tool {quoted(proposal.tool)}; the tools are: {offered}"
        return [_with_rule(Finding("registry", "unknown_tool", message), "")]
    if proposal._form:
        tool = rules.registry.in_form(tool, proposal._form)
    if tool is None:
        message = f"the policy has changed {proposal.tool}, so it can only be called by its name"
        return [_with_rule(Finding("proposal", "unsupported_call", message), "")]
    call.tool = tool
    call.arguments = templates.with_defaults(tool.parameters, proposal.arguments)
    paths = list(_path_values(tool, call.arguments))
    call.places = {
        path: _place(call, path, look)
        for _, path in paths[:_MAX_PATHS]
        if isinstance(path, str) and not _unusable(path, rules)
    }
    if call.saved_states and call.persistent:
        call.state = call.saved_states.states.get(tool.filesystem, call.state)
    line = _judge_line(tool, call.arguments, call.state, rules)
    if call.is_interactive:
        refusal = rules.registry.why_not_interactive()
        # `allow_commands` covers a line, and not whatever is typed to it later.
        line = LineVerdict([*line.findings, *filter(None, [refusal])], line.doubt)
    existing = [path for path, place in call.places.items() if place.location.kind == "file"]
    call.replaces_file = tool.overwrites and (bool(existing) or rules.overwrite == "allow")
    # Staged writes land on a copy, so there is nothing to approve beforehand.
    is_staged = call.result.dry_run or call.mode == "review"
    if call.replaces_file and rules.overwrite == "ask" and not is_staged:
        call.risk_level = "high"
        rule = "built-in: overwriting"
        call.approval_reason = N_("it overwrites {file}", file=quoted(existing[0]))
    else:
        call.risk_level = tool.risk_level
        call.approval_reason, rule = _need_for_approval(call, tool, line, is_staged, rules)
    if tool.shell_argument and call.persistent:
        _withhold_variables(call, rule == "session.allow_commands", rules.terminal)
        _withhold_definitions(call, rules.terminal)
    numbers = map(call.arguments.get, tool.position_arguments)
    origin = Position(*(number if isinstance(number, int) else 1 for number in numbers))
    reply_to = call.result._reply_to._replace(advice=tool.advice, origin=origin)
    call.update(rule=rule, _reply_to=reply_to)
    layers = (
        rules.registry.schema(tool).findings(proposal.arguments)
        or _undeclared(tool, proposal.arguments),
        _permission(tool, call.mode, rules),
        _paths(tool, paths, call.places, rules),
        _content(tool, proposal.arguments, rules.global_rules),
        line.findings,
    )
    return [
        _with_rule(finding, tool.name)
        for layer in layers
        for finding in islice(layer, _MAX_FINDINGS_A_LAYER)
    ]


def _withhold_variables(call: Call, is_by_name: bool, terminal: TerminalRules) -> None:
    """The rules judged only the line's words, so an earlier call must not change what they run."""
    saved = call.state
    call.runs_unasked_by_name = is_by_name
    call.state = saved.without(
        lambda name: name != "OLDPWD" and (is_by_name or terminal.withholds(name))
    )
    if names := shorten(", ".join(sorted(saved.variables.keys() - call.state.variables)), 500):
        why = "runs without approval" if is_by_name else "must keep to the terminal's rules"
        message = (
            f"The shell command {why}, so it did not get these variables from earlier calls: "
            f"{names}."
        )
        call.warn(Alert("variables_withheld", None, message))


def _withhold_definitions(call: Call, terminal: TerminalRules) -> None:
    """A function or an alias can give any word another meaning than a rule or a person saw."""
    is_judged = terminal.can_reject or call.runs_unasked_by_name or call.approval_reason
    saved = call.state.definitions or ""
    call.state = call.state._replace(definitions=None if is_judged else saved)
    if is_judged and saved:
        message = (
            "The shell command must run exactly as written, so it did not get functions or "
            "aliases from earlier calls."
        )
        call.warn(Alert("variables_withheld", None, message))


def _place(call: Call, path: str, look: Callable[[str], Place]) -> Place:
    """`read_file` also takes the log of a background job, which lies in the persistent sandbox."""
    place = look(path)
    code = call.tool.implementation if call.tool else None
    may_read_logs = call.saved_states and isinstance(code, Builtin) and code.method == "read_file"
    if may_read_logs and place.location.relative is None and JOB_LOG.fullmatch(path):
        call.job_log = path
        return Place(Location(path, path, "file"))
    return place


def _with_rule(finding: Finding, tool: str) -> Finding:
    key = "tools.{}.parameters" if finding.layer == "schema" else _POLICY_KEYS.get(finding.code)
    rule = finding.rule or (key.format(tool) if key else f"built-in: {finding.code}")
    return replace(finding, rule=rule)


def _need_for_approval(
    call: Call, tool: Tool, line: LineVerdict, is_staged: bool, rules: Rules
) -> tuple[str | None, str]:
    """Why a person must be asked, if one must, and the rule that says so either way."""
    mode = call.mode
    if call.types_to and tool.risk_level != "high":  # Typing can do all that a line can.
        tool = rules.registry.tools[call.types_to]
    risk = f"tools.{tool.name}.risk_level"
    if tool.risk_level == "high":
        return N_("{tool} is a high-risk tool", tool=tool.name), risk
    if line.doubt:
        reason = N_("this shell command cannot be analysed: {doubt}", doubt=line.doubt)
        return reason, "built-in: doubtful_line"
    if rules.asks_before_code and tool.runs_model_code:
        if line.is_allowed:
            return None, "session.allow_commands"
        return N_("this platform has no sandbox to confine it"), "built-in: no_sandbox"
    if is_staged and tool.writes and mode is not None:
        return None, "built-in: dry_run" if call.result.dry_run else "session.mode"
    if line.is_allowed and mode != "auto":
        return None, "session.allow_commands"
    if tool.shell_argument and mode != "auto":
        return N_("a shell command runs without approval only in auto mode"), "session.mode"
    if mode is None:
        reason = N_("the policy sets no mode, so only low-risk tools run without approval")
        return None if tool.risk_level == "low" else reason, risk
    if mode == "confirm" and tool.writes:
        reason = N_("{tool} can change files, and the mode is confirm", tool=tool.name)
        return reason, "session.mode"
    return None, "session.mode"


def _judge_line(
    tool: Tool, arguments: Mapping[str, Any], state: ShellState, rules: Rules
) -> LineVerdict:
    name = tool.shell_argument
    if name is None:
        return LineVerdict([])
    line = arguments.get(name)
    if problem := templates.unfit_for_argv(line) if isinstance(line, str) else "must be a string":
        return LineVerdict([Finding("rules", "invalid_argument", f"{name} {problem}")])
    if rules.windows:
        return rules.terminal.judge_for_cmd(str(line))
    saved = [name for name, value in state.variables.items() if not (value or "").isdecimal()]
    if state.folder:
        saved += ["PWD", "DIRSTACK"]
    return rules.terminal.judge(str(line), saved)


def _undeclared(tool: Tool, arguments: Mapping[str, Any]) -> Iterator[Finding]:
    """Rejects undeclared arguments of a command, which would otherwise ignore a misspelt one."""
    schema_decides = tool.parameters.keys() & {"additionalProperties", "patternProperties"}
    declared = tool.parameters.get("properties", {})
    if isinstance(tool.implementation, Command) and not schema_decides:
        valid = ", ".join(declared) or "none"
        for name in sorted(arguments.keys() - declared.keys()):
            message = f"unknown argument {quoted(name)}; the valid names are: {valid}"
            yield Finding("schema", "additional_properties", message)


def _permission(tool: Tool, mode: Mode | None, rules: Rules) -> Iterator[Finding]:
    if tool.name not in rules.registry.enabled:
        offered = ", ".join(rules.registry.enabled) or "none, as session.tools is empty"
        message = f"{tool.name} is not allowed in this session; the tools are: {offered}"
        yield Finding("permission", "tool_not_allowed", message)
    if tool.risk_level == "forbidden":
        yield Finding("permission", "forbidden_tool", f"{tool.name} is forbidden by the policy")
    if mode == "read-only" and (tool.writes or tool.runs_model_code):
        message = f"{tool.name} can change files or run code, and this session is read-only"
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
    return windows_hazard(path) if rules.windows else None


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
                yield Finding("path", code, f"{name}: {quoted(path)} {problem}")


def _path_problems(
    tool: Tool, path: str, place: Place, rules: GlobalRules
) -> Iterator[tuple[str, str]]:
    relative, kind = place.location.relative, place.location.kind
    if relative is None:
        yield "path_traversal", "leads outside the workspace"
    elif place.hidden:
        yield "hidden_path", "is hidden by the policy"
    elif tool.writes and place.protected:
        yield "protected_path", "is protected, so tools cannot change it"
    elif tool.filesystem == "append" and kind == "absent":
        yield "file_not_found", "does not exist; create it first"
    elif kind == "other" or (
        kind == "folder" and (tool.needs_files or tool.filesystem == "append")
    ):
        yield "not_a_file", "is not a regular file"
    if tool.writes and is_device_name(path):
        yield "reserved_name", "is a device's name on Windows"
    if rules.allowed_extensions is not None and kind != "folder":
        allowed = tuple(extension.casefold() for extension in rules.allowed_extensions)
        # Both names are checked, so that a link called a.md does not open a.py.
        names = (os.path.basename(each).casefold() for each in (path, relative or path))
        if not all(name.endswith(allowed) for name in names):
            yield "extension_not_allowed", f"must end in one of: {', '.join(allowed)}"


def _content(tool: Tool, arguments: Mapping[str, Any], rules: GlobalRules) -> Iterator[Finding]:
    for name, value in arguments.items():
        is_path = name in tool.paths
        shown = shorten(name, 100)
        # Ordinary text has dots and slashes, so a pattern with nothing else applies only to paths.
        patterns = [each for each in rules.blocked_patterns if is_path or each.strip("./\\")]
        longest = None if is_path else rules.max_content_length
        for text in _strings(value):
            if longest is not None and len(text) > longest:
                message = f"{shown} has {len(text)} characters; the limit is {longest}"
                yield Finding("content", "content_too_long", message)
            folded = text.casefold()
            if blocked := [pattern for pattern in patterns if _occurs(pattern, folded)]:
                message = f"{shown} contains blocked text: {', '.join(map(repr, blocked))}"
                yield Finding("content", "blocked_pattern", message)
    finding = tool.check(arguments) if tool.check else None
    if finding:
        yield finding
    if isinstance(tool.implementation, Command) and not tool.shell_argument:
        values = templates.with_defaults(tool.parameters, arguments)
        yield from templates.check_values(tool.implementation.template, values)


def _occurs(pattern: str, folded: str) -> bool:
    return pattern.casefold() in folded or retyped(pattern).casefold() in folded


def _strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for element in value:
            yield from _strings(element)
    elif isinstance(value, dict):
        yield from _strings([*value, *value.values()])
