"""Reads the host's arguments to the history's methods, and keeps snapshots."""

import os
import time
from collections.abc import Sequence

from fumehood.executor.changes.history import History, diff_since, read_transactions
from fumehood.executor.changes.undo import KEPT
from fumehood.executor.errors import ConfigurationError, require
from fumehood.executor.host.commands import AnyPath, path_text
from fumehood.executor.result import Snapshot
from fumehood.executor.running.runner import Runner
from fumehood.profiles.job import SandboxError
from fumehood.workspace.paths.location import relative_to
from fumehood.workspace.paths.spelling import real_path
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.transaction import PublishError


def relative_paths(what: str, paths: Sequence[AnyPath] | None, workspace: str) -> list[str] | None:
    """A link at the end of a path is meant itself, and is not followed."""
    if paths is None:
        return None
    require(f"{what}: paths", paths, list | tuple, "a list of paths")
    names = []
    for path in paths:
        full = os.path.normpath(os.path.join(workspace, path_text(f"{what}: a path", path)))
        real = os.path.join(real_path(os.path.dirname(full)), os.path.basename(full))
        name = "." if real_path(full) == workspace else relative_to(workspace, real)
        if name is None:
            raise ConfigurationError(f"{what}: {path} is outside the workspace {workspace}")
        names.append(name)
    if not names and what in ("undo", "restore"):  # It could be taken to mean every path.
        raise ConfigurationError(f"{what}: the list of paths is empty; name at least one")
    return names


def point_name(what: str, point: Snapshot | str | int) -> str:
    require(what, point, Snapshot | str | int, "a snapshot, or what `fumehood history` prints")
    return point.id if isinstance(point, Snapshot) else str(point)


def keep_snapshot(runner: Runner, identifier: str, name: str | None, session: str) -> Snapshot:
    """Of the workspace, it is only a place in the history, which has every change since."""
    about = {"call_id": identifier, "session": session, "tool": "snapshot", "name": name}
    try:
        if root := runner.plans.root:
            root.snapshots[identifier] = root.freeze(runner.sandboxes.close_if_idle)
        Publisher(runner.recorder.store).mark(runner.planner.host.workspace, about)
    except (OSError, PublishError, SandboxError) as error:
        raise ConfigurationError(f"the snapshot could not be kept: {error}") from error
    return Snapshot(identifier, name, time.time())


def diff(runner: Runner, point: str | None) -> str:
    workspace, recorder = runner.planner.host.workspace, runner.recorder
    try:
        history = History(
            read_transactions(Publisher(recorder.store), workspace), recorder.files[0]
        )
        transactions = history.latest_session() if point is None else history.since(point)
        if transactions is None:
            raise ConfigurationError(
                f"in {workspace}, no snapshot, call or session is {point}; {KEPT}"
            )
        return diff_since(transactions, runner.planner.guards)
    except (OSError, PublishError) as error:
        raise ConfigurationError(f"the history cannot be read: {error}") from error
