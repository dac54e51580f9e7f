"""The subcommands that go through a supervisor: exec, run, check and profile."""

import argparse
import contextlib
import dataclasses
import os
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import TextIO

from fumehood.cli.display import complain
from fumehood.cli.parser import NO_SANDBOX, NOT_ALL_EXECUTED, TIMED_OUT, UNUSABLE_INPUT
from fumehood.cli.results import print_result, remarks
from fumehood.executor import ConfigurationError, Policy, Result, Supervisor
from fumehood.executor.policy import Sandbox
from fumehood.executor.proposal_file import read_proposals
from fumehood.executor.proposals import Proposal
from fumehood.executor.settings import with_overrides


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
    with _supervisor(options) as hood, _proposals(options.file) as proposals:
        hood._require_code()
        return _report((result for each in proposals for result in hood.submit(each)), options)


def check(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood, _proposals(options.file) as proposals:
        return _report(hood._check_in_order(proposals), options)


def profile(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood:
        print(hood._describe_sandbox())
    return 0


def _supervisor(options: argparse.Namespace) -> Supervisor:
    given = {field.name: getattr(options, field.name) for field in dataclasses.fields(Sandbox)}
    settings = {key: tuple(each) if isinstance(each, list) else each for key, each in given.items()}
    with warnings.catch_warnings(record=True) as raised:
        hood = Supervisor(
            options.workspace,
            policy=with_overrides(Policy.load(options.policy), Sandbox(**settings)),  # type: ignore[arg-type]
            audit=options.audit,
            backend=options.backend,
            session=options.session,
            user=options.user,
            explain=options.explain,
        )
    for warning in raised:
        complain(f"WARNING: {warning.message}")
    return hood


def _foreground_stdin() -> TextIO | None:
    """A background job that touched its terminal would be stopped."""
    if sys.stdin is not None and sys.stdin.isatty():
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(0) != os.getpgrp():
                return None
    return sys.stdin


@contextlib.contextmanager
def _proposals(path: str) -> Iterator[Iterator[Proposal]]:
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
