"""The command line's grammar. Each subcommand names its handler, which is imported on use."""

import argparse
import sys
from collections.abc import Sequence
from typing import Any, NoReturn

from fumehood import __version__
from fumehood.cli import audit_options, chat_options, lab_options
from fumehood.cli.display import complain
from fumehood.executor.formats.known import FORMATS
from fumehood.language import LANGUAGES
from fumehood.profiles.selection import BACKENDS

NOT_ALL_EXECUTED, UNUSABLE_INPUT, TIMED_OUT, NO_SANDBOX = 1, 2, 124, 125


class _Parser(argparse.ArgumentParser):
    """Gives a usage error in one line, with our own exit status."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)

    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see `{self.prog} --help`)")
        # For exec, 2 would pass for the command's own status.
        sys.exit(NO_SANDBOX if self.prog.endswith(" exec") else UNUSABLE_INPUT)


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    options, unknown = _build().parse_known_args(words)
    if unknown:
        options.parser.error(f"unrecognised arguments: {' '.join(unknown)}")
    if options.command in ("exec", "mcp"):
        options.argv = options.argv[1:] if options.argv[:1] == ["--"] else options.argv
        if bool(options.argv) != (options.command == "exec" or options.wrap):
            options.parser.error(
                "a command needs --wrap" if options.argv else "give a command after --"
            )
    return options


def _build() -> _Parser:
    parser = _Parser(
        prog="fumehood",
        description="Check, confine and log the tool calls of language models.",
        epilog="example:\n  fumehood exec --workspace project -- make test",
    )
    parser.set_defaults(lang=None)
    parser.add_argument("--version", action="version", version=f"fumehood {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    command = _command(commands, "exec", "Confine one command.", "--timeout 60 -- make test")
    command.set_defaults(handler=("calls", "execute"))
    command.usage = "fumehood exec [options] -- CMD [ARG ...]"
    _add_supervisor_options(command)
    command.add_argument("argv", nargs=argparse.REMAINDER, metavar="CMD", help="what to run")

    for name, summary in (
        ("run", "Check and run the proposals in a file."),
        ("check", "Give the verdicts on a file of proposals; nothing runs."),
    ):
        command = _command(commands, name, summary, "--policy notes --workspace ws calls.jsonl")
        command.set_defaults(handler=("calls", name))
        command.add_argument("file", metavar="FILE", help="JSON or JSON Lines; - is stdin")
        if name == "run":
            summary = "run this many calls at once; results stay in order (default: 1)"
            command.add_argument("--jobs", metavar="N", type=int, default=1, help=summary)
        _add_supervisor_options(command)

    command = _command(
        commands, "profile", "Print the sandbox that exec would use.", "--hide '*.pem'"
    )
    command.set_defaults(handler=("calls", "profile"))
    _add_supervisor_options(command)

    command = _command(commands, "demo", "Watch calls being checked, confined and logged.", "")
    command.set_defaults(handler=("demo", "show"))
    _add_language(command)
    _add_backend(command)

    command = _command(commands, "doctor", "Probe what this machine really enforces.", "--json")
    command.set_defaults(handler=("doctor", "show"))
    _add_backend(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")

    command = _command(
        commands,
        "tools",
        "Print tool definitions for a provider.",
        "--policy notes --format openai",
    )
    command.set_defaults(handler=("calls", "tools"))
    _add_policy(command)
    summary = f"one of {', '.join(FORMATS)} (default: plain)"
    command.add_argument("--format", choices=[*FORMATS], default="plain", metavar="F", help=summary)
    summary = "offer the shell and editor that the provider's models are trained on"
    command.add_argument("--trained", action="store_true", help=summary)

    command = _command(
        commands,
        "compare",
        "Show which layer and platform stops what.",
        "--format html > page.html",
    )
    command.set_defaults(handler=("compare", "show"))
    add = command.add_argument
    add("reports", nargs="*", metavar="REPORT", help="merge these files from `doctor --json`")
    add(
        "--format",
        choices=("text", "markdown", "json", "html"),
        default="text",
        help="default: text",
    )
    add("--json", dest="format", action="store_const", const="json", help="short for --format json")
    add("--output", metavar="FILE", help="write here instead of stdout")
    _add_language(command)
    _add_backend(command)

    command = _command(commands, "undo", "Take back a call made with --keep-undo.", "")
    command.set_defaults(handler=("calls", "undo"))
    add = command.add_argument
    add("call_id", nargs="?", metavar="CALL_ID", help="default: the last such call")
    add("--workspace", metavar="DIR", help="default: the call's, or the current folder")
    _add_audit(command)
    _add_identity(command)
    add("--json", action="store_true", help="print one JSON result")

    command = _command(
        commands,
        "mcp",
        "Offer the policy's tools to an MCP client, on stdio.",
        "--policy notes --workspace ws",
    )
    command.set_defaults(handler=("mcp", "serve"))
    command.usage = "fumehood mcp [options] [--wrap -- CMD [ARG ...]]"
    _add_supervisor_options(command, at_terminal=False)
    summary = "confine the MCP server that CMD starts, and offer its tools"
    command.add_argument("--wrap", action="store_true", help=summary)
    command.add_argument("argv", nargs=argparse.REMAINDER, metavar="CMD", help="with --wrap")

    command = _command(commands, "chat", chat_options.SUMMARY, chat_options.EXAMPLE)
    command.set_defaults(handler=("chat", "chat"))
    chat_options.add_options(command)
    _add_supervisor_options(command)

    cache = _command(commands, "cache", "Manage the tools' private caches.", "clear")
    actions = cache.add_subparsers(required=True, metavar="ACTION")
    command = _command(actions, "clear", "Empty the caches.", "--workspace project")
    command.set_defaults(handler=("cache", "clear"))
    command.add_argument("--workspace", metavar="DIR", help="only this one's (default: all)")

    _add_lab_commands(commands)
    _add_policy_commands(commands)
    _add_audit_commands(commands)
    return parser


def _add_audit_commands(commands: Any) -> None:
    audit = _command(commands, "audit", "Read the audit log.", "show --audit log.db")
    actions = audit.add_subparsers(required=True, metavar="ACTION")
    for name, (summary, example, add_options) in audit_options.ACTIONS.items():
        command = _command(actions, name, summary, example)
        command.set_defaults(handler=("audit", name))
        _add_audit(command)
        add_options(command)


def _add_lab_commands(commands: Any) -> None:
    lab = _command(commands, "lab", "Learn agent security by exercises.", "start first-calls lab1")
    actions = lab.add_subparsers(required=True, metavar="ACTION")
    for name, (summary, example, handler, add_options) in lab_options.ACTIONS.items():
        command = _command(actions, name, summary, example)
        command.set_defaults(handler=handler)
        add_options(command)
        _add_language(command, "the folder's" if name in ("check", "report") else "your locale's")
        if name in ("check", "report", "grade"):
            _add_backend(command)


def _add_policy_commands(commands: Any) -> None:
    policy = _command(commands, "policy", "Write and compare policies.", "init policy.toml")
    actions = policy.add_subparsers(required=True, metavar="ACTION")
    command = _command(actions, "init", "Write a commented starter policy.", "policy.toml")
    command.set_defaults(handler=("policy", "init"))
    command.add_argument("file", nargs="?", metavar="FILE", help="a new file (default: stdout)")

    command = _command(actions, "diff", "Say what B allows that A does not.", "notes policy.toml")
    command.set_defaults(handler=("policy", "diff"))
    add = command.add_argument
    add("a", metavar="A", help="a preset or file")
    add("b", metavar="B", help="a preset or file")
    add("--proposals", metavar="FILE", help="also list the verdicts that change; - is stdin")
    add("--workspace", metavar="DIR", help="for the verdicts (default: an empty folder)")
    add("--json", action="store_true", help="print one JSON object")


def _command(commands: Any, name: str, summary: str, example: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    command.epilog = f"example:\n  {command.prog} {example}".rstrip()
    command.set_defaults(parser=command)
    return command


def _add_backend(command: argparse.ArgumentParser) -> None:
    command.add_argument("--backend", choices=BACKENDS, default="auto", help="default: auto")


def _add_language(command: argparse.ArgumentParser, default: str = "your locale's") -> None:
    summary = f"English or Chinese (default: {default})"
    command.add_argument("--lang", choices=LANGUAGES, help=summary)


def _add_policy(command: argparse.ArgumentParser) -> None:
    summary = "read-only (the default), notes, analysis, batch, coding, agent, course, or a file"
    command.add_argument("--policy", metavar="PRESET|FILE", default="read-only", help=summary)
    summary = "give each call a new sandbox, even if the policy keeps one"
    command.add_argument("--no-persistent", dest="persistent", action="store_false", help=summary)


def _add_identity(command: argparse.ArgumentParser) -> None:
    command.add_argument("--session", metavar="ID", help="for the log (default: a new one)")
    command.add_argument("--user", metavar="NAME", help="for the log (default: your login)")


def _add_audit(command: argparse.ArgumentParser) -> None:
    command.add_argument("--audit", metavar="FILE", help="the log (default: in your state folder)")


def _add_supervisor_options(command: argparse.ArgumentParser, *, at_terminal: bool = True) -> None:
    add = command.add_argument
    add("--workspace", metavar="DIR", default=".", help="default: the current folder")
    _add_policy(command)
    _add_audit(command)
    _add_backend(command)
    _add_identity(command)
    _add_language(command)
    if at_terminal:
        add("--json", action="store_true", help="print one JSON object a line")
        add(
            "--approver",
            choices=("terminal", "none"),
            help="who is asked (default: terminal, or none with --json or without a terminal)",
        )
    add("--dry-run", action="store_true", help="run on a view of the workspace and show the diff")
    add("--keep-undo", action="store_true", help="keep what `fumehood undo` needs")
    add("--no-effects", dest="effects", action="store_false", help="do not list changed files")
    add("--explain", action="store_true", help="observe refused reads, writes and connections")

    add = command.add_argument_group(
        "access, added to the policy's; each may be repeated"
    ).add_argument
    for flag, value, summary in (
        ("--read", "PATH", "let the child read this"),
        ("--write", "PATH", "let a child that writes the workspace write this too"),
        ("--hide", "GLOB", "hide workspace files, by gitignore pattern"),
        ("--env", "NAME", "pass this variable on"),
        ("--network", "HOST", "let the child reach this host, or HOST:PORT"),
    ):
        add(flag, metavar=value, action="append", default=[], help=summary)

    add = command.add_argument_group("limits on the whole process tree").add_argument
    add("--timeout", metavar="SECONDS", type=float, help="default: 60; none when exec streams")
    add("--cpu", metavar="SECONDS", type=float, help="default: none")
    add("--memory", metavar="SIZE", help="default: 2GiB")
    add("--processes", metavar="N", type=int, help="threads count too (default: 256)")
    add("--file-size", metavar="SIZE", help="default: 1GiB")
    add("--scratch", metavar="SIZE", help="/tmp, /dev/shm and HOME together (default: 512MiB)")
    add(
        "--max-output",
        metavar="SIZE",
        help="kept of each stream (default: 1MiB; all when streaming)",
    )
