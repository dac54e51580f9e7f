"""Hosts that fork: multiprocessing, pre-forking servers and data loaders."""

import subprocess
import sys
import textwrap

import pytest

from support import logged_calls, without_notice

PRELUDE = """
import concurrent.futures.thread, multiprocessing, os, sys, threading, time
from fumehood import ConfigurationError, Supervisor
ws, log = sys.argv[1:]
fork = multiprocessing.get_context("fork")
def forked(work):
    worker = fork.Process(target=work, daemon=True)
    worker.start()
    return worker
def idle_worker():
    return forked(fork.Event().wait)
"""


@pytest.fixture
def host(workspace, log):
    """Gives the lines that a host program prints. One that hangs fails the test."""

    def run(source):
        command = [sys.executable, "-Wignore", "-uPc", PRELUDE + textwrap.dedent(source)]
        done = subprocess.run(
            [*command, workspace, log], capture_output=True, text=True, timeout=90
        )
        assert (done.returncode, without_notice(done.stderr)) == (0, "")
        return done.stdout.splitlines()

    return run


@pytest.mark.parametrize("whose", ["Supervisor(ws, audit=log)", "hood"])
def test_worker_is_logged_after_its_parent_has_closed(host, log, whose):
    ids = host(f"""
        hood = Supervisor(ws, audit=log)
        print(*(hood.exec(["true"]).call_id for _ in range(3)), sep="\\n")
        begun, closed = fork.Event(), fork.Event()
        def work():
            mine = {whose}
            print(mine.exec(["true"]).call_id)
            begun.set(), closed.wait()
            print(mine.exec(["true"]).call_id)
            os._exit(0)
        worker = forked(work)
        begun.wait(), hood.close(), closed.set(), worker.join()
    """)
    assert [(each["call_id"], each["status"]) for each in logged_calls(log)] == [
        (call_id, "executed") for call_id in ids
    ]
    assert len(ids) == 5


@pytest.mark.parametrize("setting", ["hood.grant('calc', uses=1)", "hood.close()"])
def test_what_cannot_be_shared_is_refused_at_once(host, setting):
    (said,) = host(f"""
        hood = Supervisor(ws, audit=log)
        {setting}
        def work():
            try: hood.call("calc", dict(expression="1"))
            except ConfigurationError as error: print(error)
        forked(work).join()
    """)
    assert "make a new one in this process" in said


def test_forking_beside_busy_threads_hangs_neither_side(host):
    assert (
        host("""
        hood, stop = Supervisor(ws, audit=log), threading.Event()
        def busy():
            while not stop.is_set():
                key = os.urandom(4).hex()
                assert hood.call("calc", dict(expression="1"), idempotency_key=key).value
        threads = [threading.Thread(target=busy) for _ in range(3)]
        [thread.start() for thread in threads]
        idle = [idle_worker() for _ in range(20) if not time.sleep(0.01)]
        for _ in range(4):
            forked(lambda: print(hood.call("calc", dict(expression="2")).value)).join()
        stop.set()
        [thread.join() for thread in threads]
    """)
        == ["2"] * 4
    )


@pytest.mark.parametrize("backend", ["auto", "directory"])
def test_idle_worker_keeps_no_pipe_open(host, backend):
    assert host(f"""
        sys.stderr = open(os.devnull, "w")
        hood = Supervisor(ws, audit=log, backend="{backend}")
        argv = ["sh", "-c", "touch begun; until [ -e go ]; do sleep 0.05; done; wc -c"]
        count = lambda: print(hood.exec(argv, stdin=b"x" * 10**6).stdout.strip())
        call = threading.Thread(target=count)
        call.start()
        while not os.path.exists(ws + "/begun"): time.sleep(0.01)
        idle_worker(), open(ws + "/go", "w").close(), call.join()
    """) == ["1000000"]


def test_idle_worker_keeps_no_lock_on_the_undo_store(host):
    assert host("""
        from fumehood.workspace.publishing.transaction import Transaction
        hood, apply = Supervisor(ws, audit=log, keep_undo=True), Transaction.apply
        Transaction.apply = lambda *words, **more: (idle_worker(), apply(*words, **more))[1]
        print(*(hood.exec(["touch", name]).status for name in "ab"))
    """) == ["executed executed"]
