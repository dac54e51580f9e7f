"""What the supervisor asks of the sandbox's first process."""

import math
import os
import re
import resource
from collections.abc import Sequence
from typing import TypedDict

from fumehood.profiles.backend import Job
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.arguments import private_scratch
from fumehood.profiles.linux.system import HOME, USER
from fumehood.profiles.profile import Limits, Profile


class Request(TypedDict):
    argv: list[bytes]
    env: dict[bytes, bytes]
    streams: list[int]
    terminal: bool
    home_files: dict[str, str]
    # Paths that must be mount points, each with the inode expected there unless it is a mask.
    guards: list[tuple[str, int | None]]
    seal_devices: bool
    writable: list[str]
    landlock_abi: int
    filters: tuple[bytes, ...]
    seccomp_call: int
    observer: tuple[bytes, dict[int, str]] | None
    cgroups: list[int]
    rlimits: list[tuple[int, int, int]]
    scratch: list[str]
    scratch_limit: int


def build_request(
    profile: Profile,
    job: Job,
    *,
    streams: Sequence[int],
    terminal: bool,
    cgroups: Sequence[int],
    landlock_abi: int,
) -> Request:
    env = {"HOME": HOME, "TMPDIR": "/tmp", "USER": USER, "PWD": profile.workspace, **profile.env}
    scratch = private_scratch(profile)
    home_files = profile.home_files if HOME in scratch else {}
    bound = (*profile.protected, *profile.write_files)
    return Request(
        argv=[os.fsencode(word) for word in job.argv],
        env={os.fsencode(name): os.fsencode(value) for name, value in env.items()},
        streams=list(streams),
        terminal=terminal,
        home_files={os.path.join(HOME, name): text for name, text in home_files.items()},
        guards=[
            *((entry.path, entry.inode) for entry in bound),
            *((entry.path, None) for entry in profile.hidden),
        ],
        seal_devices=os.getuid() == 0,
        writable=[*scratch, *profile.write, *(entry.path for entry in profile.write_files)],
        landlock_abi=landlock_abi,
        filters=seccomp.confining_filters(),
        seccomp_call=seccomp.seccomp_call_number(),
        observer=seccomp.observing_filter() if job.observe else None,
        cgroups=list(cgroups),
        rlimits=_rlimits(profile.limits, cap_processes=not cgroups, observed=job.observe),
        scratch=scratch,
        scratch_limit=profile.limits.scratch,
    )


def _rlimits(limits: Limits, *, cap_processes: bool, observed: bool) -> list[tuple[int, int, int]]:
    """No limit on address space: Node and the JVM reserve far more of it than they use."""
    chosen = [
        # 1, unlike 0, also stops a dump from being piped to a handler on the host.
        (resource.RLIMIT_CORE, 1, 1),
        (resource.RLIMIT_FSIZE, limits.file_size, limits.file_size),
    ]
    if limits.cpu_seconds is not None:
        seconds = math.ceil(limits.cpu_seconds)
        chosen.append((resource.RLIMIT_CPU, seconds, seconds + 1))
    # Before Linux 5.14 this limit counts the user's processes outside the sandbox too.
    if cap_processes and [*map(int, re.findall(r"\d+", os.uname().release)[:2])] >= [5, 14]:
        # Our own threads, and one more, so that passing the limit can be seen and named.
        tasks = limits.processes + (2 if observed else 1) + 1
        chosen.append((resource.RLIMIT_NPROC, tasks, tasks))
    return chosen
