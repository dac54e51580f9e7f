"""What every command is expected to do, whatever its job."""

import argparse
import os
import pty
import re
import shlex
import signal
import subprocess
from importlib.metadata import version

import pytest

from fumehood.cli.parser import _build, parse_arguments
from support import FUMEHOOD, cli, eventually, listing, write


def parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for each in action.choices.values():
                yield from parsers(each)


@pytest.mark.parametrize("parser", list(parsers(_build())), ids=lambda parser: parser.prog)
def test_help_has_an_example_that_parses(parser):
    example = parser.format_help().partition("example:\n")[2].replace("\\\n", "")
    example = re.sub(r"\$\(cat .*?\)", f"1:{'0' * 64}", example)  # A checkpoint.
    assert example.strip().startswith(parser.prog)
    assert parse_arguments(shlex.split(example.partition(" > ")[0])[1:]).handler


def test_version():
    assert cli("--version").stdout == f"fumehood {version('fumehood')}\n"


@pytest.mark.parametrize(("no_color", "coloured"), [("", True), ("1", False)])
def test_colour_on_a_terminal(workspace, no_color, coloured):
    calls = write(workspace / "calls.jsonl", '{"tool": "list_files", "arguments": {}}')
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        env = {**os.environ, "TERM": "xterm", "NO_COLOR": no_color}
        subprocess.run([FUMEHOOD, "check", calls], cwd=workspace, env=env, stdout=terminal)
        assert (b"\x1b[" in screen.read(1000)) == coloured


@pytest.mark.parametrize("words", ["tools", "lab list", "policy init", "demo"])
def test_closed_pipe_is_quiet(words):
    reading, writing = os.pipe()
    os.close(reading)
    with open(writing, "wb") as pipe:
        ran = cli(*words.split(), capture_output=False, stdout=pipe, stderr=subprocess.PIPE)
    assert (ran.returncode, ran.stderr) == (141, "")


def test_ctrl_c_in_a_lab_check_leaves_nothing(tmp_path):
    place, scratch = tmp_path / "lab", tmp_path / "scratch"
    scratch.mkdir()
    cli("lab", "start", "five-attacks", place)
    write(place / "tools.py", "import time\nopen('started', 'w').close()\ntime.sleep(30)")
    with subprocess.Popen(
        [FUMEHOOD, "lab", "check", place],
        env={**os.environ, "TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
    ) as check:
        eventually(lambda: any(scratch.glob("*/room-1/ws/started")))
        check.send_signal(signal.SIGINT)
        assert (check.stderr.read(), check.wait()) == (b"", 130)
    assert listing(scratch) == []


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        (["exce"], "did you mean 'exec'?"),
        (["exec", "--", "ls -l"], "sh -c"),
        (["exec", "--workspace", "missing", "--", "true"], "name a folder that exists"),
        (["exec", "--policy", "missing.toml", "--", "true"], "/ws/missing.toml"),
        (["audit", "show"], "name the log with --audit"),
    ],
)
def test_a_slip_is_told_what_to_do(workspace, words, advice):
    assert advice in cli(*words, cwd=workspace).stderr


def test_a_person_is_told_which_log_is_read(workspace):
    cli("exec", "--", "true", cwd=workspace)
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run([FUMEHOOD, "audit", "verify"], stderr=terminal, check=True)
        assert b"state/fumehood/audit.db" in screen.read(1000)
