"""Every job here ends by itself, so a broken limit fails a test and harms nothing."""

import os
import signal
import subprocess
import sys

import pytest

from fumehood.profiles import profile
from support import (
    FUMEHOOD,
    backend_of,
    cli,
    eventually,
    has_mounts,
    logged_calls,
    need,
    output,
    python,
    sh,
)

# Leaves a process in a session of its own that holds the FIFO `held` open, and waits until it does.
LEAVE_ONE = (
    "setsid sh -c 'exec 3>held; touch holding; sleep 60; touch outlived' >/dev/null 2>&1 & "
    "until [ -e holding ]; do sleep 0.01; done"
)


@pytest.fixture(params=["as delegated", "without a cgroup"])
def limited(request, supervisor):
    def make(**sandbox):
        hood = supervisor(sandbox=sandbox)
        if request.param == "without a cgroup":
            backend_of(hood).cgroup_parents = None
        return hood

    return make


@pytest.fixture
def survives(workspace):
    """Whether the process that LEAVE_ONE left is alive. A FIFO ends only with its last writer."""
    os.mkfifo(workspace / "held")
    reader = os.open(workspace / "held", os.O_RDONLY | os.O_NONBLOCK)

    def survives():
        assert (workspace / "holding").exists()
        assert not (workspace / "outlived").exists()
        try:
            return os.read(reader, 1) != b""
        except BlockingIOError:
            return True

    yield survives
    os.close(reader)


def test_control_leaves_a_survivor_without_the_sandbox(workspace, survives):
    line = f"{LEAVE_ONE}; echo $!"
    group = int(subprocess.run(["sh", "-c", line], cwd=workspace, capture_output=True).stdout)
    try:
        assert survives()
    finally:
        os.killpg(group, signal.SIGKILL)
    eventually(lambda: not survives())


def test_result_says_which_limiter_is_in_force(limited, confiner):
    hood = limited()
    enforcement = sh(hood, "true").enforcement
    layers = enforcement.layers
    assert ("cgroup" in layers) != ("cgroup" in enforcement.missing)
    assert layers[:2] == [confiner, "seccomp"]
    assert ("cgroup" in layers) != ("psutil" in layers)
    assert ("cgroup" in layers) == (backend_of(hood).cgroup_parents is not None)


def test_timeout_keeps_output_and_leaves_no_survivor(supervisor, survives):
    line = f"trap '' TERM; echo partial; {LEAVE_ONE}; sleep 20; echo late"
    result = sh(supervisor(sandbox={"timeout": 2}), line)
    assert (result.status, result.limit, result.stdout) == ("killed", "time", "partial\n")
    assert result.usage.wall_seconds >= 2
    assert not survives()


def test_stuck_computation_times_out_and_the_next_call_works(supervisor):
    hood = supervisor(sandbox={"timeout": 2})
    assert python(hood, "sum(range(3 * 10**9))").limit == "time"
    assert output(sh(hood, "echo next")) == "next\n"


def test_background_child_does_not_hold_the_call_open(hood, survives):
    output(sh(hood, LEAVE_ONE))
    assert not survives()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGINT])
def test_nothing_outlives_the_supervisor(workspace, log, survives, number):
    line = f"{LEAVE_ONE}; sleep 60"
    command = [FUMEHOOD, "exec", "--workspace", workspace, "--audit", log, "--", "sh", "-c", line]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        eventually((workspace / "holding").exists)
        assert survives()
        process.send_signal(number)
    eventually(lambda: not survives())
    (call,) = logged_calls(log)
    assert call["status"] == ("interrupted" if number == signal.SIGKILL else "killed")
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)


def test_cpu_is_summed_over_the_tree(limited):
    burn = f"{sys.executable} -c 'import time\nwhile time.process_time() < 0.7: pass'"
    result = sh(limited(cpu=1), f"{burn}; {burn}; {burn}; {burn}; echo done")
    assert (result.status, result.limit, result.stdout) == ("killed", "cpu", "")
    assert result.usage.cpu_seconds >= 1


def test_memory_is_summed_over_the_tree(limited):
    hold = f"{sys.executable} -c 'import time; x = b\"x\" * (70 << 20); time.sleep(3)'"
    line = f"{hold} & a=$!; {hold} & b=$!; {hold} && wait $a && wait $b && echo done"
    result = sh(limited(memory="128MiB"), line)
    assert (result.limit, result.stdout) == ("memory", "")
    assert result.usage.peak_memory_bytes > 32 << 20


