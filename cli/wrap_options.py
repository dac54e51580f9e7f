"""The options of `fumehood wrap`."""

import argparse

from fumehood.cli import shared_options


def wrap(command: argparse.ArgumentParser) -> None:
    command.set_defaults(handler=("wrap", "wrap"), persistent=False)
    command.usage = "fumehood wrap [options] -- CMD [ARG ...]"
    add = command.add_argument
    summary = (
        "the recipe that sets up the agent: claude, codex, gemini, opencode, aider, plain or your "
        "own file (default: CMD's name, or else plain)"
    )
    add("--agent", metavar="NAME|FILE", help=summary)
    add(
        "--workspace",
        metavar="DIR",
        default=".",
        help="the folder that the agent works in (default: the current folder)",
    )
    add(
        "--policy",
        metavar="FILE",
        default="agent",
        help="a policy to combine with the recipe (default: the agent preset)",
    )
    summary = "block hosts that are not on the allowlist, without waiting for `fumehood approve`"
    add("--no-ask", dest="asks", action="store_false", help=summary)
    add(
        "--explain",
        action="store_true",
        help="report the reads, writes and connections that the sandbox denies",
    )
    shared_options.add_audit(command)
    shared_options.add_backend(command)
    shared_options.add_identity(command)
    shared_options.add_language(command)
    shared_options.add_sandbox_options(command)
    add("argv", nargs=argparse.REMAINDER, metavar="CMD", help="the program and its arguments")
    defaults = {
        "timeout": "elapsed time (default: no limit)",
        "memory": "default: 8GiB",
        "processes": "processes and threads (default: 4096)",
        "file_size": "the size of any one file (default: 4GiB)",
        "scratch": "temporary files; the private home may take as much again (default: 4GiB)",
    }
    for action in command._actions:
        action.help = defaults.get(action.dest, action.help)
