"""Gives a fork its own copy of the workspace, and the paths that go with it."""

import contextlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from fumehood.executor.changes.effects import relative_names
from fumehood.executor.changes.history import History, read_transactions
from fumehood.executor.changes.undo import KEPT
from fumehood.executor.child.copying import copy_missing
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.host.history import point_name
from fumehood.executor.planning.host_paths import HostPaths
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Snapshot
from fumehood.executor.running.runner import Runner
from fumehood.profiles.copies import moved
from fumehood.profiles.job import SandboxError
from fumehood.profiles.profile import within
from fumehood.workspace.paths.nodes import Change
from fumehood.workspace.paths.patterns import is_at_or_in
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.publishing.held import HeldFiles
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.reversal import Reversal, fitted
from fumehood.workspace.publishing.transaction import Content, PublishError, Transaction

if TYPE_CHECKING:
    from fumehood.executor.images.roots import State

_T = TypeVar("_T")


class ForkRecorder(Recorder):
    """Writes through its parent's connection, since a new one would double the cost of a fork."""

    def __init__(self, parent: Recorder, session: str, workspace: str, store: str) -> None:
        vars(self).update(vars(parent))
        self.store, self.session = store, session
        self._where = {**parent._where, "workspace": workspace}

    def close(self) -> None:
        """The last of the family closes the log."""


def forked(
    runner: Runner,
    snapshot: Snapshot | str | int | None,
    fork: "Callable[[Callable[[str], None], State], _T]",
) -> _T:
    """Calls `fork` with what fills a new workspace, and with the state of the root."""
    root = runner.plans.root
    later: list[Transaction]
    try:
        runner.flush()
        if snapshot is None:
            later, state = [], root.freeze(runner.sandboxes.close_if_idle) if root else ()
        else:
            later, state = _since(runner, point_name("fork: snapshot", snapshot))
        return fork(lambda target: _copy_workspace(runner, target, later), state)
    except (OSError, PublishError, SandboxError) as error:
        raise ConfigurationError(f"the fork could not be made: {error}") from error


def _since(runner: Runner, point: str) -> "tuple[list[Transaction], State]":
    workspace, recorder, root = runner.planner.host.workspace, runner.recorder, runner.plans.root
    history = History(read_transactions(Publisher(recorder.store), workspace), recorder.files[0])
    later, entry = history.since(point), history.find(point)
    if later is None:
        raise ConfigurationError(f"in {workspace}, no snapshot, call or session is {point}; {KEPT}")
    state = root.state_at(entry.id if entry else "") if root else ()
    if state is None:
        raise ConfigurationError(
            f"{point} is not a snapshot of this supervisor, so the image's files were not saved "
            "with it; fork from a snapshot that this supervisor took"
        )
    return [each for each in later if each.changes or each.about.get("held")], state


def paths_of_fork(host: HostPaths, workspace: str) -> HostPaths:
    """Grants inside the workspace follow it. Nothing in a fork's workspace is live."""

    def follow(paths: Sequence[str]) -> tuple[str, ...]:
        return tuple(moved(path, host.workspace, workspace) for path in paths)

    is_partial = host.workspace in host.read
    write = [path for path in host.write if is_partial or not within(path, host.workspace)]
    return replace(
        host,
        workspace=workspace,
        given_workspace=workspace,
        read=follow(host.read),
        write=follow(write),
        live=(),
        links=tuple(link for link in host.links if link[1] != host.workspace),
        trusted=follow(host.trusted),
    )


def _copy_workspace(runner: Runner, target: str, later: Sequence[Transaction]) -> None:
    """Copies it as tools see it, and takes the `later` transactions back in the copy."""
    workspace = runner.planner.host.workspace
    hidden = relative_names(workspace, runner.planner.plan("write")[1].hidden)
    copy_missing(workspace, target, hidden)
    held = HeldFiles(runner.recorder.store, workspace)
    undone = {each.call_id for each in later}
    waiting = {
        each.change.path: each
        for each in held.all()
        if each.reason == "held" and each.call_id not in undone
    }
    with Tree(target) as tree:
        if later:
            reversal = Reversal(tree, later, lambda path: not is_at_or_in(path, hidden))
            if lost := reversal.missing():
                raise PublishError(f"the saved copy of {lost[0]} is damaged or was dropped")
            _apply(tree, reversal.changes, reversal.content)
        changes = {p: Change(p, tree.look(p)[0], each.change.new) for p, each in waiting.items()}
        _apply(tree, fitted(tree, changes, {})[0], lambda change: held.open(waiting[change.path]))


def _apply(tree: Tree, changes: list[Change], content: Content) -> None:
    """`changes` are in tree order."""
    for change in reversed(changes):
        stamp = tree.stamp(change.path)
        if stamp and not (stamp.is_folder and change.new and change.new.kind == "folder"):
            with contextlib.suppress(OSError):  # A folder stays if the owner has added to it.
                tree.remove(change.path, stamp)
    for change in changes:
        if change.new and not tree.stamp(change.path):
            with content(change) if change.new.kind == "file" else contextlib.nullcontext() as file:
                tree.put(change.path, change.new, file)
