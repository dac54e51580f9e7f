"""Runs a job in a sandbox started ahead of time where it can, and in a new bubblewrap elsewhere.

Both paths mount the same profile and end in the same first process, so they confine alike.
"""

import contextlib
import dataclasses
import functools
import os
import time
import weakref
from collections.abc import Callable

from fumehood.profiles import forks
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
from fumehood.profiles.linux.kinds import Kind, Kinds, Server
from fumehood.profiles.linux.process import NotStartedError, SandboxProcess
from fumehood.profiles.linux.setup import build_setup, for_all_stages
from fumehood.profiles.linux.worker import PlainWorkers, Worker, lifelong
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Limits, Profile, within_any

# Calls of one kind that take the plain path first, so that a single command starts no server.
PLAIN_CALLS = 1
# After these failures in a row, this machine is taken not to allow the fast path.
_MAX_FAILURES = 3
# But it may only have been busy, so the path is tried again after this long.
_RETRY_SECONDS = 60


class Bubblewrap(Backend):
    """The Linux sandbox."""

    enforcement = Enforcement("bubblewrap", "kernel")
    scratch: tuple[str, ...] = system.SCRATCH
    can_mount = can_last = True
    # Of fork servers: the failures in a row, and when to try for one again.
    _failures, _retry_at = 0, 0.0

    def __init__(self) -> None:
        abi = kernel.landlock_abi()
        self.landlock_abi = abi if abi >= kernel.LANDLOCK_USABLE_ABI else 0
        self._missing = [] if self.landlock_abi else ["landlock"]
        if self.landlock_abi < kernel.LANDLOCK_UNIX_SOCKET_ABI:
            self._missing.append("landlock-unix-sockets")
        self._kinds = Kinds()
        # Overlays that did not start on the plain path are not worth a server.
        self._overlay_failed = False
        self._finalizer = weakref.finalize(self, _close, self._kinds, os.getpid())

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
        if process := self._start_fast(profile, job):
            return process
        try:
            process = self._start_plain(profile, job)
        finally:
            if profile.overlay:
                self._overlay_failed = process is None
        return process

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
        is_on_a_copy = profile.stand_ins.keys() - ({"/tmp"} - {profile.workspace})
        is_one_off = is_on_a_copy or profile.additions or job.on_terminal
        is_for_a_worker = job.stateless and not (job.observe or profile.network or profile.overlay)
        is_refused = time.monotonic() < self._retry_at and not is_for_a_worker
        if is_one_off or is_refused or (profile.overlay and self._overlay_failed):
            return None
        shared = for_all_stages(profile)
        kind, server = self._kinds.of(shared, job), None
        first_job = functools.partial(lifelong if is_for_a_worker else dataclasses.replace, job)
        try:
            if not (server := self._server_for(kind, shared, first_job)):
                return None
            if is_for_a_worker:
                worker = kind.idle_worker() or server.start(first_job(), profile)
                assert isinstance(worker, Worker)
                process = worker.take(job, kind.keeper(server))
            else:
                process = server.start(job, profile)
        except NotStartedError:
            # A server that has worked fails when the host replaces a guarded file.
            if not ((server and server.has_worked) or job.cancel.is_set()):
                self._failures += 1
            if self._failures >= _MAX_FAILURES:
                self._retry_at = time.monotonic() + _RETRY_SECONDS
            kind.retire()
            return None
        if isinstance(server, ForkServer):
            self._failures = 0
        return process

    def _server_for(
        self, kind: Kind, profile: Profile, first_job: Callable[[], Job]
    ) -> Server | None:
        if (server := kind.server) and not server.mounted.is_current():
            kind.retire()
        kind.calls += 1
        if kind.server or kind.calls <= PLAIN_CALLS or not self._kinds.make_room():
            return kind.server
        with kind.lock:
            if not (kind.server or kind.is_closed) and self._finalizer.alive:
                kind.server = self._new_server(profile, first_job())
            return kind.server

    def _new_server(self, profile: Profile, job: Job) -> Server:
        if job.is_worker and time.monotonic() < self._retry_at:
            backend = weakref.proxy(self)  # Or its finalizer would keep it alive.
            return PlainWorkers(profile, lambda job, profile: backend._start_plain(profile, job))
        parents = self.cgroup_parents if self._can_make_cgroup(profile.limits) else None
        setup = self._setup(profile, job, has_cgroup=parents is not None)
        # A command gets its variables with its request, and they are no other call's.
        setup["env"] = setup["env"] if job.module else {}
        command = _inside("fork_server", job if job.module else None)
        return ForkServer(profile, setup, command, parents, self._missing)

    def _can_make_cgroup(self, limits: Limits) -> bool:
        with Cgroup.make(self.cgroup_parents, limits) or contextlib.nullcontext() as cgroup:
            return cgroup is not None

    def _start_plain(self, profile: Profile, job: Job) -> Process:
        cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
        process = (Worker if job.is_worker else SandboxProcess)(
            profile.limits, cgroup, self._missing
        )
        process.enter_context(cgroup or contextlib.nullcontext())
        try:
            command = _inside("init", job if job.is_worker else None)
            bwrap = Bwrap(
                profile, command, process.far_end.fileno(), cgroup.admit if cgroup else None
            )
            process.callback(bwrap.end, 1)
            forks.close(process.far_end)
            # Built while bubblewrap starts, since compiling the filters takes as long.
            setup = self._setup(profile, job, has_cgroup=cgroup is not None)
            with contextlib.suppress(OSError):  # bubblewrap failed, and will say why.
                channel.send(process.link, setup, cgroup.descriptors if cgroup else ())
            process.run(job, profile, preloaded=False)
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


def _inside(name: str, importing: Job | None) -> tuple[str, ...]:
    """Starts a first process. One that is to import a job's module starts as that job would."""
    module = f"fumehood.profiles.linux.inside.{name}"
    return (*importing.argv[:-1], module) if importing else module_command(module)


def _close(kinds: Kinds, owner: int) -> None:
    if os.getpid() == owner:
        kinds.close()


def _with_sockets_hidden(profile: Profile) -> Profile:
    """Without Landlock's help, a host's socket is out of reach only if it is covered."""
    if not profile.sockets:
        return profile
    covered = [entry.path for entry in profile.hidden]
    sockets = (entry for entry in profile.sockets if not within_any(entry.path, covered))
    return dataclasses.replace(profile, hidden=(*profile.hidden, *sockets))
