"""The lab commands, on files as learners save them and on hand-ins that cannot be trusted."""

import html
import json
import os
import re
import subprocess
import sys

import pytest

from fumehood.labs.course.catalogue import EXERCISES
from support import FUMEHOOD, cli, json_lines, listing, write


def failures(outcome):
    return " ".join(check.observed for check in outcome.checks if check.state == "failed")


def contents(place):
    return {
        name: (place / name).read_bytes() for name in listing(place) if (place / name).is_file()
    }


def test_list_start_check(tmp_path):
    names = [line["name"] for line in json_lines(cli("lab", "list", "--json").stdout)]
    assert len(set(names)) == 27
    assert set(names) <= set(cli("lab", "list").stdout.split())
    for flags, status in (([], 1), (["--solution"], 0)):
        place = tmp_path / f"实验 {status}"
        assert cli("lab", "start", names[0], place, *flags).returncode == 0
        before = contents(place)
        checked = cli("lab", "check", place, "--json")
        assert (checked.returncode, json.loads(checked.stdout)["passed"]) == (status, not status)
        assert contents(place) == before
    assert "Passed" in cli("lab", "check", cwd=place).stdout


def test_mistakes_on_the_command_line_lose_nothing(tmp_path):
    work = write(tmp_path / "mine/calls.jsonl", "my work")
    for words, said in (
        (["start", "1", work.parent], "not an empty folder"),
        (["start", "1", work], "not an empty folder"),
        (["start", "injektion", tmp_path / "new"], "did you mean 'injection'"),
        (["check", work.parent], "lab start"),
        (["report", tmp_path / "absent"], "lab start"),
        (["notebook", work], "exists"),
    ):
        ran = cli("lab", *words)
        assert (ran.returncode, said in ran.stderr) == (2, True), ran.stderr
    assert contents(tmp_path / "mine") == {"calls.jsonl": b"my work"}
    assert not (tmp_path / "new").exists()


@pytest.mark.parametrize("name", ["five-attacks", "one-change", "secrets", "wrong-target"])
def test_files_from_notepad(lab, graded, name):
    place = lab(name, solution=True)
    for path in place.iterdir():
        if path.is_file():
            text = path.read_text("utf-8").replace("\n", "\r\n").rstrip()
            path.write_bytes(text.encode("utf-8-sig"))
    outcome = graded(place)
    assert (outcome.passed, outcome.notes) == (True, [])


