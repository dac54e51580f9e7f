"""The two sides of a private copy, and what they last agreed on."""

from collections.abc import Collection
from typing import Literal, NamedTuple

from fumehood.workspace.guards import git_files
from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.paths.nodes import Stamp, is_same
from fumehood.workspace.paths.tree import TEMPORARY
from fumehood.workspace.tracking.snapshot import ancestors
from fumehood.workspace.tracking.tracker import Mark, Tracker

# shared    the copy has the owner's version
# own       both have a file that a tool created, so it is no secret from tools
# edited    both have a tool's version of the owner's file, which is no secret either
# stand-in  the owner's is hidden or mounted, and the copy has an empty, locked entry instead
# held      the copy has a tool's version, which waits for the owner's word
State = Literal["shared", "own", "edited", "stand-in", "held"]


class Base(NamedTuple):
    """How one path stood on each side when they were last in step. A side that differs from its
    stamp here has changed since."""

    owner: Stamp | None = None
    copy: Stamp | None = None
    state: State = "shared"

    @property
    def is_one_sided(self) -> bool:
        """Whether it is a folder that only one side has, and that is neither hidden nor held."""
        only = None if self.owner and self.copy else self.owner or self.copy
        return only is not None and only.is_folder and self.state in ("shared", "own", "edited")

    @property
    def state_once_published(self) -> State:
        """An edit does not make the owner's file the tool's, which could then change it freely."""
        return "own" if self.owner is None or self.state == "own" else "edited"


NO_BASE = Base()


class Side:
    """One tree, and the paths in it that may have changed."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.tracker = Tracker(root, Guard(disposable=True), may_be_link=_may_be_link)
        self.tracker.watch()
        self.dirty: set[str] = set()
        self._mark: Mark | None = None

    def catch_up(self, skip: Collection[str]) -> set[str]:
        """Returns the paths that it has added to `dirty`: at first, all."""
        earlier, self._mark = self._mark, self.tracker.mark(skip)
        changed = set(earlier.before if earlier else self.tracker.snapshot.stamps)
        self.dirty |= changed
        return changed

    def is_settled(self) -> bool:
        """Whether no path is dirty, and `catch_up` would add none. Any thread may ask."""
        return (
            not self.dirty and self._mark is not None and self.tracker.seems_quiet_since(self._mark)
        )

    def stamp(self, path: str) -> Stamp | None:
        """None too for what never crosses: sockets, FIFOs, git's locks and our temporary files."""
        stamp = self.tracker.snapshot.stamps.get(path)
        if stamp is None or stamp.is_special:
            return None
        is_ours = TEMPORARY in path and path.rpartition("/")[2].startswith(TEMPORARY)
        return None if is_ours or git_files.is_lock(path) else stamp

    def is_unknown(self, path: str) -> bool:
        """Whether it lies in a folder that cannot be listed, so that absence proves nothing."""
        unreadable = self.tracker.snapshot.unreadable
        return bool(unreadable) and not unreadable.isdisjoint(ancestors(path))


def is_untouched(now: Stamp | None, then: Stamp | None) -> bool:
    return now == then or bool(now and then and now.is_folder and then.is_folder)


def is_relinked(now: Stamp | None, then: Stamp | None) -> bool:
    """Whether the file has only gained or lost a hard link.

    Size and time alone prove nothing, since `mv` and `cp -p` can bring another file with both.
    """
    if now is None or then is None:
        return False
    return now.inode == then.inode and now.links != then.links and is_same(now, then)


def _may_be_link(path: str) -> bool:
    """Git's locks and our own temporary files come and go all the time. A tool that writes through
    a link of such a name only has its change published late, by the walk at the end."""
    return "/.git/" not in path and f"/{TEMPORARY}" not in path
