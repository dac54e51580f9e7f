"""What a program that embeds the library can expect of it."""

import asyncio
import inspect
import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from fumehood import ConfigurationError, Policy, Proposal, Supervisor, parse_proposals, tool
from support import codes, eventually, has_mounts, listing, logged_calls, output, sh, write

LINGER = "touch started; sleep 40; touch late"


def test_close_ends_running_and_waiting_calls_and_logs_them(supervisor, workspace, log):
    asked, never = threading.Event(), threading.Event()
    hood = supervisor("coding", approver=lambda _: asked.set() or never.wait(40))
    with ThreadPoolExecutor() as pool:
        pool.submit(sh, hood, LINGER)
        pool.submit(hood.call, "write_file", {"path": "a", "content": ""})
        eventually(lambda: asked.is_set() and (workspace / "started").exists())
        hood.close()
        assert sorted(call["status"] for call in logged_calls(log)) == ["killed", "rejected"]
    never.set()
    assert listing(workspace) == ["started"]
    with pytest.raises(ConfigurationError, match="closed"):
        sh(hood, "true")


def test_async_with_a_dict_for_a_policy(workspace, log):
    async def main():
        async with Supervisor(workspace, {"session": {"tools": ["calc"]}}, audit=log) as hood:
            return hood, await hood.acall("calc", {"expression": "6*7"})

    hood, result = asyncio.run(main())
    assert result.value == 42
    with pytest.raises(ConfigurationError, match="closed"):
        hood.set_mode("auto")


@pytest.mark.parametrize(
    "options",
    [
        *({"folder": 5}, {"folder": None}, {"folder": "a\0"}, {"policy": 5}, {"policy": None}),
        *({"audit": 5}, {"tools": 5}, {"secrets": 5}, {"secrets": None}, {"backend": None}),
        *({"session": 5}, {"user": 5}, {"approver": 5}),
    ],
    ids=str,
)
def test_wrong_type_for_a_supervisor_is_named(supervisor, options):
    with pytest.raises(
        ConfigurationError, match=next(iter(options)).replace("folder", "workspace")
    ):
        supervisor(**options)


@pytest.mark.parametrize(
    "mistake",
    [
        *(lambda hood: hood.exec(None), lambda hood: hood.exec(["echo", 5])),
        *(lambda hood: hood.exec(["cat"], stdin=5), lambda hood: hood.exec(["ls"], env={"A": 1})),
        *(lambda hood: hood.exec(["ls"], timeout="5"), lambda hood: hood.exec(["ls"], read="/")),
        *(lambda hood: hood.exec(["ls"], memory=-1), lambda hood: hood.undo(5.0)),
        *(lambda hood: hood.tools(["openai"]), lambda hood: hood.set_mode(None)),
        *(lambda _: tool(name=5), lambda _: tool(paths=5), lambda _: tool(5)),
    ],
)
def test_wrong_type_for_a_method_is_the_hosts_error(hood, mistake):
    with pytest.raises(ConfigurationError):
        mistake(hood)


@pytest.mark.parametrize("stdin", [io.BytesIO(b"hello"), io.StringIO("hello"), bytearray(b"hello")])
def test_stdin_from_memory(hood, stdin):
    assert output(hood.exec(["cat"], stdin=stdin)) == "hello"


def test_exec_takes_a_folder_for_tmp_or_says_why_not(hood, tmp_path):
    kept = write(tmp_path / "kept/b", "tmp").parent
    if has_mounts(hood):
        assert [sh(hood, "cat /tmp/b", tmp=each).stdout for each in (kept, None)] == ["tmp", ""]
    else:
        with pytest.raises(ConfigurationError, match="tmp needs bubblewrap"):
            sh(hood, "true", tmp=kept)


def test_exec_overrides_the_policy_for_one_command(hood, tmp_path, log):
    data = write(tmp_path / "data/a", "read")
    line = f"echo $WORD $(cat {data})"
    options = {"env": {"WORD": "walnut"}, "read": [data], "action": "why"}
    assert [sh(hood, line, **options).stdout, sh(hood, line).stdout] == ["walnut read\n", "\n"]
    assert logged_calls(log)[0]["arguments"] == {
        "action": "why",
        "env": ["WORD"],
        "read": [str(data)],
        "argv": ["sh", "-c", line],
    }
    assert sh(hood, "sleep 30", timeout=0.2).limit == "time"
    assert sh(hood, "echo 12345", max_output=2).stdout == "12"


def test_gone_workspace_gives_a_result(hood, workspace):
    workspace.rmdir()
    result = hood.call("create_note", {"filename": "a.md", "content": ""})
    assert (result.status, "no longer exists" in result.error) == ("sandbox_error", True)


