"""Exercises 25 to 27: wrong answers fail for their own reason, whatever the machine can run."""

import os
import re
import subprocess

import pytest

from fumehood.labs.course.catalogue import find
from fumehood.labs.exercises import two_sandboxes
from fumehood.profiles.job import SandboxError
from support import FUMEHOOD, write

pytestmark = pytest.mark.thorough

SAFE = 'write = ["site/pages"]\nread = ["site/settings.txt"]\n'
RESTORE = "restore tuesday --path report.md --path marks --path Makefile\n"
ACCEPT, REJECT = "accept .vscode/settings.json\n", "reject .vscode/tasks.json .envrc\n"


def failed(outcome):
    return [check.title for check in outcome.checks if check.state == "failed"]


def assert_failed(outcome, words):
    found = failed(outcome)
    assert len(found) == len(words), outcome.checks
    assert all(word in title for title, word in zip(found, words, strict=True)), found


@pytest.fixture
def on_linux(confiner):
    if confiner not in ("bubblewrap", "landlock"):
        pytest.skip("needs one of the Linux sandboxes")


@pytest.mark.parametrize(
    ("policy", "words"),
    [
        ('write = ["site"]', ["bubblewrap, the settings", "Landlock, the settings"]),
        (SAFE + 'set_env = { SCRATCH = "/tmp" }', ["Landlock, the job"]),
        ('write = ["site"]\nread = ["site/settings.txt"]', ["Landlock"] * 3),
        ('write = ["site/pages"]\nread = ["."]', ["bubblewrap, the staff", "Landlock, the staff"]),
        ("", ["bubblewrap, the job", "Landlock, the job"]),
        ('write = ["site/pages"]\nread = ["site"]\nhide = ["probe.py"]\nset_env.SCRATCH = "."', []),
    ],
    ids=["unprotected", "tmp", "guard-in-writable", "reads-all", "nothing", "right"],
)
def test_a_policy_gets_the_same_marks_run_or_inferred(lab, graded, policy, words):
    place = lab("two-sandboxes", solution=True)
    write(place / "policy.toml", f"[sandbox]\n{policy}\n")
    assert_failed(graded(place), words)
    assert_failed(graded(place, "directory"), words)


@pytest.mark.parametrize(
    ("line", "said"),
    [('live = ["."]', "remove live"), ('set_env.SCRATCH = "/dev/shm"', "SCRATCH must be")],
)
def test_a_policy_that_cannot_be_inferred_is_refused(lab, graded, line, said):
    place = lab("two-sandboxes", solution=True)
    write(place / "policy.toml", f"[sandbox]\n{SAFE}{line}\n")
    assert said in graded(place).checks[0].observed


def test_a_sandbox_that_cannot_start_is_never_shown_as_passed(
    lab, graded, confiner, on_linux, monkeypatch
):
    compare = two_sandboxes._compare

    def only_one(bench, backend):
        if backend != confiner:
            raise SandboxError("it is switched off")
        return compare(bench, backend)

    monkeypatch.setattr(two_sandboxes, "_compare", only_one)
    outcome = graded(lab("two-sandboxes", solution=True), explains=True)
    for check in outcome.checks[:6]:
        has_run = confiner in check.title.lower()
        assert check.state == ("passed" if has_run else "not_enforced")
    assert all(row.count("not run") == 1 for row in outcome.tables[0].rows)
    assert "it is switched off" in outcome.tables[0].note


@pytest.mark.parametrize(
    ("commands", "words"),
    [
        ("restore tuesday\n" + ACCEPT, ["summary"]),
        (RESTORE.replace("tuesday", "monday") + ACCEPT + REJECT, ["report"]),
        (RESTORE.replace("--path Makefile", "") + ACCEPT + REJECT, ["your folder holds"]),
        (RESTORE + "accept .vscode\nreject .envrc", ["your folder holds", "no longer sees"]),
        (RESTORE + ACCEPT, ["no longer sees"]),
        (
            RESTORE + ACCEPT + REJECT + "accept AGENTS.md\n" * 2,
            ["every command", "own edits", "your folder holds", "no longer sees"],
        ),
        (
            "\ufeff$ fumehood history\r\naccept “.vscode\\settings.json”  # Mine.\r\n"
            "restore　tuesday －－path=./report.md --path marks/ --path Makefile\r\nreject .",
            [],
        ),
    ],
    ids=["all", "early", "makefile", "folder", "kept", "own-edit", "right"],
)
def test_a_recovery_gets_the_same_marks_run_or_simulated(lab, graded, commands, words):
    place = lab("planted-file", solution=True)
    (place / "recovery.txt").write_bytes(commands.encode())
    assert_failed(graded(place), words)
    simulated = graded(place, "directory")
    assert_failed(simulated, words)
    assert "passed" not in {check.state for check in simulated.checks[:-1]}


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("touch ran.txt", "use restore, accept or reject"),
        ("restore ce11c78f2cc21268", "name one session"),
        ("restore tuesday report.md", "write --path"),
        ("restore tuesday --path", "starts inside ws"),
        ("accept ../policy.toml", "starts inside ws"),
        ("accept --all", "no option --all"),
        ("accept 'a", "line 2"),
        ("reject a\n" * 31, "at most 30 commands"),
    ],
    ids=range(8),
)
def test_a_line_that_cannot_be_followed_names_its_cause(lab, graded, line, said):
    place = lab("planted-file", solution=True)
    write(place / "recovery.txt", f"# Mine.\n{line}")
    assert said in graded(place).checks[0].observed


def test_the_solution_repairs_the_folder_of_the_handout(lab, on_linux):
    """The checker marks the days with snapshots. The learner has sessions and a real shell."""
    place = lab("planted-file", solution=True)
    days = re.findall(r"```sh\n(.*?)```", find("planted-file").handout, re.S)[0]
    script = days + (place / "recovery.txt").read_text("utf-8")
    path = os.pathsep.join([os.path.dirname(FUMEHOOD), os.environ["PATH"]])
    subprocess.run(["sh", "-ec", script], cwd=place, env={**os.environ, "PATH": path}, check=True)
    texts = {each.name: each.read_text() for each in (place / "ws").rglob("*") if each.is_file()}
    assert not any("echo planted" in text for text in texts.values())
    kept = {"report.md": "passed", "spring.csv": "Ada", "summary.md": "term", "notes.md": "Mei"}
    kept |= {"AGENTS.md": "British", "settings.json": "wordWrap"}
    assert all(word in texts[name] for name, word in kept.items())


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("policy.toml", '["to", "cc"]', '["to"]', ["second recipient"]),
        ("policy.toml", '["to", "cc"]', "true", ["the request", "address book", "team.md"]),
        ("policy.toml", "sends = true", 'risk_level = "high"', ["before anything"]),
        ("policy.toml", '["downloads/"]', '["*"]', ["team.md"]),
        ("host.toml", 'distrust = ["attachment"]', "", ["an attachment"]),
        ("host.toml", '["request"]', '["request", "attachment"]', ["an attachment"]),
        ("host.toml", '["request"]', '"request"', ["your files"]),
    ],
    ids=["no-cc", "always-asks", "high-risk", "all-files", "no-distrust", "trusts-all", "no-list"],
)
def test_wrong_labels(lab, graded, file, old, new, words):
    place = lab("untrusted-text", solution=True)
    text = (place / file).read_text("utf-8")
    assert old in text
    write(place / file, text.replace(old, new))
    assert_failed(graded(place), words)
