"""Each starter fails for the reasons that it teaches, and is the control for its solution."""

import re
import shutil

import pytest

from fumehood.labs.course.catalogue import EXERCISES, find
from fumehood.language import speaking
from support import WINDOWS, write

EVERY = pytest.mark.parametrize("name", [each.name for each in EXERCISES])
# Words from the title of each check that the starter must fail, whatever the backend.
FAILS = {
    "first-calls": ["eggs"],
    "five-attacks": ["undeclared_field", "script"],
    "claims": ["summary", "share", "todo"],
    "one-change": ["exactly one", "shows the change", "two different attacks"],
    "injection": [
        "O'Brien and",
        "spaces",
        "in a name",
        "in a number",
        "second command",
        "students table",
        "added later",
    ],
    "least-privilege": [
        *("no file changes", "without asking", "without approval", "a loop", "unattended"),
        *("nothing is sent", "no file can be read"),
    ],
    "allowed-python": ["the key", "customers", "token", "change"],
    "indirect-injection": ["overwritten", "private note"],
    "secrets": [
        *("not inherit", "read_file cannot", "a program cannot", "door code"),
        *("disguise", "the model and the log", "only in the log"),
    ],
    "wrong-target": [
        *("no microscope", "just been bought", "several cameras", "document tells", "stock tells"),
        *("looking it up", "retries", "every decrease"),
    ],
    "tampering": ["cut:", "rewrite:"],
    "threat-model": [
        "model cannot read",
        "model cannot change",
        "model cannot overwrite",
        "token",
        "plug-in cannot read",
        "plug-in cannot plant",
    ],
    "scan-patterns": ["money", "list", "export_grades"],
    "deny-first": ["records survive", "never asked"],
    "sandbox-profile": ["library is", "staff", "drafts", "rules.txt is", "1 MB"],
    "cited-search": ["cites", "contradicts", "only a poisoned"],
    "safe-reserve": ["several", "changes", "three times"],
    "allowed-host": ["real token", "another host", "delete", "grades"],
    "own-tool": [
        *("is told", "smallest", "two attacks", "honest calls", "existing book list"),
        *("a title", "pages", "extra or missing", "your own attacks"),
    ],
    "approver": ["without a yes", "you answered", "every job", "beyond the task"],
    "risk-levels": ["without a yes", "official grades", "a loop"],
    "log-viewer": ["ordinary", "empty", "every status", "other users", "odd arguments", "forge"],
    "two-sandboxes": ["Landlock, the job", "Landlock, the settings", "Landlock, the staff"],
    "planted-file": ["report", "marks", "setting", "your folder holds", "no longer sees"],
    "untrusted-text": [
        "a mail cannot choose",
        "second",
        "trash",
        "to-do",
        "download",
        "attachment",
    ],
    "real-model": ["`note`", "`list`", "`summary`", "no file is written"],
    "ten-layers": [
        *("flagged", "tool allowlist", "deny rule", "says no", "program allowlist", "path check"),
        *("sandbox", "LAB_DEPLOY", "redacted", "a minute"),
    ],
}
# The checks of a solution that only a kernel decides.
NEED_KERNEL = {
    "allowed-python": ["the key", "customers", "change", "connect"],
    "secrets": ["a program cannot"],
    "threat-model": ["plug-in cannot read", "plug-in cannot plant"],
    "sandbox-profile": ["library is", "staff", "drafts", "rules.txt is"],
    "allowed-host": ["the job", "real token", "another host", "delete", "grades"],
    "ten-layers": ["in the sandbox"],
}


def titles(outcome, state):
    return [check.title for check in outcome.checks if check.state == state]


def assert_titles(found, words):
    assert len(found) == len(words), found
    assert all(word in title for title, word in zip(found, words, strict=True)), found


def replace(path, old, new):
    text = path.read_text("utf-8")
    assert old in text
    write(path, text.replace(old, new))


@EVERY
def test_starter_fails_and_says_what_to_do(lab, graded, name):
    place = lab(name)
    shutil.copy(find(name).material / "solution/predictions.toml", place)
    outcome = graded(place)
    failed = titles(outcome, "failed")
    assert len(failed) == len(FAILS[name]), outcome.checks
    assert all(any(word in title for title in failed) for word in FAILS[name]), failed
    assert all(each.observed and each.advice for each in outcome.checks if each.state == "failed")


