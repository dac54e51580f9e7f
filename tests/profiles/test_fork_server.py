"""What the fast path adds to the risks. The conformance suite covers the rest of it."""

import contextlib
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fumehood.executor import tool
from fumehood.profiles.linux import pool, system
from support import (
    SECRET,
    eventually,
    is_fast,
    listing,
    logged_calls,
    output,
    python,
    servers,
    sh,
    write,
)

pytestmark = pytest.mark.bubblewrap("the fork server makes namespaces")


def with_server(hood):
    sh(hood, "true")
    assert is_fast(sh(hood, "true"))
    return hood


def test_single_call_starts_no_server_and_closing_ends_one(hood, workspace):
    assert (is_fast(sh(hood, "true")), servers(workspace)) == (False, [])
    assert is_fast(sh(hood, "true"))
    assert len(servers(workspace)) == 1
    hood.close()
    eventually(lambda: not servers(workspace))


LEAVE_TRACES = """
import ctypes, os, socket, subprocess
for folder in ('/tmp', '/dev/shm', os.environ['HOME']):
    open(folder + '/trace', 'w')
ctypes.CDLL(None).shmget(1234, 4096, 0o1600)
server = socket.create_server(('127.0.0.1', 4321))
pty = os.openpty()
subprocess.Popen(['sleep', '20'], pass_fds=[server.fileno(), *pty], start_new_session=True)
"""
FIND_TRACES = """
import ctypes, os, socket
print([
    any(os.path.exists(f + '/trace') for f in ('/tmp', '/dev/shm', os.environ['HOME'])),
    ctypes.CDLL(None).shmget(1234, 0, 0) >= 0,
    socket.socket().connect_ex(('127.0.0.1', 4321)) == 0,
    os.listdir('/dev/pts') != ['ptmx'],
    sum(name.isdigit() for name in os.listdir('/proc')) > 2,
], flush=True)
"""


def test_each_private_file_of_proc_is_covered_and_read_only(hood):
    mounts = output(sh(with_server(hood), "cat /proc/self/mountinfo")).splitlines()
    latest = {fields[4]: fields for fields in map(str.split, mounts)}
    for path in system.private_proc_files():
        assert latest[path][3] == "/null"
        assert {"ro", "nodev"} <= set(latest[path][5].split(","))


def test_nothing_passes_to_a_later_or_a_concurrent_call(hood, workspace):
    with_server(hood)
    assert output(python(hood, LEAVE_TRACES + FIND_TRACES)) == f"{[True] * 5}\n"
    wait = "open('left', 'w')\nimport time\nfor _ in range(400):\n"
    wait += "    if os.path.exists('go'): break\n    time.sleep(0.05)"
    with ThreadPoolExecutor() as threads:
        running = threads.submit(python, hood, LEAVE_TRACES + wait)
        eventually((workspace / "left").exists)
        beside = python(hood, FIND_TRACES)
        (workspace / "go").touch()
    after = python(hood, FIND_TRACES)
    assert all(map(is_fast, (running.result(), beside, after)))
    assert output(beside) == output(after) == f"{[False] * 5}\n"


def test_function_starts_afresh_and_holds_nothing_of_the_servers(supervisor):
    @tool
    def inspect(mark: str) -> list:
        import gc
        import json
        import random

        needle = "earlier" + "-argument"
        seen = [hasattr(json, "mark"), "MARK" in os.environ]
        json.mark = os.environ["MARK"] = mark
        gc.unfreeze()
        holders = (each for each in gc.get_objects() if isinstance(each, dict))
        seen.append(any(each.get("mark") == needle for each in holders))
        return [seen, sorted(os.listdir("/proc/self/fd")), random.random()]

    hood = supervisor(tools=[inspect])
    *_, first, second = (
        hood.call("inspect", {"mark": m}) for m in ["earlier-argument"] * 3 + ["x"]
    )
    assert (is_fast(first), is_fast(second)) == (True, True)
    assert (first.value[0], second.value[0]) == ([False, False, True], [False] * 3)
    assert second.value[1] == ["0", "1", "2", "3", "4"]  # The last is the listing's own.
    assert first.value[2] != second.value[2]