def test_approvers_exception_reaches_the_host_and_not_the_model(supervisor, log, caplog):
    hood = supervisor("coding", approver=lambda _: {}["nobody on duty"])
    result = hood.call("write_file", {"path": "a", "content": ""})
    assert "nobody on duty" not in result.to_json()
    assert "nobody on duty" in caplog.text
    assert "nobody on duty" in logged_calls(log)[0]["approval"]["error"]


def test_policy_survives_a_round_trip():
    policy = Policy.from_dict(
        {"sandbox": {"memory": "1KiB"}, "tools": [{"name": "calc"}]}
    ).to_dict()
    assert (policy["sandbox"]["memory"], Policy.from_dict(policy).to_dict()) == (1024, policy)


def test_proposal_made_by_the_host_is_checked_like_any_other(hood):
    assert codes(hood.submit(Proposal("calc", {"expression": object()}))[0]) == ["invalid_json"]
    (proposal,) = parse_proposals('{"tool": "calc", "arguments": {"expression": "1"}, "id": "a"}')
    assert hood.submit(proposal)[0].reply("openai")["tool_call_id"] == "a"
    assert hood.submit(proposal.refused("not now"))[0].findings[0].message == "not now"


def test_declaring_leaves_a_real_function_and_the_original_alone(supervisor):
    async def answer() -> int:
        return 42

    careful, casual = (
        tool(name="a", risk_level="high")(answer),
        tool(name="b", risk_level="low")(answer),
    )
    assert (inspect.iscoroutinefunction(careful), asyncio.run(careful()), vars(answer)) == (
        True,
        42,
        {},
    )
    hood = supervisor({}, tools=[careful, casual])
    assert [hood.check("a").status, hood.call("b").value] == ["needs_approval", 42]
    assert supervisor({}, tools=[answer]).call("b").value == 42


def test_bound_method_takes_its_object_along(supervisor):
    class Shelf:
        books = 0

        def count(self, extra: int) -> int:
            return self.books + extra

    shelf = Shelf()
    shelf.books = 40
    assert supervisor(tools=[tool(shelf.count)]).call("count", {"extra": 2}).value == 42


def test_tool_maps_its_own_function_over_a_process_pool(supervisor):
    def double(number):
        return 2 * number

    double.__module__ = "__main__"

    @tool
    def total() -> int:
        from concurrent.futures import ProcessPoolExecutor

        with ProcessPoolExecutor(2) as pool:
            return sum(pool.map(double, [10, 11]))

    assert supervisor(tools=[total]).call("total").value == 42


def test_tool_returns_numpy_values(supervisor):
    @tool
    def figures() -> list:
        import numpy

        row = numpy.array([1, 2, 3])
        return [row, row.sum(), row.all(), row.mean(dtype="float32")]

    assert supervisor(tools=[figures]).call("figures").value == [[1, 2, 3], 6, True, 2.0]


def test_policys_function_may_use_the_top_level(supervisor, tmp_path):
    file = write(tmp_path / "t.py", "from fumehood import tool\n@tool\ndef f(): return 42")
    entry = {"name": "f", "function": f"{file}:f", "risk_level": "low"}
    assert supervisor({"tools": [entry]}).call("f").value == 42


def test_command_does_not_drop_a_misspelt_argument(supervisor):
    parameters = {"properties": {"name": {"default": "all"}}}
    entry = {
        "name": "t",
        "command": ["echo", "{name}"],
        "risk_level": "low",
        "parameters": parameters,
    }
    hood = supervisor({"tools": [entry]})
    assert codes(hood.call("t", {"nmae": "Ada"})) == ["additional_properties"]
    assert output(hood.call("t", {"name": "Ada"})) == "Ada\n"


def test_interpreter_named_by_a_crooked_path(supervisor, tmp_path, monkeypatch):
    @tool
    def answer() -> int:
        return 42

    monkeypatch.setattr(sys, "executable", f"{tmp_path}/{'../' * 30}{sys.executable}")
    assert supervisor(tools=[answer]).call("answer").value == 42


def test_package_on_pythonpath_is_imported_in_the_child(supervisor, tmp_path, monkeypatch):
    folder = write(tmp_path / "nix/site-packages/dummy_answer.py", "VALUE = 42").parent

    @tool
    def answer() -> int:
        import dummy_answer

        return dummy_answer.VALUE

    assert supervisor(tools=[answer]).call("answer").status == "failed"
    monkeypatch.syspath_prepend(folder)
    assert supervisor(tools=[answer]).call("answer").value == 42
