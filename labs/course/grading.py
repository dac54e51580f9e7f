"""Checks a learner's folder. It reads the folder and changes nothing in it."""

import contextlib
import dataclasses
import hashlib
import json
import re
import sys
import tempfile
import unicodedata
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.audit.text import shorten
from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.executor.policy.schema_diff import Difference
from fumehood.labs.course import checkers
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.exercise import PREDICTIONS, Exercise
from fumehood.labs.course.folder import exercise_in, translation_notice, written_answers
from fumehood.labs.course.outcome import Check, Grade, Prediction
from fumehood.labs.course.reading import check_text, decode, parse_toml, read_file
from fumehood.language import _, current
from fumehood.profiles.scratch import remove_tree
from fumehood.profiles.selection import select_backend

_NO_GUESS = re.compile(
    r"|([a-z])\1*|todo|tb[acd]|na|idk|i?(dont|donot)know|dunno|noidea|notsure|unsure|unknown"
    r"|skip|guess|test|abcd?|asdf?|我?不(知道|清楚|确定|会|懂)|未知|待定|待填|随便|略"
)


class Graded(NamedTuple):
    """A checked folder, with all that its hand-in page shows."""

    exercise: Exercise
    outcome: Grade
    files: dict[str, bytes]
    diffs: dict[str, list[Difference]]
    # This run's audit log. It may not exist, and is gone when the `with` ends.
    log: Path
    # Rewrites the throwaway folders' paths in a text as the learner knows them.
    localise: Callable[[str], str]


@contextlib.contextmanager
def grade(
    folder: Path, backend: str, expected: Exercise | None = None, *, explains: bool = True
) -> Iterator[Graded]:
    exercise = exercise_in(folder, expected)
    outcome = Grade(exercise.name, select_backend(backend, [str(folder.resolve())]).enforcement)
    outcome.notes += _notes(exercise, folder, outcome)
    with contextlib.ExitStack() as cleanup:
        root = Path(tempfile.mkdtemp(prefix="fumehood-lab-")).resolve()
        cleanup.callback(remove_tree, str(root))
        bench = Bench(exercise, root, outcome, fingerprint(exercise, folder), explains=explains)
        with bench, _failing(outcome, _("your files work")):
            for name in exercise.editable:
                bench.files[name] = read_file(folder, name)
                check_text(name, bench.files[name])
            checkers.check(exercise, bench)
        if not outcome.checks:
            raise checkers.CheckerError(_("the checker judged nothing, so any work would pass"))
        # The questions are shown in this run's language, which need not be the folder's.
        shown = dataclasses.replace(exercise, language=current())
        if questions := shown.predictions():
            _check_predictions(questions, folder, bench, outcome)
        localise = _localiser(root)
        outcome.checks = [
            dataclasses.replace(check, observed=localise(check.observed))
            for check in outcome.checks
        ]
        yield Graded(exercise, outcome, bench.files, bench.diffs, bench.log, localise)


def fingerprint(exercise: Exercise, folder: Path) -> str:
    """A hash of the learner's files that ignores spacing, comments and the learner's variation."""
    digest = hashlib.sha256()
    for name in exercise.editable:
        with contextlib.suppress(ConfigurationError):
            text = exercise.variation.undone().apply(decode(name, read_file(folder, name)))
            lines = (line for line in text.splitlines() if not line.lstrip().startswith("#"))
            digest.update(" ".join(" ".join(lines).split()).encode() + b"\0")
    return digest.hexdigest()


def _notes(exercise: Exercise, folder: Path, outcome: Grade) -> Iterator[str]:
    if outcome.enforcement.level != "kernel":
        yield _(
            "This backend is directory-only: there is no sandbox, so the network and files outside "
            "the workspace are not blocked, and the exercise's code ran with your own rights."
        )
    if sys.platform == "win32" and any(name.endswith(".py") for name in exercise.editable):
        yield _(
            "Your code could not be tried on Linux, where it may be marked. There, capitals in "
            "file names matter, a shell reads quotes in another way, and a tool can use no files "
            "outside the workspace."
        )
    yield from _ignored_edits(exercise, folder)
    if exercise.questions() and not written_answers(exercise, folder):
        yield _("Your answers in answers.md are blank. No check depends on them.")


@contextlib.contextmanager
def _failing(outcome: Grade, title: str) -> Iterator[None]:
    """A file that cannot be used is the learner's to mend, like any other failed check."""
    try:
        yield
    except checkers.CheckerError:
        raise
    except ConfigurationError as error:
        outcome.checks.append(Check("task", title, "failed", shorten(str(error), 1000)))


def _check_predictions(
    questions: dict[str, str], folder: Path, bench: Bench, outcome: Grade
) -> None:
    title = _("every prediction is made")
    with _failing(outcome, title):
        given = parse_toml(PREDICTIONS, read_file(folder, PREDICTIONS))
        for name in given:
            if name not in questions:
                unknown = _("no question is named {name!r}", name=name)
                raise ConfigurationError(f"{PREDICTIONS}: {unknown}; {suggestion(name, questions)}")
        outcome.predictions = [
            Prediction(name, question, _as_text(given.get(name, "")), bench.observed.get(name))
            for name, question in questions.items()
        ]
        blank = ", ".join(each.name for each in outcome.predictions if not is_guess(each.predicted))
        observed = _("blank in predictions.toml: {names}", names=blank) if blank else ""
        advice = _("Write your best guess. A wrong one costs nothing.")
        bench.task(title, not blank, observed, advice)


def is_guess(text: str) -> bool:
    """A wrong guess counts. Punctuation does not, nor does a word that stands for no answer."""
    letters = re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", text).casefold())
    return not _NO_GUESS.fullmatch(letters)


def _as_text(value: Any) -> str:
    return value.strip() if isinstance(value, str) else json.dumps(value, default=str)


def _ignored_edits(exercise: Exercise, folder: Path) -> Iterator[str]:
    """Files in the workspace are left out, since the handouts' own commands change them."""

    def words(name: str) -> list[str] | None:
        with contextlib.suppress(ConfigurationError):
            return decode(name, read_file(folder, name)).split()
        return None

    if words("handout.md") != (exercise.handout + translation_notice(exercise)).split():
        return  # The folder is from another release, whose other files may differ too.
    for name, shipped in exercise.files("starter").items():
        if "/" not in name and name not in (*exercise.editable, PREDICTIONS):
            with contextlib.suppress(ConfigurationError):
                if words(name) not in (None, decode(name, shipped).split()):
                    yield _(
                        "You changed {file}, but the check uses it as it was handed out. "
                        "It reads your {own}.",
                        file=name,
                        own=", ".join(exercise.editable),
                    )


def _localiser(root: Path) -> Callable[[str], str]:
    # An exception's text may have its backslashes doubled.
    parts = [re.escape(part.rstrip("/\\")) for part in root.parts]
    room = re.compile(r"[/\\]+".join([*parts, r"room-\d+"]) + r"[/\\]*")
    return lambda text: room.sub("", text)
