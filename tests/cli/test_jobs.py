import json
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.executor.running import runner
from support import (
    FUMEHOOD,
    cli,
    eventually,
    json_lines,
    listing,
    logged_calls,
    sh,
    without_notice,
    write,
)

WAIT_FOR = "for i in $(seq 400); do [ -e {} ] && break; sleep 0.05; done; ls {}"


def line(command):
    return json.dumps({"tool": "run_terminal", "arguments": {"cmd": command}}) + "\n"


@pytest.fixture
def words(workspace, log, tmp_path):
    policy = write(tmp_path / "p.toml", "[session]\nmode = 'auto'\ntools = ['run_terminal']")
    return [
        "run",
        "--workspace",
        workspace,
        "--audit",
        log,
        "--policy",
        policy,
        "--json",
        "--jobs",
        "3",
        "-",
    ]


def test_calls_overlap_and_results_keep_their_order(words):
    lines = line(WAIT_FOR.format("b", "b")) + "oops {\n" + line("touch b; echo last")
    results = json_lines(cli(*words, input=lines).stdout)
    assert [(each["status"], each["stdout"]) for each in results] == [
        ("executed", "b\n"),
        ("rejected", ""),
        ("executed", "last\n"),
    ]


def test_result_comes_before_the_input_ends_and_a_signal_ends_running_calls(words, workspace, log):
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([FUMEHOOD, *words], text=True, bufsize=1, **pipes) as process:
        process.stdin.write(line("echo first"))
        assert json.loads(process.stdout.readline())["stdout"] == "first\n"
        process.stdin.write(line("touch started; sleep 20; touch late"))
        eventually((workspace / "started").exists)
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), without_notice(process.stderr.read())) == (143, "")
    assert [call["status"] for call in logged_calls(log)] == ["executed", "killed"]
    assert listing(workspace) == ["started"]


@pytest.mark.parametrize(("limit", "statuses"), [(1, {"executed"}), (4, {"executed", "failed"})])
def test_supervisor_bounds_how_many_run_at_once(supervisor, monkeypatch, limit, statuses):
    monkeypatch.setattr(runner, "MAX_AT_ONCE", limit)
    hood = supervisor()
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda _: sh(hood, "mkdir busy && sleep 0.7 && rmdir busy"), range(4))
        assert {result.status for result in results} == statuses
