"""A confined process that answers job after job. It runs only our own code, which keeps no state.

A request is its length and its bytes, on stdin. One that is still unread has not run. On stdout the
worker gives an `ANSWER`, followed by the texts whose sizes that holds.
"""

import _signal as signal  # type: ignore[import-not-found]
import io
import os
import resource
import select
import struct
import sys

from fumehood.profiles.linux.inside import mounts

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import Setup

LENGTH_SIZE = 8
# The status, whether it can go on, CPU seconds and peak memory. Then the sizes of a path that lost
# its guard, stdout, stderr and the reply.
ANSWER = struct.Struct("B?dQ4Q")
# The supervisor keeps time, and names the limit. This is for when Ctrl-Z has stopped it.
_LATE_SECONDS = 1
_LONGEST_TIMER = 1e8
# Or a job would be charged for what an earlier one needed.
_LARGEST_MEMORY = 48 << 20


def serve(setup: "Setup", answer: "Callable[[bytes], tuple[int, bytes]]") -> "NoReturn":
    os.environb.update(setup["env"])
    requests, answers = (open(os.dup(n), mode) for n, mode in enumerate(("rb", "wb")))  # noqa: SIM115
    nothing = os.open(os.devnull, os.O_RDWR)
    for number in (0, 1):  # A program that a job starts gets neither.
        os.dup2(nothing, number)
    guards = mounts.identities(setup)
    mounts.confirm(setup)
    held = _first_free_descriptor()
    before, seconds = _used()[0], min(setup["seconds"] + _LATE_SECONDS, _LONGEST_TIMER)
    waiting = select.poll()
    waiting.register(requests, select.POLLIN)
    while True:
        sys.stdout, sys.stderr = stdout, stderr = io.StringIO(), io.StringIO()
        if not (waiting.poll() and mounts.identities(setup) == guards):
            break
        size = int.from_bytes(requests.read(LENGTH_SIZE))
        if not size or len(request := requests.read(size)) < size:
            break
        signal.setitimer(signal.ITIMER_REAL, seconds)
        status, reply = answer(request)
        signal.setitimer(signal.ITIMER_REAL, 0)
        cpu_seconds, memory = _used()
        lost = os.fsencode("".join(mounts.unguarded(setup, guards)[:1])) if guards else b""
        is_clean = _is_alone() and _first_free_descriptor() == held
        can_go_on = is_clean and memory < _LARGEST_MEMORY and not lost
        texts = (lost, _printed(stdout), _printed(stderr), reply)
        facts = ANSWER.pack(status, can_go_on, cpu_seconds - before, memory, *map(len, texts))
        answers.writelines((facts, *texts))
        answers.flush()
        before = cpu_seconds
    os._exit(0)


def _printed(stream: io.StringIO) -> bytes:
    return stream.getvalue().encode(errors="backslashreplace")


def _used() -> tuple[float, int]:
    """CPU seconds and peak memory."""
    own, others = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    seconds = own.ru_utime + own.ru_stime + others.ru_utime + others.ru_stime
    return seconds, max(own.ru_maxrss, others.ru_maxrss) << 10


def _first_free_descriptor() -> int:
    os.close(number := os.dup(0))
    return number


def _is_alone() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return True
    return False
