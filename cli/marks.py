"""`lab grade` and `lab gradebook`: a class's marks on the terminal, as JSON or in a table."""

import argparse
import itertools
import os
import shutil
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
from fumehood.labs.course.own_marks import NOTES, OwnMarks, is_added, read_own_marks
from fumehood.language import _

# Without a terminal, progress is printed once for this many hand-ins.
_STEP = 10
_MOST_CHECKS = 5


def grade(options: argparse.Namespace) -> int:
    exercise = find(options.exercise)
    _check_options(options)
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        hand_ins = collect(options.paths, [exercise], Path(scratch), [options.output])
        marked = mark_class(hand_ins, exercise, options.backend, _show_progress)
    marks = [each.mark for each in marked]
    if options.json:
        print(*(json_line(asdict(mark)) for mark in marks), sep="\n")
    else:
        _print_marks(marks)
        _print_most_failed(marked)
    if options.output:  # The file comes last: a spreadsheet that has it open can fail the write.
        rows = (vars(mark).values() for mark in marks)
        content = _csv([LearnerMark.__dataclass_fields__, *rows])
        _keep_earlier(Path(options.output), content)
        _replace(options.output, content)
    return 0


def gradebook(options: argparse.Namespace) -> int:
    chosen = {each.name: each for each in map(find, options.exercise or ())}
    exercises = list(chosen.values() or EXERCISES)
    _check_options(options)
    page = html_file(options.answers, "--answers") if options.answers else None
    known = [*chosen, *(each.name for each in EXERCISES)]
    own = _own_marks(options.output, known)
    marks: list[Marked] = []
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        outputs = [options.output, options.answers]
        hand_ins = collect(options.paths, exercises, Path(scratch), outputs)
        found = {each.exercise for each in hand_ins}
        if lost := sorted(set(own.marked) - found):
            message = _(
                "{file} has marks for {names}, which this run would not mark; "
                "give all of the term's hand-ins, or name another --output",
                file=options.output,
                names=", ".join(lost),
            )
            raise ConfigurationError(message)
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
    own = _own_marks(options.output, known)  # The teacher may have saved more in the meantime.
    rows = book.table(learners, names, own)
    noted = sum(bool(row[rows[0].index(NOTES)]) for row in rows[1:])
    print("\n" + _("{count} of {total} rows have notes to read.", count=noted, total=len(rows) - 1))
    filled = [each for each in own.columns if any(each in row for row in own.rows.values())]
    if ignored := [each for each in filled if not is_added(each) and each not in names]:
        paragraph(_("Kept, and not added to the total: {names}", names=", ".join(ignored)))
    content = _csv([*own.above, *rows], own.delimiter)
    if own.is_encoding_guessed:
        _keep_earlier(Path(options.output), content)
    _replace(options.output, content)
    paragraph(_("wrote {file}; marks that you type there are kept", file=options.output))
    if page:
        page.write_text(book.answers_page(learners, exercises), "utf-8")
        print(visible(_("wrote {file}", file=page)))
    return 0


def _check_options(options: argparse.Namespace) -> None:
    file = options.output
    if file and not (file.lower().endswith(".csv") and Path(file).parent.is_dir()):
        raise output_error(file, ".csv", "--output")
    if options.backend == "auto" and sys.platform == "win32":
        raise ConfigurationError(
            _(
                "there is no sandbox here, so learners' code would run with your own rights; "
                "mark in WSL2, or pass --backend directory if you trust all of it"
            )
        )


def _own_marks(file: str, exercises: Sequence[str]) -> OwnMarks:
    content = Path(file).read_bytes() if os.path.exists(file) else b""
    return read_own_marks(file, content, exercises) if content else OwnMarks()


def _keep_earlier(file: Path, content: bytes) -> None:
    """Copies a table that is about to change, so that nothing typed in it can be lost."""
    if file.is_file() and file.read_bytes() not in (b"", content):
        names = (file.with_name(f"{file.name}.{number}.bak") for number in itertools.count(1))
        copy = shutil.copy(file, next(each for each in names if not os.path.lexists(each)))
        print(visible(_("kept the earlier table as {file}", file=copy)), file=sys.stderr)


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


def _replace(file: str, content: bytes) -> None:
    """Writes a new file and renames it, so that a full disk cannot cost the teacher's marks."""
    target = Path(file).resolve()
    with tempfile.TemporaryDirectory(prefix=".fumehood-", dir=target.parent) as folder:
        draft = Path(folder, target.name)
        draft.write_bytes(content)
        if target.exists():
            shutil.copymode(target, draft)
        draft.replace(target)


def _csv(rows: Iterable[Iterable[object]], delimiter: str = ",") -> bytes:
    lines = (delimiter.join(_cell(each, delimiter) for each in row) + "\r\n" for row in rows)
    # Without the byte-order mark, Excel reads the names in the local code page.
    return "".join(lines).encode("utf-8-sig")


def _cell(value: object, delimiter: str) -> str:
    if isinstance(value, Decimal):
        # A spreadsheet that saves semicolons uses a decimal comma, and reads 2.5 as a date.
        return f"{value:f}".replace(".", "," if delimiter == ";" else ".")
    return spreadsheet_cell(" | ".join(value) if isinstance(value, list) else value)
