"""Checks that the mounts which guard files are in place, and stay there."""

import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import Setup

_EACCES = 13


def confirm(setup: "Setup") -> None:
    """Check, at the last moment, that each guard in a writable place is the one that was meant.

    bubblewrap mounts by name, and a concurrent child could have swapped a name for a link. A
    mount also vanishes when the host replaces the file beneath it.
    """
    for path, inode in setup["guards"]:
        try:
            folder, real = os.path.dirname(path), os.path.realpath(path)
            if real == setup["copies"].get(path):  # Its inode was confirmed as it was covered.
                is_meant = os.path.realpath(folder) == folder
            else:
                is_meant = real == path and inode in (None, os.lstat(path).st_ino)
            intact = is_meant and _mount_id(path) != _mount_id(folder)
        except FileNotFoundError:
            intact = False
        if not intact:
            raise RuntimeError(f"{path} changed while the sandbox was starting")


def _mount_id(path: str) -> bytes:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    info = os.open(f"/proc/self/fdinfo/{descriptor}", os.O_RDONLY)
    found = os.read(info, 4096).partition(b"mnt_id:")[2].split()[0]
    os.close(info)
    os.close(descriptor)
    return found


def identities(setup: "Setup") -> list[object]:
    """What stands at each guarded path."""
    found: list[object] = []
    for path in _guarded_paths(setup):
        try:
            status = os.lstat(path)
            # A new file may get the old one's inode, but not its mount's flags.
            found.append((status.st_dev, status.st_ino, os.statvfs(path).f_flag))
        except OSError as error:
            found.append(error.errno)
    return found


def _guarded_paths(setup: "Setup") -> list[str]:
    return [*(path for path, _ in setup["guards"]), *setup["pinned_links"]]


def unguarded(setup: "Setup", before: list[object]) -> list[str]:
    pairs = zip(_guarded_paths(setup), before, identities(setup), strict=True)
    # A tool can lock a folder above a guard, which keeps it out as well as us.
    return [path for path, old, new in pairs if new not in (old, _EACCES)]
