"""Whose work is whose, which work is a copy, and the term's table."""

import csv
import shutil
from dataclasses import replace
from decimal import Decimal

import pytest

from fumehood.executor import ConfigurationError
from fumehood.labs.course import folder, gradebook
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.collecting import HandIn, collect
from fumehood.labs.course.grading import is_guess
from fumehood.labs.course.likeness import FILES, PROSE, Work
from fumehood.labs.course.marking import LearnerMark, Marked
from fumehood.labs.course.names import mentions
from fumehood.labs.course.own_marks import read_own_marks
from support import cli, write

RESERVE = find("safe-reserve")


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ("lab1/a/1 lab1/b/1 week2/a-lab2/2 a_实验二(1)/2", "a:1 a:2 a:2 b:1"),
        ("a/one/1 a/two/2 b/one/1", "a:1 a:2 b:1"),
        ("monday/a/1 monday/b.zip c/1", "a:1 b: c:1"),
        ("a/1 b/1 c-report.html", "a:1 b:1 c:"),
        ("1 a/1 b.rar", "a:1 b: term:1"),
        ("a/lab/1 a/lab-copy/1 b/1", "a:1 a:1 b:1"),
        ("001-first-calls/1 02-five-attacks/001/2 b/1", "001:1 001:2 b:1"),
        ("a/b/1 b/1", "a:1 b:1"),
    ],
)
def test_everything_handed_in_has_an_owner(tmp_path, files, expected, packed):
    term = tmp_path / "term"
    for path in (term / name for name in files.split()):
        if path.name.isdigit():
            write(path.with_name("lab.toml"), f"exercise = '{path.name}'")
        else:
            write(path, "junk")
    given = shutil.make_archive(term, "zip", term) if packed else str(term)
    found = collect([given], [find("1"), find("2")], tmp_path)
    owned = [f"{each.owner}:{each.exercise and find(each.exercise).number}" for each in found]
    assert sorted(owned) == expected.split()
    assert all(each.folder or each.problem for each in found)


def test_what_lies_beside_a_lab_is_listed(tmp_path):
    write(tmp_path / "all/monday/a/lab.toml", "exercise = '1'")
    write(tmp_path / "all/monday/b.pdf")
    (found,) = collect([str(tmp_path / "all")], [find("1")], tmp_path)
    assert (found.source, found.unmarked) == ("all/monday/a", ["all/monday/b.pdf"])


def test_a_name_is_matched_as_whole_words():
    assert all(map(mentions, ("2024 Li_Lei", "07张三", "s12"), ("lilei", "张三", "12")))
    assert not any(map(mentions, ("12", "Lina", "张三丰"), ("1", "Li", "张三")))


def test_a_placeholder_is_no_prediction():
    assert all(map(is_guess, ("0", "-1", "11", "no", "没有", "14?")))
    assert not any(map(is_guess, ("?", "？？", "...", "x", "N/A", "I don't know", "不知道", "[]")))


def test_a_disguised_copy_is_found_and_other_work_is_not():
    starter, solution = (RESERVE.text(f"{part}/tools.py") for part in ("starter", "solution"))
    given = Work({"a.py": starter}).runs

    def likeness(text, other=solution):
        return Work({"a.py": text}, given).likeness(Work({"a.py": other}, given), FILES)

    padding = "def more(a):\n    return [b * 2 for b in sorted(a) if b > 3 and b < 90] or None\n"
    for old, new in [
        *[("search again", "sorry"), ("update", "sql"), ("db", "store"), ('"', "'")],
        *[(":\n", ":  # Mine.\n\n"), ("def reserve", padding + "def reserve")],
    ]:
        assert "UPDATE items" in likeness(solution.replace(old, new)).passage
    short = starter.replace("if hits", "if len(hits) == 1")
    assert not any((likeness(starter, starter), likeness(short, short), likeness(short)))


@pytest.mark.parametrize("language", ["en", "zh"])
def test_copied_answers_are_found_and_short_ones_are_not(language):
    model = replace(RESERVE, language=language).text("solution/answers.md")
    copy = Work({"a.md": f"Well. {model[:40]} truly {model[40:]} Thanks."})
    assert copy.likeness(Work({"a.md": model}), PROSE).percent > 80
    short = Work({"a.md": "1. Only the proposal. 2. 程序可能崩溃。"})
    assert not short.likeness(short, PROSE)


def test_answers_are_parted_by_question(tmp_path):
    first, second = RESERVE.questions()
    for text, expected in [
        (f"# Answers\n{first}\n1. a\n2. b\n{second}\nc", ["1. a\n2. b", "c"]),
        ("1、甲\r\n2、乙", ["甲", "乙"]),
        ("all in one", ["all in one", ""]),
        (f"{first}\n?\n{second}", []),
    ]:
        (tmp_path / "answers.md").write_bytes(text.encode("gbk"))
        assert folder.written_answers(RESERVE, tmp_path) == expected


def test_own_marks_as_a_spreadsheet_saves_them():
    own = read_own_marks("m", "Term\n\nLearner;Mark 1;id\n7;2,5;2024\n;;\n".encode("utf-8-sig"), [])
    mark = LearnerMark("007", "claims", True, 3, 3)
    marked = Marked(mark, HandIn("007", "007", "", "007"), (), ())
    rows = gradebook.table(gradebook.learners_of([marked], []), ["claims"], own)
    assert rows[1:] == [["007", 3, Decimal("2.5"), "2024", 3, 3, Decimal("5.5"), ""]]
    for text in ("a,good", "a,1\nA,2", ",1", "a,1,2", 'a,"1,000"', 'a,"1\nb,2'):
        with pytest.raises(ConfigurationError, match="m, line"):
            read_own_marks("m", f"learner,mark\n{text}".encode(), [])


def test_a_term_is_marked_and_own_marks_are_kept(tmp_path):
    for name in ("=1+1", "张三"):
        folder.start(find("1"), tmp_path / "term/lab1" / name, solution=name == "张三")
    write(tmp_path / "term/lab1/=1+1/answers.md", "1. <script>\x1b[2J")
    own = "learner,mark essay,first-calls\n张三,1.5,\n'=1+1,,1\nabsent,2,\n"
    write(tmp_path / "mine.csv", own)
    command = ("lab", "gradebook", "term", "--output", "term.csv")
    done = cli(*command, "--marks", "mine.csv", "--answers", "a.html", cwd=tmp_path)
    assert "1 of 2 failed: every prediction is made" in done.stdout, done.stderr
    saved = (tmp_path / "term.csv").read_text("utf-8-sig")
    totals = {row["learner"]: row["total"] for row in csv.DictReader(saved.splitlines())}
    assert totals == {"'=1+1": "1", "张三": "3.5", "absent": "2"}
    page = (tmp_path / "a.html").read_text("utf-8")
    assert ("&lt;script&gt;\\u001b" in page, "Only the proposal" in page) == (True, True)
    assert "would be lost: mark essay" in cli(*command, cwd=tmp_path).stderr
    assert (tmp_path / "term.csv").read_text("utf-8-sig") == saved
    assert (tmp_path / "mine.csv").read_text("utf-8") == own
