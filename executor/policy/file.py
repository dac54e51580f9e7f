"""Loads a policy, or says in one line which file, which key and what is wrong."""

import dataclasses
import json
import os
import re
import tomllib
import typing
import unicodedata
from collections.abc import Mapping, Sequence
from typing import Any

import pydantic

from fumehood.executor.admission.shell.rules import TerminalRules
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.formats.envelope import own_patterns
from fumehood.executor.formats.reply import SMALLEST_REPLY
from fumehood.executor.formats.strict_json import JsonError, parse_json
from fumehood.executor.policy.document import Document, GlobalRules, Session, ToolEntry
from fumehood.executor.policy.merging import merged
from fumehood.executor.policy.network import check_credentials
from fumehood.executor.policy.pasted import as_policy
from fumehood.executor.policy.presets import PRESETS
from fumehood.executor.policy.sandbox import anchored, check_sandbox
from fumehood.executor.policy.sizes import parse_size
from fumehood.workspace.guards.hiding import HideRules

_LARGEST_POLICY = 8 << 20
_LONGEST_WAIT = 7 * 24 * 3600
_MAX_CALLS = 1_000_000
_MAX_PARENTS = 50
_ADAPTER = pydantic.TypeAdapter(Document)


def load_file(path: str, children: tuple[str, ...] = ()) -> tuple[Document, tuple[str, ...]]:
    """The policy, and its files: this one, and then those that it extends."""
    file = os.path.abspath(path)
    if os.path.realpath(file) in map(os.path.realpath, children):
        circle = " extends ".join((*children, file))
        raise ConfigurationError(f"extends: the policies form a cycle: {circle}; remove one")
    if len(children) > _MAX_PARENTS:
        raise ConfigurationError(f"{children[0]}: extends: more than {_MAX_PARENTS} files in a row")
    document, parents = load_data(_read(path), path, os.path.dirname(file), (*children, file))
    return document, (file, *parents)


def load_data(
    data: Any, name: str, folder: str, children: tuple[str, ...] = ()
) -> tuple[Document, tuple[str, ...]]:
    """The policy, and the files that it extends. Its relative paths start from `folder`."""
    try:
        data = as_policy(data)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(f"{name}: {error}") from None
    document = _validated(data, name, folder)
    source = document.extends
    if source is None:
        return document, ()
    if source in PRESETS:
        return merged(PRESETS[source], document, data), ()
    path = os.path.join(folder, os.path.expanduser(source))
    if not source or not os.path.exists(path):
        hint = suggestion(source, PRESETS)
        raise ConfigurationError(f"{name}: extends: {source!r} is not a preset or a file; {hint}")
    parent, files = load_file(path, children)
    return merged(parent, document, data), files


def _read(path: str) -> object:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(_LARGEST_POLICY + 1)
    except FileNotFoundError:
        is_file_name = "." in os.path.basename(path)
        hint = f"check {os.path.abspath(path)}" if is_file_name else suggestion(path, PRESETS)
        raise ConfigurationError(f"{path}: no such policy file or preset; {hint}") from None
    except OSError as error:
        raise ConfigurationError(
            f"{path}: cannot read the policy: {error.strerror}; check the path"
        ) from None
    except UnicodeDecodeError:
        raise ConfigurationError(f"{path}: the policy is not UTF-8; save it as UTF-8") from None
    if len(text) > _LARGEST_POLICY:
        raise ConfigurationError(f"{path}: a policy may be at most 8 MiB")
    is_json = path.lower().endswith(".json") or re.match(r"\s*(\[\s*)?\{", text)
    try:
        return parse_json(text) if is_json else tomllib.loads(text)
    except JsonError as error:
        raise ConfigurationError(f"{path}: {error}") from None
    except (ValueError, RecursionError) as error:
        reason = f"{error}{_odd_character(text, str(error))}"
        raise ConfigurationError(f"{path}: not valid TOML: {reason}; fix that line") from None


def _odd_character(text: str, error: str) -> str:
    """Names a no-break space or a curly quote at the error's place, since the line looks right."""
    place = re.search(r"at line (\d+), column (\d+)\)$", error)
    found = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1] if place else ""
    return "" if found.isascii() else f", U+{ord(found):04X} {unicodedata.name(found, '')}".rstrip()


