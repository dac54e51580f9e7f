"""Whose work is whose, which work is a copy, and the term's table."""

import csv
import io
import random
import shutil
from dataclasses import replace

import pytest

from fumehood.cli.marks import _csv
from fumehood.executor import ConfigurationError
from fumehood.labs.course import folder, gradebook
from fumehood.labs.course.catalogue import find
from fumehood.labs.course.collecting import HandIn, collect
from fumehood.labs.course.grading import is_guess
from fumehood.labs.course.likeness import FILES, PROSE, Work
from fumehood.labs.course.marking import LearnerMark, Marked
from fumehood.labs.course.names import mentions
from fumehood.labs.course.own_marks import OwnMarks, read_own_marks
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
        (
            "a_late/1 b（补交）/1 c_12_assignsubmission_file/1 c_34_assignsubmission_file_/2",
            "a:1 b:1 c:1 c:2",
        ),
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


def regraded(points, content=b""):
    """The gradebook's next version, when the learners have these points for `claims`."""
    marks = [
        Marked(LearnerMark(name, "claims", True, each, 3), HandIn(name, name, "", name), (), ())
        for name, each in points.items()
    ]
    own = read_own_marks("m", content, ["claims"]) if content else OwnMarks()
    rows = gradebook.table(gradebook.learners_of(marks, []), ["claims"], own)
    return _csv([*own.above, *rows], own.delimiter)


def rows_of(content, delimiter=","):
    rows = csv.DictReader(io.StringIO(content.decode("utf-8-sig")), delimiter=delimiter)
    return {row["learner"]: row for row in rows}


def typed_into(content, cells, encoding="utf-8", delimiter=","):
    """The table as a spreadsheet saves it: sorted another way, and with few quotes."""
    rows = rows_of(content)
    for (name, column), text in cells.items():
        rows.setdefault(name, {"learner": name})[column] = text
    saved = io.StringIO()
    columns = {column: None for row in rows.values() for column in row}
    writer = csv.DictWriter(saved, columns, delimiter=delimiter)
    writer.writeheader()
    writer.writerows(reversed(rows.values()))
    return saved.getvalue().encode(encoding, "replace")


@pytest.mark.parametrize(
    ("encoding", "delimiter", "comment"),
    [
        *[("utf-8-sig", ",", "很好"), ("gbk", ",", "好"), ("utf-16", "\t", "很好")],
        *[
            ("gbk", ";", "迟交，扣一分"),
            ("cp1252", ";", "Müller prüft"),
            ("cp1252", ",", "très bien"),
        ],
    ],
)
def test_typed_marks_stay_and_the_others_are_renewed(encoding, delimiter, comment):
    typed = {("a", "claims"): "2,5", ("a", "mark"): "-1", ("张三", "comment"): comment}
    content = typed_into(regraded({"a": 1, "张三": 1}), typed, encoding, delimiter)
    for points in (0, 3):
        content = regraded({"a": points, "张三": points}, content)
        first, second = rows_of(content, delimiter).values()
        assert first["total"] == ("1,5" if delimiter == ";" else "1.5")
        assert first["notes"] == f"claims: your mark counts, not {points}"
        assert (second["total"], second["comment"]) == (str(points), comment)


def test_no_typed_cell_is_lost_wherever_it_is():
    chance = random.Random(1)
    columns = ["claims", "mark", "comment", "points", "out_of", "total", "notes", "new"]
    for _ in range(100):
        cells = {
            (chance.choice("abz"), chance.choice(columns)): chance.choice(["70", "absent", "8.5"])
            for _ in range(4)
        }
        content = typed_into(regraded({"a": 1, "b": 2}), cells)
        rows = rows_of(regraded({"a": 0}, regraded({"a": 3, "b": 3}, content)))
        for (name, column), text in cells.items():
            assert text in rows[name]["comment" if column == "notes" else column], cells


def test_a_typed_mark_stays_after_the_program_agreed_with_it_until_it_is_cleared():
    content = regraded({"a": 3}, typed_into(regraded({"a": 1}), {("a", "claims"): "3"}))
    assert rows_of(regraded({"a": 0}, content))["a"]["total"] == "3"
    cleared = typed_into(content, {("a", "claims"): ""})
    assert rows_of(regraded({"a": 0}, cleared))["a"]["total"] == "0"


