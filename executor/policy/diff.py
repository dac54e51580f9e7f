"""What policy B allows that policy A does not, and the reverse.

Policies are compared as they take effect, with presets and defaults filled in. Each key is judged
with the others unchanged. A key with no rule here is still reported, as one that "changes".
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any

from fumehood.executor.policy.document import DEFAULT_DISK, Document
from fumehood.executor.policy.policy import Policy
from fumehood.executor.policy.sandbox import LIMITS, limits_of
from fumehood.executor.policy.schema_diff import (
    Difference,
    Direction,
    ceiling,
    listed,
    ranked,
    schema_changes,
    undirected,
)
from fumehood.executor.policy.sizes import parse_size
from fumehood.executor.policy.tool_entries import registry_for
from fumehood.executor.tools.tool import Builtin, Command, FileFunction, JobInput, PythonCode, Tool
from fumehood.profiles.environment import secret_variables
from fumehood.profiles.network.hosts import Host, allows, parse_denied, parse_hosts
from fumehood.profiles.network.request_rules import Rule, open_hosts, parse_rules, rules_for

_Rule = Callable[[str, Any, Any], Iterable[Difference]]

# Each order starts with the value that allows least. An unset mode decides by risk and not by
# writing, so it can be ranked only against auto.
_MODE_ORDERS = (("read-only", "confirm", "review", "auto"), (None, "auto"))
_RISK_ORDER = ("forbidden", "high", "medium", "low")
_FILESYSTEM_ORDER = ("none", "read", "append", "write")


def policy_changes(a: Policy, b: Policy) -> list[Difference]:
    """The only I/O is a check that the files of a policy's functions exist."""
    old, new = _settings(a._document), _settings(b._document)
    changes = [*_tool_changes(a, b), *_credential_changes(a._document, b._document)]
    for key in old:
        if old[key] != new[key]:
            changes += _RULES.get(key, _unranked)(key, old[key], new[key])
    return changes


def _settings(document: Document) -> dict[str, Any]:
    """Every key but the tools, with the value that takes effect."""
    tables = dataclasses.asdict(dataclasses.replace(document, tools=()))
    del tables["extends"], tables["tools"], tables["credentials"], tables["session"]["tools"]
    sandbox, rules = tables["sandbox"], tables["global_rules"]
    limits = limits_of(document.sandbox, streaming=False)
    sandbox |= {name: getattr(limits, limit) for name, (limit, _) in LIMITS.items()}
    sandbox["cache_size"] = parse_size(sandbox["cache_size"])
    sandbox["disk"] = parse_size(sandbox["disk"] or DEFAULT_DISK)
    session = tables["session"]
    session["max_reply"] = session["max_reply"] and parse_size(session["max_reply"])
    sandbox["deny_network"] = parse_denied(sandbox["deny_network"])
    for name in ("read", "write", "live", "sockets"):
        sandbox[name] = [str(PurePath(path)) for path in sandbox[name]]
    for name in ("allowed_extensions", "blocked_patterns"):
        rules[name] = rules[name] and [text.casefold() for text in rules[name]]
    return {f"{name}.{key}": each for name, table in tables.items() for key, each in table.items()}


def _tool_changes(a: Policy, b: Policy) -> Iterator[Difference]:
    old, new = registry_for(a), registry_for(b)
    for name in sorted({*old.tools, *new.tools}):
        key, before, after = f"tools.{name}", old.tools.get(name), new.tools.get(name)
        if name in new.enabled and name not in old.enabled:
            yield _unless_forbidden(Difference("adds", key, None, _summary(after)), new.tools[name])
        elif name in old.enabled and name not in new.enabled:
            yield _unless_forbidden(
                Difference("removes", key, _summary(before), None), old.tools[name]
            )
        # A tool that neither enables is always refused, but its definition decides the codes.
        elif before is None or after is None:
            yield Difference("changes", key, _summary(before), _summary(after))
        else:
            changes = _definition_changes(key, before, after, (a._document, b._document))
            yield from changes if name in new.enabled else undirected(changes)


def _unless_forbidden(change: Difference, tool: Tool) -> Difference:
    is_usable = tool.risk_level != "forbidden"
    return change if is_usable else dataclasses.replace(change, direction="changes")


def _summary(tool: Tool | None) -> dict[str, object] | None:
    if tool is None:
        return None
    network = {"network": tool.network} if tool.network else {}
    return {"filesystem": tool.filesystem, **network, "risk_level": tool.risk_level, **_code(tool)}