def test_one_hungry_process_fails_alone(limited):
    code = "import time; x = b'x' * (512 << 20); time.sleep(1); print('done')"
    result = python(limited(memory="128MiB"), code)
    assert (result.status, result.limit, result.stdout) == ("killed", "memory", "")
    assert output(python(limited(), code)) == "done\n"


@pytest.mark.parametrize(
    "made", ["ctypes.CDLL(None).memfd_create(b'a', 0)", "os.open('/dev/shm/a', os.O_CREAT | 2)"]
)
def test_shared_memory_counts_and_only_once(limited, made):
    def hold(size, then):
        code = f"import ctypes, mmap, os, time; file = {made}\n"
        code += f"for _ in range({size}): os.write(file, bytes(1 << 20))\n{then}"
        return python(limited(memory="100MB", **scratch), code)

    # Without mounts, /dev/shm is a scratch folder on the disk.
    is_file = "/dev/shm" in made and not has_mounts(limited())
    scratch = {"scratch": "100MB"} if is_file else {}
    assert hold(200, "time.sleep(20)").limit == ("disk" if is_file else "memory")
    output(hold(60, "view = mmap.mmap(file, 0); view[::4096]; time.sleep(1)"))


@pytest.mark.parametrize(
    ("mapping", "touch", "limit"),
    [
        ("file, 0, access=mmap.ACCESS_READ", "view[::4096]", None),
        ("file, 0, access=mmap.ACCESS_COPY", "view[::4096] = bytes(40 << 10)", "memory"),
        ("-1, 160 << 20", "view[::4096] = bytes(40 << 10)", "memory"),
    ],
)
def test_a_mapped_file_counts_only_where_it_is_copied(limited, workspace, mapping, touch, limit):
    if subprocess.check_output(["stat", "-f", "-c", "%T", workspace]) == b"tmpfs\n":
        pytest.skip("the files of a tmpfs are memory")
    code = "import mmap, os, time; file = os.open('a', os.O_CREAT | os.O_RDWR)\n"
    code += f"os.truncate(file, 160 << 20); view = mmap.mmap({mapping}); {touch}\n"
    result = python(limited(memory="64MiB"), f"{code}time.sleep({20 if limit else 1})")
    assert (result.status, result.limit) == ("killed" if limit else "executed", limit)


@pytest.mark.bubblewrap("Landlock refuses System V IPC")
def test_system_v_memory_counts(limited):
    code = """import ctypes, time
libc = ctypes.CDLL(None)
libc.shmat.restype = ctypes.c_void_p
for _ in range(20):
    at = libc.shmat(libc.shmget(0, 10 << 20, 0o600), None, 0)
    ctypes.memset(at, 1, 10 << 20)
    libc.shmdt(ctypes.c_void_p(at))
time.sleep(20)"""
    assert python(limited(memory="100MB", scratch="100MB"), code).limit in ("memory", "disk")


def test_shared_pages_count_once(limited):
    code = (
        "import os, time; x = b'x' * (60 << 20)\n"
        "for _ in range(6):\n"
        "    if not os.fork(): break\n"
        "time.sleep(0.5)"
    )
    output(python(limited(memory="200MiB"), code))


def test_process_limit(limited):
    line = "for i in $(seq 40); do sleep 2 & done; wait; echo done"
    result = sh(limited(processes=10), line)
    assert (result.limit, result.stdout) == ("processes", "")
    assert output(sh(limited(processes=41), line)) == "done\n"


@pytest.mark.parametrize("command", [["node", "-e", "0"], ["java", "-version"]])
def test_big_runtimes_start_under_the_default_limits(limited, command):
    need(command[0])
    output(limited().exec(command))


@pytest.mark.parametrize(
    "line",
    [
        "head -c 3000000 /dev/zero > big",
        f"{sys.executable} -c \"open('big', 'wb').write(bytes(3000000))\"",
    ],
)
def test_file_size_limit(supervisor, workspace, line):
    assert sh(supervisor(sandbox={"file_size": "1MiB"}), line).limit == "disk"
    assert (workspace / "big").stat().st_size == 1 << 20


