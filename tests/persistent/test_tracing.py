"""Debuggers reach the sandbox's own programs, and nothing of ours."""

import sys

import pytest

from support import agent, line, need, output, sh, write

PRELUDE = """
import ctypes, os, sys, time
libc = ctypes.CDLL(None, use_errno=True)
def ptrace(request, pid, data=0):
    return libc.ptrace(*map(ctypes.c_long, (request, pid, 0, data))) == 0
def reaches(pid):
    # At address 0, an allowed copy fails with EFAULT and a refused one with EPERM.
    byte = ctypes.create_string_buffer(1)
    near, far = ((ctypes.c_size_t * 2)(each, 1) for each in (ctypes.addressof(byte), 0))
    one, zero = ctypes.c_long(1), ctypes.c_long(0)
    copies = [
        copy(pid, near, one, far, one, zero) < 0 and ctypes.get_errno() == 14
        for copy in (libc.process_vm_readv, libc.process_vm_writev)
    ]
    return [*copies, ptrace(0x4206, pid)]  # PTRACE_SEIZE
def child():
    return os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "5")
"""


@pytest.fixture
def program(workspace):
    def command(code):
        write(workspace / "probe.py", PRELUDE + code)
        return f"{sys.executable} probe.py"

    return command


def test_gdb_stops_at_a_breakpoint(hood, workspace):
    need("gcc", "gdb")
    write(workspace / "a.c", "int f(int n) { return n; }\nint main(void) { return f(21); }\n")
    result = line(hood, "gcc -g a.c -o a && gdb -nx -q -batch -ex 'break f' -ex run ./a")
    assert "f (n=21)" in output(result)
    assert "randomization" not in result.stderr


@pytest.mark.parametrize(
    ("session", "is_allowed"),
    [
        ({}, True),
        ({"persistent": False}, False),
        ({"allow_commands": ["ls"]}, False),
        ({"deny": ["curl"]}, False),
        ({"deny_commands": ["git push"]}, False),
        ({"programs": [sys.executable]}, False),
    ],
)
def test_tracing_needs_a_terminal_without_rules(supervisor, program, session, is_allowed):
    hood = supervisor(agent(session), approver=lambda _: True)
    probe = program("pid = child(); print(reaches(pid)); os.kill(pid, 9)")
    assert output(line(hood, probe)) == f"{[is_allowed] * 3}\n"
    assert output(sh(hood, probe)) == f"{[False] * 3}\n"


def test_no_thread_of_process_1_is_reached(hood, program):
    probe = program("print({any(reaches(int(each))) for each in os.listdir(sys.argv[1])})")
    assert output(line(hood, f"{probe} /proc/$PPID/task")) == "{False}\n"


@pytest.mark.bubblewrap("it tries every process of its PID namespace")
def test_a_fork_of_process_1_is_not_reached_before_it_executes(hood, program, workspace):
    """A long PATH keeps each fork searching for its program, while a job tries to reach it."""
    watcher = """
def is_fork(pid):
    with open(f"/proc/{pid}/cmdline") as file:
        return "inside.init" in file.read()
open("watching", "w").close()
pid, end = os.getpid() + 1, time.time() + 50
while time.time() < end:
    for pid in (int(each) for each in os.listdir("/proc") if each.isdigit() and each != "1"):
        try:
            if is_fork(pid):
                reached = any(reaches(pid))
                if is_fork(pid):
                    with open("tried", "a") as file:
                        print(reached, file=file)
                if reached:
                    os.kill(pid, 9)
        except OSError:
            pass
"""
    output(line(hood, f"{program(watcher)} & until [ -e watching ]; do sleep 0.02; done"))
    for _ in range(50):
        hood.exec(["absent"], env={"PATH": ":".join(["/a"] * 5000)}, persistent=True)
        if (workspace / "tried").exists():
            break
    hood.reset()
    assert set((workspace / "tried").read_text().split()) == {"False"}


def test_a_tool_that_makes_process_1_its_tracer_ends_alone(hood, program):
    output(line(hood, "touch $TMPDIR/kept"))
    probe = program("assert ptrace(0, 0); os.kill(os.getpid(), 10)")
    assert line(hood, f"exec {probe}").exit_code == 137
    output(line(hood, "test -e $TMPDIR/kept"))


def test_a_tracer_cannot_keep_a_call_past_its_time_limit(hood, program, workspace):
    tracer = """
while not os.path.exists("pid"):
    time.sleep(0.01)
if ptrace(0x4206, int(open("pid").read()), 0x40):  # It stops as it exits, and is never released.
    open("traced", "w").close()
time.sleep(50)
"""
    output(line(hood, f"{program(tracer)} &"))
    wait = "until [ -e traced ]; do sleep 0.02; done; sleep 50"
    result = line(hood, f"echo $$ > new; mv new pid; {wait}", timeout=2)
    if not (workspace / "traced").exists():
        pytest.skip("this machine lets a process trace only its descendants")
    assert (result.limit, result.usage.wall_seconds < 30) == ("time", True)
    output(line(hood, "true"))
