"""The command line's grammar. Each subcommand names its handler, which is imported on use."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from fumehood import __version__
from fumehood.cli import command_options as add
from fumehood.cli.audit_options import audit
from fumehood.cli.display import complain
from fumehood.cli.lab_options import lab
from fumehood.cli.shared_options import subcommand
from fumehood.cli.wrap_options import wrap
from fumehood.executor.errors import suggestion

NOT_ALL_EXECUTED, UNUSABLE_INPUT, TIMED_OUT, NO_SANDBOX = 1, 2, 124, 125
# These exit with their program's status, so that a status of 2 could be mistaken for its own.
RUN_A_PROGRAM = ("exec", "wrap")
_PROPOSALS = "--policy notes --workspace ws calls.jsonl"
# By group and name: the summary, an example, and what adds its options.
_COMMANDS: dict[str, dict[str, tuple[str, str, Callable[[argparse.ArgumentParser], None]]]] = {
    "start here": {
        "demo": ("See how tool calls are checked, sandboxed and logged.", "", add.demo),
        "doctor": ("Test what the sandbox blocks on this machine.", "--json", add.doctor),
    },
    "run code in the sandbox": {
        "wrap": ("Run a coding agent, such as Claude Code, in the sandbox.", "-- claude", wrap),
        "exec": ("Run one command in the sandbox.", "--timeout 60 -- make test", add.execute),
        "run": ("Check and run the tool calls in a file.", _PROPOSALS, add.run),
        "batch": (
            "Run many programs, each in a clean folder.",
            "jobs.jsonl --output results.jsonl",
            add.batch,
        ),
    },
    "connect a model": {
        "chat": (
            "Let a model at an OpenAI-compatible endpoint use the tools.",
            "--base-url http://localhost:11434/v1 --model qwen3 --policy notes 'Note: buy tea'",
            add.chat,
        ),
        "mcp": (
            "Offer the policy's tools to an MCP client, on stdio.",
            "--policy notes --workspace ws",
            add.mcp,
        ),
        "approve": ("Answer approval questions from another terminal.", "--wait", add.approve),
        "tools": (
            "Print the tool definitions in a model provider's format.",
            "--policy notes --format openai",
            add.tools,
        ),
    },
    "write and try a policy": {
        "policy": ("Write, compare and suggest policies.", "init policy.toml", add.policy),
        "check": ("Check the tool calls in a file, and run none of them.", _PROPOSALS, add.check),
        "profile": ("Print the sandbox rules of exec.", "--hide '*.pem'", add.profile),
    },
    "read the log and clean up": {
        "audit": ("Read the audit log.", "show --audit log.db", audit),
        "cache": ("Manage the tools' private caches.", "clear", add.cache),
    },
    "see and undo changes": {
        "history": ("List the calls and snapshots, and what each changed.", "", add.history),
        "diff": ("Show what calls have changed.", "", add.diff),
        "undo": ("Undo one call's changes to the workspace.", "--path notes.txt", add.undo),
        "snapshot": ("Mark a state that you can restore.", "before-refactor", add.snapshot),
        "restore": ("Undo all calls since a given point.", "before-refactor", add.restore),
        "accept": ("Review the changes that were held back, or apply them.", ".vscode", add.accept),
        "reject": ("Discard changes that were held back.", ".mcp.json", add.reject),
        "space": ("Show or free the disk space that fumehood uses.", "--free", add.space),
    },
    "teach and learn": {
        "lab": ("Learn agent security by exercises.", "start first-calls lab1", lab),
        "compare": (
            "Show which layer or platform stops which attack.",
            "--format html > page.html",
            add.compare,
        ),
    },
}
_BY_NAME = {name: entry for group in _COMMANDS.values() for name, entry in group.items()}


class _Parser(argparse.ArgumentParser):
    """Gives a usage error in one line, with our own exit status."""

    def __init__(self, **settings: Any) -> None:
        # An abbreviation that works today would break when an option is added.
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(allow_abbrev=False, formatter_class=formatter, **settings)

    def error(self, message: str) -> NoReturn:
        complain(f"{message} (see `{self.prog} --help`)")
        sys.exit(NO_SANDBOX if self.prog.split()[-1] in RUN_A_PROGRAM else UNUSABLE_INPUT)


def parse_arguments(words: Sequence[str]) -> argparse.Namespace:
    first = words[0] if words else "-"
    parser = _build(only=first if first in _BY_NAME else None)
    if not (first in _BY_NAME or first.startswith("-")):
        parser.error(f"there is no command {first!r}; {suggestion(first, _BY_NAME)}")
    options, unknown = parser.parse_known_args(words)
    if unknown:
        options.parser.error(f"unrecognised arguments: {' '.join(unknown)}")
    if options.command in (*RUN_A_PROGRAM, "mcp"):
        options.argv = options.argv[1:] if options.argv[:1] == ["--"] else options.argv
        if bool(options.argv) != (options.command in RUN_A_PROGRAM or options.wrap):
            problem = "a command needs --wrap" if options.argv else "give a command after --"
            options.parser.error(problem)
    return options


def _build(only: str | None = None) -> _Parser:
    """`only` names the one command to build. Building all takes as long as starting a sandbox."""
    lines = ["Check, sandbox and log the tool calls of language models."]
    for title, group in _COMMANDS.items():
        lines += ["", f"{title}:", *(f"  {name:<9}{entry[0]}" for name, entry in group.items())]
    parser = _Parser(
        prog="fumehood",
        usage="fumehood COMMAND [options]",
        description="\n".join(lines),
        epilog="Each command has its own --help.\n\n"
        "example:\n  fumehood exec --workspace project -- make test",
    )
    parser.set_defaults(lang=None)
    parser.add_argument("--version", action="version", version=f"fumehood {__version__}")
    commands = parser.add_subparsers(
        prog="fumehood", dest="command", required=True, metavar="COMMAND", help=argparse.SUPPRESS
    )
    for name in [only] if only else _BY_NAME:
        summary, example, add_options = _BY_NAME[name]
        add_options(subcommand(commands, name, summary, example))
    return parser
