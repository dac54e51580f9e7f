"""Helpers that the tests share."""

import contextlib
import json
import os
import re
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fumehood.audit.reading import read_records
from fumehood.audit.records import calls

CASES = Path(__file__).with_name("cases")
FUMEHOOD = str(Path(sys.executable).with_name("fumehood"))
WINDOWS = sys.platform == "win32"
# Under Wine nothing makes the launcher, fumehood.exe.
_COMMAND = [sys.executable, "-P", "-m", "fumehood.cli.main"] if WINDOWS else [FUMEHOOD]
SECRET = "dummy-secret-0123456789"


def need(*programs):
    """Skip for want of a program, except in CI, where a test that cannot run fails."""
    for program in programs:
        if shutil.which(program) is None:
            (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{program} is not installed")


def sh(hood, script, **options):
    return hood.exec(["sh", "-c", script], **options)


def is_fast(result):
    return "fork-server" in result.enforcement.layers


def do_without_a_fork_server(monkeypatch):
    """As after a machine has refused one."""
    monkeypatch.setattr("fumehood.profiles.linux.pool.Pool._retry_at", float("inf"))


def has_mounts(hood):
    return backend_of(hood).has_mounts


def seen_workspace(hood):
    """The workspace's path for a call in the private copy. With mounts it must be its own."""
    return hood.workspace if has_mounts(hood) else hood.terminal_workspace


def was_kept_out(result, path):
    """Whether the tool was told. Bubblewrap fails a change to a guarded file; a copy holds it."""
    if result.enforcement.backend == "bubblewrap":
        return result.status == "failed"
    return path in result.held and path in result.text


def python(hood, code, *arguments):
    return hood.exec([sys.executable, "-c", code, *arguments])


# Has a raw socket ask for a tunnel where the sandbox names a proxy, as a client library would.
_TUNNEL = """import base64, os, socket, urllib.parse
def tunnel(address, *rest, connect=socket.create_connection, **more):
    proxy = urllib.parse.urlsplit(os.environ["https_proxy"])
    line = connect((proxy.hostname, proxy.port), *rest, **more)
    login = base64.b64encode(f"{proxy.username}:{proxy.password}".encode()).decode()
    head = "CONNECT %s:%d HTTP/1.1\\r\\nProxy-Authorization: Basic %s\\r\\n\\r\\n"
    line.sendall((head % (*address, login)).encode())
    if b"".join(line.recv(1) for _ in range(19)) != b"HTTP/1.1 200 OK\\r\\n\\r\\n":
        raise ConnectionRefusedError
    return line
if "https_proxy" in os.environ:
    socket.create_connection = tunnel
"""


def connecting(hood, code, *arguments):
    """Runs Python code that connects with `socket.create_connection`, under either backend."""
    return python(hood, _TUNNEL + code, *arguments)


def line(hood, cmd, **more):
    return hood.call("run_terminal", {"cmd": cmd, **more})


def cell(hood, code, **more):
    return hood.call("run_python", {"code": code, **more})


def agent(session=(), sandbox=(), **more):
    """The agent preset, with changes."""
    return {"extends": "agent", "session": dict(session), "sandbox": dict(sandbox), **more}


def warned(result):
    return [warning.code for warning in result.warnings]


def is_running(marker):
    """Whether a process has this word, which a test makes up, in its command line."""
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):  # Wine gives OSError for one that ends.
            if marker in process.cmdline():
                return True
    return False


def output(result):
    """The stdout of a call that must have worked."""
    assert result.status == "executed", result
    return result.stdout


def codes(result):
    return [finding.code for finding in result.findings]


def logged_calls(log):
    return list(calls(read_records(str(log))))


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def write(path, text="", mode=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", newline="")
    if mode is not None:
        path.chmod(mode)
    return path


def git(folder, *words):
    """Git on the host, with none of the user's settings."""
    env = {"PATH": os.environ["PATH"], "GIT_CONFIG_NOSYSTEM": "1"}
    identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"]
    return subprocess.run(
        ["git", *identity, *map(str, words)],
        cwd=folder,
        env=env,
        check=True,
        capture_output=True,
        text=True,
    ).stdout


def cli(*words, **options):
    options = {"capture_output": True, "encoding": "utf-8", "timeout": 120, **options}
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    ran = subprocess.run([*_COMMAND, *map(str, words)], check=False, **options)
    ran.stderr = ran.stderr and without_notice(ran.stderr)
    return ran


def without_notice(said):
    """Text or bytes, less the one line with which `auto` says that it has taken Landlock."""
    notice = r"fumehood: bubblewrap cannot start here, so tools run under Landlock.*\n"
    return re.sub(notice if isinstance(said, str) else notice.encode(), said[:0], said, count=1)


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


def eventually(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)


def profile_of(hood):
    """The sandbox that a writing call would get now."""
    return hood._stages.runner.planner.plan("write")[0]


def backend_of(hood):
    return hood._stages.runner.backend


def start(hood, job, limits=None):
    profile = profile_of(hood)
    return backend_of(hood).start(replace(profile, limits=limits or profile.limits), job)


def servers(workspace):
    """The first processes that this test started: Landlock's, or those that mount the folder."""
    found = []
    for process in psutil.Process().children(recursive=True):
        try:
            mounts = Path(f"/proc/{process.pid}/mountinfo").read_text()
            is_outermost = process.parent().name() == "bwrap" != process.name()
            is_landlocks = process.ppid() == os.getpid() and "landlock.init" in str(
                process.cmdline()
            )
            if is_landlocks or (is_outermost and f" {workspace} " in mounts):
                found.append(process)
        except (psutil.Error, OSError):
            continue
    return found


SCORE = "1 of 4 passed: {'failed': 3, 'passed': 1}"


def solutions(folder):
    """A file for the example that scores them. One of the four is right."""
    task = {"task_id": "one", "prompt": "def one():\n", "entry_point": "one"}
    task["test"] = "def check(f): assert f() == 1"
    escape = f"open({str(folder / 'outside')!r}, 'w'); return 1"
    rows = (task | {"completion": f" {e}"} for e in ("return 1", "return 2", "exit(0)", escape))
    return write(folder / "samples.jsonl", "\n".join(map(json.dumps, rows)))
