"""Turns logged denials into a policy for a person to read. It applies nothing.

A tool chooses its denials' text. So each remedy is parsed and judged again, and is printed escaped.
"""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from fumehood.audit.records import Call, entries
from fumehood.audit.text import json_line, shorten, visible
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.host.unsafe_grants import objection
from fumehood.executor.planning.host_paths import granted_path, host_socket
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.presets import PRESETS
from fumehood.executor.policy.tool_entries import registry_for
from fumehood.executor.tools.tool import Tool
from fumehood.profiles.environment import secret_variables
from fumehood.profiles.network import hosts
from fumehood.profiles.network.request_rules import check_list
from fumehood.profiles.profile import within, within_any

_HEADING = """\
# Suggested from the denials in the log. Nothing has been applied.
# A tool can cause any denial that it likes, so read each entry before you use this file.
# Options from the command line are not in it; give them again."""
_NEVER = {
    "--hide": "it is hidden, as secrets are",
    "--live": "changes there could not be undone",
    "hosts": "the name leads to an address that is not public",
}
# Docker's API, without and with TLS.
_ENGINE_PORTS = (2375, 2376)
_MAX_DENIALS, _LONGEST_COMMENT = 500, 300


class _LeftOutError(Exception):
    """The message says why a denial gets no grant."""


def suggested_policy(
    calls: Sequence[Call], workspace: str, base: Policy | None, ours: Sequence[str]
) -> str:
    """TOML that extends `base`. `ours` are the real paths of the log, the store and the caches."""
    draft = _Draft(workspace, base or Policy.from_dict({}), ours)
    denials = {
        (str(each.get("operation")), str(each.get("target")), str(each.get("remedy") or ""), tool)
        for call in calls
        for tool in [str(call["tool"])]
        for each in entries(call, "denials")
    }
    # Writes come first, since what is writable decides which other paths can be granted.
    ordered = sorted(denials, key=lambda each: (each[0] != "write", each))
    left_out = []
    for operation, target, remedy, tool in ordered[:_MAX_DENIALS]:
        about = f"{operation} {shorten(target, _LONGEST_COMMENT)}"
        try:
            draft.allow(remedy, tool, about)
        except (_LeftOutError, ConfigurationError, ValueError) as error:
            left_out.append(f"{about}: {shorten(str(error), _LONGEST_COMMENT)}")
    if len(ordered) > _MAX_DENIALS:
        left_out.append(f"{len(ordered) - _MAX_DENIALS} more denials; narrow them with --since")
    lines = [_HEADING, _comment(f"Workspace: {workspace}")]
    if base or denials:
        lines += ["", _extends(base), *draft.lines()]
    if not denials:
        lines += ["", "# There are no recent denials."]
    if left_out:
        lines += ["", "# Left out:", *(_comment(f"- {each}") for each in dict.fromkeys(left_out))]
    return "\n".join(lines) + "\n"


def _extends(base: Policy | None) -> str:
    source = base and (base._file or base._name)
    if source and (source in PRESETS or os.path.isabs(source)) and visible(source) == source:
        return f"extends = {json_line(source)}"
    return "# The calls' own policy is not a preset or a file that loads. Name one with --policy."


def _comment(text: str) -> str:
    return f"# {visible(text)}"


