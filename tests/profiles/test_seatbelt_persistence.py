"""Persistence and undo, against the stand-in for sandbox-exec. No Mac takes part.

The stand-in does not confine a shell, so each line here touches only its own files and processes.
"""

import os
import signal
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest
from seatbelt import modelled, script
from servers import Server, Web

from fumehood import ConfigurationError
from fumehood.profiles.job import Job
from fumehood.workspace.tracking.tracker import Tracker
from support import (
    SECRET,
    agent,
    backend_of,
    cell,
    eventually,
    is_running,
    line,
    output,
    profile_of,
    python,
    warned,
    write,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the stand-in needs Linux")


@pytest.fixture
def hood(under):
    return under(modelled(), policy="agent")


def test_state_names_and_scratch_last_under_one_sandbox_exec(hood):
    first = output(line(hood, "mkdir sub; cd sub; export N=1; echo a > $TMPDIR/a; echo $PPID"))
    cell(hood, "n = 41")
    result = line(hood, "echo ${PWD##*/} $N $(cat $TMPDIR/a) $PPID")
    assert (output(result), result.warnings) == (f"sub 1 a {first}", [])
    assert {"best-effort-limits", "best-effort-tree-kill"} <= set(result.enforcement.layers)
    assert cell(hood, "n + 1").value == "42"


def test_a_job_is_named_logged_and_ended_by_a_later_call(hood, marker):
    (job,) = line(hood, f"sh -c 'sleep 0.3; echo later; exec sleep {marker}' &").jobs
    assert marker in job.command
    eventually(lambda: "later" in hood.call("read_file", {"path": job.output}).text)
    assert output(line(hood, f"kill {job.pid}")) == ""
    eventually(lambda: not is_running(marker))
    eventually(lambda: not hood._stages.runner.sandboxes.has_processes())


def test_a_timeout_ends_that_call_and_leaves_the_rest(hood, marker):
    output(line(hood, f"sleep {marker}1 &"))
    result = line(hood, f"setsid sleep {marker}2 & (sleep {marker}3 &); wait", timeout=1)
    assert (result.limit, result.jobs) == ("time", [])
    assert [is_running(f"{marker}{n}") for n in (1, 2, 3)] == [True, False, False]
    hood.close()
    assert not is_running(f"{marker}1")


def test_an_interrupted_cell_keeps_its_names_and_earlier_jobs(hood, marker):
    cell(hood, f"import subprocess as s; kept = s.Popen(['sleep', '{marker}1'])")
    code = f"lost = s.Popen(['sleep', '{marker}2']); lost.wait()"
    assert cell(hood, code, timeout=1).limit == "time"
    assert cell(hood, f"import os; os.system('sleep {marker}3')", timeout=1).limit == "time"
    assert cell(hood, "kept.poll(), lost.wait()").value == "(None, -9)"


def test_an_interactive_job_is_answered_and_ends_with_the_sandbox(hood, marker):
    (job,) = line(hood, f"read -p '? ' a; echo got $a; sleep {marker}", interactive=True).jobs
    typed = hood.call("send_input", {"pid": job.pid, "text": "it\n", "timeout": 1})
    assert "got it" in typed.stdout
    eventually(lambda: is_running(marker))
    hood.reset()
    assert not is_running(marker)


@pytest.mark.parametrize(("name", "cause"), [("KILL", "was killed"), ("STOP", "was stopped")])
@pytest.mark.parametrize("is_in_a_call", [True, False])
def test_the_sandbox_ends_with_its_first_process(hood, marker, name, cause, is_in_a_call):
    first = int(output(line(hood, f"sleep {marker}1 & echo $PPID")))
    eventually(lambda: is_running(f"{marker}1"))
    if is_in_a_call:
        result = line(hood, f"kill -{name} $PPID; sleep {marker}2")
        assert (result.status, is_running(f"{marker}2")) == ("killed", False)
    else:
        os.kill(first, signal.Signals[f"SIG{name}"])
    eventually(lambda: not is_running(f"{marker}1"))
    result = line(hood, "true")
    assert (warned(result), cause in result.text) == (["sandbox_restarted"], True)
    assert not psutil.pid_exists(first)


def test_any_other_signal_leaves_the_first_process_alone(hood):
    first = output(line(hood, "kill -TERM $PPID; kill -INT $PPID; echo $PPID"))
    assert output(line(hood, "echo $PPID")) == first


@pytest.mark.parametrize(
    ("limit", "hog"),
    [
        (
            {"memory": "60MiB"},
            f"{sys.executable} -c 'a = b\"a\" * (100 << 20); input()' < $TMPDIR/f",
        ),
        ({"scratch": "2MiB"}, "head -c 4M /dev/urandom > $TMPDIR/big"),
    ],
)
def test_limits_hold_between_calls(under, marker, tmp_path, limit, hog):
    hood, go = under(modelled(), policy=agent(sandbox=limit)), tmp_path / "go"
    later = f"until [ -e {go} ]; do sleep 0.01; done; {hog}"
    output(line(hood, f"mkfifo $TMPDIR/f; sleep {marker} 5<> $TMPDIR/f & ({later}) &"))
    eventually(lambda: is_running(marker))
    go.touch()
    eventually(lambda: not is_running(marker))
    assert "passed the limit" in line(hood, "true").text


def test_a_full_scratch_space_can_be_emptied(under):
    hood = under(modelled(), policy=agent(sandbox={"scratch": "2MiB"}))
    assert line(hood, "head -c 8M /dev/urandom > $TMPDIR/big").limit == "disk"
    assert output(line(hood, "sleep 0.2; rm $TMPDIR/big; echo ok")) == "ok\n"


def test_jobs_end_when_the_supervisor_is_killed(workspace, log, tmp_path, marker):
    code = f"""
import sys, fumehood, fumehood.executor.assembly
from fumehood.profiles.macos.backend import Seatbelt
fumehood.executor.assembly.select_backend = lambda *_: Seatbelt(sandbox_exec=sys.argv[3])
hood = fumehood.Supervisor(sys.argv[1], 'agent', audit=sys.argv[2])
hood.call('run_terminal', {{'cmd': 'sleep {marker}1 &'}})
hood.call('run_terminal', {{'cmd': 'sleep {marker}2', 'interactive': True, 'timeout': 0.2}})
print(flush=True); sys.stdin.read()"""
    words = [workspace, log, script(tmp_path / "sandbox-exec", modelled())]
    with subprocess.Popen(
        [sys.executable, "-P", "-c", code, *words],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as host:
        host.stdout.readline()
        eventually(lambda: is_running(f"{marker}1") and is_running(f"{marker}2"))
        host.kill()
    eventually(lambda: not (is_running(f"{marker}1") or is_running(f"{marker}2")))


def test_the_gateway_lasts_for_a_job(under, workspace, tmp_path):
    with Server(Web) as web:
        host, go = f"api.test:{web.port}", tmp_path / "go"
        settings = {"network": [host], "hosts": {"api.test": "127.0.0.1"}}
        hood = under(modelled(), policy=agent(sandbox=settings))
        output(line(hood, f"(until [ -e {go} ]; do sleep 0.01; done; curl -s {host} > got) &"))
        go.touch()
        got = workspace / "got"
        eventually(lambda: got.exists() and got.read_text() == "hello")


def test_publish_is_refused(under):
    with pytest.raises(ConfigurationError, match="cannot listen"):
        under(modelled(), policy=agent(sandbox={"publish": [8123]}))


def test_a_given_home_outlasts_the_sandbox(under, tmp_path):
    hood, home = under(modelled()), tmp_path / "home"
    home.mkdir()
    profile = replace(profile_of(hood), home=str(home))
    code = "import os; print(1, file=open(os.environ['HOME'] + '/note', 'a'), flush=True)"
    for _ in range(2):
        assert backend_of(hood).run(profile, Job((sys.executable, "-c", code))).exit_code == 0
    assert (home / "note").read_text() == "1\n1\n"


@pytest.mark.parametrize("grants_the_parent", [False, True])
def test_a_call_sees_the_copy_and_not_the_workspace(under, workspace, tmp_path, grants_the_parent):
    write(workspace / "note", "old")
    write(workspace / ".env", SECRET)
    read = [str(tmp_path)] if grants_the_parent else []
    policy = {"sandbox": {"read": read}, "session": {"keep_undo": True}}
    hood = under(modelled(), policy=policy)
    assert output(python(hood, "open('note', 'a').write('er'); print(open('note').read())"))
    for name in ("note", ".env"):
        assert python(hood, f"print(open({str(workspace / name)!r}).read())").stdout == ""
    assert (workspace / "note").read_text() == "older"
    assert hood.undo().status == "executed"
    assert (workspace / "note").read_text() == "old"


def test_a_running_job_does_not_have_the_trees_walked_all_the_time(hood, marker, monkeypatch):
    output(line(hood, f"sleep {marker} &"))
    walks, walk, began = [], Tracker._take_snapshot, time.monotonic()
    monkeypatch.setattr(Tracker, "_take_snapshot", lambda self: (walks.append(1), walk(self))[1])
    eventually(lambda: len(walks) >= 6)
    assert time.monotonic() - began > 0.4


@pytest.mark.parametrize("spaced", ["log", "workspace"])
def test_a_space_in_a_path_breaks_no_environment(under, tmp_path, monkeypatch, spaced):
    monkeypatch.setenv("HOME", str(write(tmp_path / "home/.keep").parent))
    paths = {"log": tmp_path / "log", "workspace": tmp_path / "deep"}
    paths[spaced] = tmp_path / "Application Support"
    folder = write(paths["workspace"] / "a/b/ws/.keep").parent
    hood = under(modelled(), policy="agent", folder=folder, audit=paths["log"] / "audit.db")
    copy = output(line(hood, "pwd")).strip()
    assert (" " in copy, Path(copy) != folder) == (spaced == "workspace", True)
    if spaced == "log":
        (folder / "env/bin").mkdir(parents=True)
        write(folder / "env/pyvenv.cfg")
        (folder / "env/bin/sh").symlink_to("/bin/sh")
        write(folder / "env/bin/tool", f"#!{folder}/env/bin/sh\necho ran\n", 0o755)
        assert output(line(hood, "env/bin/tool")) == "ran\n"