def _code(tool: Tool) -> dict[str, object]:
    if tool.shell_argument or isinstance(tool.implementation, Builtin | JobInput | PythonCode):
        return {"builtin": True}
    match tool.implementation:
        case Command(template):
            return {"command": template}
        case FileFunction(file, name):
            return {"function": f"{PurePath(file)}:{name}"}
    return {}


def _definition_changes(
    key: str, old: Tool, new: Tool, documents: Sequence[Document]
) -> Iterator[Difference]:
    before, after = _code(old), _code(new)
    for name in sorted({*before, *after}):
        yield from _unranked(f"{key}.{name}", before.get(name), after.get(name))
    yield from _ordered([_RISK_ORDER], f"{key}.risk_level", old.risk_level, new.risk_level)
    yield from _ordered([("untrusted", "trusted")], f"{key}.returns", old.returns, new.returns)
    yield from _sends(f"{key}.sends", old.sends, new.sends)

    access = _ordered(
        [_FILESYSTEM_ORDER], f"{key}.permissions.filesystem", old.filesystem, new.filesystem
    )
    # In these modes a tool that stops writing has less access, yet starts to run unasked.
    gated = all(each.session.mode in ("read-only", "confirm", "review") for each in documents)
    yield from undirected(access) if gated and old.writes != new.writes else access

    if old.network != new.network:
        before_hosts, after_hosts = (
            document.sandbox.network if tool.network is None else tool.network
            for tool, document in zip((old, new), documents, strict=True)
        )
        yield from _network(f"{key}.permissions.network", before_hosts, after_hosts)

    paths = listed(f"{key}.paths", old.paths, new.paths, allows=False)
    # Declaring a path adds checks, but it also lifts the length limit and lets `append` write.
    is_mixed = "append" in (old.filesystem, new.filesystem) or any(
        each.global_rules.max_content_length is not None for each in documents
    )
    yield from undirected(paths) if is_mixed else paths
    yield from schema_changes(f"{key}.parameters", old.parameters, new.parameters)


def _sends(key: str, old: Any, new: Any) -> Iterable[Difference]:
    """True always asks after untrusted text, a list asks for its arguments, and False never."""
    if isinstance(old, tuple) and isinstance(new, tuple):
        return listed(key, old, new, allows=False)
    ranks = ({True: 0, False: 2}.get(each, 1) for each in (old, new))
    return ranked(key, old, new, *ranks)


def _unranked(key: str, old: object, new: object) -> list[Difference]:
    return [] if old == new else [Difference("changes", key, old, new)]


def _ordered(orders: Iterable[Sequence[object]], key: str, old: Any, new: Any) -> list[Difference]:
    for order in orders:
        if old in order and new in order:
            return ranked(key, old, new, order.index(old), order.index(new))
    return _unranked(key, old, new)


