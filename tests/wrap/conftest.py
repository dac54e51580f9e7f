import os
import re
import shlex
import subprocess

import pytest

from support import FUMEHOOD, cli


@pytest.fixture(autouse=True)
def own_home(tmp_path, monkeypatch):
    """No test finds the user's recipes or keys."""
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    for name in [*os.environ]:
        if name.startswith(("ANTHROPIC_", "CLAUDE_", "GEMINI_", "GOOGLE_")):
            monkeypatch.delenv(name)
    return tmp_path / "home"


@pytest.fixture
def wrap(workspace, backend):
    def run(*command, flags=(), status=0, folder=workspace, **options):
        done = cli("wrap", "--backend", backend, *flags, "--", *command, cwd=folder, **options)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.fixture
def started(workspace, backend):
    """Starts a wrapped script, which can wait for a line on its stdin."""
    processes = []

    def start(script, *flags):
        words = [FUMEHOOD, "wrap", "--backend", backend, *flags, "--", "sh", "-c", script]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        processes.append(subprocess.Popen(words, cwd=workspace, text=True, bufsize=1, **pipes))
        return processes[-1]

    yield start
    for process in processes:
        with process:
            process.kill()


@pytest.fixture
def as_printed(workspace):
    """Runs the command that a summary has after this label."""

    def run(summary, label, folder=workspace):
        line = re.search(f"^  {label} +fumehood (.*)", summary, re.M)[1]
        done = cli(*shlex.split(line), cwd=folder)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run
