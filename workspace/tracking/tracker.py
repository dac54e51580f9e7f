"""Says what has changed in one tree: from the kernel's notices where it can, or else by a walk.

A notice about a file updates one entry, and one about a folder has that folder walked again. Any
doubt means a walk of everything, in which the survey lists only the folders that have had a notice.
"""

import contextlib
import os
import stat
import sys
import threading
import weakref
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.paths.nodes import Stamp
from fumehood.workspace.paths.spelling import fold
from fumehood.workspace.tracking.snapshot import (
    Snapshot,
    ancestors,
    differences,
    paths_beneath,
    snapshot,
    snapshot_files,
)
from fumehood.workspace.tracking.survey import DATABASE_ENDINGS, Listing, Survey, listing_of, survey

if TYPE_CHECKING:
    from fumehood.workspace.tracking.inotify import Inotify

# Starting and ending a watch costs as much as many walks of fewer entries than this.
SMALLEST_WATCHED = 100
_WALKS_IF_LARGE, _WALKS_IF_SMALL = 2, 16
_MAX_NOTICES = 5000
# These names decide whether a folder is a git folder.
_GIT_NAMES = (".git", "head", "commondir", "objects")

# By relative path: what stood there before, and what stands there now.
Changes = dict[str, tuple[Stamp | None, Stamp | None]]


class Mark:
    """A moment, for `Tracker.since`. While it is alive, it gathers what each change replaced."""

    def __init__(self, unreadable: set[str]) -> None:
        self.unreadable = unreadable
        self.before: dict[str, Stamp | None] = {}


