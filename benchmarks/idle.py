"""What idle persistent sandboxes cost under `agent`, each with a sleeping job.

usage: python benchmarks/idle.py [--sandboxes N] [--descriptors N] [--backend NAME]

Each sandbox has its own supervisor and workspace, and all supervisors are in this process. The
figures cover this process and all of its descendants, except the jobs.
"""

import argparse
import contextlib
import os
import resource
import tempfile
import time
from pathlib import Path

import psutil
from speed import filled, timed

from fumehood import Supervisor
from fumehood.profiles.linux.inside.processes import cpu_seconds

SETTLING_SECONDS, MEASURED_SECONDS = 3, 10
JOB = ("run_terminal", {"cmd": "sleep 3600 &"})


def helpers() -> list[psutil.Process]:
    return [each for each in psutil.Process().children(recursive=True) if each.name() != "sleep"]


def activity(processes: list[psutil.Process]) -> tuple[float, int]:
    """Their seconds of CPU time, and how often they have gone to sleep."""
    seconds = sum(cpu_seconds(each.pid) for each in processes)
    if processes == [psutil.Process()]:  # /proc counts the first thread alone.
        return seconds, resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    return seconds, sum(each.num_ctx_switches().voluntary for each in processes)


def memory(processes: list[psutil.Process]) -> int:
    """Their share of the pages that they map. Only root can read that of a first process."""
    if os.getuid() == 0:
        return sum(each.memory_full_info().pss for each in processes)
    return sum(each.memory_info().rss - each.memory_info().shared for each in processes)


def held_here() -> dict[str, float]:
    links = [os.path.realpath(each) for each in Path("/proc/self/fd").iterdir()]
    return {
        "MiB in the supervisor": psutil.Process().memory_info().rss / 2**20,
        "MiB in its other processes": memory(helpers()) / 2**20,
        "threads": psutil.Process().num_threads(),
        "descriptors": len(links),
        "inotify instances": sum(link.endswith("inotify") for link in links),
    }


def measure(root: Path, backend: str, count: int) -> None:
    with contextlib.ExitStack() as opened:

        def add(number: int) -> None:
            folder = filled(root / str(number), 100, str)
            hood = Supervisor(folder, "agent", audit=root / "log.db", backend=backend)
            opened.enter_context(hood)
            timed(lambda: hood.call(*JOB))

        add(0)  # The first one pays for the imports.
        with_one = held_here()
        for number in range(1, count):
            add(number)
        time.sleep(SETTLING_SECONDS)
        groups = {"the supervisor": [psutil.Process()], "its other processes": helpers()}
        before = [activity(group) for group in groups.values()]
        time.sleep(MEASURED_SECONDS)
        after = [activity(group) for group in groups.values()]
        jobs = len(psutil.Process().children(recursive=True)) - len(helpers())
        print(f"{backend}: {count} idle sandboxes, in which {jobs} jobs sleep")
        for name, old, new in zip(groups, before, after, strict=True):
            share, wakeups = ((b - a) / MEASURED_SECONDS for a, b in zip(old, new, strict=True))
            print(f"  {name:<34}{share:>9.2%} of a core{wakeups:>7.0f} wake-ups a second")
        for name, total in held_here().items():
            each = (total - with_one[name]) / (count - 1)
            print(f"  {name:<34}{total:>9.0f} in all{each:>10.2f} for each further one")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sandboxes", type=int, default=30)
    parser.add_argument("--descriptors", type=int, help="the limit on open files")
    parser.add_argument("--backend", choices=["bubblewrap", "landlock"], help="by default, both")
    options = parser.parse_args()
    if options.descriptors:
        resource.setrlimit(resource.RLIMIT_NOFILE, (options.descriptors, options.descriptors))
    for backend in [options.backend] if options.backend else ["bubblewrap", "landlock"]:
        with tempfile.TemporaryDirectory(prefix="fumehood-") as scratch:
            os.environ["XDG_STATE_HOME"] = os.path.join(scratch, "state")  # For the agent's cache.
            measure(Path(scratch), backend, options.sandboxes)
