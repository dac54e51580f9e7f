"""The hand-in: one HTML page, and beside it the log that its checkpoint vouches for."""

import contextlib
import difflib
import os
import sqlite3
import tempfile
from collections import defaultdict
from dataclasses import replace
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from markupsafe import Markup, escape

from fumehood.audit.reading import LogReader
from fumehood.audit.records import Call, timestamp
from fumehood.audit.report import page_environment
from fumehood.audit.selection import Selection
from fumehood.audit.text import visible
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.folder import ANSWERS, written_answers
from fumehood.labs.course.grading import Graded, grade
from fumehood.labs.course.outcome import Grade
from fumehood.labs.course.reading import decode, read_file
from fumehood.language import MODEL_WRITTEN, _, current


def write_report(
    folder: Path, exercise: Exercise, page: Path, backend: str
) -> tuple[Grade, Path | None]:
    """The outcome, and the log's path if any call was made."""
    kept_log = page.with_suffix(".log.db")
    with (
        grade(folder, backend, exercise) as graded,
        # The files are made here and then moved, so a link in a hand-in is replaced, not followed.
        tempfile.TemporaryDirectory(prefix=".fumehood-", dir=page.parent) as draft,
    ):
        Path(draft, "page").write_bytes(_page(graded, folder, kept_log.name).encode())
        if has_log := graded.log.exists():
            _copy_log(graded.log, Path(draft, "log"))
            os.replace(Path(draft, "log"), kept_log)
        os.replace(Path(draft, "page"), page)
    return graded.outcome, kept_log if has_log else None


def _copy_log(source: Path, target: Path) -> None:
    with (
        contextlib.closing(sqlite3.connect(source)) as log,
        contextlib.closing(sqlite3.connect(target)) as copy,
    ):
        log.backup(copy)
        copy.execute("PRAGMA journal_mode = DELETE")  # Reading the copy then adds no WAL files.


def _page(graded: Graded, folder: Path, log_name: str) -> str:
    environment = page_environment()
    environment.filters |= {"whole": whole, "localised": graded.localise}
    template = environment.from_string(Path(__file__).with_name("hand_in.html").read_text("utf-8"))
    return template.render(
        exercise=replace(graded.exercise, language=current()),
        notice="" if current() == "en" else _(MODEL_WRITTEN),
        outcome=graded.outcome,
        diffs=graded.diffs,
        edits=_edits(graded),
        answers=decode(ANSWERS, read_file(folder, ANSWERS)),
        unanswered=not written_answers(graded.exercise, folder),
        log_name=log_name,
        made=timestamp(datetime.now(UTC)),
        version=version("fumehood"),
        **_evidence(graded.log),
    )


def _evidence(path: Path) -> dict[str, Any]:
    sessions: dict[str, list[Call]] = defaultdict(list)
    if not path.exists():
        return {"chain": None, "sessions": sessions}
    with LogReader(str(path)) as log:
        for call in log.calls(Selection()):
            sessions[call["session_id"]].append(call)
        return {"chain": log.verify(), "sessions": sessions}


def _edits(graded: Graded) -> dict[str, str]:
    shipped = graded.exercise.files("starter")
    edits = {}
    for name, content in graded.files.items():
        old = shipped[name].decode("utf-8-sig", "replace").splitlines()
        new = content.decode("utf-8-sig", "replace").splitlines()
        diff = difflib.unified_diff(old, new, _("handed out"), _("handed in"), lineterm="")
        edits[name] = "\n".join(diff)
    return edits


def whole(text: str) -> Markup:
    """A learner's own words, which the page never cuts short."""
    return escape("\n".join(visible(line.expandtabs(4)) for line in text.splitlines()))
