"""Dry runs, review and undo."""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from fumehood.executor import ConfigurationError
from fumehood.workspace.publishing import publisher
from support import (
    SECRET,
    cli,
    codes,
    git,
    listing,
    logged_calls,
    need,
    output,
    seen_workspace,
    sh,
    warned,
    write,
)

UPHEAVAL = (
    "echo new >> edited; rm gone; chmod 700 script; ln -sf gone link; mkdir -p new/empty; "
    "rm -r tree; mkdir tree; echo fresh > tree/fresh; mv folder renamed; "
    "rm becomes-folder; mkdir becomes-folder; touch becomes-folder/f; "
    "rm -r becomes-file; echo > becomes-file; touch same; echo x > new/locked; chmod 400 new/locked"
)
REVIEW = {
    "session": {"mode": "review", "tools": ["run_terminal", "write_file", "append_checklist"]}
}


@pytest.fixture
def furnished(workspace):
    names = "edited gone same script tree/a/b folder/c becomes-folder becomes-file/d"
    for name in names.split():
        write(workspace / name, f"{name}\n", 0o644)
    (workspace / "link").symlink_to("edited")
    return workspace


def contents(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.is_file() and (path.read_bytes(), path.stat().st_mode)

    return {name: described(folder / name) for name in listing(folder)}


def folder_of(log, call_id):
    plans = log.with_name("audit.db.undo").glob("*/applied.json")
    return next(p.parent for p in plans if json.loads(p.read_text())["call_id"] == call_id)


def seen(result):
    return {effect.path: effect.change for effect in result.effects}


def terminal(hood, line):
    return hood.call("run_terminal", {"cmd": line})


def test_dry_run_shows_what_a_real_run_does_and_touches_nothing(supervisor, furnished, log):
    before = contents(furnished)
    hood = supervisor(dry_run=True)
    dry = sh(hood, UPHEAVAL + "; cat edited; pwd")
    assert (output(dry), dry.dry_run) == (f"edited\nnew\n{seen_workspace(hood)}\n", True)
    assert contents(furnished) == before
    assert "--- a/edited\n+++ b/edited\n@@ -1,1 +1,2 @@\n edited\n+new\n" in dry.diff
    assert "(mode 644 becomes 700)" in dry.diff
    assert codes(supervisor().undo()) == ["nothing_to_undo"]
    real = sh(supervisor(), UPHEAVAL)
    # A copy's comparison is by content, so a mere touch is no change.
    assert dry.effects == [effect for effect in real.effects if effect.path != "same"]


def test_kept_call_equals_a_plain_one_and_undo_restores_everything(supervisor, furnished, tmp_path):
    before = contents(furnished)
    plain = shutil.copytree(furnished, tmp_path / "plain", symlinks=True)
    subprocess.run(["sh", "-c", UPHEAVAL], cwd=plain, check=True)
    kept = sh(supervisor(keep_undo=True), UPHEAVAL)
    assert (kept.status, contents(furnished)) == ("executed", contents(plain))
    undone = supervisor().undo()
    assert (undone.status, undone.value, contents(furnished)) == ("executed", kept.call_id, before)
    assert codes(supervisor().undo()) == ["nothing_to_undo"]


def test_copy_keeps_every_guard(supervisor, workspace):
    write(workspace / "app/.env", SECRET)
    config = write(workspace / ".git/config", "[core]\n")
    line = "cat app/.env; mv app moved; cat moved/.env; echo 'pager = x' >> .git/config; "
    hood = supervisor(keep_undo=True)
    assert sh(hood, line + "touch ../out; echo ran").stdout == "ran\n"
    assert sh(hood, "cat moved/.env").stdout == ""
    assert ((workspace / "moved/.env").read_text(), config.read_text()) == (SECRET, "[core]\n")
    assert not (workspace.parent / "out").exists()


def test_git_commit_can_be_undone(supervisor, workspace):
    need("git")
    git(workspace, "init", "-q")
    git(workspace, "commit", "-qm", "first", "--allow-empty")
    hood = supervisor(keep_undo=True)
    output(sh(hood, "touch a && git add a && git commit -qm second"))
    assert git(workspace, "log", "--format=%s") == "second\nfirst\n"
    hood.undo()
    assert (git(workspace, "log", "--format=%s"), git(workspace, "status", "-s")) == ("first\n", "")


def test_review_applies_additions_and_asks_about_the_rest(supervisor, furnished, log):
    asked = []
    hood = supervisor(REVIEW, approver=lambda request: asked.append(request) or len(asked) > 1)
    assert (terminal(hood, "echo > added").status, asked) == ("executed", [])
    before = contents(furnished)
    assert "added" in before
    refused = terminal(hood, "echo > also; rm gone")
    assert (codes(refused), refused.effects, contents(furnished)) == (
        ["approval_denied"],
        [],
        before,
    )
    assert seen(asked[0]) == {"also": "created", "gone": "deleted"}
    assert ("  | -gone" in asked[0].text, asked[0].scope) == (True, None)
    assert seen(hood.call("write_file", {"path": "gone", "content": "x"})) == {"gone": "modified"}
    assert (len(asked), (furnished / "gone").read_text()) == (2, "x")
    assert [call.get("approval", {}).get("answer") for call in logged_calls(log)] == [
        None,
        "approval_denied",
        "once",
    ]


def test_review_does_not_show_new_files_that_git_ignores(supervisor, workspace):
    write(workspace / ".gitignore", "build/\nconftest.py\n")
    write(workspace / "a")
    asked = []
    hood = supervisor(REVIEW, approver=lambda request: asked.append(request) or True)
    terminal(hood, "mkdir build __pycache__; touch build/b __pycache__/a.pyc conftest.py; echo >a")
    assert seen(asked[0]) == {"a": "modified", "conftest.py": "created"}
    assert "(and 1 new files that git ignores)" in asked[0].diff
    assert (workspace / "build/b").exists()
    assert not (workspace / "__pycache__/a.pyc").exists()


def test_call_cannot_ignore_its_own_files_in_a_review(supervisor, workspace):
    write(workspace / "a")
    asked = []
    terminal(supervisor(REVIEW, approver=asked.append), "echo b > .gitignore; touch b; rm a")
    assert "b" in seen(asked[0])


def test_review_drops_a_change_to_compiled_python_unasked(supervisor, workspace):
    compiled = write(workspace / "__pycache__/a.pyc", "old")
    assert terminal(supervisor(REVIEW), f"echo new > {compiled}; touch b").status == "executed"
    assert (compiled.read_text(), (workspace / "b").exists()) == ("old", True)


def test_review_stages_an_append(supervisor, workspace):
    note = write(workspace / "a.md", "title\n")
    arguments = {"filename": "a.md", "item": "x"}
    assert codes(supervisor(REVIEW).call("append_checklist", arguments)) == ["no_approver"]
    assert note.read_text() == "title\n"
    supervisor(REVIEW, approver=lambda _: True).call("append_checklist", arguments)
    assert note.read_text() == "title\n- [ ] x\n"


@pytest.mark.parametrize(
    "line",
    [
        "mkdir .git/hooks; touch .git/hooks/pre-commit",
        "mkdir .husky; touch .husky/pre-commit",
        "mkdir -p bare/objects; touch bare/HEAD",
        "ln -s .. up",
        "ln -s .. up.sample",
        "touch conftest.py",
        "ln -s . here; ln -s here/.. up",
    ],
)
def test_review_asks_about_a_flagged_creation(supervisor, workspace, line):
    write(workspace / ".git/config", "[core]\n\thooksPath = .husky\n")
    assert codes(terminal(supervisor(REVIEW), line)) == ["no_approver"]
    assert listing(workspace) == [".git", ".git/config"]


@pytest.mark.parametrize("meddling", ["edit", "create", "link"])
def test_change_made_during_a_review_is_never_overwritten(
    supervisor, furnished, tmp_path, meddling
):
    outside = write(tmp_path / "outside/c", "folder/c\n", 0o644).parent
    after = {}

    def meddle(_):
        if meddling == "link":
            shutil.rmtree(furnished / "folder")
            (furnished / "folder").symlink_to(outside)
        else:
            write(furnished / ("edited" if meddling == "edit" else "new"), "mine")
        after.update(contents(furnished))
        return True

    result = terminal(
        supervisor(REVIEW, approver=meddle), "rm gone; echo | tee edited new folder/c"
    )
    assert (result.status, result.effects, contents(furnished)) == ("failed", [], after)
    assert "changed" in result.error
    assert (outside / "c").read_text() == "folder/c\n"


def test_undo_refuses_a_later_change_but_spares_unrelated_ones(supervisor, furnished):
    hood = supervisor(keep_undo=True)
    first = sh(hood, "rm gone; echo 1 > edited; mkdir made; touch made/f")
    sh(hood, "echo 2 > edited")
    assert codes(hood.undo(first.call_id)) == ["undo_conflict"]
    assert not (furnished / "gone").exists()
    write(furnished / "made/mine")
    assert [hood.undo().status for _ in range(2)] == ["executed"] * 2
    assert ((furnished / "edited").read_text(), listing(furnished / "made")) == (
        "edited\n",
        ["mine"],
    )


@pytest.mark.parametrize("during", ["apply", "undo"])
@pytest.mark.parametrize("step", [1, 4, 7, 10])
def test_crash_half_way_loses_nothing(supervisor, furnished, log, during, step):
    before = contents(furnished)
    if during == "undo":
        sh(supervisor(keep_undo=True), UPHEAVAL)
    start = contents(furnished)
    crash = f"""
import itertools, os
from fumehood.executor import Supervisor
from fumehood.workspace.paths.tree import Tree
count = itertools.count(1)
def dying(function):
    def call(tree, *names, **options):
        done = function(tree, *names, **options)
        if tree.root == '{furnished}' and next(count) == {step}:
            os._exit(9)
        return done
    return call
Tree.put, Tree.remove = dying(Tree.put), dying(Tree.remove)
hood = Supervisor('{furnished}', audit='{log}', keep_undo=True)
hood.undo() if '{during}' == 'undo' else hood.exec(['sh', '-c', '{UPHEAVAL}'])
"""
    assert subprocess.run([sys.executable, "-c", crash], check=False).returncode == 9
    assert contents(furnished) != start
    following = sh(supervisor(), "true")
    assert (warned(following), contents(furnished)) == (["recovered"], start)
    if during == "undo":
        assert (supervisor().undo().status, contents(furnished)) == ("executed", before)


def test_undo_data_is_kept_within_its_size_and_age(supervisor, workspace, log, monkeypatch):
    hood, calls = supervisor(keep_undo=True), []
    for name, days in (("a", 8), ("b", 3), ("c", 2), ("d", 0)):
        write(workspace / name, name * 100_000)
        calls.append(sh(hood, f"rm {name}").call_id)
        os.utime(folder_of(log, calls[-1]), (time.time() - days * 86400,) * 2)
    assert hood.undo(calls[0]).status == "rejected"
    monkeypatch.setattr(publisher, "LARGEST_HISTORY", 250_000)
    assert [hood.undo(call).status for call in calls[1:3]] == ["rejected", "executed"]
    monkeypatch.setattr(publisher, "LARGEST_HISTORY", 1)
    assert hood.undo(calls[3]).status == "executed"  # The owner's files stay for a day.


def test_overdeep_folders_block_neither_later_calls_nor_undo(supervisor, workspace, tmp_path):
    hood = supervisor(keep_undo=True)
    dig = "import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')"
    try:
        start = hood.snapshot()
        hood.exec([sys.executable, "-c", dig])
        output(sh(hood, "touch a"))
        assert (workspace / "a").exists()
        assert (hood.restore(start).status, os.listdir(workspace)) == ("executed", [])
    finally:
        hood.close()
        subprocess.run(["rm", "-rf", tmp_path], check=True)  # Too deep for pytest to remove.


def test_what_cannot_be_staged_is_refused(supervisor, tmp_path):
    out = write(tmp_path / "out/file").parent
    with pytest.raises(ConfigurationError, match="only the workspace"):
        supervisor(sandbox={"write": [out]}, dry_run=True)
    with pytest.raises(ConfigurationError, match="only the workspace"):
        supervisor(sandbox={"write": [out]}).set_mode("review")
    with pytest.raises(ConfigurationError, match="cannot support a dry run"):
        supervisor(backend="directory", dry_run=True)


def test_command_line(furnished, log):
    common = ["--workspace", furnished, "--audit", log]
    assert "-gone" in cli("exec", *common, "--dry-run", "--", "rm", "gone").stderr
    cli("exec", *common, "--keep-undo", "--", "rm", "gone")
    assert not (furnished / "gone").exists()
    assert "created gone" in cli("undo", "--audit", log).stdout
    assert (furnished / "gone").read_text() == "gone\n"
    assert cli("undo", *common).returncode == 1


def test_review_asks_about_an_addition_to_a_virtual_environment(supervisor, workspace):
    write(workspace / ".venv/pyvenv.cfg")
    assert codes(terminal(supervisor(REVIEW), "touch .venv/start.pth")) == ["no_approver"]


def test_review_prompt_masks_secrets_and_names_an_empty_folder(supervisor, workspace):
    secrets = ['dum"my\\pass-123', "first-dummy-line\nsecond-dummy-line"]
    write(workspace / "a", "\n".join([*secrets, ""]))
    (workspace / "empty").mkdir()
    asked = []
    hood = supervisor(REVIEW, approver=asked.append, secrets=secrets)
    result = terminal(hood, "cat a a > b; echo >> a; rmdir empty")
    assert "dum" not in asked[0].text + result.diff
    assert '"empty" is removed' in asked[0].text


def test_times_and_folder_permissions_are_applied_and_restored(supervisor, workspace):
    os.utime(write(workspace / "stamp"), (0, 0))
    (workspace / "shared").mkdir()
    (workspace / "shared").chmod(0o2777)
    hood = supervisor(keep_undo=True)
    output(sh(hood, "touch stamp; mkdir -m 770 made; rmdir shared"))
    assert (workspace / "stamp").stat().st_mtime > 0
    assert (workspace / "made").stat().st_mode & 0o7777 == 0o770
    hood.undo()
    assert (workspace / "shared").stat().st_mode & 0o7777 == 0o2777


def test_file_moved_onto_a_fifo_is_not_lost(supervisor, workspace):
    os.mkfifo(workspace / "fifo")
    data = write(workspace / "data", "precious")
    hood = supervisor(keep_undo=True)
    assert warned(sh(hood, "mv data fifo")) == ["conflict"]
    assert (hood.undo().status, (workspace / "fifo").is_fifo()) == ("executed", True)
    assert data.read_text() == "precious"


def test_damaged_undo_data_is_refused_and_blocks_no_later_call(supervisor, furnished, log):
    hood = supervisor(keep_undo=True)
    older, newer = (
        folder_of(log, sh(hood, f"echo new > {name}").call_id) for name in ("edited", "gone")
    )
    (older / "applied.json").write_text("{")
    (copy,) = (file for file in newer.iterdir() if file.suffix != ".json")
    saved = copy.read_bytes()
    copy.write_bytes(b"")
    assert "damaged" in hood.undo().findings[0].message
    assert (furnished / "gone").read_text() == "new\n"
    copy.write_bytes(saved)
    assert (hood.undo().status, (furnished / "gone").read_text()) == ("executed", "gone\n")
    assert "damaged" in hood.undo().findings[0].message


def test_recovery_leaves_what_was_moved_meanwhile_and_lets_work_go_on(supervisor, furnished, log):
    folder = log.with_name("audit.db.undo")
    call = folder_of(log, sh(supervisor(keep_undo=True), "rm folder/c gone").call_id)
    (call / "applied.json").rename(call / "pending.json")  # As a crash would have left it.
    (folder / "unfinished").touch()
    (furnished / "folder").rename(furnished / "moved")
    (warning,) = sh(supervisor(), "true").warnings
    assert ("except folder/c" in warning.message, (furnished / "gone").exists()) == (True, True)
    assert b"folder/c\n" in [file.read_bytes() for file in call.iterdir()]
    assert sh(supervisor(), "true").warnings == []


def test_undo_data_of_format_1_still_opens(supervisor, workspace, log):
    old, new = (hashlib.sha256(text).hexdigest() for text in (b"old", b"new"))
    write(workspace / "made/a", "new", 0o644)
    folder = write(log.with_name("audit.db.undo") / "0123456789abcdef" / old, "old").parent
    changes = [
        ["gone", ["file", 0o600, old], None],
        ["link", ["link", 0, "gone"], None],
        ["made", None, ["folder", 0o755, ""]],
        ["made/a", None, ["file", 0o644, new]],
    ]
    plan = {"format": 1, "workspace": str(workspace), "time": 0, "changes": changes}
    write(folder / "applied.json", json.dumps({**plan, "format": 2}))
    assert "upgrade fumehood" in supervisor().undo().findings[0].message
    write(folder / "applied.json", json.dumps(plan))
    assert supervisor().undo().value == folder.name
    assert contents(workspace) == {"gone": (b"old", 0o100600), "link": "gone"}
