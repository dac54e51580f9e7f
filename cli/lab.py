"""The subcommands for the exercises."""

import argparse
import os
import shlex
from dataclasses import asdict, replace
from pathlib import Path

from fumehood.audit.text import json_line, visible
from fumehood.cli.display import padded, painted, translation_notice
from fumehood.cli.lab_results import print_outcome
from fumehood.executor import ConfigurationError
from fumehood.labs.course import folder, templates
from fumehood.labs.course.catalogue import EXERCISES, find, register
from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.grading import grade
from fumehood.language import _, current, speaking


def list_exercises(options: argparse.Namespace) -> int:
    for each in (replace(each, language=current()) for each in EXERCISES):
        if options.json:
            about = {"number": each.number, "title": each.title, "minutes": each.minutes}
            print(json_line({"name": each.name, **about}))
        else:
            minutes = padded(_("{count} min", count=each.minutes), 7)
            print(f"{each.number:>2} {each.name:<18} {minutes} {each.title}")
    if not options.json:
        print("\n" + _("To begin: {command}", command="fumehood lab start first-calls lab1"))
    return 0


def start(options: argparse.Namespace) -> int:
    exercise = _chosen(options)
    folder.start(exercise, Path(options.folder), solution=options.solution)
    register(exercise)
    translation_notice()
    heading = _("{title} (about {count} minutes)", title=exercise.heading, count=exercise.minutes)
    print(visible(heading))
    print(_("Go to its folder, read handout.md, and run the handout's commands there:"))
    print(f"  cd {_quoted(options.folder)}")
    return 0


def new(options: argparse.Namespace) -> int:
    templates.new_exercise(Path(options.folder))
    print(_("Your exercise is ready to change; begin with check.py. To try it as a learner:"))
    print(f"  fumehood lab start {_quoted(os.path.abspath(options.folder))} trial")
    return 0


def notebook(options: argparse.Namespace) -> int:
    templates.copy_notebook(Path(options.file))
    file = visible(options.file)
    print(_("wrote {file}; open it with Jupyter, in the Python that has fumehood", file=file))
    return 0


def worksheet(options: argparse.Namespace) -> int:
    from fumehood.labs.course.worksheet import worksheet_page

    page = worksheet_page(_chosen(options))
    if options.output is None:
        print(page)
    else:
        html_file(options.output).write_text(page, "utf-8")
        print(_("wrote {file}; print it from a browser", file=visible(options.output)))
    return 0


def check(options: argparse.Namespace) -> int:
    place, exercise = _folder_and_exercise(options)
    with (
        speaking(options.lang or exercise.language),
        grade(place, options.backend, exercise) as graded,
    ):
        outcome = graded.outcome
        if options.json:
            print(json_line({"passed": outcome.passed, **asdict(outcome)}))
        else:
            print(painted(visible(replace(exercise, language=current()).heading), "bold"))
            print_outcome(outcome)
    return 0 if outcome.passed else 1


def report(options: argparse.Namespace) -> int:
    from fumehood.labs.course.hand_in import write_report

    place, exercise = _folder_and_exercise(options)
    with speaking(options.lang or exercise.language):
        page = html_file(options.output) if options.output else place / "report.html"
        outcome, log = write_report(place, exercise, page, options.backend)
        print(outcome.summary())
        print(visible(_("wrote {file}", file=page)))
        if log:
            print(visible(_("wrote its log, {file}", file=log)))
    return 0


def _chosen(options: argparse.Namespace) -> Exercise:
    if options.learner is not None and not options.learner.strip():
        raise ConfigurationError(_("--learner needs a name"))
    return folder.for_learner(find(options.name), current(), options.learner or "")


def _folder_and_exercise(options: argparse.Namespace) -> tuple[Path, Exercise]:
    place = Path(options.folder)
    return place, folder.exercise_in(place, find(options.exercise) if options.exercise else None)


def html_file(name: str, option: str = "--output") -> Path:
    page = Path(name)
    if page.suffix.lower() not in (".html", ".htm") or not page.parent.is_dir():
        raise output_error(name, ".html", option)
    return page


def output_error(file: str, suffix: str, option: str) -> ConfigurationError:
    return ConfigurationError(
        _(
            "{option}: {file} must end in {suffix}, in a folder that exists",
            option=option,
            file=file,
            suffix=suffix,
        )
    )


def _quoted(path: str) -> str:
    return visible(f'"{path}"' if os.name == "nt" else shlex.quote(path))
