"""A sandbox's guards: all are mounted at its start, and then watched.

A mount vanishes when the host replaces the file beneath it. All that runs is then ended.
"""

import errno
import os

from fumehood.profiles.linux.inside import kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import BubblewrapSetup


class Guards:
    """Mounts links, so process 1 must create this before it drops its capabilities."""

    def __init__(self, setup: "BubblewrapSetup", *, owns_mounts: bool) -> None:
        self._setup = setup
        pinned, inodes = setup["pinned_links"], dict(setup["mounted"])
        # A link that is mounted on itself cannot be removed.
        links: list[tuple[str, str, int | None]] = [(each, each, None) for each in pinned]
        # Git replaces a file by renaming, which no mount allows. But it follows a link first.
        for path, copy in setup["home_contents"]["copies"].items():
            os.symlink(copy, f"{copy}.link")
            links.append((f"{copy}.link", path, inodes[path]))
        self.missing = []
        if links and not kernel.mount_links(links, owns_mounts=owns_mounts):
            self.missing.append("pinned-links" if pinned else "git-settings")
        self._mounted_links = [] if self.missing else pinned
        self._paths = [*inodes, *pinned]
        self._identities: list[object] = []

    def note_identities(self) -> None:
        """Notes what stands at each path, now that the home has the private copies."""
        self._identities = [*map(_identity, self._paths)]

    def check_before_call(self) -> None:
        """The sandbox may have been started ahead of time. Raises an error if it is out of date."""
        _confirm_mounts(self._setup)
        for link in self._mounted_links:
            if not _is_mount_point(link):
                raise RuntimeError(f"{link} changed while the sandbox was starting")

    def check(self) -> list[str]:
        """The paths whose guard the host has taken away."""
        pairs = zip(self._paths, self._identities, strict=True)
        # A tool can lock a folder above a guard, which keeps the tool out as well as us.
        return [path for path, old in pairs if _identity(path) not in (old, errno.EACCES)]


def _confirm_mounts(setup: "BubblewrapSetup") -> None:
    """Checks that each guard in a writable place is mounted on the file that was meant.

    bubblewrap mounts by name, and a concurrent child could have swapped a name for a link.
    """
    copies = setup["home_contents"]["copies"]
    for path, inode in setup["mounted"]:
        try:
            folder, real = os.path.dirname(path), os.path.realpath(path)
            if real == copies.get(path):  # `mount_links` confirmed its inode.
                is_meant = os.path.realpath(folder) == folder
            else:
                is_meant = real == path and inode in (None, os.lstat(path).st_ino)
            is_intact = is_meant and _is_mount_point(path)
        except FileNotFoundError:
            is_intact = False
        if not is_intact:
            raise RuntimeError(f"{path} changed while the sandbox was starting")


def _is_mount_point(path: str) -> bool:
    return _mount_id(path) != _mount_id(os.path.dirname(path))


def _mount_id(path: str) -> bytes:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    info = os.open(f"/proc/self/fdinfo/{descriptor}", os.O_RDONLY)
    found = os.read(info, 4096).partition(b"mnt_id:")[2].split()[0]
    os.close(info)
    os.close(descriptor)
    return found


def _identity(path: str) -> object:
    try:
        status = os.lstat(path)
        # A new file may get the old one's inode, but not its mount's flags.
        return status.st_dev, status.st_ino, os.statvfs(path).f_flag
    except OSError as error:
        return error.errno