def _validated(data: object, name: str, folder: str) -> Document:
    try:
        # Validating as JSON lets strict mode accept a table for a dataclass, but not "5" for 5.
        document = _ADAPTER.validate_json(json.dumps(data, allow_nan=False, default=_path_text))
        check_sandbox(document.sandbox, "sandbox.{}".format)
        _check_session(document.session)
        _check_rules(document.global_rules)
        check_credentials(document)
    except pydantic.ValidationError as error:
        raise ConfigurationError(f"{name}: {_explain(error.errors()[0])}") from None
    except (TypeError, ValueError) as error:
        raise ConfigurationError(f"{name}: {error}") from None
    return dataclasses.replace(
        document,
        sandbox=anchored(document.sandbox, folder),
        tools=tuple(_with_function_anchored(entry, folder) for entry in document.tools),
    )


def _path_text(value: object) -> str:
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    raise TypeError(f"{value!r} is not text, a number, a list or a table")


def _with_function_anchored(entry: ToolEntry, folder: str) -> ToolEntry:
    if entry.function is None:
        return entry
    function = os.path.join(folder, os.path.expanduser(entry.function))
    return dataclasses.replace(entry, function=function)


def _check_session(session: Session) -> None:
    try:
        TerminalRules(session.programs, session.deny, session.deny_commands, session.allow_commands)
        own_patterns(session.scan_patterns)
    except ValueError as error:
        raise ValueError(f"session.{error}") from None
    try:
        if session.max_reply is not None and parse_size(session.max_reply) < SMALLEST_REPLY:
            raise ValueError(f"must be at least {SMALLEST_REPLY} bytes, as in '30KB'")
    except ValueError as error:
        raise ValueError(f"session.max_reply: {error}") from None
    try:
        HideRules(session.untrusted_paths)
        if any(os.path.isabs(os.path.expanduser(each)) for each in session.untrusted_paths):
            raise ValueError("write each pattern relative to the workspace, such as 'inbox/'")
    except ValueError as error:
        raise ValueError(f"session.untrusted_paths: {error}") from None
    if not 0 < session.approval_timeout <= _LONGEST_WAIT:
        raise ValueError("session.approval_timeout: must be above zero, and at most a week")
    for tool, limit in session.rate_limits.items():
        if not 0 < limit.calls <= _MAX_CALLS or limit.seconds <= 0:
            raise ValueError(
                f"session.rate_limits.{tool}: needs 1 to {_MAX_CALLS} calls, and seconds above 0"
            )


def _check_rules(rules: GlobalRules) -> None:
    if rules.max_content_length is not None and rules.max_content_length < 0:
        raise ValueError("global_rules.max_content_length: must not be negative")
    if "" in rules.blocked_patterns:
        raise ValueError("global_rules.blocked_patterns: an empty pattern would block everything")
    for extension in rules.allowed_extensions or ():
        if not extension.startswith("."):
            raise ValueError(
                f"global_rules.allowed_extensions: {extension!r} must start with a dot, as in '.md'"
            )
    name = rules.audit_log
    if name is not None and (name in ("", ".", "..") or set(name) & set("/\\\0")):
        raise ValueError(
            "global_rules.audit_log: give a file name without a folder; "
            "the text copy is kept beside the database"
        )


def _explain(problem: Mapping[str, Any]) -> str:
    location = problem["loc"]
    if location[2:4] == ("permissions", "network"):
        return f"tools[{location[1]}].permissions.network: must be 'none', or a list of hosts"
    if location[:1] == ("tools",) and location[2:3] == ("sends",):
        return f"tools[{location[1]}].sends: must be true, false, or a list of argument names"
    if location and location[-1] in ("int", "str") and len(location) > 2:
        location = location[:-1]  # The last part names a branch of a union, and is no key.
    key = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in location)
    if problem["type"] == "unexpected_keyword_argument":
        tables = ("session", "sandbox", "global_rules")
        homes = [f"it belongs under [{t}]" for t in tables if location[-1] in _keys_at([t])]
        hint = suggestion(location[-1], _keys_at(location[:-1]))
        message = f"unknown key; {homes[0] if homes and len(location) < 3 else hint}"
    elif location[:2] == ("sandbox", "hosts") and isinstance(problem["input"], dict):
        message = 'put the whole name in quotes: { "a.example.com" = "192.0.2.7" }'
    elif location in (("credentials",), ("tools",)) and isinstance(problem["input"], dict):
        message = f"must be a list of tables; in TOML, write [[{location[0]}]]"
    elif problem["type"] == "literal_error":
        message = f"{problem['input']!r} is not one of {problem['ctx']['expected']}"
    else:
        message = problem["msg"].replace("Input should be", "must be").replace("Field r", "r")
    return f"{key.removeprefix('.') or 'the policy'}: {message}"


def _keys_at(location: Sequence[str | int]) -> list[str]:
    table: Any = Document
    for part in location:
        members = filter(dataclasses.is_dataclass, typing.get_args(table))
        table = next(members, None) or table.__annotations__[part]
    return [field.name for field in dataclasses.fields(table)]
