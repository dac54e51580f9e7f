"""Publishing many files at once."""

import os

import pytest
from copies import Agent, state

from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.views import stage
from support import write


@pytest.mark.parametrize("memory", [0, 1000, 1 << 25])
def test_files_arrive_whole_with_their_times_wherever_they_waited(workspace, monkeypatch, memory):
    monkeypatch.setattr(stage, "_MEMORY", memory)
    with Agent(workspace) as agent, agent.call() as copy:
        for size in (0, 1, 600, 700, 1 << 16, (1 << 16) + 1):
            (copy / str(size)).write_bytes(os.urandom(size))
            os.utime(copy / str(size), ns=(size, size))
        written = state(copy)
    assert state(workspace) == written
    assert all(file.stat().st_mtime_ns == int(file.name) for file in workspace.iterdir())


def test_the_disk_is_synced_unless_tools_only_add_files(workspace, monkeypatch):
    synced = []
    monkeypatch.setattr(Tree, "sync", lambda tree: synced.append(tree.root))
    with Agent(workspace) as agent:
        with agent.call() as copy:
            files = [write(copy / str(number), "text") for number in range(100)]
        assert synced == []
        with agent.call():
            for file in files:
                file.unlink()
        assert synced.count(str(workspace)) == 1
        agent.hood.undo()
        assert synced.count(str(workspace)) == 2


def test_many_folders_that_move_at_once_are_published(workspace):
    for number in range(100):
        write(workspace / f"old{number}/deep/a", str(number))
    with Agent(workspace) as agent, agent.call() as copy:
        for number in range(100):
            (copy / f"old{number}").rename(copy / f"new{number}")
        moved = state(copy)
    assert state(workspace) == moved
