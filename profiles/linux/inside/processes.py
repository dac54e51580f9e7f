"""Finds and ends the processes in a sandbox, and tells which call started each.

Linux no longer enforces the limit on file locks, but a process still inherits it, through `setsid`
and a double fork too. So that limit serves as a tag. Each call's tag is lower than the one before,
because a process can lower its limit and never raise it.

The caller is the sandbox's first process: process 1 of a PID namespace, or else a subreaper.
"""

import _signal as signal  # type: ignore[import-not-found]
import contextlib
import errno
import os
import resource
import stat
import time

TAG_LIMIT = 10  # RLIMIT_LOCKS
_KILLING_SECONDS, _PAUSE_SECONDS = 2, 0.0005
_LARGEST_MAPS = 1 << 20
_MAX_JOBS_NAMED = _SETTLING_MS = 20


class CpuClocks:
    """Shows cheaply that a process's descendants are all asleep.

    A process cannot fork, write or take memory without running, and its clock counts nanoseconds.
    """

    def __init__(self) -> None:
        # By process. 0 stands for a clock that has not been read, or cannot be.
        self._seconds: dict[int, float] = {}

    def have_moved(self) -> bool:
        """Whether any may have run since `update`."""
        known = self._seconds
        for pid, seconds in known.items():
            if not seconds or seconds != cpu_seconds(pid):
                return True
        return not known

    def update(self, ancestor: int) -> None:
        # The clocks are read first, so that a child which the list misses moves its parent's.
        now = {pid: cpu_seconds(pid) for pid in self._seconds}
        try:
            self._seconds = {pid: now.get(pid, 0) for pid in descendants(ancestor)}
        except OSError:
            self.forget()

    def forget(self) -> None:
        """Call it when the ancestor itself forks."""
        self._seconds = {}


def take_tag(tag: int) -> None:
    inherited = resource.getrlimit(TAG_LIMIT)[1]
    tag = tag if inherited == resource.RLIM_INFINITY else min(tag, inherited)
    resource.setrlimit(TAG_LIMIT, (tag, tag))


def note_tool(pid: int, tag: int) -> None:
    """There is nothing to note, since each process carries its tag."""


def retag(pid: int, tag: int) -> None:
    resource.prlimit(pid, TAG_LIMIT, (tag, tag))


def has_orphans() -> bool:
    """An orphan becomes the first process's child."""
    return False


def cpu_seconds(pid: int) -> float:
    try:
        return time.clock_gettime(~pid << 3 | 2)  # What clock_getcpuclockid gives.
    except OSError:
        return 0


def memory(pid: int) -> int:
    sizes = read(pid, "statm").split()
    return int(sizes[1]) * resource.getpagesize() if sizes else 0


def has_tag(pid: int, tags: range) -> bool:
    try:
        return resource.prlimit(pid, TAG_LIMIT)[1] in tags
    except (ProcessLookupError, PermissionError):
        return False


def others() -> list[int]:
    """Every process of the sandbox but the first."""
    if os.getpid() == 1:
        return [int(name) for name in os.listdir("/proc") if name.isdigit() and name != "1"]
    return descendants(os.getpid())


def descendants(ancestor: int) -> list[int]:
    """Empty on a kernel without CONFIG_PROC_CHILDREN."""
    found = _children(ancestor)
    for pid in found:
        found += _children(pid)
    return found


def is_descendant(pid: int) -> bool:
    """It takes a thread's number too. Raises ProcessLookupError."""
    parent = _state_and_parent(pid)[1:]
    if not parent:
        raise ProcessLookupError(errno.ESRCH, "no such process")
    while parent and int(parent[0]) not in (0, os.getpid()):
        # A parent that has just ended has left its children to another, so we look again.
        parent = _state_and_parent(int(parent[0]))[1:] or _state_and_parent(pid)[1:]
    return parent == [b"%d" % os.getpid()]


def _children(pid: int) -> list[int]:
    try:
        threads = os.listdir(f"/proc/{pid}/task")
    except (FileNotFoundError, ProcessLookupError):
        return []
    lists = (read(pid, f"task/{each}/children", -1) for each in threads)
    return [int(child) for each in lists for child in each.split()]


