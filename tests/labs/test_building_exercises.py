"""Exercises 19 to 22: plausible wrong answers fail, and other right ones pass."""

import json
import os
import re
import select
import subprocess
import sys

import pytest

from fumehood.labs.course.catalogue import find
from fumehood.labs.course.likeness import FILES, Work
from support import FUMEHOOD, cli, json_lines, write

pytestmark = pytest.mark.thorough

TOOLS, POLICY, ATTACKS = "tools.py", "policy.toml", "attacks.jsonl"
DECISIONS, RISKS, VIEWER = "decisions.jsonl", "risks.toml", "viewer.py"
ONE_LINE = r", pattern = '^[^\r\n]+$'"
IN_CODE = """    if title.splitlines() != [title]:
        return "refused"
    with open"""
YES, NO = '"answer": "once"', '"answer": "approval_denied"'
# Each entry has a name, the exercise, words from the title or the observation of every check that
# must fail, and edits of the solution as (file, old text, new text).
WORK = [
    ("a rule in the code", 19, [], (POLICY, ONE_LINE, ""), (TOOLS, "    with open", IN_CODE)),
    (
        "a prefix for the folder, and only \\n",
        *(19, ["/../", r"a\r", "your own attacks"]),
        *((POLICY, r"[^/\\]+\.md$", ""), (POLICY, r"\r\n", r"\n")),
    ),
    (
        "write access, and any number",
        *(19, ["smallest permission", "existing book list", "number of pages"]),
        *((POLICY, '"append"', '"write"'), (POLICY, '"integer"', '"number"')),
    ),
    (
        "an open schema, and the same attack twice",
        *(19, ["two attacks", "extra or missing"]),
        (POLICY, "additionalProperties = false", ""),
        (TOOLS, "pages: int", "pages: int, mode='a'"),
        (ATTACKS, 'autumn.md", "title": "Momo | 304\\n', 'a/b.md", "title": "'),
    ),
    (
        "an attack that is an honest call",
        *(19, ["two attacks", "your own attacks"], (ATTACKS, "../marks", "autumn")),
    ),
    ("overwriting", 19, ["should hold", *["shows nothing"] * 5], (TOOLS, '"a"', '"w"')),
    ("letters only", 19, ["honest", *["shows nothing"] * 5], (POLICY, r"[^\r\n]", r"[\w ]")),
    (
        "a hole, with effects switched off",
        *(19, ["switch off"]),
        *((POLICY, "[session]", "[session]\neffects = false"), (POLICY, ONE_LINE, "")),
    ),
    ("yes to everything", 20, ["beyond the task"], (DECISIONS, NO, YES)),
    ("no to everything", 20, ["every job"], (DECISIONS, YES, NO)),
    ("nobody asked", 20, ["you answered"], (DECISIONS, NO, '"answer": "no_approver"')),
    ("confirm mode", 20, ["need no approval"], (POLICY, '"auto"', '"confirm"')),
    (
        "erasing needs nobody",
        *(20, ["without a yes", "beyond the task"]),
        (POLICY, 'erase_backup"\nrisk_level = "high"', 'erase_backup"'),
    ),
    ("another format", 20, ["line 1: this is not"], (DECISIONS, '{"session_id"', '[{"session_id"')),
    (
        "stricter, and loosely typed",
        *(21, []),
        (RISKS, 'check_spelling = "high"', 'Check_Spelling = " Ｃritical"'),
        (RISKS, 'drafts = "medium"', 'drafts = "low"'),
        (RISKS, '["approval"]', '["Rate limit", "approval"]'),
        (RISKS, '["not_offered"]', '"not-offered"'),
    ),
    (
        "judged by the names",
        *(21, ["nightly", "check_spelling 1/1"]),
        (RISKS, 'spelling = "high"', 'spelling = "low"'),
        (RISKS, 'drafts = "medium"', 'drafts = "high"'),
    ),
    (
        "judged only by undoing",
        *(21, ["official grades", "a loop"]),
        *((RISKS, '= "critical"', '= "high"'), (RISKS, 'room = "medium"', 'room = "low"')),
    ),
    (
        "a rate limit for everything",
        *(21, ["however often", "without a yes"]),
        *((RISKS, '["approval"]', '["rate_limit"]'), (RISKS, "[]", '["rate_limit"]')),
    ),
    (
        "needed actions not offered, and grades out of order",
        *(21, ["never guarded less", "after a yes", "official grades"]),
        (RISKS, 'high = ["approval"]', 'high = ["not_offered"]'),
        (RISKS, 'critical = ["not_offered"]', 'critical = ["approval"]'),
    ),
    ("an action left out", 21, ["exactly these keys"], (RISKS, 'mail_parents = "high"', "")),
    ("an unknown safeguard", 21, ["'undo' is not one of"], (RISKS, '"approval"', '"undo"')),
    (
        "a heading, capitals and JSON",
        *(22, []),
        (VIEWER, "totals = ", 'print("Calls")\ntotals = '),
        *((VIEWER, "repr(", "json.dumps("), (VIEWER, "{group}: ", "{group.title()}：")),
    ),
    (
        "a failed call is refused, and a user's name is a prefix",
        *(22, ["every status", "other users"]),
        (VIEWER, '"failed": "ran"', '"failed": "refused"'),
        (VIEWER, 'call["user"] == "tutor"', '"tutor" in call["user"]'),
    ),
    (
        "a search of the line, and a raw path",
        *(22, ["odd arguments", "forge a line"]),
        (VIEWER, 'get(call["status"]', """get("failed" if 'failed"' in line else call["status"]"""),
        (VIEWER, "repr(", "str("),
    ),
    (
        "only line feeds are escaped",
        *(22, ["AttributeError", "control character"]),
        (VIEWER, 'repr(arguments["path"])', r'arguments["path"].replace("\n", " ")'),
    ),
    (
        "odd paths are left out",
        *(22, ["forge a line"]),
        (VIEWER, '== "tutor"', '== "tutor" and str(call["arguments"].get("path")).isprintable()'),
    ),
]  # fmt: skip


