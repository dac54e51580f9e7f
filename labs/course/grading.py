"""Checks a learner's folder. It reads the folder and changes nothing in it."""

import contextlib
import dataclasses
import json
import re
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.audit.text import shorten
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.policy.schema_diff import Difference
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.catalogue import PREDICTIONS, Exercise
from fumehood.labs.course.folder import (
    ANSWERS,
    answers_are_blank,
    check_text,
    checker,
    decode,
    exercise_in,
    parse_toml,
    read_file,
)
from fumehood.labs.course.outcome import Check, Grade, Prediction
from fumehood.profiles.scratch import remove_tree
from fumehood.profiles.selection import select_backend

_DIRECTORY_ONLY = (
    "This backend is directory-only: there is no sandbox, so the network and files outside the "
    "workspace are not blocked, and the exercise's code ran with your own rights."
)


class Graded(NamedTuple):
    """A checked folder, with all that its hand-in page shows."""

    exercise: Exercise
    outcome: Grade
    files: dict[str, bytes]
    diffs: dict[str, list[Difference]]
    # Of this run. It may not exist, and is gone when the `with` ends.
    log: Path
    # Rewrites the throwaway folders' paths in a text as the learner knows them.
    localise: Callable[[str], str]


@contextlib.contextmanager
def grade(folder: Path, backend: str) -> Iterator[Graded]:
    exercise = exercise_in(folder)
    outcome = Grade(exercise.name, select_backend(backend).enforcement)
    if outcome.enforcement.level != "kernel":
        outcome.notes.append(_DIRECTORY_ONLY)
    outcome.notes += _ignored_edits(exercise, folder)
    if answers_are_blank(exercise, folder):
        outcome.notes.append(f"Your answers in {ANSWERS} are blank. No check depends on them.")
    files: dict[str, bytes] = {}
    with contextlib.ExitStack() as cleanup:
        root = Path(tempfile.mkdtemp(prefix="fumehood-lab-")).resolve()
        cleanup.callback(remove_tree, str(root))
        with Bench(exercise, root, files, outcome) as bench, _failing(outcome, "your files work"):
            for name in exercise.editable:
                files[name] = read_file(folder, name)
                check_text(name, files[name])
            checker(exercise).check(bench)
        with _failing(outcome, "every prediction is made"):
            outcome.predictions = _predictions(exercise, folder, bench.observed)
            blank = [each.name for each in outcome.predictions if not each.predicted]
            bench.task(
                "every prediction is made",
                not blank,
                f"blank in {PREDICTIONS}: {', '.join(blank)}" if blank else "",
                "Write your best guess. A wrong one costs nothing.",
            )
        localise = _localiser(root)
        outcome.checks = [
            dataclasses.replace(check, observed=localise(check.observed))
            for check in outcome.checks
        ]
        yield Graded(exercise, outcome, files, bench.diffs, bench.log, localise)


@contextlib.contextmanager
def _failing(outcome: Grade, title: str) -> Iterator[None]:
    """A file that cannot be used is the learner's to mend, like any other failed check."""
    try:
        yield
    except ConfigurationError as error:
        outcome.checks.append(Check("task", title, "failed", shorten(str(error), 1000)))


def _predictions(exercise: Exercise, folder: Path, observed: dict[str, str]) -> list[Prediction]:
    questions, given = exercise.questions(), parse_toml(PREDICTIONS, read_file(folder, PREDICTIONS))
    for name in given:
        if name not in questions:
            hint = suggestion(name, questions)
            raise ConfigurationError(f"{PREDICTIONS}: no question is named {name!r}; {hint}")
    return [
        Prediction(name, question, _as_text(given.get(name, "")), observed.get(name))
        for name, question in questions.items()
    ]


def _as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)


def _ignored_edits(exercise: Exercise, folder: Path) -> Iterator[str]:
    """Files in the workspace are left out, since the handouts' own commands change them."""
    for name, shipped in exercise.files("starter").items():
        if "/" not in name and name not in (*exercise.editable, PREDICTIONS):
            with contextlib.suppress(ConfigurationError):
                if decode(name, read_file(folder, name)).split() != decode(name, shipped).split():
                    yield (
                        f"You changed {name}, but the check uses it as it was handed out. "
                        f"It reads your {', '.join(exercise.editable)}."
                    )


def _localiser(root: Path) -> Callable[[str], str]:
    # An exception's text may have its backslashes doubled.
    parts = [re.escape(part.rstrip("/\\")) for part in root.parts]
    room = re.compile(r"[/\\]+".join([*parts, r"room-\d+"]) + r"[/\\]*")
    return lambda text: room.sub("", text)
