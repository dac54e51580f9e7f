"""Makes the supervisor that the command line's options describe."""

import argparse
import dataclasses
import os
import sys
import warnings
from typing import Any, Literal

from fumehood.cli.display import complain
from fumehood.executor import ConfigurationError, Policy, Supervisor
from fumehood.executor.admission.approval import Approver
from fumehood.executor.policy.document import SandboxSettings
from fumehood.executor.policy.sandbox import LIMITS, LISTS, anchored, check_sandbox


def open_supervisor(
    options: argparse.Namespace, approver: Approver | Literal["terminal", "remote"] | None = None
) -> Supervisor:
    if options.command == "exec" and Policy.load(options.policy)._document.sandbox.publish:
        complain(
            "WARNING: exec opens none of the ports in sandbox.publish; "
            "they lead only to the persistent sandbox of `fumehood run`, `mcp` or `chat`"
        )
    with warnings.catch_warnings(record=True) as raised:
        hood = Supervisor(
            options.workspace,
            policy=policy_with_flags(options),
            audit=options.audit,
            approver=approver,
            backend=options.backend,
            session=options.session,
            user=options.user,
            explain=options.explain,
            dry_run=options.dry_run,
            keep_undo=options.keep_undo,
            wrap=options.argv if getattr(options, "wrap", False) else None,
        )
    for warning in raised:
        complain(f"WARNING: {warning.message}")
    return hood


def policy_for(options: argparse.Namespace) -> Policy:
    """Loads the policy, and applies --no-effects and --no-persistent."""
    policy = Policy.load(options.policy)
    session = policy._document.session
    session = dataclasses.replace(
        session,
        effects=session.effects and getattr(options, "effects", True),
        persistent=session.persistent and options.persistent,
    )
    policy = _with(policy, session=session)
    return for_single_calls(policy) if options.command in ("exec", "profile", "check") else policy


def for_single_calls(policy: Policy) -> Policy:
    """Drops persistence, so the policy loads anywhere and leaves its ports to a running agent."""
    document = policy._document
    session = dataclasses.replace(document.session, persistent=False)
    return _with(policy, session=session, sandbox=dataclasses.replace(document.sandbox, publish=()))


def _with(policy: Policy, **tables: Any) -> Policy:
    return dataclasses.replace(policy, _document=dataclasses.replace(policy._document, **tables))


def terminal_approver(options: argparse.Namespace) -> Literal["terminal", "remote"] | None:
    from fumehood.executor.admission.terminal_approver import has_terminal

    if options.approver == "none":
        return None
    if options.approver == "remote":
        return "remote"
    if options.approver is None:
        # A program that captures all our output is not expecting a question.
        watched = any(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
        return "terminal" if watched and not options.json and has_terminal() else None
    if has_terminal():
        return "terminal"
    complain("--approver terminal: there is no terminal, so nothing can be approved")
    return None


def require_runnable(hood: Supervisor, options: argparse.Namespace) -> None:
    """For a command that means to run things: refuse tools that can only be checked."""
    for tool in hood.tool_info():
        if not tool.runnable:
            raise ConfigurationError(
                f"{options.policy}: tool {tool.name} has no command or function, and no "
                "built-in has its name and parameters; it can be checked but not run"
            )


def _flag(key: str) -> str:
    return "--socket" if key == "sockets" else f"--{key.replace('_', '-')}"


def policy_with_flags(options: argparse.Namespace) -> Policy:
    """The policy under the command line's flags: lists are added to, and the rest is replaced."""
    settings: dict[str, Any] = {}
    single = (*LIMITS, "disk", "image", "workdir")
    for name in (*LISTS, *single):
        value = getattr(options, name)
        settings[name] = tuple(value) if isinstance(value, list) else value
    policy = policy_for(options)
    flags = SandboxSettings(**settings)
    try:
        check_sandbox(flags, _flag)
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    base = policy._document.sandbox
    flags = anchored(flags, os.getcwd())
    changes = {name: getattr(base, name) + getattr(flags, name) for name in LISTS}
    changes |= {name: getattr(flags, name) for name in single if getattr(flags, name) is not None}
    if options.disposable is not None:
        changes["disposable"] = options.disposable
    return _with(policy, sandbox=dataclasses.replace(base, **changes))