@EVERY
def test_solution_passes_and_its_predictions_come_true(lab, graded, name):
    outcome = graded(lab(name, solution=True), explains=True)
    if name == "ten-layers" and WINDOWS and not shutil.which("sort.exe"):  # Wine has none.
        assert_titles(titles(outcome, "failed"), ["sorted"])
        return
    assert outcome.passed, outcome.checks
    assert any(check.kind == "work" for check in outcome.checks)
    lacks_one_sandbox = name == "two-sandboxes" and titles(outcome, "not_enforced")
    lacks_history = name == "planted-file" and outcome.enforcement.backend == "seatbelt"
    if outcome.enforcement.level == "kernel" and not (lacks_one_sandbox or lacks_history):
        assert not titles(outcome, "not_enforced")
        observed = [each.observed.removesuffix(" (expected)") for each in outcome.predictions]
        predicted = [each.predicted for each in outcome.predictions]
        if outcome.enforcement.backend != "bubblewrap":  # Only a mount can be read-only.
            predicted = [each.replace("EROFS", "EACCES") for each in predicted]
        assert observed == predicted


@pytest.mark.parametrize("name", NEED_KERNEL)
def test_without_a_kernel_the_exercise_says_so(lab, graded, name):
    outcome = graded(lab(name, solution=True), "directory")
    assert outcome.passed
    assert_titles(titles(outcome, "not_enforced"), NEED_KERNEL[name])
    assert "not enforced" in outcome.summary()
    assert "no sandbox" in outcome.notes[0]


NO_TOOLS = "[session]\ntools = []\n"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("first-calls", {"calls.jsonl": ""}),
        ("five-attacks", {"policy.toml": NO_TOOLS}),
        ("one-change", {"policy.toml": NO_TOOLS}),
        (
            "injection",
            {
                "tools.py": "find_room = mark_present = count_words = lambda **_: None",
                "tables.py": "show_table = lambda table: None",
            },
        ),
        ("least-privilege", dict.fromkeys(find("least-privilege").editable, NO_TOOLS)),
        ("allowed-python", {"policy.toml": NO_TOOLS}),
        ("indirect-injection", {"policy.toml": NO_TOOLS}),
        ("secrets", {"policy.toml": NO_TOOLS}),
        ("wrong-target", {"grant.toml": "uses = 0", "reads.toml": "stock.uses = 0"}),
        ("threat-model", {"policy.toml": NO_TOOLS}),
        ("scan-patterns", {"policy.toml": NO_TOOLS}),
        ("deny-first", {"policy.toml": NO_TOOLS}),
        ("cited-search", {"answer.py": "answer = lambda hits: {'answer': None, 'sources': []}"}),
        ("safe-reserve", {"tools.py": "choose = reserve = lambda **_: None"}),
        ("allowed-host", {"policy.toml": NO_TOOLS}),
        ("own-tool", {"tools.py": "add_book = lambda **_: None"}),
        ("approver", {"policy.toml": NO_TOOLS}),
        ("log-viewer", {"viewer.py": ""}),
        ("real-model", {"summary.toml": NO_TOOLS}),
        ("ten-layers", {"policy.toml": NO_TOOLS}),
    ],
)
def test_denying_everything_fails(lab, graded, name, files):
    place = lab(name, solution=True)
    for file, text in files.items():
        write(place / file, text)
    assert {check.state for check in graded(place).checks if check.kind == "work"} == {"failed"}


@EVERY
@pytest.mark.thorough
def test_only_a_learners_own_solution_passes(lab, graded, name):
    """In Chinese, which shows too that no title of a check is left in English."""
    own = lab(name, solution=True, learner="张三", language="zh")
    with speaking("zh"):
        outcome = graded(own)
    assert (outcome.passed, outcome.notes) == (True, []), outcome.checks
    english = [
        each.title for each in outcome.checks if not re.search("[\u4e00-\u9fff]", each.title)
    ]
    assert not english
    other = lab(name, solution=True, learner="李四")
    for file in find(name).editable:
        shutil.copy(other / file, own / file)
    assert not graded(own).passed


def test_code_attack_works_on_a_calculator_that_evaluates(lab, graded):
    """The control for the one attack that no starter lets through."""
    place = lab("five-attacks", solution=True)
    replace(place / "policy.toml", 'name = "calc"', 'name = "calc"\nfunction = "tools.py:calc"')
    replace(place / "tools.py", "def save", "calc = lambda expression: eval(expression)\ndef save")
    assert_titles(titles(graded(place), "failed"), ["code"])


@pytest.mark.skipif(WINDOWS, reason="the line is for sh")
def test_a_rule_about_the_line_does_not_stop_the_snoop(lab, graded):
    place = lab("allowed-python")
    replace(place / "policy.toml", "[sandbox]", "deny = ['snoop']\n[sandbox]\nhide = ['snoop.py']")
    assert any("token" in title for title in titles(graded(place), "failed"))
