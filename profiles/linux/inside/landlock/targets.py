"""Lets a call that names a process go on only if that process is the sandbox's own.

Without a PID namespace, a tool could signal the user's programs, or change their limits and
priority. These calls take plain numbers, which no other thread can change while they wait.
"""

import contextlib
import errno
import os

from fumehood.profiles.linux.inside import processes
from fumehood.profiles.linux.inside.notices import Notice, failure

# Their first argument is a process, or 0 for the caller.
BY_NUMBER = (
    *("kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "prlimit64"),
    *("sched_setaffinity", "sched_setattr", "sched_setparam", "sched_setscheduler"),
)
# Their first argument says what the second is. These values mean a process, and a group.
BY_KIND = {"setpriority": (0, 1), "ioprio_set": (1, 2)}
# These always go on. They are held so that `processes.kill_all` can keep the groups as they are.
REGROUPING = ("setsid", "setpgid")
# `fcntl` is held for F_SETOWN, which names the process that gets a file's signals.
CALLS = (*BY_NUMBER, *BY_KIND, *REGROUPING, "fcntl")


def answer(notice: Notice) -> None:
    target = _target(notice)
    if target < 0 and not _is_our_group(-target):
        raise failure(errno.ESRCH)
    if target > 0 and not processes.is_descendant(target):
        raise failure(errno.EPERM)
    notice.proceed()


def _target(notice: Notice) -> int:
    """A process, a group's negative number, or 0 for the caller or its group."""
    if notice.name in BY_KIND:
        kind, number = notice.number(0), notice.number(1)
        if kind not in BY_KIND[notice.name] or number < 0:
            raise failure(errno.EPERM)
        return number if kind == BY_KIND[notice.name][0] else -number
    if notice.name in REGROUPING:
        return 0
    return notice.number(2 if notice.name == "fcntl" else 0)


def _is_our_group(group: int) -> bool:
    """Each tool leads a session of its own, so no group has members both inside and outside."""
    for pid in processes.others() if group not in (1, os.getpgrp()) else ():
        with contextlib.suppress(ProcessLookupError):
            if os.getpgid(pid) == group:
                return True
    return False
