"""Memory and process limits through a cgroup. `delegation` finds where one may be made."""

import contextlib
import itertools
import os
import re
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fumehood.profiles.job import Limit
from fumehood.profiles.profile import Limits

ROOT = Path("/sys/fs/cgroup")
LEAF = "leaf"
_NAME = re.compile(r"fumehood-(\d+)-(\d+)-\d+")
_serial = itertools.count()


class Parents(NamedTuple):
    """Where new cgroups go. Version 2 has one folder for both controllers."""

    memory: Path
    pids: Path
    # Moves a process to where it can join these cgroups. None if ours start there. Raises OSError.
    admit: Callable[[int], None] | None = None

    @property
    def unified(self) -> bool:
        return self.memory == self.pids


def memberships(text: str) -> dict[str, str]:
    """From /proc/PID/cgroup: each controller's cgroup. Version 2 has the empty name."""
    fields = (line.split(":", 2) for line in text.splitlines())
    return {entry[1]: entry[2].lstrip("/") for entry in fields if len(entry) == 3}


def enable_controllers(folder: Path) -> None:
    """Moves the folder's processes into a leaf first. Its limits still cover them there."""
    (folder / LEAF).mkdir(exist_ok=True)
    for pid in (folder / "cgroup.procs").read_text().split():
        with contextlib.suppress(ProcessLookupError):
            (folder / LEAF / "cgroup.procs").write_text(pid)
    (folder / "cgroup.subtree_control").write_text("+memory +pids")


def _pid_namespace() -> int:
    return os.stat("/proc/self/ns/pid").st_ino


def remove_abandoned(parent: Path) -> None:
    """A killed supervisor leaves its empty cgroups behind."""
    for name in os.listdir(parent):
        match = _NAME.fullmatch(name)
        if match and int(match[1]) == _pid_namespace() and not os.path.exists(f"/proc/{match[2]}"):
            with contextlib.suppress(OSError):
                (parent / name).rmdir()


class Cgroup(contextlib.ExitStack):
    """One call's cgroup. The tool joins it by writing 0 to each of `descriptors`."""

    def __init__(self, parents: Parents, limits: Limits) -> None:
        super().__init__()
        name = f"fumehood-{_pid_namespace()}-{os.getpid()}-{next(_serial)}"
        self._memory, self._pids = parents.memory / name, parents.pids / name
        self._unified, self.admit = parents.unified, parents.admit
        self.descriptors: list[int] = []
        self._reading = threading.Lock()
        try:
            for folder in {self._memory, self._pids}:
                folder.mkdir()
                self.callback(self._remove, folder)
                members = folder / ("cgroup.procs" if self._unified else "tasks")
                self.descriptors.append(self._open(members, os.O_WRONLY))
            self._apply(limits)
            kills = self._memory / ("memory.events" if self._unified else "memory.oom_control")
            self._counters: dict[Limit, tuple[int, bytes]] = {
                "processes": (self._open(self._pids / "pids.events", os.O_RDONLY), b"max "),
                "memory": (self._open(kills, os.O_RDONLY), b"oom_kill "),
            }
            self.callback(self._stop_counting)
        except OSError:
            self.close()
            raise

    @classmethod
    def make(cls, parents: Parents | None, limits: Limits) -> "Cgroup | None":
        """None where no cgroup can be made. The result then names rlimits instead."""
        with contextlib.suppress(OSError):
            return cls(parents, limits) if parents else None
        return None

    def breaches(self) -> dict[Limit, int]:
        """How often the kernel has refused a fork or killed a process. Empty once closed."""
        with self._reading:
            return {
                limit: int((os.pread(events, 4096, 0).partition(name)[2].split() or [b"0"])[0])
                for limit, (events, name) in self._counters.items()
            }

    def _stop_counting(self) -> None:
        with self._reading:
            self._counters = {}

    def _open(self, file: Path, flags: int) -> int:
        descriptor = os.open(file, flags)
        self.callback(os.close, descriptor)
        return descriptor

    def _apply(self, limits: Limits) -> None:
        (self._pids / "pids.max").write_text(str(limits.processes))
        if self._unified:
            memory, swap, swap_limit = "memory.max", "memory.swap.max", 0
        else:
            memory, swap = "memory.limit_in_bytes", "memory.memsw.limit_in_bytes"
            swap_limit = limits.memory  # Version 1 counts memory and swap together.
        (self._memory / memory).write_text(str(limits.memory))
        if (self._memory / swap).exists():
            (self._memory / swap).write_text(str(swap_limit))

    @staticmethod
    def _remove(folder: Path) -> None:
        with contextlib.suppress(OSError):  # Still emptying: a later supervisor removes it.
            folder.rmdir()
