"""The supervisor's end of a fork server: one profile's mounts, and sandboxes started ahead."""

import contextlib
import os
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence

from fumehood.profiles.backend import SandboxError
from fumehood.profiles.linux import bwrap
from fumehood.profiles.linux.arguments import mounted_host_paths
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside import channel
from fumehood.profiles.linux.process import Cell, NotStartedError
from fumehood.profiles.linux.setup import Setup
from fumehood.profiles.profile import MIB, Profile

_SPARES = 2
_START_SECONDS = 60


class Spawner:
    def __init__(
        self,
        profile: Profile,
        setup: Setup,
        command: Sequence[str],
        new_cgroup: Callable[[], Cgroup | None],
    ) -> None:
        """Raises NotStartedError."""
        self._paths = mounted_host_paths(profile)
        self._identities = _identities(self._paths)
        self._new_cgroup = new_cgroup
        self._spares: deque[Cell] = deque()
        # Making and removing a cgroup costs as much as the rest of a short call.
        self._idle_cgroups: list[Cgroup] = []
        self._lock = threading.Lock()
        self._closed = False
        self._process: bwrap.Process | None = None
        self._control, far_end = socket.socketpair()
        arguments = (profile, command, far_end)
        threading.Thread(
            target=self._host, args=arguments, name="fumehood-spawner", daemon=True
        ).start()
        try:
            self._control.settimeout(_START_SECONDS)
            channel.send(self._control, setup)
            if self._control.recv(64) != b"ready\n":
                raise ConnectionError
            self._control.settimeout(None)
        except BaseException as error:
            if self._process:
                self._process.kill()
            self._control.close()
            raise NotStartedError if isinstance(error, OSError) else error from None

    def is_current(self) -> bool:
        """A mount keeps showing the old file after the host has replaced it."""
        return _identities(self._paths) == self._identities

    @contextlib.contextmanager
    def cell(self) -> Iterator[Cell]:
        """A sandbox that nothing has run in. Raises NotStartedError."""
        with self._lock:
            if not self._spares:
                self._start_spare()
            cell = self._spares.popleft()
        try:
            yield cell
        finally:
            cell.close()
            with self._lock:
                self._release_cgroup(cell)
                with contextlib.suppress(NotStartedError):  # The next call finds out.
                    while len(self._spares) < _SPARES:
                        self._start_spare()

    def close(self) -> None:
        """Calls that are running finish, and then the server ends."""
        with self._lock:
            self._closed = True
            self._control.close()
            while self._spares:
                (cell := self._spares.pop()).close()
                self._release_cgroup(cell)
            while self._idle_cgroups:
                self._idle_cgroups.pop().close()

    def _host(self, profile: Profile, command: Sequence[str], far_end: socket.socket) -> None:
        """bubblewrap dies with the thread that started it, so this one lasts as long as it does."""
        with far_end, contextlib.suppress(OSError, SandboxError):  # The plain path will say why.
            self._process = bwrap.Process(profile, command, far_end.fileno(), for_spawner=True)
        if self._process:
            self._process.reap()

    def _start_spare(self) -> None:
        if self._closed:
            raise NotStartedError
        cell = Cell(self._idle_cgroups.pop() if self._idle_cgroups else self._new_cgroup())
        try:
            with cell.far_end:
                cgroups = cell.cgroup.descriptors if cell.cgroup else ()
                channel.send(self._control, None, [cell.far_end.fileno(), *cgroups])
        except OSError:
            cell.close()
            self._release_cgroup(cell)
            raise NotStartedError from None
        self._spares.append(cell)

    def _release_cgroup(self, cell: Cell) -> None:
        """Reuse only one that is empty, has seen no breach, and is not charged for files."""
        if cell.cgroup is None:
            return
        ended = cell.report.exit
        if ended and ended.scratch_used < MIB and not self._closed and not cell.cgroup.breached:
            self._idle_cgroups.append(cell.cgroup)
        else:
            cell.cgroup.close()


def _identities(paths: Sequence[str]) -> list[tuple[int, int]] | None:
    try:
        return [(status.st_dev, status.st_ino) for status in map(os.lstat, paths)]
    except OSError:
        return None
