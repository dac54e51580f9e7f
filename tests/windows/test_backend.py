"""The Windows backend, live."""

import asyncio
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from fumehood.executor import ConfigurationError, tool
from fumehood.labs.doctor import under_wine
from fumehood.labs.probes import PROBES, run_probe
from fumehood.profiles.profile import Limits
from support import SECRET, WINDOWS, cli, codes, eventually, logged_calls, output, python, write

pytestmark = pytest.mark.skipif(not WINDOWS, reason="needs Windows; see `make test-windows`")

TOOLS = {"session": {"mode": "auto", "tools": ["run_terminal", "read_file", "write_file"]}}
# Starts a process that sleeps, notes its ID, and then sleeps too.
FAMILY = """import os, subprocess, sys, time
child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(60)"])
with open("pid.new", "w") as file:
    file.write(str(child.pid))
os.rename("pid.new", "pid")
time.sleep(60)"""


def grandchild(workspace):
    eventually((workspace / "pid").exists, 60)
    process = psutil.Process(int((workspace / "pid").read_text()))
    assert process.is_running()
    return process


def test_result_and_log_say_directory_only(hood, log):
    result = hood.call("calc", {"expression": "2+3*4"})
    assert (result.value, result.enforcement.level) == (14, "directory-only")
    assert "job-object" in result.enforcement.layers
    assert "directory-only" in str(logged_calls(log))


@pytest.mark.parametrize(
    "name", ["read_environment", "outlive_call", "run_long", "take_memory", "start_processes"]
)
def test_attempt_is_blocked(name):
    trial = run_probe(PROBES[name])
    assert trial.verdict == "blocked", trial


def test_modest_tool_passes_under_the_same_limits(supervisor):
    hood = supervisor(sandbox={"cpu": 1, "memory": "96MiB", "processes": 8})
    assert output(python(hood, "import time; time.sleep(1.5)")) == ""


def test_a_starting_process_is_not_charged_with_the_supervisors_memory(supervisor):
    ballast = b"x" * (128 << 20)
    hood = supervisor(sandbox={"memory": "96MiB"})
    assert [python(hood, "pass").status for _ in range(6)] == ["executed"] * 6
    del ballast


@pytest.mark.skipif(under_wine(), reason="Wine does not count another process's CPU time")
def test_cpu_limit(supervisor):
    spin = "import time\nwhile time.process_time() < 20: pass"
    result = python(supervisor(sandbox={"cpu": 1}), spin)
    assert (result.status, result.limit) == ("killed", "cpu")


def test_refusal_that_the_kernel_reports_is_read():
    """The message is posted by hand, as Wine never sends it."""
    import ctypes

    from fumehood.profiles.windows.job_object import JobObject

    post = ctypes.WinDLL("kernel32").PostQueuedCompletionStatus
    with JobObject(Limits()) as tree:
        for message, expected in ((6, None), (10, "memory")):  # A new process; the memory limit.
            post(ctypes.c_void_p(int(tree.port)), message, None, ctypes.c_void_p(1234))
            assert tree.breach() == expected


def test_cancelling_ends_the_tree(hood, workspace):
    async def cancelled():
        task = asyncio.create_task(hood.aexec([sys.executable, "-c", FAMILY]))
        process = await asyncio.to_thread(grandchild, workspace)
        task.cancel()
        await asyncio.wait([task])
        return process

    process = asyncio.run(cancelled())
    eventually(lambda: not process.is_running())


def test_tree_ends_with_a_supervisor_that_is_killed(workspace, log):
    host = (
        "import sys; from fumehood.executor import Supervisor\n"
        "Supervisor(sys.argv[1], audit=sys.argv[2]).exec([sys.executable, '-c', sys.argv[3]])"
    )
    with subprocess.Popen([sys.executable, "-P", "-c", host, workspace, log, FAMILY]) as running:
        try:
            process = grandchild(workspace)
        finally:
            running.kill()
    eventually(lambda: not process.is_running())


def test_bytes_pass_unchanged_and_output_is_capped(supervisor):
    echo = [sys.executable, "-c", "import sys; sys.stdout.buffer.write(sys.stdin.buffer.read())"]
    result = supervisor(sandbox={"max_output": 7}).exec(echo, stdin="a\r\n\x1a字" * 100_000)
    assert (result.stdout, result.truncated, result.stdout_bytes) == ("a\r\n\x1a字", True, 700_000)


def test_secret_split_by_the_cut_is_redacted(supervisor):
    hood = supervisor(sandbox={"max_output": 10}, secrets=[SECRET])
    assert python(hood, f"print({SECRET!r})").stdout == "[REDACTED]"


def test_flood_is_ended_and_unread_input_holds_nothing_up(hood, monkeypatch):
    monkeypatch.setattr(Limits, "output_ceiling", 1000)
    flood = "import time; print('x' * 2000, flush=True); time.sleep(30)"
    result = hood.exec([sys.executable, "-c", flood], stdin=bytes(1 << 20))
    assert (result.status, result.limit) == ("killed", "output")


def test_command_line_streams(workspace):
    code = "import sys; print(input().upper(), '字'); print('oops', file=sys.stderr); sys.exit(3)"
    ran = cli("exec", "--workspace", workspace, "--", sys.executable, "-c", code, input="hi\n")
    assert (ran.returncode, ran.stdout) == (3, "HI 字\n")
    assert "oops" in ran.stderr


def test_folders_are_private_and_removed_and_sockets_work(hood, workspace):
    code = (
        "import os, socket, tempfile; socket.socket().close()\n"
        "print(os.getcwd(), os.path.expanduser('~'), tempfile.gettempdir(), os.environ['APPDATA'],"
        " sep='\\n')"
    )
    folder, *private = map(Path, output(python(hood, code)).splitlines())
    assert folder == workspace
    assert [path.exists() for path in private] == [False] * 3


