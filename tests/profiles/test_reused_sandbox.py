"""What it adds to the risks that built-ins are forked in a sandbox that stays open."""

import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from fumehood.executor import tool
from support import SECRET, agent, eventually, logged_calls, output, servers, sh, write

FILES = agent({"persistent": False}, {"cache": False})


def read(hood, path="a", **more):
    return hood.call("read_file", {"path": path, **more})


def has_ended(process):
    """Under Landlock it is our own child, which stays a zombie until the next call."""
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.fixture
def warm(supervisor, workspace):
    """Gives a supervisor, and process 1 of the sandbox for its reading calls."""

    def make(**sandbox):
        write(workspace / "a", "text\n")
        hood = supervisor({**FILES, "sandbox": FILES["sandbox"] | sandbox})
        assert read(hood).value == "text\n"
        (first_process,) = servers(workspace)
        return hood, first_process

    return make


def test_one_sandbox_serves_call_after_call_and_ends_with_its_supervisor(warm, workspace):
    hood, first_process = warm()
    assert read(hood, "absent").status == "failed"
    write(workspace / "a", "new\n")
    result = read(hood)
    assert (result.value, result.stderr, servers(workspace)) == ("new\n", "", [first_process])
    assert first_process.children() == []
    hood.close()
    eventually(lambda: not first_process.is_running())


@pytest.mark.bubblewrap("it counts on a new PID namespace")
def test_functions_and_commands_never_run_in_one(supervisor):
    @tool(risk_level="low")
    def own_number() -> int:
        """In a new sandbox, the tool is process 2."""
        return os.getpid()

    hood = supervisor(tools=[own_number])
    for _ in range(3):
        hood.call("calc", {"expression": "1"})
        assert (hood.call("own_number").value, output(sh(hood, "echo $$"))) == (2, "2\n")


def test_killed_sandbox_is_replaced_and_no_call_is_lost(warm, log):
    hood, first_process = warm()
    first_process.kill()
    eventually(lambda: has_ended(first_process))
    assert [read(hood).value for _ in range(3)] == ["text\n"] * 3
    assert [call["status"] for call in logged_calls(log)] == ["executed"] * 4


def test_call_that_overruns_is_ended(warm, confiner, workspace):
    os.truncate(write(workspace / "sparse", "text\n" * 5000), 1 << 38)  # It takes no room.
    hood, first_process = warm(timeout=2, live=[] if confiner == "bubblewrap" else ["."])
    result = read(hood, "sparse", offset=10_000)
    assert (result.status, result.limit, first_process.children()) == ("killed", "time", [])
    assert read(hood).value == "text\n"


def test_file_size_limit_holds_for_each_call(warm, workspace):
    hood, _ = warm(file_size=100)
    texts = ("n" * 90, "n" * 90, "n" * 500, "m" * 90)
    results = [hood.call("write_file", {"path": "a", "content": text}) for text in texts]
    assert [each.status == "executed" for each in results] == [True, True, False, True]
    assert (workspace / "a").read_text() == "m" * 90


def test_call_is_not_charged_for_an_earlier_ones_memory(warm, workspace):
    hood, _ = warm()
    write(workspace / "large", "x" * 40_000_000 + "0")
    edits = [{"path": "large", "old": "0", "new": "1"}, {"path": "a", "old": "text", "new": "one"}]
    large, small = (hood.call("edit_file", each).usage.peak_memory_bytes for each in edits)
    assert small < 40_000_000 < large


def test_file_hidden_after_it_started_is_not_read(warm, workspace):
    hood, _ = warm()

    def found():
        return hood.call("grep", {"pattern": "dummy"}).text

    for _ in range(2):  # The second time, it replaces a file that is mounted over.
        write(workspace / "new", SECRET).replace(workspace / ".env")
        assert not any(".env:" in found() for _ in range(3))
    write(workspace / "open", SECRET)
    assert "open:" in found()


def test_calls_at_once_get_their_own_answers(supervisor):
    hood = supervisor()
    with ThreadPoolExecutor(8) as pool:
        results = [*pool.map(lambda n: hood.call("calc", {"expression": f"{n}*2"}), range(200))]
    assert [each.value for each in results] == [*range(0, 400, 2)]
