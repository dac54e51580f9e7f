"""What a checked, confined and logged call costs, in units of bare bubblewrap.

usage: python benchmarks/speed.py [--calls N]

Each job alternates with its yardstick, so that a slow minute slows both.
"""

import argparse
import functools
import gc
import importlib.util
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import mean, median

import psutil

from fumehood import Supervisor, tool

Work = Callable[[], object]
CALC, ADD = ("calc", {"expression": "2+3*4"}), ("add", {"a": 1, "b": 2})
LINE, PYTHON = ("run_terminal", {"cmd": "true"}), ("run_python", {"code": "1 + 1"})
UNCONFINED = {
    "unconfined: /bin/true": ["/bin/true"],
    "unconfined: bash -c true": ["bash", "-c", "true"],
}
HELD_CALL = "import os, timeit; print(timeit.timeit(lambda: os.chmod('.', 0o755), number=1000))"
FORKER = """import ctypes, json, os
while os.read(0, 1):
    os.wait() if os.fork() else os.{ending}
    os.write(1, b".")
"""
QUIET = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "check": True}


@tool(risk_level="low")
def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def bubblewrap(workspace: Path | None = None) -> list[str]:
    words = ["bwrap", "--unshare-all", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]
    for path in filter(os.path.exists, ("/usr", "/bin", "/lib", "/lib64")):
        words += ["--symlink", os.readlink(path)] if os.path.islink(path) else ["--ro-bind", path]
        words.append(path)
    if workspace:
        words += ["--ro-bind", "/etc", "/etc", "--bind", str(workspace), str(workspace)]
        words += ["--chdir", str(workspace)]
    return words


def bare(*command: str, workspace: Path | None = None) -> Work:
    words = [*bubblewrap(workspace), *command]
    return lambda: subprocess.run(words, **QUIET)


def timed(work: Work, pause: float = 0) -> float:
    if pause:
        time.sleep(pause)
    start = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - start
    failed = getattr(result, "exit_code", 0)
    if failed or getattr(result, "status", "executed") not in ("executed", "allowed"):
        raise RuntimeError(result)
    return seconds


