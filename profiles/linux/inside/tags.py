"""Tells which call started a process in a lasting sandbox.

Linux no longer enforces the limit on file locks, but a process still inherits it, through `setsid`
and a double fork too. So that limit serves as a tag. Each call's is lower than the one before,
because a process can lower its limit and never raise it.
"""

import _signal as signal  # type: ignore[import-not-found]
import os
import resource
import time

LIMIT = 10  # RLIMIT_LOCKS
_INHERITED = resource.getrlimit(LIMIT)[1]
_HIGHEST = 1 << 40 if _INHERITED == resource.RLIM_INFINITY else _INHERITED
_KILLING_SECONDS = 2


def tag_of_call(number: int) -> int:
    return max(0, _HIGHEST - number)


def processes() -> list[int]:
    """All but ourselves."""
    return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]


def has_tag(pid: int, tags: range) -> bool:
    try:
        return resource.prlimit(pid, LIMIT)[1] in tags
    except (ProcessLookupError, PermissionError):
        return False


def parents(pids: list[int]) -> dict[int, int]:
    """Of those that have not ended."""
    found = {pid: read(pid, "stat").rpartition(b") ")[2].split()[:2] for pid in pids}
    return {pid: int(facts[1]) for pid, facts in found.items() if facts and facts[0] not in b"ZX"}


def is_busy(pid: int) -> bool:
    return read(pid, "stat").rpartition(b") ")[2][:1] in (b"R", b"D")


def read(pid: int, name: str) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb", 0) as file:
            return file.read(4096) or b""
    except (FileNotFoundError, ProcessLookupError):
        return b""


def kill(tags: list[range], spared: int) -> None:
    """Returns when they are gone. Raises TimeoutError if they multiply faster."""
    deadline = time.monotonic() + _KILLING_SECONDS
    while True:
        pids = [pid for pid in processes() if pid != spared and any(has_tag(pid, t) for t in tags)]
        running = parents(pids)
        for pid in pids:
            try:
                os.kill(pid, signal.SIGKILL)
            except ProcessLookupError:
                continue
        if not running:
            return
        if time.monotonic() > deadline:
            raise TimeoutError("a call's processes could not be ended one by one")
        time.sleep(0.002)
