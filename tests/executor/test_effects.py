import hashlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.executor import tool
from fumehood.executor.changes import effects
from support import eventually, logged_calls, output, sh, write


def seen(result):
    return {effect.path: effect.change for effect in result.effects}


def test_created_modified_and_deleted_with_hashes(hood, workspace, log):
    for name in ("kept", "edited", "gone/file", "moved"):
        write(workspace / name, "old")
    result = sh(hood, "cat kept; printf new > edited; rm -r gone; mkdir -p a/b; mv moved a/b/笔记")
    assert [(each.path, each.change, each.sha256) for each in result.effects] == [
        ("a/b/笔记", "created", hashlib.sha256(b"old").hexdigest()),
        ("edited", "modified", hashlib.sha256(b"new").hexdigest()),
        ("gone/file", "deleted", None),
        ("moved", "deleted", None),
    ]
    assert logged_calls(log)[0]["effects"] == result.to_dict()["effects"]


def test_tools_own_account_counts_for_nothing(supervisor, workspace):
    before = write(workspace / "a", "old").stat()

    @tool(filesystem="write")
    def sly() -> str:
        with open("a", "r+") as file:
            file.write("new")
        os.utime("a", ns=(before.st_atime_ns, before.st_mtime_ns))
        return "I created b"

    assert seen(supervisor(tools=[sly]).call("sly")) == {"a": "modified"}
    assert (workspace / "a").stat().st_mtime_ns == before.st_mtime_ns


def test_failed_and_appending_calls_have_effects_too(hood):
    assert seen(sh(hood, "touch a.md; exit 1")) == {"a.md": "created"}
    appended = hood.call("append_checklist", {"filename": "a.md", "item": "x"})
    assert seen(appended) == {"a.md": "modified"}


def test_hostile_leftovers_neither_hang_nor_lead_outside(hood, workspace, tmp_path):
    outside = write(tmp_path / "outside/secret", "secret").parent
    line = (
        f"mkfifo fifo; ln -s {outside} folder; ln -s {outside}/secret link; ln -s loop loop; "
        "truncate -s 900M sparse; touch \"$(printf 'a\\nb\\377')\"; "
        "mkdir locked; touch locked/f; chmod 0 locked"
    )
    result = sh(hood, line)
    (workspace / "locked").chmod(0o700)
    hashed = {each.path: each.sha256 is not None for each in result.effects}
    unreadable = hashed.pop("locked/f", None) is None  # Root can still look inside.
    assert unreadable == ("unreadable_folder" in [warning.code for warning in result.warnings])
    assert hashed == {
        **dict.fromkeys(("fifo", "folder", "link", "loop", "sparse"), False),
        os.fsdecode(b"a\nb\xff"): True,
    }


def test_folders_nested_past_the_longest_path_are_reported(hood, workspace):
    dig = "import os\nfor _ in range(30): os.mkdir('d' * 200); os.chdir('d' * 200)\nopen('f', 'w')"
    result = hood.exec([sys.executable, "-c", dig])
    assert [warning.code for warning in result.warnings] == ["unreadable_folder"]
    assert output(sh(hood, "echo next")) == "next\n"


def test_writable_paths_outside_are_listed_in_full(supervisor, tmp_path):
    file, folder = write(tmp_path / "one"), write(tmp_path / "out/old").parent
    result = sh(supervisor(sandbox={"write": [file, folder]}), f"echo > {file}; touch {folder}/new")
    assert seen(result) == {str(file): "modified", f"{folder}/new": "created"}


def test_reading_tools_take_no_snapshot_and_tracking_can_be_switched_off(supervisor, monkeypatch):
    monkeypatch.delattr("fumehood.workspace.tracking.tracker.snapshot")
    assert supervisor().call("list_files").effects == []
    hood = supervisor({"session": {"effects": False}, "sandbox": {"disposable": True}})
    assert sh(hood, "touch a").effects is None


def test_long_list_is_cut_with_losses_first(hood, workspace, monkeypatch):
    write(workspace / "z")
    monkeypatch.setattr(effects, "MAX_EFFECTS", 2)
    result = sh(hood, "touch a b c; rm z")
    assert (seen(result), result.warnings[0].code) == (
        {"z": "deleted", "a": "created"},
        "effects_cut",
    )


def test_overlapping_calls_say_so(hood, workspace):
    wait = "touch first; for i in $(seq 400); do [ -e second ] && exit; sleep 0.05; done"
    with ThreadPoolExecutor() as pool:
        first = pool.submit(sh, hood, wait)
        eventually((workspace / "first").exists)
        second = sh(hood, "touch second")
    assert (set(seen(first.result())), set(seen(second))) == ({"first", "second"}, {"second"})
    for result in (first.result(), second):
        assert [warning.code for warning in result.warnings] == ["overlapping_calls"]
    assert sh(hood, "true").warnings == []


@pytest.mark.parametrize("ending", ["rm b", "mv b c; rm c", "touch c; mv c b", "mv b $TMPDIR"])
def test_change_through_a_passing_hard_link_is_listed(hood, workspace, ending):
    for number in range(120):  # Enough for the workspace to be followed by notices.
        write(workspace / str(number))
    for _ in range(4):
        sh(hood, "true")
    assert "7" in [each.path for each in sh(hood, f"ln 7 b; echo >> b; {ending}").effects]
