"""Copies and digests whole folders: a job's template, and the state that its cases start from.

No process may be writing in the folder. No link is followed.
"""

import contextlib
import errno
import hashlib
import os
import stat
from collections.abc import Iterator

from fumehood.workspace.tracking.snapshot import Snapshot, snapshot

_CHUNK = 1 << 20


def copy_tree(source: str, target: str, *, is_template: bool = False) -> None:
    """Keeps modes, times, holes and hard links, so a copy takes no more room. Raises OSError.

    A template may be read-only, but its copy is writable.
    """
    first_names: dict[int, str] = {}
    finishing = []
    for path, stamp in _listed(source).stamps.items():
        old, new = os.path.join(source, path), os.path.join(target, path)
        if stamp.links > 1 and first_names.setdefault(stamp.inode, new) != new:
            os.link(first_names[stamp.inode], new, follow_symlinks=False)
            continue
        if stat.S_ISLNK(stamp.mode):
            os.symlink(os.readlink(old), new)
            continue
        if stamp.is_folder:
            os.mkdir(new)
        elif stat.S_ISFIFO(stamp.mode):
            os.mkfifo(new)
        elif stamp.is_special:
            continue
        else:
            _copy_file(old, new, stamp.size)
        finishing.append((new, stamp.mode, os.lstat(old).st_mtime_ns))
    for new, mode, modified in reversed(finishing):
        os.utime(new, ns=(modified, modified))
        os.chmod(new, mode & 0o1777 | (stat.S_IWUSR if is_template else 0))


def unlock(folder: str) -> dict[str, int]:
    """Lets the owner read all that a job left. Gives the modes that it changed, outermost first."""
    changed: dict[str, int] = {}
    while True:
        count = len(changed)
        for path, stamp in snapshot(folder).stamps.items():
            needed = 0o500 if stamp.is_folder else 0o400
            if stamp.mode & needed != needed and not stat.S_ISLNK(stamp.mode):
                os.chmod(os.path.join(folder, path), stamp.mode | needed)
                changed[path] = stat.S_IMODE(stamp.mode)
        if len(changed) == count:
            return changed


def tree_digest(folder: str) -> str:
    """It changes with any name, mode or content, but not with times. Raises OSError."""
    digest = hashlib.sha256()
    for path, stamp in sorted(_listed(folder).stamps.items()):
        content = ""
        if stat.S_ISLNK(stamp.mode):
            content = os.readlink(os.path.join(folder, path))
        elif stat.S_ISREG(stamp.mode):
            with open(os.path.join(folder, path), "rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()
        digest.update(ascii((path, stamp.mode, content)).encode())
    return digest.hexdigest()


def _listed(folder: str) -> Snapshot:
    os.listdir(folder)  # A snapshot of a missing folder would be empty.
    found = snapshot(folder)
    if found.unreadable:
        raise OSError(errno.EACCES, "a folder cannot be listed", min(found.unreadable))
    return found


def _copy_file(old: str, new: str, size: int) -> None:
    with open(old, "rb", 0) as source, open(new, "xb") as target:
        for chunk in _chunks_with_data(source.fileno(), size):
            source.seek(chunk.start)
            target.seek(chunk.start)
            target.write(source.read(len(chunk)))
        target.truncate(size)


def _chunks_with_data(file: int, size: int) -> Iterator[range]:
    end = 0
    while end < size:
        start, hole = end, size
        with contextlib.suppress(AttributeError):  # Windows cannot seek to data.
            try:
                start = os.lseek(file, end, os.SEEK_DATA)
                hole = os.lseek(file, start, os.SEEK_HOLE)
            except OSError as error:
                if error.errno == errno.ENXIO:  # The rest is a hole.
                    return
        end = min(hole, start + _CHUNK)
        yield range(start, end)
