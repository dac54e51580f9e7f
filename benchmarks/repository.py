"""What the private copy costs in a large repository, under `agent`.

usage: python benchmarks/repository.py [--files N]
"""

import argparse
import itertools
import os
import subprocess
import tempfile
from pathlib import Path
from statistics import median

from speed import QUIET, bare, compare, filled, timed

from fumehood import Supervisor

COMMIT = "git -c gc.auto=0 -c user.name=a -c user.email=a@localhost commit -qm first"


def main(root: Path, files: int) -> None:
    folder = filled(root / "repository", files, lambda number: f"line {number}\n" * 300)
    subprocess.run(f"git init -q; git add .; {COMMIT}; git gc -q", shell=True, cwd=folder, **QUIET)

    def agent(log: str) -> Supervisor:
        return Supervisor(folder, "agent", audit=root / log / "log.db")

    def line(hood: Supervisor, text: str) -> object:
        return hood.call("run_terminal", {"cmd": text})

    def first_result(log: str) -> float:
        os.sync()
        with agent(log) as hood:
            return timed(lambda: line(hood, "true"))

    def status() -> object:
        return subprocess.run(["git", "status"], cwd=folder, **QUIET)

    def plain_copy(name: str) -> float:
        os.sync()
        return timed(lambda: subprocess.run(["cp", "-a", folder, root / name], **QUIET))

    def row(title: str, pairs: list[tuple[float, float]]) -> None:
        ours, theirs = map(median, zip(*pairs, strict=True))
        print(f"{title:<36}{ours * 1e3:>9.2f}{theirs * 1e3:>9.2f}{ours / theirs:>7.2f}")

    print(f"{f'{files:,} files':<36}{'ms':>9}{'against':>9}{'ratio':>7}")
    row(
        "first open, against cp -a", [(first_result(f"{n}"), plain_copy(f"c{n}")) for n in range(3)]
    )
    row("reopening, against git status", [(first_result("0"), timed(status)) for _ in range(5)])
    with agent("0") as hood:
        compare("git status, against outside", lambda: line(hood, "git status"), status, each=2)
        numbers, unit = itertools.count(), bare("/bin/true")
        write = lambda: line(hood, f"echo {next(numbers)} > d0/f0.txt")  # noqa: E731
        compare("a line that writes a file, in units", write, unit, each=20)
        destroying = timed(lambda: line(hood, "rm -rf ./* .git"))
        print(f"{'rm -rf of everything':<36}{destroying * 1e3:>9.2f}")
        print(f"{'its undo':<36}{timed(hood.undo) * 1e3:>9.2f}")
    subprocess.run(["git", "fsck"], cwd=folder, stderr=subprocess.DEVNULL, **QUIET)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--files", type=int, default=30_000)
    with tempfile.TemporaryDirectory(prefix="fumehood-") as scratch:
        os.environ["XDG_STATE_HOME"] = os.path.join(scratch, "state")  # For the agent's cache.
        main(Path(scratch), parser.parse_args().files)
