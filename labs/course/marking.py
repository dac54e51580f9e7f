"""Marks a class: one row for each learner, whatever they handed in."""

import hashlib
import multiprocessing
import os
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from fumehood.audit.text import shorten
from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.catalogue import Exercise
from fumehood.labs.course.collecting import HandIn, collect
from fumehood.labs.course.folder import answers_are_blank, start
from fumehood.labs.course.grading import grade
from fumehood.labs.course.outcome import Check
from fumehood.profiles.job import SandboxError

_MAX_WORKERS = 8
_MAX_NAMED = 5


@dataclass
class Mark:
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


class _Checked(NamedTuple):
    checks: Sequence[Check] = ()
    # Of the learner's own files, apart from how they are spaced.
    digest: str = ""
    is_unanswered: bool = False
    problem: str | None = None


def mark_class(
    paths: Sequence[str], exercise: Exercise, backend: str, progress: Callable[[int, int], None]
) -> list[Mark]:
    """`progress` is told how many are done, and how many there are."""
    with tempfile.TemporaryDirectory(prefix="fumehood-class-") as scratch:
        hand_ins = collect(paths, exercise, Path(scratch))
        start(exercise, solution := Path(scratch, "solution"), solution=True)
        reference = _check(solution, backend)
        if reference.problem:  # The machine's fault, which must not cost anybody points.
            raise SandboxError(reference.problem)
        workers = min(os.cpu_count() or 1, _MAX_WORKERS)
        # Processes, since a check changes its process's environment while it makes a supervisor.
        with ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) as pool:
            try:
                jobs = [pool.submit(_check, f, backend) if f else None for _, f, _ in hand_ins]
                results: list[_Checked] = []
                for each, job in zip(hand_ins, jobs, strict=True):
                    progress(len(results), len(jobs))
                    results.append(job.result() if job else _Checked(problem=each.problem))
            finally:
                pool.shutdown(cancel_futures=True)
    progress(len(results), len(results))
    return _marks(exercise, hand_ins, results, reference)


def points_for(checks: Sequence[Check], out_of: int) -> int:
    """None unless the work succeeds, since a tool that only crashes stops every attack."""
    failed = [each for each in checks if each.state == "failed"]
    if any(each.kind == "work" for each in failed):
        return 0
    # A file that cannot be used ends the checks early.
    has_worked = any(each.kind == "work" for each in checks)
    return min(len(checks) - len(failed), out_of - 1) * has_worked if failed else out_of


def _check(folder: Path, backend: str) -> _Checked:
    try:
        with grade(folder, backend) as graded:
            texts = (
                b" ".join(content.removeprefix(b"\xef\xbb\xbf").split())
                for content in graded.files.values()
            )
            digest = hashlib.sha256(b"\0".join(texts)).hexdigest()
            return _Checked(
                graded.outcome.checks, digest, answers_are_blank(graded.exercise, folder)
            )
    except Exception as error:  # Whatever one hand-in causes, the others are still marked.
        known = isinstance(error, ConfigurationError | SandboxError)
        return _Checked(problem=shorten(str(error) if known else repr(error), 500))


def _marks(
    exercise: Exercise, hand_ins: Sequence[HandIn], results: Sequence[_Checked], reference: _Checked
) -> list[Mark]:
    alike: dict[str, list[int]] = defaultdict(list)
    for index, result in enumerate(results):
        alike[result.digest].append(index)
    marks, out_of = [], len(reference.checks)
    for index, (hand_in, result) in enumerate(zip(hand_ins, results, strict=True)):
        marks.append(mark := Mark(hand_in.learner, exercise.name, False, 0, out_of, result.problem))
        if result.problem:
            continue
        failed = [each for each in result.checks if each.state == "failed"]
        mark.passed, mark.points = not failed, points_for(result.checks, out_of)
        mark.failed = [f"{each.title}: {each.observed}" for each in failed]
        mark.notes += ["the answers are blank"] * result.is_unanswered
        mark.notes += ["identical to the reference solution"] * (result.digest == reference.digest)
        if others := [hand_ins[each].learner for each in alike[result.digest] if each != index]:
            more = f" and {len(others) - _MAX_NAMED} more" * (len(others) > _MAX_NAMED)
            mark.notes.append(f"identical to the work of {', '.join(others[:_MAX_NAMED])}{more}")
    return marks
