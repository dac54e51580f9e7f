"""Seeded random edits by the owner and by tools, checked against what each side wrote.

FUMEHOOD_TEST_SEEDS=500 runs that many seeds of each test.
"""

import contextlib
import os
import random
import shutil
import subprocess

import pytest
from copies import FOLDER, Agent, do_without_notices, state

from fumehood.workspace.tracking.inotify_pool import OVERFLOW, Subscription
from fumehood.workspace.tracking.snapshot import snapshot
from support import git, write

SEEDS = range(int(os.environ.get("FUMEHOOD_TEST_SEEDS", "3")))
HIDDEN, HELD, SECRET = ".env", ".mcp.json", b"dummy-secret"
EDITS = [
    *["write", "write", "write", "save", "remove", "remove", "rename", "rename"],
    *["folder", "link", "chmod", "hard link", "guarded", "guarded"],
]


def remove(path):
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


class Editor:
    """Every text is new, and all have one length, so that a size never gives a change away."""

    def __init__(self, seed):
        self.random, self.count = random.Random(seed), 0

    def edit(self, root, *, is_owner):
        kind, path = self.random.choice(EDITS), self._place(root)
        names = [name for name in sorted(state(root)) if not name.endswith(HIDDEN)]
        old = root / self.random.choice(names or ["a"])
        self.count += 1
        text = f"{'owner' if is_owner else 'tools'} {self.count:05}"
        print(text, kind, path.relative_to(root), old.relative_to(root))
        if kind == "guarded":
            path = path.with_name(self.random.choice([HIDDEN, HELD]))
            if path.name == HIDDEN and is_owner:
                text = f"{SECRET.decode()} {text}"
            elif path.name == HIDDEN and os.path.lexists(path):
                return  # A sandbox has a mount there.
        with contextlib.suppress(OSError):  # Many random edits are impossible.
            self._carry_out(kind, path, old, text)

    def _carry_out(self, kind, path, old, text):
        if kind == "remove":
            remove(old)
            return
        if kind == "chmod":
            if old.is_file():
                old.chmod(old.stat().st_mode ^ 0o100)
            return
        path.parent.mkdir(parents=True, exist_ok=True)
        if kind == "rename":
            old.rename(path)
        elif kind == "hard link":
            os.link(old, path, follow_symlinks=False)
        elif kind == "save":
            write(path.with_name("draft"), text).rename(path)
        elif kind == "folder":
            remove(path)
            path.mkdir()
        elif kind == "link":
            remove(path)
            path.symlink_to(f"/nowhere/{text}")
        else:
            if not path.is_file():
                remove(path)
            path.write_text(text)

    def _place(self, root):
        return root.joinpath(*self.random.choices("abc", k=self.random.choice([1, 2, 2, 3])))


def furnish(workspace):
    for name in ("a/a", "a/b", "b/a/c", "c", f"b/{HELD}"):
        write(workspace / name, f"first {name:5}")
    write(workspace / "a" / HIDDEN, SECRET.decode())


def changed(before, after):
    return {path for path in before.keys() | after.keys() if before.get(path) != after.get(path)}


def is_near(path, others):
    return any(f"{path}/".startswith(f"{p}/") or p.startswith(f"{path}/") for p in others)


def check_publication(agent, touched, before, owners, copy_before, tools):
    """The last four are the workspace's and the copy's `state`, before and after the edits."""
    now, kept = state(agent.workspace), agent.kept()
    by_owner, by_tools = changed(before, owners), changed(copy_before, tools)
    for path in changed(owners, now):
        if FOLDER not in (owners.get(path), now.get(path)) or owners.get(path, FOLDER) != FOLDER:
            assert path not in by_owner, f"the owner's edit of {path} is lost"
            assert path in by_tools, f"nobody changed {path}"
        assert not (path.endswith(HELD) and now.get(path, FOLDER) != FOLDER), f"{path} got through"
    guarded = {path for path in [*owners, *tools, *copy_before] if path.endswith((HIDDEN, HELD))}
    guarded |= changed(before, copy_before)  # Held changes from earlier rounds.
    for path in by_tools:
        wanted = tools.get(path)
        if not is_near(path, by_owner | touched | guarded):
            assert now.get(path) == wanted, f"{path} was not published"
        elif wanted not in (None, FOLDER, ("file", 0, b"")):
            assert now.get(path) == wanted or (path, wanted) in kept, f"the tool's {path} is lost"
    secrets = [[e for e in each.values() if SECRET in repr(e).encode()] for each in (owners, now)]
    assert all(entry in secrets[1] for entry in secrets[0]), "a secret is lost"


