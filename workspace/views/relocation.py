"""Rewrites the absolute paths in files, for a copy that tools see at a path of its own.

On the way out, no text file, link or list of library folders may lead the owner's programs into the
copy. On the way in, only what git, CMake or a virtual environment has generated changes, so that
git sees no edit.
"""

import contextlib
import os
import re
import shutil
from collections.abc import Callable, Iterable
from typing import BinaryIO

from fumehood.workspace.paths.nodes import Node
from fumehood.workspace.paths.patterns import folders_above
from fumehood.workspace.views import elf

_LARGEST = 4 << 20
# The copy has the workspace's name, and so have this many of the folders above it.
_FOLDERS_ABOVE = 2
# The file that marks a generated folder, and the files in that folder which hold paths.
_GENERATED = {
    "pyvenv.cfg": re.compile(
        r"bin/[^/]+|lib[^/]*/[^/]+/site-packages/(__editable__[^/]*|[^/]+\.(pth|egg-link))"
    ),
    "CMakeCache.txt": re.compile(
        r"(.*/)?(CMakeCache\.txt|Makefile2?|link\.txt|[^/]+\.(cmake|make|ninja|d|internal))"
        r"|(.*/)?([^/.]+|[^/]+\.so[.\d]*)"  # Programs and libraries.
    ),
}
# A linked worktree and its repository name each other.
_WORKTREE_LINKS = re.compile(r"(.*/)?\.git(/worktrees/[^/]+/gitdir)?")


class Relocation:
    """One direction. `alias` is another name for `old`, through a link."""

    def __init__(self, old: str, new: str, alias: str | None = None) -> None:
        self._olds = sorted(map(os.fsencode, {old, alias or old}), key=len, reverse=True)
        self._new = os.fsencode(new)
        # The whole path, and no part of a longer name. A compiler's -I or -L may stand before it.
        start = rb"(?:(?<![\w./~-])|(?<=-[IL])|(?<=file://))"
        olds = b"|".join(map(re.escape, self._olds))
        self._pattern = re.compile(rb"%b(?:%b)(?![\w.-])" % (start, olds))

    def of_node(self, node: Node) -> Node:
        if node.kind != "link":
            return node
        return node._replace(content=os.fsdecode(self._of_bytes(os.fsencode(node.content))))

    def of_file(self, file: BinaryIO, path: str) -> BinaryIO:
        """This file, or a rewritten one with the same times. The caller closes both."""
        status, run_paths = os.fstat(file.fileno()), elf.run_paths(file.fileno())
        edits = {offset: self._of_run_path(old, path) for offset, old in run_paths}
        if not run_paths and status.st_size <= _LARGEST:
            data = os.pread(file.fileno(), status.st_size, 0)
            if any(old in data for old in self._olds) and b"\0" not in data:
                edits = {0: self._of_bytes(data)}
        if not any(edits.values()):
            return file
        import tempfile

        rewritten = tempfile.TemporaryFile()  # noqa: SIM115
        if run_paths:
            shutil.copyfileobj(file, rewritten)
        for offset, text in edits.items():
            rewritten.seek(offset)
            rewritten.write(text)
        rewritten.seek(0)
        rewritten.flush()
        os.utime(rewritten.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        return rewritten

    def _of_run_path(self, old: bytes, path: str) -> bytes:
        """What to write over a program's list of library folders, if anything. It cannot grow."""
        if not self._pattern.search(old):
            return b""
        # The linker may have let a symbol's name share the bytes after the last slash.
        room = old.rfind(b"/")
        relative = b"$ORIGIN" + b"/.." * path.count("/")
        choices = (self._of_bytes(old), self._pattern.sub(relative, old))
        return next((new.ljust(room + 1, b"\0") for new in choices if len(new) <= room), b"")

    def _of_bytes(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda _: self._new, data)


def is_generated(path: str, exists: Callable[[str], object]) -> bool:
    return bool(_WORKTREE_LINKS.fullmatch(path)) or any(
        exists(f"{folder}/{marker}") and names.fullmatch(path, len(folder) + 1)
        for folder in folders_above(path)
        for marker, names in _GENERATED.items()
    )


def mirrored(workspace: str, folder: str) -> str:
    """Where in `folder` the copy goes. Programs name a project after its folder."""
    names = workspace.split("/")[1:]
    # Programs quote a path only if it has a space, and what they write must work in both places.
    if " " in "".join(names[: -1 - _FOLDERS_ABOVE]):
        folder = os.path.join(folder, "with space")
    return os.path.join(folder, *names[-1 - _FOLDERS_ABOVE :])


def surroundings(workspace: str, copy: str) -> list[tuple[str, str]]:
    """The folders above the workspace that the copy has too, each with its twin. Nearest first."""
    pairs = []
    for _ in range(min(_FOLDERS_ABOVE + 1, workspace.count("/") - 1)):
        workspace, copy = os.path.dirname(workspace), os.path.dirname(copy)
        pairs.append((workspace, copy))
    return pairs


def link_neighbours(workspace: str, copy: str, granted: Iterable[str]) -> None:
    """Makes a path such as ../data lead from the copy to the granted folder. It grants nothing."""
    ends = [f"{path}/" for path in granted]
    for real, twin in surroundings(workspace, copy) if ends else ():
        with contextlib.suppress(OSError):
            for name in os.listdir(real):
                path = f"{real}/{name}/"
                is_granted = any(path.startswith(end) or end.startswith(path) for end in ends)
                # Git would take the links beside the copy for changes to its files.
                if is_granted and name != ".git" and not os.path.lexists(f"{twin}/{name}"):
                    os.symlink(path[:-1], f"{twin}/{name}")
