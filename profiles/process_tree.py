"""Finds, measures and kills a job's processes where the kernel keeps no list of them.

This is best effort: a process that leaves the session and loses its parent between two looks is
never found.
"""

import contextlib
import os
import signal
import threading
import time
from collections import defaultdict

import psutil

from fumehood.profiles.usage import Measurement, measure

_MAX_SWEEPS = 200
_SWEEP_PAUSE = 0.002


class ProcessTree:
    """A session leader's session, whatever was once seen in the tree, and their descendants.

    The leader must stay unreaped meanwhile, so that its number cannot pass to a stranger.
    """

    def __init__(self, leader: int, memory_limit: int) -> None:
        self._leader = leader
        self._memory_limit = memory_limit
        # A Process compares by start time too, so a reused number is not mistaken for one of these.
        self._known: set[psutil.Process] = set()
        self._lock = threading.Lock()

    def sample(self) -> Measurement:
        members = self._members()
        ours = [process for process in members if process.pid == self._leader]
        return measure(ours, list(members.difference(ours)), self._memory_limit)

    def kill(self) -> None:
        for _ in range(_MAX_SWEEPS):
            members = self._members()  # Before the signal, which cuts children from their parents.
            with contextlib.suppress(OSError):  # macOS says EPERM when only zombies are left.
                os.killpg(self._leader, signal.SIGKILL)
            if not members:
                return
            for process in members:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(_SWEEP_PAUSE)

    def _members(self) -> set[psutil.Process]:
        with self._lock:
            pending = []
            children = defaultdict(list)
            for pid in filter(None, psutil.pids()):
                with contextlib.suppress(psutil.Error, OSError):
                    process = psutil.Process(pid)
                    if process in self._known or os.getsid(pid) == self._leader:
                        pending.append(process)
                    else:
                        children[process.ppid()].append(process)
            self._known = set()
            while pending:
                process = pending.pop()
                self._known.add(process)
                pending += children.pop(process.pid, [])
            return set(filter(_is_alive, self._known))


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended looks like a zombie while the others run.
        return process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
    except psutil.Error:
        return False
