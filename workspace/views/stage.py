"""Keeps tools' new files out of their reach, from when they are judged until they are published."""

import hashlib
import os
from typing import BinaryIO

from fumehood.workspace.paths import nodes
from fumehood.workspace.paths.tree import FileInMemory, Tree

# To create and remove a file costs far more than its bytes, so small files stay in memory.
_LARGEST_IN_MEMORY, _MEMORY = 1 << 16, 1 << 25


class Stage:
    def __init__(self, folder: str) -> None:
        self._folder, self._room = folder, _MEMORY
        # By path: the file's name in the folder, or its bytes and times.
        self._files: dict[str, str | tuple[bytes, tuple[int, int]]] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._files

    def add(self, path: str, source: BinaryIO) -> str:
        """Gives the SHA-256 of what it has kept."""
        status = os.fstat(source.fileno())
        if status.st_size <= min(_LARGEST_IN_MEMORY, self._room):
            data = source.read(status.st_size + 1)
            if len(data) == status.st_size:
                self._room -= len(data)
                self._files[path] = data, (status.st_atime_ns, status.st_mtime_ns)
                return hashlib.sha256(data).hexdigest()
            source.seek(0)
        self._files[path] = name = str(len(self._files))
        with Tree(self._folder) as tree:
            tree.create(name, source, 0o600)
            with tree.open(name) as file:
                return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload,no-any-return]

    def open(self, path: str) -> BinaryIO:
        kept = self._files[path]
        return nodes.open_file(self._folder, kept) if isinstance(kept, str) else FileInMemory(*kept)