class Tracker:
    """Keeps one tree's latest survey and snapshot. `root` is a folder, or a single file."""

    def __init__(
        self,
        root: str,
        guard: Guard,
        *,
        may_watch: bool = True,
        has_outside_names: bool = False,
        may_be_link: Callable[[str], bool] = lambda _: True,
    ) -> None:
        """`has_outside_names`: tools may write a file here through a hard link elsewhere.

        A name that comes and goes costs a walk, unless `may_be_link` denies that it is a hard link.
        """
        self._may_be_link = may_be_link
        # Those that must be walked again, by relative path.
        self._changed_folders: set[str] = set()
        self.root, self._guard = root, guard
        # The folder to which paths are relative.
        self.folder = os.path.dirname(root) if os.path.isfile(root) else root
        self._may_watch, self._has_outside_names = may_watch, has_outside_names
        self._lock = threading.Lock()
        self._inotify: Inotify | None = None
        self._owner = os.getpid()
        self._identity: tuple[int, ...] = ()
        self._version = self._walks = 0
        self._walks_before_watching = _WALKS_IF_SMALL
        self._survey: Survey | None = None
        # By the number of its watch: where a folder was, and what it held.
        self._listings: dict[int, tuple[str, Listing]] = {}
        self._snapshot, self._is_outdated = Snapshot(), True
        self._skipped: Collection[str] = ()
        self._marks: weakref.WeakSet[Mark] = weakref.WeakSet()
        self._open_inodes: set[int] = set()
        # The files that can change with no notice, and so are looked at every time.
        self._silent: set[str] = set()

    def close(self) -> None:
        with self._lock:
            if self._inotify:
                self._inotify.close()
            self._inotify, self._may_watch = None, False

    def watch(self) -> None:
        """Starts watching now, however small the tree is: something runs in it between calls."""
        with self._lock:
            self._start_watching()

    def version(self) -> int | None:
        """It stays the same only while nothing changes. None if only a walk could tell."""
        with self._lock:
            if self._inotify is None:
                return None
            self._catch_up()
            return self._version

    def wait(self, seconds: float) -> bool:
        """Waits until a notice comes, or the time is up. False at once if none can come."""
        inotify = self._inotify
        if inotify:
            inotify.wait(seconds)
        return inotify is not None

    def seems_quiet_since(self, mark: Mark) -> bool:
        """Whether `since` would find nothing. For polling: it is quick, but may lag a moment."""
        if mark.before or self._is_outdated or self._changed_folders or self._inotify is None:
            return False
        return self._inotify.seems_quiet() and not (self._silent and self._has_silent_change())

    def survey(self) -> Survey:
        """The caller must not change it, since it may be shared."""
        with self._lock:
            # A command that runs once walks twice, and gains nothing from watching.
            if self._walks >= self._walks_before_watching:
                self._start_watching()
            self._catch_up()
            if self._survey is None:
                self._survey = survey(self.root, self._guard, self._listing)
                is_large = self._survey.entries >= SMALLEST_WATCHED
                self._walks_before_watching = _WALKS_IF_LARGE if is_large else _WALKS_IF_SMALL
                self._walks += 1
            return self._survey

    def mark(self, skip: Collection[str] = ()) -> Mark:
        """`skip` names the folders whose contents do not count."""
        with self._lock:
            self._is_outdated |= skip != self._skipped
            self._skipped = skip
            self._refresh()
            mark = Mark(self._snapshot.unreadable)
            self._marks.add(mark)
            return mark

    def since(self, mark: Mark) -> Changes:
        """In the order of the paths, less those in folders that could not be listed."""
        with self._lock:
            self._refresh()
            now = self._snapshot
            before = {path: stamp for path, stamp in mark.before.items() if stamp}
            after = {path: now.stamps[path] for path in mark.before if path in now.stamps}
        paths = differences(Snapshot(before, mark.unreadable), Snapshot(after, now.unreadable))
        return {path: (before.get(path), after.get(path)) for path in paths}

    @property
    def snapshot(self) -> Snapshot:
        """As of the latest `mark` or `since`. Only for the tracker's sole user, who must not
        change it."""
        return self._snapshot

    def linked_files(self, skip: Collection[str]) -> dict[str, Stamp]:
        """The files that have several names, here or elsewhere. `skip` is as in `mark`."""
        self.mark(skip)
        with self._lock:
            return {path: each for path, each in self._snapshot.stamps.items() if each.links > 1}

    def doubt(self) -> None:
        """The next look walks everything."""
        with self._lock:
            self._forget()

    def note_open_files(self, inodes: Collection[int]) -> None:
        """A process holds these for writing. Through a mapping, or a name that is gone, it can
        change them with no notice."""
        with self._lock:
            if not self._open_inodes.issuperset(inodes):
                self._open_inodes.update(inodes)
                self._find_silent_files()

    def _start_watching(self) -> None:
        if self._may_watch and self._inotify is None and sys.platform == "linux":
            from fumehood.workspace.tracking.inotify import Inotify

            with contextlib.suppress(OSError):  # The user's allowance is used up.
                self._inotify, self._listings = Inotify(self._may_be_link), {}
                self._forget()

    def _watch_folder(self, folder: str) -> int | None:
        return self._inotify.watch(folder) if self._inotify and self._inotify.reliable else None

    def _listing(self, folder: str) -> Listing:
        number = self._watch_folder(folder)
        if number is None:
            return listing_of(folder, self.root, self._guard)
        known = self._listings.get(number)
        if not (known and known[0] == folder and known[1].is_settled):
            self._listings[number] = known = folder, listing_of(folder, self.root, self._guard)
        return known[1]

    def _refresh(self) -> None:
        self._catch_up()
        if self._changed_folders and not self._is_outdated:
            self._walk_changed_folders()
        if not self._is_outdated and self._has_silent_change():
            self._forget()
        if self._is_outdated:
            self._take_snapshot()

    def _has_silent_change(self) -> bool:
        now = snapshot_files(self.root, self._silent).stamps
        return any(now.get(path) != self._snapshot.stamps.get(path) for path in self._silent)

    def _catch_up(self) -> None:
        if os.getpid() != self._owner:  # A fork of the host would take its parent's notices.
            self._inotify, self._may_watch = None, False
        # No notice comes if a folder above the root is swapped for another.
        previous, self._identity = self._identity, _identity(self.root)
        if self._inotify and self._inotify.is_quiet() and previous == self._identity:
            return
        if self._inotify is None:
            self._listings = {}
            self._forget()
            return
        files, folders, everything, has_passing_name, watches = self._inotify.drain()
        for number in [*self._listings] if watches is None else watches:
            self._listings.pop(number, None)
        self._version += 1
        if folders:
            self._survey = None
            self._changed_folders.update(path[len(self.root) + 1 :] for path in folders)
        everything |= self.root in folders or previous != self._identity
        self._is_outdated |= has_passing_name
        linked: set[int] = set()
        if (
            everything
            or len(files) > _MAX_NOTICES
            or not all(self._update(p, linked) for p in files)
        ):
            self._forget()
        elif linked:
            self._update_other_names(linked)

    def _update_other_names(self, inodes: set[int]) -> None:
        """A file's other hard links change with it, and raise no notice."""
        names = [path for path, stamp in self._snapshot.stamps.items() if stamp.inode in inodes]
        self._survey = None
        if not all(self._update(os.path.join(self.root, name), set()) for name in names):
            self._forget()

    def _walk_changed_folders(self) -> None:
        changed, self._changed_folders = self._changed_folders, set()
        stamps, before = self._snapshot.stamps, {}
        tops = [path for path in changed if changed.isdisjoint(ancestors(path))]
        for path in [*tops, *paths_beneath({top for top in tops if top in stamps}, stamps)]:
            before[path] = stamps.pop(path, None)
        unreadable = {
            p for p in self._snapshot.unreadable if changed.isdisjoint([p, *ancestors(p)])
        }
        found = snapshot_files(self.root, [*filter(self._is_followed, tops)]).stamps
        for top, stamp in [*found.items()]:
            if stamp.is_folder and top not in self._skipped:
                beneath = snapshot(self.root, self._skipped, self._watch_folder, top)
                found |= beneath.stamps
                unreadable |= beneath.unreadable
        stamps |= found
        self._snapshot.unreadable = unreadable
        for path in before.keys() | found.keys():
            if before.get(path) != found.get(path):
                self._note(path, before.get(path))
        both = (*filter(None, before.values()), *found.values())
        if linked := {stamp.inode for stamp in both if stamp.links > 1}:
            self._update_other_names(linked)
        self._find_silent_files()

    def _is_followed(self, relative: str) -> bool:
        """Whether it lies in a folder of the snapshot. A folder that has left goes on sending
        notices under its old path, where a link may stand by now."""
        folder = relative.rpartition("/")[0]
        stamp = self._snapshot.stamps.get(folder)
        return not folder or bool(stamp and stamp.is_folder and folder not in self._skipped)

    def _forget(self) -> None:
        """The survey and the snapshot are each made again when they are next asked for. So a new
        secret, which waits for the survey, never waits for the slower snapshot."""
        self._version += 1
        self._survey, self._is_outdated = None, True

    def _update(self, path: str, linked: set[int]) -> bool:
        """Brings one file's entry up to date, and adds its inode to `linked` if it has other
        names. False if that is not enough."""
        relative = path[len(self.root) + 1 :]
        try:
            new: Stamp | None = Stamp.of(os.lstat(path))
        except (FileNotFoundError, NotADirectoryError):
            new = None
        except OSError:
            return False
        self._update_survey(path, relative, new)
        old = self._snapshot.stamps.get(relative)
        if not self._is_followed(relative):
            return True
        if any(stamp and stamp.is_folder for stamp in (old, new)):
            self._changed_folders.add(relative)
            return True
        linked.update(stamp.inode for stamp in (old, new) if stamp and stamp.links > 1)
        self._note(relative, old)
        if new is None:
            self._snapshot.stamps.pop(relative, None)
        else:
            self._snapshot.stamps[relative] = new
            if self._is_silent(new):
                self._silent.add(relative)
        return True

    def _update_survey(self, path: str, relative: str, stamp: Stamp | None) -> None:
        found, exists = self._survey, stamp is not None
        if found is None:
            return
        if (
            (stamp and not stat.S_ISREG(stamp.mode))
            or fold(os.path.basename(path)) in _GIT_NAMES
            or path in found.links
            or path in found.sockets
            or (exists and self._guard.is_startup_file(relative)) != (path in found.startup_files)
            or (exists and path.endswith(DATABASE_ENDINGS)) != (path in found.databases)
        ):
            self._survey = None
        elif self._guard.why_hidden(relative, is_folder=False):
            # A running process can read a new secret until this is done, so it takes no walk.
            others = [each for each in found.hidden if each != path]
            self._survey = replace(found, hidden=[*others, path] if exists else others)

    def _take_snapshot(self) -> None:
        old = self._snapshot
        if self.root == self.folder:
            self._snapshot = snapshot(self.root, self._skipped, self._watch_folder)
        else:
            self._snapshot = snapshot_files(self.folder, [os.path.basename(self.root)])
        self._is_outdated, self._changed_folders = False, set()
        self._find_silent_files()
        if self._marks:
            for path, _ in old.stamps.items() ^ self._snapshot.stamps.items():
                self._note(path, old.stamps.get(path))

    def _find_silent_files(self) -> None:
        if self._inotify and (self._open_inodes or self._has_outside_names):
            stamps = self._snapshot.stamps
            self._silent = {path for path in stamps if self._is_silent(stamps[path])}

    def _is_silent(self, stamp: Stamp) -> bool:
        return stamp.inode in self._open_inodes or (self._has_outside_names and stamp.links > 1)

    def _note(self, path: str, old: Stamp | None) -> None:
        for mark in self._marks:
            mark.before.setdefault(path, old)


def _identity(folder: str) -> tuple[int, ...]:
    try:
        return os.stat(folder)[:3]  # The mode, the inode and the device.
    except OSError:
        return ()
