import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import codes, eventually, logged_calls, write

POLICY = "[session]\nmode = 'auto'\ntools = ['run_terminal', 'create_note']"
COUNT = {"cmd": "echo >> count; sleep 0.3; seq 3000"}


@pytest.fixture
def policy(tmp_path):
    return write(tmp_path / "p.toml", POLICY)


@pytest.fixture
def elsewhere(workspace, policy, log):
    """Starts the keyed call in another process."""

    def start(arguments):
        code = (
            "from fumehood.executor import Supervisor\n"
            f"hood = Supervisor('{workspace}', '{policy}', audit='{log}')\n"
            f"r = hood.call('run_terminal', {arguments}, idempotency_key='k')\n"
            "print(r.status, r.call_id)"
        )
        return subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE, text=True)

    return start


def runs(workspace):
    return len((workspace / "count").read_text())


def test_retry_returns_the_recorded_result_across_restarts(supervisor, policy, workspace, log):
    first = supervisor(policy).call("run_terminal", COUNT, idempotency_key="k")
    again = supervisor(policy).call("run_terminal", COUNT, idempotency_key="k")
    assert (again.to_dict(), runs(workspace)) == ({**first.to_dict(), "replayed": True}, 1)
    assert logged_calls(log)[1]["replay_of"] == first.call_id
    supervisor(policy).call("run_terminal", COUNT, idempotency_key="other")
    assert runs(workspace) == 2


def test_retry_is_not_refused_for_what_the_first_attempt_did(supervisor, policy):
    hood = supervisor(policy)
    hood.grant("create_note", uses=1)
    note = {"filename": "a.md", "content": ""}
    assert [hood.call("create_note", note, idempotency_key="k").status for _ in "ab"] == [
        "executed"
    ] * 2


def test_same_key_with_other_arguments_is_refused(supervisor, policy, workspace):
    hood = supervisor(policy)
    hood.call("run_terminal", COUNT, idempotency_key="k")
    other = hood.call("run_terminal", {"cmd": "echo >> count"}, idempotency_key="k")
    assert (codes(other), runs(workspace)) == (["idempotency_conflict"], 1)


def test_call_that_never_ran_leaves_the_key_free(supervisor, policy, workspace, monkeypatch):
    assert (
        supervisor("coding").call("run_terminal", COUNT, idempotency_key="k").status == "rejected"
    )
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "/nowhere")
        hood = supervisor(policy, backend="bubblewrap")
        failed = hood.call("run_terminal", COUNT, idempotency_key="k")
    assert failed.status == "sandbox_error"
    supervisor(policy).call("run_terminal", COUNT, idempotency_key="k")
    assert runs(workspace) == 1


def test_one_user_cannot_read_anothers_result(supervisor, policy, workspace):
    for user in ("ada", "bob"):
        assert (
            not supervisor(policy, user=user)
            .call("run_terminal", COUNT, idempotency_key="k")
            .replayed
        )


def test_concurrent_threads_and_processes_run_it_once(supervisor, policy, workspace, elsewhere):
    processes = [elsewhere(COUNT) for _ in range(3)]
    hood = supervisor(policy)
    with ThreadPoolExecutor(4) as pool:
        results = list(
            pool.map(lambda _: hood.call("run_terminal", COUNT, idempotency_key="k"), range(4))
        )
    answers = {process.communicate()[0].strip() for process in processes}
    answers |= {f"{result.status} {result.call_id}" for result in results}
    assert (answers, runs(workspace)) == ({f"executed {results[0].call_id}"}, 1)


def test_attempt_without_an_outcome_is_unknown_and_not_rerun(
    supervisor, policy, workspace, elsewhere
):
    slow = {"cmd": "echo >> count; sleep 20"}
    with elsewhere(slow) as process:
        eventually(lambda: (workspace / "count").exists() and runs(workspace))
        process.kill()
    result = supervisor(policy).call("run_terminal", slow, idempotency_key="k")
    assert (codes(result), runs(workspace)) == (["outcome_unknown"], 1)
