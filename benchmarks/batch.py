"""How fast a batch runs, how many jobs its driver can feed to Ray, and whether its memory grows.

usage: python benchmarks/batch.py [--only speed|ray|memory] [--human-eval] [--rounds N]

By default it measures speed, and then Ray if that is installed. `--human-eval` takes HumanEval's
reference solutions as the jobs, and needs `pip install --no-deps human-eval`.
"""

import argparse
import gzip
import importlib.util
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from statistics import median

import psutil

from fumehood import run_batch

WORKERS = len(os.sched_getaffinity(0))
# Ray gets a network with loopback alone. The PID namespace ends whatever it leaves running.
OFFLINE = """unshare --map-current-user --pid --mount-proc --kill-child
    bwrap --dev-bind / / --unshare-net"""
PROGRAM = """
def is_prime(number):
    return number > 1 and all(number % each for each in range(2, int(number**0.5) + 1))

primes = [number for number in range({limit}) if is_prime(number)]
assert primes[:4] == [2, 3, 5, 7] and primes == sorted(set(primes))
"""
# Takes a command and its folder, and gives the exit code.
Starter = Callable[[list[str], str], int]


def python_job(id: object, text: str) -> dict:
    return {"id": id, "argv": [sys.executable, "main.py"], "files": {"main.py": text}}


def short_programs() -> list[dict]:
    """As many as HumanEval has. As there, about one in eight imports `typing`."""
    texts = ("import typing" * (n % 8 == 0) + PROGRAM.format(limit=100 + n) for n in range(164))
    return [python_job(number, text) for number, text in enumerate(texts)]


def human_eval() -> list[dict]:
    package = Path(importlib.util.find_spec("human_eval").submodule_search_locations[0])
    with gzip.open(next(package.rglob("HumanEval.jsonl.gz")), "rt") as file:
        rows = [*map(json.loads, file)]
    text = "{prompt}{canonical_solution}\n{test}\ncheck({entry_point})"
    return [python_job(row["task_id"], text.format(**row)) for row in rows]


def trivial(count: int) -> Iterator[dict]:
    return ({"id": number, "argv": ["/bin/true"]} for number in range(count))


def after(*words: str) -> Starter:
    def start(argv: list[str], folder: str) -> int:
        quiet = {"stdin": subprocess.DEVNULL, "capture_output": True, "check": False}
        return subprocess.run([*words, *argv], cwd=folder, **quiet).returncode

    return start


def peers() -> dict[str, Starter | None]:
    """Each peer's way to run a job, or None where it is not installed."""
    system = ("/usr", "/bin", "/lib", "/lib64", "/etc", sys.prefix, sys.base_prefix)
    readable = [*filter(os.path.exists, system)]

    def sandlock(argv: list[str], folder: str) -> int:
        from sandlock import Sandbox

        return Sandbox(fs_readable=readable, fs_writable=[folder], cwd=folder).run(argv).exit_code

    def nono(argv: list[str], folder: str) -> int:
        import nono_py

        rights = nono_py.CapabilitySet()
        for path in readable:
            rights.allow_path(path, nono_py.AccessMode.READ)
        rights.allow_path(folder, nono_py.AccessMode.READ_WRITE)
        rights.block_network()
        return nono_py.sandboxed_exec(rights, argv, cwd=folder).exit_code

    return {
        "sandlock": importlib.util.find_spec("sandlock") and sandlock,
        "nono-py": importlib.util.find_spec("nono_py") and nono,
        "sandbox-runtime": shutil.which("srt") and after("srt"),
    }


def run_plainly(jobs: list[dict], start: Starter) -> None:
    """Runs jobs without fumehood. Give it only programs that are harmless."""

    def run(job: dict) -> None:
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "main.py").write_text(job["files"]["main.py"])
            if code := start(job["argv"], folder):
                raise RuntimeError(f"job {job['id']} exited with {code}")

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
    """Jobs a second, and jobs for each second of this process's CPU.

    The first fifth is left out for the start, and the last because the driver reads ahead.
    """
    marks = [(time.perf_counter(), time.process_time()) for _ in confined(jobs, **options)]
    fifth = len(marks) // 5
    wall, cpu = (last - first for first, last in zip(marks[fifth], marks[4 * fifth], strict=True))
    return 3 * fifth / wall, 3 * fifth / cpu


def speed(jobs: list[dict], rounds: int) -> None:
    bubblewrap = after("bwrap", "--unshare-all", "--ro-bind", "/", "/", "--proc", "/proc")
    starters = {"unconfined": after(), "bare bubblewrap": bubblewrap, **peers()}
    works = {name: partial(run_plainly, jobs, each) for name, each in starters.items() if each}
    works["fumehood"] = lambda: [*confined(jobs)]
    works["fumehood, on Landlock"] = lambda: [*confined(jobs, backend="landlock")]
    times: dict[str, list[float]] = {name: [] for name in works}
    for number in range(rounds):
        for name, work in works.items():
            if not (number and name == "sandbox-runtime"):  # One round of it takes a minute.
                times[name].append(seconds(work))
    print(f"A batch of {len(jobs)} short Python jobs, {WORKERS} at a time, with its start")
    for name in starters | works:
        if name in times:
            taken = median(times[name])
            print(f"  {name:<24}{taken:.2f} s, ratio {taken / median(times['unconfined']):.2f}")
        else:
            print(f"  {name:<24}not installed")
    print(f"/bin/true: {steady(trivial(1000))[0]:.0f} jobs a second")


def on_ray(jobs: list[dict]) -> None:
    if not importlib.util.find_spec("ray"):
        print("Ray is not installed")
    elif any(each.isup for name, each in psutil.net_if_stats().items() if name != "lo"):
        again = [sys.executable, *sys.argv, "--only", "ray"]
        subprocess.run([*OFFLINE.split(), *again], check=True)
    else:
        feed_ray([job | {"id": number} for number, job in enumerate(jobs * 8)])


def feed_ray(jobs: list[dict]) -> None:
    folder = os.environ["XDG_STATE_HOME"]  # Ray keeps a token in the home folder.
    os.environ.update(HOME=folder, RAY_TMPDIR=folder)
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0")
    import ray

    ray.init("local", include_dashboard=False, logging_level="ERROR")
    print(
        f"{'On Ray, once started':<26}{'jobs a second':>15}{'for a CPU second of the driver':>32}"
    )
    for title, each in (("/bin/true", trivial(4000)), ("short Python jobs", jobs)):
        rate, ceiling = steady(each, ray="auto")
        print(f"  {title:<24}{rate:>15.0f}{ceiling:>32.0f}")
    ray.shutdown()
    print(f"  {'the same without Ray':<24}{steady(jobs[:500])[0]:>15.0f}")


def memory() -> None:
    for number, _ in enumerate(confined(trivial(100_000)), 1):
        if number in (10_000, 100_000):
            print(f"After {number:,} jobs: {psutil.Process().memory_info().rss / 2**20:.1f} MiB")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=["speed", "ray", "memory"])
    parser.add_argument("--human-eval", action="store_true")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    programs = human_eval() if options.human_eval else short_programs()
    with tempfile.TemporaryDirectory(prefix="fumehood-") as state:
        os.environ["XDG_STATE_HOME"] = state  # For the log.
        if options.only in (None, "speed"):
            speed(programs, options.rounds)
        if options.only in (None, "ray"):
            on_ray(programs)
        if options.only == "memory":
            memory()
