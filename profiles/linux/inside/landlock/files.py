"""Which files a tool can open, as Landlock rules.

A rule covers all that lies beneath its folder, and no later rule can take that back. So a folder
that holds a hidden path gets no rule for reading. Each of its other entries gets one instead.
"""

import contextlib
import errno
import os

from fumehood.profiles.linux.inside import rulesets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import LandlockSetup

# Not /dev/pts, which has the user's own terminals, nor /dev/shm. `devices` stands in for both.
_DEVICES = tuple(
    f"/dev/{name}" for name in ("full", "null", "ptmx", "random", "tty", "urandom", "zero")
)
_EVERYTHING = rulesets.READ | rulesets.WRITE | rulesets.RESOLVE_UNIX


class FileRules:
    def __init__(self, setup: "LandlockSetup") -> None:
        self._readable, self._writable = setup["readable"], setup["writable"]
        self._hidden = set(setup["hidden"])
        # The folders above a hidden path.
        self._split = _folders_above(self._hidden)
        # The right to list a folder would reach into a hidden folder beneath it too.
        self._unlisted = _folders_above({path for path in self._hidden if os.path.isdir(path)})
        # The first process makes every connection, so a tool needs no right to make one.
        self._rules = rulesets.Ruleset(
            setup["landlock_abi"], _EVERYTHING, scoped=False, no_tcp=True
        )
        for path in self._writable:
            self._allow(path, rulesets.READ | rulesets.WRITE)
        for path in self._readable:
            self._allow_reading(path)
        for path in filter(os.path.exists, _DEVICES):
            self._allow(os.path.realpath(path), rulesets.READ | rulesets.REWRITE)

    def update(self, terminal: int | None) -> None:
        """Before each call: adds its terminal, and the entries that are new in split folders."""
        if terminal is not None:
            self._rules.allow_open(terminal, rulesets.READ | rulesets.REWRITE)
        for path in self._split.intersection(self._readable):
            self._allow_reading(path)

    def enter(self) -> None:
        self._rules.enter()

    def is_writable(self, path: str) -> bool:
        return _within(path, self._writable)

    def access_error(self, path: str, mode: int) -> int:
        """What `observer` needs to explain a refusal. It decides nothing."""
        is_readable = _within(path, self._readable) and not _within(path, [*self._hidden])
        is_allowed = self.is_writable(path) or (mode == os.R_OK and is_readable)
        if not os.path.exists(path):
            return errno.ENOENT
        # Programs list the folders on the way to their own files, and cope without.
        is_on_the_way = mode == os.R_OK and path in _folders_above({*self._readable})
        is_allowed = is_allowed or is_on_the_way or path.startswith("/dev/")
        return 0 if is_allowed and os.access(path, mode) else errno.EACCES

    def _allow_reading(self, path: str) -> None:
        if path in self._hidden:
            return
        # Another sandbox's tool may be removing or locking these, which then get no rule.
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if path not in self._split:
                self._allow(path, rulesets.READ)
                return
            self._allow(path, 0 if path in self._unlisted else rulesets.LIST)
            for entry in os.scandir(path):
                if not entry.is_symlink():  # The rule for its target decides.
                    self._allow_reading(entry.path)

    def _allow(self, path: str, rights: int) -> None:
        descriptor = os.open(path, os.O_PATH)
        try:
            # A tool of another sandbox could have swapped a part of the path for a link.
            if os.readlink(f"/proc/self/fd/{descriptor}") != path:
                raise FileNotFoundError(f"{path} changed while the sandbox was starting")
            self._rules.allow_open(descriptor, rights)
        finally:
            os.close(descriptor)


def _folders_above(paths: set[str]) -> set[str]:
    return {path[:end] for path in paths for end, letter in enumerate(path) if letter == "/"}


def _within(path: str, folders: list[str]) -> bool:
    return any(path == folder or path.startswith(f"{folder}/") for folder in folders)
