"""What is known about a large workspace, kept current by notices instead of by walking it again.

A notice about a plain file updates one entry. Any other, or any doubt, means another walk,
in which the survey lists only the folders that have had a notice.
"""

import contextlib
import os
import stat
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.workspace.hiding import HideRules
from fumehood.workspace.snapshot import Snapshot, Stamp, snapshot
from fumehood.workspace.spelling import fold
from fumehood.workspace.startup_files import is_startup_file
from fumehood.workspace.survey import DATABASE_ENDINGS, Listing, Survey, listing_of, survey

if TYPE_CHECKING:
    from fumehood.workspace.inotify import Inotify

# Starting and ending a watch costs as much as many walks of fewer entries than this.
SMALLEST_WATCHED = 100
_WALKS_IF_LARGE, _WALKS_IF_SMALL = 2, 16
_MAX_NOTICES = 5000
# These decide whether a folder is a git folder.
_GIT_NAMES = (".git", "head", "commondir", "objects")


class Index:
    """One workspace's latest survey and snapshot."""

    def __init__(self, root: str, rules: HideRules) -> None:
        self._root = root
        self._rules = rules
        self._lock = threading.Lock()
        self._inotify: Inotify | None = None
        self._owner = os.getpid()
        self._identity: tuple[int, ...] = ()
        self._walks = self._version = 0
        self._walks_first = _WALKS_IF_SMALL
        self._survey: Survey | None = None
        # By the number of its watch: where a folder was, and what it held.
        self._listings: dict[int, tuple[str, Listing]] = {}
        self._snapshot: Snapshot | None = None
        self._is_outdated = True
        self._skipped: Collection[str] = ()
        # For each call that is running: what stood at each path before it changed.
        self._recordings: dict[int, dict[str, Stamp | None]] = {}

    def close(self) -> None:
        with self._lock:
            if self._inotify:
                self._inotify.close()
            self._inotify, self._walks = None, -sys.maxsize

    @property
    def is_watching(self) -> bool:
        return self._inotify is not None

    def watch_always(self) -> None:
        """However small the workspace is, since something runs in it between calls."""
        with self._lock:
            if self._inotify is None and self._walks >= 0:
                self._start_watching()

    def version(self) -> int:
        """It is the same as before only if nothing has changed since the survey after that."""
        with self._lock:
            self._catch_up()
            return self._version

    def wait(self, seconds: float) -> bool:
        """Until a notice comes, or the time is up. False at once if none can come."""
        if inotify := self._inotify:
            inotify.wait(seconds)
        return inotify is not None

    def survey(self) -> Survey:
        """Not to be changed: it may be shared."""
        with self._lock:
            # A command that runs once walks twice, and gains nothing from watching.
            if self._inotify is None and self._walks >= self._walks_first:
                self._start_watching()
            self._catch_up()
            if self._survey is None:
                self._survey = survey(self._root, self._rules, self._listing)
                is_large = self._survey.entries >= SMALLEST_WATCHED
                self._walks_first = _WALKS_IF_LARGE if is_large else _WALKS_IF_SMALL
                self._walks += 1
            return self._survey

    @contextlib.contextmanager
    def recording(self, skip: Collection[str]) -> Iterator[Callable[[], tuple[Snapshot, Snapshot]]]:
        """Yields a function that gives (before, after), with every path that has changed."""
        earlier: dict[str, Stamp | None] = {}
        with self._lock:
            self._catch_up()
            if self._is_outdated or skip != self._skipped:
                self._skipped = skip
                self._take_snapshot()
            assert self._snapshot is not None
            unreadable = self._snapshot.unreadable
            self._recordings[id(earlier)] = earlier

        def so_far() -> tuple[Snapshot, Snapshot]:
            with self._lock:
                self._catch_up()
                if self._is_outdated:
                    self._take_snapshot()
                assert self._snapshot is not None
                now = self._snapshot
                before = {path: stamp for path, stamp in earlier.items() if stamp}
                after = {path: now.stamps[path] for path in earlier if path in now.stamps}
                return Snapshot(before, unreadable), Snapshot(after, now.unreadable)

        try:
            yield so_far
        finally:
            with self._lock:
                del self._recordings[id(earlier)]

    def _start_watching(self) -> None:
        if sys.platform == "linux":
            from fumehood.workspace.inotify import Inotify

            with contextlib.suppress(OSError):  # The user's allowance is used up.
                self._inotify, self._listings = Inotify(), {}
                self._forget()

    def _watch(self, folder: str) -> int | None:
        return self._inotify.watch(folder) if self._inotify and self._inotify.reliable else None

    def _listing(self, folder: str) -> Listing:
        if (number := self._watch(folder)) is None:
            return listing_of(folder, self._root, self._rules)
        known = self._listings.get(number)
        if not (known and known[0] == folder and known[1].is_settled):
            self._listings[number] = known = folder, listing_of(folder, self._root, self._rules)
        return known[1]

    def _catch_up(self) -> None:
        if os.getpid() != self._owner:
            self._inotify = None  # A forked copy would take its parent's notices.
        # No notice comes if a folder above the workspace is swapped for another.
        previous, self._identity = self._identity, _identity(self._root)
        if self._inotify and self._inotify.is_quiet() and previous == self._identity:
            return
        files, everything, watches = self._inotify.drain() if self._inotify else (set(), True, None)
        for number in [*self._listings] if watches is None else watches:
            self._listings.pop(number, None)
        self._version += bool(files)
        if (
            everything
            or previous != self._identity
            or len(files) > _MAX_NOTICES
            or not all(map(self._update, files))
        ):
            self._forget()

    def _forget(self) -> None:
        self._version += 1
        # The snapshot waits until it is asked for, since a new secret waits for the survey.
        self._survey, self._is_outdated = None, True

    def _update(self, path: str) -> bool:
        """Bring one file's entry up to date. False if that is not enough."""
        relative = path[len(self._root) + 1 :]
        old = self._snapshot.stamps.get(relative) if self._snapshot else None
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            status = None
        except OSError:
            return False
        is_plain = status is None or stat.S_ISREG(status.st_mode)
        if self._survey and (
            not is_plain
            or fold(os.path.basename(path)) in _GIT_NAMES
            or path in self._survey.links
            or bool(status and is_startup_file(relative)) != (path in self._survey.startup_files)
            or bool(status and path.endswith(DATABASE_ENDINGS)) != (path in self._survey.databases)
            or path in self._survey.sockets
        ):
            self._survey = None
        # A running process can read a new secret until this is done, so it must not take a walk.
        if self._survey and self._rules.match(relative, is_folder=False):
            others = [each for each in self._survey.hidden if each != path]
            self._survey = replace(self._survey, hidden=others + [path] * bool(status))
        # A file with another name changes there too, without a notice.
        if (status and status.st_nlink > 1) or (old and old.links > 1):
            return False
        if self._snapshot:
            self._note(relative, old)
            if status:
                self._snapshot.stamps[relative] = Stamp.of(status)
            else:
                self._snapshot.stamps.pop(relative, None)
        return True

    def _take_snapshot(self) -> None:
        old, self._snapshot = self._snapshot, snapshot(self._root, self._skipped, self._watch)
        self._is_outdated = False
        if old and self._recordings:
            for path, _ in old.stamps.items() ^ self._snapshot.stamps.items():
                self._note(path, old.stamps.get(path))

    def _note(self, path: str, old: Stamp | None) -> None:
        for earlier in self._recordings.values():
            earlier.setdefault(path, old)


def _identity(folder: str) -> tuple[int, ...]:
    try:
        return os.stat(folder)[:3]  # The mode, the inode and the device.
    except OSError:
        return ()