class _Draft:
    """The grants so far. Each is a list's entry, with the denial that it answers."""

    def __init__(self, workspace: str, base: Policy, ours: Sequence[str]) -> None:
        self._workspace, self._base, self._ours = workspace, base, ours
        self._sandbox = base._document.sandbox
        self._tools: Mapping[str, Tool] = {}
        with contextlib.suppress(ConfigurationError):  # It may name tools that only its host has.
            self._tools = registry_for(base).tools
        self._lists: dict[str, dict[str, str]] = {}
        self._permissions: dict[str, dict[str, Any]] = {}

    def allow(self, remedy: str, tool: str, about: str) -> None:
        """Raises _LeftOutError, ConfigurationError or ValueError, whose text is the reason."""
        if not remedy:
            raise _LeftOutError("the policy forbids it, or no setting can safely allow it")
        if visible(remedy) != remedy:
            raise _LeftOutError("its name has control characters")
        if permission := re.fullmatch(r"permissions\.(network|filesystem) = (.+)", remedy):
            self._permit(tool, permission[1], json.loads(permission[2]))
            return
        words = shlex.split(remedy) or [""]
        if words[0] in _NEVER:
            raise _LeftOutError(_NEVER[words[0]])
        grants = [self._grant(*pair, tool) for pair in zip(words[::2], words[1::2], strict=True)]
        for key, entry in grants:
            # A `read` grant inside a `write` grant would make that part read-only.
            if not (key == "read" and within_any(os.path.realpath(entry), self._writable())):
                self._list(key).setdefault(entry, about)

    def _list(self, key: str) -> dict[str, str]:
        """It starts with the parent's entries, since a list that is written replaces those."""
        return self._lists.setdefault(key, dict.fromkeys(getattr(self._sandbox, key), ""))

    def _writable(self) -> list[str]:
        return [self._workspace, *map(os.path.realpath, self._list("write"))]

    def _grant(self, flag: str, value: str, tool: str) -> tuple[str, str]:
        match flag:
            case "--network":
                self._check_host(value, [*self._list("network")])
                return "network", value
            case "--env" if value.isidentifier() and not secret_variables({value: "x" * 100}):
                return "env", value
            case "--socket" if os.path.isabs(value):
                real = host_socket(value, self._writable(), ()).path
                self._check_path("connect", real, value)
                is_agent = value == os.environ.get("SSH_AUTH_SOCK")
                return "sockets", "$SSH_AUTH_SOCK" if is_agent else value
            case "--read" | "--write" if os.path.isabs(value):
                key = flag.removeprefix("--")
                real = granted_path(key, value, self._writable(), {})
                if within(self._workspace, real) or within(real, self._workspace):
                    raise _LeftOutError(f"{real} holds the workspace or lies in it")
                if key == "write":
                    self._check_write(real, tool)
                self._check_path(key, real, value)
                return key, value
        raise _LeftOutError("the setting that would allow it cannot be suggested")

    def _check_write(self, real: str, tool: str) -> None:
        policies = filter(None, (self._base._file, *self._base._parents))
        if any(within(os.path.realpath(each), real) for each in policies):
            raise _LeftOutError(f"{real} holds the policy")
        if tool in self._tools and self._tools[tool].filesystem != "write":
            raise _LeftOutError(f"{tool} may not write at all")

    def _check_path(self, operation: str, real: str, spelled: str) -> None:
        for path in dict.fromkeys((real, os.path.normpath(spelled))):
            if reason := objection(operation, path, self._ours):
                raise _LeftOutError(f"{path} is never suggested, because {reason}")

    def _check_host(self, entry: str, listed: Sequence[str]) -> None:
        if "*" in entry:
            raise _LeftOutError("a pattern is never suggested")
        check_list([*listed, entry])
        denied = hosts.parse_denied(self._sandbox.deny_network)
        for name, port in hosts.parse_hosts([entry]):
            is_here = hosts.is_localhost(name)
            if hosts.allows(denied, name, port):
                raise _LeftOutError("deny_network has it")
            if port in _ENGINE_PORTS:
                raise _LeftOutError("a container engine listens on that port")
            if is_here and port in self._sandbox.publish:
                raise _LeftOutError("that port is in sandbox.publish")
            if hosts.is_address(name) and not (is_here or hosts.is_public(name)):
                raise _LeftOutError("the address is not public")

    def _permit(self, name: str, key: str, value: Any) -> None:
        tool = self._tools.get(name)
        if tool is None:
            raise _LeftOutError(f"the policy does not define {name}; change its {key} in its code")
        granted = self._permissions.get(name, {})
        if key == "filesystem" and value in ("read", "write"):
            value = "write" if "write" in (value, granted.get(key), tool.filesystem) else "read"
        elif key == "network" and isinstance(value, list) and len(value) == 1:
            listed = granted.get(key, tool.network or ())
            self._check_host(str(value[0]), listed)
            value = [*dict.fromkeys([*listed, str(value[0])])]
        else:
            raise _LeftOutError("the setting that would allow it cannot be suggested")
        self._permissions[name] = {**granted, key: value}

    def lines(self) -> Iterator[str]:
        changed = {key: each for key, each in self._lists.items() if any(each.values())}
        if changed:
            yield from ("", "[sandbox]")
        for key, listed in changed.items():
            yield from _list_lines(key, listed)
        for name, permissions in self._permissions.items():
            yield from ("", "[[tools]]", f"name = {json_line(name)}")
            yield from (f"permissions.{key} = {json_line(v)}" for key, v in permissions.items())


def _list_lines(key: str, listed: Mapping[str, str]) -> Iterator[str]:
    yield f"{key} = ["
    for entry, about in listed.items():
        yield f"    {json_line(entry)},  {_comment(f'denied: {about}' if about else 'as before')}"
    yield "]"
