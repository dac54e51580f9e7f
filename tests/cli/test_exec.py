import json
import os
import select
import signal
import subprocess
import sys
import termios

import pytest

from support import FUMEHOOD, cli, write


@pytest.fixture
def start(workspace, log, confiner):
    return ["exec", "--workspace", str(workspace), "--audit", str(log), "--backend", confiner]


def test_streams_pass_unchanged(start):
    data = bytes(range(256)) * 12_000
    ran = cli(*start, "--", "sh", "-c", "cat; printf e >&2; exit 7", input=data, encoding=None)
    assert (ran.returncode, ran.stdout, ran.stderr) == (7, data, b"e")


def test_order_is_kept_when_both_streams_go_to_one_place(start):
    line = "for i in $(seq 50); do echo out; echo err >&2; done"
    merged = {"capture_output": False, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    assert cli(*start, "--", "sh", "-c", line, **merged).stdout == "out\nerr\n" * 50


def test_unread_input_is_given_back_to_a_file(start, tmp_path):
    with write(tmp_path / "list", "one\ntwo\n").open("rb", buffering=0) as file:
        assert cli(*start, "--", "sh", "-c", "read a; echo $a", stdin=file).stdout == "one\n"
        assert file.read() == b"two\n"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        (["--timeout", "0.5", "--", "sleep", "20"], 124),
        (["--workspace", "absent", "--", "true"], 125),
        (["--nonsense", "--", "true"], 125),
        (["--"], 125),
        (["--", "./plain"], 126),
        (["--", "no-such-program"], 127),
    ],
)
def test_own_exit_statuses_come_with_one_line(start, workspace, words, status):
    write(workspace / "plain")
    ran = cli(*start, *words)
    assert (ran.returncode, len(ran.stderr.splitlines())) == (status, 1)


def test_words_after_the_dashes_are_the_commands(start):
    assert cli(*start, "--", "echo", "--json", "--", "-h").stdout == "--json -- -h\n"


def test_json_prints_one_result(start):
    ran = cli(*start, "--json", "--max-output", "3", "--", "cat", input="hello")
    result = json.loads(ran.stdout)
    assert (result["stdout"], result["truncated"], result["stdout_bytes"]) == ("hel", True, 5)
    assert result["enforcement"]["level"] == "kernel"


def test_denial_is_explained_with_its_remedy(start, tmp_path):
    assert f"to allow it: --write {tmp_path}" in cli(*start, "--", "touch", "../out").stderr


def test_closed_pipe_ends_the_child_as_usual(start):
    command = [FUMEHOOD, *start, "--", "head", "-c", "100000000", "/dev/zero"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as process:
        process.stdout.read(1)
        process.stdout.close()
    assert process.returncode == 141


def test_terminal_is_the_childs_own_and_ours_is_restored(start):
    ours, theirs = os.openpty()
    termios.tcsetwinsize(theirs, (31, 97))
    before = termios.tcgetattr(theirs)
    code = (
        "import os; print('ready', flush=True); line = input(); open('/dev/stdout', 'w')\n"
        "print(line.upper(), tuple(os.get_terminal_size()), os.fstat(0).st_rdev, 'end')"
    )
    command = [FUMEHOOD, *start, "--timeout", "30", "--", sys.executable, "-c", code]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        shown = b""
        for awaited, typed in ((b"ready", b"typed\r"), (b"end", b"")):
            while awaited not in shown:
                shown += os.read(ours, 1000)
                assert b"Error" not in shown
                assert b"fumehood:" not in shown
            os.write(ours, typed)
    assert process.returncode == 0
    assert b"TYPED (97, 31)" in shown
    assert f" {os.fstat(theirs).st_rdev} ".encode() not in shown
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


def test_profile_prints_the_arguments(workspace):
    write(workspace / "a.pem")
    shown = cli("profile", "--backend", "bubblewrap", "--workspace", workspace, "--hide", "*.pem")
    assert f"--bind {workspace} {workspace}" in shown.stdout
    assert f"--ro-bind /dev/null {workspace}/a.pem" in shown.stdout


@pytest.mark.parametrize(("closed", "printed"), [("<&-", "hi\n"), (">&-", ""), ("2>&-", "hi\n")])
def test_closed_streams(start, closed, printed):
    command = ["sh", "-c", f'exec "$@" {closed}', "sh", FUMEHOOD, *start, "--", "echo", "hi"]
    ran = subprocess.run(command, capture_output=True, text=True, check=False)
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, printed, "")


@pytest.mark.parametrize("options", [[], ["--json"]])
def test_output_that_cannot_be_written_is_a_failure(start, tmp_path, options):
    with write(tmp_path / "read-only").open() as unwritable:
        streams = {"capture_output": False, "stdout": unwritable, "stderr": subprocess.PIPE}
        ran = cli(*start, *options, "--", "echo", "hi", **streams)
    assert ran.returncode == 125
    assert "Bad file descriptor" in ran.stderr
    assert "Traceback" not in ran.stderr


def test_name_that_the_locale_cannot_spell_is_rejected_with_the_cause(workspace, log):
    env = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    note = '{"tool": "create_note", "arguments": {"filename": "é.md", "content": "é"}}'
    words = ["run", "--workspace", workspace, "--audit", log, "--policy", "notes", "-"]
    assert "PYTHONUTF8=1" in cli(*words, input=note, env=env).stdout
    assert cli(*words, input=note.replace("é.md", "e.md"), env=env).returncode == 0


@pytest.mark.parametrize("ending", [None, signal.SIGQUIT, signal.SIGUSR1, signal.SIGTERM])
def test_terminal_modes_are_taken_back(start, ending):
    ours, theirs = os.openpty()
    before = termios.tcgetattr(theirs)
    modes = r"printf '\033[?1049;1000h\033[?2004h\033[?2004l\033[?2'; sleep 0.1; printf '5lready'"
    script = f"{modes}; {'sleep 30' if ending else 'kill -KILL $$'}"
    command = [FUMEHOOD, *start, "--", "sh", "-c", script]
    with subprocess.Popen(command, stdin=theirs, stdout=theirs, stderr=theirs) as process:
        shown = b""
        while b"ready" not in shown:
            assert select.select([ours], [], [], 30)[0]
            shown += os.read(ours, 1000)
        if ending:
            process.send_signal(ending)
    while select.select([ours], [], [], 0.2)[0]:
        shown += os.read(ours, 1000)
    assert b"ready\x1b[?1049l\x1b[?1000l\x1b[?25h" in shown
    assert termios.tcgetattr(theirs) == before
    os.close(ours)
    os.close(theirs)


def test_exec_says_that_it_opens_no_port(start, tmp_path):
    policy = write(tmp_path / "a.toml", 'extends = "agent"\nsandbox.publish = [8000]')
    assert "sandbox.publish" in cli(*start, "--policy", policy, "--", "true").stderr
    assert "publish" not in cli(*start, "--policy", "agent", "--", "true").stderr
