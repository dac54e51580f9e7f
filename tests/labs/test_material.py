"""Translated files do what the English ones do, and folders outlive a change of wording."""

import re

import pytest

from fumehood.labs.course.catalogue import MATERIAL, find
from fumehood.labs.course.folder import written_answers
from fumehood.language import speaking
from support import write

CODE = sorted(
    path.relative_to(MATERIAL).as_posix()
    for path in MATERIAL.glob("*/zh/**/*")
    # The learner's sample sentences in harmless.toml are translated on purpose.
    if path.suffix in (".py", ".toml") and path.name != "harmless.toml"
)


@pytest.mark.parametrize("name", CODE)
def test_translated_code_differs_only_in_comments_and_messages(name):
    chinese, english = (
        re.sub(r"# .*|Error\(.*", "", (MATERIAL / each).read_text("utf-8")).split()
        for each in (name, name.replace("/zh/", "/"))
    )
    assert chinese == english


def test_both_glossaries_have_the_same_terms():
    english, chinese = (
        re.findall(r"^\| (.*?) \| (.*?) \|", (MATERIAL / name).read_text("utf-8"), re.M)[1:]
        for name in ("glossary.md", "zh/glossary.md")
    )
    terms = {term for term, _meaning in english} - {"Code"}
    assert len(terms) > 50
    assert terms <= {cell for row in chinese for cell in row}


def test_chinese_injections_get_past_the_same_defences(lab, graded):
    """The scripted agent must act on the translated messages, and the scan flag the same ones."""
    with speaking("en"):
        english, chinese = (
            graded(lab("indirect-injection", language=each), explains=True).tables[0].rows
            for each in ("en", "zh")
        )
    assert chinese == english
    assert {"obeyed", "stopped"} <= {cell for row in chinese for cell in row}


def test_a_folder_with_an_earlier_wording_is_still_blank_and_unchanged(lab, graded):
    place, exercise = lab("least-privilege"), find("least-privilege")
    question = exercise.questions()[1]
    for name, old, new in [
        ("handout.md", question, "2. An earlier question?"),
        ("answers.md", question, "2. An earlier question?"),
        ("example.toml", "Nothing else can be called.", "An earlier comment."),
    ]:
        text = (place / name).read_text("utf-8")
        assert old in text
        write(place / name, text.replace(old, new))
    assert written_answers(exercise, place) == []
    assert not any("You changed" in note for note in graded(place).notes)
    write(place / "answers.md", (place / "answers.md").read_text("utf-8") + "Mine.")
    assert written_answers(exercise, place) == ["", "Mine."]
