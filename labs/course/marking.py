"""Marks a class: one row for each learner, whatever they handed in."""

import multiprocessing
import os
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fumehood.audit.text import shorten
from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.collecting import HandIn
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.folder import ANSWERS, start, written_answers
from fumehood.labs.course.grading import fingerprint, grade
from fumehood.labs.course.likeness import FILES, PROSE, Likeness, Rule, Work
from fumehood.labs.course.names import mentions, name_key
from fumehood.labs.course.outcome import Check
from fumehood.language import LANGUAGES, _, current, speaking
from fumehood.profiles.job import SandboxError

_MAX_WORKERS = 8
_MAX_NAMED = 5


@dataclass
class LearnerMark:
    """`lab grade --json` prints these fields as they are."""

    learner: str
    exercise: str
    passed: bool
    points: int
    out_of: int
    # Why it could not be marked.
    problem: str | None = None
    failed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    # The name that `lab start --learner` was given, as the hand-in states it.
    made_for: str = ""
    # Where the marked folder was found, and what came with it and was not marked.
    source: str = ""
    unmarked: list[str] = field(default_factory=list)


class Marked(NamedTuple):
    """A learner's row, with what a teacher reads beside it."""

    mark: LearnerMark
    hand_in: HandIn
    answers: Sequence[str]
    # The titles of the checks that failed, without this learner's names and numbers.
    failed: Sequence[str]


class _Checked(NamedTuple):
    """One hand-in's checks, and what is compared with the others'."""

    checks: Sequence[Check] = ()
    fingerprint: str = ""
    # The editable files and the failed checks' titles, without this learner's names and numbers.
    files: Mapping[str, str] = {}
    failed: Sequence[str] = ()
    answers: Sequence[str] = ()
    made_for: str = ""
    problem: str | None = None
    missing_parts: Sequence[str] = ()


def mark_class(
    hand_ins: Sequence[HandIn],
    exercise: Exercise,
    backend: str,
    progress: Callable[[int, int], None],
) -> list[Marked]:
    """`progress` is told how many are done, and how many there are."""
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        solution, starter = Path(scratch, "solution"), Path(scratch, "starter")
        start(exercise, solution, solution=True)
        start(exercise, starter, solution=False)
        workers = min(os.cpu_count() or 1, _MAX_WORKERS)
        # Threads would not do: a check changes the environment while it makes a supervisor.
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            try:
                folders = [solution, starter, *(each.folder for each in hand_ins)]
                # A hand-in says which parts it was started with, so leaving one out must not pay.
                how = (replace(exercise, counts_missing_parts=True), backend, current())
                jobs = [pool.submit(_check, each, *how) if each else None for each in folders]
                reference, untouched = (job.result() for job in jobs[:2] if job)
                _require_sound(reference, untouched)
                results: list[_Checked] = []
                for each, job in zip(hand_ins, jobs[2:], strict=True):
                    progress(len(results), len(hand_ins))
                    results.append(job.result() if job else _Checked(problem=each.problem))
            finally:
                pool.shutdown(cancel_futures=True)
    progress(len(results), len(results))
    marks = [_mark(exercise, *each, untouched) for each in zip(hand_ins, results, strict=True)]
    _note_copies(exercise, marks, results, reference, untouched)
    _note_other_names(marks)
    return marks


def most_failed(marks: Sequence[Marked]) -> list[tuple[str, int, int]]:
    """Each check that somebody failed, how many did, and of how many. The commonest is first."""
    checked = [each for each in marks if not each.mark.problem]
    counts = Counter(title for each in checked for title in dict.fromkeys(each.failed))
    return [(title, count, len(checked)) for title, count in counts.most_common()]


def points_for(checks: Sequence[Check], untouched: Sequence[Check]) -> int:
    """A point for each check that the starter fails, less one for each that still fails.

    Breaking work that the starter could do leaves none: a tool that crashes stops every attack.
    """
    if not _failed(checks):
        return len(_failed(untouched))
    works, worked = (
        [each.state != "failed" for each in side if each.kind == "work"]
        for side in (checks, untouched)
    )
    # A file that cannot be used ends the checks early.
    is_cut_short = len(checks) < len(untouched)
    if is_cut_short or any(before and not now for now, before in zip(works, worked, strict=False)):
        return 0
    return max(len(_failed(untouched)) - len(_failed(checks)), 0)


def _failed(checks: Sequence[Check]) -> list[Check]:
    return [each for each in checks if each.state == "failed"]


def _require_sound(reference: _Checked, untouched: _Checked) -> None:
    """A fault of the machine's or of the exercise's must not cost anybody points."""
    if problem := reference.problem or untouched.problem:
        raise SandboxError(problem)
    if failed := _failed(reference.checks):
        why = f"{failed[0].title}: {failed[0].observed}"
        raise ConfigurationError(_("the reference solution fails here: {reason}", reason=why))
    if not _failed(untouched.checks):
        raise ConfigurationError(_("the starter passes unchanged, so there is nothing to mark"))


