"""Runs a job in a sandbox started ahead of time where it can, and in a new bubblewrap elsewhere.

Both paths mount the same profile and end in the same first process, so they confine alike.
"""

import contextlib
import dataclasses
import functools
import os
import threading
import weakref
from dataclasses import dataclass

from fumehood.profiles import descriptors, forks
from fumehood.profiles.backend import Backend
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Enforcement, Job, SandboxError
from fumehood.profiles.lasting import LastingSandbox
from fumehood.profiles.linux import system
from fumehood.profiles.linux.arguments import Host, bubblewrap_arguments, described
from fumehood.profiles.linux.bwrap import Bwrap
from fumehood.profiles.linux.cgroup import Cgroup, Parents
from fumehood.profiles.linux.delegation import delegated_parents
from fumehood.profiles.linux.fork_server import ForkServer
from fumehood.profiles.linux.inside import channel, kernel
from fumehood.profiles.linux.inside.messages import Setup
from fumehood.profiles.linux.process import NotStartedError, SandboxProcess
from fumehood.profiles.linux.setup import build_setup
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Limits, Profile, within_any

# Calls of one kind that take the plain path first, so that a single command starts no server.
PLAIN_CALLS = 1
_MAX_KINDS = 8
# Failures in a row after which this machine is taken not to allow the fast path.
_MAX_FAILURES = 3


@dataclass
class _Kind:
    """Calls that can share a fork server."""

    key: tuple[object, ...]
    calls: int = 0
    server: ForkServer | None = None
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def retire(self) -> None:
        with self.lock:
            server, self.server, self.calls = self.server, None, 0
        if server:
            server.close()


