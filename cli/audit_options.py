"""The options of `fumehood audit`. Each action's handler has the action's name, in `cli.audit`."""

import argparse
from datetime import UTC, datetime

from fumehood.audit.records import Checkpoint
from fumehood.cli.shared_options import add_actions, add_audit, add_language, add_output, subcommand

_STATUSES = "executed, failed, killed, rejected, sandbox_error, interrupted, replayed, applied"
_TIME_HELP = "an age (12h, 30d) or an ISO date or time, in UTC unless it has an offset"


def _time(text: str) -> str:
    from fumehood.audit.selection import parse_time

    try:
        return parse_time(text, datetime.now(UTC))
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _checkpoint(text: str) -> Checkpoint:
    try:
        return Checkpoint.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _add_filters(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("filters (a call must match them all)").add_argument
    add("--session", metavar="ID")
    add("--user", metavar="NAME")
    add("--tool", metavar="NAME")
    add("--status", metavar="STATUS", choices=_STATUSES.split(", "), help=_STATUSES)
    add(
        "--since",
        metavar="TIME",
        type=_time,
        help=f"calls that began at or after this time: {_TIME_HELP}",
    )
    add("--until", metavar="TIME", type=_time, help="calls that began before this time")


def _add_head(command: argparse.ArgumentParser) -> None:
    summary = "a checkpoint from `audit head`; verify that the log up to it is unchanged"
    command.add_argument("--head", metavar="CHECKPOINT", type=_checkpoint, help=summary)


def audit(parent: argparse.ArgumentParser) -> None:
    actions = add_actions(parent)

    def action(name: str, summary: str, example: str) -> argparse.ArgumentParser:
        command = subcommand(actions, name, summary, example)
        command.set_defaults(handler=("audit", name))
        add_audit(command)
        add_language(command)
        return command

    command = action("show", "List the logged calls.", "--status rejected --since 2h")
    command.add_argument("--json", action="store_true", help="print one JSON object per call")
    command.add_argument("--totals", action="store_true", help="print only the totals")
    command.add_argument("--wide", action="store_true", help="do not cut lines at 80 columns")
    _add_filters(command)

    summary = "Check the log's hash chain, and name the first bad record."
    command = action("verify", summary, '--head "$(cat head)"')
    _add_head(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")

    action("head", "Print a checkpoint, to detect later changes to the log.", "> head")

    summary = "Write the calls as text, JSON or CSV."
    command = action("export", summary, "--format csv --output calls.csv")
    formats = ("text", "json", "jsonl", "csv")
    command.add_argument("--format", choices=formats, default="text", help="default: text")
    add_output(command)
    _add_filters(command)

    command = action("report", "Write the calls as one HTML page.", "--output report.html")
    add_output(command)
    _add_head(command)
    _add_filters(command)

    command = action(
        "claims", "Check what a model says it did against the log.", "--workspace ws claims.jsonl"
    )
    add = command.add_argument
    shapes = '{"file": "a.md", "change": "created"} or {"tool": "calc", "arguments": {...}}'
    add("file", metavar="FILE", help=f"JSON or JSON Lines of {shapes}; - is stdin")
    add("--session", metavar="ID", help="count only this session's calls")
    add("--workspace", metavar="DIR", help="count only the calls in this workspace")
    _add_head(command)
    add("--json", action="store_true", help="print one JSON object per claim")

    command = action(
        "prune", "Remove old records, and log that they were removed.", "--older-than 90d"
    )
    add = command.add_argument
    add("--older-than", metavar="TIME", type=_time, required=True, help=_TIME_HELP)
    add(
        "--interrupted",
        action="store_true",
        help="also remove old calls that have no recorded outcome",
    )
    _add_head(command)
    add("--json", action="store_true", help="print one JSON object")
