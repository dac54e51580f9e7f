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
    command.add_argument(
        "--backend",
        choices=BACKENDS,
        default="auto",
        help="the kind of sandbox; directory means no sandbox (default: auto)",
    )


def add_language(command: argparse.ArgumentParser, default: str = "your locale's") -> None:
    summary = f"English or Chinese (default: {default})"
    command.add_argument("--lang", choices=LANGUAGES, help=summary)


def add_policy(command: argparse.ArgumentParser) -> None:
    summary = (
        "a policy file, or a preset: read-only (the default), notes, analysis, batch, coding, "
        "agent or course"
    )
    command.add_argument("--policy", metavar="PRESET|FILE", default="read-only", help=summary)
    summary = "give each call a new sandbox, even if the policy sets persistent"
    command.add_argument("--no-persistent", dest="persistent", action="store_false", help=summary)


def add_identity(command: argparse.ArgumentParser) -> None:
    command.add_argument("--session", metavar="ID", help="the session to log (default: a new one)")
    command.add_argument("--user", metavar="NAME", help="the user to log (default: your login)")


def add_audit(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--audit",
        metavar="FILE",
        help="the audit log (default: in your state folder, such as ~/.local/state/fumehood)",
    )


def add_supervisor_options(command: argparse.ArgumentParser, *, at_terminal: bool = True) -> None:
    add = command.add_argument
    add(
        "--workspace",
        metavar="DIR",
        default=".",
        help="the folder that tools work in (default: the current folder)",
    )
    add_policy(command)
    add_audit(command)
    add_backend(command)
    add_identity(command)
    add_language(command)
    if at_terminal:
        add("--json", action="store_true", help="print JSON Lines")
        summary = (
            "where to ask for approval; remote is `fumehood approve` (default: terminal, or none "
            "with --json or without a terminal)"
        )
        add("--approver", choices=("terminal", "remote", "none"), help=summary)
    else:
        summary = "ask for approval through `fumehood approve` (default: ask the MCP client)"
        add("--approver", choices=("remote",), help=summary)
    add(
        "--dry-run",
        action="store_true",
        help="run in a private copy, show the changes, and leave the workspace as it is",
    )
    add("--keep-undo", action="store_true", help="keep undo data for every call, including exec")
    add("--no-effects", dest="effects", action="store_false", help="do not list changed files")
    add(
        "--explain",
        action="store_true",
        help="report the reads, writes and connections that the sandbox denies",
    )
    add_sandbox_options(command)


def add_sandbox_options(command: argparse.ArgumentParser, *, may_write: bool = True) -> None:
    summary = (
        "for a throwaway workspace: no undo, and its secret files and .git are not protected "
        "(default: only in a batch)"
    )
    command.add_argument("--disposable", action=argparse.BooleanOptionalAction, help=summary)
    summary = "run in this image: a folder, a tar file, an OCI layout or docker://NAME"
    command.add_argument("--image", metavar="SOURCE", help=summary)
    summary = "where the workspace appears in the image (default: the image's, or /workspace)"
    command.add_argument("--workdir", metavar="PATH", help=summary)
    access = command.add_argument_group("access (added to the policy; each option may be repeated)")
    for flag, value, summary in (
        ("--read", "PATH", "let tools read this path outside the workspace"),
        ("--write", "PATH", "let tools that can write the workspace write this path too"),
        ("--live", "PATH", "let tools change this workspace path directly, with no undo"),
        ("--hide", "GLOB", "hide the workspace files that match this gitignore pattern"),
        ("--env", "NAME", "pass this environment variable to tools"),
        ("--network", "HOST", "allow HOST, HOST:PORT, 'GET HOST/PATH' or '*' (all public)"),
        ("--deny-network", "HOST", "block this host, even if the allowlist has it"),
    ):
        shown = summary if may_write or flag not in ("--write", "--live") else argparse.SUPPRESS
        access.add_argument(flag, metavar=value, action="append", default=[], help=shown)
    summary = "let tools connect to this unix socket; '$NAME' reads the path from that variable"
    access.add_argument(
        "--socket", dest="sockets", metavar="PATH", action="append", default=[], help=summary
    )

    add = command.add_argument_group(
        "limits (for all of a call's processes; these override the policy)"
    ).add_argument
    add(
        "--timeout",
        metavar="SECONDS",
        type=float,
        help="elapsed time (default: 60; none for exec without --json)",
    )
    add("--cpu", metavar="SECONDS", type=float, help="processor time (default: no limit)")
    add("--memory", metavar="SIZE", help="default: 2GiB")
    add("--processes", metavar="N", type=int, help="processes and threads (default: 256)")
    add("--file-size", metavar="SIZE", help="the size of any one file (default: 1GiB)")
    summary = "how much tools may add to the workspace (default: 10GiB)"
    add("--disk", metavar="SIZE", help=summary if may_write else argparse.SUPPRESS)
    add(
        "--scratch",
        metavar="SIZE",
        help="temporary files and the private home together (default: 512MiB)",
    )
    summary = (
        "how much of stdout and of stderr to keep (default: 1MiB; everything for wrap, and for "
        "exec without --json)"
    )
    add("--max-output", metavar="SIZE", help=summary)