@pytest.mark.parametrize(
    "places", ["$TMPDIR/a $TMPDIR/b", "$TMPDIR/a /dev/shm/b-$$", "$HOME/a $TMPDIR/b"]
)
def test_scratch_limit_covers_all_scratch_together(supervisor, places):
    line = f"for f in {places}; do head -c 3000000 /dev/zero 1<> $f || exit; done; sleep 1"
    assert sh(supervisor(sandbox={"scratch": "4MiB"}), line).limit == "disk"
    output(sh(supervisor(sandbox={"scratch": "8MiB"}), line))


def test_output_is_cut_and_counted(supervisor):
    result = sh(supervisor(sandbox={"max_output": 1000}), "head -c 50000 /dev/zero; echo e >&2")
    assert (result.status, result.truncated, result.limit) == ("executed", True, None)
    assert (len(result.stdout), result.stdout_bytes, result.stderr_bytes) == (1000, 50000, 2)
    exact = sh(supervisor(sandbox={"max_output": 1000}), "head -c 1000 /dev/zero")
    assert not exact.truncated


def test_flood_is_killed_at_the_ceiling_and_the_log_stays_small(hood, log):
    result = sh(hood, f"yes | head -c {2 * profile.GIB}")
    assert (result.status, result.limit, len(result.stdout)) == ("killed", "output", profile.MIB)
    assert profile.GIB < result.stdout_bytes < 2 * profile.GIB
    assert sum(os.path.getsize(file) for file in log.parent.iterdir()) < profile.MIB


def test_signal_is_told_from_an_exit_status(hood):
    by_signal, by_status = sh(hood, "kill -9 $$"), sh(hood, "exit 137")
    assert (by_signal.status, by_signal.exit_code, by_signal.limit) == ("killed", 137, None)
    assert (by_status.status, by_status.exit_code) == ("failed", 137)


def test_time_limit_holds_while_the_supervisor_is_stopped(workspace, log, survives):
    line = f"{LEAVE_ONE}; sleep 60"
    words = ["exec", "--workspace", workspace, "--audit", log, "--timeout", "2", "--", "sh", "-c"]
    quiet = {"stdin": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([FUMEHOOD, *words, line], **quiet) as process:
        eventually((workspace / "holding").exists)
        process.send_signal(signal.SIGSTOP)
        try:
            eventually(lambda: not survives())
        finally:
            process.send_signal(signal.SIGCONT)
    assert process.returncode == 124


def test_memory_too_small_to_start_is_named(workspace, log):
    ran = cli(
        "exec", "--workspace", workspace, "--audit", log, "--memory", "64KiB", "--", "sleep", "2"
    )
    assert "memory limit" in ran.stderr


def test_reserving_space_keeps_to_the_file_size_limit(supervisor, workspace):
    code = """
import ctypes, fcntl, os, struct
file, size = os.open('big', os.O_CREAT | os.O_RDWR), ctypes.c_long(8 << 20)
for mode in (0x1, 0x11, 0x41):
    ctypes.CDLL(None).fallocate(file, mode, ctypes.c_long(0), size)
for request in (0x40305828, 0x4030582A, 0x40305839):
    try: fcntl.ioctl(file, request, struct.pack('hhqq24x', 0, 0, 0, size.value))
    except OSError: pass
os.posix_fallocate(file, 0, 4096)
"""
    output(python(supervisor(sandbox={"file_size": "1MiB"}), code))
    assert 0 < (workspace / "big").stat().st_blocks * 512 <= 1 << 20
    subprocess.run([sys.executable, "-c", code], cwd=workspace, check=True)
    assert (workspace / "big").stat().st_blocks * 512 > 1 << 20


def test_memory_kill_inside_a_pipeline_is_no_success(limited):
    hog = "x = b'x' * (200 << 20); import time; time.sleep(20)"
    result = sh(limited(memory="64MiB"), f'{sys.executable} -c "{hog}" | cat')
    assert (result.status, result.limit) == ("killed", "memory")


def test_file_cut_short_inside_a_pipeline_is_reported(supervisor):
    line = "head -c 9000 /dev/zero > big | true"
    assert [w.code for w in sh(supervisor(sandbox={"file_size": 4096}), line).warnings] == [
        "limit_reached"
    ]
    assert sh(supervisor(), line).warnings == []


def test_time_limit_ends_the_wait_for_a_reader_that_has_stalled(workspace, log):
    words = ["exec", "--workspace", workspace, "--audit", log, "--timeout", "1", "--"]
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([FUMEHOOD, *words, "head", "-c", "9000000", "/dev/zero"], **pipes) as run:
        assert run.wait(60) == 124
