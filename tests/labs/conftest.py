import shutil
import sys
from dataclasses import replace

import pytest

from fumehood.labs.course import folder
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.grading import grade
from fumehood.profiles.selection import select_backend


@pytest.fixture
def lab(tmp_path):
    """Starts an exercise, in a folder whose name a shell would trip over."""

    def start(name, *, solution=False, **variant):
        place = tmp_path / "实验 it's" / ("solved" if solution else "started")
        place = place.with_name(place.name + "".join(variant.values()))
        folder.start(replace(find(str(name)), **variant), place, solution=solution)
        return place

    return start


@pytest.fixture
def graded(backend):
    """As a class is marked, unless a test asks for the tables and predictions."""

    def outcome(place, backend=backend, *, explains=False):
        with grade(place, backend, explains=explains) as result:
            return result.outcome

    return outcome


@pytest.fixture
def landlock(tmp_path):
    """A PATH without bubblewrap, on a machine where `auto` then takes Landlock."""
    if sys.platform != "linux" or select_backend("landlock", ()).why_unusable():
        pytest.skip("needs Landlock")
    (tmp_path / "bin").mkdir()
    for name in ("sh", "bash", "rm"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    return str(tmp_path / "bin")
