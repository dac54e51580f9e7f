"""Another MCP server behind the supervisor: a scripted one, and two that people use."""

import asyncio
import os
import re
import socket
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters

from fumehood import ConfigurationError
from support import FUMEHOOD, SECRET, cli, codes, git, is_running, logged_calls, need, warned, write

SCRIPT = str(Path(__file__).with_name("scripted_mcp.py"))


@pytest.fixture
def wrapping(supervisor):
    def make(session=(), sandbox=(), tools=(), words=(), **options):
        policy = {
            "session": {"mode": "auto", **dict(session)},
            "sandbox": {"read": [SCRIPT], **dict(sandbox)},
            "tools": list(tools),
        }
        return supervisor(policy, wrap=[sys.executable, SCRIPT, *words], **options)

    return make


@pytest.fixture
def reached(workspace):
    file = workspace / "calls.txt"
    return lambda: file.read_text().split() if file.exists() else []


def test_calls_are_checked_redacted_and_logged(wrapping, reached, log):
    hood = wrapping(secrets=[SECRET])
    assert [each["name"] for each in hood.tools()][2:4] == ["connect", "change"]
    said = hood.call("say", {"text": f"a {SECRET}"})
    assert (said.value, "seccomp" in said.enforcement.layers) == ("a [REDACTED]", True)
    assert hood.call("say", {"text": 1}).findings[0].layer == "schema"
    assert codes(hood.call("calc", {"expression": "1"})) == ["tool_not_allowed"]
    assert hood.call("read_file", {"text": "the server's own"}).value == "the server's own"
    assert hood.call("picture").images[0].media_type == "image/png"
    assert reached() == ["say", "read_file", "picture"]
    hood.close()
    assert logged_calls(log)[-1]["status"] == "executed"
    assert [call["tool"] for call in logged_calls(log)] == [
        "say",
        "say",
        "calc",
        "read_file",
        "picture",
        "spawn",
    ]


def test_the_server_is_confined(wrapping, workspace, tmp_path):
    hood, outside = wrapping(), tmp_path / "outside"
    assert "inside" in [each.path for each in hood.call("write", {"text": "inside"}).effects]
    assert hood.call("write", {"text": str(outside)}).denials[0].remedy == f"--write {tmp_path}"
    assert not outside.exists()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = {"text": str(listener.getsockname()[1])}
        listener.setblocking(False)
        hood.call("connect", port)
        with pytest.raises(BlockingIOError):
            listener.accept()
        wrapping(backend="directory").call("connect", port)
        listener.accept()[0].close()


def test_annotations_lower_no_risk_but_the_policy_can(wrapping, reached):
    reading = {"name": "say", "permissions": {"filesystem": "read"}}
    hood = wrapping({"mode": "confirm"}, tools=[reading])
    assert codes(hood.call("picture")) == ["no_approver"]
    assert hood.call("say").status == "executed"
    assert reached() == ["say"]


def test_open_world_hints_tighten_and_no_hint_loosens(wrapping, reached):
    hood = wrapping(words=["open"], tools=[{"name": "write", "sends": ["text"]}])
    assert hood.call("post").status == "executed"
    assert hood.call("fetch", {"text": "planted"}).status == "executed"
    assert codes(hood.call("post")) == ["no_approver"]
    hood.call("say", {"text": "planted"})
    assert codes(hood.call("write", {"text": "planted"})) == ["no_approver"]
    assert reached() == ["post", "fetch", "say"]


def test_a_policy_narrows_the_tools_and_their_arguments(wrapping):
    short = {"type": "object", "properties": {"text": {"maxLength": 2}}}
    hood = wrapping({"tools": ["say"]}, tools=[{"name": "say", "parameters": short}])
    assert [each.name for each in hood.tool_info()] == ["say"]
    statuses = [hood.call("say", {"text": text}).status for text in ("ab", "abc", 1)]
    assert statuses == ["executed", "rejected", "rejected"]


@pytest.mark.parametrize("options", [{"session": {"tools": ["sai"]}}, {"tools": [{"name": "sai"}]}])
def test_a_misspelt_tool_is_refused_and_the_server_ends(wrapping, marker, options):
    with pytest.raises(ConfigurationError, match="'say'"):
        wrapping(words=[marker], **options)
    assert not is_running(marker)


@pytest.mark.parametrize(("word", "reason"), [("odd", "odd name"), ("task", "only as an MCP task")])
def test_an_unusable_tool_is_left_out(wrapping, word, reason):
    with pytest.warns(RuntimeWarning, match=reason):
        assert len(wrapping(words=[word]).tools()) == 9


def test_an_empty_cursor_that_leads_back_ends_the_list(wrapping):
    assert len(wrapping(words=["one-page"]).tools()) == 9


