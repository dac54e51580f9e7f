"""Shows the changes that wait for the owner, and lets them through."""

import contextlib
import re
from collections.abc import Callable, Collection, Sequence
from typing import Any, BinaryIO

from fumehood.executor.changes.effects import effects_of
from fumehood.executor.changes.published import listed
from fumehood.executor.planning.guard_finder import GuardFinder
from fumehood.executor.result import Effect
from fumehood.workspace.guards import git_files
from fumehood.workspace.guards.holding import LARGEST_JUDGED, HoldRules
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.nodes import Change, are_alike
from fumehood.workspace.paths.patterns import is_at_or_in, with_folders
from fumehood.workspace.paths.tree import Tree
from fumehood.workspace.publishing.diffs import unified_diff
from fumehood.workspace.publishing.held import HeldFiles, Waiting
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.reversal import fitted
from fumehood.workspace.publishing.transaction import PublishError

# In a git folder: reflogs, and notes such as ORIG_HEAD.
_GIT_NOTES = r"(?:^|/)(?:logs/|[A-Z_]+\Z)"


class HeldChanges:
    def __init__(self, store: str, guards: GuardFinder) -> None:
        self._store, self._guards, self._workspace = store, guards, guards.tracker.root
        self.files = HeldFiles(store, self._workspace)

    def at(self, paths: Collection[str] | None) -> list[Waiting]:
        """The latest change for each path. A folder names what is held in it, and a conflict must
        be named by its own path. None names everything.

        Git's state files only make sense together. So one that is held names its whole git folder,
        and one that was set aside is not offered.
        """
        found: dict[str, Waiting] = {}
        everything = sorted(self.files.all(), key=lambda each: each.reason == "held")
        if paths:
            held = {each.change.path for each in everything if each.reason == "held"}
            states = [path for path in paths if path in held and git_files.is_state(path)]
            paths = {*paths, *(parts[0] for parts in map(git_files.split, states) if parts)}
        for each in everything:
            path = each.change.path
            if each.reason != "held" and _is_gits_bookkeeping(path):
                continue
            if (
                paths is None
                or path in paths
                or (each.reason == "held" and is_at_or_in(path, paths))
            ):
                found[path] = each
        return [found[path] for path in sorted(found)]

    def to_show(self) -> list[Waiting]:
        """All that is waiting. A later `accept` is held to these versions."""
        self._drop_settled()
        waiting = self.at(None)
        self.files.note_shown({each.change.path: each.change.new for each in waiting})
        return waiting

    def unseen(self, waiting: Sequence[Waiting], paths: Sequence[str]) -> list[str]:
        """What a tool has changed or added under these paths since the owner looked at them."""
        shown = self.files.shown()
        looked_at = with_folders(shown).intersection(paths)
        return [
            path
            for path, _, new in (each.change for each in waiting)
            if is_at_or_in(path, looked_at) and (path not in shown or shown[path] != new)
        ]

    def remove(self, waiting: Sequence[Waiting]) -> None:
        """The owner has decided on these."""
        for each in waiting:
            self.files.remove(each.name)
        decided = {each.change.path for each in waiting}
        shown = self.files.shown()
        self.files.note_shown({path: shown[path] for path in shown.keys() - decided})

    def _drop_settled(self) -> None:
        """Drops each change that the workspace has already, as after the owner's own checkout.

        A held file that the owner has edited is set aside, as the next call would do. Git's state
        files stay held, because they must be accepted together.
        """
        waiting = self.files.all()
        for each, change in zip(waiting, self._against_the_workspace(waiting)[0], strict=True):
            is_edited = each.reason == "held" and not are_alike(each.change.old, change.old)
            # If a right guess at a secret were dropped, the tool could tell it from a wrong one.
            if are_alike(change.old, change.new) and not self._guards.look(change.path).hidden:
                self.files.remove(each.name)
            elif is_edited and not git_files.is_state(change.path):
                self.files.set_aside(each.name)

    def lost_branches(self) -> dict[str, str]:
        """{a branch's file: the commit that a tool left it at}, for those that were set aside."""
        found = {}
        for each in self.files.all():
            path = each.change.path
            if each.reason != "held" and git_files.is_state(path) and "/refs/heads/" in path:
                with contextlib.suppress(OSError), self.files.open(each) as file:
                    found[path] = file.read(64).decode(errors="replace").strip()
        return found

    def effects(self, waiting: Sequence[Waiting]) -> list[Effect]:
        return effects_of(self._against_the_workspace(waiting)[0])

    def diff(self, waiting: Sequence[Waiting]) -> str:
        def open_old(change: Change) -> BinaryIO:
            if self._guards.look(change.path).hidden:
                raise PermissionError(change.path)
            return nodes.open_file(self._workspace, change.path)

        changes = self._against_the_workspace(waiting)[0]
        return unified_diff(changes, open_old, self._opener(waiting))

    def accept(self, waiting: Sequence[Waiting], about: dict[str, Any]) -> list[Change]:
        """Raises PublishError or OSError, and then changes nothing."""
        changes, stamps = self._against_the_workspace(waiting)
        pairs = zip(waiting, changes, strict=True)
        edited = [c for w, c in pairs if w.reason == "held" and not are_alike(w.change.old, c.old)]
        with Tree(self._workspace) as tree:
            real = {c.path: c for c in changes if not are_alike(c.old, c.new)}
            changes, blocked = fitted(tree, real, stamps)
        if problems := [change.path for change in (*edited, *blocked) if change.path in real]:
            for each in waiting:
                if each.reason == "held" and each.change.path in problems:
                    self.files.set_aside(each.name)
            raise PublishError(
                f"{listed(problems)} has changed in the workspace since the tool wrote its "
                "version; read the new diff, and accept it again to replace yours"
            )
        if changes:
            publisher = Publisher(self._store)
            publisher.publish(self._workspace, changes, self._opener(waiting), stamps, about)
        self.remove(waiting)
        return changes

    def take_back(self, created: Sequence[str], rules: HoldRules, call_id: str) -> list[str]:
        """For a call that ran in the workspace itself: holds the new files that the rules name."""
        held = []
        with Tree(self._workspace) as tree:

            def contents(change: Change) -> tuple[bytes, bytes]:
                with tree.open(change.path) as file:
                    return b"", file.read(LARGEST_JUDGED + 1)

            for path in created:
                with contextlib.suppress(OSError):  # It is gone again, or the result warns of it.
                    node = tree.node_without_content(path, tree.stamp(path))
                    if node and rules.holds(Change(path, None, node), False, contents):
                        self._move_out(tree, path, call_id)
                        held.append(path)
        return held

    def _move_out(self, tree: Tree, path: str, call_id: str) -> None:
        node, stamp = tree.look(path)
        if node is None or stamp is None or node.kind == "other":
            raise PermissionError(path)
        with tree.open(path) if node.kind == "file" else contextlib.nullcontext() as source:
            name = self.files.add(Change(path, None, node), "held", call_id, source)
        try:
            tree.remove(path, stamp)
        except OSError:
            self.files.remove(name)
            raise

    def _against_the_workspace(self, waiting: Sequence[Waiting]) -> tuple[list[Change], Any]:
        with Tree(self._workspace) as tree:
            found = {each.change.path: tree.look(each.change.path) for each in waiting}
        changes = [each.change._replace(old=found[each.change.path][0]) for each in waiting]
        return changes, {path: stamp for path, (_, stamp) in found.items()}

    def _opener(self, waiting: Sequence[Waiting]) -> Callable[[Change], BinaryIO]:
        by_path = {each.change.path: each for each in waiting}
        return lambda change: self.files.open(by_path[change.path])


def _is_gits_bookkeeping(path: str) -> bool:
    parts = git_files.split(path)
    is_note = parts is not None and re.search(_GIT_NOTES, parts[1]) is not None
    return is_note or git_files.is_state(path) or git_files.is_object(path)
