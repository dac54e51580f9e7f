"""The options of `fumehood wrap`."""

import argparse

from fumehood.cli import shared_options


def wrap(command: argparse.ArgumentParser) -> None:
    command.set_defaults(handler=("wrap", "wrap"), persistent=False)
    command.usage = "fumehood wrap [options] -- CMD [ARG ...]"
    add = command.add_argument
    summary = "claude, codex, gemini, opencode, aider, plain, or your own (default: CMD's name)"
    add("--agent", metavar="NAME|FILE", help=summary)
    add("--workspace", metavar="DIR", default=".", help="default: the current folder")
    add("--policy", metavar="FILE", default="agent", help="grants to add to the recipe's")
    summary = "refuse hosts that are not listed, and do not wait for `fumehood approve`"
    add("--no-ask", dest="asks", action="store_false", help=summary)
    add("--explain", action="store_true", help="observe refused reads, writes and connections")
    shared_options.add_audit(command)
    shared_options.add_backend(command)
    shared_options.add_identity(command)
    shared_options.add_language(command)
    shared_options.add_sandbox_options(command)
    add("argv", nargs=argparse.REMAINDER, metavar="CMD", help="the program")
    defaults = {
        "timeout": "default: none",
        "memory": "default: 8GiB",
        "processes": "threads count too (default: 4096)",
        "file_size": "default: 4GiB",
        "scratch": "for temporary files, and as much for the private home (default: 4GiB)",
    }
    for action in command._actions:
        action.help = defaults.get(action.dest, action.help)
