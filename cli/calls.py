"""The subcommands that go through a supervisor: exec, run, check and profile."""

import argparse
import contextlib
import functools
import json
import os
import sys
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TextIO

from fumehood.audit.text import visible
from fumehood.cli.display import complain, tally
from fumehood.cli.parser import NO_SANDBOX, NOT_ALL_EXECUTED, TIMED_OUT, UNUSABLE_INPUT
from fumehood.cli.results import changes, is_unreadable, print_result, remarks
from fumehood.cli.supervisors import (
    open_supervisor,
    policy_for,
    policy_with_flags,
    require_runnable,
    terminal_approver,
)
from fumehood.executor import ConfigurationError, Result
from fumehood.executor.changes.views import View
from fumehood.executor.common.concurrency import MAX_AT_ONCE
from fumehood.executor.common.thread_map import thread_map
from fumehood.executor.formats.proposal import Proposal
from fumehood.executor.policy.descriptions import described
from fumehood.executor.policy.tool_entries import registry_for
from fumehood.language import _
from fumehood.profiles.copies import at_its_own_path
from fumehood.profiles.job import Job


def execute(options: argparse.Namespace) -> int:
    asks = policy_for(options)._document.session.ask_network
    with open_supervisor(options, terminal_approver(options) if asks else None) as hood:
        # The answers are typed at the terminal, so the command cannot have it too.
        stdin = None if asks and os.isatty(0) else _foreground_stdin()
        result = hood.exec(options.argv, stdin=stdin, stream=not options.json)
    if options.json:
        print(result.to_json())
    if not options.json or result.status == "sandbox_error":
        for remark in remarks(result):
            complain(remark)
        if result.exit_code == 127 and result.error and " " in options.argv[0]:
            complain(_("pass each argument as a separate word, or use: sh -c 'COMMAND'"))
    if result.dry_run and not options.json and result.exit_code is not None:
        complain(
            _("dry run, so nothing was changed. The command would have:")
            if result.effects
            else _("dry run: the command changes no file")
        )
        for line in changes(result):
            print(visible(line), file=sys.stderr)
    if result.exit_code is None or (result.exit_code == 0 and result.status != "executed"):
        return NO_SANDBOX
    return TIMED_OUT if result.limit == "time" else result.exit_code


def run(options: argparse.Namespace) -> int:
    if not 1 <= options.jobs <= MAX_AT_ONCE:
        raise ConfigurationError(f"--jobs: {options.jobs} must be between 1 and {MAX_AT_ONCE}")
    hood = open_supervisor(options, terminal_approver(options))
    with hood, open_proposals(options.file) as proposals:
        require_runnable(hood, options)
        results = thread_map(
            lambda each: hood.submit(each)[0], proposals, options.jobs, hood.close, in_order=True
        )
        with contextlib.closing(results):
            return _report(results, options)


def check(options: argparse.Namespace) -> int:
    with open_supervisor(options) as hood, open_proposals(options.file) as proposals:
        return _report(hood._preview(proposals), options)


def tools(options: argparse.Namespace) -> int:
    policy = policy_for(options)
    document = policy._document
    describe = functools.partial(
        described, document=document, mode=document.session.mode, is_confined=os.name != "nt"
    )
    shown = registry_for(policy).definitions(options.format, describe, options.trained)
    text = shown if isinstance(shown, str) else json.dumps(shown, indent=2, ensure_ascii=False)
    print(*map(visible, text.split("\n")), sep="\n")
    return 0


def profile(options: argparse.Namespace) -> int:
    with open_supervisor(options) as hood:
        runner = hood._stages.runner
        document = policy_with_flags(options)._document
        shown = runner.planner.plan("write")[0]
        hosts, asks = document.sandbox.network, document.session.ask_network
        if hosts or asks:
            shown = replace(shown, network=runner.plans.networks.for_list(hosts, asks=asks))
        sockets = tuple(each.path for each in runner.planner.host.sockets)
        shown = replace(shown, granted_sockets=sockets)
        if runner.copies.needs_copy_for_guards("write"):
            shown = at_its_own_path(shown, os.path.join(runner.recorder.store, "COPY"), ())
        if runner.plans.root:
            call = hood._intake.new_call(Proposal("exec"), origin="host", command=Job(("sh",)))
            with View(call, runner.plans) as view:
                shown = view.refresh()[1]
        print(runner.backend.describe(shown))
    return 0


def _foreground_stdin() -> TextIO | None:
    """Stdin, or None in a background job, which would be stopped for using its terminal."""
    if sys.platform != "win32" and sys.stdin is not None and sys.stdin.isatty():
        with contextlib.suppress(OSError):
            if os.tcgetpgrp(0) != os.getpgrp():
                return None
    return sys.stdin


@contextlib.contextmanager
def open_proposals(path: str) -> Iterator[Iterator[Proposal]]:
    from fumehood.executor.formats.files import read_proposals

    if path == "-":  # Not sys.stdin, which Python cannot close while a thread is reading it.
        yield read_proposals(open(0, "rb", closefd=False), "stdin")  # noqa: SIM115
        return
    try:
        file = open(path, "rb")  # noqa: SIM115
    except OSError as error:
        message = f"{path}: cannot read the proposals: {error.strerror}; check the path"
        raise ConfigurationError(message) from None
    with file:
        yield read_proposals(file, path)


def _report(results: Iterable[Result], options: argparse.Namespace) -> int:
    counts: Counter[str] = Counter()
    readable = False
    failures: set[str] = set()
    first_problem = None
    # Where the results themselves are on the terminal, they are the progress.
    shows_progress = sys.stderr.isatty() and not sys.stdout.isatty()
    for number, result in enumerate(results, 1):
        if options.json:
            print(result.to_json())
        else:
            print_result(number, result)
        sys.stdout.flush()
        counts[result.status] += 1
        if is_unreadable(result):
            first_problem = first_problem or result.findings[0].message
        else:
            readable = True
        if result.status == "sandbox_error" and result.error and result.error not in failures:
            failures.add(result.error)
            complain(result.error)
        if shows_progress:
            print(_tally(counts), end="\r", file=sys.stderr, flush=True)
    if shows_progress:
        print(_tally(counts), file=sys.stderr)
    if not options.json:
        print(_tally(counts))
    if first_problem and not readable:
        complain(first_problem)
        return UNUSABLE_INPUT
    if failures:
        return NO_SANDBOX
    return 0 if counts.keys() <= {"executed", "allowed"} else NOT_ALL_EXECUTED


def _tally(counts: dict[str, int]) -> str:
    return tally(counts.items()) or _("no proposals")