def read(pid: int, name: str, largest: int = 4096) -> bytes:
    try:
        with open(f"/proc/{pid}/{name}", "rb") as file:
            return file.read(largest)
    except (FileNotFoundError, ProcessLookupError):
        return b""


def signal_all() -> None:
    """Without a PID namespace this may miss a process that is forking. `kill_all` does not."""
    if os.getpid() == 1:  # Anywhere else, -1 would mean every process of the user's.
        targets = [-1]
    else:
        # No fork escapes a signal to its group, and no process changes its group while we leave
        # the notices unanswered. A child keeps its group's number in use until we reap it.
        groups = {os.getpgid(pid) for pid in _children(os.getpid())} - {os.getpgrp()}
        targets = [*(-group for group in groups), *others()]
    for target in targets:
        with contextlib.suppress(ProcessLookupError):
            os.kill(target, signal.SIGKILL)


def kill_all() -> "list[resource.struct_rusage]":
    """Returns, once they are gone, what each had used."""
    used = []
    with contextlib.suppress(ChildProcessError):
        while True:
            signal_all()
            while True:
                pid, _, usage = os.wait4(-1, os.WNOHANG)
                if not pid:
                    break
                used.append(usage)
            time.sleep(_PAUSE_SECONDS)
    return used


def kill_tagged(tags: list[range], exempt: int) -> None:
    """Returns when they are gone. Raises TimeoutError if they multiply faster than they die."""
    deadline = time.monotonic() + _KILLING_SECONDS
    while True:
        pids = [pid for pid in others() if pid != exempt and any(has_tag(pid, t) for t in tags)]
        left = running(pids)
        for pid in pids:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        if not left:
            return
        if time.monotonic() > deadline:
            raise TimeoutError("a call's processes could not be ended one by one")
        time.sleep(_PAUSE_SECONDS)


def background_jobs(tag: int, tool: int, argv: list[bytes]) -> dict[int, bytes]:
    """The commands of the jobs that a call has left, by process.

    A job is the first process of a tree, or one that a fork of the call's shell has started.
    """
    shell = b"\0".join(argv)[:1024]
    for _ in range(_SETTLING_MS):
        left = running([p for p in others() if p != tool and has_tag(p, range(tag, tag + 1))])
        commands = {pid: read(pid, "cmdline") for pid in left}
        forks = {pid for pid in left if commands[pid].startswith(shell) or not commands[pid]}
        if not any(map(_is_busy, forks)):  # A busy fork may be about to execute its command.
            break
        time.sleep(0.001)
    jobs = [pid for pid, parent in left.items() if parent not in left or parent in forks]
    return {pid: commands[pid] for pid in jobs[:_MAX_JOBS_NAMED]}


def open_for_writing(folder: str) -> set[int]:
    """The inodes of the files beneath `folder` that some process has open or mapped to write."""
    prefix, inodes = os.fsencode(folder) + b"/", set()
    for pid in others():
        with contextlib.suppress(OSError):
            for link in os.scandir(b"/proc/%d/fd" % pid):
                with contextlib.suppress(OSError):
                    # The link's own mode shows how the file was opened.
                    is_writable = link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR
                    if is_writable and os.readlink(link).startswith(prefix):
                        inodes.add(link.stat().st_ino)
        with contextlib.suppress(OSError):
            maps = read(pid, "maps", _LARGEST_MAPS)
            for line in maps.split(b"\n") if prefix in maps else ():
                fields = line.split(maxsplit=5)  # Range, mode, offset, device, inode and path.
                if len(fields) == 6 and fields[1].endswith(b"s") and fields[5].startswith(prefix):
                    inodes.add(int(fields[4]))
    return inodes


def running(pids: list[int]) -> dict[int, int]:
    """The parent of each of these processes that has not ended."""
    found = {pid: _state_and_parent(pid) for pid in pids}
    return {pid: int(facts[1]) for pid, facts in found.items() if facts and facts[0] not in b"ZX"}


def _is_busy(pid: int) -> bool:
    return _state_and_parent(pid)[:1] in ([b"R"], [b"D"])


def _state_and_parent(pid: int) -> list[bytes]:
    return read(pid, "stat").rpartition(b") ")[2].split()[:2]
