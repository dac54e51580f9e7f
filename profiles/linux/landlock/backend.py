"""Opens sandboxes that need no namespaces. One that is not persistent serves call after call."""

import contextlib
import functools
import os
import socket
from typing import NamedTuple

from fumehood.profiles.job import Enforcement, Job, SandboxError
from fumehood.profiles.linux.backend import LinuxBackend, limiting_layers
from fumehood.profiles.linux.cgroup import Cgroup, Parents
from fumehood.profiles.linux.inside import rulesets
from fumehood.profiles.linux.inside.landlock import loopback
from fumehood.profiles.linux.landlock import rules
from fumehood.profiles.linux.landlock.sandbox import LandlockSandbox
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.linux.pool import Pool, ReusedSandboxes
from fumehood.profiles.profile import Profile, outermost
from fumehood.profiles.sandbox import Sandbox

# What it lacks beside bubblewrap, on any kernel.
_MISSING = ("mount-namespace", "pid-namespace", "network-namespace")


class Landlock(LinuxBackend):
    enforcement = Enforcement("landlock", "kernel", missing=[*_MISSING])
    can_guard_writable = False

    def __init__(self) -> None:
        super().__init__(Pool(_host_paths, reuses_all=True))

    def why_unusable(self) -> str | None:
        if not self.landlock_abi:
            return (
                "Landlock needs Linux 5.19 or later with `landlock` among its security modules, "
                "and a container that allows its system calls"
            )
        if not os.path.exists("/proc/thread-self/children"):
            return "the Landlock backend needs a kernel with CONFIG_PROC_CHILDREN, and /proc"
        return None

    def system_paths(self) -> list[str]:
        return rules.system_paths()

    def describe(self, profile: Profile) -> str:
        return rules.described(rules.landlock_rules(profile))

    def open(self, profile: Profile, job: Job) -> Sandbox:
        if reason := self.why_unusable():
            raise SandboxError(reason)
        new = _Factory(self.landlock_abi, self.cgroup_parents).new_sandbox
        pooled = not profile.persistent and self._pool.open(
            profile, job, lambda: ReusedSandboxes(new)
        )
        return pooled or new(profile, job)


class _Factory(NamedTuple):
    """Starts sandboxes. The pool keeps this and not the backend, which can then be collected."""

    abi: int
    cgroup_parents: Parents | None

    def new_sandbox(self, profile: Profile, job: Job) -> LandlockSandbox:
        """Raises SandboxError."""
        allowed = rules.landlock_rules(profile)
        cgroup = Cgroup.make(self.cgroup_parents, profile.limits)
        sandbox = LandlockSandbox(profile, self._enforcement(cgroup), cgroup, job)
        if profile.persistent:
            # Installing any package replaces files in /etc, which must not end the jobs.
            sandbox.mounted = Mounted(p for p in _host_paths(profile) if not p.startswith("/etc/"))
        with sandbox.starting(job.cancel):
            sandbox.launch(allowed, job, self.abi, os.urandom(16) if _can_sign() else None)
        return sandbox

    def _enforcement(self, cgroup: Cgroup | None) -> Enforcement:
        limiting, lacking = limiting_layers(cgroup)
        missing = [*_MISSING, *(["landlock-scopes"] if self.abi < rulesets.SCOPE_ABI else [])]
        missing += [] if _can_sign() else ["signed-loopback"]
        layers = ["landlock", "seccomp", "seccomp-notify", *limiting]
        return Enforcement("landlock", "kernel", layers, missing + lacking)


def _host_paths(profile: Profile) -> list[str]:
    """A rule stays with the file that it was made for."""
    own = [path for path in (profile.home, profile.cache) if path]
    return [*outermost(profile.read), *profile.write, *own]


@functools.cache
def _can_sign() -> bool:
    """A kernel may be built without TCP-MD5, and refuses it in FIPS mode."""
    with contextlib.suppress(OSError), socket.socket() as trial:
        for option in loopback.signing_options(socket.AF_INET, bytes(16)):
            trial.setsockopt(socket.IPPROTO_TCP, loopback.TCP_MD5SIG_EXT, option)
        return True
    return False
