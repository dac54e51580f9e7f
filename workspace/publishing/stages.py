"""A place for a call's writes that is not the workspace, and what they would change there."""

import contextlib
import os
import shutil
import stat
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping

from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.nodes import Change, Node
from fumehood.workspace.paths.spelling import Spellings
from fumehood.workspace.tracking.snapshot import Snapshot, Stamp, ancestors, differences, snapshot

# Of a copied workspace, and of one call's changes, old and new together.
LARGEST_STAGE = 1 << 30


class StagingError(Exception):
    """Changes cannot be staged, applied or undone. Unless it says more, nothing was changed."""


class Stage(ABC):
    """`path` holds what the call writes. `before` is the workspace as the call found it."""

    def __init__(self, workspace: str, before: Snapshot, folder: str) -> None:
        self.workspace, self.path = workspace, os.path.join(folder, "view")
        self._before = before
        self._retimed: dict[str, int] = {}
        os.mkdir(self.path, 0o700)

    @abstractmethod
    def _touched(self, after: Snapshot) -> dict[str, Stamp | None]:
        """What stands now at each path that the call may have changed."""

    def changes(self) -> list[Change]:
        """What applying the stage would do. Sockets and FIFOs are neither made nor removed."""
        after = snapshot(self.path, unlock=True)
        if after.unreadable:
            raise StagingError("the call nested folders too deeply for its changes to be read")
        touched = self._touched(after)
        stamps = (*touched.values(), *map(self._before.stamps.get, touched))
        if sum(stamp.size for stamp in stamps if stamp) > LARGEST_STAGE:
            raise StagingError("the call's changes, old and new together, are above 1 GiB")
        on_disk = Spellings(self.workspace)
        changes = (self._change(path, touched, on_disk.of(path)) for path in sorted(touched))
        return [change for change in changes if _matters(change)]

    def carry_over_times(self) -> None:
        """A `touch` changes no content, so it is no change to review or undo. But make needs it."""
        for path, modified in self._retimed.items():
            with contextlib.suppress(OSError), nodes.open_file(self.workspace, path) as file:
                if Stamp.of(os.fstat(file.fileno())) == self._before.stamps.get(path):
                    os.utime(file.fileno(), ns=(modified, modified))

    def _change(self, path: str, touched: Mapping[str, Stamp | None], on_disk: str) -> Change:
        staged = touched[path]
        new: Node | None = None
        if staged and stat.S_ISREG(staged.mode):
            os.chmod(os.path.join(self.path, path), stat.S_IRUSR)  # The tool may have locked it.
            new = Node("file", staged.mode & 0o777, nodes.sha256(self.path, path, LARGEST_STAGE))
        elif staged and staged.is_folder:
            new = nodes.folder_node(staged.mode)
        elif staged:
            new = nodes.node_at(self.path, path, 0)
        old = nodes.node_at(self.workspace, path, LARGEST_STAGE)
        if old and on_disk != path:
            # A rename may change only the spelling. But the two names cannot both stay.
            if on_disk not in touched or touched[on_disk]:
                raise StagingError(f"{path} and {on_disk} are one name on this file system")
            old = None
        if old and old.kind == "other" and new and new.kind != "other":
            raise StagingError(f"{path} is a socket or FIFO, which a staged call cannot replace")
        change = Change(path, old, None if new and new.kind == "other" else new)
        if staged and new == old and stat.S_ISREG(staged.mode):
            self._retimed[path] = staged.modified
        # Read after the node, so that an unchanged stamp vouches for what was just hashed.
        now = Stamp.of(os.lstat(os.path.join(self.workspace, path))) if old else None
        if _matters(change) and now != self._before.stamps.get(path):
            raise StagingError(f"{path} changed in the workspace while the call ran")
        return change


class Overlay(Stage):
    """`path` is an overlay's upper layer, and `work` the folder that the kernel needs beside it."""

    def __init__(self, workspace: str, before: Snapshot, folder: str) -> None:
        super().__init__(workspace, before, folder)
        self.work = os.path.join(folder, "work")
        os.mkdir(self.work, 0o700)

    def _touched(self, after: Snapshot) -> dict[str, Stamp | None]:
        """A character device marks a deletion, and an opaque folder replaces the one beneath."""
        touched = {
            path: None if stat.S_ISCHR(stamp.mode) else stamp
            for path, stamp in after.stamps.items()
        }
        covering = {
            path
            for path, stamp in touched.items()
            if (old := self._before.stamps.get(path))
            and old.is_folder
            and (stamp is None or not stamp.is_folder or self._is_opaque(path))
        }
        for path in self._before.stamps if covering else ():
            if path not in touched and not covering.isdisjoint(ancestors(path)):
                touched[path] = None
        return touched

    def _is_opaque(self, folder: str) -> bool:
        path = os.path.join(self.path, folder)
        marked = "user.overlay.opaque" in os.listxattr(path, follow_symlinks=False)
        return marked and os.getxattr(path, "user.overlay.opaque", follow_symlinks=False) == b"y"


class Copy(Stage):
    """`path` is a copy of the workspace. Hidden files, sockets and FIFOs become empty files."""

    def __init__(
        self, workspace: str, before: Snapshot, folder: str, hidden: Collection[str]
    ) -> None:
        super().__init__(workspace, before, folder)
        stamps = before.stamps
        if sum(stamp.size for path, stamp in stamps.items() if path not in hidden) > LARGEST_STAGE:
            raise StagingError("without overlayfs the workspace is copied, and it is above 1 GiB")
        for path, stamp in stamps.items():
            target = os.path.join(self.path, path)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            if stamp.is_folder:
                os.mkdir(target, stamp.mode & 0o777 | stat.S_IRWXU)
            elif stat.S_ISLNK(stamp.mode):
                link = nodes.node_at(workspace, path, 0)
                os.symlink(link.content if link else path, target)
            else:
                self._copy_file(path, stamp, target, empty=path in hidden)
        self._copied = snapshot(self.path)

    def _copy_file(self, path: str, stamp: Stamp, target: str, *, empty: bool) -> None:
        with open(target, "xb") as copy, contextlib.suppress(PermissionError, FileNotFoundError):
            if stat.S_ISREG(stamp.mode) and not empty:
                with nodes.open_file(self.workspace, path) as original:
                    shutil.copyfileobj(original, copy)
        os.chmod(target, stamp.mode & 0o777)
        os.utime(target, ns=(stamp.modified, stamp.modified))

    def _touched(self, after: Snapshot) -> dict[str, Stamp | None]:
        return {path: after.stamps.get(path) for path in differences(self._copied, after)}


def _matters(change: Change) -> bool:
    kinds = [node.kind if node else None for node in (change.old, change.new)]
    return change.old != change.new and "other" not in kinds and kinds != ["folder", "folder"]
