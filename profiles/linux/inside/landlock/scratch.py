"""A sandbox's scratch folders, which lie on the host's disk. A tool cannot replace one of them."""

import contextlib
import os
import stat
import time

from fumehood.profiles.linux.inside import processes

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import LandlockSetup

# An empty file is not free, and counting it bounds the walk.
_BYTES_PER_ENTRY = 1024
# A walk that is slower than this is made less often: for a twentieth of the time.
_QUICK_SECONDS, _MEASURING_SHARE = 0.005, 0.05


class Scratch:
    def __init__(self, setup: "LandlockSetup") -> None:
        self._root, self._folders = setup["scratch_root"], setup["scratch"]
        self._limit, self._home, self._cache = setup["scratch_limit"], setup["home"], setup["cache"]
        self._used, self._next_walk = 0, 0.0
        # False if `used` last gave an earlier walk's answer.
        self.is_current = False
        self._link_cache()

    def used(self) -> int:
        self.is_current = time.monotonic() >= self._next_walk
        if self.is_current:
            began = time.thread_time()
            self._used = self._walk() + self._unnamed()
            cost = time.thread_time() - began
            if cost > _QUICK_SECONDS:
                self._next_walk = time.monotonic() + cost / _MEASURING_SHARE
        return self._used

    def empty(self) -> bool:
        """No tool may be running."""
        for folder in self._folders:
            os.chmod(folder, stat.S_IRWXU)
            with contextlib.suppress(OSError):  # Not every file system has attributes.
                for name in os.listxattr(folder):
                    os.removexattr(folder, name)
            _remove_contents(folder)
        self._next_walk = 0
        self._link_cache()
        return True

    def remove(self) -> None:
        """The supervisor may have been killed, so this is not left to it."""
        with contextlib.suppress(OSError):
            _remove_contents(self._root)
            os.rmdir(self._root)

    def _link_cache(self) -> None:
        if self._cache:
            with contextlib.suppress(FileExistsError):  # In a home that lasts.
                os.symlink(self._cache, f"{self._home}/.cache")

    def _unnamed(self) -> int:
        """A file that is removed while it is open still takes its room."""
        sizes = {}
        for pid in processes.others():
            with contextlib.suppress(OSError), os.scandir(f"/proc/{pid}/fd") as links:
                for link in links:
                    with contextlib.suppress(OSError):
                        is_ours = os.readlink(link).startswith(f"{self._root}/")
                        if is_ours and not link.stat().st_nlink:
                            sizes[link.stat().st_ino] = link.stat().st_blocks * 512
        return sum(sizes.values())

    def _walk(self) -> int:
        used, pending = 0, [*self._folders]
        while pending and used <= 2 * self._limit:
            folder = pending.pop()
            try:
                with os.scandir(folder) as entries:
                    for entry in entries:
                        used += _BYTES_PER_ENTRY + entry.stat(follow_symlinks=False).st_blocks * 512
                        if entry.is_dir(follow_symlinks=False):
                            pending.append(entry.path)
            except OSError:
                continue
        return used


def _remove_contents(folder: str) -> None:
    """Whatever their modes. A tree too deep to name raises OSError, which ends the sandbox."""
    pending = [folder]
    for each in pending:
        os.chmod(each, stat.S_IRWXU)
        for entry in [*os.scandir(each)]:
            if entry.is_dir(follow_symlinks=False):
                pending.append(entry.path)
            else:
                os.unlink(entry.path)
    for each in reversed(pending[1:]):
        os.rmdir(each)
