"""Runs a job in a sandbox started ahead of time where it can, and in a new bubblewrap elsewhere.

Both paths mount the same profile and end in the same first process, so they confine alike.
"""

import contextlib
import dataclasses
import os
import threading
import weakref
from dataclasses import dataclass

from fumehood.profiles.backend import Enforcement, Job, Outcome, SandboxError
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.linux import bwrap, diagnosis, system
from fumehood.profiles.linux.arguments import Host, bubblewrap_arguments, described
from fumehood.profiles.linux.cgroup import Cgroup, delegated_parents
from fumehood.profiles.linux.fork_server import Spawner
from fumehood.profiles.linux.inside import channel, kernel
from fumehood.profiles.linux.process import Cell, NotStartedError
from fumehood.profiles.linux.setup import Setup, build_setup
from fumehood.profiles.profile import Limits, Profile, within_any
from fumehood.profiles.streams import wants_terminal

# Calls of one kind that take the plain path first, so that a single command starts no server.
COLD_CALLS = 1
_MAX_KINDS = 8
# Failures in a row after which this machine is taken not to allow the fast path.
_MAX_FAILURES = 3


@dataclass
class _Kind:
    """Calls that can share a fork server."""

    key: tuple[object, ...]
    calls: int = 0
    spawner: Spawner | None = None
    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)

    def retire(self) -> None:
        with self.lock:
            spawner, self.spawner, self.calls = self.spawner, None, 0
        if spawner:
            spawner.close()


class Bubblewrap:
    enforcement = Enforcement("bubblewrap", "kernel")
    scratch: tuple[str, ...] = system.SCRATCH
    can_mount = True

    def __init__(self) -> None:
        abi = kernel.landlock_abi()
        self.landlock_abi = abi if abi >= kernel.LANDLOCK_USABLE_ABI else 0
        self.cgroup_parents = delegated_parents()
        self._kinds: list[_Kind] = []  # The most recently used is last.
        self._lock = threading.Lock()
        self._failures = 0
        self._owner = os.getpid()
        self._finalizer = weakref.finalize(self, _retire, self._kinds, self._owner)

    def close(self) -> None:
        self._finalizer()

    def system_paths(self) -> list[str]:
        return system.system_paths()

    def describe(self, profile: Profile) -> str:
        files = {path: number for number, path in enumerate(system.stand_in_files(), 10)}
        flags = {"--disable-userns", "--size"}
        host = Host(flags, os.getuid() == 0, files, system.private_proc_files())
        return described(bubblewrap_arguments(profile, host))

    def run(self, profile: Profile, job: Job) -> Outcome:
        missing = [] if self.landlock_abi else ["landlock"]
        if self.landlock_abi < kernel.LANDLOCK_UNIX_SOCKET_ABI:
            profile = _with_sockets_hidden(profile)
            missing.append("landlock-unix-sockets")
        outcome = self._run_warm(profile, job) or self._run_plain(profile, job)
        outcome.enforcement.missing.extend(missing)
        return outcome

    def _run_warm(self, profile: Profile, job: Job) -> Outcome | None:
        """None if nothing ran."""
        one_off = profile.overlay or profile.stand_ins or wants_terminal(job)
        # A forked copy of the supervisor must not share its parent's servers.
        if one_off or self._failures >= _MAX_FAILURES or os.getpid() != self._owner:
            return None
        kind = self._kind_of(profile, job)
        try:
            if (spawner := self._spawner_for(kind, profile, job)) is None:
                return None
            with spawner.cell() as cell:
                outcome = cell.run(job, profile.limits, preloaded=True, kill=cell.kill)
        except NotStartedError:
            self._failures += 1
            kind.retire()
            return None
        self._failures = 0
        if outcome.enforcement.layers:
            outcome.enforcement.layers.append("fork-server")
        return outcome

    def _kind_of(self, profile: Profile, job: Job) -> _Kind:
        key = (job.observe, job.preload, job.argv if job.module else None, profile)
        with self._lock:
            kind = next((kind for kind in reversed(self._kinds) if kind.key == key), _Kind(key))
            self._kinds[:] = [*(each for each in self._kinds if each is not kind), kind]
            oldest = self._kinds.pop(0) if len(self._kinds) > _MAX_KINDS else None
        if oldest:
            oldest.retire()
        return kind

    def _spawner_for(self, kind: _Kind, profile: Profile, job: Job) -> Spawner | None:
        if (spawner := kind.spawner) and not spawner.is_current():
            kind.retire()
        with kind.lock:
            kind.calls += 1
            if kind.spawner is None and kind.calls > COLD_CALLS and self._finalizer.alive:
                module, parents = "fumehood.profiles.linux.inside.fork_server", self.cgroup_parents
                command = (*job.argv[:-1], module) if job.module else module_command(module)
                kind.spawner = Spawner(
                    profile,
                    self._setup(profile, job, has_cgroup=self._can_make_cgroup(profile.limits)),
                    command,
                    lambda: Cgroup.make(parents, profile.limits),
                )
            return kind.spawner

    def _can_make_cgroup(self, limits: Limits) -> bool:
        with Cgroup.make(self.cgroup_parents, limits) or contextlib.nullcontext() as cgroup:
            return cgroup is not None

    def _run_plain(self, profile: Profile, job: Job) -> Outcome:
        with contextlib.ExitStack() as cleanup:
            try:
                cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
                cleanup.enter_context(cgroup or contextlib.nullcontext())
                cell = cleanup.enter_context(contextlib.closing(Cell(cgroup)))
                with cell.far_end:
                    command = module_command("fumehood.profiles.linux.inside.init")
                    process = bwrap.Process(profile, command, cell.far_end.fileno())
            except OSError as error:
                raise SandboxError(f"the sandbox could not be started: {error}") from error
            try:
                # Built while bubblewrap starts, since compiling the filters takes as long.
                setup = self._setup(profile, job, has_cgroup=cgroup is not None)
                with contextlib.suppress(ConnectionError):  # bubblewrap failed, and will say why.
                    channel.send(cell.link, setup, cgroup.descriptors if cgroup else ())
                return cell.run(job, profile.limits, preloaded=False, kill=process.kill)
            except NotStartedError:
                pass
            finally:
                cell.stop()
                said = process.reap(patience=None if cell.report.exit else 1)
        if cell.report.error:
            raise SandboxError(f"the sandbox could not be set up: {cell.report.error}")
        raise SandboxError(diagnosis.diagnose(said, diagnosis.Machine.here()))

    def _setup(self, profile: Profile, job: Job, *, has_cgroup: bool) -> Setup:
        terminal, abi = wants_terminal(job), self.landlock_abi
        return build_setup(profile, job, terminal=terminal, has_cgroup=has_cgroup, landlock_abi=abi)


def _retire(kinds: list[_Kind], owner: int) -> None:
    for kind in list(kinds) if os.getpid() == owner else ():
        kind.retire()


def _with_sockets_hidden(profile: Profile) -> Profile:
    """Without Landlock's help, a host's socket is out of reach only if it is covered."""
    covered = [entry.path for entry in profile.hidden]
    sockets = (entry for entry in profile.sockets if not within_any(entry.path, covered))
    return dataclasses.replace(profile, hidden=(*profile.hidden, *sockets))
