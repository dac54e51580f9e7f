"""`lab grade`: a class's marks on the terminal, as JSON or for a spreadsheet."""

import argparse
import os
import sys
from collections.abc import Sequence
from dataclasses import asdict

from fumehood.audit.export import spreadsheet_cell
from fumehood.audit.text import json_line, visible
from fumehood.cli.display import padded, painted, paragraph, width_of
from fumehood.cli.lab import output_error
from fumehood.executor import ConfigurationError
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.marking import LearnerMark, mark_class
from fumehood.language import _

# Without a terminal, progress is printed once for this many hand-ins.
_STEP = 10


def grade(options: argparse.Namespace) -> int:
    exercise = find(options.exercise)
    if output := options.output:
        folder = os.path.dirname(output) or "."
        if not output.lower().endswith(".csv") or not os.path.isdir(folder):
            raise output_error(output, ".csv")
    if options.backend == "auto" and sys.platform == "win32":
        raise ConfigurationError(
            _(
                "there is no sandbox here, so learners' code would run with your own rights; "
                "mark in WSL2, or pass --backend directory if you trust all of it"
            )
        )
    marks = mark_class(options.paths, exercise, options.backend, _show_progress)
    if options.json:
        print(*(json_line(asdict(mark)) for mark in marks), sep="\n")
    else:
        _print_marks(marks)
    if options.output:  # The file comes last: a spreadsheet that has it open can fail the write.
        _write_csv(marks, options.output)
    return 0


def _show_progress(done: int, total: int) -> None:
    is_last, on_terminal = done == total, sys.stderr.isatty()
    if on_terminal or is_last or (done and not done % _STEP):
        end = "\r" if on_terminal and not is_last else "\n"
        progress = _("marked {count} of {total}", count=done, total=total)
        print(progress, end=end, file=sys.stderr, flush=True)


def _print_marks(marks: Sequence[LearnerMark]) -> None:
    names = [visible(mark.learner) for mark in marks]
    room = max(map(width_of, names), default=0)
    for name, mark in zip(names, marks, strict=True):
        word = _("passed") if mark.passed else _("not marked") if mark.problem else _("not yet")
        verdict = painted(word, "green" if mark.passed else "red")
        print(f"{padded(name, room)}  {mark.points:>2}/{mark.out_of}  {verdict}")
        for remark in filter(None, (mark.problem, *mark.notes)):
            paragraph(remark, "    ")
    passed = sum(mark.passed for mark in marks)
    print("\n" + _("{count} of {total} passed.", count=passed, total=len(marks)))


def _write_csv(marks: Sequence[LearnerMark], path: str) -> None:
    # Without the byte-order mark, Excel reads the names in the local code page.
    with open(path, "w", encoding="utf-8-sig", newline="") as file:
        for row in (LearnerMark.__dataclass_fields__, *(vars(mark).values() for mark in marks)):
            values = (" | ".join(each) if isinstance(each, list) else each for each in row)
            file.write(",".join(map(spreadsheet_cell, values)) + "\r\n")
