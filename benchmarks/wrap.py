"""How long a wrapped program's edit takes to reach the owner's folder."""

import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EDITS = 30
EDITOR = "echo ready; while read name; do echo edit > $name; done"
LOGGER = "while :; do echo line >> log; sleep 0.1; done & "


def delays(script: str) -> list[float]:
    found = []
    with tempfile.TemporaryDirectory() as folder:
        workspace = Path(folder, "ws")
        workspace.mkdir()
        words = [sys.executable, "-P", "-m", "fumehood", "wrap", "--audit", f"{folder}/log.db"]
        with subprocess.Popen(
            [*words, "--", "sh", "-c", script],
            cwd=workspace,
            env={"PATH": "/usr/bin:/bin", "XDG_STATE_HOME": folder},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
        ) as process:
            process.stdout.readline()
            for number in range(EDITS):
                began = time.monotonic()
                process.stdin.write(b"%d\n" % number)
                while not (workspace / str(number)).exists():
                    time.sleep(0.005)
                found.append(time.monotonic() - began)
                time.sleep(0.5)
    return found


if __name__ == "__main__":
    for title, script in (("alone", EDITOR), ("beside a growing log", LOGGER + EDITOR)):
        seconds = delays(script)
        print(f"{title}: median {statistics.median(seconds):.2f} s, longest {max(seconds):.2f} s")