def test_read_only_mode_holds_the_server_itself(wrapping, workspace):
    hood = wrapping(tools=[{"name": "write", "permissions": {"filesystem": "read"}}])
    hood.call("write", {"text": "before"})
    hood.set_mode("read-only")
    assert hood.call("write", {"text": "after"}).status == "failed"
    assert [(workspace / name).exists() for name in ("before", "after")] == [True, False]


def test_a_changed_tool_is_refused(wrapping, reached):
    hood = wrapping()
    hood.call("say"), hood.call("change")
    result = hood.call("say")
    assert (codes(result), "keys" in result.text + str(hood.tools())) == (["tool_changed"], False)
    assert "did not run" in result.text
    assert hood.call("picture").status == "executed"
    assert reached() == ["say", "change", "picture"]


@pytest.mark.parametrize(
    ("tool", "words"), [("crash", "out of cheese"), ("hang", "time limit"), ("flood", "32 MiB")]
)
def test_a_server_that_fails_gives_a_result_and_starts_again(wrapping, marker, tool, words):
    hood = wrapping(sandbox={"timeout": 2 if tool == "hang" else 60}, words=[marker])
    result = hood.call(tool)
    assert (result.status != "executed", words in result.text) == (True, True), result
    assert not is_running(marker)
    after = hood.call("say", {"text": "a"})
    assert (after.value, warned(after)) == ("a", ["sandbox_restarted"])


@pytest.mark.parametrize("options", [{"dry_run": True}, {"session": {"mode": "review"}}])
def test_staging_is_refused(wrapping, options):
    with pytest.raises(ConfigurationError, match="wrapped server"):
        wrapping(**options)


@pytest.mark.parametrize("kind", ["script", "environment", "package"])
def test_the_error_names_the_path_to_grant(workspace, tmp_path, kind):
    text = f"#!{sys.executable}\n{Path(SCRIPT).read_text()}"
    place = {"script": "a.py", "environment": "env/bin/a", "package": "node_modules/a/b.py"}[kind]
    program = write(tmp_path / "elsewhere" / place, text, 0o755)
    write(tmp_path / "elsewhere/env/pyvenv.cfg")
    command = ("--wrap", "--", *[sys.executable] * (kind == "script"), program)
    failed = cli("mcp", "--workspace", workspace, *command)
    granted = re.search(r"--read ([^\s;]+)", failed.stderr)[1]
    assert (failed.returncode, granted) == (2, str(tmp_path / "elsewhere" / place.split("/")[0]))
    assert cli("mcp", "--workspace", workspace, "--read", granted, *command).returncode == 0


def through_the_command(workspace, command, script, *options):
    words = ["mcp", "--policy", "agent", "--workspace", str(workspace), *options]
    words += ["--wrap", "--", *command]
    env = {name: os.environ[name] for name in ("PATH", "XDG_STATE_HOME")}

    async def main():
        server = StdioServerParameters(command=FUMEHOOD, args=words, env=env)
        async with asyncio.timeout(120), Client(server) as client:
            await script(client)

    asyncio.run(main())


def test_mcp_server_git(workspace, tmp_path):
    other = tmp_path / "other"
    for folder in (workspace, other):
        write(folder / "a.txt"), git(folder, "init", "-q")

    async def script(client):
        status = next(
            each for each in (await client.list_tools()).tools if each.name == "git_status"
        )
        assert status.annotations.read_only_hint is False
        for folder in (workspace, other):
            await client.call_tool("git_add", {"repo_path": str(folder), "files": ["a.txt"]})
        await client.call_tool("git_commit", {"repo_path": str(workspace), "message": "wrapped"})

    through_the_command(workspace, [sys.executable, "-m", "mcp_server_git"], script)
    assert git(workspace, "log", "--format=%s") == "wrapped\n"
    assert git(other, "ls-files") == ""


def test_the_filesystem_server_from_npm(workspace, tmp_path):
    need("mcp-server-filesystem")
    write(workspace / ".env", "A=dummy")

    async def script(client):
        for folder in (workspace, tmp_path):
            await client.call_tool("write_file", {"path": str(folder / "made"), "content": "a"})
        made = await client.call_tool("read_text_file", {"path": str(workspace / "made")})
        assert made.structured_content == {"content": "a"}
        assert made.content[0].text.splitlines()[1:-1] == ["a"]
        read = await client.call_tool("read_text_file", {"path": str(workspace / ".env")})
        assert (read.is_error, "EACCES" in read.content[0].text) == (True, True)

    # The server's own check allows both folders.
    command = ["mcp-server-filesystem", str(tmp_path)]
    refusal = cli("mcp", "--workspace", workspace, "--wrap", "--", *command).stderr
    through_the_command(
        workspace, command, script, *re.search(r"--read [^\s;]+", refusal)[0].split()
    )
    assert [(folder / "made").exists() for folder in (workspace, tmp_path)] == [True, False]