def test_batch_file_argument_cannot_become_a_command(hood, workspace):
    script = write(workspace / "show.bat", "@echo [%~1]\r\n")
    assert output(hood.exec([script, "a b"])).strip() == "[a b]"
    hostile = [script, r"a&.\inject.bat"]
    write(workspace / "inject.bat", "@mkdir injected\r\n")
    assert (hood.exec(hostile).exit_code, (workspace / "injected").exists()) == (126, False)
    subprocess.run(hostile, cwd=workspace, capture_output=True, check=False)
    assert (workspace / "injected").exists()


def test_no_program_is_looked_up_in_the_workspace(supervisor, workspace, tmp_path, monkeypatch):
    write(workspace / "planted.bat", "@echo planted\r\n")
    write(workspace / "tool.bat", "@echo planted\r\n")
    write(tmp_path / "bin/tool.bat", "@echo real\r\n")
    monkeypatch.setenv("PATH", os.pathsep.join([".", str(workspace).upper(), f"{tmp_path}/bin"]))
    hood = supervisor()
    assert output(hood.exec(["tool"])).strip() == "real"
    assert hood.exec(["planted"]).exit_code == 127
    assert output(hood.exec(["./planted"])).strip() == "planted"


def test_terminal_is_cmd_and_says_so(supervisor, workspace):
    hood = supervisor(TOOLS)
    assert "cmd.exe" in str(hood.tools())
    result = hood.call("run_terminal", {"cmd": 'mkdir "a b" && echo "%OS%"'})
    assert output(result).strip() == '"Windows_NT"'
    assert (workspace / "a b").is_dir()
    assert hood.call("run_terminal", {"cmd": "exit 3"}).exit_code == 3
    assert codes(supervisor("batch").call("run_terminal", {"cmd": "echo a"})) == ["no_approver"]


def test_paths_are_judged_as_windows_reads_them(supervisor, workspace):
    write(workspace / "app/.env", SECRET)
    hood = supervisor(TOOLS)
    other_drive = "Y:" if workspace.drive != "Y:" else "X:"
    for path, expected in {
        r"APP\.ENV": ["hidden_path"],
        r".GIT\Hooks\pre-commit": ["protected_path"],
        r"app\..\..\out": ["path_traversal"],
        rf"{other_drive}\out": ["path_traversal"],
        str(workspace / "new").upper(): [],
    }.items():
        assert codes(hood.check("write_file", {"path": path, "content": ""})) == expected, path
    text = "a\nb\r\n\x1a"
    assert hood.call("write_file", {"path": r"x\y.txt", "content": text}).value["path"] == "x/y.txt"
    assert (workspace / "x/y.txt").read_bytes() == text.encode()


# Runs in a hidden console of its own, and types into it.
APPROVAL = """import win32console as console, win32file
from fumehood.executor import ApprovalRequest
from fumehood.executor.admission.terminal_approver import has_terminal, terminal
from fumehood.profiles.windows.console import Console

handle = win32file.CreateFile("CONIN$", 0xC0000000, 3, None, win32file.OPEN_EXISTING, 0, None)
def type_in(text):
    for character, down in ((character, down) for character in text for down in (True, False)):
        key = console.PyINPUT_RECORDType(console.KEY_EVENT)
        key.KeyDown, key.RepeatCount, key.Char = down, 1, character
        console.PyConsoleScreenBufferType(handle).WriteConsoleInput([key])

def ask(early, answer):
    type_in(early)
    Console.read_line = lambda self, deadline: type_in(answer) or read_line(self, deadline)
    timeout = 30 if answer else 0.5
    try:
        shown = dict(tool="t", arguments={}, risk_level="low", reason="t", scope=None, text="t")
        return terminal(ApprovalRequest(**shown, timeout=timeout))
    except TimeoutError:
        return "timeout"

read_line = Console.read_line
assert has_terminal()
reason = ask("y\\r", "n \\0d\\xe9j\\xe0 vu\\r").reason
print(ask("", "x\\by\\r").approved, ascii(reason), ask("y\\r", ""), sep="|")
"""


def test_approver_reads_the_console_and_ignores_what_was_typed_early():
    ran = subprocess.run(
        [sys.executable, "-P", "-c", APPROVAL],
        creationflags=subprocess.CREATE_NO_WINDOW,
        input="",
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert ran.stdout == "True|'d\\xe9j\\xe0 vu'|timeout\n", ran.stderr


def test_cmd_writes_utf_8(supervisor):
    hood = supervisor({"session": {"mode": "auto", "tools": ["run_terminal"]}})
    assert hood.call("run_terminal", {"cmd": "echo é字"}).stdout == "é字\r\n"


def test_a_closed_pipe_ends_a_command_quietly():
    reader, writer = os.pipe()
    os.close(reader)
    ran = cli("lab", "list", capture_output=False, stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (ran.returncode, ran.stderr) == (141, "")


def test_function_prints_apart_from_its_reply(supervisor):
    @tool
    def shout(text: str) -> list:
        print("printed")
        return [text.upper(), os.getpid()]

    result = supervisor(tools=[shout]).call("shout", {"text": "é字"})
    assert (result.value[0], result.stdout) == ("É字", "printed\r\n")
    assert result.value[1] != os.getpid()


def test_home_and_a_whole_drive_are_no_workspace(supervisor, tmp_path, monkeypatch):
    monkeypatch.setenv("USERPROFILE", str(write(tmp_path / "me/file").parent))
    for folder in (str(tmp_path / "me").upper(), tmp_path.anchor):
        with pytest.raises(ConfigurationError, match="home folder"):
            supervisor(folder=folder)
