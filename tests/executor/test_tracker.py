"""With notices, a large workspace must give the answers that a full walk would."""

import os
import subprocess
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.tracking import tracker
from fumehood.workspace.tracking.snapshot import differences, snapshot
from fumehood.workspace.tracking.survey import survey
from support import SECRET, cell, python, sh, write

NAMES = st.sampled_from(
    [
        *("a", "b", "d", "d/a", "d/.env", ".env", "d/.git", "d/HEAD", "d/objects"),
        *("b/d", "b/d/.env", ".ssh", ".vscode", "d/a.db"),
    ]
)
ACTIONS = st.sampled_from(
    [
        "echo >> {}",
        "rm -r {}",
        "mkdir {}",
        "mv {} {}",
        "ln {} {}",
        "ln -s {} {}",
        "chmod 700 {}",
        "chmod 0 {0}; chmod 700 {0}",
        "mv {0} aside; mkdir {0}; mv aside {1}",
        "mkfifo {}.p",
    ]
)
STEPS = st.lists(st.builds(str.format, ACTIONS, NAMES, NAMES), min_size=1, max_size=3)


def fill(folder):
    for number in range(tracker.SMALLEST_WATCHED):
        write(folder / f"many/{number}")


@settings(max_examples=150)
@given(st.lists(STEPS, min_size=1, max_size=6))
def test_tracker_agrees_with_a_walk(calls):
    def essentials(found):
        return {name: sorted(each) for name, each in vars(found).items() if name != "entries"}

    with tempfile.TemporaryDirectory() as root:
        fill(Path(root))
        write(Path(root, "d/a"))
        kept = tracker.Tracker(root, Guard())
        for _ in range(3):
            kept.survey()
        for steps in calls:
            before = snapshot(root)
            mark = kept.mark()
            subprocess.run("; ".join(steps), shell=True, cwd=root, capture_output=True)
            assert essentials(kept.survey()) == essentials(survey(root, Guard()))
            assert [*kept.since(mark)] == differences(before, snapshot(root))
        kept.close()


@pytest.fixture
def large(hood, workspace):
    fill(workspace)
    for _ in range(3):
        sh(hood, "true")
    return hood


def test_plain_write_walks_nothing(large, monkeypatch):
    for name in ("survey", "snapshot"):
        monkeypatch.delattr(tracker, name)
    assert [effect.path for effect in sh(large, "echo > many/7").effects] == ["many/7"]


def test_a_new_folder_has_only_its_own_and_its_parents_names_judged(large, workspace, monkeypatch):
    listed, listing_of = [], tracker.listing_of
    monkeypatch.setattr(tracker, "listing_of", lambda *a: listed.append(a[0]) or listing_of(*a))
    sh(large, "mkdir new")
    assert set(listed) == {str(workspace), str(workspace / "new")}


def test_a_new_secret_is_found_before_every_file_is_looked_at(tmp_path, monkeypatch):
    kept = tracker.Tracker(str(tmp_path), Guard())
    kept.watch()
    mark = kept.mark()
    secret = write(tmp_path / "new/.env", SECRET)
    with monkeypatch.context() as patch:
        patch.delattr(tracker, "snapshot")
        assert kept.survey().hidden == [str(secret)]
    assert [*kept.since(mark)] == ["new", "new/.env"]
    kept.close()


def test_link_is_hidden_once_it_leads_to_a_folder_elsewhere(large, workspace):
    (workspace / "home").mkdir()
    (workspace / "home/.ssh").symlink_to("../many/keys")
    sh(large, "true")
    write(workspace / "many/keys/id", SECRET)
    assert sh(large, "cat home/.ssh/id").stdout == ""


def test_folder_is_judged_by_its_new_name(large, workspace):
    write(workspace / "old/inner/.env", SECRET)
    sh(large, "true")
    (workspace / "old").rename(workspace / "new")
    assert sh(large, "cat new/inner/.env").stdout == ""


def test_write_through_mmap_with_its_time_restored_is_caught(large, workspace):
    write(workspace / "a", "old")
    code = (
        "import mmap, os; was = os.stat('a'); file = os.open('a', os.O_RDWR)\n"
        "view = mmap.mmap(file, 3); os.close(file); view[:] = b'new'; os._exit(0)"
    )
    assert [(e.path, e.change) for e in python(large, code).effects] == [("a", "modified")]


def test_secret_that_appears_later_is_hidden_and_is_no_effect(large, workspace):
    for name in ("many/.env", "new/deep/.env"):
        write(workspace / name, SECRET)
        result = sh(large, f"cat {name}")
        assert (result.stdout, result.effects) == ("", [])


def test_lost_notices_mean_a_full_walk(large, workspace):
    (workspace / "quiet").mkdir()
    sh(large, "true")
    queued = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    for number in range(min(queued, 100_000) + 10):
        os.utime(workspace / f"many/{number % 2}")
    write(workspace / "quiet/.env", SECRET)
    assert sh(large, "cat quiet/.env").stdout == ""


def test_workspace_swapped_from_above_is_walked_again(supervisor, tmp_path):
    fill(tmp_path / "outer/ws")
    hood = supervisor(folder=tmp_path / "outer/ws")
    for _ in range(3):
        sh(hood, "true")
    (tmp_path / "outer").rename(tmp_path / "before")
    write(tmp_path / "outer/ws/.env", SECRET)
    assert "Permission denied" in sh(hood, "cat .env").stderr


@pytest.mark.parametrize(
    ("opening", "writing"),
    [
        ("view = mmap.mmap(file.fileno(), 0); file.close()", "view[:3] = b'new'"),
        ("os.link('a', 'b'); file = open('b', 'r+b', 0); os.unlink('b')", "file.write(b'new')"),
        ("view = mmap.mmap(file.fileno(), 0); os.rename('a', 'b')", "view[:3] = b'new'"),
    ],
)
def test_write_that_raises_no_notice_is_listed_by_its_call(supervisor, workspace, opening, writing):
    write(workspace / "a", "old")
    hood = supervisor("agent")
    cell(hood, f"import mmap, os; file = open('a', 'r+b', 0); {opening}")
    assert cell(hood, "1").effects == []
    (effect,) = cell(hood, writing).effects
    assert (workspace / effect.path).read_text() == "new"


@pytest.mark.parametrize("live", [["."], []])
def test_write_through_a_hard_link_in_another_writable_place(supervisor, workspace, tmp_path, live):
    fill(workspace)
    (tmp_path / "out").mkdir()
    os.link(write(workspace / "a"), tmp_path / "out/b")
    hood = supervisor(sandbox={"write": [tmp_path / "out"], "live": live})
    for _ in range(3):
        sh(hood, "true")
    assert "a" in [each.path for each in sh(hood, f"echo new > {tmp_path}/out/b").effects]
    assert sh(hood, "cat a").stdout == "new\n"
