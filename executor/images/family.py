"""The folder that a supervisor shares with its forks, for their roots and the forks' workspaces.

It lies among the private copies in the log's store, where no tool and no other user can reach it.
It is locked while any of them is open, so one that nobody has locked was left by a killed process.
"""

import contextlib
import itertools
import os
import sys
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from fumehood.profiles.job import SandboxError
from fumehood.workspace.publishing.folders import locked, remove_tree, short_digest
from fumehood.workspace.publishing.publisher import COPIES

if TYPE_CHECKING:
    from fumehood.profiles.linux.bubblewrap.root_server import RootServer

_MARK = "-family-"


class Family:
    """The last member to leave removes the folder."""

    def __init__(self, store: str, workspace: str, untrusted: Sequence[str]) -> None:
        """Raises OSError."""
        self._untrusted, self._names = untrusted, itertools.count()
        self._lock, self._members = threading.Lock(), 0
        self.server: RootServer | None = None
        # The names of the folders to remove. The garbage collector adds to this at any time.
        self.unused: deque[str] = deque()
        name = f"{short_digest(workspace)}{_MARK}{os.urandom(8).hex()}"
        self.folder = os.path.join(store, COPIES, name)
        # What ends when the last member leaves.
        self.cleanup = contextlib.ExitStack()
        for folder in (store, os.path.dirname(self.folder)):
            os.makedirs(folder, 0o700, exist_ok=True)
        remove_abandoned(store, untrusted)
        with _locked(os.path.dirname(self.folder), threading.Event()):
            os.mkdir(self.folder, 0o700)
            self.cleanup.enter_context(_locked(self.folder))
        self.cleanup.callback(_remove, self.folder, untrusted)
        with contextlib.suppress(OSError):  # Windows may refuse a link. It only names the owner.
            os.symlink(workspace, os.path.join(self.folder, "workspace"))
        self._close = weakref.finalize(self, _close, self.cleanup, os.getpid())

    def start_server(
        self, image: str, preload: Sequence[str], admit: Callable[[int], None] | None
    ) -> "RootServer":
        """Overlays then know the image as `image`. Raises SandboxError or OSError."""
        from fumehood.profiles.linux.bubblewrap.root_server import RootServer

        os.symlink(image, os.path.join(self.folder, "image"))
        self.server = RootServer(self.folder, self._untrusted, preload, admit)
        self.cleanup.callback(self.server.close)
        self.cleanup.callback(_remove_with, self.server, self.folder)
        return self.server

    def new_folder(self) -> str:
        """Makes one, and gives its name. It is short, since a mount's options must be."""
        name = f"{next(self._names):x}"
        os.mkdir(os.path.join(self.folder, name), 0o700)
        return name

    def remove_unused(self) -> None:
        """What cannot be removed now goes with the whole folder."""
        with self._lock:
            names = [self.unused.popleft() for _ in range(len(self.unused))]
        if self.server and names:
            _remove_with(self.server, *names)
        else:
            for name in names:
                remove_tree(os.path.join(self.folder, name))

    def private_folder(self, cleanup: contextlib.ExitStack) -> str:
        """Makes one that `cleanup` removes."""
        name = self.new_folder()
        cleanup.callback(self.remove_unused)
        cleanup.callback(self.unused.append, name)
        return os.path.join(self.folder, name)

    def join(self, cleanup: contextlib.ExitStack) -> None:
        """Keeps the folder until `cleanup` ends."""
        with self._lock:
            self._members += 1
        cleanup.callback(self._leave)

    def _leave(self) -> None:
        with self._lock:
            self._members -= 1
            if not self._members:
                self._close()


def is_family(slot: str) -> bool:
    return _MARK in os.path.basename(slot)


def remove_abandoned(store: str, untrusted: Sequence[str] = ()) -> None:
    copies = os.path.join(store, COPIES)
    if os.name == "nt" or not os.path.isdir(copies):
        return
    with contextlib.ExitStack() as held:
        abandoned = []
        with locked(copies, threading.Event()):  # A new folder is locked before this lock is free.
            for name in filter(is_family, os.listdir(copies)):
                with contextlib.suppress(OSError):
                    held.enter_context(locked(os.path.join(copies, name)))
                    abandoned.append(os.path.join(copies, name))
        for folder in abandoned:
            _remove(folder, untrusted)


def _remove(folder: str, untrusted: Sequence[str]) -> None:
    remove_tree(folder)
    if sys.platform == "linux" and os.path.isdir(folder):  # It has other users' files.
        from fumehood.profiles.linux.bubblewrap.root_server import RootServer

        with contextlib.suppress(SandboxError):
            server = RootServer("/", untrusted)
            _remove_with(server, folder)
            server.close()


def _remove_with(server: "RootServer", *paths: str) -> None:
    with contextlib.suppress(SandboxError):
        server.remove(*paths)


def _locked(
    folder: str, wait: threading.Event | None = None
) -> contextlib.AbstractContextManager[None]:
    return contextlib.nullcontext() if os.name == "nt" else locked(folder, wait)


def _close(cleanup: contextlib.ExitStack, owner: int) -> None:
    if os.getpid() == owner:  # A fork of the host must leave its parent's folder alone.
        cleanup.close()
