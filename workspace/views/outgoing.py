"""What tools have changed in a private copy, sorted by what is to become of it.

New files are first copied to a stage, so that what is judged is exactly what is published.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from typing import Any, BinaryIO

from fumehood.workspace.guards import git_files
from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.guards.holding import LARGEST_JUDGED, HoldRules
from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.nodes import Change, Node, Stamp, are_alike, in_tree_order, is_same
from fumehood.workspace.paths.patterns import folders_above, is_at_or_in
from fumehood.workspace.paths.tree import ChangedError, Tree
from fumehood.workspace.publishing.diffs import Opener
from fumehood.workspace.publishing.held import Reason
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.reversal import fitted
from fumehood.workspace.publishing.transaction import looker
from fumehood.workspace.views.copying import wait_for_the_clock
from fumehood.workspace.views.private_copy import PrivateCopy
from fumehood.workspace.views.sides import NO_BASE, Base, State, is_relinked, is_untouched

# An entry takes room on the disk even if it is empty.
_BYTES_AN_ENTRY = 1024
# The work for a path grows with its depth, so deeper ones are not published.
_DEEPEST = 200
_STAYS = "stays in the sandbox, since"


def changed_paths(copy: PrivateCopy) -> list[str]:
    """The paths that tools have really changed, in tree order."""
    _unlock_folders(copy)
    for path in copy.copy.dirty:
        now, base = copy.copy.stamp(path), copy.bases.get(path, NO_BASE)
        if path.count("/") == _DEEPEST:
            copy.unpublished[path] = f"{_STAYS} it lies more than {_DEEPEST} folders deep"
        elif now and base.copy and base.owner and base.state != "stand-in":
            is_same_folder = now.is_folder and base.copy.is_folder
            if is_same_folder and now.mode != base.copy.mode:
                reason = "new permissions of an existing folder are not copied back"
                copy.unpublished[path] = f"{_STAYS} {reason}"
                copy.bases[path] = base._replace(copy=now)
    copy.copy.dirty = {
        path
        for path in copy.copy.dirty
        if path.count("/") < _DEEPEST
        if not is_untouched(copy.copy.stamp(path), copy.bases.get(path, NO_BASE).copy)
        if not (path in copy.mounted or copy.is_mounted(path) or copy.copy.is_unknown(path))
    }
    if dropped := [*filter(copy.is_read_only, copy.copy.dirty)] if copy.is_read_only else []:
        copy.reset(dropped)
        copy.copy.dirty.difference_update(dropped)
        # Python writes its cache wherever it can.
        told = (path for path in dropped if "__pycache__" not in path.split("/"))
        copy.unpublished |= dict.fromkeys(told, "was dropped, since it is read-only for tools")
    return in_tree_order(copy.copy.dirty)


def _unlock_folders(copy: PrivateCopy) -> None:
    """A folder that cannot be entered would hide its changes, and stop every later call."""
    needed = stat.S_IRUSR | stat.S_IXUSR
    if os.stat(copy.path).st_mode & stat.S_IRWXU != stat.S_IRWXU:
        os.chmod(copy.path, stat.S_IRWXU)
    tried: set[str] = set()
    while True:
        copy.catch_up()
        locked = {
            path: stamp
            for path in (copy.copy.dirty | copy.copy.tracker.snapshot.unreadable) - tried
            if (stamp := copy.copy.stamp(path))
            and stamp.is_folder
            and stamp.mode & needed != needed
            if copy.bases.get(path, NO_BASE).state != "stand-in"
        }
        if not locked:
            return
        tried.update(locked)
        with Tree(copy.path) as tree:
            for path in in_tree_order(locked):
                with contextlib.suppress(OSError):
                    tree.chmod(path, locked[path].mode & 0o777 | stat.S_IRWXU)


def growth(copy: PrivateCopy, paths: Iterable[str]) -> dict[str, int]:
    """By how many bytes each has grown in the copy since both sides were last in step."""

    def size(stamp: Stamp | None) -> int:
        return stamp.size + _BYTES_AN_ENTRY if stamp else 0

    return {p: size(copy.copy.stamp(p)) - size(copy.bases.get(p, NO_BASE).copy) for p in paths}


def _has_content(change: Change) -> bool:
    return change.new is not None and change.new.kind != "folder"


class Outgoing:
    """`changes` can be published, `held` must wait, and `conflicts` lose to the owner's edits."""

    def __init__(
        self, copy: PrivateCopy, paths: list[str], stage: str, guard: Guard, *, has_writers: bool
    ) -> None:
        """`has_writers`: a process may still be writing in the copy."""
        Publisher(os.path.dirname(stage)).require_finished(copy.owner.root)
        self._copy, self._stage, self._guard = copy, stage, guard
        self._has_writers = has_writers
        self.changes: list[Change] = []
        self.held: list[Change] = []
        self.conflicts: list[Change] = []
        # The paths at which the owner has, or will have, a hidden file.
        self.secrets: set[str] = set()
        self._owner_stamps: dict[str, Stamp | None] = {}
        self._copy_stamps: dict[str, Stamp | None] = {}
        self._staged: dict[str, str] = {}
        # Where both sides have the same already, and where the copy's version is worth nothing.
        self._same: list[str] = []
        self._dropped: list[str] = []
        with Tree(copy.owner.root) as owner, Tree(copy.path) as tree, Tree(stage) as staged:
            look = looker(owner, {path: None for path in paths if not copy.copy.stamp(path)})
            moves = self._moved_secrets(paths, owner)
            moved = {*moves, *moves.values()}
            for path in paths:
                old, self._owner_stamps[path] = look(path)
                source, name = (owner, moves[path]) if path in moves else (tree, path)
                self._copy_stamps[path] = copy.copy.stamp(path)
                with contextlib.suppress(FileNotFoundError, NotADirectoryError, ChangedError):
                    new = self._stage_file(source, name, path, staged)
                    self._sort(Change(path, old, new), is_move=path in moved)

    @property
    def everything(self) -> list[Change]:
        return [*self.changes, *self.held, *self.conflicts]

    def judge(self, rules: HoldRules | None) -> None:
        """Moves to `held` what the rules hold. None holds everything."""
        passing = {}
        for change in self.changes:
            is_own = self._copy.bases.get(change.path, NO_BASE).state == "own"
            try:
                is_held = rules is None or rules.holds(change, is_own, self._contents)
            except OSError:
                is_held = True
            if is_held and change.path not in self.secrets:
                self.held.append(change)
            else:
                passing[change.path] = change
        self._keep_worktrees_whole(passing)
        self._keep_repositories_whole(passing)
        with Tree(self._copy.owner.root) as owner:
            self.changes, blocked = fitted(owner, passing, self._owner_stamps)
        self.conflicts += blocked

    def checked_out(self, places: Collection[str]) -> list[str]:
        """The held files in these places that git itself has changed, as it does in a checkout."""
        index = next((c for c in self.changes if c.path == ".git/index" and c.old and c.new), None)
        suspects = [
            change
            for change in (self.held if index else ())
            if is_at_or_in(change.path, places) and not git_files.split(change.path)
            if change.path not in self._copy.held_names and change.path not in self.secrets
        ]
        if not (index and suspects):
            return []
        with self.open_old(index) as old, self.open_new(index) as new:
            before, after = old.read(), new.read()
        added, found = {change.path for change in self.changes}, []
        for change in suspects:
            name = os.fsencode(change.path)
            if change.new is None and name in before and name not in after:
                found.append(change.path)
            elif change.new and change.new.kind == "file":
                with self.open_new(change) as file:
                    blob = git_files.blob_id(file.read(LARGEST_JUDGED))
                is_new = f".git/objects/{blob.hex()[:2]}/{blob.hex()[2:]}" in added
                found += [change.path] * (blob in after and blob not in before and not is_new)
        return found

    def let_through(self) -> None:
        """The owner has seen the held changes, and accepts them."""
        passing = {change.path: change for change in (*self.changes, *self.held)}
        with Tree(self._copy.owner.root) as owner:
            self.changes, blocked = fitted(owner, passing, self._owner_stamps)
        self.conflicts, self.held = self.conflicts + blocked, []

    def open_new(self, change: Change) -> BinaryIO:
        return nodes.open_file(self._stage, self._staged[change.path])

    def open_old(self, change: Change) -> BinaryIO:
        return nodes.open_file(self._copy.owner.root, change.path)

    def publish(self, publisher: Publisher, about: dict[str, Any], *, keep: bool) -> None:
        """Raises PublishError or OSError, and the changes then stay in the copy for another try."""
        copy, stamps, names = self._copy, {}, {}
        copy.retried |= {p: (copy.bases.get(p, NO_BASE).owner, old) for p, old, _ in self.changes}
        # All that needs room on the disk comes first, so that a failure has changed nothing.
        with contextlib.ExitStack() as on_failure:
            for reason, change in self._to_keep():
                names[change.path] = self._keep(change, reason, about["call_id"])
                on_failure.callback(copy.held.remove, names[change.path])
            if self.changes or self.held:
                about = {**about, "made_by_tools": self._made_by_tools()}
                about["held"] = [change.path for change in self.held]
                parts = self.changes, self.open_new, self._owner_stamps, about
                stamps = publisher.publish(copy.owner.root, *parts, keep=keep)
            on_failure.pop_all()
        for change in self.changes:
            copy.retried.pop(change.path)
        with Tree(copy.owner.root) as owner:
            for path, _, new in self.changes:
                # A folder stays if it holds a file that could not be removed.
                is_secret = path in self.secrets and new
                stamp = stamps.get(path) if new else self._folder_that_stayed(owner, path)
                state = copy.bases.get(path, NO_BASE).state_once_published
                self._settle(path, stamp, "stand-in" if is_secret else state)
            for path in self._same:
                state = copy.bases.get(path, NO_BASE).state
                stamp = self._with_copys_time(owner, path)
                self._settle(path, stamp, "shared" if state in ("held", "stand-in") else state)
        for change in self.held:
            self._settle(change.path, self._owner_stamps[change.path], "held")
            copy.held_names[change.path] = names[change.path]
        self._give_way(self.conflicts)

    def set_aside(self, changes: Iterable[Change], call_id: str) -> None:
        """Keeps these as conflicts, and gives tools the owner's version again."""
        changes = list(changes)
        for change in filter(_has_content, changes):
            self._keep(change, "conflict", call_id)
        self._give_way(changes)

    def _to_keep(self) -> Iterator[tuple[Reason, Change]]:
        yield from (("held", change) for change in self.held)
        yield from (("conflict", change) for change in filter(_has_content, self.conflicts))

    def _give_way(self, changes: list[Change]) -> None:
        paths = [*self._dropped]
        for change in changes:
            if name := self._copy.held_names.get(change.path):
                self._copy.held.remove(name)
            paths.append(change.path)
        self._copy.reset(paths)

    def _moved_secrets(self, paths: list[str], owner: Tree) -> dict[str, str]:
        """{new path: old path} of the stand-ins that moved with their folder, and are still hidden.

        The name must stay the same, since it decides for which contents a file is hidden.
        """
        bases, now = self._copy.bases, self._copy.copy.stamp
        gone = {
            base.copy.inode: path
            for path in paths
            if (base := bases.get(path, NO_BASE)).state == "stand-in"
            if base.copy and not base.copy.is_folder and not now(path)
            if is_same(owner.stamp(path), base.owner)
        }
        moves = {}
        for path in paths if gone else ():
            stamp = now(path)
            old = gone.get(stamp.inode) if stamp else None
            if old and is_same(stamp, bases[old].copy) and not owner.stamp(path):
                keeps_name = os.path.basename(old) == os.path.basename(path)
                if keeps_name and self._guard.judge(path) == "hide":
                    moves[path] = old
        return moves

    def _stage_file(self, source: Tree, name: str, path: str, staged: Tree) -> Node | None:
        """The new node of `path`, whose bytes are those of `name` in `source`."""
        stamp = self._copy_stamps[path] if name == path else source.stamp(name)
        node = source.node_without_content(name, stamp)
        outward = self._copy.outward
        if stamp is None or node is None or node.kind != "file":
            return outward.of_node(node) if outward and node else node
        if self._has_writers:
            wait_for_the_clock(stamp)
        try:
            file = source.open(name)
        except PermissionError:  # The tool has locked its own file.
            source.chmod(name, node.mode | stat.S_IRUSR)
            file = source.open(name)
            os.fchmod(file.fileno(), node.mode)
            self._copy_stamps[path] = source.stamp(name)
        self._staged[path] = str(len(self._staged))
        with file, outward.of_file(file, path) if outward else file as relocated:
            staged.create(self._staged[path], relocated, 0o600)
        with staged.open(self._staged[path]) as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        # Undo must read the file to see that nobody has changed it since.
        return node._replace(content=digest, mode=node.mode | stat.S_IRUSR)

    def _sort(self, change: Change, *, is_move: bool) -> None:
        path, old, new = change
        base, stamp = self._copy.bases.get(path, NO_BASE), self._copy_stamps[path]
        is_owners_edit = self._is_owners_edit(change, base)
        is_closed = base.state == "stand-in" or any(
            self._copy.bases.get(folder, NO_BASE).state == "stand-in"
            for folder in folders_above(path)
        )
        if is_move:
            self.secrets.add(path)
            self.changes.append(change)
        elif is_closed and stamp and base.copy and (stamp.inode, stamp.size) == base.copy[1:3]:
            self._dropped.append(path)  # Only the stand-in's mode or time was changed.
        elif old is None and stamp and (stamp.mode, stamp.size) == (stat.S_IFREG, 0):
            self._dropped.append(path)  # A stand-in that was renamed is no file of the owner's.
        # A right guess at a secret must not be told from a wrong one.
        elif old and (is_closed or (base.state == "held" and path in self._copy.hidden)):
            self.secrets.add(path)
            (self.conflicts if is_owners_edit else self.held).append(change)
        elif are_alike(old, new):
            self._same.append(path)
        elif self._is_only_refreshed(change, self.open_new):
            (self._dropped if is_owners_edit else self._same).append(path)
        elif is_owners_edit and not self._is_only_refreshed(change, self.open_old):
            self.conflicts.append(change)
        else:
            self.changes.append(change)

    def _is_owners_edit(self, change: Change, base: Base) -> bool:
        now, then = self._owner_stamps[change.path], base.owner
        is_rolled_back = self._copy.retried.get(change.path) == (then, change.old)
        return not (is_untouched(now, then) or is_relinked(now, then) or is_rolled_back)

    def _is_only_refreshed(self, change: Change, side: Opener) -> bool:
        """`git status` rewrites the index on either side, and changes nothing in it that counts."""
        if not (git_files.is_index(change.path) and change.old and change.path in self._staged):
            return False
        with (
            contextlib.suppress(OSError),
            open(self._copy.agreed_index(change.path), "rb") as agreed,
            side(change) as index,
        ):
            return git_files.stages_the_same(agreed.read(), index.read())
        return False

    def _contents(self, change: Change) -> tuple[bytes, bytes]:
        contents = []
        for node, opener in ((change.old, self.open_old), (change.new, self.open_new)):
            with opener(change) if node else contextlib.nullcontext() as file:
                contents.append(file.read(LARGEST_JUDGED + 1) if file else b"")
        return contents[0], contents[1]

    def _keep_worktrees_whole(self, passing: dict[str, Change]) -> None:
        """Git takes the owner's worktree for gone if the sandbox cannot see it, and prunes it."""
        removed = (path for path, _, new in self.held if new is None and git_files.split(path))
        records = [path.removesuffix("/gitdir") for path in removed if path.endswith("/gitdir")]
        for path, change in [*passing.items()] if records else ():
            is_folder = change.old and change.old.kind == "folder"
            if change.new is None and not is_folder and is_at_or_in(path, records):
                self.held.append(passing.pop(path))

    def _keep_repositories_whole(self, passing: dict[str, Change]) -> None:
        """If both sides have changed a repository's state, only new objects and branches pass."""
        states = (change.path for change in self.conflicts if git_files.is_state(change.path))
        folders = {found[0] for found in map(git_files.split, states) if found}
        for path, change in [*passing.items()] if folders else ():
            found = git_files.split(path)
            is_addition = change.old is None and (git_files.is_object(path) or "/refs/" in path)
            if found and found[0] in folders and not is_addition:
                self.conflicts.append(passing.pop(path))

    def _made_by_tools(self) -> list[str]:
        """The digests of the replaced files that held nothing of the owner's."""
        by_tools: dict[str, bool] = {}
        for path, old, _ in self.changes:
            if old and old.kind == "file":
                is_own = self._copy.bases.get(path, NO_BASE).state == "own"
                by_tools[old.content] = is_own and by_tools.get(old.content, True)
        return [digest for digest, is_own in by_tools.items() if is_own]

    def _folder_that_stayed(self, owner: Tree, path: str) -> Stamp | None:
        before = self._owner_stamps[path]
        now = owner.stamp(path) if before and before.is_folder else None
        return now if now and now.is_folder else None

    def _with_copys_time(self, owner: Tree, path: str) -> Stamp | None:
        """A `touch` changes no content, so it is nothing to list or undo. But make needs it."""
        stamp, ours = self._owner_stamps[path], self._copy_stamps[path]
        base = self._copy.bases.get(path, NO_BASE)
        is_plain = stamp and stat.S_ISREG(stamp.mode) and stamp.links == 1
        if ours and is_plain and stamp == base.owner and not git_files.split(path):
            with contextlib.suppress(OSError):
                if stamp and stamp.modified != ours.modified and owner.stamp(path) == stamp:
                    owner.set_time(path, ours.modified)
                    return owner.stamp(path)
        return stamp

    def _settle(self, path: str, owner: Stamp | None, state: State) -> None:
        if name := self._copy.held_names.pop(path, None):
            self._copy.held.remove(name)
        # A folder that was added to hold a file is in the copy already.
        stamp = self._copy_stamps.get(path, self._copy.copy.stamp(path))
        self._copy.agree(path, Base(owner, stamp, state))
        self._copy.owner.dirty.add(path)

    def _keep(self, change: Change, reason: Reason, call_id: str) -> str:
        is_file = change.new and change.new.kind == "file"
        with self.open_new(change) if is_file else contextlib.nullcontext() as source:
            return self._copy.held.add(change, reason, call_id, source)
