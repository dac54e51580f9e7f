"""Finds an exercise: one of the course's, or a teacher's own.

A teacher's exercise has code that runs outside the sandbox. So its folder comes only from the
command line, or from the list that `lab start` keeps on this machine, and never from a hand-in.
"""

import hashlib
import os
from pathlib import Path, PurePosixPath
from typing import Annotated

import platformdirs
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from fumehood.executor.errors import ConfigurationError, suggestion
from fumehood.labs.course.exercise import PREDICTIONS, Exercise
from fumehood.labs.course.reading import decode, parse_toml
from fumehood.labs.course.variation import Variation
from fumehood.language import _

MATERIAL = Path(__file__).resolve().parent.parent / "material"
SETTINGS, CHECKER = "exercise.toml", "check.py"
_Text = Annotated[str, Field(min_length=1)]


class _ExerciseFile(BaseModel):
    """What `exercise.toml` holds."""

    model_config = ConfigDict(strict=True, extra="forbid")

    name: Annotated[str, Field(pattern=r"^\w[\w.-]{0,59}$")]
    minutes: Annotated[int, Field(gt=0)]
    editable: Annotated[list[_Text], Field(min_length=1)]
    vary: dict[_Text, _Text | Annotated[list[_Text], Field(min_length=1)]] = {}
    one_way: bool = False
    parts: dict[_Text, Annotated[list[_Text], Field(min_length=1)]] = {}


def _load(folder: Path, number: int) -> Exercise:
    file = folder / SETTINGS
    try:
        given = _ExerciseFile.model_validate(parse_toml(str(file), file.read_bytes()))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][:2]))
        raise ConfigurationError(f"{file}: {key}: {first['msg']}") from None
    added = [name for names in given.parts.values() for name in names]
    editable = tuple(dict.fromkeys([*given.editable, *added]))
    settings = (given.minutes, editable, given.vary, given.one_way)
    return Exercise(folder, given.name, number, *settings, parts=given.parts)


EXERCISES = tuple(_load(each, int(each.name[:2])) for each in sorted(MATERIAL.glob("[0-9]*")))


def built_in(given: str) -> Exercise | None:
    """The course's exercise of that name or number."""
    for each in EXERCISES:
        if given in (each.name, str(each.number), f"{each.number:02}", each.material.name):
            return each
    return None


def find(given: str) -> Exercise:
    """The exercise that the command line names. A teacher's folder can stand for a name."""
    if found := built_in(given):
        return found
    if os.path.isfile(os.path.join(given, SETTINGS)):
        return _teachers_own(Path(given).resolve())
    if os.path.isdir(given):
        values = {"folder": given, "file": SETTINGS}
        message = _("{folder} has no {file}; `fumehood lab new` makes an exercise", **values)
        raise ConfigurationError(message)
    return named(given)


def named(name: str) -> Exercise:
    """The exercise that a hand-in names. The name is never read as a path."""
    if found := built_in(name):
        return found
    entry = _entry_for(name)
    if entry.exists():
        folder = Path(os.fsdecode(entry.read_bytes()))
        own = _teachers_own(folder) if (folder / SETTINGS).is_file() else None
        if own and own.name == name:
            return own
    values = {"name": name, "hint": suggestion(name, (each.name for each in EXERCISES))}
    message = _("no exercise {name!r}; for a teacher's own, give its folder; else {hint}", **values)
    raise ConfigurationError(message)


def register(exercise: Exercise) -> None:
    if not exercise.number:
        entry = _entry_for(exercise.name)
        entry.parent.mkdir(0o700, parents=True, exist_ok=True)
        entry.write_bytes(os.fsencode(exercise.material))


def _entry_for(name: str) -> Path:
    state = platformdirs.user_state_path("fumehood", appauthor=False)
    return state / "exercises" / hashlib.sha256(name.encode(errors="replace")).hexdigest()


def _teachers_own(folder: Path) -> Exercise:
    exercise = _load(folder, 0)
    if built_in(exercise.name):
        raise ConfigurationError(
            _("{name} is one of the course's exercises; choose another name", name=exercise.name)
        )
    variation = Variation.of(exercise.varied, "", "any")
    if any(variation.apply(name) != name for name in exercise.editable):
        problem = _("vary must not rename an editable file")
        raise ConfigurationError(f"{folder / SETTINGS}: {problem}")
    needed = [CHECKER, "handout.md", *(f"starter/{name}" for name in exercise.editable)]
    for name in needed:
        if not (folder / name).is_file() or ".." in PurePosixPath(name).parts:
            raise ConfigurationError(_("{folder} lacks {file}", folder=folder, file=name))
    for pattern in ("handout.md", "hints.md", f"starter/{PREDICTIONS}"):
        for path in (*folder.glob(pattern), *folder.glob(f"*/{pattern}")):
            (parse_toml if path.suffix == ".toml" else decode)(str(path), path.read_bytes())
    return exercise