class Bubblewrap(Backend):
    """The Linux sandbox."""

    enforcement = Enforcement("bubblewrap", "kernel")
    scratch: tuple[str, ...] = system.SCRATCH
    can_mount = can_last = True

    def __init__(self) -> None:
        abi = kernel.landlock_abi()
        self.landlock_abi = abi if abi >= kernel.LANDLOCK_USABLE_ABI else 0
        self._missing = [] if self.landlock_abi else ["landlock"]
        if self.landlock_abi < kernel.LANDLOCK_UNIX_SOCKET_ABI:
            self._missing.append("landlock-unix-sockets")
        self._kinds: list[_Kind] = []  # The most recently used is last.
        self._lock = threading.Lock()
        self._failures = 0
        self._finalizer = weakref.finalize(self, _retire, self._kinds, os.getpid())

    @functools.cached_property
    def cgroup_parents(self) -> Parents | None:
        """Not before the first call, since it may ask systemd for a scope."""
        return delegated_parents()

    def close(self) -> None:
        self._finalizer()

    def system_paths(self) -> list[str]:
        return system.system_paths()

    def describe(self, profile: Profile) -> str:
        files = {path: number for number, path in enumerate(system.stand_in_files(profile), 10)}
        flags = {"--cap-add", "--disable-userns", "--size"}
        host = Host(flags, os.getuid() == 0, files, system.private_proc_files())
        return described(bubblewrap_arguments(profile, host))

    def start(self, profile: Profile, job: Job) -> Process:
        if "landlock-unix-sockets" in self._missing:
            profile = _with_sockets_hidden(profile)
        return self._start_fast(profile, job) or self._start_plain(profile, job)

    def open_lasting(self, profile: Profile, job: Job) -> LastingSandbox:
        from fumehood.profiles.linux.lasting import LastingBubblewrap

        if "landlock-unix-sockets" in self._missing:
            profile = _with_sockets_hidden(profile)
        profile = dataclasses.replace(profile, copies={})  # They come with the first job.
        setup = self._setup(profile, job, has_cgroup=self._can_make_cgroup(profile.limits))
        cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
        return LastingBubblewrap(profile, setup, cgroup, self._missing)

    def _start_fast(self, profile: Profile, job: Job) -> Process | None:
        """None if nothing ran."""
        one_off = profile.overlay or profile.additions or profile.stand_ins or job.on_terminal
        if one_off or self._failures >= _MAX_FAILURES:
            return None
        kind = self._kind_of(profile, job)
        try:
            server = self._server_for(kind, profile, job)
            process = server.start(job) if server else None
        except NotStartedError:
            self._failures += 1
            kind.retire()
            return None
        self._failures = 0 if process else self._failures
        return process

    def _kind_of(self, profile: Profile, job: Job) -> _Kind:
        key = (job.observe, job.preload, job.argv if job.module else None, profile)
        with self._lock:
            kind = next((kind for kind in reversed(self._kinds) if kind.key == key), _Kind(key))
            self._kinds[:] = [*(each for each in self._kinds if each is not kind), kind]
            oldest = self._kinds.pop(0) if len(self._kinds) > _most_kinds() else None
        if oldest:
            oldest.retire()
        return kind

    def _server_for(self, kind: _Kind, profile: Profile, job: Job) -> ForkServer | None:
        if (server := kind.server) and not server.is_current():
            kind.retire()
        with kind.lock:
            kind.calls += 1
            if kind.server is None and kind.calls > PLAIN_CALLS and self._finalizer.alive:
                module = "fumehood.profiles.linux.inside.fork_server"
                command = (*job.argv[:-1], module) if job.module else module_command(module)
                parents = self.cgroup_parents if self._can_make_cgroup(profile.limits) else None
                setup = self._setup(profile, job, has_cgroup=parents is not None)
                kind.server = ForkServer(profile, setup, command, parents, self._missing)
            return kind.server

    def _can_make_cgroup(self, limits: Limits) -> bool:
        with Cgroup.make(self.cgroup_parents, limits) or contextlib.nullcontext() as cgroup:
            return cgroup is not None

    def _start_plain(self, profile: Profile, job: Job) -> Process:
        cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
        process = SandboxProcess(profile.limits, cgroup, self._missing)
        process.enter_context(cgroup or contextlib.nullcontext())
        try:
            command = module_command("fumehood.profiles.linux.inside.init")
            bwrap = Bwrap(
                profile, command, process.far_end.fileno(), cgroup.admit if cgroup else None
            )
            process.callback(bwrap.end, 1)
            forks.close(process.far_end)
            # Built while bubblewrap starts, since compiling the filters takes as long.
            setup = self._setup(profile, job, has_cgroup=cgroup is not None)
            with contextlib.suppress(OSError):  # bubblewrap failed, and will say why.
                channel.send(process.link, setup, cgroup.descriptors if cgroup else ())
            process.run(job, profile.network, preloaded=False)
            return process
        except NotStartedError:
            if job.cancel.is_set():
                raise SandboxError("the host gave up before the call could start") from None
            if error := process.report.error:
                raise SandboxError(f"the sandbox could not be set up: {error}") from None
            raise SandboxError(bwrap.diagnosis()) from None
        except BaseException as error:
            process.close()
            if isinstance(error, OSError):
                raise SandboxError(f"the sandbox could not be started: {error}") from error
            raise

    def _setup(self, profile: Profile, job: Job, *, has_cgroup: bool) -> Setup:
        terminal, abi = job.on_terminal, self.landlock_abi
        return build_setup(profile, job, terminal=terminal, has_cgroup=has_cgroup, landlock_abi=abi)


def _most_kinds() -> int:
    """A fork server keeps descriptors open while it is idle."""
    return max(1, min(_MAX_KINDS, descriptors.limit() // 128))


def _retire(kinds: list[_Kind], owner: int) -> None:
    for kind in list(kinds) if os.getpid() == owner else ():
        kind.retire()


def _with_sockets_hidden(profile: Profile) -> Profile:
    """Without Landlock's help, a host's socket is out of reach only if it is covered."""
    covered = [entry.path for entry in profile.hidden]
    sockets = (entry for entry in profile.sockets if not within_any(entry.path, covered))
    return dataclasses.replace(profile, hidden=(*profile.hidden, *sockets))
