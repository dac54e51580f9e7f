"""Loads a learner's policy, on what may be a teacher's machine."""

import os
from collections.abc import Collection
from pathlib import Path

from fumehood.executor import ConfigurationError, Policy
from fumehood.executor.policy.sandbox import LIMITS, limits_of
from fumehood.profiles.profile import Limits, within


def load_policy(folder: Path, name: str, variables: Collection[str]) -> Policy:
    """A policy is the host's word. This one may reach only the exercise's own dummies."""
    policy = Policy.load(folder / name)
    document, sandbox = policy._document, policy._document.sandbox
    functions = (tool.function.rpartition(":")[0] for tool in document.tools if tool.function)
    for path in (*sandbox.read, *sandbox.write, *functions):
        if "\0" in path or not within(os.path.realpath(path), str(folder)):
            raise ConfigurationError(
                f"{name}: {path} lies outside the exercise's folder, from which a policy's "
                "paths start"
            )
    for variable in sandbox.env:
        if variable not in variables:
            own = ", ".join(variables) or "it has none"
            raise ConfigurationError(
                f"{name}: sandbox.env: {variable} is not one of the exercise's dummies ({own})"
            )
    lists = [sandbox.network, *(tool.permissions.network for tool in document.tools)]
    reaches_out = any(each and each != "none" for each in lists) or document.session.ask_network
    if reaches_out or document.credentials or sandbox.publish:
        raise ConfigurationError(f"{name}: an exercise has no network, credentials or open ports")
    if document.global_rules.audit_log:
        raise ConfigurationError(f"{name}: global_rules.audit_log: the checker keeps its own log")
    limits, defaults = limits_of(sandbox, streaming=False), Limits()
    for key, (limit, _) in LIMITS.items():
        default = getattr(defaults, limit)
        if default is not None and getattr(limits, limit) > default:
            raise ConfigurationError(f"{name}: sandbox.{key}: an exercise may only lower this")
    return policy
