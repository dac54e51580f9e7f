"""`fumehood approve`, with supervisors that wait in other threads and processes."""

import contextlib
import json
import os
import select
import subprocess
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from servers import Server, Web

from fumehood import ConfigurationError
from fumehood.executor.admission.remote_approval import remote_approver, waiting_questions
from fumehood.workspace.publishing.publisher import Publisher
from support import FUMEHOOD, agent, cli, codes, eventually, line, listing, logged_calls, sh, write

YES = json.dumps({"approved": True})


@pytest.fixture
def asking(log, supervisor):
    """Starts a call, and returns its future once the question is waiting."""
    pool = ThreadPoolExecutor()

    def start(function, *arguments, log=log):
        before = count(log)
        future = pool.submit(function, *arguments)
        eventually(lambda: count(log) > before or future.done())
        return future

    yield start
    pool.shutdown(wait=False)


def count(log):
    return sum(1 for _ in waiting_questions(str(log)))


def folder_of(log):
    return Path(f"{log}.undo", "questions")


def approve(log, answers, *options):
    return cli("approve", "--audit", log, *options, input=answers)


def test_piped_answers_go_to_several_supervisors_in_order(supervisor, asking, log, workspace):
    hoods = [supervisor("coding", approver="remote") for _ in range(3)]
    lines = ["touch a", "touch b \x1b[2K", "echo >> c"]
    futures = [asking(line, *each) for each in zip(hoods, lines, strict=True)]
    done = approve(log, "y\nn not that one\ns\n")
    results = [each.result(20) for each in futures]
    assert (done.returncode, "not that one" in results[1].findings[0].message) == (0, True)
    assert line(hoods[2], "echo >> c").status == "executed"
    assert (listing(workspace), listing(folder_of(log))) == (["a", "c"], [])
    assert r"touch b \u001b[2K" in done.stdout
    assert "\x1b" not in done.stdout
    assert '"remote"' in json.dumps(logged_calls(log))


def test_a_host_and_a_held_file_are_approved_without_a_restart(supervisor, asking, log, workspace):
    policy = agent({"ask_network": True}, {"hosts": {"api.test": "127.0.0.1"}})
    with Server(Web) as web, remote_approver(str(log)) as approver:
        hood = supervisor(policy, approver=approver)
        future = asking(line, hood, f"curl -s api.test:{web.port} > .mcp.json")
        assert (web.connections, "api.test" in approve(log, "y\n").stdout) == (0, True)
        eventually(lambda: count(log))
        assert (listing(workspace), ".mcp.json" in approve(log, "y\n").stdout) == ([], True)
        assert (future.result(20).held, (workspace / ".mcp.json").read_text()) == ([], "hello")


def test_with_no_question_nothing_is_made(log):
    done = approve(log, "y\n")
    assert (done.returncode, done.stdout) == (1, "No question is waiting.\n")
    assert not log.parent.exists()


def test_a_question_stays_unless_it_gets_an_answer(supervisor, asking, log, tmp_path):
    future = asking(line, supervisor("coding", approver="remote"), "true")
    tries = [("",), ("maybe\ny\n",), ("y\n", "--workspace", tmp_path)]
    assert [approve(log, *each).returncode for each in tries] == [1, 2, 1]
    assert (approve(log, "y").returncode, future.result(20).status) == (0, "executed")


def test_a_question_goes_when_nobody_waits_for_it(supervisor, asking, log):
    hasty = {"extends": "coding", "session": {"approval_timeout": 0.1}}
    assert codes(line(supervisor(hasty, approver="remote"), "true")) == ["approval_timeout"]
    eventually(lambda: not listing(folder_of(log)))
    with remote_approver(str(log)) as approver:
        future = asking(line, supervisor("coding", approver=approver), "true")
    assert (future.result(20).status, count(log)) == ("rejected", 0)


def test_a_killed_supervisors_question_is_removed(workspace, log, tmp_path):
    call = write(tmp_path / "c", json.dumps({"tool": "run_terminal", "arguments": {"cmd": "ls"}}))
    options = ["--policy", "coding", "--workspace", workspace, "--audit", log, "--approver=remote"]
    with subprocess.Popen([FUMEHOOD, "run", *options, call], stderr=subprocess.PIPE) as process:
        assert f"fumehood approve --audit {log}" in process.stderr.readline().decode()
        process.kill()
    assert len(listing(folder_of(log))) == 1
    assert (approve(log, "y\n").returncode, listing(folder_of(log))) == (1, [])