def test_installed_package_is_imported_once_and_the_hosts_code_never_ahead(supervisor, tmp_path):
    source = (
        "import os, sys\nloaded_by = os.getpid()\nahead = 'pydantic' in sys.modules\n"
        "def f():\n    import pydantic\n    return [ahead, loaded_by == os.getpid()]"
    )
    entry = {"name": "f", "function": f"{write(tmp_path / 't.py', source)}:f", "risk_level": "low"}
    hood = supervisor({"tools": [entry]})
    assert [hood.call("f").value for _ in range(2)] == [[False, True], [True, True]]


def test_tool_cannot_see_signal_or_answer_for_the_server(hood, workspace):
    (server,) = servers(with_server(hood) and workspace)
    forge = "for n in 3 4 5 6 7 8 9; do (echo 'exit 0 0 0 0 0' >&$n) 2>/dev/null; done"
    result = sh(hood, f"echo /proc/[0-9]*; kill -9 1 {server.pid}; {forge}; exit 3")
    assert (result.stdout, result.exit_code) == ("/proc/1 /proc/2\n", 3)
    assert (is_fast(sh(hood, "true")), servers(workspace)) == (True, [server])


def test_file_hidden_or_protected_after_the_server_started_is_covered(hood, workspace):
    with_server(hood)
    for _ in range(2):
        # The second time, these replace files that the server has mounted over.
        for name in ("app/.env", ".git/config"):
            write(workspace / "new", SECRET).replace(write(workspace / name))
        results = [sh(hood, "cat app/.env; echo x > .git/config") for _ in range(3)]
        assert [result.stdout for result in results] == [""] * 3
        assert (is_fast(results[-1]), (workspace / ".git/config").read_text()) == (True, SECRET)


def test_replaced_workspace_or_grant_is_seen_afresh(supervisor, workspace, tmp_path):
    data = write(tmp_path / "data.txt", "old")
    hood = with_server(supervisor(sandbox={"read": [data]}))
    write(tmp_path / "new.txt", "new").replace(data)
    assert output(hood.exec(["cat", data])) == "new"
    with_server(hood)
    workspace.rename(tmp_path / "before")
    workspace.mkdir()
    sh(hood, "touch made")
    assert (listing(workspace), listing(tmp_path / "before")) == (["made"], [])


def test_crashed_server_is_replaced_and_no_record_is_lost(hood, workspace, log):
    (server,) = servers(with_server(hood) and workspace)
    with ThreadPoolExecutor() as threads:
        running = threads.submit(sh, hood, "touch started; sleep 20")
        eventually((workspace / "started").exists)
        server.kill()
    results = [sh(hood, "echo >> count") for _ in range(3)]
    assert (is_fast(results[-1]), (workspace / "count").read_text()) == (True, "\n" * 3)
    statuses = [call["status"] for call in logged_calls(log)]
    assert statuses == ["executed"] * 2 + [running.result().status] + ["executed"] * 3
    assert running.result().status == "killed"


def test_machine_that_refuses_the_server_gets_the_plain_path(supervisor, tmp_path, monkeypatch):
    script = (
        f'#!/bin/sh\ncase "$*" in *fork_server*) exit 1;; esac\nexec {shutil.which("bwrap")} "$@"'
    )
    write(tmp_path / "stub/bwrap", script, 0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/stub:{os.environ['PATH']}")
    hood = supervisor()
    results = [sh(hood, "cat; touch ../out", stdin="text") for _ in range(8)]
    assert {(r.stdout, r.exit_code, is_fast(r)) for r in results} == {("text", 1, False)}
    assert not (tmp_path / "out").exists()
    sums = [hood.call("calc", {"expression": "1+1"}) for _ in range(8)]
    assert ({each.value for each in sums}, is_fast(sums[-1])) == ({2}, False)


def test_limit_reached_by_one_call_is_not_held_against_the_next(supervisor):
    hood = with_server(supervisor(sandbox={"processes": 5}))
    assert sh(hood, "for i in $(seq 12); do sleep 1 & done; wait").limit == "processes"
    assert [sh(hood, "sleep 0.1; exit 1").limit for _ in range(4)] == [None] * 4


def test_number_of_servers_is_bounded(hood, workspace, monkeypatch):
    monkeypatch.setattr(pool, "_MAX_SOURCES", 2)

    def fast_after_a_first_call(megabytes):
        return [is_fast(sh(hood, "true", memory=f"{megabytes}MB")) for _ in range(2)][1]

    monkeypatch.setattr(pool, "_IDLE_SECONDS", 3600)
    assert list(map(fast_after_a_first_call, (50, 51, 52))) == [True, True, False]
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0)
    assert fast_after_a_first_call(53)
    eventually(lambda: len(servers(workspace)) == 2)


