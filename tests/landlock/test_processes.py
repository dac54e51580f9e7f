"""Without a PID namespace: the host's processes stay untouched, and no tool is left behind."""

import os
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from support import eventually, is_running, line, output, python, sh

SIGNAL_ON_INPUT = (
    "a, b = socket.socketpair(); {}; fcntl.fcntl(a, 10, signal.SIGTERM); "  # F_SETSIG
    "fcntl.fcntl(a, fcntl.F_SETFL, os.O_ASYNC); b.send(b'x')"
)
SIGNALS = {
    "kill": "os.kill(pid, signal.SIGTERM)",
    "group": "os.killpg(pid, signal.SIGTERM)",
    "thread": "check(libc.tgkill(pid, pid, signal.SIGTERM))",
    "queue": "check(libc.sigqueue(pid, signal.SIGTERM, 0))",
    "pidfd": "check(libc.syscall(424, libc.syscall(434, pid, 0), signal.SIGTERM, None, 0))",
    "owner": SIGNAL_ON_INPUT.format("fcntl.fcntl(a, fcntl.F_SETOWN, pid)"),
    "owner in memory": SIGNAL_ON_INPUT.format("fcntl.fcntl(a, 15, struct.pack('ii', 1, pid))"),
    "owner by ioctl": SIGNAL_ON_INPUT.format("fcntl.ioctl(a, 0x8901, struct.pack('i', pid))"),
}
SETTINGS = {
    "limit": "resource.prlimit(pid, resource.RLIMIT_NOFILE, (9, 9))",
    "priority": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    "group's priority": "os.setpriority(os.PRIO_PGRP, pid, 19)",
    "scheduler": "os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))",
}


@pytest.fixture
def bystander():
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, start_new_session=True) as process:
        yield process


@pytest.mark.parametrize("name", SIGNALS)
def test_no_signal_reaches_the_host(hood, attempt, bystander, name):
    code = f"pid = {bystander.pid}; {SIGNALS[name]}"
    assert attempt(hood, code)
    assert bystander.poll() is None
    assert attempt(None, code) is None
    assert bystander.wait(20) == -signal.SIGTERM


@pytest.mark.parametrize("name", SETTINGS)
def test_no_setting_of_the_hosts_is_changed(hood, attempt, bystander, name):
    def settings(pid=bystander.pid):
        limit = resource.prlimit(pid, resource.RLIMIT_NOFILE)
        return limit, os.getpriority(os.PRIO_PROCESS, pid), os.sched_getscheduler(pid)

    before, code = settings(), f"pid = {bystander.pid}; {SETTINGS[name]}"
    assert (bool(attempt(hood, code)), settings()) == (True, before)
    assert (attempt(None, code), settings() == before) == (None, False)


def test_its_own_processes_can_be_set_and_signalled(hood, attempt):
    start = "import subprocess; child = subprocess.Popen(['sleep', '50'], start_new_session=True)"
    for name in ("kill", "group", "thread", "queue", "owner"):
        steps = [start, "pid = child.pid", *SETTINGS.values(), SIGNALS[name]]
        assert attempt(hood, "; ".join([*steps, "assert child.wait() == -15"])) is None, name


def test_the_first_process_is_out_of_reach(hood, attempt):
    for code in (SIGNALS["kill"], SETTINGS["limit"], "open(f'/proc/{pid}/mem')"):
        assert attempt(hood, f"pid = os.getppid(); {code}") in ("EPERM", "EACCES")


def test_a_tool_cannot_answer_its_own_calls(hood, attempt):
    """With a listener of its own, it could let every call go on once the first process is dead."""
    code = """import pyseccomp
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW); rules.add_rule(pyseccomp.NOTIFY, "acct")
number = pyseccomp.resolve_syscall(pyseccomp.Arch.NATIVE, "seccomp")
allow = ctypes.create_string_buffer(struct.pack("HBBI", 6, 0, 0, 0x7FFF0000))
libc.prctl(38, 1, 0, 0, 0)
check(libc.syscall(number, 1, 8, struct.pack("HP", 1, ctypes.addressof(allow))))"""
    assert (attempt(hood, code), attempt(None, code)) == ("EPERM", None)


def test_a_process_that_keeps_changing_its_number_and_session_is_ended(hood, workspace):
    """It stops by itself after a bounded number of forks, with at most two processes at a time."""
    code = """import os, time
reader, writer = os.pipe()
if os.fork():
    os.read(reader, 1)
    os._exit(0)
for hop in range(20_000):
    if os.fork():
        os._exit(0)
    os.setsid()
    if hop == 50:
        os.write(writer, b".")
    if os.path.exists("ended"):
        break
open("survived", "w").close()"""
    os.mkfifo(workspace / "held")
    held = os.open(workspace / "held", os.O_RDONLY | os.O_NONBLOCK)
    output(python(hood, f"held = open('held', 'w')\n{code}"))
    try:
        assert os.read(held, 1) == b""  # With a writer left, this would raise.
    finally:
        (workspace / "ended").touch()
        os.close(held)
    assert not (workspace / "survived").exists()


def test_no_job_outlives_a_first_process_that_is_killed(supervisor, marker):
    hood = supervisor("agent")
    output(line(hood, f"setsid sleep {marker} &"))
    eventually(lambda: is_running(marker))
    (entry,) = hood._stages.runner.sandboxes._entries.values()
    psutil.Process(entry.sandbox.pid).kill()
    eventually(lambda: not (is_running(marker) or os.path.exists(entry.sandbox.home)))


def test_a_killed_supervisor_leaves_no_job_and_no_scratch(workspace, log, marker):
    code = (
        "import sys, fumehood; hood = fumehood.Supervisor(sys.argv[1], 'agent', audit=sys.argv[2],"
        f" backend='landlock'); cmd = 'setsid sleep {marker} & echo $HOME';"
        "print(hood.call('run_terminal', {'cmd': cmd}).stdout, flush=True); sys.stdin.read()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-P", "-c", code, workspace, log], **pipes) as host:
        home = host.stdout.readline().strip()
        eventually(lambda: is_running(marker))
        assert os.path.isdir(home)
        host.kill()
    eventually(lambda: not (is_running(marker) or os.path.exists(home)))


def test_system_v_objects_are_absent(hood, attempt):
    code = "made = libc.shmget(0, 4096, 0o600); check(made); libc.shmctl(made, 0, None)"
    assert (attempt(hood, code), attempt(None, code)) == ("ENOSYS", None)


def test_held_calls_work_while_children_end(hood):
    """A child's end interrupts the first process, which must still hand over each descriptor."""
    storm = "for n in $(seq 300); do (true &); done"
    code = "import os, socket\nfor _ in range(1500): assert socket.socket().fileno() > 2"
    output(sh(hood, f'{storm} & {sys.executable} -c "{code}"'))


def test_a_program_that_would_close_its_memory_still_gets_answers(hood, attempt):
    assert attempt(hood, "libc.prctl(4, 0, 0, 0, 0); socket.create_server(('', 0))") is None
