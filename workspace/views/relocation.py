"""Rewrites the absolute paths in files, for a copy that tools see at a path of its own.

On the way out, no text file or link may lead the owner's programs into the copy. On the way in,
only the files that a virtual environment or CMake has generated change, so that git sees no edit.
"""

import os
import re
import tempfile
from collections.abc import Callable
from typing import BinaryIO

from fumehood.workspace.paths.nodes import Node
from fumehood.workspace.paths.patterns import folders_above

_LARGEST = 4 << 20
# The file that marks a generated folder, and the files in that folder which hold paths.
_GENERATED = {
    "pyvenv.cfg": re.compile(
        r"bin/[^/]+|lib[^/]*/[^/]+/site-packages/(__editable__[^/]*|[^/]+\.(pth|egg-link))"
    ),
    "CMakeCache.txt": re.compile(
        r"(.*/)?(CMakeCache\.txt|Makefile2?|link\.txt|[^/]+\.(cmake|make|ninja|d|internal))"
    ),
}


class Relocation:
    """One direction."""

    def __init__(self, old: str, new: str) -> None:
        self._old, self._new = os.fsencode(old), os.fsencode(new)
        # The whole path, and no part of a longer name. A compiler's -I or -L may stand before it.
        start = rb"(?:(?<![\w./~-])|(?<=-[IL])|(?<=file://))"
        self._pattern = re.compile(start + re.escape(self._old) + rb"(?![\w.-])")

    def of_node(self, node: Node) -> Node:
        if node.kind != "link":
            return node
        return node._replace(content=os.fsdecode(self._of_bytes(os.fsencode(node.content))))

    def of_file(self, file: BinaryIO) -> BinaryIO:
        """This file, or a rewritten one with the same times. The caller closes both."""
        status = os.fstat(file.fileno())
        data = os.pread(file.fileno(), status.st_size, 0) if status.st_size <= _LARGEST else b""
        if self._old not in data or b"\0" in data:
            return file
        rewritten = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        os.pwrite(rewritten.fileno(), self._of_bytes(data), 0)
        os.utime(rewritten.fileno(), ns=(status.st_atime_ns, status.st_mtime_ns))
        return rewritten

    def _of_bytes(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda _: self._new, data)


def is_generated(path: str, exists: Callable[[str], object]) -> bool:
    return any(
        exists(f"{folder}/{marker}") and names.fullmatch(path, len(folder) + 1)
        for folder in folders_above(path)
        for marker, names in _GENERATED.items()
    )
