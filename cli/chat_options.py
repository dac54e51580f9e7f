"""The options of `fumehood chat`. Apart from its handler, which every other command would load."""

import argparse

DEFAULT_STEPS = 20


def add_options(command: argparse.ArgumentParser) -> None:
    command.add_argument("prompt", nargs="?", metavar="PROMPT", help="the task; - is stdin")
    group = command.add_argument_group("the model; its key, if any, is read from FUMEHOOD_API_KEY")
    add = group.add_argument
    add("--base-url", metavar="URL", help="the endpoint (default: FUMEHOOD_BASE_URL)")
    add("--model", metavar="NAME", help="as the endpoint names it")
    add("--system", metavar="TEXT", help="a system prompt")
    add("--once", action="store_true", help="take no further prompt, even on a terminal")
    add("--text-tools", action="store_true", help="for a model without native tool calls")
    add("--max-steps", metavar="N", type=_steps, help=f"most replies (default: {DEFAULT_STEPS})")
    add(
        "--reply-timeout",
        metavar="SECONDS",
        type=_seconds,
        default=300.0,
        help="for each whole reply (default: 300)",
    )
    add = group.add_mutually_exclusive_group().add_argument
    add("--record", metavar="FILE", help="keep the model's replies in a new file")
    add("--replay", metavar="FILE", help="check and run a recording's calls again, offline")


def _steps(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number above zero")
    return int(text)


def _seconds(text: str) -> float:
    try:
        if 0 < float(text) < float("inf"):
            return float(text)
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} must be a number of seconds above zero")
