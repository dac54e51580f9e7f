"""A started process, as its owner uses it, on each backend that runs here."""

import sys
import threading

import pytest

from fumehood.profiles.job import Job
from fumehood.profiles.profile import Limits
from support import eventually, start

pytestmark = pytest.mark.parametrize("backend", ["auto", "directory"])
WAITING = "import time; open('started', 'w').close(); time.sleep(40)"


def job(code, **options):
    return Job((sys.executable, "-I", "-c", code), **options)


def test_owner_talks_to_a_piped_process(hood):
    code = "import sys\nfor line in sys.stdin: print(line.strip().upper(), flush=True)\nexit('bye')"
    with start(hood, job(code, stdio="pipes")) as process, process.stdout, process.stderr:
        with process.stdin:
            for word in (b"one", b"two"):
                process.stdin.write(word + b"\n")
                assert process.stdout.readline().strip() == word.upper()
        assert (process.wait().exit_code, process.stderr.read().strip()) == (1, b"bye")


def test_wait_can_time_out_and_kill_ends_the_tree(hood, workspace):
    with start(hood, job(WAITING)) as process:
        eventually((workspace / "started").exists)
        with pytest.raises(TimeoutError):
            process.wait(0.05)
        threading.Thread(target=process.kill).start()
        outcome = process.wait()
        assert (outcome.killed, outcome.limit, process.wait()) == (True, None, outcome)


def test_ctrl_c_as_the_watchdog_starts_stays_a_ctrl_c(hood, monkeypatch):
    def interrupted(thread, start=threading.Thread.start):
        if thread._target.__name__ == "_guard":
            raise KeyboardInterrupt
        start(thread)

    monkeypatch.setattr(threading.Thread, "start", interrupted)
    with pytest.raises(KeyboardInterrupt), start(hood, job(WAITING)) as process:
        process.wait()


def test_limits_hold_while_nobody_waits(hood):
    with start(hood, job(WAITING, stdio="pipes"), Limits(seconds=0.5)) as process:
        with process.stdin, process.stdout, process.stderr:
            assert process.stdout.read() == b""
        assert process.wait().limit == "time"


def test_process_outlives_the_thread_that_started_it(hood):
    started, echo = [], job("print(input())", stdin=b"alive\n")
    thread = threading.Thread(target=lambda: started.append(start(hood, echo)))
    thread.start()
    thread.join()
    with started[0] as process:
        assert process.wait().stdout.kept.strip() == b"alive"
