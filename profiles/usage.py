"""Measures what a process tree uses, where the kernel does not cap it."""

import contextlib
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from fumehood.profiles.job import Limit
from fumehood.profiles.profile import Limits

if TYPE_CHECKING:
    from psutil import Process


class Measurement(NamedTuple):
    """One measurement of a whole tree."""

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
    pid: int, memory_limit: int, is_timed: Callable[[int], bool] = lambda _: True
) -> Measurement:
    import psutil

    try:
        first = psutil.Process(pid)
        return measure([first], first.children(recursive=True), memory_limit, is_timed)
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
            times, counts = process.cpu_times(), is_timed(process.pid)
            cpu_seconds += (times.children_user + times.children_system) * counts
            if index >= len(ours):
                cpu_seconds += (times.user + times.system) * counts
                memory += process.memory_info().rss
                tasks += process.num_threads()
    # Resident sizes count shared pages once a process, and Linux's dearer measure does not. It is
    # taken twice, since a process that exits half way has its share counted again in the others.
    for _ in range(2):
        if sys.platform == "linux" and memory > memory_limit:
            memory = sum(map(_own_share_of_memory, tools))
    return Measurement(cpu_seconds, memory, tasks)


def _own_share_of_memory(process: "Process") -> int:
    import psutil

    with contextlib.suppress(psutil.NoSuchProcess):
        try:
            return int(process.memory_full_info().pss)
        except psutil.AccessDenied:
            return int(process.memory_info().rss)
    return 0
