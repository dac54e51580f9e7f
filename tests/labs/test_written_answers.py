"""Reading answers.md as older releases made it, and as people save it."""

import shutil

from fumehood.labs.course.catalogue import find
from fumehood.labs.course.collecting import collect
from fumehood.labs.course.folder import written_answers
from support import write


def test_a_reworded_question_is_not_taken_for_an_answer(lab, tmp_path):
    place, exercise = lab(1), find("1")
    write(place / "handout.md", "# Old\n\n## Explain\n\n1. Who does what?\n2. And why?\n")
    for second, expected in (("", []), ("A crash.", ["", "A crash."])):
        write(place / "answers.md", f"# Answers\n\n1. Who does what?\n\n2. And why?\n{second}")
        archive = shutil.make_archive(tmp_path / "wang", "zip", place)
        (found,) = collect([archive], [exercise], tmp_path)
        assert written_answers(exercise, found.folder) == expected


def test_answers_in_notepads_unicode_are_read(lab):
    place = lab(1)
    (place / "answers.md").write_bytes("1. 甲\r\n2. b".encode("utf-16"))
    assert written_answers(find("1"), place) == ["甲", "b"]
