"""Nothing is polled for a sandbox whose jobs sleep, and its guards act once one of them wakes."""

import contextlib
import gc
import os
import resource
import sys
import time

import psutil
import pytest

from support import agent, eventually, is_running, line, output, warned, write

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="other systems poll")

HOLD = f"{sys.executable} -c 'import time; held = b\"x\" * (100 << 20); time.sleep(60)'"
FORK = "for n in $(seq 30); do sleep 60 & done"


@pytest.fixture(autouse=True)
def _no_periodic_looks(monkeypatch):
    """Then only a notice, or a job's CPU clock, can wake the supervisor."""
    monkeypatch.setattr("fumehood.executor.running.sandboxes._IDLE_SECONDS", 3600)
    monkeypatch.setattr("fumehood.executor.changes.follower._IDLE_SECONDS", 3600)


@pytest.fixture
def _sampled(monkeypatch):
    monkeypatch.setattr("fumehood.profiles.linux.delegation.delegated_parents", lambda: None)


def first_process(hood):
    (entry,) = hood._stages.runner.sandboxes._entries.values()
    return psutil.Process(entry.sandbox.pid)


def is_at_rest(hood):
    """Polling would wake the first process and the monitor's thread 20 times a second."""
    monitor = psutil.Process(hood._stages.runner.sandboxes._monitor.native_id)
    watched = first_process(hood), monitor

    def wakeups():
        return sum(each.num_ctx_switches().voluntary for each in watched)

    before = wakeups()
    time.sleep(0.5)
    return wakeups() - before <= 1


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def sleep_and_then(hood, marker, script):
    """Gives what wakes the job. Its shell then forks, and itself sleeps again at once."""
    output(line(hood, f"(sleep 3600; {script}; sleep {marker}) &"))

    def sleepers():
        jobs = first_process(hood).children(True)
        with contextlib.suppress(psutil.NoSuchProcess):  # The call's own shell may just be ending.
            return [each for each in jobs if each.cmdline() == ["sleep", "3600"]]

    eventually(sleepers)
    eventually(lambda: is_at_rest(hood))
    return sleepers()[0].kill


@pytest.mark.usefixtures("_sampled")
@pytest.mark.parametrize(
    ("limit", "script", "reason"),
    [
        ({"memory": "60MiB"}, HOLD, "memory"),
        ({"processes": 20}, FORK, "processes"),
        ({"scratch": "2MiB"}, "head -c 8M /dev/zero > $TMPDIR/large", "scratch"),
        ({"disk": "1MiB"}, "head -c 3M /dev/zero > large", "sandbox.disk"),
    ],
    ids=["memory", "processes", "scratch", "disk"],
)
def test_a_limit_stops_a_job_that_wakes(supervisor, marker, limit, script, reason):
    hood = supervisor(agent(sandbox=limit))
    wake = sleep_and_then(hood, marker, script)
    first = first_process(hood)
    wake()
    eventually(lambda: has_ended(first))
    assert any(reason in each.message for each in line(hood, "true").warnings)


@pytest.mark.usefixtures("_sampled")
def test_within_the_limits_the_same_job_runs_on(hood, workspace, marker):
    files = "head -c 8M /dev/zero > $TMPDIR/large; head -c 3M /dev/zero > large"
    sleep_and_then(hood, marker, f"{HOLD} & {FORK}; {files}; touch done")()
    eventually((workspace / "done").exists)
    eventually(lambda: is_running(marker) and is_at_rest(hood))
    assert warned(line(hood, "true")) == ["background_changes"]


def test_the_owners_edit_reaches_a_sleeping_job(hood, workspace, marker):
    sleep_and_then(hood, marker, "true")
    write(workspace / "a", "new")
    copy = type(workspace)(hood._stages.runner._synchronizer.copy.path)
    eventually((copy / "a").exists)


def test_a_write_that_raises_no_notice_is_published(hood, workspace, marker):
    write(workspace / "a", "old")
    code = (
        "import mmap, os, signal; file = open('a', 'r+b'); view = mmap.mmap(file.fileno(), 0); "
        "open('ready', 'w').close(); os.system('sleep 3600'); view[:] = b'new'; signal.pause()"
    )
    output(line(hood, f'{sys.executable} -c "{code}" & until [ -e ready ]; do sleep 0.01; done'))
    eventually(lambda: is_at_rest(hood))
    (sleeper,) = [each for each in first_process(hood).children(True) if each.name() == "sleep"]
    sleeper.kill()
    eventually(lambda: (workspace / "a").read_text() == "new")


@pytest.mark.filterwarnings("ignore::ResourceWarning")  # The collector closes half-made pipes.
def test_with_no_descriptors_left_a_call_fails_and_the_jobs_stay(hood, marker):
    output(line(hood, f"sleep {marker} &"))
    eventually(lambda: is_at_rest(hood))
    limits, results = resource.getrlimit(resource.RLIMIT_NOFILE), []
    for spare in range(1, 6):
        with contextlib.ExitStack() as taken:
            taken.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
            files = [taken.enter_context(open(os.devnull)) for _ in range(spare)]
            resource.setrlimit(resource.RLIMIT_NOFILE, (files[-1].fileno() + 1, limits[1]))
            for file in files:
                file.close()
            results.append(line(hood, "true"))
    gc.collect()
    assert {result.status for result in results} == {"sandbox_error"}
    assert "Too many open files" in results[-1].error
    assert line(hood, "true").status == "executed"
    assert is_running(marker)
