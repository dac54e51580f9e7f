"""Marks a class: one row for each learner, whatever they handed in."""

import multiprocessing
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from fumehood.audit.text import shorten
from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.collecting import collect
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.folder import ANSWERS, start, written_answers
from fumehood.labs.course.grading import fingerprint, grade
from fumehood.labs.course.outcome import Check
from fumehood.labs.course.variation import plain_name
from fumehood.language import _, current, speaking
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


class _Checked(NamedTuple):
    """One hand-in's checks, and what is compared with the others'."""

    checks: Sequence[Check] = ()
    files: str = ""
    answers: str = ""
    made_for: str = ""
    has_model_answers: bool = False
    problem: str | None = None


def mark_class(
    paths: Sequence[str], exercise: Exercise, backend: str, progress: Callable[[int, int], None]
) -> list[LearnerMark]:
    """`progress` is told how many are done, and how many there are."""
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        hand_ins = collect(paths, exercise, Path(scratch))
        solution, starter = Path(scratch, "solution"), Path(scratch, "starter")
        start(exercise, solution, solution=True)
        start(exercise, starter, solution=False)
        workers = min(os.cpu_count() or 1, _MAX_WORKERS)
        # Threads would not do: a check changes the environment while it makes a supervisor.
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            try:
                folders = [solution, starter, *(each.folder for each in hand_ins)]
                how = (exercise, backend, current())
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
    named = [(each.learner, result) for each, result in zip(hand_ins, results, strict=True)]
    return [_mark(exercise, name, result, named, reference, untouched) for name, result in named]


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
        answers = written_answers(exercise, folder)
        models = (
            replace(exercise, language=each).text(f"solution/{ANSWERS}") for each in ("en", "zh")
        )
        return _Checked(
            checks,
            fingerprint(exercise, folder),
            exercise.variation.undone().apply(" ".join(answers)),
            exercise.learner,
            bool(answers) and any(set(answers) <= set(each.split()) for each in models),
        )
    except Exception as error:  # Whatever one hand-in causes, the others are still marked.
        known = isinstance(error, ConfigurationError | SandboxError)
        return _Checked(problem=shorten(str(error) if known else repr(error), 500))


def _mark(
    exercise: Exercise,
    name: str,
    result: _Checked,
    everyone: Sequence[tuple[str, _Checked]],
    reference: _Checked,
    untouched: _Checked,
) -> LearnerMark:
    mark = LearnerMark(
        name, exercise.name, False, 0, len(_failed(untouched.checks)), result.problem
    )
    if not result.problem:
        failed = _failed(result.checks)
        mark.made_for = result.made_for
        mark.passed = not failed
        mark.points = points_for(result.checks, untouched.checks)
        mark.failed = [f"{each.title}: {each.observed}" for each in failed]
        others = [each for each in everyone if each[1] is not result and not each[1].problem]
        if exercise.questions() and not result.answers:
            mark.notes.append(_("the answers are blank"))
        mark.notes += _likenesses(result, others, reference, untouched)
        mark.notes += _doubts_about_name(name, result.made_for, others)
    return mark


def _likenesses(
    result: _Checked,
    others: Sequence[tuple[str, _Checked]],
    reference: _Checked,
    untouched: _Checked,
) -> Iterator[str]:
    if result.files == untouched.files:
        yield _("the starter is unchanged")
    elif names := _listed([name for name, each in others if each.files == result.files]):
        yield _("identical to the work of {names}", names=names)
    if result.files == reference.files:
        yield _("identical to the reference solution")
    if result.has_model_answers:
        yield _("the answers are the model answers")
    elif names := _listed([n for n, each in others if each.answers == result.answers != ""]):
        yield _("the answers are identical to those of {names}", names=names)


def _doubts_about_name(
    name: str, made_for: str, others: Sequence[tuple[str, _Checked]]
) -> Iterator[str]:
    """The hand-in itself says whom it was varied for, so a copy can bring that along."""
    if made_for and plain_name(made_for) not in plain_name(name):
        yield _("it was made for {name}", name=made_for)
    if not made_for and any(each.made_for for _name, each in others):
        yield _("it was made without --learner")


def _listed(names: Sequence[str]) -> str:
    more = f" (+{len(names) - _MAX_NAMED})" if len(names) > _MAX_NAMED else ""
    return ", ".join(names[:_MAX_NAMED]) + more
