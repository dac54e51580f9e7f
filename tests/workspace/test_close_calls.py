"""Orders of events that are rare, and that would each lose or block work."""

import os
import shutil
import time

import pytest
from copies import Agent, do_without_notices, state

from fumehood.workspace.paths.tree import Tree
from support import git, write


@pytest.fixture
def agent(workspace):
    with Agent(workspace) as agent:
        yield agent


def texts(root):
    return {path: entry[2].decode() for path, entry in state(root).items() if entry[0] == "file"}


def test_tool_removes_a_folder_that_has_just_been_brought_in(agent, workspace):
    agent.look()
    write(workspace / "new/file", "text")
    with agent.call() as copy:
        shutil.rmtree(copy / "new")
    assert state(workspace) == {}


def test_owners_edit_with_the_same_size_and_time_wins(agent, workspace):
    for name in ("a", "b"):
        os.utime(write(workspace / name, name), (1, 1))
    with agent.call() as copy:
        write(copy / "a", "tool's")
        (workspace / "b").rename(workspace / "a")
    assert (texts(workspace), [path for path, _ in agent.kept("conflict")]) == ({"a": "b"}, ["a"])


def test_owner_writes_one_of_two_equal_files_as_both_are_removed(agent, workspace, monkeypatch):
    def remove_and_write(tree, path, expected):
        remove(tree, path, expected)
        monkeypatch.setattr(Tree, "remove", remove)
        write(workspace / "a", "the owner's")

    remove = Tree.remove
    for name in ("a", "b"):
        write(workspace / name, "equal")
    with agent.call() as copy:
        for name in ("a", "b"):
            (copy / name).unlink()
        monkeypatch.setattr(Tree, "remove", remove_and_write)
    assert agent.hood.undo().status == "executed"
    assert texts(workspace) == {"a": "the owner's", "b": "equal"}


def test_folder_that_cannot_be_emptied_blocks_no_other_change(agent, workspace):
    write(workspace / "a/b/.mcp.json", "{}")
    with agent.call() as copy:
        shutil.rmtree(copy / "a")
        write(copy / "a", "a file")
        write(copy / "other", "text")
    assert texts(workspace) == {"a/b/.mcp.json": "{}", "other": "text"}
    assert [path for path, _ in agent.kept("conflict")] == ["a"]


def test_owners_file_replaces_a_folder_with_a_held_file(agent, workspace):
    with agent.call() as copy:
        write(copy / "a/.mcp.json", "{}")
    (workspace / "a").rmdir()
    write(workspace / "a", "a file")
    assert texts(agent.look()) == {"a": "a file"}
    assert [path for path, _ in agent.kept("conflict")] == ["a/.mcp.json"]


def test_owners_edits_reach_files_that_a_tool_has_linked(agent, workspace):
    with agent.call() as copy:
        os.link(write(copy / "a", "tool's"), copy / "b")
    for name in ("a", "b"):
        write(workspace / name, name)
    assert (texts(agent.look()), agent.kept()) == ({"a": "a", "b": "b"}, [])


def test_lock_of_a_killed_git_is_gone_in_the_next_session(workspace, monkeypatch):
    do_without_notices(monkeypatch)
    git(workspace, "init", "--template=")
    with Agent(workspace) as agent, agent.call() as copy:
        write(copy / ".git/index.lock")
    with Agent(workspace) as agent:
        assert (agent.look(), (copy / ".git/index.lock").exists()) == (copy, False)


def test_restore_keeps_the_commits_that_the_owners_reflog_names(agent, workspace):
    commit = ("commit", "--allow-empty", "-m")
    git(workspace, "init", "--template=")
    git(workspace, *commit, "first")
    time.sleep(0.03)  # A git file that is newer would keep the objects by itself.
    point = agent.hood.snapshot()
    with agent.call() as copy:
        git(copy, *commit, "the tool's")
    git(workspace, *commit, "the owner's")
    git(workspace, "reset", "--soft", "HEAD~")
    assert agent.hood.restore(point).status == "executed"
    assert git(workspace, "log", "--format=%s") == "first\n"
    git(workspace, "fsck", "--full")
