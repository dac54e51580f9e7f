"""Opens Linux sandboxes: from the pool where it can, and in a new bubblewrap elsewhere.

Both ways mount the same profile and end in the same process 1, so they confine alike.
"""

import contextlib
import dataclasses
import os
from typing import NamedTuple

from fumehood.profiles import forks
from fumehood.profiles.call_process import ENDING_SECONDS
from fumehood.profiles.inside import channel
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Enforcement, Job, SandboxError
from fumehood.profiles.linux import system
from fumehood.profiles.linux.backend import LinuxBackend, limiting_layers
from fumehood.profiles.linux.bubblewrap.arguments import (
    BwrapFeatures,
    bubblewrap_arguments,
    described,
    mounted_host_paths,
)
from fumehood.profiles.linux.bubblewrap.bwrap import Bwrap
from fumehood.profiles.linux.bubblewrap.fork_server import ForkServer
from fumehood.profiles.linux.bubblewrap.sandbox import BubblewrapSandbox
from fumehood.profiles.linux.bubblewrap.setup import build_setup
from fumehood.profiles.linux.cgroup import Cgroup, Parents
from fumehood.profiles.linux.inside import rulesets
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.linux.pool import Pool, ReusedSandboxes, Source
from fumehood.profiles.linux.sandbox import LinuxSandbox
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.sandbox import Sandbox


class Bubblewrap(LinuxBackend):
    enforcement = Enforcement("bubblewrap", "kernel")
    scratch: tuple[str, ...] = system.SCRATCH
    has_mounts = has_own_loopback = True

    def __init__(self) -> None:
        super().__init__(Pool(mounted_host_paths, reuses_all=False))

    def system_paths(self) -> list[str]:
        return system.system_paths()

    def describe(self, profile: Profile) -> str:
        if profile.root:
            from fumehood.profiles.linux.bubblewrap.image import described_image

            return described_image(profile)
        files = {path: number for number, path in enumerate(system.stand_in_files(profile), 10)}
        flags = {"--cap-add", "--disable-userns", "--size"}
        features = BwrapFeatures(flags, os.getuid() == 0, files, system.private_proc_files())
        return described(bubblewrap_arguments(profile, features))

    def open(self, profile: Profile, job: Job) -> Sandbox:
        if self.landlock_abi < rulesets.UNIX_SOCKET_ABI:
            profile = _with_sockets_hidden(profile)
        factory = _Factory(self.landlock_abi, self.cgroup_parents)
        if profile.root:
            return factory.new_in_image(profile, job)
        if not (profile.persistent or profile.additions):  # Those are made for one call.
            pooled = self._pool.open(profile, job, lambda: factory.new_source(profile, job))
            if pooled:
                return pooled
        return factory.new_bubblewrap(profile, job)


class _Factory(NamedTuple):
    """Starts sandboxes. The pool keeps this and not the backend, which can then be collected."""

    landlock_abi: int
    cgroup_parents: Parents | None

    def new_bubblewrap(self, profile: Profile, job: Job) -> LinuxSandbox:
        """Raises SandboxError."""
        cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
        preloads = job.stateless
        sandbox = BubblewrapSandbox(profile, self._enforcement(cgroup), cgroup, preloads=preloads)
        sandbox.cleanup.enter_context(cgroup or contextlib.nullcontext())
        if profile.persistent:
            # Installing any package replaces files in /etc, and old ones do no harm there.
            paths = mounted_host_paths(profile)
            sandbox.mounted = Mounted(path for path in paths if not path.startswith("/etc/"))
        with sandbox.starting(job.cancel, if_silent=lambda: SandboxError(bwrap.diagnosis())):
            command = _command("init", job if preloads else None)
            admit = cgroup.admit if cgroup else None
            bwrap = Bwrap(profile, command, sandbox.far_end.fileno(), admit)
            sandbox.cleanup.callback(bwrap.end, ENDING_SECONDS)
            forks.close(sandbox.far_end)
            # Built while bubblewrap starts, since compiling the filters takes as long.
            setup = build_setup(profile, job, preloads, bool(cgroup), self.landlock_abi)
            with contextlib.suppress(OSError):  # bubblewrap has failed, and will say why.
                channel.send(sandbox.control, setup, cgroup.descriptors if cgroup else ())
        return sandbox

    def new_in_image(self, profile: Profile, job: Job) -> LinuxSandbox:
        """Raises SandboxError."""
        from fumehood.profiles.linux.bubblewrap.image import ImageSandbox

        if profile.additions:
            raise SandboxError("an image's sandbox cannot add files to the workspace")
        cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
        sandbox = ImageSandbox(profile, self._enforcement(cgroup, "overlay"), cgroup)
        sandbox.cleanup.enter_context(cgroup or contextlib.nullcontext())
        sandbox.launch(job, self.landlock_abi)
        return sandbox

    def new_source(self, profile: Profile, job: Job) -> Source | None:
        """None if no fork server starts. A new bubblewrap will then say why, if it fails too."""
        if job.stateless:
            return ReusedSandboxes(self.new_bubblewrap)
        with Cgroup.make(self.cgroup_parents, profile.limits) or contextlib.nullcontext() as trial:
            parents = self.cgroup_parents if trial else None
        preloads = job.module is not None

        def new_sandbox(cgroup: Cgroup | None) -> LinuxSandbox:
            enforcement = self._enforcement(cgroup, "fork-server")
            return BubblewrapSandbox(profile, enforcement, cgroup, preloads=preloads)

        try:
            setup = build_setup(profile, job, preloads, bool(parents), self.landlock_abi)
            command = _command("fork_server", job if preloads else None)
            return ForkServer(profile, setup, command, parents, new_sandbox)
        except (OSError, SandboxError):
            return None

    def _enforcement(self, cgroup: Cgroup | None, *more: str) -> Enforcement:
        """What holds for a tool that has started, since it does not start if a layer fails."""
        layers, missing = ["bubblewrap", "seccomp"], list[str]()
        (layers if self.landlock_abi else missing).append("landlock")
        if self.landlock_abi < rulesets.UNIX_SOCKET_ABI:
            missing.append("landlock-unix-sockets")
        limiting, lacking = limiting_layers(cgroup)
        return Enforcement("bubblewrap", "kernel", [*layers, *limiting, *more], missing + lacking)


def _command(name: str, preloading: Job | None) -> tuple[str, ...]:
    """The command for process 1. To preload a job's module, it starts as that job would."""
    module = f"fumehood.profiles.linux.inside.{name}"
    return (*preloading.argv[:-1], module) if preloading else module_command(module)


def _with_sockets_hidden(profile: Profile) -> Profile:
    """Without Landlock's help, a host's socket is out of reach only if it is covered."""
    covered = [*(entry.path for entry in profile.hidden), *profile.granted_sockets]
    sockets = (entry for entry in profile.sockets if not within_any(entry.path, covered))
    return dataclasses.replace(profile, hidden=(*profile.hidden, *sockets))
