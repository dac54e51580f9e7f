"""A learner's folder: making one, and telling which exercise it holds."""

import contextlib
import json
import os
import re
import sys
from dataclasses import replace
from pathlib import Path

from fumehood.executor.errors import ConfigurationError
from fumehood.labs.course.catalogue import MATERIAL, built_in, named
from fumehood.labs.course.checkers import furnish
from fumehood.labs.course.exercise import Exercise, questions_in
from fumehood.labs.course.reading import decode, decode_any, parse_toml, read_file
from fumehood.language import LANGUAGES, MODEL_WRITTEN, _, speaking

MARKER = "lab.toml"
ANSWERS = "answers.md"
_LONGEST_NAME = 100


def write_files(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        with open(folder / name, "xb") as file:
            file.write(content)


def set_up(exercise: Exercise, folder: Path, changed: dict[str, bytes]) -> None:
    os.makedirs(folder / "ws", exist_ok=True)
    write_files(folder, exercise.files("starter") | changed)
    furnish(exercise, folder)


def require_new(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        message = _("{folder} exists and is not an empty folder; name a new one", folder=folder)
        raise ConfigurationError(message)


def start(exercise: Exercise, folder: Path, *, solution: bool) -> None:
    _require_utf8_names()
    require_new(folder)
    solved = exercise.files("solution") if solution else {}
    if solution and not solved:
        message = _("{folder} lacks {file}", folder=exercise.material, file="solution")
        raise ConfigurationError(message)
    marker = {
        "exercise": exercise.name,
        "lang": exercise.language,
        "learner": exercise.learner,
        "parts": list(exercise.parts),
    }
    texts = {
        MARKER: "".join(
            f"{key} = {json.dumps(value, ensure_ascii=False)}\n"
            for key, value in marker.items()
            if value
        ),
        "handout.md": exercise.handout + translation_notice(exercise),
        "hints.md": exercise.text("hints.md"),
        "glossary.md": replace(exercise, material=MATERIAL, learner="").text("glossary.md"),
        ANSWERS: blank_answers(exercise),
    }
    set_up(exercise, folder, {name: text.encode() for name, text in texts.items()} | solved)


def translation_notice(exercise: Exercise) -> str:
    """The notice that a model wrote the translation. A teacher's own exercise needs none."""
    if exercise.language == "en" or not exercise.number:
        return ""
    with speaking(exercise.language):
        return f"\n*{_(MODEL_WRITTEN)}*\n"


def blank_answers(exercise: Exercise) -> str:
    """The handout's last questions, with room under each."""
    with speaking(exercise.language):
        return f"# {_('Answers')}\n\n" + "".join(f"{each}\n\n\n" for each in exercise.questions())


def written_answers(exercise: Exercise, folder: Path) -> list[str]:
    """What was written under each question. The list is empty if nothing was."""
    try:
        text = decode_any(read_file(folder, ANSWERS))
    except ConfigurationError:
        return []
    text = re.sub(r"\A\s*# *(Answers|回答)\s", "", text.replace("\r\n", "\n"))
    asked = exercise.questions()
    with contextlib.suppress(ConfigurationError):  # An older release worded them differently.
        handed_out = questions_in(decode("handout.md", read_file(folder, "handout.md")))
        asked = [*handed_out, *asked[len(handed_out) :]][: len(asked)]
    answers = []
    for number, question in enumerate(asked, 1):
        # A learner may have kept the question, or only its number.
        whole = re.search(r"\s+".join(map(re.escape, question.split())), text)
        found = whole or re.search(rf"^[#*(（ ]{{0,4}}{number}[.、．)）:：](?!\d)", text, re.M)
        answers.append(text[: found.start()] if found else text)
        text = text[found.end() :] if found else ""
    answers.append(text)
    answers[:2] = ["".join(answers[:2])]  # What stands above the first question goes with it.
    return [each.strip() for each in answers] if re.search(r"[^\W_]", "".join(answers)) else []


def for_learner(exercise: Exercise, language: object, learner: object) -> Exercise:
    if not isinstance(language, str) or language not in LANGUAGES:
        raise ConfigurationError(f"{MARKER}: " + _("lang must be en or zh"))
    name = " ".join(learner.split()) if isinstance(learner, str) else None
    if name is None or not name.isprintable() or len(name) > _LONGEST_NAME:
        message = _("a learner's name must be plain text, of at most 100 characters")
        raise ConfigurationError(message)
    return replace(exercise, language=language, learner=name)


def exercise_in(folder: Path, expected: Exercise | None = None) -> Exercise:
    """The folder's exercise, language and learner. `expected` comes from the command line."""
    _require_utf8_names()
    if not os.path.lexists(folder / MARKER):
        message = _(
            "{folder} has no lab.toml; give a folder that `fumehood lab start` made", folder=folder
        )
        raise ConfigurationError(message)
    marker = parse_toml(MARKER, read_file(folder, MARKER))
    name = exercise_name(folder)
    if expected and name != expected.name:
        raise ConfigurationError(_("it is another exercise, {name}", name=name))
    exercise = _as_started(expected or named(name), folder, marker.get("parts", []))
    return for_learner(exercise, marker.get("lang", "en"), marker.get("learner", ""))


def _as_started(exercise: Exercise, folder: Path, started: object) -> Exercise:
    """Leaves out each part that the marker does not name and of which the folder has no file."""
    if not isinstance(started, list):
        raise ConfigurationError(f"{MARKER}: " + _("parts must be a list of names"))
    missing = tuple(
        part
        for part, names in exercise.parts.items()
        if part not in started and not any(os.path.lexists(folder / name) for name in names)
    )
    absent = [name for part in missing for name in exercise.parts[part]]
    editable = tuple(name for name in exercise.editable if name not in absent)
    return replace(exercise, editable=editable, missing_parts=missing)


def exercise_name(folder: Path) -> str:
    name = str(parse_toml(MARKER, read_file(folder, MARKER)).get("exercise", ""))
    known = built_in(name)
    return known.name if known else name[:_LONGEST_NAME]


def _require_utf8_names() -> None:
    if sys.getfilesystemencoding() != "utf-8":
        raise ConfigurationError(
            "the exercises use Chinese file names, and this locale is not UTF-8; set PYTHONUTF8=1"
        )