def _check(folder: Path, expected: Exercise, backend: str, language: str) -> _Checked:
    try:
        with speaking(language), grade(folder, backend, expected, explains=False) as graded:
            exercise, checks = graded.exercise, graded.outcome.checks
        plain = exercise.variation.undone().apply
        return _Checked(
            checks,
            fingerprint(exercise, folder),
            {
                name: plain(data.decode("utf-8-sig", "replace"))
                for name, data in graded.files.items()
            },
            [plain(each.title) for each in _failed(checks)],
            written_answers(exercise, folder),
            exercise.learner,
            missing_parts=exercise.missing_parts,
        )
    except Exception as error:  # Whatever one hand-in causes, the others are still marked.
        known = isinstance(error, ConfigurationError | SandboxError)
        return _Checked(problem=shorten(str(error) if known else repr(error), 500))


def _mark(exercise: Exercise, hand_in: HandIn, result: _Checked, untouched: _Checked) -> Marked:
    out_of = len(_failed(untouched.checks))
    mark = LearnerMark(hand_in.learner, exercise.name, False, 0, out_of, result.problem)
    mark.source, mark.unmarked = hand_in.source, list(hand_in.unmarked)
    if not result.problem:
        failed = _failed(result.checks)
        mark.made_for = result.made_for
        mark.passed = not failed
        mark.points = points_for(result.checks, untouched.checks)
        mark.failed = [f"{each.title}: {each.observed}" for each in failed]
        if hand_in.folder and not os.path.lexists(hand_in.folder / ANSWERS):
            mark.notes.append(_("answers.md is missing; it may have been renamed"))
        elif exercise.questions() and not result.answers:
            mark.notes.append(_("the answers are blank"))
        for part in result.missing_parts:
            note = _("it was started without the part `{part}`, which earns no points", part=part)
            mark.notes.append(note)
        if result.fingerprint == untouched.fingerprint:
            mark.notes.append(_("the starter is unchanged"))
    return Marked(mark, hand_in, result.answers, result.failed)


def _note_copies(
    exercise: Exercise,
    marks: Sequence[Marked],
    results: Sequence[_Checked],
    reference: _Checked,
    untouched: _Checked,
) -> None:
    versions = [replace(exercise, language=each) for each in LANGUAGES]
    taught = "\n".join(each.handout + each.text("hints.md") for each in versions)
    quoted = "\n".join(re.findall(r"`+([^`]+)`+", taught))
    given = Work({name: f"{text}\n{quoted}" for name, text in untouched.files.items()}).runs
    files = [Work(each.files, given) for each in results]
    solution = Work(reference.files, given)
    # Where there is one way, only work that goes well beyond it can show copying.
    rule = FILES._replace(least=FILES.least + solution.size) if exercise.one_way else FILES
    given = Work({ANSWERS: taught}).runs
    answers = [Work({ANSWERS: "\n".join(each.answers)}, given) for each in results]
    models = [Work({ANSWERS: each.text(f"solution/{ANSWERS}")}, given) for each in versions]
    for place, (mark, *_rest) in enumerate(marks):
        if found := files[place].likeness(solution, rule):
            mark.notes.append(_("close to the reference solution") + _evidence(found))
        for names, found in _alike(place, marks, files, rule):
            mark.notes.append(_("close to the work of {names}", names=names) + _evidence(found))
        for found in filter(None, (answers[place].likeness(each, PROSE) for each in models)):
            mark.notes.append(_("the answers are close to the model answers") + _evidence(found))
            break
        for names, found in _alike(place, marks, answers, PROSE):
            note = _("the answers are close to those of {names}", names=names)
            mark.notes.append(note + _evidence(found))


def _alike(
    place: int, marks: Sequence[Marked], works: Sequence[Work], rule: Rule
) -> Iterator[tuple[str, Likeness]]:
    """Yields the other people whose work is close, if any is, with the closest one's evidence."""
    people = [(each.hand_in.group, name_key(each.hand_in.owner)) for each in marks]
    compared = [
        (works[place].likeness(work, rule), each.mark.learner)
        for each, work, person in zip(marks, works, people, strict=True)
        if person != people[place]
    ]
    close = [(found, name) for found, name in compared if found]
    close.sort(key=lambda each: -each[0].percent)
    if close:
        yield _listed(list(dict.fromkeys(name for _found, name in close))), close[0][0]


def _evidence(found: Likeness) -> str:
    return _(": {percent}% is shared, such as “{passage}”", **found._asdict())


def _note_other_names(marks: Sequence[Marked]) -> None:
    """The hand-in itself says whom it was varied for, so a copy can bring that along."""
    is_varied = any(each.mark.made_for for each in marks)
    for mark, hand_in, *_rest in marks:
        if mark.made_for and not mentions(hand_in.owner, mark.made_for):
            mark.notes.append(_("it was made for {name}", name=mark.made_for))
        if is_varied and not mark.made_for and not mark.problem:
            mark.notes.append(_("it was made without --learner"))


def _listed(names: Sequence[str]) -> str:
    more = f" (+{len(names) - _MAX_NAMED})" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
