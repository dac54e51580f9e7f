"""The subcommands that write and compare policies."""

import argparse
from dataclasses import asdict

from fumehood.audit.text import json_line, visible
from fumehood.cli.calls import open_proposals
from fumehood.cli.display import painted, status_word
from fumehood.cli.verdicts import CheckResult, VerdictDiff, verdict_changes
from fumehood.executor import Policy
from fumehood.executor.policy.diff import policy_changes
from fumehood.executor.policy.schema_diff import Difference
from fumehood.executor.policy.starter import STARTER, write_starter

_DIRECTION_COLOURS = {"adds": "red", "removes": "green", "changes": "yellow"}


def init(options: argparse.Namespace) -> int:
    if options.file is None:
        print(STARTER, end="")
    else:
        write_starter(options.file)
        print(f"wrote {visible(options.file)}; pass it to a command with --policy")
    return 0


def diff(options: argparse.Namespace) -> int:
    a, b = Policy.load(options.a), Policy.load(options.b)
    changes = policy_changes(a, b)
    verdicts = None
    if options.proposals is not None:
        with open_proposals(options.proposals) as proposals:
            verdicts = verdict_changes(a, b, proposals, options.workspace)
    if options.json:
        report = {
            "a": options.a,
            "b": options.b,
            "changes": [asdict(change) for change in changes],
            "verdicts": verdicts and asdict(verdicts),
        }
        print(json_line(report))
    else:
        _print_changes(changes, visible(options.a), visible(options.b))
        if verdicts:
            _print_verdicts(verdicts)
    return 0


def _print_changes(changes: list[Difference], a: str, b: str) -> None:
    print(f"Compared with {a}, {b}" + ("" if changes else " allows the same."))
    for direction, colour in _DIRECTION_COLOURS.items():
        if found := [change for change in changes if change.direction == direction]:
            print(painted(f"{direction}:", colour))
            for change in found:
                print(f"  {visible(change.key)}: {change.described()}")


def _print_verdicts(verdicts: VerdictDiff) -> None:
    unreadable = f" ({verdicts.unreadable} unreadable)" if verdicts.unreadable else ""
    print(f"\nVerdicts that change: {len(verdicts.changed)} of {verdicts.checked}{unreadable}")
    for each in verdicts.changed:
        print(f"{each.number:>3} {visible(each.tool)}: {_shown(each.old)} -> {_shown(each.new)}")


def _shown(outcome: CheckResult) -> str:
    codes = f" ({visible(', '.join(outcome.codes))})" if outcome.codes else ""
    return status_word(outcome.status) + codes
