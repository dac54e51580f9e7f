"""One walk over a folder that children write: what to hide, and what the host trusts in it.

Whatever is found may have been left by a child. It is only ever used to take access away.
"""

import contextlib
import os
import stat
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import PurePath
from typing import Any, NamedTuple

from fumehood.workspace.guards import git
from fumehood.workspace.guards.guard import Guard
from fumehood.workspace.paths.files import is_real_folder
from fumehood.workspace.paths.location import relative_to
from fumehood.workspace.paths.spelling import fold, real_path
from fumehood.workspace.tracking.snapshot import snapshot

# Deeper than this, a path could not be given to the kernel in one piece.
_LONGEST_FOLDER_PATH = 3500
DATABASE_ENDINGS = (".db", ".db3", ".sqlite", ".sqlite3")


@dataclass
class Survey:
    """What one walk found, as absolute paths."""

    # These are chosen by name. A file that is hidden by default may yet be exempt for its content.
    hidden: list[str] = field(default_factory=list)
    links: set[str] = field(default_factory=set)
    startup_files: set[str] = field(default_factory=set)
    sockets: list[str] = field(default_factory=list)
    # The files whose names end as a database's does.
    databases: set[str] = field(default_factory=set)
    git_folders: list[str] = field(default_factory=list)
    # Files and links named .git, which point to a git folder.
    git_pointers: list[str] = field(default_factory=list)
    # Folders that cannot be listed, so that anything might be in them.
    opaque: list[str] = field(default_factory=list)
    entries: int = 0


class Listing(NamedTuple):
    """What one folder adds to a survey."""

    # Each is a field of `Survey`, and a path.
    found: list[tuple[str, str]]
    folders: list[str]
    entries: int = 0
    # False if it can change while nothing in the folder does.
    is_settled: bool = False


def survey(root: str, guard: Guard, look: Callable[[str], Listing] | None = None) -> Survey:
    """Walk `root`, following no link and entering no hidden folder. `look` may remember folders."""
    found, entries = defaultdict[str, Any](list), 0
    pending = [root] if os.path.isdir(root) else []
    while pending:
        listing = look(pending.pop()) if look else listing_of(pending.pop(), root, guard)
        for name, path in listing.found:
            found[name].append(path)
        pending += listing.folders
        entries += listing.entries
    sets: Any = {name: set(found[name]) for name in ("links", "startup_files", "databases")}
    return Survey(**found | sets, entries=entries)


def listing_of(folder: str, root: str, guard: Guard) -> Listing:
    entries = _list(folder)
    if entries is None:
        # A folder that cannot be listed matters only if it may hold something to guard.
        return Listing([("opaque", folder)] if guard.guards_anything else [], [])
    found = []
    if not guard.is_disposable and git.is_git_folder(folder, entries):
        found.append(("git_folders", folder))
    folders, is_settled = [], True
    for name, entry in entries.items():
        is_folder, is_link = is_real_folder(entry), entry.is_symlink()
        relative = entry.path[len(root) + 1 :].replace(os.sep, "/")
        if not is_folder and guard.is_startup_file(relative, is_link=is_link):
            found.append(("startup_files", entry.path))
        if is_link:
            found.append(("links", entry.path))
        if guard.why_hidden(relative, is_folder=is_folder):
            found.append(("hidden", entry.path))
        elif is_folder:
            if name != "objects" or os.path.basename(folder) != ".git":
                folders.append(entry.path)
        elif fold(name) == ".git" and not guard.is_disposable:
            found.append(("git_pointers", entry.path))
        elif entry.is_file(follow_symlinks=False):
            if name.endswith(DATABASE_ENDINGS):
                found.append(("databases", entry.path))
        elif _is_socket(entry):
            found.append(("sockets", entry.path))
        elif guard.why_hidden(relative, is_folder=True):
            is_settled = False  # This link is hidden only while it leads to a folder.
            if os.path.isdir(entry.path):
                found.append(("hidden", entry.path))
    return Listing(found, folders, len(entries), is_settled)


def _list(folder: str) -> dict[str, os.DirEntry[str]] | None:
    if len(os.fsencode(folder)) > _LONGEST_FOLDER_PATH:
        return None
    try:
        with os.scandir(folder) as entries:
            listed = {entry.name: entry for entry in entries}
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except OSError:
        return None
    return listed if not listed or os.access(folder, os.X_OK) else None


def _is_socket(entry: os.DirEntry[str]) -> bool:
    try:
        return stat.S_ISSOCK(entry.stat(follow_symlinks=False).st_mode)
    except OSError:
        return False


def real_paths_within(paths: Iterable[str], roots: Iterable[str]) -> list[str]:
    """Where these paths lead, if that exists and lies strictly inside one of the roots."""
    roots = list(roots)
    found = []
    for path in paths:
        with contextlib.suppress(OSError, RecursionError):
            real = real_path(path, strict=True)
            if any(relative_to(root, real) not in (None, ".") for root in roots):
                found.append(real)
    return found


def other_names(root: str, paths: Iterable[str]) -> list[str]:
    """The hard links beneath `root` to these files. It walks only if one of them has any."""
    shared = set()
    for path in paths:
        with contextlib.suppress(OSError):
            status = os.lstat(path)
            if stat.S_ISREG(status.st_mode) and status.st_nlink > 1:
                shared.add(status.st_ino)
    stamps = snapshot(root).stamps if shared else {}
    return [os.path.join(root, path) for path, stamp in stamps.items() if stamp.inode in shared]


def locked_folders_above(paths: Iterable[str], roots: Iterable[str]) -> list[str]:
    """Folders that root walks through by privilege alone. The sandbox has none, so it cannot."""
    if not hasattr(os, "getuid") or os.getuid() != 0:
        return []
    roots = list(roots)
    locked = []
    for folder in {str(folder) for path in paths for folder in PurePath(path).parents}:
        if all(relative_to(root, folder) in (None, ".") for root in roots):
            continue
        with contextlib.suppress(OSError):
            status = os.lstat(folder)
            if not status.st_mode & (stat.S_IXUSR if status.st_uid == 0 else stat.S_IXOTH):
                locked.append(folder)
    return locked


def fingerprints(paths: Iterable[str]) -> dict[str, tuple[int, ...]]:
    """For each path that exists, values that change if it is replaced or written."""
    found: dict[str, tuple[int, ...]] = {}
    for path in paths:
        try:
            status = os.lstat(path)
        except OSError:
            continue
        # On Windows ctime is the time of creation.
        found[os.path.normpath(path)] = (status.st_ino, status.st_ctime_ns, status.st_mtime_ns)
    return found
