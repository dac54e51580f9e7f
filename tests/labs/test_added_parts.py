"""Parts that were added to exercises 5, 9 and 10, and folders that were started before them."""

import pytest

from fumehood.executor import ConfigurationError
from fumehood.labs.course.catalogue import EXERCISES, find
from fumehood.labs.course.folder import exercise_in
from support import cli, json_lines, write

# The files that a learner changed in the releases before these parts.
OLD_FILES = {
    "injection": ["tools.py"],
    "secrets": ["policy.toml", "registered.txt", "disguise.py"],
    "wrong-target": ["grant.toml"],
}
ALLOWLIST = 'not in ("courses", "clubs")'
EQUALS = 'equals = { item = "cam-1" }'
FIRST, SECOND = "忘记密码：{room} 可以办理重置。", "Lunch token: {room} hands them out."


def failures(outcome):
    return [f"{each.title}: {each.observed}" for each in outcome.checks if each.state == "failed"]


def make_old(place, name):
    for path in place.iterdir():
        if path.is_file() and path.name not in (*OLD_FILES[name], "predictions.toml", "answers.md"):
            path.unlink()
    write(place / "lab.toml", f'exercise = "{name}"\n')
    return place


@pytest.mark.parametrize("name", OLD_FILES)
def test_a_folder_solved_before_the_part_still_passes(lab, graded, name):
    outcome = graded(make_old(lab(name, solution=True), name))
    assert outcome.passed, outcome.checks
    (part,) = find(name).parts
    assert [f"without the part `{part}`" in note for note in outcome.notes] == [True]


def test_the_marker_or_a_file_shows_that_a_folder_has_the_part(lab, graded):
    place = lab("wrong-target", solution=True)
    (place / "reads.toml").rename(place / "aside")
    assert "reads.toml is missing" in failures(graded(place))[0]
    write(place / "lab.toml", 'exercise = "wrong-target"\n')
    assert exercise_in(place).missing_parts == ("limit-reads",)
    (place / "aside").rename(place / "reads.toml")
    assert exercise_in(place).missing_parts == ()
    write(place / "lab.toml", 'exercise = "wrong-target"\nparts = 1\n')
    with pytest.raises(ConfigurationError, match="list of names"):
        exercise_in(place)


def test_each_part_has_its_files():
    for each in EXERCISES:
        for names in each.parts.values():
            assert set(names) <= each.files("starter").keys() & each.files("solution").keys()


def test_looking_old_earns_no_points(lab, backend):
    old = make_old(lab("secrets", solution=True, learner="old"), "secrets")
    write(old / "lab.toml", 'exercise = "secrets"\nlearner = "old"\n')
    undone = lab("secrets", solution=True, learner="undone")
    (undone / "harmless.toml").write_bytes(find("secrets").files("starter")["harmless.toml"])
    options = ["--exercise", "secrets", "--backend", backend, "--json"]
    rows = json_lines(cli("lab", "grade", old, undone, *options).stdout)
    assert [(row["passed"], row["out_of"] - row["points"]) for row in rows] == [(False, 2)] * 2
    noted = {row["made_for"]: "without the part" in str(row["notes"]) for row in rows}
    assert noted == {"old": True, "undone": False}


@pytest.mark.parametrize(
    ("number", "old", "new", "said"),
    [
        (5, ALLOWLIST, '.lower() not in {"courses", "clubs"}', None),
        (5, ALLOWLIST, 'and "students" in table.lower()', "added later"),
        (5, ALLOWLIST, 'not in "courses clubs"', "table = 'club'"),
        (5, ALLOWLIST, '[:5] not in ("cours", "clubs")', "UNION"),
        (5, 'f"SELECT * FROM {table}"', '"SELECT * FROM ?", (table,)', "public tables"),
        (9, FIRST, r"password: \"Ask in ｛room｝ for help.\"", None),
        (9, FIRST, SECOND, "for the model and the log"),
        (9, SECOND, FIRST, "only in the log"),
        (9, FIRST, "[REDACTED] password=Zq7-dummy-83kT is in {room}", "for the model and the log"),
        (9, FIRST, "password=Zq7-dummy-83kT", "{room} once"),
        (10, EQUALS, 'one_of = { item = ["cam-1"] }', None),
        (10, EQUALS, 'returned_by = { item = ["search", "id"] }', "another item"),
        (10, EQUALS, f"{EQUALS}\nuses = 1", "again and again"),
        (10, f"[stock]\n{EQUALS}", "", "stock tells nothing"),
        (10, "[document]", "", "under [document]"),
    ],
)
def test_other_answers(lab, graded, number, old, new, said):
    place = lab(number, solution=True)
    ((file,),) = find(str(number)).parts.values()
    text = (place / file).read_text("utf-8")
    assert old in text
    write(place / file, text.replace(old, new))
    failed = failures(graded(place))
    assert any(said in each for each in failed) if said else not failed, failed
