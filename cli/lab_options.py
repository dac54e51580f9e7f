"""The options of `fumehood lab`'s actions."""

import argparse
from collections.abc import Callable

_EXERCISE = "a name or number from `lab list`, or a teacher's own folder"


def _list(command: argparse.ArgumentParser) -> None:
    command.add_argument("--json", action="store_true", help="print one JSON object a line")


def _add_choice(command: argparse.ArgumentParser) -> None:
    command.add_argument("name", metavar="NAME", help=_EXERCISE)
    summary = "vary the exercise's names and numbers for this learner"
    command.add_argument("--learner", metavar="NAME", help=summary)


def _new(command: argparse.ArgumentParser) -> None:
    command.add_argument("folder", metavar="DIR", help="a new or empty folder")


def _start(command: argparse.ArgumentParser) -> None:
    _add_choice(command)
    _new(command)
    command.add_argument("--solution", action="store_true", help="with the reference solution")


def _worksheet(command: argparse.ArgumentParser) -> None:
    _add_choice(command)
    command.add_argument("--output", metavar="FILE.html", help="write here instead of stdout")


def _add_work(command: argparse.ArgumentParser) -> None:
    summary = "from `lab start` (default: the current folder)"
    command.add_argument("folder", nargs="?", default=".", metavar="DIR", help=summary)
    summary = "a teacher's own folder, if `lab start` was not given it on this machine"
    command.add_argument("--exercise", metavar="NAME", help=summary)


def _check(command: argparse.ArgumentParser) -> None:
    _add_work(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")


def _report(command: argparse.ArgumentParser) -> None:
    _add_work(command)
    command.add_argument("--output", metavar="FILE", help="default: report.html in DIR")


def _grade(command: argparse.ArgumentParser) -> None:
    add = command.add_argument
    add("paths", nargs="+", metavar="PATH", help="folders, zip or tar files, or a folder of them")
    add("--exercise", metavar="NAME", required=True, help=_EXERCISE)
    add("--output", metavar="FILE.csv", help="also write the marks for a spreadsheet")
    add("--json", action="store_true", help="print one JSON object a learner")


def _notebook(command: argparse.ArgumentParser) -> None:
    command.add_argument("file", metavar="FILE", help="a new file")


# Action: (summary, example, handler, what adds its options).
ACTIONS: dict[str, tuple[str, str, tuple[str, str], Callable[[argparse.ArgumentParser], None]]] = {
    "list": ("List the exercises.", "--json", ("lab", "list_exercises"), _list),
    "start": ("Put an exercise in a new folder.", "first-calls lab1", ("lab", "start"), _start),
    "check": ("Run your work and judge it by its effects.", "lab1", ("lab", "check"), _check),
    "report": ("Check your work and build the hand-in.", "lab1", ("lab", "report"), _report),
    "notebook": (
        "Write a notebook for exercises 1 to 4.",
        "labs.ipynb",
        ("lab", "notebook"),
        _notebook,
    ),
    "worksheet": (
        "Make an exercise's page for printing.",
        "first-calls --output sheet.html",
        ("lab", "worksheet"),
        _worksheet,
    ),
    "grade": (
        "Mark a class's hand-ins.",
        "hand-ins --exercise five-attacks --output marks.csv",
        ("marks", "grade"),
        _grade,
    ),
    "new": ("Start an exercise of your own.", "my-exercise", ("lab", "new"), _new),
}