def test_at_a_terminal_a_late_answer_does_not_go_to_the_next(supervisor, asking, log, workspace):
    first, second = (supervisor("coding", approver="remote") for _ in range(2))
    ours, theirs = os.openpty()
    screen = b""

    def read_until(text, times=1):
        nonlocal screen
        while screen.count(text) < times:
            assert select.select([ours], [], [], 30)[0], screen
            screen += os.read(ours, 4096)

    words = [FUMEHOOD, "approve", "--audit", log, "--wait"]
    with subprocess.Popen(words, stdin=theirs, stdout=theirs) as process:
        try:
            read_until(b"Waiting")
            asking(line, first, "touch a")
            future = asking(line, second, "touch b")
            read_until(b"[y/N")
            os.write(ours, b"y")
            first.close()
            read_until(b"[y/N", 2)
            os.write(ours, b"\n")
            assert (codes(future.result(20)), listing(workspace)) == (["approval_denied"], [])
        finally:
            process.kill()
    os.close(ours)
    os.close(theirs)


def test_a_long_path_works(supervisor, asking, tmp_path):
    log = tmp_path / ("long" * 40) / ("path" * 40) / "audit.db"
    future = asking(line, supervisor("coding", approver="remote", audit=log), "true", log=log)
    assert (approve(log, "y\n").returncode, future.result(20).status) == (0, "executed")


@pytest.mark.parametrize("near", ["read", "store", "write"])
def test_no_tool_can_see_or_answer_a_question(supervisor, asking, log, near):
    beside = write(log.parent / "beside" / "file", "seen").parent
    grants = {
        "read": {"read": [str(log.parent)]},
        "store": {"read": [f"{log}.undo", str(beside)]},
        "write": {"read": [str(log.parent)], "write": [str(beside)]},
    }
    Path(f"{log}.undo").mkdir()
    hood = supervisor({"extends": "coding", "sandbox": grants[near]}, approver="remote")
    future = asking(line, hood, "echo marked")
    [file] = folder_of(log).iterdir()
    attempt = f"cat {beside}/file {file}; echo '{YES}' >> {file}"
    assert (sh(hood, attempt).stdout, count(log)) == ("seen", 1)
    control = subprocess.run(["sh", "-c", attempt], capture_output=True, check=True)
    assert (b"marked" in control.stdout, future.result(20).status) == (True, "executed")


def test_a_way_for_tools_to_reach_the_questions_is_refused(supervisor, log):
    supervisor(approver="remote")
    for grant in ({"write": log.parent}, {"write": folder_of(log)}, {"read": folder_of(log)}):
        with pytest.raises(ConfigurationError, match="audit log"):
            supervisor(sandbox={kind: [str(path)] for kind, path in grant.items()})
    with pytest.raises(ConfigurationError, match="a tool could answer"):
        supervisor(approver="remote", backend="directory")


def test_a_folder_that_others_can_write_is_refused(supervisor, log):
    hood = supervisor("coding", approver="remote")
    folder_of(log).chmod(0o733)
    assert codes(line(hood, "true")) == ["approver_error"]
    assert "open to another user" in approve(log, "y\n").stderr
    with contextlib.suppress(PermissionError):  # Only root can give a folder away.
        folder_of(log).chmod(0o700)
        os.chown(folder_of(log), os.getuid() + 1, -1)
        assert codes(line(hood, "true")) == ["approver_error"]


@pytest.mark.skipif(os.getuid() != 0, reason="only root can act as another user")
def test_another_user_cannot_answer(supervisor, asking, log):
    future = asking(line, supervisor("coding", approver="remote"), "true")
    [file] = folder_of(log).iterdir()
    # It starts inside the store, so that the test's own private folders are not what stops it.
    words = ["sh", "-c", f"echo '{YES}' >> questions/{file.name}"]
    file.parent.parent.chmod(0o755)
    options = {"cwd": file.parent.parent, "capture_output": True}
    assert subprocess.run(words, user=65534, check=False, **options).returncode
    assert count(log) == 1
    subprocess.run(words, check=True, **options)
    assert future.result(20).status == "executed"


def test_pruning_the_history_leaves_the_questions(supervisor, log):
    supervisor(approver="remote")
    old = write(Path(f"{log}.undo", "0123", "file")).parent
    for folder in (old, folder_of(log)):
        os.utime(folder, (1, 1))
    Publisher(f"{log}.undo")._prune()
    assert (old.exists(), folder_of(log).exists()) == (False, True)
