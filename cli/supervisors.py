"""Makes the supervisor that the command line's options describe."""

import argparse
import dataclasses
import sys
import warnings
from typing import Any, Literal

from fumehood.cli.display import complain
from fumehood.executor import Policy, Supervisor
from fumehood.executor.admission.approval import Approver
from fumehood.executor.policy.document import Sandbox
from fumehood.executor.policy.sandbox import with_overrides


def open_supervisor(
    options: argparse.Namespace, approver: Approver | Literal["terminal"] | None = None
) -> Supervisor:
    settings: dict[str, Any] = {}
    for field in dataclasses.fields(Sandbox):
        value = getattr(options, field.name)
        settings[field.name] = tuple(value) if isinstance(value, list) else value
    with warnings.catch_warnings(record=True) as raised:
        hood = Supervisor(
            options.workspace,
            policy=with_overrides(
                Policy.load(options.policy), Sandbox(**settings), effects=options.effects
            ),
            audit=options.audit,
            approver=approver,
            backend=options.backend,
            session=options.session,
            user=options.user,
            explain=options.explain,
            dry_run=options.dry_run,
            keep_undo=options.keep_undo,
        )
    for warning in raised:
        complain(f"WARNING: {warning.message}")
    return hood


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
