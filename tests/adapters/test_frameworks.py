"""The four frameworks, each with its real agent loop and the real sandbox."""

import asyncio
import io
import os
import subprocess
from pathlib import Path

import frameworks
import pytest

from fumehood import ConfigurationError
from fumehood.adapters.framework_shell import Shell
from support import SECRET, agent, listing, logged_calls, write

PAUSING = [frameworks.langchain, frameworks.pydantic_ai, frameworks.openai_agents]
every = pytest.mark.parametrize("drive", [*PAUSING, frameworks.smolagents])
pausing = pytest.mark.parametrize("drive", PAUSING)
WRITE = "write_file", {"path": "a", "content": "new"}


@every
@pytest.mark.parametrize("sandbox", [False, True])
def test_a_command_cannot_leave(drive, sandbox, supervisor, workspace, log):
    write(workspace / ".env", "dummy-hidden")
    line = f"touch inside ../outside; cat .env; echo {SECRET[:6]}''{SECRET[6:]} ended"
    call = ("execute", {"command": line}) if sandbox else ("run_terminal", {"cmd": line})
    told = drive(lambda: supervisor("agent", secrets=[SECRET]), *call, sandbox=sandbox)
    assert ("ended" in told, "dummy-hidden" in told, SECRET in told) == (True, False, False)
    assert (listing(workspace), (workspace / "../outside").exists()) == ([".env", "inside"], False)
    assert any("touch inside" in str(each["arguments"]) for each in logged_calls(log))
    subprocess.run(line, shell=True, cwd=workspace, capture_output=True, check=True)
    assert (workspace / "../outside").exists()


@every
def test_a_rejection_reaches_the_model(drive, supervisor):
    assert "path_traversal" in drive(lambda: supervisor("agent"), "read_file", {"path": "../a"})


@pausing
@pytest.mark.parametrize("session", [{"deny_commands": ["touch"]}, {"mode": "confirm"}])
def test_a_sandbox_interface_keeps_to_the_policy(drive, session, supervisor, workspace):
    told = drive(
        lambda: supervisor(agent(session)), "execute", {"command": "touch a"}, sandbox=True
    )
    assert ("refused" in told, listing(workspace)) == (True, [])


@pausing
@pytest.mark.parametrize("answer", [True, False])
def test_approval_across_a_restart(drive, answer, supervisor, workspace):
    def nothing_ran():
        assert listing(workspace) == []

    drive(
        lambda: supervisor(agent({"mode": "confirm"})), *WRITE, answer=answer, meanwhile=nothing_ran
    )
    assert listing(workspace) == ["a"] * answer


@pausing
def test_only_what_was_shown_resumes(drive, supervisor, workspace):
    write(workspace / "b", "old")
    link = lambda: (workspace / "a").symlink_to("b")  # noqa: E731
    told = drive(
        lambda: supervisor(agent({"mode": "confirm"})), *WRITE, answer=True, meanwhile=link
    )
    assert ("shown before the pause" in told, (workspace / "b").read_text()) == (True, "old")


@pausing
def test_a_no_holds_though_the_call_would_now_run_unasked(drive, supervisor, workspace):
    remove = write(workspace / "a", "old").unlink
    drive(lambda: supervisor(agent({"overwrite": "ask"})), *WRITE, answer=False, meanwhile=remove)
    assert listing(workspace) == []


@pytest.mark.parametrize("content", [b"", b"it's\r\n-text", os.urandom(700_000)], ids=len)
def test_a_file_goes_in_and_out_whole(supervisor, workspace, content):
    shell, path = Shell(supervisor("agent")), str(workspace / "new folder/$a")
    shell.write(path, content)
    assert Path(path).read_bytes() == shell.read(path) == content
    assert listing(workspace) == ["new folder", "new folder/$a"]


def test_a_transfer_meets_the_sandbox(supervisor, confiner, workspace):
    shell = Shell(supervisor("agent"))
    with pytest.raises(PermissionError):
        shell.read(str(write(workspace / ".env", "dummy")))
    with pytest.raises(OSError, match="Read-only" if confiner == "bubblewrap" else "denied"):
        shell.write(str(workspace.parent / "outside"), b"a")
    assert not (workspace.parent / "outside").exists()


def test_an_openai_session_never_replaces_the_workspace(supervisor, workspace, tmp_path):
    from agents.sandbox import Manifest
    from agents.sandbox.entries import File
    from agents.sandbox.snapshot import LocalSnapshotSpec

    from fumehood.adapters.openai_agents import FumehoodSandboxClient

    async def run():
        client = FumehoodSandboxClient(supervisor("agent"))
        manifest = Manifest(entries={"given": File(content=b"first")})
        async with await client.create(manifest=manifest) as session:
            await session.write(Path("given"), io.BytesIO(b"second"))
        saved = client.serialize_session_state(session.state)
        async with await client.resume(client.deserialize_session_state(saved)) as session:
            assert (await session.read(Path("given"))).read() == b"second"
        await client.delete(session)
        with pytest.raises(ConfigurationError, match="never saved or restored"):
            await client.create(snapshot=LocalSnapshotSpec(base_path=tmp_path))

    write(workspace / "mine", "")
    mode = workspace.stat().st_mode
    asyncio.run(run())
    assert (listing(workspace), workspace.stat().st_mode) == (["given", "mine"], mode)


class TestCodeAgent:
    @pytest.fixture
    def run(self, supervisor):
        from smolagents import FinalAnswerTool, tool

        from fumehood.adapters.smolagents import FumehoodExecutor, tools

        @tool
        def double(number: int) -> int:
            """Double a number.

            Args:
                number: Any.
            """
            return [number * 2, os.getpid()]

        hood = supervisor(agent(sandbox={"timeout": 10}))
        executor = FumehoodExecutor(hood)
        given = [double, FinalAnswerTool(), *tools(hood)]
        executor.send_variables({"start": {"a": 4}})
        executor.send_tools({each.name: each for each in given})
        return executor

    def test_names_last_and_tools_run_in_the_host(self, run):
        assert run("x, pid = double(start['a']); print(x); double(number=x)[0]").output == 16
        done = run("import os\nfinal_answer([x, pid, os.getpid() == pid])\nprint('after')")
        assert (done.output, done.is_final_answer, done.logs) == ([8, os.getpid(), False], True, "")
        assert "hello" in run("run_terminal('echo hello')").output

    @pytest.mark.parametrize(
        ("code", "said"),
        [
            ("double('4')", "integer"),
            ("double(1, 2)", "its arguments are number"),
            ("double(object())", "only JSON"),
            ("_host.tool('__class__')()", "not a call to one of the agent's tools"),
            ("import os; os._exit(3)", "failed"),
        ],
    )
    def test_an_error_reaches_the_model_and_the_next_code_works(self, run, code, said):
        with pytest.raises(Exception, match=said):
            run(code)
        assert run("double(1)[0]").output == 2
