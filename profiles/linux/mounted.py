"""Tells when a sandbox that stays has come to show files that the host no longer has."""

import os
from collections.abc import Iterable


class Mounted:
    """A mount keeps showing the old file after the host has replaced it."""

    def __init__(self, paths: Iterable[str]) -> None:
        self._paths = [*paths]
        self._at_first = self._identities()

    def is_current(self) -> bool:
        return self._identities() == self._at_first

    def _identities(self) -> list[tuple[int, int]] | None:
        try:
            return [(status.st_dev, status.st_ino) for status in map(os.lstat, self._paths)]
        except OSError:
            return None
