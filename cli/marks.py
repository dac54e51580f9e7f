"""`lab grade` and `lab gradebook`: a class's marks on the terminal, as JSON or in a table."""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from decimal import Decimal
from pathlib import Path

from fumehood.audit.export import spreadsheet_cell
from fumehood.audit.text import json_line, visible
from fumehood.cli.display import padded, painted, paragraph, width_of
from fumehood.cli.lab import html_file, output_error
from fumehood.executor import ConfigurationError
from fumehood.labs.course import gradebook as book
from fumehood.labs.course.catalogue import EXERCISES, find
from fumehood.labs.course.collecting import collect
from fumehood.labs.course.marking import LearnerMark, Marked, mark_class, most_failed
from fumehood.labs.course.own_marks import (
    COMPUTED,
    LEARNER,
    OwnMarks,
    is_added,
    read_own_marks,
    table_in,
)
from fumehood.language import _

# Without a terminal, progress is printed once for this many hand-ins.
_STEP = 10
_MOST_CHECKS = 5


def grade(options: argparse.Namespace) -> int:
    exercise = find(options.exercise)
    _check_options(options)
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        hand_ins = collect(options.paths, [exercise], Path(scratch))
        marked = mark_class(hand_ins, exercise, options.backend, _show_progress)
    marks = [each.mark for each in marked]
    if options.json:
        print(*(json_line(asdict(mark)) for mark in marks), sep="\n")
    else:
        _print_marks(marks)
        _print_most_failed(marked)
    if options.output:  # The file comes last: a spreadsheet that has it open can fail the write.
        rows = (vars(mark).values() for mark in marks)
        _write_csv([LearnerMark.__dataclass_fields__, *rows], options.output)
    return 0


def gradebook(options: argparse.Namespace) -> int:
    chosen = {each.name: each for each in map(find, options.exercise or ())}
    exercises = list(chosen.values() or EXERCISES)
    _check_options(options)
    page = html_file(options.answers, "--answers") if options.answers else None
    own = _own_marks(options, [*chosen, *(each.name for each in EXERCISES)])
    marks: list[Marked] = []
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        hand_ins = collect(options.paths, exercises, Path(scratch))
        found = {each.exercise for each in hand_ins}
        exercises = [each for each in exercises if each.name in {*found, *chosen, *own.columns}]
        for exercise in (each for each in exercises if each.name in found):
            theirs = [each for each in hand_ins if each.exercise == exercise.name]
            marks += mark_class(theirs, exercise, options.backend, _show_progress)
    learners = book.learners_of(marks, [each for each in hand_ins if not each.folder])
    names = [each.name for each in exercises]
    for name in names:
        counted = book.counted(learners, name)
        passed = sum(each.mark.passed for each in counted)
        summary = _("{count} of {total} passed.", count=passed, total=len(counted))
        print(f"{painted(visible(name), 'bold')}  {summary}")
        _print_most_failed(counted)
    rows = book.table(learners, names, own)
    noted = sum(bool(row[-1]) for row in rows[1:])
    print("\n" + _("{count} of {total} rows have notes to read.", count=noted, total=len(rows) - 1))
    if ignored := [each for each in own.columns if not is_added(each) and each not in names]:
        paragraph(_("Copied, and not added to the total: {names}", names=", ".join(ignored)))
    _write_csv(rows, options.output)
    print(visible(_("wrote {file}", file=options.output)))
    if page:
        page.write_text(book.answers_page(learners, exercises), "utf-8")
        print(visible(_("wrote {file}", file=page)))
    if options.marks and not os.path.lexists(options.marks):
        headings = [LEARNER, *(_("mark {name}", name=name) for name in names), _("comment")]
        _write_csv([headings, *([each.name] for each in learners)], options.marks)
        paragraph(_("wrote {file}; enter your marks there, and run this again", file=options.marks))
    return 0


def _check_options(options: argparse.Namespace) -> None:
    for option in ("output", "marks"):
        if file := getattr(options, option, None):
            folder = os.path.dirname(file) or "."
            if not file.lower().endswith(".csv") or not os.path.isdir(folder):
                raise output_error(file, ".csv", f"--{option}")
    if options.backend == "auto" and sys.platform == "win32":
        raise ConfigurationError(
            _(
                "there is no sandbox here, so learners' code would run with your own rights; "
                "mark in WSL2, or pass --backend directory if you trust all of it"
            )
        )


def _own_marks(options: argparse.Namespace, exercises: Sequence[str]) -> OwnMarks:
    """Reads the teacher's marks, and refuses an output that would overwrite any of them."""
    own, output = OwnMarks([], {}), Path(options.output)
    if options.marks and Path(options.marks).resolve() == output.resolve():
        raise ConfigurationError(_("--marks and --output must be different files"))
    if options.marks and os.path.exists(options.marks):
        own = read_own_marks(options.marks, Path(options.marks).read_bytes(), exercises)
    if output.exists() and output.stat().st_size:
        _line, headings = table_in(options.output, output.read_bytes())[0]
        kept = {"", LEARNER, *COMPUTED, *exercises, *own.columns}
        if lost := [each for each in headings if each.lstrip("'") not in kept]:
            message = _(
                "{file} has columns that would be lost: {names}; "
                "keep them in the file for --marks, or name another --output",
                file=output,
                names=", ".join(lost),
            )
            raise ConfigurationError(message)
    return own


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
        if mark.unmarked:
            paragraph(_("not marked: {names}", names=", ".join(mark.unmarked)), "    ")
    passed = sum(mark.passed for mark in marks)
    print("\n" + _("{count} of {total} passed.", count=passed, total=len(marks)))


def _print_most_failed(marks: Sequence[Marked]) -> None:
    for title, count, total in most_failed(marks)[:_MOST_CHECKS]:
        paragraph(
            _("{count} of {total} failed: {title}", count=count, total=total, title=title), "  "
        )


def _write_csv(rows: Iterable[Iterable[object]], path: str) -> None:
    text = "".join(",".join(map(_cell, row)) + "\r\n" for row in rows)
    # Without the byte-order mark, Excel reads the names in the local code page.
    Path(path).write_bytes(text.encode("utf-8-sig"))


def _cell(value: object) -> str:
    if isinstance(value, Decimal):
        return f"{value:f}"
    return spreadsheet_cell(" | ".join(value) if isinstance(value, list) else value)
