"""What a teacher sets: a language, a learner's own variant, a worksheet and a new exercise."""

import html
import json
import os
import re
import shutil
from dataclasses import replace

import pytest
import wcwidth

from fumehood.labs.course.catalogue import EXERCISES, find
from fumehood.labs.course.variation import Variation
from fumehood.labs.course.worksheet import worksheet_page
from support import cli, json_lines, write


def widest(text):
    return max(map(wcwidth.width, text.splitlines()))


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda each: each.name)
def test_the_chinese_material_matches_the_english(exercise):
    chinese = replace(exercise, language="zh")
    blocks = [re.findall("```.*?```", each.handout, re.S) for each in (exercise, chinese)]
    assert blocks[0] == blocks[1]
    assert len(chinese.questions()) == len(exercise.questions()) > 0
    assert chinese.predictions().keys() == exercise.predictions().keys()
    texts = (chinese.title, *map(chinese.text, ("hints.md", "solution/answers.md")))
    for text in (*texts, *chinese.questions(), *chinese.predictions().values()):
        assert re.search("[\u4e00-\u9fff]", text)
    page = html.unescape(worksheet_page(chinese))
    assert all(question in page for question in chinese.predictions().values())


def test_a_learner_who_has_answered_is_not_told_to_write_the_answers(tmp_path):
    assert cli("lab", "start", 1, tmp_path / "lab", "--solution").returncode == 0
    checked = cli("lab", "check", tmp_path / "lab").stdout
    assert checked.endswith("Once your answers are in answers.md, run `fumehood lab report`.\n")
    assert "blank" not in checked


def test_a_folder_remembers_its_language(tmp_path):
    place, chinese = tmp_path / "lab", {**os.environ, "LANGUAGE": "zh_CN"}
    assert "语言模型" in cli("lab", "start", 2, place, env=chinese).stdout
    assert "语言模型" in (place / "handout.md").read_text("utf-8")
    checked = cli("lab", "check", place).stdout
    assert ("尚未通过" in checked, "还没有作答" in checked, widest(checked) <= 80) == (True,) * 3
    rows = [line for line in checked.splitlines() if re.match(r"  (攻击|script) ", line)]
    assert len({wcwidth.width(re.match(r" +\S+ +", row)[0]) for row in rows}) == 1 < len(rows)
    assert "Not yet" in cli("lab", "check", place, "--lang", "en").stdout
    assert cli("lab", "report", place).returncode == 0
    page = (place / "report.html").read_text("utf-8")
    assert all(part in page for part in ('lang="zh"', "1. 调用请求", "尚未作答", "语言模型"))


def test_a_folder_of_the_first_release_is_checked(lab, graded):
    """It names no language, and its exercise 4 has no checklist."""
    place = lab("one-change", solution=True)
    write(place / "lab.toml", 'exercise = "one-change"\n')
    for path in (place / "before.toml", place / "policy.toml"):
        write(path, path.read_text("utf-8").partition('[[tools]]\nname = "append_checklist"')[0])
    assert graded(place).passed


def test_a_name_always_gets_the_same_variant():
    varied = {"a.md": "a_{tag}.md", "7": ["8", "9"], "dir/": "dir_{TAG}/"}
    text = "a.md, data.md, 有7个, 77, dir/x"
    for name in ("Li Lei", "ｌｉ　ｌｅｉ", "lilei"):
        assert (
            Variation.of(varied, "x", name).apply(text)
            == "a_6mpz.md, data.md, 有9个, 77, dir_6MPZ/x"
        )
    assert Variation.of(varied, "x", "").apply(text) == text


def test_a_worksheet_keeps_text_as_text():
    ran = cli("lab", "worksheet", 2, "--learner", "<i>Ada</i>")
    assert not re.search("<script|<i>", ran.stdout)
    assert all(part in html.unescape(ran.stdout) for part in ("<i>Ada</i>", "<script"))


def test_the_notebook_in_chinese(tmp_path):
    cli("lab", "notebook", tmp_path / "a.ipynb", "--lang", "zh")
    cells = json.loads((tmp_path / "a.ipynb").read_bytes())["cells"]
    prose = [cell["source"] for cell in cells if cell["cell_type"] == "markdown"]
    assert len(prose) > 1
    assert all(re.search("[\u4e00-\u9fff]", "".join(text)) for text in prose)


@pytest.fixture
def own(tmp_path):
    assert cli("lab", "new", tmp_path / "我的 练习").returncode == 0
    return tmp_path / "我的 练习"


def test_a_teachers_own_exercise(own, tmp_path):
    group = tmp_path / "class"
    cli("lab", "start", own, group / "Ada", "--learner", "Ada", "--solution")
    cli("lab", "start", own, group / "李四", "--learner", "李四", "--lang", "zh")
    assert [cli("lab", "check", group / name).returncode for name in ("Ada", "李四")] == [0, 1]
    shutil.copytree(group / "Ada", group / "Bob")
    cli("lab", "start", own, group / "Cy", "--solution")
    rows = json_lines(cli("lab", "grade", group, "--exercise", own, "--json").stdout)
    assert [(row["points"], row["out_of"]) for row in rows] == [(2, 2), (2, 2), (2, 2), (0, 2)]
    assert [row["notes"][-1].partition(":")[0] for row in rows] == [
        "the answers are close to those of Bob, Cy",
        "it was made for Ada",
        "it was made without --learner",
        "the starter is unchanged",
    ]


def test_a_hand_in_cannot_choose_its_checker(own, tmp_path):
    ran = tmp_path / "ran"
    write(own / "check.py", f"open({str(ran)!r}, 'w').close()\ndef check(bench): pass")
    shutil.copytree(own / "starter", own, dirs_exist_ok=True)
    for name in (".", str(own), own.name, "我的-练习"):
        write(own / "lab.toml", f"exercise = '{name}'")
        for words in (["check", own], ["report", own], ["grade", own, "--exercise", 1]):
            cli("lab", *words, cwd=own if name == "." else tmp_path)
    assert not ran.exists()
    cli("lab", "check", own, "--exercise", own)
    assert ran.exists()


@pytest.mark.parametrize(
    ("file", "text", "said"),
    [
        ("check.py", "def check(bench):\n    1 / 0", "check.py:2: ZeroDivisionError"),
        ("check.py", "def check(bench): pass", "judged nothing"),
        ("exercise.toml", 'name = "claims"\nminutes = 1\neditable = ["a"]', "another name"),
        ("exercise.toml", 'name = "a"\nminutes = 1\neditable = ["a"]', "lacks starter/a"),
        ("exercise.toml", 'name = "a"\nminutes = "1"', "minutes"),
    ],
)
def test_a_teachers_mistake_is_named(own, tmp_path, file, text, said):
    write(own / file, text)
    ran = cli("lab", "start", own, tmp_path / "trial")
    ran = ran if ran.returncode else cli("lab", "check", tmp_path / "trial")
    assert (ran.returncode, said in ran.stderr, "Traceback" in ran.stderr) == (2, True, False)


def test_a_built_in_name_is_never_a_folder(own, monkeypatch):
    monkeypatch.chdir(own.rename(own.with_name("claims")).parent)
    assert (find("claims").number, find("./claims").number) == (3, 0)
