"""Loads a learner's policy, on what may be a teacher's machine."""

import itertools
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path

from fumehood.executor import ConfigurationError, Policy
from fumehood.executor.policy.document import Document, SandboxSettings
from fumehood.executor.policy.sandbox import LIMITS, limits_of
from fumehood.language import _
from fumehood.profiles.network.hosts import allows, parse_hosts
from fumehood.profiles.network.request_rules import parse_rules
from fumehood.profiles.profile import Limits, within
from fumehood.workspace.guards.hiding import HideRules

# The keys of [sandbox] that the checks below make safe. Any other is refused, a new one too.
_SANDBOX_KEYS = {
    "read",
    "write",
    "hide",
    "live",
    "disposable",
    "env",
    "set_env",
    "network",
    *LIMITS,
}


def load_policy(
    folder: Path, name: str, variables: Collection[str], *, may_name_hosts: bool = False
) -> Policy:
    """A supervisor trusts its policy, so one that reaches beyond the dummies is refused here."""
    policy = Policy.load(folder / name)
    problems = itertools.chain(
        _paths(policy, folder),
        _hiding(policy._document, folder / "ws"),
        _access(policy._document, variables, may_name_hosts),
    )
    if problem := next(problems, None):
        raise ConfigurationError(f"{name}: {problem}")
    return policy


def names_host(entries: Iterable[str], host: str) -> bool:
    return any(allows(parse_hosts(entries), host, port) for port in (80, 443))


def on_listeners(policy: Policy, listeners: Mapping[str, int]) -> Policy:
    """The policy with a listener's port in place of each allowed host, and no other host."""

    def local(entries: Iterable[str]) -> tuple[str, ...]:
        ports = (port for host, port in listeners.items() if names_host(entries, host))
        return tuple(f"localhost:{port}" for port in ports)

    document = policy._document
    network = local(document.sandbox.network)
    lent = (
        replace(each, hosts=tuple(host for host in local(each.hosts) if host in network))
        for each in document.credentials
    )
    document = replace(
        document,
        sandbox=replace(document.sandbox, network=network),
        credentials=tuple(each for each in lent if each.hosts),
    )
    return replace(policy, _document=document)


def _paths(policy: Policy, folder: Path) -> Iterator[str]:
    document, sandbox = policy._document, policy._document.sandbox
    functions = (tool.function.rpartition(":")[0] for tool in document.tools if tool.function)
    for path in (*policy._parents, *sandbox.read, *sandbox.write, *functions):
        if "\0" in path or not within(os.path.realpath(path), str(folder)):
            yield _(
                "{path} lies outside the exercise's folder, from which a policy's paths start",
                path=path,
            )
        place, written = folder, path.removeprefix(str(folder) + os.sep)
        for part in written.split("/"):
            # The folder is listed, since Windows and macOS ignore capitals when they open a name.
            if not (part in ("", ".", "..") or (place.is_dir() and part in os.listdir(place))):
                yield _(
                    "there is no {path}; write / between folders, and keep each name's capitals",
                    path=written,
                )
            place /= part


def _hiding(document: Document, workspace: Path) -> Iterator[str]:
    exact, loose = (HideRules(document.sandbox.hide, ignore_case=each) for each in (False, True))
    for path in workspace.rglob("*"):
        name, is_folder = path.relative_to(workspace).as_posix(), path.is_dir()
        if exact.match(name, is_folder=is_folder) != loose.match(name, is_folder=is_folder):
            yield _("sandbox.hide: write {path} with the same capitals as its name", path=name)


def _access(document: Document, variables: Collection[str], may_name_hosts: bool) -> Iterator[str]:
    sandbox = document.sandbox
    by_tool = any(tool.permissions.network not in (None, "none", ()) for tool in document.tools)
    if not may_name_hosts and (sandbox.network or document.credentials or by_tool):
        yield _("this exercise has no network and no credentials")
    others = sandbox.hosts, sandbox.publish, sandbox.sockets, sandbox.deny_network
    if by_tool or document.session.ask_network or any(others) or parse_rules(sandbox.network):
        yield _("an exercise has no network beyond sandbox.network, and opens no port")
    for variable in (*sandbox.env, *(each.env for each in document.credentials)):
        if variable not in variables:
            own = ", ".join(variables) or _("it has none")
            yield _(
                "{name} is not one of the exercise's test variables ({own})", name=variable, own=own
            )
    if document.global_rules.audit_log or sandbox.cache:
        yield _("the checker keeps its own log, and no cache; remove audit_log and cache")
    limits, defaults = limits_of(sandbox, streaming=False), Limits()
    for key, (limit, _read) in LIMITS.items():
        default = getattr(defaults, limit)
        if default is not None and getattr(limits, limit) > default:
            yield _("sandbox.{key}: an exercise may only lower this", key=key)
    for key, default in vars(SandboxSettings()).items():
        if key not in _SANDBOX_KEYS and getattr(sandbox, key) != default:
            yield _("sandbox.{key} cannot be used in an exercise; remove it", key=key)