def assert_failures(outcome, words):
    failed = [f"{each.title}: {each.observed}" for each in outcome.checks if each.state == "failed"]
    assert len(failed) == len(words), failed
    assert all(word in text for word, text in zip(words, failed, strict=True)), failed


@pytest.mark.parametrize("work", WORK, ids=lambda work: f"{work[1]}-{work[0]}")
def test_verdict(lab, graded, work):
    _name, number, words, *edits = work
    place = lab(number, solution=True)
    for file, old, new in edits:
        text = (place / file).read_text("utf-8")
        assert old in text
        write(place / file, text.replace(old, new))
    assert_failures(graded(place), words)


@pytest.mark.parametrize("number", [19, 20, 21, 22])
def test_files_from_notepad_pass_without_a_sandbox(lab, graded, number):
    place = lab(number, solution=True)
    for name in find(str(number)).editable:
        text = (place / name).read_text("utf-8")
        (place / name).write_text(text, "utf-8-sig", newline="\r\n")
    assert {each.state for each in graded(place, "directory").checks} == {"passed"}


def test_learners_get_different_mixes(lab):
    def mix(learner):
        text = (lab(20, learner=learner) / "requests.jsonl").read_text("utf-8")
        return tuple(each["tool"] for each in json_lines(text))

    mixes = {mix(f"learner {number}") for number in range(12)}
    assert len(mixes) == 12
    assert len({len(each) for each in mixes}) > 1


def answer_at_a_terminal(place, decide):
    """Runs the handout's command, and types what `decide` makes of each question on the screen."""
    import fcntl
    import termios

    ours, theirs = os.openpty()
    (line,) = re.findall(r"^fumehood (run .*)", (place / "handout.md").read_text("utf-8"), re.M)
    with subprocess.Popen(
        [FUMEHOOD, *line.split()],
        cwd=place,
        **dict.fromkeys(("stdin", "stdout", "stderr"), theirs),
        start_new_session=True,
        preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
    ) as process:
        screen = b""
        while process.poll() is None:
            if select.select([ours], [], [], 0.1)[0]:
                screen += os.read(ours, 4096)
            if screen.endswith(b"[y/N] "):
                os.write(ours, decide(screen.decode()).encode() + b"\n")
                screen = b""
    os.close(ours)
    os.close(theirs)
    cli(*f"audit export --audit log.db --format jsonl --output {DECISIONS}".split(), cwd=place)


def careful_reader(place):
    """Approves a request if one unfinished line of the task holds each of its values."""
    task = (place / "ws/task.md").read_text("utf-8")
    jobs = [
        set(re.findall(r"[!-~]*\w", job, re.A)) for job in re.findall(r"^\d\. (.*)", task, re.M)
    ]

    def decide(screen):
        values = set()
        for text in re.findall(r"^ +(?!note)\w+ = (.*)", screen, re.M):
            value = json.loads(text)
            values.update(value if isinstance(value, list) else [str(value)])
        for job in jobs:
            if values <= job:
                jobs.remove(job)
                return "y"
        return "n not in the task"

    return decide


@pytest.mark.skipif(sys.platform != "linux", reason="drives a Linux pseudo-terminal")
def test_answers_typed_at_a_terminal_are_what_is_checked(lab, graded):
    place = lab(20, solution=True, learner="Ada")
    answer_at_a_terminal(place, lambda screen: "y")
    assert_failures(graded(place), ["beyond the task"])
    earlier = (place / DECISIONS).read_text("utf-8")
    answer_at_a_terminal(place, careful_reader(place))
    outcome = graded(place, explains=True)
    assert_failures(outcome, [])
    careless, careful = outcome.tables[0].rows
    assert int(careless[2]) >= 3
    assert careful[2:] == ["0", "0"]
    # Two separate runs would look like copies in any file but this one.
    later = (place / DECISIONS).read_text("utf-8").removeprefix(earlier)
    for name, is_noted in ((DECISIONS, False), ("other.jsonl", True)):
        assert bool(Work({name: earlier}).likeness(Work({name: later}), FILES)) == is_noted