def check_convergence(agent):
    copy, workspace = state(agent.look()), state(agent.workspace)
    assert SECRET not in repr(copy).encode()
    held = [path for path, _ in agent.kept("held")]
    for path in changed(copy, workspace):
        is_stand_in = path.endswith(HIDDEN) and path in workspace and path in copy
        assert is_stand_in or is_near(path, held), f"the sides differ at {path}"


def play_round(agent, editor, *, owner_edits=True, meanwhile=lambda: None):
    workspace = agent.workspace
    if owner_edits and editor.random.random() < 0.5:
        editor.edit(workspace, is_owner=True)
    with agent.call() as copy:
        before, copy_before, stamps = state(workspace), state(copy), snapshot(str(workspace)).stamps
        for _ in range(editor.random.randint(1, 6)):
            is_owner = owner_edits and editor.random.random() < 0.4
            editor.edit(workspace if is_owner else copy, is_owner=is_owner)
        meanwhile()
        owners, tools = state(workspace), state(copy)
        touched = changed(stamps, snapshot(str(workspace)).stamps)
    print("published")
    check_publication(agent, touched, before, owners, copy_before, tools)
    check_convergence(agent)


def lose_notices(monkeypatch, chance):
    """As the kernel does when its queue is full: the notices go, and one says so."""
    take = Subscription.take

    def overflowing(self):
        events = take(self)
        return [(OVERFLOW, 0, 0, b"")] if events and chance.random() < 0.5 else events

    monkeypatch.setattr(Subscription, "take", overflowing)


@pytest.mark.parametrize("notices", ["all", "some", "none"])
@pytest.mark.parametrize("seed", SEEDS)
def test_no_edit_is_lost_and_the_sides_converge(workspace, monkeypatch, seed, notices):
    editor = Editor(f"{seed} {notices}")
    if notices == "some":
        lose_notices(monkeypatch, random.Random(seed))
    elif notices == "none":
        do_without_notices(monkeypatch)
    furnish(workspace)
    for _ in range(2):
        with Agent(workspace) as agent:
            check_convergence(agent)
            for _ in range(6):
                play_round(agent, editor)
        print("closed")
        editor.edit(workspace, is_owner=True)


@pytest.mark.parametrize("seed", SEEDS)
def test_two_agents_share_a_workspace(workspace, seed):
    """To each, what the other publishes is an edit of the owner's."""
    editor = Editor(f"{seed} two")
    furnish(workspace)
    with Agent(workspace) as one, Agent(workspace) as other:
        for _ in range(5):
            play_round(one, editor, meanwhile=lambda: play_round(other, editor))  # noqa: B023
            check_convergence(other)
            one, other = other, one


@pytest.mark.parametrize("seed", SEEDS)
def test_restoring_gives_back_every_byte(workspace, seed):
    editor = Editor(f"{seed} restore")
    furnish(workspace)
    start = state(workspace)
    with Agent(workspace) as agent:
        point = agent.hood.snapshot()
        for _ in range(8):
            play_round(agent, editor, owner_edits=False)
        end = state(workspace)
        result = agent.hood.restore(point)
        assert (result.status, state(workspace)) == ("executed", start)
        assert "not_restored" not in [each.code for each in result.warnings]
        check_convergence(agent)
        assert (agent.hood.undo(result.call_id).status, state(workspace)) == ("executed", end)
        check_convergence(agent)


GIT_STEPS = [
    *[["add -A", "commit -m work"]] * 3,
    ["add -A"],
    ["status"],
    ["stash"],
    ["gc --prune=now"],
    ["reset --hard HEAD~"],
    ["checkout -b topic{}"],
    ["checkout main"],
]


@pytest.mark.parametrize("seed", SEEDS)
def test_repository_stays_whole_while_both_sides_use_git(workspace, seed):
    chance = random.Random(seed)

    def work(root, number):
        write(root / chance.choice("abc"), f"text {number}")
        for step in chance.choice(GIT_STEPS):
            print(root.name, step)
            with contextlib.suppress(subprocess.CalledProcessError):
                git(root, *step.format(number).split())

    write(workspace / "a", "first")
    for step in ("init -b main --template=", "add -A", "commit -m first"):
        git(workspace, *step.split())
    with Agent(workspace) as agent:
        point = agent.hood.snapshot()
        for number in range(0, 40, 10):
            with agent.call() as copy:
                for step in range(chance.randint(1, 3)):
                    work(chance.choice([workspace, copy, copy]), number + step)
            print("published")
            git(workspace, "fsck", "--full")
            assert (
                state(agent.look(), with_git=True).keys() == state(workspace, with_git=True).keys()
            )
            assert git(copy, "for-each-ref") == git(workspace, "for-each-ref")
        assert agent.hood.restore(point).status == "executed"
        git(workspace, "fsck", "--full")
