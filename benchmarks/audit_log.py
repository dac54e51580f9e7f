"""The audit log at 1,000 and 1,000,000 records, and after supervisors killed at random moments.

Needs Linux, about 2 GB in the temporary folder and a few minutes.
"""

import argparse
import os
import random
import sqlite3
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

from fumehood.audit.log import AuditLog
from fumehood.audit.reading import read_records, verify_file
from fumehood.audit.records import FIRST_LINK, Record, calls, chain_hash

FUMEHOOD = str(Path(sys.executable).with_name("fumehood"))
COMMANDS = ("verify", "export --format jsonl", "show --session s7", "report")
# Each call leaves a file named after it, as proof that it started.
VICTIM = """
import itertools, sys
from fumehood import Supervisor
hood = Supervisor(sys.argv[1], audit=sys.argv[2])
hood.exec(["true"])
print(flush=True)
for number in itertools.count():
    hood.exec(["touch", f"{sys.argv[3]}-{number}"])
"""


def real_call(folder: Path) -> list[Record]:
    (folder / "ws").mkdir()
    log = str(folder / "sample" / "audit.db")
    words = ["exec", "--workspace", str(folder / "ws"), "--audit", log, "--", "touch", "a.md"]
    subprocess.run([FUMEHOOD, *words], check=True, stdin=subprocess.DEVNULL)
    return list(read_records(log))


def fill(path: str, sample: list[Record], count: int) -> None:
    """Copies of one real call, 50 to a session, in one transaction."""
    with closing(AuditLog(path)) as log:
        log.latest("")  # Makes the file.
    previous = FIRST_LINK
    with closing(sqlite3.connect(path)) as database, database:
        for index in range(count):
            names = {"call_id": f"{index // 2:016x}", "session_id": f"s{index // 100}"}
            record = sample[index % 2]._replace(seq=index + 1, **names)
            previous = chain_hash(previous, record)
            database.execute(f"INSERT INTO records VALUES ({'?,' * 10}?)", (*record[:-1], previous))


def append_milliseconds(path: str) -> float:
    names = {"call_id": "c", "session_id": "new", "user": "u", "tool": "t", "status": "rejected"}
    times = []
    with closing(AuditLog(path)) as log:
        for _ in range(200):
            start = time.perf_counter()
            log.append("rejection", **names, detail={"arguments": {"text": "x" * 400}})
            times.append(time.perf_counter() - start)
    return statistics.median(times) * 1000


def measure(command: str, path: str) -> str:
    start = time.perf_counter()
    words = [FUMEHOOD, "audit", *command.split(), "--audit", path]
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, process.returncode, usage = os.wait4(process.pid, 0)
    assert process.returncode == 0, command
    wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
    return f"{wall:.2f} s, {cpu:.2f} s of CPU, {usage.ru_maxrss / 1024:.0f} MiB"


def kill_supervisors(folder: Path, count: int) -> None:
    workspace, log = folder / "killed", str(folder / "kills" / "audit.db")
    workspace.mkdir()
    moments = random.Random(0)
    for number in range(count):
        words = [sys.executable, "-c", VICTIM, str(workspace), log, str(number)]
        with subprocess.Popen(words, stdout=subprocess.PIPE) as victim:
            assert victim.stdout
            assert victim.stdout.readline()
            time.sleep(moments.uniform(0, 0.2))
            victim.kill()
    logged = list(calls(read_records(log)))
    unlogged = set(os.listdir(workspace)) - {call["arguments"]["argv"][-1] for call in logged}
    print(f"{count} kills: {dict(Counter(call['status'] for call in logged))}")
    print(f"  started without an intent record: {len(unlogged)}")
    print(f"  chain: {verify_file(log).problem or 'intact'}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000, help="0 skips this part")
    parser.add_argument("--kills", type=int, default=200, help="0 skips this part")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        sample = real_call(folder)
        counts = sorted({1000, options.records}) if options.records else []
        for count in counts:
            path = str(folder / f"{count}.db")
            fill(path, sample, count)
            print(f"{count:,} records, {os.path.getsize(path) / 1e6:.1f} MB")
            print(f"  append: median {append_milliseconds(path):.3f} ms")
            for command in COMMANDS:
                print(f"  {command}: {measure(command, path)}", flush=True)
        if options.kills:
            kill_supervisors(folder, options.kills)


if __name__ == "__main__":
    main()
