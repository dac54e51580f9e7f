"""Turns a profile into the message that tells a sandbox how to confine its tool."""

import hashlib
import math
import operator
import os
import re
import resource
import sys
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.profiles.job import Job
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.arguments import (
    kept_scratch,
    pinned_folders,
    private_scratch,
    scratch_size,
)
from fumehood.profiles.linux.inside.launch import WORKER
from fumehood.profiles.linux.inside.messages import Guards, Overlay, Setup, Staging
from fumehood.profiles.linux.system import (
    CACHE,
    CERTIFICATES,
    HOME,
    LOGS,
    SCRIPTS,
    STAGES,
    STAGING,
    UNGUARDED,
    USER,
    private_proc_files,
)
from fumehood.profiles.profile import Limits, Profile, cache_layers, outermost, within
from fumehood.profiles.rlimits import file_and_cpu_rlimits

if TYPE_CHECKING:
    from fumehood.profiles.network.access import Network

# What `os.fsencode` does for a string.
_ENCODED = operator.methodcaller("encode", sys.getfilesystemencoding(), "surrogateescape")


def build_setup(
    profile: Profile, job: Job, *, terminal: bool, has_cgroup: bool, landlock_abi: int
) -> Setup:
    scratch = private_scratch(profile)
    home_files = profile.home_files if HOME in scratch else {}
    copies = {path: f".copy-{n}" for n, path in enumerate(profile.copies) if HOME in scratch}
    home_files = {**home_files, **{name: profile.copies[path] for path, name in copies.items()}}
    folders = {name[:end] for name in home_files for end in range(len(name)) if name[end] == "/"}
    is_observed = job.observe or profile.network is not None
    # A worker's CPU time adds up over its jobs, so the supervisor measures it instead.
    limits = replace(profile.limits, cpu_seconds=None) if job.is_worker else profile.limits
    bound = (*profile.protected, *profile.write_files)
    return Setup(
        workspace=profile.workspace,
        env=encoded_environment(profile),
        terminal=terminal,
        home_folders=[f"{HOME}/{name}" for name in sorted(folders)],
        home_files={f"{HOME}/{name}": os.fsencode(text) for name, text in home_files.items()},
        guards=[
            *((entry.path, entry.inode) for entry in bound),
            *((entry.path, None) for entry in profile.hidden),
        ],
        pinned_links=profile.pinned_links,
        copies={path: f"{HOME}/{name}" for path, name in copies.items()},
        is_root=os.getuid() == 0,
        writable=[
            *scratch,
            *kept_scratch(profile),
            *profile.write,
            *(entry.path for entry in profile.write_files),
        ],
        landlock_abi=landlock_abi,
        allowlist=seccomp.allowlist(),
        denylist=seccomp.denylist(),
        observer=seccomp.observing_filter(job.observe) if is_observed else None,
        explains=job.observe,
        ports=gateway_ports(profile.network) if profile.network else None,
        seccomp_call=seccomp.call_number("seccomp"),
        rlimits=_rlimits(
            limits, cap_processes=not has_cgroup, threads=1 + is_observed + profile.lasting
        ),
        scratch=scratch,
        scratch_limit=profile.limits.scratch,
        seconds=profile.limits.seconds or math.inf,
        is_worker=job.is_worker,
        clone_call=seccomp.call_number("clone"),
        scratch_size=scratch_size(profile),
        private_proc_files=private_proc_files(),
        module=job.module,
        preload=(*job.preload, *[WORKER] * job.is_worker),
        writable_roots=[path for path in outermost(profile.write) if os.path.isdir(path)],
        home=HOME,
        logs=LOGS,
    )


def for_all_stages(profile: Profile) -> Profile:
    """The profile without what differs from one staged call to the next."""
    if not profile.overlay:
        return profile
    stage = os.path.dirname(profile.overlay[0])
    return replace(profile, overlay=None, stages=os.path.dirname(stage))


def build_staging(profile: Profile) -> Staging | None:
    """The rest, for a fork server that has the profile `for_all_stages`."""
    if not profile.overlay:
        return None
    guarded = outermost(entry.path for entry in (*profile.protected, *profile.hidden))

    def overlay(path: str, lower: str, layers: tuple[str, str]) -> Overlay:
        upper, work = (os.path.join(STAGES, *each.split("/")[-2:]) for each in layers)
        guards = [os.path.relpath(each, path) for each in guarded if within(each, path)]
        return Overlay(path=path, lower=lower, upper=upper, work=work, guards=guards)

    overlays = [overlay(profile.workspace, UNGUARDED, profile.overlay)]
    if profile.cache:
        overlays.append(overlay(CACHE, CACHE, cache_layers(profile.overlay[1])))
    return Staging(overlays=overlays, folder=STAGING)


def environment(profile: Profile) -> dict[str, str]:
    env = {"HOME": HOME, "TMPDIR": "/tmp", "USER": USER, "PWD": profile.workspace}
    env |= {**(profile.network.variables(CERTIFICATES) if profile.network else {}), **profile.env}
    if profile.scripts and "PATH" in env and SCRIPTS not in env["PATH"].split(":"):
        env["PATH"] = f"{SCRIPTS}:{env['PATH']}"
    return env


def encoded_environment(profile: Profile) -> dict[bytes, bytes]:
    env = environment(profile)
    return dict(zip(map(_ENCODED, env), map(_ENCODED, env.values()), strict=True))


def gateway_ports(network: "Network") -> list[int]:
    return sorted({80, 443, *(host.port for host in network.allowed)})


def build_guards(profile: Profile) -> Guards:
    # Named by path, as a mount keeps leading to the same copy while others come and go.
    digests = {path: hashlib.sha256(os.fsencode(path)).hexdigest() for path in profile.copies}
    names = {path: f".copy-{digest[:16]}" for path, digest in digests.items()}
    files = {**profile.home_files, **{names[path]: text for path, text in profile.copies.items()}}
    return Guards(
        mounts={
            **{entry.path: "protect" for entry in profile.protected},
            **dict.fromkeys(profile.pinned_links, "link"),
            **{entry.path: "hide" for entry in profile.hidden},
        },
        pins=pinned_folders(profile),
        copies={path: f"{HOME}/{name}" for path, name in names.items()},
        home_files={name: os.fsencode(text) for name, text in files.items()},
    )


def _rlimits(limits: Limits, *, cap_processes: bool, threads: int) -> list[tuple[int, int, int]]:
    # 1, unlike 0, also stops a dump from being piped to a handler on the host.
    chosen = [(resource.RLIMIT_CORE, 1, 1), *file_and_cpu_rlimits(limits)]
    # Before Linux 5.14 this limit counts the user's processes outside the sandbox too.
    if cap_processes and [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [5, 14]:
        # Our own threads, and one more, so that passing the limit can be seen and named.
        tasks = limits.processes + threads + 1
        chosen.append((resource.RLIMIT_NPROC, tasks, tasks))
    return chosen
