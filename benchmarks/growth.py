"""How time and memory grow under `agent`, with ten times the files and ten times the history.

usage: python benchmarks/growth.py [--files N] [--calls N]

Each size runs in a new process. A ratio of 10 is growth in proportion. The CPU time is that of the
supervisor alone.
"""

import argparse
import multiprocessing
import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import psutil
from speed import QUIET, Work, filled, timed

from fumehood import Supervisor

# By title: one figure, or the wall time and the CPU time.
Rows = dict[str, tuple[float, ...]]


def cost(work: Work, rounds: int = 1) -> tuple[float, ...]:
    samples = []
    for _ in range(rounds):
        before = time.process_time()
        samples.append((timed(work) * 1e3, (time.process_time() - before) * 1e3))
    return tuple(map(median, zip(*samples, strict=True)))


def line(hood: Supervisor, text: str) -> Work:
    return lambda: hood.call("run_terminal", {"cmd": text, "timeout": 600})


def memory() -> float:
    return psutil.Process().memory_info().rss / 2**20


def with_files(root: Path, count: int) -> Rows:
    folder, rows, at_first = filled(root / "workspace", count, str), {}, memory()
    subprocess.run(["git", "init", "-q", folder], **QUIET)
    with Supervisor(folder, "agent", audit=root / "log.db") as hood:
        rows["the first call"] = cost(line(hood, "true"))
        rows["MiB added by it"] = (memory() - at_first,)
    with Supervisor(folder, "agent", audit=root / "log.db") as hood:
        rows["a later supervisor's first call"] = cost(line(hood, "true"))
        rows["a line that changes nothing"] = cost(line(hood, "true"), 9)
        rows["one that writes a file"] = cost(line(hood, "echo >> d0/f0.txt"), 9)
        rows["one that makes a folder"] = cost(line(hood, "mktemp -d -p ."), 5)
        rows["one with a temporary file"] = cost(line(hood, "touch a; rm a"), 3)
        rows["rm -rf of everything"] = cost(line(hood, "rm -rf ./*"))
        rows["its undo"] = cost(hood.undo)
    return rows


def with_history(root: Path, count: int) -> Rows:
    folder, rows = filled(root / "workspace", 100, str), {}
    with Supervisor(folder, "agent", audit=root / "log.db") as hood:
        start, write = hood.snapshot(), line(hood, "echo $RANDOM >> d0/f$((RANDOM % 100)).txt")
        rows["all of the calls"] = cost(lambda: [timed(write) for _ in range(count)])
        rows["MiB after them"] = (memory(),)
        rows["one more call"] = cost(write, 9)
        rows["a snapshot"] = cost(hood.snapshot, 3)
        rows["the diff of all"] = cost(hood.diff, 3)
        rows["an undo of one call"] = cost(hood.undo, 3)
        rows["a restore of all"] = cost(lambda: hood.restore(start))
        rows["MiB at the end"] = (memory(),)
    return rows


def in_scratch(measure: Callable[[Path, int], Rows], count: int) -> Rows:
    with tempfile.TemporaryDirectory(prefix="fumehood-") as scratch:
        os.environ["XDG_STATE_HOME"] = os.path.join(scratch, "state")  # For the agent's cache.
        return measure(Path(scratch), count)


def table(what: str, measure: Callable[[Path, int], Rows], count: int) -> None:
    sizes = count // 10, count
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        small, large = pool.map(in_scratch, [measure] * 2, sizes)
    heading = f"{sizes[0]:>9,}{sizes[1]:>9,}{'ratio':>7}"
    print(f"{f'{what}: wall ms, then CPU ms':<36}{heading * 2}")
    for title in small:
        pairs = zip(small[title], large[title], strict=True)
        print(f"{title:<36}" + "".join(f"{a:>9.1f}{b:>9.1f}{b / a:>7.1f}" for a, b in pairs))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=30_000, help="the larger size; 0 skips it")
    parser.add_argument("--calls", type=int, default=1000, help="the same for the history")
    options = parser.parse_args()
    if options.files:
        table("files", with_files, options.files)
    if options.calls:
        table("calls", with_history, options.calls)
