"""Marking accepts work that is right in another way, and says what is wrong with the rest."""

import runpy
from collections import Counter
from pathlib import Path

import pytest

from fumehood.labs.course.catalogue import EXERCISES
from support import write

pytestmark = pytest.mark.thorough

WORK = runpy.run_path(str(Path(__file__).with_name("other_solutions.py")))["WORK"]
# Their verdicts rest on a kernel. Without one they are inferred, and must come out the same.
NEED_KERNEL = (7, 9, 12, 15, 18)


def test_every_exercise_has_several_of_each_kind():
    counts = Counter((number, said is None) for number, said, *_edits in WORK)
    for each in EXERCISES[:18]:  # The later ones have test files of their own.
        assert counts[each.number, True] >= 2
        assert counts[each.number, False] >= 3


@pytest.mark.parametrize("work", WORK, ids=lambda work: f"{work[0]}-{work[1] or 'right'}")
def test_verdict(lab, graded, backend, work):
    number, said, *edits = work
    place = lab(number, solution=True)
    for file, old, new in zip(*[iter(edits)] * 3, strict=True):
        text = (place / file).read_text("utf-8")
        assert old in text
        write(place / file, text.replace(old, new) if old else new)
    for each in (backend, *["directory"] * (number in NEED_KERNEL)):
        checks = graded(place, each).checks
        failed = [f"{c.title}: {c.observed}" for c in checks if c.state == "failed"]
        assert any(said in text for text in failed) if said else not failed, (each, checks)
