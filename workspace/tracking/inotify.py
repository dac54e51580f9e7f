"""Linux's notices of changes in folders. Where they cannot be relied on, it says so."""

import ctypes
import os
import weakref
from collections.abc import Callable
from typing import NamedTuple

from fumehood.workspace.tracking.inotify_pool import OVERFLOW, WATCH_DROPPED, Subscription

# Written, attributes set, closed after writing (which covers mmap), moved, created and deleted.
_MOVED_FROM, _MOVED_TO, _CREATED, _DELETED = 0x40, 0x80, 0x100, 0x200
_CHANGES = 0x2 | 0x4 | 0x8 | _MOVED_FROM | _MOVED_TO | _CREATED | _DELETED
_FOLDER_ITSELF_GONE = 0x400 | 0x800
_ONLY_REAL_FOLDERS = 0x01000000 | 0x02000000
_IS_FOLDER = 0x40000000
# ext4, XFS, Btrfs, tmpfs, overlayfs, F2FS and ZFS. A network's changes raise no notice here.
_LOCAL_FILE_SYSTEMS = {
    *(0xEF53, 0x58465342, 0x9123683E, 0x01021994),
    *(0x794C7630, 0xF2F52010, 0x2FC12FC1),
}


class Notices(NamedTuple):
    files: set[str]
    # Folders that came, went, moved or changed their mode.
    folders: set[str]
    # Notices were lost, so everything must be looked at again.
    everything: bool
    # A name came and went. It may have been a hard link.
    has_passing_name: bool
    # The watches that have had a notice. None if that cannot be told.
    watches: set[int] | None


class _NewNames:
    """Follows names from their creation. One may be a hard link, through which another file
    changes with no notice of its own. Once that name is gone, nothing shows which file it was."""

    def __init__(self) -> None:
        self._standing: set[str] = set()
        self._moving: set[int] = set()
        self._gone = False

    def note(self, path: str, mask: int, cookie: int) -> None:
        if path in self._standing and mask & (_MOVED_FROM | _MOVED_TO | _DELETED):
            self._standing.remove(path)
            if mask & _MOVED_FROM:
                self._moving.add(cookie)
            else:
                self._gone = True
        if mask & _CREATED or (mask & _MOVED_TO and cookie in self._moving):
            self._moving.discard(cookie)
            self._standing.add(path)

    def any_gone(self) -> bool:
        return self._gone or bool(self._moving) or not all(map(os.path.lexists, self._standing))


class Inotify:
    def __init__(self, may_be_link: Callable[[str], bool]) -> None:
        """`may_be_link` takes the path of a new name. Raises OSError."""
        self._may_be_link = may_be_link
        self.reliable = True
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._folders: dict[int, str] = {}
        self._subscription = Subscription()
        self.wait = self._subscription.wait
        self.close = weakref.finalize(self, self._subscription.close)

    def watch(self, folder: str) -> int | None:
        """Call it before listing the folder, so that no change falls between the two.

        Gives the watch's number, which stays the same for as long as it is the same folder.
        """
        name = os.fsencode(folder)
        number = self._subscription.add(name, _CHANGES | _FOLDER_ITSELF_GONE | _ONLY_REAL_FOLDERS)
        if number < 0:
            # The parent's watch covers a folder that is gone or locked. Other errors leave a gap.
            self.reliable = self.reliable and not os.access(folder, os.R_OK)
            return None
        if number not in self._folders and not self._is_local(name):
            self.reliable = False
            return None
        self._folders[number] = folder
        return number

    def _is_local(self, folder: bytes) -> bool:
        status = (ctypes.c_ulong * 32)()
        return not self._libc.statfs(folder, status) and status[0] in _LOCAL_FILE_SYSTEMS

    def is_quiet(self) -> bool:
        """Whether `drain` would report nothing."""
        return self.reliable and not self._subscription.has_events()

    def seems_quiet(self) -> bool:
        """As `is_quiet`, but trackers that are polled together share one system call."""
        return self.reliable and not self._subscription.had_events()

    def drain(self) -> Notices:
        """The kernel queues a notice during the change itself, so none is still on its way."""
        files: set[str] = set()
        folders: set[str] = set()
        new_names, watches = _NewNames(), set()
        for number, mask, cookie, name in self._subscription.take():
            watches.add(number)
            folder = self._folders.get(number)
            if mask & WATCH_DROPPED:
                self._folders.pop(number, None)
            if folder is None:
                continue
            path = os.path.join(folder, os.fsdecode(name)) if name else folder
            if name and not mask & _IS_FOLDER:
                files.add(path)
                if self._may_be_link(path):
                    new_names.note(path, mask, cookie)
            else:
                folders.add(path)
        is_whole = self.reliable and OVERFLOW not in watches
        known = watches if is_whole else None
        return Notices(files, folders, not is_whole, new_names.any_gone(), known)
