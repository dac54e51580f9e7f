"""A private copy of the workspace, and the way of the owner's edits into it.

Nothing here changes the workspace. `outgoing` has the other direction. Only one thread at a time
may use a copy, though tools and the owner may write both trees all the while.
"""

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterable
from typing import BinaryIO

from fumehood.workspace.guards import git_files
from fumehood.workspace.paths.nodes import Node, Stamp, in_tree_order, is_same
from fumehood.workspace.paths.patterns import folders_above
from fumehood.workspace.paths.tree import ChangedError, Tree
from fumehood.workspace.publishing.folders import remove_tree, short_digest
from fumehood.workspace.publishing.held import HeldFiles
from fumehood.workspace.tracking.snapshot import paths_beneath
from fumehood.workspace.views import slots
from fumehood.workspace.views.budget import too_large
from fumehood.workspace.views.copying import (
    is_for_root_alone,
    unless_raced,
    unlocked,
    wait_for_the_clock,
)
from fumehood.workspace.views.relocation import Relocation, is_generated, mirrored
from fumehood.workspace.views.sides import NO_BASE, Base, Side, State, is_relinked, is_untouched

LARGEST_COPY = 10 << 30
# Takes how many files are copied, and of how many.
Progress = Callable[[int, int], None]


class PrivateCopy:
    def __init__(
        self,
        workspace: str,
        slot: str,
        held: HeldFiles,
        mounted: Collection[str],
        is_read_only: Callable[[str], bool] | None = None,
        alias: str | None = None,
    ) -> None:
        """`mounted` are the paths that a sandbox shows from the workspace itself.

        `is_read_only` is for a sandbox without mounts. Its tools see the copy at the copy's own
        path, and can change any file there, so their changes to read-only files are dropped.
        `alias` is the workspace's path as the host gave it.
        """
        self.path, self._slot, self.held = os.path.join(slot, "tree"), slot, held
        self.is_read_only = is_read_only
        self._inward = self.outward = None
        self._held_at_start = {each.change.path for each in held.all()} if is_read_only else ()
        if is_read_only:
            self.path = mirrored(workspace, self.path)
            self._inward = Relocation(workspace, self.path, alias)
            self.outward = Relocation(self.path, workspace)
        bases = slots.load_bases(slot)
        if bases is None:
            remove_tree(self.path)
            with contextlib.suppress(FileExistsError):
                os.symlink(workspace, os.path.join(slot, "workspace"))
        os.makedirs(self.path, 0o700, exist_ok=True)
        os.chmod(self.path, 0o700)  # A tool may have locked it.
        self.bases, self.is_new = bases or {}, bases is None
        self._saved = None if bases is None else dict(bases)
        self.owner, self.copy = Side(workspace), Side(self.path)
        # Those that did not fit in the budget are mounted too, read-only.
        self.mounted, self.oversized = set(mounted), set[str]()
        self.hidden: set[str] = set()
        # What is not published, until that has been told: by path, what became of it and why.
        self.unpublished: dict[str, str] = {}
        # By path: the name of its record in `held`.
        self.held_names: dict[str, str] = {}
        # A publication that failed has given the owner's files new stamps. By path: the stamp that
        # was agreed, and what the file then held.
        self.retried: dict[str, tuple[Stamp | None, Node | None]] = {}
        # The folders that only one side has, for the sake of a held change in them.
        self._one_sided = {path for path, base in self.bases.items() if base.is_one_sided}
        self.catch_up()
        self._remove_litter()
        for side, index in ((self.owner, 0), (self.copy, 1)):
            stamps = side.tracker.snapshot.stamps
            side.dirty -= {p for p, base in self.bases.items() if base[index] == stamps.get(p)}
            side.dirty |= {p for p, base in self.bases.items() if base[index] and p not in stamps}
        self.owner.dirty |= self.stand_ins()

    def close(self) -> None:
        self.owner.tracker.close()
        self.copy.tracker.close()
        self.save()

    def save(self) -> None:
        if self.bases != self._saved and not self.is_new:  # Half of a first copy is not kept.
            slots.save_bases(self._slot, self.bases)
            self._saved = dict(self.bases)

    def catch_up(self) -> set[str]:
        """Returns the paths that may have changed in the copy since the last time."""
        self.owner.catch_up(frozenset(self.mounted))
        return self.copy.catch_up(frozenset(self.mounted))

    def stand_ins(self) -> set[str]:
        return {path for path, base in self.bases.items() if base.state == "stand-in"}

    def is_tools_file(self, path: str) -> bool:
        """Whether a tool wrote what the copy has there, which is then no secret from tools."""
        base = self.bases.get(path, NO_BASE)
        is_file = base.copy is not None and not base.copy.is_folder
        return is_file and base.state in ("own", "edited", "held")

    def has_owners_edit(self, path: str) -> bool:
        """Looks at the file itself, so any thread may ask."""
        with contextlib.suppress(OSError), Tree(self.owner.root) as owner:
            return not is_untouched(owner.stamp(path), self.bases.get(path, NO_BASE).owner)
        return True

    def is_mounted(self, path: str) -> bool:
        """Whether it lies beneath a mounted folder, where neither side is followed."""
        return bool(self.mounted) and not self.mounted.isdisjoint(folders_above(path))

    def refresh(
        self, find_hidden: Callable[[], set[str]], progress: Progress | None = None
    ) -> None:
        """Brings in the owner's edits, except where a tool has changed the same path."""
        for path in [
            each for each in self.mounted if not os.path.lexists(f"{self.owner.root}/{each}")
        ]:
            self.mounted.remove(path)  # Otherwise a tool's new file there would never be published.
            self.owner.dirty.add(path)
        self.catch_up()
        # Asked after the look above, so that it knows of every file that is copied below.
        hidden = find_hidden()
        if changed := hidden ^ self.hidden:
            stamps = self.owner.tracker.snapshot.stamps
            self.owner.dirty |= changed.union(paths_beneath(changed, stamps))
        self.hidden = hidden
        if self.held_names:
            self._follow_held_records()
            self._clear_replaced_folders()
        if self.owner.dirty or self.is_new:
            self._bring_in_all(progress)
        if self._one_sided:
            self._even_out_folders()

    def _bring_in_all(self, progress: Progress | None) -> None:
        self._keep_within_budget()
        paths = in_tree_order(filter(self._is_outdated, self.owner.dirty))
        self.owner.dirty = set(paths)
        with Tree(self.owner.root) as source, Tree(self.path) as target:
            for path in [] if self.is_new else reversed(paths):
                with unless_raced():
                    self._make_way(target, path)
            for count, path in enumerate(paths):
                if progress and count % 500 == 0:
                    progress(count, len(paths))
                with unless_raced():
                    self._bring_in(source, target, path)
        if progress:
            progress(len(paths), len(paths))
        if self.is_new:
            self.is_new = False
            self.save()

    def reset(self, paths: Iterable[str]) -> None:
        """Drops what tools have made of these paths. The next refresh brings in the owner's."""
        with Tree(self.path) as tree:
            for path in reversed(in_tree_order(paths)):
                with unless_raced():
                    now, owners = tree.stamp(path), self.owner.stamp(path)
                    if now and not (now.is_folder and owners and owners.is_folder):
                        unlocked(tree, path, lambda p=path, s=now: tree.remove(p, s))  # type: ignore[misc]
                        now = None
                    self.agree(path, Base(None, now))
                self.held_names.pop(path, None)
                self.owner.dirty.add(path)

    def show_held(self) -> None:
        """Puts the changes that earlier sessions left waiting into a copy that is in step."""
        with Tree(self.owner.root) as owner, Tree(self.path) as tree:
            for waiting in reversed(self.held.all()):
                path, old, new = waiting.change
                if waiting.reason != "held" or path in self.held_names or self.is_mounted(path):
                    continue
                if owner.look(path)[0] != old:
                    self.held.set_aside(waiting.name)
                    continue
                with unless_raced(), contextlib.ExitStack() as opened:
                    self._make_folders(tree, path)
                    now = tree.stamp(path)
                    if now and (new is None or now.is_folder or new.kind == "folder"):
                        tree.remove(path, now)
                        now = None
                    if new:
                        is_file = new.kind == "file"
                        source = opened.enter_context(self.held.open(waiting)) if is_file else None
                        now = tree.put(path, *self._relocated(path, new, source, opened), now)
                    self.agree(path, Base(self.owner.stamp(path), now, "held"))
                    self.held_names[path] = waiting.name

    def agree(self, path: str, base: Base) -> None:
        # A tool may remove what we have just put there before the tracker has seen it.
        self.copy.dirty.add(path)
        if base.owner or base.copy:
            self.bases[path] = base
        else:
            self.bases.pop(path, None)
        if base.is_one_sided:
            self._one_sided.add(path)
        if git_files.is_index(path) and base.copy and base.state != "stand-in":
            with (
                contextlib.suppress(OSError),
                Tree(self.path) as tree,
                tree.open(path) as index,
                open(self.agreed_index(path), "wb") as kept,
            ):
                shutil.copyfileobj(index, kept)

    def agreed_index(self, path: str) -> str:
        """Where a git index is kept as both sides last had it, to tell who has changed it."""
        return os.path.join(self._slot, f"index-{short_digest(path)}")

    def _remove_litter(self) -> None:
        """What never crosses, left by processes that have ended: a lock of git's, for example."""
        with Tree(self.path) as tree:
            for path in self.copy.tracker.snapshot.stamps:
                if self.copy.stamp(path) is None:
                    tree.discard(path)

    def _follow_held_records(self) -> None:
        """A record is gone when the owner has accepted its change, or undone its call."""
        names = self.held.names()
        gone = [path for path, name in self.held_names.items() if name not in names]
        with Tree(self.owner.root) as owner, Tree(self.path) as tree:
            for path in gone:
                base = self.bases.get(path, NO_BASE)
                (node, stamp), (ours, our_stamp) = owner.look(path), tree.look(path)
                if node == ours:
                    del self.held_names[path]
                    self.agree(path, Base(stamp, our_stamp, base.state_once_published))
                elif is_untouched(our_stamp, base.copy):
                    self.reset([path])
                else:  # A tool has changed it again, and that is published or held anew.
                    del self.held_names[path]
                    self.bases[path] = base._replace(owner=stamp)

    def _clear_replaced_folders(self) -> None:
        """A held file must not keep out the file that the owner has put in place of its folder."""
        for path in [*self.held_names] if self.owner.dirty else ():
            folders = [*folders_above(path)]
            for depth, folder in enumerate(folders):
                stamp = self.owner.stamp(folder)
                if stamp and not stamp.is_folder and folder not in self.held_names:
                    self._set_held_aside(path)
                    self.reset([*filter(self._is_folder, folders[depth:]), path])

    def _is_folder(self, path: str) -> bool:
        stamp = self.copy.stamp(path)
        return stamp is not None and stamp.is_folder

    def _even_out_folders(self) -> None:
        """Once nothing in a one-sided folder is held, the copy follows the workspace again."""
        waiting = {folder for path in self.held_names for folder in folders_above(path)}
        due = {p for p in self._one_sided - waiting if self.bases.get(p, NO_BASE).is_one_sided}
        self._one_sided &= waiting
        if due:
            with Tree(self.path) as tree:
                self.reset([p for p in due if not self._has_tools_edit(p, tree.stamp(p))])
            self._bring_in_all(None)

    def _keep_within_budget(self) -> None:
        stamps = {path: self.owner.stamp(path) for path in self.owner.dirty}
        sizes = {
            path: stamp.size
            for path, stamp in stamps.items()
            if stamp and stamp.size and stamp != self.bases.get(path, NO_BASE).owner
        }
        if sum(sizes.values()) < min(1 << 26, LARGEST_COPY):
            return
        sizes = {p: n for p, n in sizes.items() if not (self.is_mounted(p) or self._is_closed(p))}
        used = sum(base.copy.size for p, base in self.bases.items() if base.copy and p not in sizes)
        budget = min(LARGEST_COPY - used, shutil.disk_usage(self.path).free // 2)
        chosen = too_large(sizes, max(0, budget))
        self.mounted |= chosen
        self.oversized |= chosen

    def _is_closed(self, path: str) -> bool:
        """Whether the owner's version must stay out of the copy."""
        if path in self.mounted:
            return True
        return bool(self.hidden) and not self.hidden.isdisjoint([path, *folders_above(path)])

    def _is_outdated(self, path: str) -> bool:
        base, stamp = self.bases.get(path, NO_BASE), self.owner.stamp(path)
        if self.is_mounted(path) or self.owner.is_unknown(path):
            return False
        if path in self.mounted and base.copy:
            return False  # Replacing it would take its mount from the sandboxes that are running.
        if not is_untouched(stamp, base.owner):
            return True
        if stamp is None or base.state in ("own", "edited", "held"):
            return False
        if base.state == "stand-in":
            return not self._is_closed(path)
        return not stamp.is_folder and self._is_closed(path)

    def _has_tools_edit(self, path: str, now: Stamp | None) -> bool:
        agreed = self.bases.get(path, NO_BASE).copy
        if is_untouched(now, agreed) or is_relinked(now, agreed):
            return False
        # A hard link that came and went has changed the stamp, and raised no notice.
        return not (self.copy.stamp(path) == agreed and is_same(now, agreed))

    def _make_way(self, tree: Tree, path: str) -> None:
        """Removes what the owner has removed, and what cannot be replaced in one step."""
        base, wanted = self.bases.get(path, NO_BASE), self.owner.stamp(path)
        if base.copy is None or self._has_tools_edit(path, tree.stamp(path)):
            return
        if wanted and wanted.is_folder == base.copy.is_folder:
            return
        self._set_held_aside(path)
        try:
            unlocked(tree, path, lambda: tree.remove(path, base.copy))  # type: ignore[arg-type]
        except OSError as error:
            if error.errno != errno.ENOTEMPTY:  # With a tool's files in it, it is the tool's.
                raise
        self.agree(path, NO_BASE)

    def _bring_in(self, source: Tree, tree: Tree, path: str) -> None:
        base, wanted = self.bases.get(path, NO_BASE), self.owner.stamp(path)
        if self.bases.get(path.rpartition("/")[0], NO_BASE).state == "stand-in":
            self.bases[path] = Base(wanted, None, "stand-in")
            self.owner.dirty.discard(path)
            return
        now = None if self.is_new else tree.stamp(path)
        if wanted and wanted.is_folder and now and now.is_folder:
            if base.state == "stand-in":
                tree.chmod(path, wanted.mode & 0o777 | stat.S_IRWXU)
            new = Base(wanted, now)
        elif self._has_tools_edit(path, now):
            return  # Both have changed it, and publishing settles that.
        elif wanted is None:
            new = NO_BASE
        else:
            if not self.is_new:
                self._make_folders(tree, path)
            new = unlocked(tree, path, lambda: self._put(source, tree, path, wanted, now))
        self._set_held_aside(path)
        self.agree(path, new)
        self.owner.dirty.discard(path)

    def _put(self, source: Tree, tree: Tree, path: str, wanted: Stamp, now: Stamp | None) -> Base:
        with contextlib.ExitStack() as opened:
            node, file = source.node_without_content(path, wanted), None
            assert node is not None
            is_closed = self._is_closed(path) and node.kind != "link"
            try:
                if node.kind == "file" and not is_closed:
                    wait_for_the_clock(wanted)
                    file = opened.enter_context(source.open(path))
                    status = os.fstat(file.fileno())
                    if Stamp.of(status) != wanted:  # It may be a secret that has just come.
                        raise ChangedError(path)
                    is_closed = is_for_root_alone(status)
                elif node.kind == "folder" and not is_closed:
                    is_closed = is_for_root_alone(os.lstat(os.path.join(source.root, path)))
            except PermissionError:
                is_closed = True
            state: State = "stand-in" if is_closed else "shared"
            if is_closed:
                node, file = Node(node.kind, 0o700 if path in self.mounted else 0), None
            node, file = self._relocated(path, node, file, opened)
            if self.is_new and node.kind == "file":
                return Base(wanted, tree.create(path, file, node.mode), state)
            return Base(wanted, tree.put(path, node, file, now), state)

    def _relocated(
        self, path: str, node: Node, file: BinaryIO | None, opened: contextlib.ExitStack
    ) -> tuple[Node, BinaryIO | None]:
        def exists(marker: str) -> bool:
            return marker in self.owner.tracker.snapshot.stamps or marker in self._held_at_start

        if not (self._inward and is_generated(path, exists)):
            return node, file
        file = file and opened.enter_context(self._inward.of_file(file, path))
        return self._inward.of_node(node), file

    def _make_folders(self, tree: Tree, path: str) -> None:
        """A tool may have removed a folder to which the owner has just added."""
        above = path.rpartition("/")[0]
        for folder in folders_above(path) if above and not tree.stamp(above) else ():
            if not tree.stamp(folder):
                made = tree.put(folder, Node("folder", 0o755))
                self.agree(folder, Base(self.owner.stamp(folder), made))

    def _set_held_aside(self, path: str) -> None:
        if name := self.held_names.pop(path, None):
            self.held.set_aside(name)
