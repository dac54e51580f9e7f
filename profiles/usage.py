"""Measures what a process tree uses, where the kernel does not cap it."""

import contextlib
import os
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fumehood.profiles.job import Limit
from fumehood.profiles.profile import Limits

if TYPE_CHECKING:
    from psutil import Process


class Measurement(NamedTuple):
    cpu_seconds: float = 0
    memory: int = 0
    tasks: int = 0


def exceeded(sample: Measurement, limits: Limits) -> Limit | None:
    if sample.tasks > limits.processes:
        return "processes"
    if sample.memory > limits.memory:
        return "memory"
    if limits.cpu_seconds is not None and sample.cpu_seconds > limits.cpu_seconds:
        return "cpu"
    return None


def measure_descendants(
    pid: int, descendants: Iterable[int], memory_limit: int, is_timed: Callable[[int], bool]
) -> Measurement:
    """If `descendants` has none, they are sought among all of the machine's processes."""
    import psutil

    tools = []
    for each in dict.fromkeys(descendants):  # One that changes parent may be listed twice.
        with contextlib.suppress(psutil.Error):
            tools.append(psutil.Process(each))
    try:
        first = psutil.Process(pid)
        return measure([first], tools or first.children(recursive=True), memory_limit, is_timed)
    except psutil.Error:
        return Measurement()


def measure(
    ours: "Sequence[Process]",
    tools: "Sequence[Process]",
    memory_limit: int,
    is_timed: Callable[[int], bool] = lambda _: True,
) -> Measurement:
    """What the tool's processes use. Our own count only for the children that they have reaped."""
    import psutil

    cpu_seconds, memory, tasks = 0.0, 0, 0
    for index, process in enumerate((*ours, *tools)):
        with contextlib.suppress(psutil.Error), process.oneshot():
            times, is_tool = process.cpu_times(), index >= len(ours)
            if is_timed(process.pid):
                cpu_seconds += times.children_user + times.children_system
                cpu_seconds += times.user + times.system if is_tool else 0
            if is_tool:
                memory += _resident(process)
                tasks += process.num_threads()
    shared = _shared_memory(tools) if sys.platform == "linux" else 0
    memory += shared
    # Resident sizes count a shared page in each process, and Linux's slower PSS does not. PSS is
    # taken twice, since a process that exits half way has its share counted again in the others.
    for _ in range(2):
        if sys.platform == "linux" and memory > memory_limit:
            shares = [_own_share_of_memory(each) for each in tools]
            mapped = sum(part for _, part in shares)
            memory = sum(whole for whole, _ in shares) + max(0, shared - mapped)
    return Measurement(cpu_seconds, memory, tasks)


def _shared_memory(tools: "Sequence[Process]") -> int:
    """Files that live in memory. They add to no resident size until they are mapped."""
    sizes: dict[object, int] = {}
    for process in tools:
        with contextlib.suppress(OSError):
            folder = f"/proc/{process.pid}/root/dev/shm"
            status = os.stat(folder)
            if not os.path.samestat(status, os.stat("/dev/shm")):
                disk = os.statvfs(folder)
                sizes[status.st_dev] = (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        with contextlib.suppress(OSError), os.scandir(f"/proc/{process.pid}/fd") as entries:
            for entry in entries:
                with contextlib.suppress(OSError):
                    if os.readlink(entry).startswith("/memfd:"):
                        status = entry.stat()
                        sizes[status.st_dev, status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


def _resident(process: "Process") -> int:
    """On Linux, without the pages of mapped files, which the kernel can drop and read again."""
    sizes = _sizes(process, "status") if sys.platform == "linux" else {}
    if "RssAnon" in sizes:
        return sizes["RssAnon"] + sizes["RssShmem"]
    return int(process.memory_info().rss)


def _own_share_of_memory(process: "Process") -> tuple[int, int]:
    """A process's proportional size without mapped files, and the shared memory in that."""
    import psutil

    sizes = _sizes(process, "smaps_rollup")
    if "Pss" in sizes:
        return sizes["Pss"] - sizes.get("Pss_File", 0), sizes.get("Pss_Shmem", 0)
    with contextlib.suppress(psutil.Error):
        return _resident(process), 0
    return 0, 0


def _sizes(process: "Process", name: str) -> dict[str, int]:
    """The sizes in one of a process's files in /proc, in bytes. Empty if it cannot be read."""
    try:
        with open(f"/proc/{process.pid}/{name}", encoding="latin-1") as file:
            found = re.findall(r"(?m)^(\w+):\s+(\d+) kB$", file.read())
    except OSError:
        return {}
    return {key: int(size) << 10 for key, size in found}
