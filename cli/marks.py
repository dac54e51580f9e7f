"""`lab grade`: a class's marks on the terminal, as JSON or for a spreadsheet."""

import argparse
import os
import sys
import unicodedata
from collections.abc import Sequence
from dataclasses import asdict

from fumehood.audit.export import spreadsheet_cell
from fumehood.audit.text import json_line, visible
from fumehood.cli.display import painted, paragraph
from fumehood.executor import ConfigurationError
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.marking import Mark, mark_class
from fumehood.profiles.selection import select_backend

# Without a terminal, a line for every so many.
_STEP = 10


def grade(options: argparse.Namespace) -> int:
    exercise, output = find(options.exercise), options.output
    if output and not (
        output.lower().endswith(".csv") and os.path.isdir(os.path.dirname(output) or ".")
    ):
        raise ConfigurationError(f"--output: {output} must end in .csv, in a folder that exists")
    if options.backend == "auto" and select_backend("auto").enforcement.level != "kernel":
        raise ConfigurationError(
            "there is no sandbox here, so learners' code would run with your own rights; "
            "mark in WSL2, or pass --backend directory if you trust all of it"
        )
    marks = mark_class(options.paths, exercise, options.backend, _show_progress)
    if options.json:
        print(*(json_line(asdict(mark)) for mark in marks), sep="\n")
    else:
        _print_marks(marks)
    if output:  # Last, so that the marks are not lost if a spreadsheet has the file open.
        _write_csv(marks, output)
    return 0


def _show_progress(done: int, total: int) -> None:
    is_last, on_terminal = done == total, sys.stderr.isatty()
    if on_terminal or is_last or (done and not done % _STEP):
        end = "\r" if on_terminal and not is_last else "\n"
        print(f"marked {done} of {total}", end=end, file=sys.stderr, flush=True)


def _print_marks(marks: Sequence[Mark]) -> None:
    names = [visible(mark.learner) for mark in marks]
    room = max(map(_width, names), default=0)
    for name, mark in zip(names, marks, strict=True):
        word = "passed" if mark.passed else "not marked" if mark.problem else "not yet"
        verdict = painted(word, "green" if mark.passed else "red")
        print(f"{name}{' ' * (room - _width(name))}  {mark.points:>2}/{mark.out_of}  {verdict}")
        for remark in filter(None, (mark.problem, *mark.notes)):
            paragraph(remark, "    ")
    print(f"\n{sum(mark.passed for mark in marks)} of {len(marks)} passed.")


def _width(text: str) -> int:
    return sum(1 + (unicodedata.east_asian_width(each) in "WF") for each in text)


def _write_csv(marks: Sequence[Mark], path: str) -> None:
    # Without the byte-order mark, Excel reads the names in the local code page.
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        for row in (Mark.__dataclass_fields__, *(vars(mark).values() for mark in marks)):
            values = (" | ".join(each) if isinstance(each, list) else each for each in row)
            file.write(",".join(map(spreadsheet_cell, values)) + "\r\n")