def compare(
    title: str,
    work: Work,
    yardstick: Work,
    *,
    rounds: int = 10,
    each: int = 1,
    pause: float = 0,
) -> None:
    for _ in range(4):
        work(), yardstick()
    ours, theirs = [], []
    for _ in range(rounds):
        theirs += [timed(yardstick) for _ in range(max(1, each // 5))]
        ours += [timed(work, pause) for _ in range(each)]
    cost = (mean if each >= 100 else median)(ours)
    ratio = cost / median(theirs)
    print(f"{title:<36}{cost * 1e3:>9.2f}{median(theirs) * 1e3:>9.2f}{ratio:>7.2f}")


def filled(folder: Path, count: int, text: Callable[[int], str], suffix: str = ".txt") -> Path:
    for number in range(count):
        file = folder / f"d{number // 100}" / f"f{number}{suffix}"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text(number))
    folder.mkdir(exist_ok=True)
    return folder


def peers(workspace: Path) -> Iterator[tuple[str, Work | None]]:
    """Each peer's way to run /bin/true, or None where it is not installed."""
    system = list(filter(os.path.exists, ("/usr", "/bin", "/lib", "/lib64")))

    def sandlock() -> Work:
        from sandlock import Sandbox

        return lambda: Sandbox(fs_readable=system, fs_writable=[str(workspace)]).run(["/bin/true"])

    def nono() -> Work:
        import nono_py

        rights = nono_py.CapabilitySet()
        for path in system:
            rights.allow_path(path, nono_py.AccessMode.READ)
        rights.block_network()
        return lambda: nono_py.sandboxed_exec(rights, ["/bin/true"], cwd="/usr")

    for name, module, make in (("sandlock", "sandlock", sandlock), ("nono-py", "nono_py", nono)):
        yield f"{name} library", make() if importlib.util.find_spec(module) else None
    command = shutil.which("srt")
    run = command and (lambda: subprocess.run([command, "/bin/true"], cwd=workspace, **QUIET))
    yield "sandbox-runtime command", run or None


def tiny_image(folder: Path, padding: int) -> Path:
    """This machine's /bin/true with its libraries, and so many more files."""
    listed = subprocess.run(["ldd", "/bin/true"], capture_output=True, text=True, check=True)
    for path in ("/bin/sh", "/bin/true", *(w for w in listed.stdout.split() if w[0] == "/")):
        (folder / path[1:]).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, folder / path[1:])
    filled(folder / "padding", padding, str)
    return folder


def one_fork(forker: subprocess.Popen) -> None:
    os.write(forker.stdin.fileno(), b".")
    os.read(forker.stdout.fileno(), 1)


def forks(title: str, hood: Supervisor, unit: Work) -> None:
    """From `fork()` to its first result. Closing the fork is not timed."""
    hood.exec(["/bin/true"])
    snapshot, made = hood.snapshot(), []

    def first_result() -> object:
        made.append(hood.fork(snapshot))
        return made[-1].exec(["/bin/true"])

    compare(title, first_result, unit, rounds=30)
    for fork in made:
        fork.close()


def growth(title: str, calls: int, work: Work, *, with_sandbox: bool = False) -> None:
    """Against the first 1,000 calls. Only root can see all of a sandbox's descriptors."""
    sizes = []
    for count in (1000, calls - 1000):
        for _ in range(count):
            timed(work)
        gc.collect()
        tree = [psutil.Process(), *psutil.Process().children(recursive=True) * with_sandbox]
        counts = [each.as_dict(["num_fds"], 0)["num_fds"] for each in tree]
        sizes.append((sum(each.memory_info().rss for each in tree), sum(counts)))
    for name, before, after in zip(("memory", "descriptors"), *sizes, strict=True):
        print(f"{f'{title}: {name}, {calls:,} calls':<36}{after / before:>25.2f}")


def main(root: Path, calls: int) -> None:
    def supervisor(workspace: Path) -> Supervisor:
        return Supervisor(workspace, "notes", tools=[add], audit=root / "log.db")

    empty, unit = filled(root / "empty", 0, str), bare("/bin/true")
    print(f"{'':<36}{'ms':>9}{'against':>9}{'ratio':>7}")
    with supervisor(empty) as hood:
        for title, work in (
            ("calc", lambda: hood.call(*CALC)),
            ("@tool function", lambda: hood.call(*ADD)),
            ("exec /bin/true", lambda: hood.exec(["/bin/true"])),
        ):
            compare(f"{title}, back to back", work, unit, each=100)
            compare(f"{title}, 100 ms apart", work, unit, each=5, pause=0.1)
        compare("check", lambda: hood.check(*CALC), unit, each=100)
        compare("floor: a refused call", lambda: hood.call("calc").findings, unit, each=100)
    # A call costs at least that check and record, a second record, and its process.
    for title, ending in (("exit", "_exit(0)"), ("/bin/true", "execv('/bin/true', ['x'])")):
        words = [sys.executable, "-I", "-S", "-c", FORKER.format(ending=ending)]
        with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as forker:
            work = functools.partial(one_fork, forker)
            compare(f"floor: fork, then {title}", work, unit, each=100)
    with Supervisor(empty, "notes", tools=[add], audit=root / "log.db", backend="landlock") as hood:
        compare("Landlock: exec /bin/true", lambda: hood.exec(["/bin/true"]), unit, each=100)
        compare("Landlock: calc", lambda: hood.call(*CALC), unit, each=100)
        compare("Landlock: @tool function", lambda: hood.call(*ADD), unit, each=20)
        output = hood.exec([sys.executable, "-c", HELD_CALL]).stdout
        print(f"{'Landlock: one held chmod':<36}{float(output):>9.2f}")
    repository = filled(root / "repository", 300, str)
    subprocess.run(["git", "init", "-q", repository], **QUIET)
    with Supervisor(repository, "agent", audit=root / "log.db") as hood:
        compare("agent: a terminal line", lambda: hood.call(*LINE), unit, each=100)
        compare("agent: run_python", lambda: hood.call(*PYTHON), unit, each=100)
    with Supervisor(repository, audit=root / "log.db", dry_run=True) as hood:
        compare("exec, as a dry run", lambda: hood.exec(["touch", "new"]), unit, each=20)
    for padding in (0, 20_000):
        policy = {"sandbox": {"image": str(tiny_image(root / f"image{padding}", padding))}}
        with Supervisor(empty, policy, audit=root / "log.db") as hood:
            forks(f"fork, image of {padding:,} more files", hood, unit)
            if padding:
                compare("exec in an image", lambda: hood.exec(["/bin/true"]), unit, each=20)
    with supervisor(empty) as hood:
        forks("fork, no image", hood, unit)
    program = Path(sys.executable).with_name("fumehood")
    command = [program, "exec", "--workspace", empty, "--audit", root / "log.db", "--", "/bin/true"]
    compare("fumehood exec, whole process", lambda: subprocess.run(command, **QUIET), unit, each=2)
    floor = [sys.executable, Path(__file__).with_name("floor.py"), root / "floor.db", *bubblewrap()]
    compare("its floor", lambda: subprocess.run(floor, **QUIET), unit, each=2)
    for name, words in UNCONFINED.items():
        compare(name, lambda words=words: subprocess.run(words, **QUIET), unit, each=5)
    for name, work in peers(empty):
        if work:
            compare(name, work, unit, each=5)
        else:
            print(f"{name:<36} not installed")

    text = filled(root / "text", 5000, lambda number: f"line {number} of plain text\n" * 150)
    code = filled(root / "code", 20, lambda n: f"int f{n}(int x) {{ return x * {n}; }}\n", ".c")
    for title, folder, line in (
        ("grep -r, 5,000 files", text, "grep -rc needle . >/dev/null; true"),
        ("C build, 20 files", code, "cc -O2 -shared -fPIC -o all.so d0/*.c"),
    ):
        with supervisor(folder) as hood:
            job = ("sh", "-c", line)
            yardstick = bare(*job, workspace=folder)
            compare(title, lambda job=job: hood.exec(job), yardstick, rounds=20)

    write = ["sh", "-c", "echo >> a"]
    with supervisor(filled(root / "large", 50_000, str)) as large, supervisor(empty) as small:
        work, yardstick = (lambda: large.exec(write)), (lambda: small.exec(write))
        compare("a write among 50,000 files", work, yardstick, rounds=100)
        folder = ["sh", "-c", "mkdir new; rmdir new"]
        work, yardstick = (lambda: large.exec(folder)), (lambda: small.exec(folder))
        compare("a folder among 50,000 files", work, yardstick)

    with supervisor(empty) as hood:
        growth("calc", calls, lambda: hood.call(*CALC))
    with Supervisor(repository, "agent", audit=root / "log.db") as hood:
        kinds = itertools.cycle((LINE, PYTHON))
        growth("agent", calls, lambda: hood.call(*next(kinds)), with_sandbox=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", type=int, default=10_000, help="for the last four rows")
    with tempfile.TemporaryDirectory(prefix="fumehood-") as folder:
        os.environ["XDG_STATE_HOME"] = os.path.join(folder, "state")  # For the agent's cache.
        main(Path(folder), parser.parse_args().calls)
