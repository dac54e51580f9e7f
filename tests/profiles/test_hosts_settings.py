"""The host program's own settings, and its Python's build, do not break a sandbox."""

import socket
import subprocess
import sys

import pytest

from fumehood import ConfigurationError
from support import cell, line, output

PROGRAM = """
from fumehood import Supervisor
with Supervisor(sys.argv[1], "agent", audit=sys.argv[2]) as hood:
    for each in ("export N=6", "echo N=$N"):
        result = hood.call("run_terminal", {"cmd": each})
        print(result.stdout, result.stderr, result.error or "", sep="", end="")
"""


@pytest.mark.parametrize(
    "first",
    [
        "import resource; resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100))",
        "import fcntl; [delattr(fcntl, name) for name in dir(fcntl) if 'F_OFD_' in name]",
    ],
    ids=["few open files", "old C headers"],
)
def test_terminal_works(workspace, log, first):
    command = [sys.executable, "-c", f"import sys; {first}{PROGRAM}", workspace, log]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "N=6\n"


def test_default_socket_timeout_leaves_the_sandbox_alive(supervisor):
    socket.setdefaulttimeout(0.05)
    try:
        hood = supervisor("agent")
        cell(hood, "kept = 42")
        for persistent in (True, False) * 3:
            output(hood.exec(["true", *["x" * 100_000] * 10], persistent=persistent))
        assert output(line(hood, "sleep 0.2; echo done")) == "done\n"
        assert cell(hood, "kept").value == "42"
    finally:
        socket.setdefaulttimeout(None)


@pytest.mark.parametrize(
    "option", ["cwd", pytest.param("tmp", marks=pytest.mark.bubblewrap("tmp is a mount"))]
)
def test_very_long_path_is_refused_before_it_is_followed(hood, option):
    with pytest.raises(ConfigurationError, match="longer than 4000"):
        hood.exec(["true"], **{option: "a/" * 60_000})
