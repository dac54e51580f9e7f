"""What a resident worker for the built-ins adds to the risks."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood.executor import tool
from support import (
    SECRET,
    agent,
    do_without_a_fork_server,
    eventually,
    is_fast,
    logged_calls,
    servers,
    write,
)

FILES = agent({"persistent": False}, {"cache": False})


def by_worker(result):
    return "resident-worker" in result.enforcement.layers


def read(hood, path="a", **more):
    return hood.call("read_file", {"path": path, **more})


def workers(workspace):
    below = (each for server in servers(workspace) for each in server.children(recursive=True))
    return [each for each in below if not each.children()]


@pytest.fixture(autouse=True, params=["from a fork server", "where none can run"])
def has_server(request, monkeypatch):
    if request.param == "where none can run":
        do_without_a_fork_server(monkeypatch)
    return request.param == "from a fork server"


@pytest.fixture
def warm(supervisor, workspace):
    """A supervisor whose reading calls have a worker."""

    def make(**sandbox):
        write(workspace / "a", "text\n")
        hood = supervisor({**FILES, "sandbox": FILES["sandbox"] | sandbox})
        assert [by_worker(read(hood)) for _ in range(2)] == [False, True]
        return hood

    return make


def test_one_process_answers_call_after_call_and_ends_with_its_supervisor(warm, workspace):
    hood = warm()
    (worker,) = workers(workspace)
    assert read(hood, "absent").status == "failed"
    write(workspace / "a", "new\n")
    result = read(hood)
    assert (result.value, result.stderr, workers(workspace)) == ("new\n", "", [worker])
    hood.close()
    eventually(lambda: not worker.is_running())


def test_the_layers_say_how_it_was_started(warm, has_server):
    assert is_fast(read(warm())) == has_server


def test_functions_and_commands_never_run_in_one(supervisor):
    @tool(risk_level="low")
    def nothing() -> None:
        """Does nothing."""

    hood = supervisor(tools=[nothing])
    results = [call() for call in [lambda: hood.call("nothing"), lambda: hood.exec(["true"])] * 3]
    assert {(each.status, by_worker(each)) for each in results} == {("executed", False)}


def test_killed_worker_is_replaced_and_no_call_is_lost(warm, workspace, log):
    hood = warm()
    (worker,) = workers(workspace)
    worker.kill()
    eventually(lambda: not worker.is_running())
    results = [read(hood) for _ in range(3)]
    assert ([each.value for each in results], by_worker(results[-1])) == (["text\n"] * 3, True)
    assert [call["status"] for call in logged_calls(log)] == ["executed"] * 5


def test_worker_that_overruns_is_ended_and_replaced(warm, workspace):
    hood = warm(timeout=3)
    (worker,) = workers(workspace)
    os.truncate(write(workspace / "sparse", "text\n" * 5000), 1 << 38)  # It takes no room.
    result = read(hood, "sparse", offset=10_000)
    assert (result.status, result.limit, by_worker(result)) == ("killed", "time", True)
    eventually(lambda: not worker.is_running())
    assert read(hood).value == "text\n"


def test_file_size_limit_holds_for_each_call(warm, workspace):
    hood = warm(file_size=100)
    texts = ("n" * 90, "n" * 90, "n" * 500, "m" * 90)
    results = [hood.call("write_file", {"path": "a", "content": text}) for text in texts]
    assert [each.status == "executed" for each in results] == [True, True, False, True]
    assert (by_worker(results[2]), (workspace / "a").read_text()) == (True, "m" * 90)


def test_worker_that_has_grown_is_not_kept(warm, workspace):
    hood = warm()
    write(workspace / "large", "x" * 40_000_000 + "0")
    readers = workers(workspace)

    def edit(path, old, new):
        result = hood.call("edit_file", {"path": path, "old": old, "new": new})
        assert result.status == "executed"

    edit("a", "text", "one"), edit("a", "one", "two")
    (writer,) = set(workers(workspace)) - set(readers)
    edit("large", "0", "1")
    eventually(lambda: not writer.is_running())
    edit("a", "two", "three")


def test_file_hidden_after_it_started_is_not_read(warm, workspace):
    hood = warm()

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
    assert by_worker(results[-1])
