"""An exercise on paper: its handout, with room for the predictions and the answers."""

from pathlib import Path

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from fumehood.labs.course.exercise import Exercise
from fumehood.labs.course.folder import translation_notice
from fumehood.language import _


def worksheet_page(exercise: Exercise) -> str:
    # Markup in a handout, such as the script tag of an attack, stays text.
    markdown = MarkdownIt("commonmark", {"html": False}).enable("table")
    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["markdown"] = lambda text: Markup(markdown.render(text))
    handout = exercise.handout.partition("\n")[2]
    questions = exercise.questions()
    if questions:
        handout = handout.rpartition("\n## ")[0]
    template = Path(__file__).with_name("worksheet.html").read_text("utf-8")
    notice = translation_notice(exercise)
    return environment.from_string(template).render(
        exercise=exercise, handout=handout, questions=questions, notice=notice, _=_
    )
