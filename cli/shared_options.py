"""The options that several commands have."""

import argparse
from typing import Any

from fumehood.language import LANGUAGES
from fumehood.profiles.selection import BACKENDS


def subcommand(commands: Any, name: str, summary: str, example: str) -> argparse.ArgumentParser:
    command: argparse.ArgumentParser = commands.add_parser(name, help=summary, description=summary)
    command.epilog = f"example:\n  {command.prog} {example}".rstrip()
    command.set_defaults(parser=command)
    return command


def add_actions(parent: argparse.ArgumentParser) -> Any:
    return parent.add_subparsers(required=True, metavar="ACTION")


def add_output(command: argparse.ArgumentParser) -> None:
    command.add_argument("--output", metavar="FILE", help="write here instead of stdout")


def add_backend(command: argparse.ArgumentParser) -> None:
    command.add_argument("--backend", choices=BACKENDS, default="auto", help="default: auto")


def add_language(command: argparse.ArgumentParser, default: str = "your locale's") -> None:
    summary = f"English or Chinese (default: {default})"
    command.add_argument("--lang", choices=LANGUAGES, help=summary)


def add_policy(command: argparse.ArgumentParser) -> None:
    summary = "read-only (the default), notes, analysis, batch, coding, agent, course, or a file"
    command.add_argument("--policy", metavar="PRESET|FILE", default="read-only", help=summary)
    summary = "give each call a new sandbox, even if the policy keeps one"
    command.add_argument("--no-persistent", dest="persistent", action="store_false", help=summary)


def add_identity(command: argparse.ArgumentParser) -> None:
    command.add_argument("--session", metavar="ID", help="for the log (default: a new one)")
    command.add_argument("--user", metavar="NAME", help="for the log (default: your login)")


def add_audit(command: argparse.ArgumentParser) -> None:
    command.add_argument("--audit", metavar="FILE", help="the log (default: in your state folder)")


def add_supervisor_options(command: argparse.ArgumentParser, *, at_terminal: bool = True) -> None:
    add = command.add_argument
    add("--workspace", metavar="DIR", default=".", help="default: the current folder")
    add_policy(command)
    add_audit(command)
    add_backend(command)
    add_identity(command)
    add_language(command)
    if at_terminal:
        add("--json", action="store_true", help="print one JSON object a line")
        summary = "who is asked (default: terminal, or none with --json or without a terminal)"
        add("--approver", choices=("terminal", "remote", "none"), help=summary)
    else:
        summary = "ask through `fumehood approve` (default: ask the client)"
        add("--approver", choices=("remote",), help=summary)
    add("--dry-run", action="store_true", help="run on a view of the workspace and show the diff")
    add(
        "--keep-undo", action="store_true", help="make sure that every call can be undone, exec too"
    )
    add("--no-effects", dest="effects", action="store_false", help="do not list changed files")
    add("--explain", action="store_true", help="observe refused reads, writes and connections")
    add_sandbox_options(command)


def add_sandbox_options(command: argparse.ArgumentParser, *, may_write: bool = True) -> None:
    summary = "the workspace is nobody's work: guard no secret files or .git (default: in a batch)"
    command.add_argument("--disposable", action=argparse.BooleanOptionalAction, help=summary)
    summary = "run in this image: a folder, a tar, an OCI layout or docker://NAME"
    command.add_argument("--image", metavar="SOURCE", help=summary)
    summary = "where the workspace appears in the image (default: the image's, or /workspace)"
    command.add_argument("--workdir", metavar="PATH", help=summary)
    access = command.add_argument_group("access, added to the policy's; each may be repeated")
    for flag, value, summary in (
        ("--read", "PATH", "let the child read this"),
        ("--write", "PATH", "let a child that writes the workspace write this too"),
        ("--live", "PATH", "change this part of the workspace in place, with no undo"),
        ("--hide", "GLOB", "hide workspace files, by gitignore pattern"),
        ("--env", "NAME", "pass this variable on"),
        ("--network", "HOST", "let the child reach this host, HOST:PORT, * or 'GET HOST/PATH'"),
        ("--deny-network", "HOST", "refuse this host, whatever else allows it"),
    ):
        shown = summary if may_write or flag not in ("--write", "--live") else argparse.SUPPRESS
        access.add_argument(flag, metavar=value, action="append", default=[], help=shown)
    summary = "let the child connect to this unix socket; '$NAME' is read from your variables"
    access.add_argument(
        "--socket", dest="sockets", metavar="PATH", action="append", default=[], help=summary
    )

    add = command.add_argument_group("limits on the whole process tree").add_argument
    add("--timeout", metavar="SECONDS", type=float, help="default: 60; none when exec streams")
    add("--cpu", metavar="SECONDS", type=float, help="default: none")
    add("--memory", metavar="SIZE", help="default: 2GiB")
    add("--processes", metavar="N", type=int, help="threads count too (default: 256)")
    add("--file-size", metavar="SIZE", help="default: 1GiB")
    summary = "how much tools may add to the workspace (default: 10GiB)"
    add("--disk", metavar="SIZE", help=summary if may_write else argparse.SUPPRESS)
    add("--scratch", metavar="SIZE", help="/tmp, /dev/shm and HOME together (default: 512MiB)")
    summary = "kept of each stream (default: 1MiB; all when streaming)"
    add("--max-output", metavar="SIZE", help=summary)
