"""What the work that a call cannot leave out costs by itself, in the units of `speed.py`.

usage: python benchmarks/floor.py

Each kind of call runs twice: between two bare SQLite commits, and then with the real check and two
real records. Nothing here plans, times, redacts or reports a call, or looks at the workspace.
It needs nested user namespaces.
"""

import contextlib
import os
import shutil
import socket
import sqlite3
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

import cloudpickle
from speed import ADD, CALC, LINE, QUIET, STANDARD, Work, add, bare, compare

from fumehood import Supervisor
from fumehood.audit.database import LAYOUT
from fumehood.audit.log import AuditLog
from fumehood.executor.running.carrying import _AROUND_A_LINE
from fumehood.profiles.linux import seccomp, system
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.delegation import delegated_parents
from fumehood.profiles.linux.inside import channel
from fumehood.profiles.profile import Limits

ENV = {"LANG": "C.UTF-8", "HOME": "/tmp", "__fumehood_line": "true"}
REQUESTS = {
    "command": ("/bin/true", ["true"], ENV),
    "function": cloudpickle.dumps(lambda a, b: a + b),
    "line": (shutil.which("bash"), ["bash", "--noprofile", "--norc", "-c", _AROUND_A_LINE], ENV),
}


@contextlib.contextmanager
def committed(folder: Path, work: Work, *, synced: bool) -> Iterator[Work]:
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
def checked_and_logged(folder: Path, work: Work, asked: tuple, *, synced: bool) -> Iterator[Work]:
    log = AuditLog(tempfile.mkdtemp(dir=folder) + "/log.db")
    columns = dict.fromkeys(("call_id", "session_id", "user", "tool", "status"), "x")
    policy, workspace = "agent" if asked is LINE else "notes", tempfile.mkdtemp(dir=folder)
    with Supervisor(workspace, policy, tools=[add]) as hood, contextlib.closing(log):

        def call() -> None:
            if asked and hood.check(*asked).status != "allowed":
                raise RuntimeError(f"{asked} is not allowed")
            log.append("intent", detail={"text": "x" * 500}, sync=synced, **columns)
            work()
            log.append("outcome", detail={"text": "x" * 900}, sync=False, **columns)

        yield call


@contextlib.contextmanager
def resident() -> Iterator[Work]:
    echo = "import os\nwhile text := os.read(0, 999): os.write(1, text)"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-S", "-c", echo], **pipes) as worker:
        yield lambda: (worker.stdin.write(b"x" * 200), worker.stdout.read(999))


@contextlib.contextmanager
def sandboxes(kind: str) -> Iterator[Work]:
    """Each tool's process is made ahead of time."""
    near, far = socket.socketpair()
    setup = {
        "kind": kind,
        "scratch": ["/tmp", "/dev/shm", "/run"],
        "masked": system.private_proc_files(),
        "allowlist": seccomp.allowlist(),
        "denylist": seccomp.denylist(),
        **{name: seccomp.call_number(name) for name in ("clone", "seccomp")},
    }
    server = Path(__file__).with_name("floor_server.py")
    command = [sys.executable, "-I", *["-S"] * (kind != "function"), server, str(far.fileno())]

    def prepared() -> socket.socket:
        ours, theirs = socket.socketpair()
        with theirs:
            channel.send(near, None, [theirs.fileno()])
        return ours

    def call() -> None:
        pipes = [os.pipe()[::-1], *(os.pipe() for _ in range(2 + (kind != "command")))]
        with ready.pop(0) as link:
            channel.send(link, REQUESTS[kind], [theirs for _, theirs in pipes])
            if link.recv(1) != b"0":
                raise RuntimeError(f"the {kind} did not run")
        for descriptor in (end for pipe in pipes for end in pipe):
            os.close(descriptor)
        ready.append(prepared())

    cgroup = Cgroup.make(delegated_parents(), Limits())
    with (
        cgroup or contextlib.nullcontext(),
        far,
        subprocess.Popen(command, pass_fds=[far.fileno()]),
        near,
    ):
        channel.send(near, setup, cgroup.descriptors if cgroup else ())
        ready = [prepared(), prepared()]
        yield call
        for link in ready:
            link.shutdown(socket.SHUT_WR)
            link.recv(1)  # Until it has left the cgroup.
            link.close()


def main(folder: Path) -> None:
    unit = bare("/bin/true")
    print(f"{'':<36}{'ms':>9}{'against':>9}{'ratio':>7}")
    for title, parts, asked, synced in (
        ("a built-in", resident(), CALC, False),
        ("a function", sandboxes("function"), ADD, False),
        ("a command", sandboxes("command"), (), True),
        ("a terminal line", sandboxes("line"), LINE, True),
    ):
        with parts as work:
            for name, around in (
                (f"{title}, two commits", committed(folder, work, synced=synced)),
                (
                    f"{title}, checked and logged",
                    checked_and_logged(folder, work, asked, synced=synced),
                ),
            ):
                with around as call:
                    compare(name, None, call, unit, each=100)
                    compare("  100 ms apart", None, call, unit, each=5, pause=0.1)
    inside = [os.path.realpath(sys.executable), "-I", "-S", "-c", "import ctypes, _socket"]
    words = ["bwrap", "--unshare-all", "--ro-bind", "/", "/", *inside]
    script = [sys.executable, "-c", f"import {STANDARD}; subprocess.run({words}, check=True)"]
    compare("a whole process", None, lambda: subprocess.run(script, **QUIET), unit, each=5)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fumehood-") as root:
        os.environ["XDG_STATE_HOME"] = os.path.join(root, "state")
        main(Path(root))
