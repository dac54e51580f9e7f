"""The options of `fumehood lab`'s actions."""

from argparse import ArgumentParser

from fumehood.cli.shared_options import add_actions, add_backend, add_language, subcommand

_EXERCISE = "a name or number from `lab list`, or a teacher's own folder"


def lab(parent: ArgumentParser) -> None:
    actions = add_actions(parent)

    def action(name: str, summary: str, example: str) -> ArgumentParser:
        command = subcommand(actions, name, summary, example)
        command.set_defaults(handler=("lab", name))
        return command

    command = action("list", "List the exercises.", "--json")
    command.set_defaults(handler=("lab", "list_exercises"))
    command.add_argument("--json", action="store_true", help="print JSON Lines")

    command = action("start", "Put an exercise in a new folder.", "first-calls lab1")
    _add_exercise(command)
    command.add_argument("folder", metavar="DIR", help="a new or empty folder")
    command.add_argument("--solution", action="store_true", help="with the reference solution")

    command = action("check", "Run your work and judge it by its effects.", "lab1")
    _add_lab_folder(command)
    command.add_argument("--json", action="store_true", help="print one JSON object")

    command = action("report", "Check your work and build the hand-in.", "lab1")
    _add_lab_folder(command)
    command.add_argument("--output", metavar="FILE", help="default: report.html in DIR")

    command = action("notebook", "Write a notebook for exercises 1 to 4.", "labs.ipynb")
    command.add_argument("file", metavar="FILE", help="a new file")

    example = "first-calls --output sheet.html"
    command = action("worksheet", "Make an exercise's page for printing.", example)
    _add_exercise(command)
    command.add_argument("--output", metavar="FILE.html", help="write here instead of stdout")

    example = "hand-ins --exercise five-attacks --output marks.csv"
    command = action("grade", "Mark a class's hand-ins.", example)
    command.set_defaults(handler=("marks", "grade"))
    add = command.add_argument
    add("paths", nargs="+", metavar="PATH", help="folders, zip or tar files, or a folder of them")
    add("--exercise", metavar="NAME", required=True, help=_EXERCISE)
    add("--output", metavar="FILE.csv", help="also write the marks for a spreadsheet")
    add("--json", action="store_true", help="print one JSON object per learner")

    example = "term --output term.csv --answers answers.html"
    command = action("gradebook", "Mark every exercise, into one table.", example)
    command.set_defaults(handler=("marks", "gradebook"))
    add = command.add_argument
    add("paths", nargs="+", metavar="PATH", help="folders, zip or tar files, or a folder of them")
    add("--output", metavar="FILE.csv", required=True, help="the table; your own marks in it stay")
    add("--answers", metavar="FILE.html", help="also write the written answers, side by side")
    summary = f"mark only these (repeatable): {_EXERCISE}"
    add("--exercise", metavar="NAME", action="append", help=summary)

    command = action("new", "Start an exercise of your own.", "my-exercise")
    command.add_argument("folder", metavar="DIR", help="a new or empty folder")

    for name, command in actions.choices.items():
        add_language(command, "the folder's" if name in ("check", "report") else "your locale's")
        if name in ("check", "report", "grade", "gradebook"):
            add_backend(command)


def _add_exercise(command: ArgumentParser) -> None:
    command.add_argument("name", metavar="NAME", help=_EXERCISE)
    summary = "vary the exercise's names and numbers for this learner"
    command.add_argument("--learner", metavar="NAME", help=summary)


def _add_lab_folder(command: ArgumentParser) -> None:
    summary = "from `lab start` (default: the current folder)"
    command.add_argument("folder", nargs="?", default=".", metavar="DIR", help=summary)
    summary = "a teacher's own folder, if `lab start` was not given it on this machine"
    command.add_argument("--exercise", metavar="NAME", help=summary)
