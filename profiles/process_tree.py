"""Finds, measures and kills a sandbox's processes where the kernel keeps no list of them.

This is best effort: a process that leaves its session and loses its parent between two looks is
never found.
"""

import contextlib
import os
import threading
import time
from collections import defaultdict
from collections.abc import Sequence

import psutil

from fumehood.profiles.usage import Measurement, measure

_MAX_SWEEPS = 200
_SWEEP_PAUSE = 0.002
_MAX_JOBS_NAMED = 20
_SETTLING_SECONDS = 0.02


class ProcessTree:
    """Whatever was once seen in the sandbox, and all that shares a session with it or descends
    from it. Each process belongs to a call, by number. 0 means that the call is not yet known.

    The first process must stay unreaped meanwhile, so that its number cannot pass to a stranger.
    """

    def __init__(self, first: int) -> None:
        self._first = psutil.Process(first)
        # Parents come first. A Process compares by its start time too, so that a reused number is
        # not mistaken for one of these.
        self._owners: dict[psutil.Process, int] = {}
        # The process of each running call, which leads a session.
        self._tools: dict[int, int] = {}
        self._lock = threading.RLock()

    def begin(self, number: int, tool: int) -> None:
        with self._lock:
            self._tools[number] = tool

    def finish(self, number: int) -> None:
        """Its session's number is no longer trusted, unless a known process is in that session."""
        with self._lock:
            self._tools.pop(number, None)

    def is_first_stopped(self) -> bool:
        with contextlib.suppress(psutil.Error):
            return self._first.status() == psutil.STATUS_STOPPED
        return False

    def has_processes(self) -> bool:
        """Cheap for as long as a known process lives."""
        with self._lock:
            if self._tools or any(map(_is_alive, self._owners)):
                return True
            return bool(self._owners and self.look())

    def sample(self, number: int, memory_limit: int) -> Measurement:
        """CPU time is that of one call."""
        owners = self.look()
        timed = {process.pid for process, owner in owners.items() if owner == number}
        return measure([], list(owners), memory_limit, timed.__contains__)

    def kill(self, number: int | None = None, exempt: int = 0) -> None:
        """Ends the processes of one call, or all of them."""
        for _ in range(_MAX_SWEEPS):
            owners = self.look()
            doomed = [p for p in owners if number in (None, owners[p]) and p.pid != exempt]
            if not doomed:
                return
            for process in doomed:
                with contextlib.suppress(psutil.Error):
                    process.kill()
            time.sleep(_SWEEP_PAUSE)

    def groups(self) -> list[int]:
        found = set()
        with self._lock:
            for process in self._owners:
                with contextlib.suppress(OSError):
                    found.add(os.getpgid(process.pid))
        return list(found - {self._first.pid})

    def jobs(self, number: int, shell: Sequence[str]) -> list[tuple[int, str]]:
        """What a call has left: the first process of each tree, and what a fork of its shell has
        started. Each comes with its command."""
        deadline = time.monotonic() + _SETTLING_SECONDS
        while True:
            facts = {}
            for process, owner in self.look().items():
                with contextlib.suppress(psutil.Error):
                    if owner == number and process.pid != self._tools.get(number):
                        facts[process.pid] = process.ppid(), process.cmdline()
            forks = {pid for pid, (_, words) in facts.items() if words in ([], list(shell))}
            if not forks or time.monotonic() > deadline:  # A fork may be about to run its command.
                break
            time.sleep(_SWEEP_PAUSE)
        jobs = [pid for pid, (parent, _) in facts.items() if parent not in facts or parent in forks]
        return [(pid, " ".join(facts[pid][1])) for pid in jobs[:_MAX_JOBS_NAMED]]

    def look(self) -> dict[psutil.Process, int]:
        """The call of each living process but the first."""
        with self._lock:
            children, sessions = defaultdict(list), defaultdict(list)
            session_of: dict[psutil.Process, int] = {}
            for pid in filter(None, psutil.pids()):
                with contextlib.suppress(psutil.Error, OSError):
                    process = psutil.Process(pid)
                    children[process.ppid()].append(process)
                    session_of[process] = os.getsid(pid)
                    sessions[session_of[process]].append(process)
            found = {p: owner for p, owner in self._owners.items() if owner and p in session_of}

            sessions.pop(self._first.pid, None)  # Each fork is there for a moment.

            def claim(processes: list[psutil.Process], owner: int) -> None:
                pending = [each for each in processes if each not in found]
                for each in pending:
                    if each not in found:
                        found[each] = owner
                        pending += children.pop(each.pid, [])
                        pending += sessions.pop(session_of.get(each, -1), [])

            tools = {pid: number for number, pid in self._tools.items()}
            # A resident belongs to the call that it serves now, and so do its new children.
            found |= {p: tools[p.pid] for p in children[self._first.pid] if p.pid in tools}
            in_tools_sessions = {pid: sessions.pop(pid, []) for pid in tools}
            for process, owner in list(found.items()):
                claim(children.pop(process.pid, []), owner)
            for pid, owner in tools.items():
                claim(in_tools_sessions[pid], owner)
            for process, owner in list(found.items()):
                claim(sessions.pop(session_of.get(process, -1), []), owner)
            known = [process for process in self._owners if process in session_of]
            claim([*children[self._first.pid], *known], 0)
            self._owners = {p: owner for p, owner in found.items() if _is_alive(p)}
            return self._owners


def _is_alive(process: psutil.Process) -> bool:
    try:
        # A process whose first thread has ended looks like a zombie while the others run.
        is_zombie = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
        return not is_zombie and process.is_running()
    except psutil.Error:
        return False
