"""A kill, or a full disk, at one step after another of publishing, undoing and copying.

FUMEHOOD_TEST_SEEDS, if it is set, has every step tried instead of a sample.
"""

import errno
import itertools
import os
import shutil
import traceback

import pytest
from copies import FOLDER, Agent, do_without_notices, state

from fumehood.workspace.paths import tree
from fumehood.workspace.publishing import held, transaction
from fumehood.workspace.publishing.transaction import PublishError
from fumehood.workspace.views import slots
from support import git, write

STRIDE = 1 if "FUMEHOOD_TEST_SEEDS" in os.environ else 41
KILLED = 9
NEEDS_ROOM = [
    *((os, name) for name in ("mkdir", "rename", "link", "symlink", "fsync", "open")),
    *((module, "open") for module in (transaction, held, slots)),
    (shutil, "copyfileobj"),
]
CHANGES = [*NEEDS_ROOM, (os, "unlink"), (os, "rmdir"), (os, "fchmod"), (tree, "_rename_with")]


class Fault:
    """Within `with`, it strikes at the step with this number."""

    def __init__(self, kind, number):
        self.kind, self.left, self.has_struck = kind, number, False
        self._patch = pytest.MonkeyPatch()

    def __enter__(self):
        for module, name in CHANGES if self.kind == "kill" else NEEDS_ROOM:
            function = self._counted(getattr(module, name, open))
            self._patch.setattr(module, name, function, raising=False)

    def __exit__(self, *_):
        self._patch.undo()

    def _counted(self, function):
        def counted(*arguments, **options):
            if function.__name__ != "open" or creates(*arguments):
                self._step()
            return function(*arguments, **options)

        return counted

    def _step(self):
        self.left -= 1
        if self.left == -1 or (self.left < 0 and self.kind == "stays full"):
            if self.kind == "kill":
                os._exit(KILLED)
            self.has_struck = True
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def creates(_path, mode="r", *_):
    return mode & os.O_CREAT if isinstance(mode, int) else "w" in mode


def in_another_process(work, fault):
    """Whether the fault struck."""
    if not (child := os.fork()):
        try:
            work(fault)
            os._exit(KILLED if fault.has_struck else 0)
        except BaseException:
            traceback.print_exc()
        os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, KILLED)
    return status == KILLED


class Scene:
    """A repository before and after a day's work, which is a commit and much else."""

    def __init__(self, folder):
        self.folder, self.old, self.new = folder, folder / "old", folder / "new"
        for name in ("edited", "gone/deep/file", "becomes folder", "becomes file/inner"):
            write(self.old / name, name)
        write(self.old / "twin", "edited")
        for step in ("init -b main --template=", "add edited", "commit -m first"):
            git(self.old, *step.split())
        shutil.copytree(self.old, self.new)
        write(self.new / "edited", "edited again")
        git(self.new, "commit", "-am", "second")
        self.rearrange(self.new)
        self.before, self.after = everything(self.old), everything(self.new)

    def rearrange(self, root):
        for name in ("gone", "becomes file"):
            shutil.rmtree(root / name)
        for name in ("twin", "becomes folder"):
            (root / name).unlink()
        (root / "twin").symlink_to("edited")
        write(root / "becomes file", "a file")
        write(root / "becomes folder/inner", "in a folder")

    def work_in(self, root):
        self.rearrange(root)
        for path, entry in self.after.items():
            if entry[0] == "file" and entry != self.before.get(path):
                write(root / path).write_bytes(entry[2])
                (root / path).chmod(entry[1])

    def steps(self, kind, work):
        """Gives a workspace for each step, in which `work` has met the fault at that step."""
        for number in itertools.count(0, STRIDE):
            print("step", number)
            workspace = self.folder / str(number) / "ws"
            shutil.copytree(self.old, workspace)
            if not in_another_process(lambda f, w=workspace: work(w, f), Fault(kind, number)):
                assert number > 10
                return
            yield workspace
            shutil.rmtree(workspace.parent)


def everything(root):
    return state(root, with_git=True)


@pytest.fixture
def scene(workspace, monkeypatch):
    do_without_notices(monkeypatch)  # Ending a watch takes longer than all the rest.
    return Scene(workspace)


KINDS = pytest.mark.parametrize("kind", ["kill", "full once", "stays full"])


@KINDS
def test_publishing_is_whole_or_not_at_all(scene, kind):
    def publish(workspace, fault):
        agent = Agent(workspace)
        try:
            with agent.call(while_publishing=fault) as copy:
                scene.work_in(copy)
                write(copy / ".mcp.json", "{}", 0o644)
        except (OSError, PublishError) as error:
            if not isinstance(error, transaction.UnfinishedError):
                assert everything(workspace) == scene.before, "it failed, but changed files"
            agent.sync.flush()  # As between calls, where nothing is rolled back first.
            agent.look()  # With room again, the same session publishes it.
        assert everything(workspace) == scene.after

    for workspace in scene.steps(kind, publish):
        with Agent(workspace) as agent:
            copy, now = everything(agent.look()), everything(workspace)
            assert now in (scene.before, scene.after)
            git(workspace, "fsck", "--full")
            assert {**copy, ".mcp.json": None} == {**now, ".mcp.json": None}
            kept = agent.kept()
            assert (".mcp.json", ("file", 0o644, b"{}")) in kept
            for path, entry in scene.after.items():
                assert entry in (FOLDER, now.get(path)) or (path, entry) in kept
            if now == scene.after:
                assert agent.hood.undo().status == "executed"
                assert without_objects(everything(workspace)) == without_objects(scene.before)


@KINDS
def test_undoing_is_whole_or_not_at_all(scene, kind):
    def undo(workspace, fault):
        agent = Agent(workspace)
        agent.hood.snapshot()  # This makes the audit log, whose faults are not the subject here.
        with agent.call() as copy:
            scene.work_in(copy)
        with fault:
            result = agent.hood.undo()
        if result.effects is not None:
            wanted = scene.before if result.status == "executed" else scene.after
            assert without_objects(everything(workspace)) == without_objects(wanted), result

    before = without_objects(scene.before)
    for workspace in scene.steps(kind, undo):
        with Agent(workspace) as agent:
            assert everything(agent.look()) == everything(workspace)
            git(workspace, "fsck", "--full")
            if everything(workspace) == scene.after:
                assert agent.hood.undo().status == "executed"
            assert without_objects(everything(workspace)) == before
            git(workspace, "fsck", "--full")


@pytest.mark.parametrize("kind", ["kill", "full once"])
@pytest.mark.parametrize("is_first", [True, False])
def test_interrupted_copying_is_never_taken_for_a_tools_work(scene, kind, is_first):
    def bring_in(workspace, fault):
        agent = Agent(workspace)
        if not is_first:
            with agent.call():
                pass
        scene.work_in(workspace)
        try:
            with fault:
                agent.look()
        except OSError:
            assert everything(agent.look()) == scene.after
        agent.hood.close()

    for workspace in scene.steps(kind, bring_in):
        with Agent(workspace) as agent:
            with agent.call() as copy:
                assert everything(copy) == scene.after
            assert (everything(workspace), agent.kept()) == (scene.after, [])


def without_objects(entries):
    """Undo leaves git's new objects if the repository was written just before the call."""
    return {path: entry for path, entry in entries.items() if ".git/objects" not in path}
