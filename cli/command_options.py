"""Each command's options and handler."""

import argparse
import contextlib
from argparse import ArgumentParser

from fumehood.cli.audit_options import _time
from fumehood.cli.shared_options import (
    add_actions,
    add_audit,
    add_backend,
    add_identity,
    add_language,
    add_output,
    add_policy,
    add_sandbox_options,
    add_supervisor_options,
    subcommand,
)

DEFAULT_CHAT_STEPS = 20
_POINT = "a snapshot, a call or a session, named as `history` or `audit show` prints it"


def demo(command: ArgumentParser) -> None:
    command.set_defaults(handler=("demo", "show"))
    add_language(command)
    add_backend(command)


def doctor(command: ArgumentParser) -> None:
    command.set_defaults(handler=("doctor", "show"))
    add_language(command)
    add_backend(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")


def execute(command: ArgumentParser) -> None:
    command.set_defaults(handler=("calls", "execute"))
    command.usage = "fumehood exec [options] -- CMD [ARG ...]"
    add_supervisor_options(command)
    command.add_argument(
        "argv", nargs=argparse.REMAINDER, metavar="CMD", help="the program and its arguments"
    )


def run(command: ArgumentParser) -> None:
    summary = "run this many calls at once; results stay in order (default: 1)"
    command.add_argument("--jobs", metavar="N", type=int, default=1, help=summary)
    check(command)
    command.set_defaults(handler=("calls", "run"))


def check(command: ArgumentParser) -> None:
    command.set_defaults(handler=("calls", "check"))
    command.add_argument(
        "file", metavar="FILE", help="tool calls as JSON or JSON Lines; - is stdin"
    )
    add_supervisor_options(command)


def batch(command: ArgumentParser) -> None:
    command.set_defaults(handler=("batch", "run"))
    command.usage = "fumehood batch JOBS --output RESULTS [options]"
    add = command.add_argument
    add("file", metavar="JOBS", help="JSON Lines, one job per line; - is stdin")
    summary = (
        "the file for results; a job that already has a result there runs again only if you "
        "edited it"
    )
    add("--output", metavar="RESULTS", required=True, help=summary)
    add(
        "--jobs",
        metavar="N",
        type=int,
        help="how many jobs run at once (default: one for each core)",
    )
    add("--ray", metavar="ADDRESS", help="run on this Ray cluster; `local` starts a new one")
    add("--redact", action="store_true", help="redact secrets in the results, as in the log")
    summary = "on Ray, run a lost node's job again even if it had network access"
    add("--retry-networked", action="store_true", help=summary)
    add("--no-effects", dest="effects", action="store_false", help="do not list changed files")
    add("--json", action="store_true", help="print the summary as one JSON object")
    for add_more in (add_policy, add_audit, add_backend, add_identity, add_language):
        add_more(command)
    add_sandbox_options(command, may_write=False)


def profile(command: ArgumentParser) -> None:
    command.set_defaults(handler=("calls", "profile"))
    add_supervisor_options(command)


def tools(command: ArgumentParser) -> None:
    from fumehood.executor.formats.known import FORMATS

    command.set_defaults(handler=("calls", "tools"))
    add_language(command)
    add_policy(command)
    summary = f"one of {', '.join(FORMATS)} (default: plain)"
    command.add_argument("--format", choices=[*FORMATS], default="plain", metavar="F", help=summary)
    summary = "offer the shell and editor that the provider's models are trained on"
    command.add_argument("--trained", action="store_true", help=summary)


def compare(command: ArgumentParser) -> None:
    command.set_defaults(handler=("compare", "show"))
    add = command.add_argument
    add(
        "reports",
        nargs="*",
        metavar="REPORT",
        help="compare platforms, using these files from `doctor --json` (default: compare layers)",
    )
    formats = ("text", "markdown", "json", "html")
    add("--format", choices=formats, default="text", help="default: text")
    add("--json", dest="format", action="store_const", const="json", help="short for --format json")
    add_output(command)
    add_language(command)
    add_backend(command)


def undo(command: ArgumentParser) -> None:
    summary = "the call's id, from `history` or `audit show` (default: the last call)"
    command.add_argument("call_id", nargs="?", metavar="CALL", help=summary)
    _add_only_paths(command)
    _on_history(command, "undo")


def restore(command: ArgumentParser) -> None:
    command.add_argument("point", metavar="POINT", help=_POINT)
    _add_only_paths(command)
    _on_history(command, "restore")


def snapshot(command: ArgumentParser) -> None:
    command.add_argument("name", nargs="?", metavar="NAME", help="a name for the snapshot")
    _on_history(command, "snapshot")


def diff(command: ArgumentParser) -> None:
    summary = f"{_POINT} (default: the latest session)"
    command.add_argument("point", nargs="?", metavar="POINT", help=summary)
    _on_history(command, "diff", has_json=False)


def history(command: ArgumentParser) -> None:
    _on_history(command, "history")


def accept(command: ArgumentParser) -> None:
    summary = "a held file or folder to apply (default: only show the changes)"
    command.add_argument("paths", nargs="*", metavar="PATH", help=summary)
    _on_history(command, "accept")


def reject(command: ArgumentParser) -> None:
    command.add_argument("paths", nargs="+", metavar="PATH", help="a held file or folder")
    _on_history(command, "reject")


def space(command: ArgumentParser) -> None:
    command.set_defaults(handler=("history", "space"))
    add = command.add_argument
    summary = (
        "what to remove: unused private copies (the default), unused images, or wrap's homes with "
        "their logins; "
    )
    summary += "`all` is the copies, the images and the undo history"
    kinds = ("copies", "all", "homes", "images")
    add("--free", nargs="?", const="copies", choices=kinds, help=summary)
    add("--workspace", metavar="DIR", help="only this workspace (default: all)")
    add_audit(command)
    add_language(command)
    add("--json", action="store_true", help="print JSON Lines")


def _add_only_paths(command: ArgumentParser) -> None:
    summary = "only this file or folder; may be repeated"
    command.add_argument(
        "--path", dest="paths", metavar="PATH", action="append", default=[], help=summary
    )


def _on_history(command: ArgumentParser, handler: str, *, has_json: bool = True) -> None:
    command.set_defaults(handler=("history", handler))
    command.add_argument(
        "--workspace", metavar="DIR", help="default: the workspace that you are in"
    )
    add_audit(command)
    if handler in (
        "history",
        "diff",
    ):  # These log nothing, and the options would look like filters.
        command.set_defaults(session=None, user=None)
    else:
        add_identity(command)
    add_language(command)
    if has_json:
        command.add_argument("--json", action="store_true", help="print JSON Lines")


def approve(command: ArgumentParser) -> None:
    command.set_defaults(handler=("approve", "approve"))
    command.add_argument(
        "--wait", action="store_true", help="keep running, and show each new question"
    )
    command.add_argument("--workspace", metavar="DIR", help="only this workspace (default: all)")
    add_audit(command)
    add_language(command)


def mcp(command: ArgumentParser) -> None:
    command.set_defaults(handler=("mcp", "serve"))
    command.usage = "fumehood mcp [options] [--wrap -- CMD [ARG ...]]"
    add_supervisor_options(command, at_terminal=False)
    summary = "run the MCP server CMD in the sandbox, and offer its tools"
    command.add_argument("--wrap", action="store_true", help=summary)
    command.add_argument(
        "argv", nargs=argparse.REMAINDER, metavar="CMD", help="the server's command, for --wrap"
    )


def chat(command: ArgumentParser) -> None:
    command.set_defaults(handler=("chat", "chat"))
    command.add_argument("prompt", nargs="?", metavar="PROMPT", help="the task; - is stdin")
    group = command.add_argument_group("model (if it needs an API key, set FUMEHOOD_API_KEY)")
    add = group.add_argument
    add("--base-url", metavar="URL", help="the endpoint (default: FUMEHOOD_BASE_URL)")
    add("--model", metavar="NAME", help="the model's name at the endpoint")
    add("--system", metavar="TEXT", help="a system prompt")
    add("--once", action="store_true", help="end after the first task, even on a terminal")
    add(
        "--text-tools",
        action="store_true",
        help="describe the tools in the prompt, for a model without native tool calls",
    )
    summary = f"stop after this many replies from the model (default: {DEFAULT_CHAT_STEPS})"
    add("--max-steps", metavar="N", type=_steps, help=summary)
    summary = "the time limit for each reply (default: 300)"
    add("--reply-timeout", metavar="SECONDS", type=_seconds, default=300.0, help=summary)
    add = group.add_mutually_exclusive_group().add_argument
    add("--record", metavar="FILE", help="save the model's replies in a new file")
    add("--replay", metavar="FILE", help="check and run a recording's calls again, offline")
    add_supervisor_options(command)


def cache(parent: ArgumentParser) -> None:
    command = subcommand(add_actions(parent), "clear", "Empty the caches.", "--workspace project")
    command.set_defaults(handler=("cache", "clear"))
    add_language(command)
    command.add_argument("--workspace", metavar="DIR", help="only this workspace (default: all)")


def policy(parent: ArgumentParser) -> None:
    actions = add_actions(parent)
    command = subcommand(actions, "init", "Write a commented starter policy.", "policy.toml")
    command.set_defaults(handler=("policy", "init"))
    command.add_argument("file", nargs="?", metavar="FILE", help="a new file (default: stdout)")

    command = subcommand(
        actions,
        "diff",
        "Show what policy B allows that A does not, and the reverse.",
        "notes policy.toml",
    )
    command.set_defaults(handler=("policy", "diff"))
    add = command.add_argument
    add("a", metavar="A", help="a preset or file")
    add("b", metavar="B", help="a preset or file")
    add(
        "--proposals",
        metavar="FILE",
        help="also check these tool calls, and list the verdicts that differ; - is stdin",
    )
    add(
        "--workspace",
        metavar="DIR",
        help="the workspace for --proposals (default: an empty folder)",
    )
    add("--json", action="store_true", help="print one JSON object")

    summary = "Print a policy that would have allowed the recent denials."
    command = subcommand(actions, "suggest", summary, "--since 2h > suggested.toml")
    command.set_defaults(handler=("policy", "suggest"))
    add = command.add_argument
    summary = "default: the workspace that you are in, or else that of the latest denial"
    add("--workspace", metavar="DIR", help=summary)
    summary = "the policy to extend (default: that of the latest denial)"
    add("--policy", metavar="PRESET|FILE", help=summary)
    add("--session", metavar="ID", help="only this session's denials")
    summary = "only denials since this age or ISO date (default: 1d)"
    add("--since", metavar="TIME", type=_time, default="1d", help=summary)
    add_audit(command)

    for command in actions.choices.values():
        add_language(command)


def _steps(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number above zero")
    return int(text)


def _seconds(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < float("inf"):
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} must be a number of seconds above zero")