def _rate_limits(key: str, old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[Difference]:
    for name in sorted({*old, *new}):
        place, before, after = f"{key}.{name}", old.get(name), new.get(name)
        if before is None or after is None:
            yield from ranked(place, before, after, before is None, after is None)
        elif before != after:
            gains = (after["calls"] - before["calls"], before["seconds"] - after["seconds"])
            # More calls in a longer window allow a larger burst, and then a longer wait.
            is_mixed = min(gains) < 0 < max(gains)
            changes = ranked(place, before, after, 0, sum(gains))
            yield from _unranked(place, before, after) if is_mixed else changes


def _variables(key: str, old: Mapping[str, str], new: Mapping[str, str]) -> Iterator[Difference]:
    """A secret's value is redacted, because a diff is shown to other people."""
    for name in sorted(name for name in {*old, *new} if old.get(name) != new.get(name)):
        before, after = (
            "[REDACTED]" if name in secret_variables(side) else side.get(name)
            for side in (old, new)
        )
        direction: Direction = (
            "adds" if name not in old else "changes" if name in new else "removes"
        )
        yield Difference(direction, f"{key}.{name}", before, after)


def _network(key: str, old: Sequence[str], new: Sequence[str]) -> Iterator[Difference]:
    """An entry that another one covers changes nothing."""
    before, after = ([*map(str, (*open_hosts(each), *parse_rules(each)))] for each in (old, new))
    changes: list[tuple[Direction, Any, Any]] = [("adds", new, old), ("removes", old, new)]
    for direction, these, others in changes:
        gained = [str(host) for host in open_hosts(these) if not _is_open(others, host)]
        gained += [str(rule) for rule in parse_rules(these) if not _has_rule(others, rule)]
        # Without a host's rules, a wider entry such as `*` opens that host to every request.
        lifted = [
            str(rule)
            for rule in parse_rules(others)
            if _is_open(these, rule.host) and str(rule.host) not in gained
        ]
        for entries in filter(None, (gained, lifted)):
            yield Difference(direction, key, before, after, tuple(entries))


def _is_open(entries: Sequence[str], host: Host) -> bool:
    hosts = parse_hosts(entries)
    return allows(hosts, *host) and not rules_for(parse_rules(entries), hosts, *host)


def _has_rule(entries: Sequence[str], rule: Rule) -> bool:
    return _is_open(entries, rule.host) or any(
        each.host.covers(*rule.host) and each.method == rule.method and each.path in ("", rule.path)
        for each in parse_rules(entries)
    )


def _denied(key: str, old: Sequence[Host], new: Sequence[Host]) -> Iterator[Difference]:
    changes: list[tuple[Direction, Any, Any]] = [("removes", new, old), ("adds", old, new)]
    for direction, these, others in changes:
        if only_here := tuple(str(host) for host in these if not allows(others, *host)):
            yield Difference(direction, key, [*map(str, old)], [*map(str, new)], only_here)


def _credential_changes(a: Document, b: Document) -> Iterator[Difference]:
    old, new = ({entry.env: entry for entry in each.credentials} for each in (a, b))
    for name in sorted({*old, *new}):
        key, before, after = f"credentials.{name}", old.get(name), new.get(name)
        hosts = (each.hosts if each else () for each in (before, after))
        yield from _network(f"{key}.hosts", *hosts)
        if before and after:
            yield from _unranked(f"{key}.header", before.header, after.header)
            yield from _allowing(f"{key}.methods", before.methods, after.methods)


def _hide(key: str, old: Sequence[str], new: Sequence[str]) -> Iterator[Difference]:
    for uncovers in (False, True):
        sides = ([each for each in side if each.startswith("!") == uncovers] for side in (old, new))
        for change in listed(key, *sides, allows=uncovers):
            yield dataclasses.replace(change, old=old, new=new)
    shared = set(old) & set(new)
    if _precedence(old, shared) != _precedence(new, shared):
        yield Difference("changes", key, old, new)


def _precedence(patterns: Sequence[str], among: set[str]) -> list[set[str]]:
    """The last match wins, so order matters only between a pattern and a negated one."""
    strongest_first = dict.fromkeys(each for each in reversed(patterns) if each in among)
    runs = itertools.groupby(strongest_first, lambda each: each.startswith("!"))
    return [set(run) for _, run in runs]


_allowing, _forbidding = partial(listed, allows=True), partial(listed, allows=False)
_RULES: dict[str, _Rule] = {
    "session.mode": partial(_ordered, _MODE_ORDERS),
    "session.require_kernel": partial(_ordered, [(True, False)]),
    "session.programs": _allowing,
    "session.deny": _forbidding,
    "session.deny_commands": _forbidding,
    "session.allow_commands": _allowing,
    "session.check_links": partial(_ordered, [(True, False)]),
    "session.untrusted_paths": _hide,
    "session.overwrite": partial(_ordered, [("ask", "allow")]),
    "session.max_reply": ceiling,
    "session.persistent": partial(_ordered, [(False, True)]),
    "session.rate_limits": _rate_limits,
    "session.ask_network": partial(_ordered, [(False, True)]),
    "sandbox.network": _network,
    "sandbox.deny_network": _denied,
    "sandbox.sockets": _allowing,
    "sandbox.publish": _allowing,
    "sandbox.read": _allowing,
    "sandbox.write": _allowing,
    "sandbox.live": _allowing,
    "sandbox.disk": ceiling,
    "session.keep_undo": partial(_ordered, [(True, None, False)]),
    "sandbox.hide": _hide,
    "sandbox.disposable": partial(_ordered, [(False, None, True)]),
    "sandbox.env": _allowing,
    "sandbox.set_env": _variables,
    "sandbox.cache": partial(_ordered, [(False, True)]),
    "sandbox.cache_size": ceiling,
    **{f"sandbox.{name}": ceiling for name in LIMITS},
    "global_rules.max_content_length": ceiling,
    "global_rules.allowed_extensions": _allowing,
    "global_rules.blocked_patterns": _forbidding,
}
