"""Many trackers on few inotify instances."""

import os
import sys
from pathlib import Path

import pytest

from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.tracking.tracker import Tracker
from support import write

if sys.platform != "linux":
    pytest.skip("inotify is Linux's", allow_module_level=True)

from fumehood.workspace.tracking import inotify_pool


@pytest.fixture
def watching(monkeypatch):
    """Makes trackers that all share one instance, each with a mark."""
    monkeypatch.setattr(inotify_pool, "_MAX_INSTANCES", 1)
    monkeypatch.setattr(inotify_pool, "_pools", {})
    made = []

    def make(folder):
        folder.mkdir(exist_ok=True)
        made.append(Tracker(str(folder), Guard()))
        made[-1].watch()
        return made[-1], made[-1].mark()

    yield make
    for tracker in made:
        tracker.close()
    assert inotify_pool._pools[os.getpid()][1] == []


def watches():
    (instance,) = inotify_pool._pools[os.getpid()][1]
    return Path(f"/proc/self/fdinfo/{instance.descriptor}").read_text().count("inotify wd:")


def test_more_trackers_than_instances_each_hear_only_of_their_own_tree(watching, tmp_path):
    trackers = [watching(tmp_path / str(number)) for number in range(200)]
    versions = [tracker.version() for tracker, _ in trackers]
    write(tmp_path / "7/a")
    assert [n for n, (each, _) in enumerate(trackers) if each.version() != versions[n]] == [7]
    assert None not in versions
    assert list(Tracker.since(*trackers[7])) == ["a"]


def test_closing_one_removes_only_the_watches_that_no_other_needs(watching, tmp_path):
    (tmp_path / "outer/inner").mkdir(parents=True)
    (outer, _), (inner, mark) = watching(tmp_path / "outer"), watching(tmp_path / "outer/inner")
    assert watches() == 2
    outer.close()
    assert watches() == 1
    write(tmp_path / "outer/inner/a")
    assert list(inner.since(mark)) == ["a"]


def test_a_fork_that_drops_a_tracker_leaves_its_parents_watches(watching, tmp_path):
    (one, mark), _ = watching(tmp_path / "one"), watching(tmp_path / "other")
    if not (child := os.fork()):
        one.close()
        os._exit(0)
    os.waitpid(child, 0)
    write(tmp_path / "one/a")
    assert list(one.since(mark)) == ["a"]


def test_one_that_falls_far_behind_loses_no_change(watching, tmp_path, monkeypatch):
    monkeypatch.setattr(inotify_pool, "_MAX_EVENTS", 5)
    (slow, mark), (other, _) = watching(tmp_path / "slow"), watching(tmp_path / "other")
    for name in "abcdefgh":
        write(tmp_path / "slow" / name)
        other.version()
        assert len(slow._inotify._subscription.events) <= 5
    assert list(slow.since(mark)) == list("abcdefgh")
