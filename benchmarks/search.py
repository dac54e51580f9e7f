"""Times `grep` against ripgrep on 100,000 files, and reads the end of a 1 GiB file."""

import os
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from fumehood import Supervisor

ROUNDS = 9


def seconds(action, *arguments, **options):
    began = time.perf_counter()
    action(*arguments, **options)
    return time.perf_counter() - began


def search(hood, workspace):
    for number in range(100_000):
        path = workspace / f"{number // 3000}/{number // 100}/{number}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        needle = "needle\n" if number % 2000 == 0 else ""
        path.write_text("def f(x):\n    return x + 1\n" * 50 + needle)
    os.sync()

    def grep():
        assert len(hood.call("grep", {"pattern": "needle"}).value) == 50

    ours, theirs = [], []
    for _ in range(ROUNDS):
        ours.append(seconds(grep))
        command = ["rg", "--line-number", "needle", workspace]
        theirs.append(seconds(subprocess.check_output, command))
    print(f"ripgrep: {statistics.median(theirs):.2f} s")
    print(f"grep: {statistics.median(ours):.2f} s, and the first call {ours[0]:.2f} s")


def read(hood, workspace):
    with open(workspace / "large.txt", "w") as file:
        file.writelines(f"{'x' * 63}\n" * 2**14 for _ in range(2**10))
    for offset in (1, 2**24 - 100):
        usage = hood.call("read_file", {"path": "large.txt", "offset": offset, "limit": 100}).usage
        print(f"line {offset}: {usage.wall_seconds:.2f} s, {usage.peak_memory_bytes >> 20} MiB")


for measure in (search, read):
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "workspace")
        workspace.mkdir()
        with Supervisor(workspace, policy="agent", audit=Path(folder, "log.db")) as hood:
            measure(hood, workspace)