def test_nine_profiles_in_rotation_all_reach_the_fast_path(hood):
    rounds = [[is_fast(sh(hood, "true", memory=f"{50 + n}MB")) for n in range(9)] for _ in range(3)]
    assert rounds == [[False] * 9, [True] * 9, [True] * 9]


def test_file_that_is_hidden_anew_again_and_again_does_not_turn_the_fast_path_off(hood, workspace):
    for _ in range(6):
        (workspace / ".env").unlink(missing_ok=True)
        write(workspace / ".env", SECRET)
        results = [sh(hood, "cat .env") for _ in range(3)]
        assert ([each.stdout for each in results], is_fast(results[-1])) == ([""] * 3, True)
    eventually(lambda: len(servers(workspace)) == 1)


def test_a_commands_variables_are_its_own(hood):
    results = [sh(hood, "echo $A$B", env=env) for env in ({"A": "1"}, {"A": "2"}, {"B": "3"}, {})]
    assert [each.stdout for each in results] == ["1\n", "2\n", "3\n", "\n"]
    assert all(map(is_fast, results[1:]))


def test_folder_that_stands_in_for_tmp_takes_the_fast_path(hood, tmp_path):
    (kept := tmp_path / "kept").mkdir()
    results = [sh(hood, "echo >> /tmp/count", tmp=kept) for _ in range(3)]
    assert ((kept / "count").read_text(), is_fast(results[-1])) == ("\n" * 3, True)
    assert output(sh(hood, "ls /tmp/count 2>/dev/null; true")) == ""


@pytest.mark.parametrize("ending", ["exit", "kill"])
def test_server_does_not_outlive_a_supervisor_that_forked(workspace, log, ending):
    code = f"""
import os, sys, psutil
from fumehood.executor import Supervisor
hood = Supervisor('{workspace}', audit='{log}')
hood.exec(['true']), hood.exec(['true'])
print(*(each.pid for each in psutil.Process().children(recursive=True)), flush=True)
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
os.kill(os.getpid(), 9) if '{ending}' == 'kill' else sys.exit()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-W", "ignore", "-c", code], **pipes) as process:
        started = list(map(int, process.stdout.readline().split()))
        assert len(started) >= 2

        def is_gone(pid):
            try:
                return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
            except psutil.NoSuchProcess:
                return True

        eventually(lambda: all(map(is_gone, started)))


def test_only_known_packages_are_loaded_ahead(supervisor, tmp_path):
    """Any other may make files, threads or random values as it loads, which calls would share."""
    source = "import sys\nahead = 'psutil' in sys.modules\nimport psutil\ndef f(): return ahead"
    entry = {"name": "f", "function": f"{write(tmp_path / 't.py', source)}:f", "risk_level": "low"}
    hood = supervisor({"tools": [entry]})
    results = [hood.call("f") for _ in range(2)]
    assert [(each.value, is_fast(each)) for each in results] == [(False, False), (False, True)]


def test_stopped_server_neither_holds_up_a_call_nor_outlives_its_supervisor(
    hood, workspace, monkeypatch
):
    monkeypatch.setattr("fumehood.profiles.linux.bubblewrap.fork_server._READY_SECONDS", 0.5)
    (server,) = servers(with_server(hood) and workspace)
    server.suspend()
    try:
        assert [sh(hood, "true").status for _ in range(4)] == ["executed"] * 4
        hood.close()
        eventually(lambda: not servers(workspace))
    finally:
        with contextlib.suppress(psutil.NoSuchProcess):
            server.kill()
