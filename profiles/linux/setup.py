"""Turns a profile into the message that tells a sandbox how to confine its tool."""

import math
import os
import re
import resource

from fumehood.profiles.job import Job
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.arguments import kept_scratch, private_scratch, scratch_size
from fumehood.profiles.linux.inside.messages import Setup
from fumehood.profiles.linux.system import HOME, SCRIPTS, USER, private_proc_files
from fumehood.profiles.profile import Limits, Profile
from fumehood.profiles.rlimits import file_and_cpu_rlimits


def build_setup(
    profile: Profile, job: Job, *, terminal: bool, has_cgroup: bool, landlock_abi: int
) -> Setup:
    env = {"HOME": HOME, "TMPDIR": "/tmp", "USER": USER, "PWD": profile.workspace, **profile.env}
    scratch = private_scratch(profile)
    home_files = profile.home_files if HOME in scratch else {}
    copies = {path: f".copy-{n}" for n, path in enumerate(profile.copies) if HOME in scratch}
    home_files = {**home_files, **{name: profile.copies[path] for path, name in copies.items()}}
    if profile.scripts:
        env["PATH"] = f"{SCRIPTS}:{env['PATH']}"
    folders = {name[:end] for name in home_files for end in range(len(name)) if name[end] == "/"}
    bound = (*profile.protected, *profile.write_files)
    return Setup(
        workspace=profile.workspace,
        env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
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
        observer=seccomp.observing_filter() if job.observe else None,
        seccomp_call=seccomp.call_number("seccomp"),
        rlimits=_rlimits(profile.limits, cap_processes=not has_cgroup, observed=job.observe),
        scratch=scratch,
        scratch_limit=profile.limits.scratch,
        seconds=profile.limits.seconds or math.inf,
        clone_call=seccomp.call_number("clone"),
        scratch_size=scratch_size(profile),
        private_proc_files=private_proc_files(),
        preload=job.preload,
    )


def _rlimits(limits: Limits, *, cap_processes: bool, observed: bool) -> list[tuple[int, int, int]]:
    # 1, unlike 0, also stops a dump from being piped to a handler on the host.
    chosen = [(resource.RLIMIT_CORE, 1, 1), *file_and_cpu_rlimits(limits)]
    # Before Linux 5.14 this limit counts the user's processes outside the sandbox too.
    if cap_processes and [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [5, 14]:
        # Our own threads, and one more, so that passing the limit can be seen and named.
        tasks = limits.processes + (2 if observed else 1) + 1
        chosen.append((resource.RLIMIT_NPROC, tasks, tasks))
    return chosen
