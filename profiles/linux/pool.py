"""Keeps sandboxes ready for jobs like the recent ones, since a new one is slow to start.

Jobs that can use the same sandbox share one entry. Its source of sandboxes is a fork server or a
few sandboxes that stay open. Those serve jobs that run only our own stateless code, and all jobs of
a backend that empties a sandbox after each.
"""

import threading
import time
from collections.abc import Callable
from typing import Protocol

from fumehood.profiles import descriptors
from fumehood.profiles.job import Job
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.linux.sandbox import LinuxSandbox
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import Sandbox, SandboxEndedError, fixed_part, guards_of

# This many jobs of an entry get a new bubblewrap first, so that a single command starts no server.
JOBS_BEFORE_A_SERVER = 1
_MAX_SOURCES, _MAX_ENTRIES, _MAX_REUSED = 16, 64, 8
# We reserve this many descriptors for each idle source: half for it, and half for the host.
_DESCRIPTORS_EACH = 64
# A source that was used more recently keeps its place, or entries in rotation would have none.
_IDLE_SECONDS = 10
# After these failures in a row, the machine is taken not to allow a fork server. But it may only
# have been busy, so one is tried again later.
_MAX_FAILURES, _RETRY_SECONDS = 3, 60


class ReusedSandboxes:
    """Sandboxes that take job after job, one at a time."""

    def __init__(self, open_sandbox: Callable[[Profile, Job], LinuxSandbox]) -> None:
        self._open_sandbox = open_sandbox
        self._idle: list[LinuxSandbox] = []
        self._lock = threading.Lock()
        self._is_closed = False

    def take(self, profile: Profile, job: Job) -> LinuxSandbox | None:
        with self._lock:
            if self._idle:
                return self._idle.pop()
        return self._open_sandbox(profile, job)

    def give_back(self, sandbox: LinuxSandbox) -> None:
        # A gateway ends with its job.
        is_usable = not (sandbox.why_ended() or sandbox.gateway) and sandbox.is_idle
        # Files written to a tmpfs stay charged to the cgroup, so its limit would be met again.
        is_usable = is_usable and not any(sandbox.breaches().values())
        with self._lock:
            if is_usable and not self._is_closed and len(self._idle) < _room(_MAX_REUSED):
                self._idle.append(sandbox)
                return
        sandbox.close()

    def close(self) -> None:
        with self._lock:
            idle, self._idle, self._is_closed = self._idle, [], True
        for sandbox in idle:
            sandbox.close()


class Source(Protocol):
    def take(self, profile: Profile, job: Job) -> LinuxSandbox | None: ...

    def give_back(self, sandbox: LinuxSandbox) -> None: ...

    def close(self) -> None: ...


class _Entry:
    def __init__(self, key: object, guards: object) -> None:
        self.key, self.guards = key, guards
        self.jobs, self.used = 0, 0.0
        self.source: Source | None = None
        self.mounted = Mounted(())
        self.has_worked = self.is_dropped = False
        self.lock = threading.RLock()

    def retire(self) -> None:
        with self.lock:
            source, self.source = self.source, None
            self.jobs, self.mounted = 0, Mounted(())
        if source:
            source.close()


class Pool:
    # How often fork servers have failed in a row, and when to try one again.
    _failures, _retry_at = 0, 0.0

    def __init__(self, host_paths: Callable[[Profile], list[str]], *, reuses_all: bool) -> None:
        """A sandbox is out of date once the host has replaced one of its `host_paths`."""
        self._host_paths, self._reuses_all = host_paths, reuses_all
        self._entries: list[_Entry] = []  # The most recently used is last.
        self._lock = threading.Lock()
        self._is_closed = False

    def open(
        self, profile: Profile, job: Job, new_source: Callable[[], Source | None]
    ) -> Sandbox | None:
        """None if the job must get a new sandbox."""
        is_reused = job.stateless or self._reuses_all
        if not is_reused and time.monotonic() < self._retry_at:
            return None
        entry = self._entry_for(profile, job)
        with entry.lock:
            if not entry.mounted.is_current():
                entry.retire()
            entry.jobs += 1
            # A reused sandbox costs no more to start than any other, so it is due one job sooner.
            is_due = entry.jobs + int(is_reused) > JOBS_BEFORE_A_SERVER
            if not entry.source:
                if entry.is_dropped or not (is_due and self._make_room()):
                    return None
                entry.mounted, entry.has_worked = Mounted(self._host_paths(profile)), False
                entry.source = new_source()
            source = entry.source
        sandbox = source.take(profile, job) if source else None
        if not (source and sandbox):
            self._note_failure(entry, job)
            return None
        entry.has_worked = True
        if not is_reused:
            self._failures = 0
        return _Borrowed(sandbox, source, entry)

    def close(self) -> None:
        with self._lock:
            entries, self._entries, self._is_closed = self._entries, [], True
        _drop(entries)

    def _entry_for(self, profile: Profile, job: Job) -> _Entry:
        """An entry with other guards is dropped, since the workspace's files have changed."""
        preloaded = (job.argv, job.preload, profile.env) if job.module else None
        key = fixed_part(profile), bool(profile.copies), job.observe, job.stateless, preloaded
        with self._lock:
            old = next((each for each in reversed(self._entries) if each.key == key), None)
            is_current = old is not None and old.guards == guards_of(profile)
            entry = old if old and is_current else _Entry(key, guards_of(profile))
            entry.used, entry.is_dropped = time.monotonic(), self._is_closed
            others = [each for each in self._entries if each is not old]
            self._entries = [*others[-_MAX_ENTRIES:], entry]
        _drop([*others[:-_MAX_ENTRIES], *([old] if old and not is_current else [])])
        return entry

    def _make_room(self) -> bool:
        """Makes room for one more source. False if all are in use."""
        served = [each for each in self._entries if each.source]
        if len(served) < _room(_MAX_SOURCES):
            return True
        is_idle = time.monotonic() > served[0].used + _IDLE_SECONDS
        if is_idle:
            served[0].retire()
        return is_idle

    def _note_failure(self, entry: _Entry, job: Job) -> None:
        # A server that has worked fails when the host replaces a guarded file.
        if not (entry.has_worked or job.cancel.is_set()):
            self._failures += 1
        if self._failures >= _MAX_FAILURES:
            self._retry_at = time.monotonic() + _RETRY_SECONDS
        entry.retire()


class _Borrowed(Sandbox):
    """A sandbox for one job, which goes back to its source when it is closed."""

    def __init__(self, sandbox: LinuxSandbox, source: Source, entry: _Entry) -> None:
        self._sandbox, self._source, self._entry = sandbox, source, entry

    def start(self, profile: Profile, job: Job) -> Process:
        try:
            return self._sandbox.start(profile, job)
        except SandboxEndedError:
            self._entry.retire()  # Its source's other sandboxes are out of date too.
            raise

    def why_ended(self) -> str | None:
        return self._sandbox.why_ended()

    def close(self, reason: str = "it was closed") -> None:
        if self.is_open:
            self.is_open = False
            self._source.give_back(self._sandbox)


def _drop(entries: list[_Entry]) -> None:
    for entry in entries:
        entry.is_dropped = True
        entry.retire()


def _room(most: int) -> int:
    return max(1, min(most, descriptors.limit() // _DESCRIPTORS_EACH))
