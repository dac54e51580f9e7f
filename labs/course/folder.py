"""A learner's folder: making one, and reading one that may have come from anybody."""

import ast
import importlib
import io
import os
import re
import sys
import tomllib
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.catalogue import MATERIAL, Exercise, find
from fumehood.workspace.files import open_beneath

MARKER = "lab.toml"
ANSWERS = "answers.md"
LARGEST_FILE = 1 << 20


def checker(exercise: Exercise) -> ModuleType:
    """It has `check(bench)` and, if some files are made by code, `furnish(folder)`."""
    return importlib.import_module(f"fumehood.labs.exercises.{exercise.name.replace('-', '_')}")


def set_up(exercise: Exercise, folder: Path, changed: dict[str, bytes]) -> None:
    os.makedirs(folder / "ws", exist_ok=True)
    for name, content in (exercise.files("starter") | changed).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "xb") as file:
            file.write(content)
    if furnish := getattr(checker(exercise), "furnish", None):
        furnish(folder)


def start(exercise: Exercise, folder: Path, *, solution: bool) -> None:
    _require_utf8_names()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise ConfigurationError(f"{folder} exists and is not an empty folder; name a new one")
    files = {
        MARKER: f'exercise = "{exercise.name}"\n'.encode(),
        "handout.md": exercise.handout.encode(),
        "hints.md": (exercise.material / "hints.md").read_bytes(),
        ANSWERS: blank_answers(exercise).encode(),
    }
    set_up(exercise, folder, files | (exercise.files("solution") if solution else {}))


def copy_notebook(path: Path) -> None:
    try:
        with open(path, "xb") as file:
            file.write((MATERIAL / "walkthrough.ipynb").read_bytes())
    except FileExistsError:
        raise ConfigurationError(f"{path} exists; name a new file") from None


def blank_answers(exercise: Exercise) -> str:
    """The handout's last questions, with room under each."""
    asked = re.findall(r"^\d\. .*(?:\n   .*)*", exercise.handout.partition("## Explain")[2], re.M)
    return "# Answers\n\n" + "".join(f"{question}\n\n\n" for question in asked)


def answers_are_blank(exercise: Exercise, folder: Path) -> bool:
    """Whether nothing has been added to the questions. A file that is missing holds nothing."""
    try:
        written = read_file(folder, ANSWERS).decode("utf-8-sig", "replace")
    except ConfigurationError:
        return True
    return set(written.split()) <= set(blank_answers(exercise).split())


def _require_utf8_names() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        raise ConfigurationError(
            "the exercises use Chinese file names, and this locale is not UTF-8; set PYTHONUTF8=1"
        )


def exercise_in(folder: Path) -> Exercise:
    _require_utf8_names()
    if not os.path.lexists(folder / MARKER):
        raise ConfigurationError(
            f"{folder} has no {MARKER}; give a folder that `fumehood lab start` made"
        )
    return find(str(parse_toml(MARKER, read_file(folder, MARKER)).get("exercise", "")))


def read_file(folder: Path, name: str) -> bytes:
    """No link is followed, so a hand-in cannot point at one of the teacher's own files."""
    try:
        with open(open_beneath(str(folder), name, os.O_RDONLY), "rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except FileNotFoundError:
        raise ConfigurationError(
            f"{name} is missing; `fumehood lab start` in another folder gives a new one"
        ) from None
    except OSError as error:
        raise ConfigurationError(
            f"{name} must be a readable file and not a link: {error.strerror}"
        ) from None
    if len(content) > LARGEST_FILE:
        raise ConfigurationError(f"{name} is larger than 1 MiB")
    return content


def decode(name: str, content: bytes) -> str:
    try:
        return io.TextIOWrapper(io.BytesIO(content), "utf-8-sig").read()
    except UnicodeDecodeError:
        raise ConfigurationError(
            f"{name} is not UTF-8; save it as UTF-8, not as GBK, ANSI or UTF-16"
        ) from None


def check_text(name: str, content: bytes) -> None:
    """Python is parsed here and never run. A tool that cannot load would seem to stop attacks."""
    text = decode(name, content)
    if name.endswith(".py"):
        try:
            with warnings.catch_warnings(action="ignore"):
                ast.parse(text)
        except SyntaxError as error:
            raise ConfigurationError(f"{name}, line {error.lineno}: {error.msg}") from None
        except (ValueError, RecursionError, MemoryError) as error:
            raise ConfigurationError(f"{name} cannot be parsed: {error!r}") from None


def parse_toml(name: str, content: bytes) -> dict[str, Any]:
    text = decode(name, content)
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigurationError(
            f'{name}: {error}; write text between straight quotes, as in key = "text"'
        ) from None
