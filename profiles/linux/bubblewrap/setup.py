"""Turns a profile into the message that tells a sandbox how to confine its tool."""

import hashlib
import os
import re
import resource
from typing import TYPE_CHECKING

from fumehood.profiles.job import Job
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.bubblewrap.arguments import (
    kept_scratch,
    private_scratch,
    scratch_size,
)
from fumehood.profiles.linux.inside.messages import HomeMessage, Setup
from fumehood.profiles.linux.system import (
    CERTIFICATES,
    HOME,
    LOGS,
    SCRIPTS,
    USER,
    private_proc_files,
)
from fumehood.profiles.profile import Limits, Profile
from fumehood.profiles.rlimits import file_and_cpu_rlimits

if TYPE_CHECKING:
    from fumehood.profiles.network.access import Network


def build_setup(
    profile: Profile, job: Job, preloads: bool, has_cgroup: bool, landlock_abi: int
) -> Setup:
    scratch = private_scratch(profile)
    is_observed = job.observe or profile.network is not None
    our_threads = 1 + is_observed
    return Setup(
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
        observer=seccomp.observing_filter(job.observe) if is_observed else None,
        seccomp_call=seccomp.call_number("seccomp"),
        clone_call=seccomp.call_number("clone"),
        explains=job.observe,
        ports=gateway_ports(profile.network) if profile.network else None,
        rlimits=_rlimits(profile.limits, cap_processes=not has_cgroup, threads=our_threads),
        scratch=scratch,
        scratch_limit=profile.limits.scratch,
        scratch_size=scratch_size(profile),
        private_proc_files=private_proc_files(),
        home=HOME,
        logs=LOGS,
        preload=job.preload if preloads else (),
        preload_env=encoded_environment(profile) if preloads else {},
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


def encoded_environment(profile: Profile) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in environment(profile).items()}


def gateway_ports(network: "Network") -> list[int]:
    return sorted({80, 443, *(host.port for host in network.allowed)})


def _rlimits(limits: Limits, *, cap_processes: bool, threads: int) -> list[tuple[int, int, int]]:
    # 1, unlike 0, also stops a dump from being piped to a handler on the host.
    chosen = [(resource.RLIMIT_CORE, 1, 1), *file_and_cpu_rlimits(limits)]
    # Before Linux 5.14 this limit counts the user's processes outside the sandbox too.
    if cap_processes and [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [5, 14]:
        # Our own threads, and one more, so that passing the limit can be seen and named.
        tasks = limits.processes + threads + 1
        chosen.append((resource.RLIMIT_NPROC, tasks, tasks))
    return chosen
