"""Turns a profile into the message that tells a sandbox how to confine its tool."""

import hashlib
import os
import re
from typing import TYPE_CHECKING

from fumehood.profiles.environment import encoded
from fumehood.profiles.inside.messages import HomeMessage
from fumehood.profiles.job import Job
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.bubblewrap.arguments import (
    kept_scratch,
    private_scratch,
    scratch_size,
)
from fumehood.profiles.linux.inside.messages import BubblewrapSetup
from fumehood.profiles.linux.setup import rlimits
from fumehood.profiles.linux.system import (
    CERTIFICATES,
    HOME,
    SCRIPTS,
    USER,
    private_proc_files,
)
from fumehood.profiles.posix import LOGS
from fumehood.profiles.profile import Profile

if TYPE_CHECKING:
    from fumehood.profiles.network.access import Network


def build_setup(
    profile: Profile, job: Job, preloads: bool, has_cgroup: bool, landlock_abi: int
) -> BubblewrapSetup:
    scratch = private_scratch(profile)
    is_observed = job.observe or profile.network is not None
    # Before Linux 5.14, the limit on processes counts the user's outside the sandbox too.
    can_cap = [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [5, 14]
    # With process 1, and one more, so that passing the limit can be seen and named.
    tasks = profile.limits.processes + 2 if can_cap and not has_cgroup else None
    return BubblewrapSetup(
        workspace=profile.workspace,
        persistent=profile.persistent,
        is_root=os.getuid() == 0,
        home_contents=build_home(profile),
        pinned_links=list(profile.pinned_links),
        mounted=[
            *((entry.path, entry.inode) for entry in (*profile.protected, *profile.write_files)),
            *((entry.path, None) for entry in profile.hidden),
        ],
        writable=[
            *scratch,
            *kept_scratch(profile),
            *profile.write,
            *(entry.path for entry in profile.write_files),
        ],
        granted_sockets=list(profile.granted_sockets),
        landlock_abi=landlock_abi,
        allowlist=seccomp.allowlist(),
        denylist=seccomp.denylist(profile.tracing),
        notifier=seccomp.observing_filter(job.observe) if is_observed else None,
        seccomp_call=seccomp.call_number("seccomp"),
        clone_call=seccomp.call_number("clone"),
        explains=job.observe,
        ports=gateway_ports(profile.network) if profile.network else None,
        rlimits=rlimits(profile.limits, tasks),
        scratch=scratch,
        scratch_limit=profile.limits.scratch,
        scratch_size=scratch_size(profile),
        private_proc_files=private_proc_files(),
        home=HOME,
        logs=LOGS,
        preload=job.preload if preloads else (),
        preload_env=encoded(environment(profile)) if preloads else {},
    )


def build_home(profile: Profile) -> HomeMessage:
    has_home = HOME in (*private_scratch(profile), *kept_scratch(profile))
    # A copy is named after its path, so that its mount still leads to it after an update.
    names = {path: f".copy-{_digest(path)}" for path in profile.copies if has_home}
    files = {**profile.home_files, **{name: profile.copies[path] for path, name in names.items()}}
    return HomeMessage(
        copies={path: f"{HOME}/{name}" for path, name in names.items()},
        home_files={name: os.fsencode(text) for name, text in files.items() if has_home},
    )


def _digest(path: str) -> str:
    return hashlib.sha256(os.fsencode(path)).hexdigest()[:16]


def environment(profile: Profile) -> dict[str, str]:
    env = {"HOME": HOME, "TMPDIR": "/tmp", "USER": USER, "PWD": profile.workspace}
    env |= {**(profile.network.variables(CERTIFICATES) if profile.network else {}), **profile.env}
    if profile.scripts and "PATH" in env and SCRIPTS not in env["PATH"].split(":"):
        env["PATH"] = f"{SCRIPTS}:{env['PATH']}"
    return env


def gateway_ports(network: "Network") -> list[int]:
    return sorted({80, 443, *(host.port for host in network.allowed)})
