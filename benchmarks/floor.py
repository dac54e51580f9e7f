"""What the work that a call cannot leave out costs by itself, in the units of `speed.py`.

usage: python benchmarks/floor.py

Nothing here checks, plans, redacts, times or reports a call. Each row has two bare SQLite commits
and the least that Python needs for the rest. It needs nested user namespaces.
"""

import contextlib
import os
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from speed import QUIET, STANDARD, Work, bare, compare

from fumehood.audit.database import LAYOUT
from fumehood.profiles.linux import seccomp

SCRATCH = ("/tmp", "/dev/shm", "/run")


@contextlib.contextmanager
def logged(folder: Path, work: Work, *, synced: bool) -> Iterator[Work]:
    path = tempfile.mkdtemp(dir=folder) + "/log.db"
    with contextlib.closing(sqlite3.connect(path, isolation_level=None)) as database:
        for statement in ("PRAGMA journal_mode = WAL", "PRAGMA synchronous = NORMAL", *LAYOUT):
            database.execute(statement)
        insert = "INSERT INTO records VALUES (NULL, '', '', '', 's', '', '', '', ?, '', '')"

        def call() -> None:
            database.execute(insert, ["x" * 500])
            if synced:
                os.fdatasync(wal)
            work()
            database.execute(insert, ["x" * 900])

        with open(f"{path}-wal") as wal:
            yield call


@contextlib.contextmanager
def resident() -> Iterator[Work]:
    echo = "import os\nwhile text := os.read(0, 999): os.write(1, text)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-S", "-c", echo], **pipes) as worker:
        yield lambda: (worker.stdin.write(b"x" * 200), worker.stdout.read(999))


@contextlib.contextmanager
def sandboxes() -> Iterator[Work]:
    """Each is prepared two calls ahead."""
    near, far = socket.socketpair()
    filters = seccomp.allowlist(), seccomp.denylist()
    numbers = map(seccomp.call_number, ("clone", "seccomp"))
    words = [far.fileno(), *numbers, *(each.hex() for each in filters), *SCRATCH]
    server = Path(__file__).with_name("floor_server.py")
    command = [sys.executable, "-S", server, *map(str, words)]

    def prepared() -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            socket.send_fds(near, [b"."], [theirs.fileno()])
        return ours

    def call() -> None:
        with ready.pop(0) as link:
            link.send(b".")
            if link.recv(1) != b"0":
                raise RuntimeError("the command did not run")
        ready.append(prepared())

    with far, subprocess.Popen(command, pass_fds=[far.fileno()]), near:
        ready = [prepared(), prepared()]
        yield call
        for link in ready:
            link.close()


def main(folder: Path) -> None:
    unit = bare("/bin/true")
    print(f"{'':<36}{'ms':>9}{'against':>9}{'ratio':>7}")
    shell = contextlib.nullcontext(lambda: subprocess.run(["bash", "-c", "true"], **QUIET))
    for title, parts, synced in (
        ("a built-in", resident(), False),
        ("a command", sandboxes(), True),
        ("a terminal line, unconfined", shell, True),
    ):
        with parts as work, logged(folder, work, synced=synced) as call:
            compare(title, None, call, unit, each=100)
            compare("  100 ms apart", None, call, unit, each=5, pause=0.1)
    inside = [os.path.realpath(sys.executable), "-I", "-S", "-c", "import ctypes, _socket"]
    words = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", *inside]
    script = [sys.executable, "-c", f"import {STANDARD}; subprocess.run({words}, check=True)"]
    compare("a whole process", None, lambda: subprocess.run(script, **QUIET), unit, each=5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fumehood-") as root:
        main(Path(root))
