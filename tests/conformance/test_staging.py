"""Dry runs, review and undo, on an overlay where there is one and on a copy."""

import hashlib
import json
import os
import shutil
import subprocess
import sys

import pytest

from fumehood.executor import ConfigurationError
from fumehood.profiles.linux import bwrap
from fumehood.workspace.publishing import publisher
from support import SECRET, cli, codes, git, listing, logged_calls, need, output, sh, write

UPHEAVAL = (
    "echo new >> edited; rm gone; chmod 700 script; ln -sf gone link; mkdir -p new/empty; "
    "rm -r tree; mkdir tree; echo fresh > tree/fresh; mv folder renamed; "
    "rm becomes-folder; mkdir becomes-folder; touch becomes-folder/f; "
    "rm -r becomes-file; echo > becomes-file; touch same; echo x > new/locked; chmod 400 new/locked"
)
REVIEW = {
    "session": {"mode": "review", "tools": ["run_terminal", "write_file", "append_checklist"]}
}


@pytest.fixture(autouse=True, params=["overlay if offered", "copy"])
def method(request, monkeypatch, chosen_path):
    if request.param == "copy":
        offered = bwrap.flags
        monkeypatch.setattr(bwrap, "flags", lambda program: offered(program) - {"--overlay"})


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


def seen(result):
    return {effect.path: effect.change for effect in result.effects}


def terminal(hood, line):
    return hood.call("run_terminal", {"cmd": line})


def test_dry_run_shows_what_a_real_run_does_and_touches_nothing(supervisor, furnished, log):
    before = contents(furnished)
    dry = sh(supervisor(dry_run=True), UPHEAVAL + "; cat edited; pwd")
    assert (output(dry), dry.dry_run) == (f"edited\nnew\n{furnished}\n", True)
    assert contents(furnished) == before
    assert "--- a/edited\n+++ b/edited\n@@ -1,1 +1,2 @@\n edited\n+new\n" in dry.diff
    assert "(mode 644 becomes 700)" in dry.diff
    assert listing(log.with_name("audit.db.undo")) == []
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


def test_stage_keeps_every_guard(supervisor, workspace):
    write(workspace / "app/.env", SECRET)
    write(workspace / ".git/config", "config")
    line = "cat app/.env; mv app moved; cat moved/.env; echo > .git/config; touch ../out; echo ran"
    result = sh(supervisor(keep_undo=True), line)
    assert result.stdout == "ran\n"
    assert ((workspace / "app/.env").read_text(), (workspace / ".git/config").read_text()) == (
        SECRET,
        "config",
    )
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
    assert "(and 2 new files that git ignores)" in asked[0].diff
    assert (workspace / "build/b").exists()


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
    assert "has changed since" in result.error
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
    crash = f"""
import itertools, os
from fumehood.executor import Supervisor
count = itertools.count(1)
def dying(function):
    def call(*names, **options):
        if options and next(count) == {step}:  # Only the workspace is reached by descriptor.
            os._exit(9)
        return function(*names, **options)
    return call
os.rename, os.rmdir = dying(os.rename), dying(os.rmdir)
hood = Supervisor('{furnished}', audit='{log}', keep_undo=True)
hood.undo() if '{during}' == 'undo' else hood.exec(['sh', '-c', '{UPHEAVAL}'])
"""
    assert subprocess.run([sys.executable, "-c", crash], check=False).returncode == 9
    assert contents(furnished) != before
    following = sh(supervisor(), "true")
    assert ([each.code for each in following.warnings], contents(furnished)) == (
        ["recovered"],
        before,
    )


def test_undo_data_is_kept_within_its_size_and_age(supervisor, workspace, log, monkeypatch):
    monkeypatch.setattr(publisher, "LARGEST_STORE", 25_000)
    hood = supervisor(keep_undo=True)
    calls = []
    for name in "abc":
        write(workspace / name, "x" * 10_000)
        calls.append(sh(hood, f"rm {name}").call_id)
    os.utime(log.with_name("audit.db.undo") / calls[1], (0, 0))
    assert [hood.undo(call).status for call in calls] == ["rejected", "rejected", "executed"]


def test_oversized_or_overdeep_changes_are_dropped_whole(supervisor, workspace, log):
    hood = supervisor(keep_undo=True)
    dig = "import os\nfor _ in range(2500): os.mkdir('d'); os.chdir('d')"
    for command in (["sh", "-c", "truncate -s 600M a b"], [sys.executable, "-c", dig]):
        assert "nothing was applied" in hood.exec(command).error
        assert listing(workspace) == listing(log.with_name("audit.db.undo")) == []


def test_what_cannot_be_staged_is_refused(supervisor, tmp_path):
    out = write(tmp_path / "out/file").parent
    with pytest.raises(ConfigurationError, match="workspace alone"):
        supervisor(sandbox={"write": [out]}, dry_run=True)
    with pytest.raises(ConfigurationError, match="workspace alone"):
        supervisor(sandbox={"write": [out]}).set_mode("review")
    with pytest.raises(ConfigurationError, match="cannot promise a dry run"):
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
    assert "nothing was applied" in sh(supervisor(keep_undo=True), "mv data fifo").error
    assert data.read_text() == "precious"


def test_damaged_undo_data_is_refused_and_blocks_no_later_call(supervisor, furnished, log):
    hood = supervisor(keep_undo=True)
    older, newer = (
        log.with_name("audit.db.undo") / sh(hood, f"echo new > {name}").call_id
        for name in ("edited", "gone")
    )
    (older / "applied.json").write_text("{")
    (copy,) = (file for file in newer.iterdir() if file.suffix != ".json")
    saved = copy.read_bytes()
    copy.write_bytes(b"")
    assert "damaged" in hood.undo().findings[0].message
    assert (furnished / "gone").read_text() == "new\n"
    copy.write_bytes(saved)
    assert (hood.undo().status, (furnished / "gone").read_text()) == ("executed", "gone\n")


def test_recovery_leaves_what_was_moved_meanwhile_and_lets_work_go_on(supervisor, furnished, log):
    folder = log.with_name("audit.db.undo")
    call = folder / sh(supervisor(keep_undo=True), "rm folder/c gone").call_id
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
