"""The per-process limits that every POSIX backend sets, and the signs that one was reached."""

import errno
import math
import os
import resource
import signal

from fumehood.profiles.job import Limit
from fumehood.profiles.profile import Limits

# (resource, soft, hard)
Rlimit = tuple[int, int, int]


def file_and_cpu_rlimits(limits: Limits) -> list[Rlimit]:
    """Address space is not limited: Node and the JVM reserve too much, and macOS refuses."""
    chosen = [(resource.RLIMIT_FSIZE, limits.file_size, limits.file_size)]
    if limits.cpu_seconds is not None:
        seconds = math.ceil(limits.cpu_seconds)
        chosen.append((resource.RLIMIT_CPU, seconds, seconds + 1))
    return chosen


def rlimit_behind(code: int, cpu_seconds: float, last_words: bytes, limits: Limits) -> Limit | None:
    """The limit that failed a tool before the watchdog saw it. A signal's `code` is negative."""
    signalled = -code if code < 0 else code - 128  # As a shell passes it on.
    if signalled == signal.SIGXFSZ or os.strerror(errno.EFBIG).encode() in last_words:
        return "disk"
    if signalled == signal.SIGXCPU or cpu_seconds > (limits.cpu_seconds or math.inf):
        return "cpu"
    return None
