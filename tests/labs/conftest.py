import pytest

from fumehood.labs.course import folder
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.grading import grade


@pytest.fixture
def lab(tmp_path):
    """Starts an exercise, in a folder whose name a shell would trip over."""

    def start(name, *, solution=False):
        place = tmp_path / "实验 it's" / ("solved" if solution else "started")
        folder.start(find(str(name)), place, solution=solution)
        return place

    return start


@pytest.fixture
def graded(backend):
    def outcome(place, backend=backend):
        with grade(place, backend) as result:
            return result.outcome

    return outcome
