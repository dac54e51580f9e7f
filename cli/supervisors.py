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
from fumehood.executor.policy.document import Sandbox
from fumehood.executor.policy.sandbox import LIMITS, LISTS, anchored, check_sandbox


def open_supervisor(
    options: argparse.Namespace, approver: Approver | Literal["terminal"] | None = None
) -> Supervisor:
    settings: dict[str, Any] = {}
    for name in (*LISTS, *LIMITS):
        value = getattr(options, name)
        settings[name] = tuple(value) if isinstance(value, list) else value
    with warnings.catch_warnings(record=True) as raised:
        hood = Supervisor(
            options.workspace,
            policy=_with_overrides(policy_for(options), Sandbox(**settings)),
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
    """With the session's features that the flags turn off. `exec` makes no call that could last."""
    policy = Policy.load(options.policy)
    session, sandbox = policy._document.session, policy._document.sandbox
    may_last = options.persistent and options.command not in ("exec", "profile")
    effects = session.effects and getattr(options, "effects", True)
    session = dataclasses.replace(
        session, effects=effects, persistent=session.persistent and may_last
    )
    if options.command in ("exec", "profile", "check"):  # The agent itself may be using the ports.
        sandbox = dataclasses.replace(sandbox, publish=())
    document = dataclasses.replace(policy._document, session=session, sandbox=sandbox)
    return dataclasses.replace(policy, _document=document)


def terminal_approver(options: argparse.Namespace) -> Literal["terminal"] | None:
    from fumehood.executor.admission.terminal_approver import has_terminal

    if options.approver == "none":
        return None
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


def _with_overrides(policy: Policy, flags: Sandbox) -> Policy:
    """The policy under the command line's flags: lists are added to, and limits are replaced."""
    try:
        check_sandbox(flags, lambda name: f"--{name.replace('_', '-')}")
    except ValueError as error:
        raise ConfigurationError(str(error)) from None
    base, flags = policy._document.sandbox, anchored(flags, os.getcwd())
    changes = {name: getattr(base, name) + getattr(flags, name) for name in LISTS}
    changes |= {name: value for name in LIMITS if (value := getattr(flags, name)) is not None}
    document = dataclasses.replace(policy._document, sandbox=dataclasses.replace(base, **changes))
    return dataclasses.replace(policy, _document=document)
