"""The subcommands for the exercises."""

import argparse
import os
import shlex
from dataclasses import asdict
from pathlib import Path

from fumehood.audit.text import json_line, visible
from fumehood.cli.display import WIDTH, painted, paragraph
from fumehood.executor import ConfigurationError
from fumehood.labs.course import folder
from fumehood.labs.course.catalogue import EXERCISES, find
from fumehood.labs.course.grading import grade
from fumehood.labs.course.outcome import Check, Grade, Table

_MARKS = {
    "passed": ("ok", "green"),
    "failed": ("FAIL", "red"),
    "not_enforced": ("n/a", "yellow"),
}
_HEADINGS = {"task": "Tasks", "work": "Legitimate work", "attack": "Attacks"}


def list_exercises(options: argparse.Namespace) -> int:
    for each in EXERCISES:
        if options.json:
            about = {"number": each.number, "title": each.title, "minutes": each.minutes}
            print(json_line({"name": each.name, **about}))
        else:
            print(f"{each.number:>2} {each.name:<18} {each.minutes} min  {each.title}")
    if not options.json:
        print("\nTo begin: fumehood lab start first-calls lab1")
    return 0


def start(options: argparse.Namespace) -> int:
    exercise = find(options.name)
    folder.start(exercise, Path(options.folder), solution=options.solution)
    place = visible(f'"{options.folder}"' if os.name == "nt" else shlex.quote(options.folder))
    print(f"Exercise {exercise.number}: {exercise.title} (about {exercise.minutes} minutes)")
    print(f"Read handout.md in {place}. Its commands are run from there:\n  cd {place}")
    return 0


def notebook(options: argparse.Namespace) -> int:
    folder.copy_notebook(Path(options.file))
    print(f"wrote {visible(options.file)}; open it with Jupyter, in the Python that has fumehood")
    return 0


def check(options: argparse.Namespace) -> int:
    with grade(Path(options.folder), options.backend) as graded:
        outcome = graded.outcome
    if options.json:
        print(json_line({"passed": outcome.passed, **asdict(outcome)}))
    else:
        print(painted(f"Exercise {graded.exercise.number}: {graded.exercise.title}", "bold"))
        _print_outcome(outcome)
    return 0 if outcome.passed else 1


def report(options: argparse.Namespace) -> int:
    from fumehood.labs.course.hand_in import write_report

    page = Path(options.output or os.path.join(options.folder, "report.html"))
    if options.output and not page.parent.is_dir():
        raise ConfigurationError(f"--output: the folder {page.parent} does not exist")
    outcome, log = write_report(Path(options.folder), page, options.backend)
    print(outcome.summary())
    print(visible(f"wrote {page}" + (f" and its log, {log}" if log else "")))
    return 0


def _print_outcome(outcome: Grade) -> None:
    for table in outcome.tables:
        _print_table(table)
    if made := [each for each in outcome.predictions if each.predicted]:
        rows = [[each.name, each.observed or "(not reached)", each.predicted] for each in made]
        _print_table(Table("Predictions", ["", "observed", "you predicted"], rows))
    for kind, heading in _HEADINGS.items():
        if checks := [each for each in outcome.checks if each.kind == kind]:
            print(f"\n{painted(heading, 'bold')}")
            for each in checks:
                _print_check(each)
    for note in outcome.notes:
        print()
        paragraph(note)
    print(f"\n{painted(outcome.summary(), 'green' if outcome.passed else 'red')}", end=" ")
    print("Next: answers.md, then `fumehood lab report`." if outcome.passed else "See hints.md.")


def _print_check(check: Check) -> None:
    mark, colour = _MARKS[check.state]
    print(f"  {painted(mark.ljust(4), colour)} {visible(check.title)}")
    for text in filter(None, (check.observed, check.advice)):
        paragraph(text, " " * 9)


def _print_table(table: Table) -> None:
    """In columns where they fit and line up, and otherwise one row under another."""
    print(f"\n{painted(table.title, 'bold')}")
    rows = [[visible(cell) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines_up = all(cell.isascii() for row in rows for cell in row[:-1])
    if lines_up and sum(widths) + 2 * len(widths) <= WIDTH:
        for row in rows:
            print("  " + "  ".join(map(str.ljust, row, widths)).rstrip())
    else:
        for first, *cells in rows[1:]:
            print(f"  {first}")
            for column, cell in zip(rows[0][1:], cells, strict=True):
                paragraph(cell or "-", f"    {column}: ", indent=6)
    if table.note:
        paragraph(table.note, "  ")