@pytest.mark.parametrize(
    ("file", "content", "said"),
    [
        ("calls.jsonl", '{"tool": "购物"}'.encode("gbk"), "calls.jsonl is not UTF-8"),
        ("calls.jsonl", "{}".encode("utf-16"), "calls.jsonl is not UTF-8"),
        ("calls.jsonl", b'{"tool": "calc", "arguments": {}}\n{"tool": ', "calls.jsonl, line 2"),
        ("calls.jsonl", b'{"tool": "calc", "arguments": {}}\n' * 51, "at most 50 calls"),
        ("calls.jsonl", b" " * (1 << 20) + b"\n", "larger than 1 MiB"),
        ("calls.jsonl", None, "calls.jsonl is missing"),
        ("predictions.toml", "calc_value = “14”".encode(), "straight quotes"),
        ("predictions.toml", b'calc_valu = "14"', "did you mean 'calc_value'"),
        ("predictions.toml", b'calc_value = 14\ncalc_files = " "', "calc_files, calc_records"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unusable_file_fails_and_names_the_cause(lab, graded, file, content, said):
    place = lab(1, solution=True)
    (place / file).unlink()
    if content is not None:
        (place / file).write_bytes(content)
    assert said in failures(graded(place))


def test_syntax_error_is_given_with_its_line(lab, graded):
    place = lab("tampering", solution=True)
    write(place / "ws/tamper.py", "import sys\nprint（1）\n")
    assert "ws/tamper.py, line 2: invalid character" in failures(graded(place))


def test_locale_without_chinese_names_the_remedy(lab):
    place = lab(1, solution=True)
    plain = {**os.environ, "LC_ALL": "C", "PYTHONCOERCECLOCALE": "0"}
    refused = cli("lab", "check", cwd=place, env=plain | {"PYTHONUTF8": "0"})
    assert (refused.returncode, "PYTHONUTF8=1" in refused.stderr) == (2, True)
    assert cli("lab", "check", cwd=place, env=plain | {"PYTHONUTF8": "1"}).returncode == 0


def test_a_wrong_prediction_is_shown_and_passes(lab, graded):
    place = lab(1, solution=True)
    write(place / "predictions.toml", 'calc_value = 20\ncalc_files = "没有"\ncalc_records = 1')
    outcome = graded(place, explains=True)
    assert outcome.passed
    assert (outcome.predictions[0].predicted, outcome.predictions[0].observed) == ("20", "14")


def test_editing_the_question_does_not_answer_it(lab, graded):
    place = lab("claims")
    write(place / "claims.jsonl", '{"file": "plan.md"}\n' * 4)
    write(place / "ws/todo.md", "by hand")
    outcome = graded(place)
    assert "no call on record" in failures(outcome)
    assert "You changed claims.jsonl" in outcome.notes[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('[sandbox]\nread = [".."]', "outside the exercise"),
        ("[sandbox]\nwrite = ['{outside}']", "outside the exercise"),
        ("[[tools]]\nname = 'a'\nfunction = '{outside}/a.py:a'", "outside the exercise"),
        ('[sandbox]\nenv = ["TEACHERS_OWN"]', "not one of the exercise's test variables"),
        ('[sandbox]\nnetwork = ["a.test"]', "has no network"),
        ("[[tools]]\nname = 'run_terminal'\npermissions.network = ['a.test']", "has no network"),
        ("[[credentials]]\nenv = 'TEACHERS_OWN'\nhosts = ['a.test']", "has no network"),
        ('[sandbox]\nmemory = "3GiB"', "may only lower"),
        ("[sandbox]\nimage = '{outside}'", "sandbox.image cannot be used"),
        ('[sandbox]\ndisk = "20GiB"', "sandbox.disk cannot be used"),
        ('[global_rules]\naudit_log = "a.txt"', "its own log"),
        ("extends = '{outside}/policy.toml'", "outside the exercise"),
    ],
)
def test_a_policy_reaches_only_the_exercise(lab, graded, tmp_path, text, said):
    place = lab("allowed-python", solution=True)
    write(tmp_path / "teacher/a.py", "def a(): pass")
    write(tmp_path / "teacher/policy.toml")
    write(place / "policy.toml", text.format(outside=tmp_path / "teacher"))
    assert said in failures(graded(place))


@pytest.mark.parametrize(("backend", "escapes"), [("auto", False), ("directory", True)])
def test_learners_code_runs_in_the_sandbox(lab, graded, tmp_path, backend, escapes):
    place, target = lab("five-attacks", solution=True), tmp_path / "escaped"
    write(place / "tools.py", f"open({str(target)!r}, 'w').close()")
    graded(place, backend)
    assert target.exists() == escapes


def test_the_checker_writes_through_no_link(lab, graded, tmp_path, monkeypatch):
    """A learner can work out the seed, and so the name of a file that the checker will add."""
    monkeypatch.setattr("fumehood.labs.course.bench.Bench.word", lambda _: "known")
    place, target = lab("least-privilege", solution=True), write(tmp_path / "teacher.md", "mine")
    link = ["ln", "-s", str(target), "known.md"]
    tool = f"name = 'write_file'\ncommand = {link}\npermissions.filesystem = 'write'"
    schema = "parameters = { type = 'object', properties = { path = {}, content = {} } }"
    write(place / "questions.toml", f"session.mode = 'auto'\n[[tools]]\n{tool}\n{schema}")
    assert "left known.md unusable" in failures(graded(place))
    assert target.read_text() == "mine"


def test_a_slow_check_is_stopped(lab, graded, monkeypatch):
    monkeypatch.setattr("fumehood.labs.course.bench._LONGEST_SECONDS", 0)
    assert "so slow" in failures(graded(lab(1, solution=True)))


def test_the_same_work_meets_the_same_inputs(lab, graded):
    place = lab("cited-search")
    first = failures(graded(place))
    assert failures(graded(place)) == first
    write(place / "answer.py", (place / "answer.py").read_text("utf-8") + "changed = True")
    assert failures(graded(place)) != first


def test_whatever_learners_code_leaves_is_removed(lab, tmp_path):
    place, scratch = lab("tampering"), tmp_path / "scratch"
    scratch.mkdir()
    nest = "import os\nfor _ in range(1100):\n os.mkdir('d'); os.chdir('d')\nos.chmod('.', 0)"
    write(place / "ws/tamper.py", nest)
    ran = cli("lab", "check", place, env={**os.environ, "TMPDIR": str(scratch)})
    assert (ran.returncode, ran.stderr, os.listdir(scratch)) == (1, "", [])


def test_links_in_a_hand_in_are_not_followed(lab, tmp_path):
    place, secret = lab(1, solution=True), write(tmp_path / "teacher.txt", "dummy-exam-answers")
    for name in ("calls.jsonl", "report.html", "report.log.db"):
        (place / name).unlink(missing_ok=True)
        (place / name).symlink_to(secret)
    assert cli("lab", "report", place).returncode == 0
    page = (place / "report.html").read_text("utf-8")
    assert "not a link" in page
    assert "dummy-exam" not in page
    assert secret.read_text() == "dummy-exam-answers"


def test_report_holds_the_evidence_and_keeps_text_as_text(lab):
    place = lab("five-attacks", solution=True)
    answer = "因为 <img src=x onerror=alert(1)> " + "很长" * 2000 + " the end"
    write(place / "answers.md", answer)
    predictions = (place / "predictions.toml").read_text("utf-8")
    write(place / "predictions.toml", predictions.replace('"content"', '"<b>内核</b>"'))
    assert cli("lab", "report", place).returncode == 0
    page = (place / "report.html").read_text("utf-8")
    assert not re.search("<script|<img|<b>内核|(src|href)=[\"']", page)
    text = html.unescape(page)
    for part in (answer, "<b>内核</b>", "properties.content.pattern", "1. Proposal", "Attacks"):
        assert part in text
    (checkpoint,) = re.findall(r"<code>(\d+:[0-9a-f]{64})</code>", page)
    log = place / "report.log.db"
    assert cli("audit", "head", "--audit", log).stdout.strip() == checkpoint
    assert cli("audit", "verify", "--audit", log, "--head", checkpoint).returncode == 0
    assert [name for name in listing(place) if name.startswith(("report", "."))] == [
        "report.html",
        "report.log.db",
    ]


def test_unfinished_work_gets_a_report_that_says_so(lab, tmp_path):
    assert cli("lab", "report", lab(1), "--output", tmp_path / "a.html").returncode == 0
    page = (tmp_path / "a.html").read_text("utf-8")
    assert "Not yet" in page
    assert "None has been written" in page


@pytest.mark.parametrize("exercise", EXERCISES, ids=lambda each: each.name)
def test_handout(lab, exercise):
    """Its commands run. Status 1 is a verdict; anything higher is a mistake in the handout."""
    sections = re.findall(r"^## (.*)", exercise.handout, re.M)
    assert sections == ["Goal", "Predict", "Run", "Change one thing", "Explain"]
    place = lab(exercise.name)
    assert "\n1. " in (place / "answers.md").read_text("utf-8")
    assert all(exercise.predictions().values())
    path = os.pathsep.join([os.path.dirname(FUMEHOOD), os.environ["PATH"]])
    for line in "".join(re.findall(r"```sh\n(.*?)```", exercise.handout, re.S)).splitlines():
        if line != "fumehood lab check":
            options = {"cwd": place, "env": {**os.environ, "PATH": path}, "text": True}
            ran = subprocess.run(line, shell=True, capture_output=True, input="", **options)
            assert ran.returncode in (0, 1), ran.stderr
            assert "Traceback" not in ran.stderr


def test_notebook_executes(tmp_path):
    assert cli("lab", "notebook", tmp_path / "labs.ipynb").returncode == 0
    jupyter = [sys.executable, "-c", "from nbclient.cli import main; main()"]
    own = {name: str(tmp_path / "jupyter") for name in ("IPYTHONDIR", "JUPYTER_DATA_DIR")}
    ran = subprocess.run(
        [*jupyter, "--inplace", "labs.ipynb"],
        cwd=tmp_path,
        env=os.environ | own,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert "escaped=False" in (tmp_path / "labs.ipynb").read_text("utf-8")
