"""The subcommands that go through a supervisor: exec, run, check and profile."""

import argparse
import contextlib
import dataclasses
import json
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import TextIO

from fumehood.audit.text import visible
from fumehood.cli.display import complain
from fumehood.cli.parser import NO_SANDBOX, NOT_ALL_EXECUTED, TIMED_OUT, UNUSABLE_INPUT
from fumehood.cli.results import print_result, remarks
from fumehood.executor import ConfigurationError, Policy, Result, Supervisor
from fumehood.executor.policy import Sandbox
from fumehood.executor.proposal_file import read_proposals
from fumehood.executor.proposals import Proposal
from fumehood.executor.settings import with_overrides
from fumehood.executor.terminal_approver import has_terminal


def execute(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood:
        result = hood.exec(options.argv, stdin=_foreground_stdin(), stream=not options.json)
    if options.json:
        print(result.to_json())
    if not options.json or result.status == "sandbox_error":
        for remark in remarks(result):
            complain(remark)
    if result.exit_code is None:
        return NO_SANDBOX
    return TIMED_OUT if result.limit == "time" else result.exit_code


def run(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood, open_proposals(options.file) as proposals:
        hood._pipeline.registry.require_code()
        return _report((result for each in proposals for result in hood.submit(each)), options)


def check(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood, open_proposals(options.file) as proposals:
        return _report(hood._check_in_order(proposals), options)


def tools(options: argparse.Namespace) -> int:
    from fumehood.executor.registry import Registry
    from fumehood.executor.wire_definitions import definitions

    policy = Policy.load(options.policy)
    shown = definitions(options.format, Registry(policy._document, policy._name, ()).offered())
    text = shown if isinstance(shown, str) else json.dumps(shown, indent=2, ensure_ascii=False)
    print(*map(visible, text.split("\n")), sep="\n")
    return 0


def profile(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood:
        print(hood._pipeline.confinement.describe())
    return 0


def _supervisor(options: argparse.Namespace) -> Supervisor:
    given = {field.name: getattr(options, field.name) for field in dataclasses.fields(Sandbox)}
    settings = {key: tuple(each) if isinstance(each, list) else each for key, each in given.items()}
    with warnings.catch_warnings(record=True) as raised:
        hood = Supervisor(
            options.workspace,
            policy=with_overrides(Policy.load(options.policy), Sandbox(**settings)),  # type: ignore[arg-type]
            audit=options.audit,
            approver="terminal" if _asks_at_terminal(options) else None,
            backend=options.backend,
            session=options.session,
            user=options.user,
            explain=options.explain,
        )
    for warning in raised:
        complain(f"WARNING: {warning.message}")
    return hood


def _asks_at_terminal(options: argparse.Namespace) -> bool:
    if options.command != "run" or options.approver == "none":
        return False
    if options.approver is None:
        # A program that captures all our output is not expecting a question.
        watched = any(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr))
        return watched and not options.json and has_terminal()
    if not has_terminal():
        complain("--approver terminal: there is no terminal, so nothing can be approved")
    return has_terminal()


def _foreground_stdin() -> TextIO | None:
    """A background job that touched its terminal would be stopped."""
    if sys.stdin is not None and sys.stdin.isatty():
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(0) != os.getpgrp():
                return None
    return sys.stdin


@contextlib.contextmanager
def open_proposals(path: str) -> Iterator[Iterator[Proposal]]:
    if path == "-":
        yield read_proposals(sys.stdin.buffer, "stdin")
        return
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        raise ConfigurationError(f"{path}: cannot read the proposals: {error.strerror}") from None
    with file:
        yield read_proposals(file, path)


def _report(results: Iterable[Result], options: argparse.Namespace) -> int:
    counts: dict[str, int] = {}
    readable = False
    failures: set[str] = set()
    first_problem = None
    for number, result in enumerate(results, 1):
        if options.json:
            print(result.to_json())
        else:
            print_result(number, result)
        sys.stdout.flush()
        counts[result.status] = counts.get(result.status, 0) + 1
        if result.findings and result.findings[0].layer == "proposal" and not result.tool:
            first_problem = first_problem or result.findings[0].message
        else:
            readable = True
        if result.status == "sandbox_error" and result.error and result.error not in failures:
            failures.add(result.error)
            complain(result.error)
    if not options.json:
        print(", ".join(f"{count} {status}" for status, count in counts.items()) or "no proposals")
    if first_problem and not readable:
        complain(first_problem)
        return UNUSABLE_INPUT
    if failures:
        return NO_SANDBOX
    return 0 if counts.keys() <= {"executed", "allowed"} else NOT_ALL_EXECUTED
