"""How fast a batch runs, and whether its memory grows.

usage: python benchmarks/batch.py [--ray] [--memory]

Needs `pip install --no-deps human-eval`. Ray probes outside addresses, so run `--ray` under
`bwrap --dev-bind / / --unshare-net`.
"""

import argparse
import gzip
import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import psutil

from fumehood import run_batch

WORKERS, ROUNDS = len(os.sched_getaffinity(0)), 5


def human_eval() -> list[dict]:
    package = Path(importlib.util.find_spec("human_eval").submodule_search_locations[0])
    with gzip.open(next(package.rglob("HumanEval.jsonl.gz")), "rt") as file:
        rows = [*map(json.loads, file)]
    text = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})"
    argv = [sys.executable, "main.py"]
    return [
        {"id": r["task_id"], "argv": argv, "files": {"main.py": text.format(**r)}} for r in rows
    ]


def trivial(count: int) -> Iterator[dict]:
    return ({"id": number, "argv": ["/bin/true"]} for number in range(count))


def run_plainly(jobs: list[dict]) -> None:
    """Runs jobs with no sandbox. Give it only the reference solutions, which are harmless."""

    def run(job: dict) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.py").write_text(job["files"]["main.py"])
            subprocess.run(job["argv"], cwd=folder, capture_output=True, check=True)

    with ThreadPoolExecutor(WORKERS) as pool:
        list(pool.map(run, jobs))


def confined(jobs: Iterable[dict], **options: str) -> Iterator[None]:
    for result in run_batch(jobs, **options):
        if result.status != "executed":
            raise RuntimeError(result)
        yield


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def steady(jobs: Iterable[dict], **options: str) -> tuple[float, float]:
    """Jobs a second after the first hundred, and jobs for each second of this process's CPU."""
    marks = [(time.perf_counter(), time.process_time()) for _ in confined(jobs, **options)][100:]
    wall, cpu = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return len(marks) / wall, len(marks) / cpu


def speed() -> None:
    jobs = human_eval()
    bubblewrap = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc"]
    wrapped = [job | {"argv": bubblewrap + job["argv"]} for job in jobs]
    works = {
        "unconfined": lambda: run_plainly(jobs),
        "bare bubblewrap": lambda: run_plainly(wrapped),
        "fumehood": lambda: [*confined(jobs)],
    }
    rounds = [[*map(seconds, works.values())] for _ in range(ROUNDS)]
    times = [*map(median, zip(*rounds, strict=True))]
    print(f"HumanEval, {len(jobs)} jobs, {WORKERS} workers")
    for name, each in zip(works, times, strict=True):
        print(f"  {name:<24}{each:.2f} s, ratio {each / times[0]:.2f}")
    print(f"/bin/true: {steady(trivial(2000))[0]:.0f} jobs a second")


def on_ray() -> None:
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    import ray

    ray.init("local", include_dashboard=False, logging_level="ERROR")
    jobs = [job | {"id": number} for number, job in enumerate(human_eval() * 4)]
    rounds = [(steady(jobs)[0], *steady(jobs, ray="auto")) for _ in range(3)]
    here, there, ceiling = map(median, zip(*rounds, strict=True))
    print(f"HumanEval once started: {there:.0f} jobs a second on Ray; {here:.0f} without")
    print(f"  ratio {there / here:.2f}")
    print(f"The driver's ceiling: {ceiling:.0f} jobs for each second of its CPU")


def memory() -> None:
    for number, _ in enumerate(confined(trivial(100_000)), 1):
        if number in (10_000, 100_000):
            print(f"After {number:,} jobs: {psutil.Process().memory_info().rss / 2**20:.1f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ray", dest="part", action="store_const", const=on_ray, default=speed)
    parser.add_argument("--memory", dest="part", action="store_const", const=memory)
    with tempfile.TemporaryDirectory(prefix="fumehood-") as state:
        os.environ["XDG_STATE_HOME"] = state  # For the log.
        parser.parse_args().part()