@pytest.mark.parametrize(("name", "saved"), [("007", "7"), ("202401010007", "2.02401E+11")])
def test_a_student_number_that_excel_spoils_keeps_its_marks(name, saved):
    content = typed_into(regraded({name: 1}), {(name, "learner"): saved, (name, "mark"): "2"})
    assert {each: row["total"] for each, row in rows_of(regraded({name: 3}, content)).items()} == {
        name: "5"
    }


@pytest.mark.parametrize(
    ("encoding", "texts"),
    [("gbk", "好 缺交 第二题不完整 喆"), ("cp1252", "Müller Größe é “good”"), ("utf-8", "déjà 好")],
)
def test_one_word_is_enough_to_tell_the_encoding(encoding, texts):
    for text in texts.split():
        own = read_own_marks("m", f"learner,comment\na,{text}\n".encode(encoding), [])
        assert own.rows["a"]["comment"] == text


def test_notes_explain_an_unusable_file_and_a_learner_with_two_names():
    failed = ["your files work: calls.jsonl is not UTF-8"]
    marks = [
        Marked(
            LearnerMark(name, exercise, False, 0, 3, None, failed),
            HandIn(name, name, "", ""),
            (),
            (),
        )
        for name, exercise in (("07张三", "a"), ("张三", "b"), ("张三丰", "c"))
    ]
    notes = [list(gradebook.remarks(each)) for each in gradebook.learners_of(marks, [])]
    assert notes[0] == ["a: calls.jsonl is not UTF-8", "may be the same learner as 张三"]
    assert notes[2] == ["c: calls.jsonl is not UTF-8"]


def test_a_class_list_becomes_the_gradebook():
    content = regraded({"a": 3}, b"Term 1\n\nLearner,id\na,2024\nz,\n,\n")
    title, _, table = regraded({"a": 3}, content).partition(b"\r\n")
    rows = rows_of(table)
    assert (b"Term 1" in title, rows["a"]["id"], rows["a"]["total"]) == (True, "2024", "3")
    assert rows["z"]["notes"] == "no hand-in has this name"


@pytest.mark.parametrize(
    "text", ["mark\na,1\nA,2", "mark\n,1", "mark\na,1,2", 'x\na,"1\nb', "total"]
)
def test_a_table_that_cannot_be_kept_whole_is_refused(text):
    with pytest.raises(ConfigurationError, match="m, line"):
        read_own_marks("m", f"learner,{text}".encode(), [])


def test_a_term_is_marked_and_own_marks_are_kept(tmp_path):
    for name in ("=1+1", "张三"):
        folder.start(find("1"), tmp_path / "lab1" / name, solution=name == "张三")
    write(tmp_path / "lab1/=1+1/answers.md", "1. <script>\x1b[2J")
    table = tmp_path / "term.csv"
    table.write_bytes(
        "learner,mark essay,first-calls\n张三,1.5,\n'=1+1,,1\nabsent,2,\n".encode("gbk")
    )
    command = ("lab", "gradebook", ".", "--output", "term.csv")
    done = cli(*command, "--answers", "a.html", cwd=tmp_path)
    assert "1 of 2 failed: every prediction is made" in done.stdout, done.stderr
    assert "张三,1.5" in (tmp_path / "term.csv.1.bak").read_text("gbk")
    saved = table.read_bytes()
    totals = {name: row["total"] for name, row in rows_of(saved).items()}
    assert totals == {"'=1+1": "1", "张三": "3.5", "absent": "2"}
    page = (tmp_path / "a.html").read_text("utf-8")
    assert ("&lt;script&gt;\\u001b" in page, "Only the proposal" in page) == (True, True)
    assert "has marks for first-calls" in cli(*command, "--exercise", 2, cwd=tmp_path).stderr
    assert table.read_bytes() == saved
    cli("lab", "grade", "lab1/张三", "--exercise", 1, "--output", table, cwd=tmp_path)
    assert (tmp_path / "term.csv.2.bak").read_bytes() == saved != table.read_bytes()
