"""Runs an exercise's own code: `check(bench)` and, if it has one, `furnish(folder, own)`."""

import contextlib
import functools
import importlib
import importlib.util
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.catalogue import CHECKER
from fumehood.labs.course.exercise import Exercise
from fumehood.profiles.job import SandboxError


class CheckerError(ConfigurationError):
    """A fault in a teacher's checker, which must not count against the learner."""


def check(exercise: Exercise, bench: object) -> None:
    with _module_of(exercise) as module:
        module.check(bench)


def furnish(exercise: Exercise, folder: Path) -> None:
    """Adds the files that are made by code, such as a database."""
    with _module_of(exercise) as module:
        if hasattr(module, "furnish"):
            module.furnish(folder, exercise.variation.apply)


@contextlib.contextmanager
def _module_of(exercise: Exercise) -> Iterator[ModuleType]:
    if exercise.number:
        yield importlib.import_module(f"fumehood.labs.exercises.{exercise.name.replace('-', '_')}")
        return
    file = exercise.material / CHECKER
    try:
        yield _imported(file)
    except (ConfigurationError, SandboxError):
        raise
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [f":{frame.lineno}" for frame in frames if frame.filename == str(file)]
        place = f"{file}{lines[-1]}" if lines else file
        raise CheckerError(f"{place}: {type(error).__name__}: {error}") from None


@functools.cache
def _imported(file: Path) -> ModuleType:
    specification = importlib.util.spec_from_file_location("fumehood_lab_checker", file)
    assert specification
    assert specification.loader
    module = sys.modules[specification.name] = importlib.util.module_from_spec(specification)
    specification.loader.exec_module(module)
    return module
