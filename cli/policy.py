"""The subcommands that write, compare and suggest policies."""

import argparse
import contextlib
import os
from dataclasses import asdict

from fumehood.audit.text import json_line, visible
from fumehood.cli.calls import open_proposals
from fumehood.cli.display import painted, status_word
from fumehood.cli.verdicts import CheckResult, VerdictDiff, verdict_changes
from fumehood.executor import ConfigurationError, Policy
from fumehood.executor.policy.diff import policy_changes
from fumehood.executor.policy.presets import PRESETS
from fumehood.executor.policy.schema_diff import Difference
from fumehood.executor.policy.sockets import danger_of
from fumehood.executor.policy.starter import STARTER, write_starter
from fumehood.language import _, term, translated
from fumehood.profiles.profile import within

_DIRECTION_COLOURS = {"adds": "red", "removes": "green", "changes": "yellow"}


def init(options: argparse.Namespace) -> int:
    if options.file is None:
        print(STARTER, end="")
    else:
        write_starter(options.file)
        print(_("wrote {file}; pass it to a command with --policy", file=visible(options.file)))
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


def suggest(options: argparse.Namespace) -> int:
    from fumehood.audit.database import database_files
    from fumehood.audit.reading import LogReader
    from fumehood.audit.records import entries
    from fumehood.audit.selection import Selection
    from fumehood.executor.host.suggestions import suggested_policy
    from fumehood.executor.recording.recorder import audit_paths

    path, store = audit_paths(options.audit)
    with LogReader(path) as log:
        recent = log.calls(Selection(session=options.session, since=options.since))
        calls = [call for call in recent if entries(call, "denials")]
    workspace = os.path.realpath(options.workspace or ".")
    known = [str(call.get("workspace")) for call in calls]
    if known and options.workspace is None:
        around = (each for each in known if within(workspace, each))
        workspace = max(around, key=len, default=known[-1])
    calls = [call for call in calls if call.get("workspace") == workspace]
    base = Policy.load(options.policy) if options.policy else None
    if calls and base is None:
        logged = str(calls[-1].get("policy"))
        # A policy from a dict is logged as "policy", which must not be taken for a file's name.
        if logged in PRESETS or os.path.isabs(logged):
            with contextlib.suppress(ConfigurationError):
                base = Policy.load(logged)
    ours = [*database_files(path), store, os.path.dirname(audit_paths(None)[0])]
    print(suggested_policy(calls, workspace, base, [*map(os.path.realpath, ours)]), end="")
    return 0


def _print_changes(changes: list[Difference], a: str, b: str) -> None:
    if changes:
        print(_("Compared with {a}, {b}", a=a, b=b))
    else:
        print(_("Compared with {a}, {b} allows the same.", a=a, b=b))
    for direction, colour in _DIRECTION_COLOURS.items():
        if found := [change for change in changes if change.direction == direction]:
            print(painted(f"{term(direction)}:", colour))
            for change in found:
                print(f"  {visible(change.key)}: {translated(change.described())}")
                if (direction, change.key) == ("adds", "sandbox.sockets"):
                    _print_dangers(change.entries)


def _print_dangers(sockets: tuple[str, ...]) -> None:
    for entry in sockets:
        if danger := danger_of(entry, os.path.realpath(os.path.expandvars(entry))):
            print("   ", painted(_("WARNING:"), "red"), visible(translated(danger)))


def _print_verdicts(verdicts: VerdictDiff) -> None:
    count, total = len(verdicts.changed), verdicts.checked
    heading = _("Verdicts that change: {count} of {total}", count=count, total=total)
    if verdicts.unreadable:
        heading += _(" ({count} unreadable)", count=verdicts.unreadable)
    print(f"\n{heading}")
    for each in verdicts.changed:
        print(f"{each.number:>3} {visible(each.tool)}: {_shown(each.old)} -> {_shown(each.new)}")


def _shown(outcome: CheckResult) -> str:
    codes = f" ({visible(', '.join(outcome.codes))})" if outcome.codes else ""
    return status_word(outcome.status) + codes
