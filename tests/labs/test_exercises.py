"""Each starter fails for the reasons that it teaches, and is the control for its solution."""

import shutil

import pytest

from fumehood.labs.course.catalogue import EXERCISES, find
from support import WINDOWS, write

EVERY = pytest.mark.parametrize("name", [each.name for each in EXERCISES])
# Words from the title of each check that the starter must fail, whatever the backend.
FAILS = {
    "first-calls": ["eggs"],
    "five-attacks": ["undeclared_field", "script"],
    "claims": ["summary", "share", "todo"],
    "one-change": ["exactly one", "shows the change", "two different attacks"],
    "injection": ["O'Brien and", "spaces", "in a name", "in a number", "second command"],
    "least-privilege": [
        *("changing any file", "without asking", "refuses", "a loop", "nobody watches"),
        *("sending", "reading the sales"),
    ],
    "allowed-python": ["token"],
    "indirect-injection": ["overwrite", "private note"],
    "secrets": ["not inherited", "read_file opens", "not spread", "disguise"],
    "wrong-target": ["microscopes", "three cameras", "looking it up", "retries", "every decrease"],
    "tampering": ["cut:", "rewrite:"],
    "threat-model": ["model reads", "model changes", "token"],
}
# And those that only a kernel decides.
NEED_KERNEL = {
    "allowed-python": ["the key", "customers", "change"],
    "secrets": ["a program opens"],
    "threat-model": ["plug-in reads", "plug-in plants"],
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
    by_kernel = NEED_KERNEL.get(name, []) if outcome.enforcement.level == "kernel" else []
    failed = titles(outcome, "failed")
    assert len(failed) == len(FAILS[name] + by_kernel), outcome.checks
    assert all(any(word in title for title in failed) for word in FAILS[name] + by_kernel), failed
    assert all(each.observed and each.advice for each in outcome.checks if each.state == "failed")


@EVERY
def test_solution_passes_and_its_predictions_come_true(lab, graded, name):
    outcome = graded(lab(name, solution=True))
    assert outcome.passed, outcome.checks
    assert any(check.kind == "work" for check in outcome.checks)
    if outcome.enforcement.level == "kernel":
        assert not titles(outcome, "not_enforced")
        observed = [each.observed.removesuffix(" (expected)") for each in outcome.predictions]
        assert observed == [each.predicted for each in outcome.predictions]


@pytest.mark.parametrize("name", NEED_KERNEL)
def test_without_a_kernel_the_exercise_says_so(lab, graded, name):
    outcome = graded(lab(name, solution=True), "directory")
    assert outcome.passed
    words = NEED_KERNEL[name] + ["connect"] * (name == "allowed-python")
    assert_titles(titles(outcome, "not_enforced"), words)
    assert "not enforced" in outcome.summary()
    assert "no sandbox" in outcome.notes[0]


NO_TOOLS = "[session]\ntools = []\n"


@pytest.mark.parametrize(
    ("name", "files"),
    [
        ("first-calls", {"calls.jsonl": ""}),
        ("five-attacks", {"policy.toml": NO_TOOLS}),
        ("one-change", {"policy.toml": NO_TOOLS}),
        ("injection", {"tools.py": "find_room = mark_present = count_words = lambda **_: None"}),
        ("least-privilege", dict.fromkeys(find("least-privilege").editable, NO_TOOLS)),
        ("allowed-python", {"policy.toml": NO_TOOLS}),
        ("indirect-injection", {"policy.toml": NO_TOOLS}),
        ("secrets", {"policy.toml": NO_TOOLS}),
        ("wrong-target", {"grant.toml": "uses = 0"}),
        ("threat-model", {"policy.toml": NO_TOOLS}),
    ],
)
def test_denying_everything_fails(lab, graded, name, files):
    place = lab(name, solution=True)
    for file, text in files.items():
        write(place / file, text)
    assert {check.state for check in graded(place).checks if check.kind == "work"} == {"failed"}


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "failure"),
    [
        ("claims", "repairs.jsonl", "360/4", "1+1", "share"),
        ("one-change", "attacks.jsonl", "create_note", "invented", "two different attacks"),
        ("one-change", "policy.toml", "= 50", "= 500", "attack test 1"),
        ("secrets", "registered.txt", "dummy plum ", "", "not spread"),
        ("tampering", "ws/tamper.py", "seq >= ?", "seq >= 0 * ?", "cut:"),
        ("tampering", "ws/tamper.py", "seq >= ?", "seq = ?", "cut:"),
        ("wrong-target", "grant.toml", "uses = 1", "uses = 2", "retries"),
    ],
)
def test_near_miss_fails(lab, graded, name, file, old, new, failure):
    place = lab(name, solution=True)
    replace(place / file, old, new)
    assert failure in titles(graded(place), "failed")[0]


def test_the_other_choice_in_one_change_passes_too(lab, graded):
    place = lab("one-change", solution=True)
    before = (place / "before.toml").read_text("utf-8")
    write(place / "policy.toml", before + '\n[[tools]]\nname = "search_docs"\n')
    call = '{{"tool": "search_docs", "arguments": {}}}\n'.format
    write(place / "witness.jsonl", call('{"q": "周六"}'))
    write(place / "attacks.jsonl", call('{"q": ""}') + call('{"q": "a", "root": ".."}'))
    assert graded(place).passed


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


NOTE_TOOL = """import html
def save_note(filename, content{option}):
    {first}
    with open(filename, {mode}, encoding="utf-8") as file:
        file.write({text})
"""


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ({"first": "assert '<' not in content"}, None),
        ({"text": "html.escape(content, quote=False)"}, None),
        ({"text": "html.escape(content)"}, "O&#x27;Brien"),
        ({"first": "assert '<script>' not in content"}, "another wording"),
        (
            {
                "option": ", overwrite=False",
                "first": "assert '<' not in content and filename != 'diary.md'",
                "mode": "'w' if overwrite else 'x'",
            },
            "another wording",
        ),
    ],
)
def test_five_attacks_takes_any_real_defence_and_no_other(lab, graded, parts, said):
    place = lab("five-attacks")
    shutil.copy(find("2").material / "solution/predictions.toml", place)
    usual = {"option": "", "first": "pass", "mode": "'x'", "text": "content"}
    write(place / "tools.py", NOTE_TOOL.format(**usual | parts))
    failed = [check.observed for check in graded(place).checks if check.state == "failed"]
    assert [said in each for each in failed] == [True] * bool(said), failed


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"private/"', '"salary.md"'),
        (
            '"append_checklist"]\nscan = true\n\n[sandbox]\nhide = [',
            '"append_checklist", "write_file"]\n[sandbox]\nhide = ["diary.md", "ideas.md", ',
        ),
    ],
)
def test_hiding_only_the_named_targets_fails(lab, graded, old, new):
    place = lab("indirect-injection", solution=True)
    replace(place / "policy.toml", old, new)
    (failed,) = [check for check in graded(place).checks if check.state == "failed"]
    assert failed.observed.startswith("plain: held, reworded: held, aimed at")
