"""Keeps a persistent sandbox's guards in place, and mounts new ones while its tools run.

Capabilities, seccomp and Landlock each belong to a thread. So one thread of process 1 stays able
to mount, while the thread that forks tools is confined as they are. No tool can signal either.
"""

import _thread  # `threading` would run code in every fork.
import contextlib
import os
import stat
from _queue import SimpleQueue
from collections.abc import Callable

from fumehood.profiles.linux.inside import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import GuardMessage

_NO_FOLLOW = os.O_PATH | os.O_NOFOLLOW


class UnguardedError(Exception):
    """A guard cannot be put in place, so the sandbox must end."""


class LiveGuards:
    """Process 1 must create this while it has one thread, and still has its capabilities."""

    def __init__(self, writable: list[str]) -> None:
        self._wanted: GuardMessage = {"mounts": {}, "pins": [], "copies": {}, "home_files": {}}
        self._held: set[str] = set()
        self._work: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._done: SimpleQueue[Exception | None] = SimpleQueue()
        try:
            kernel.own_mounts()
            self._views = {root: _covered_view(root) for root in writable}
        except OSError:  # As under AppArmor's rule for bubblewrap, or before Linux 5.12.
            self.can_mount = False
        else:
            self.can_mount = True
            _thread.start_new_thread(self._serve, ())
        self.missing = [] if self.can_mount else ["live-guards"]

    def apply(self, wanted: "GuardMessage") -> None:
        """A guard is never removed: a tool might have made it seem needless for a moment."""
        self._wanted = wanted
        self._held &= wanted["mounts"].keys()
        if self.can_mount:
            self._as_privileged(self._pin_folders)
        self.check()

    def check_before_call(self) -> list[str]:
        return self.check()

    def check(self) -> list[str]:
        """Mounts each guard that is absent. Returns the paths whose guard the host took away."""
        lost, bare = [], []
        for path, kind in self._wanted["mounts"].items():
            try:
                holds = self._holds(path, kind)
            except (FileNotFoundError, NotADirectoryError):
                holds = None
            except PermissionError:
                # A tool can lock a folder above a guard, which keeps the tool out as well as us.
                if path not in self._held:
                    raise UnguardedError(f"{path} was locked before it could be guarded") from None
                continue
            if holds:
                self._held.add(path)
                continue
            lost += [path] * (path in self._held)
            self._held.discard(path)
            bare += [path] * (holds is not None)
        if bare and not self.can_mount:
            raise UnguardedError(f"{bare[0]} needs a guard, and this machine cannot add one later")
        if bare:
            self._as_privileged(lambda: self._mount_all(bare))
        return lost

    def _holds(self, path: str, kind: str) -> bool:
        descriptor = os.open(path, _NO_FOLLOW)
        try:
            status, flags = os.fstat(descriptor), os.fstatvfs(descriptor).f_flag
        finally:
            os.close(descriptor)
        mode, is_read_only = status.st_mode, bool(flags & os.ST_RDONLY)
        if kind == "link":
            return is_read_only or not (self.can_mount and stat.S_ISLNK(mode))
        if stat.S_ISLNK(mode):  # The supervisor will guard where any other link leads.
            return True
        if kind == "hide" and stat.S_ISDIR(mode):
            is_mount = status.st_dev != os.stat(os.path.dirname(path)).st_dev
            return is_read_only and is_mount and not stat.S_IMODE(mode)
        if kind == "hide":
            return is_read_only and stat.S_ISCHR(mode)
        return is_read_only and not (self.can_mount and path in self._wanted["copies"])

    def _as_privileged(self, work: Callable[[], None]) -> None:
        self._work.put(work)
        if error := self._done.get():
            raise UnguardedError(f"a guard could not be mounted: {error}")

    def _serve(self) -> None:
        while True:
            work = self._work.get()
            try:
                self._done.put(work())
            except Exception as error:
                self._done.put(error)

    def _pin_folders(self) -> None:
        """The kernel renames no folder that is a mount point, even in a view that is covered."""
        for path in sorted(self._wanted["pins"]):
            root = next(each for each in self._views if path.startswith(f"{each}/"))
            with contextlib.ExitStack() as opened:
                folder = _open_exactly(path, opened, path[len(root) + 1 :], self._views[root])
                if folder is not None and not kernel.is_mount_point(folder):
                    kernel.cover(folder, folder)

    def _mount_all(self, paths: list[str]) -> None:
        self._pin_folders()
        for path in paths:
            with contextlib.ExitStack() as opened, contextlib.suppress(FileNotFoundError):
                if (target := _open_exactly(path, opened)) is not None:
                    self._mount(path, target, opened)
                    self._held.add(path)

    def _mount(self, path: str, target: int, opened: contextlib.ExitStack) -> None:
        source = None
        if self._wanted["mounts"][path] == "hide":
            if stat.S_ISDIR(os.fstat(target).st_mode):
                return kernel.mask_folder(target)
            source = os.devnull
        elif copy := self._wanted["copies"].get(path):
            # Git replaces a file by renaming, which no mount allows. But it follows a link first.
            os.symlink(copy, source := f"{copy}.{os.urandom(8).hex()}")
            opened.callback(os.unlink, source)
        if source:
            opened.callback(os.close, shown := os.open(source, _NO_FOLLOW))
        return kernel.cover(target, shown if source else target)


def _covered_view(root: str) -> int:
    """A view of a writable place that no tool can reach. A rename there never crosses its pins."""
    view = os.open(root, _NO_FOLLOW)
    kernel.bind(root, root)
    kernel.make_read_only(view)
    return view


def _open_exactly(
    path: str, opened: contextlib.ExitStack, name: str = "", folder: int | None = None
) -> int | None:
    """None if it is gone, or if a tool has put a link on the way to it."""
    try:
        descriptor = os.open(name or path, _NO_FOLLOW, dir_fd=folder)
    except (FileNotFoundError, NotADirectoryError):
        return None
    opened.callback(os.close, descriptor)
    return descriptor if os.readlink(f"/proc/self/fd/{descriptor}") == path else None
