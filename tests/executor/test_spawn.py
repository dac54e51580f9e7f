"""`spawn`: a host's own long-running command."""

import sys

import pytest

from fumehood import ConfigurationError
from support import eventually, is_running, logged_calls

ECHO = "import sys\nfor line in sys.stdin.buffer: sys.stdout.buffer.write(line); sys.stdout.flush()"


@pytest.fixture(params=["auto", "directory"])
def hood(request, supervisor):
    return supervisor(sandbox={"timeout": 0.2}, backend=request.param)


def test_it_talks_ends_and_is_logged(hood, log):
    server = hood.spawn([sys.executable, "-c", f"{ECHO}\nopen('made', 'w'); sys.exit('bye')"])
    assert [call["status"] for call in logged_calls(log)] == ["interrupted"]
    server.stdin.write(b"\xff one\n")
    assert server.stdout.readline() == b"\xff one\n"
    with pytest.raises(TimeoutError):
        server.wait(0.5)  # The policy's time limit is for calls.
    server.stdin.close()
    result = server.wait()
    assert (result.status, result.exit_code, server.stderr.read().strip()) == ("failed", 1, b"bye")
    assert [each.path for each in result.effects] == ["made"]
    assert [c["status"] for c in logged_calls(log) if c["tool"] == "spawn"] == ["failed"]


@pytest.mark.parametrize("ending", ["kill", "close", "timeout"])
def test_its_children_end_with_it(hood, marker, ending):
    sleeper = [sys.executable, "-c", "import time; time.sleep(90)", marker]
    code = f"import subprocess; subprocess.run({sleeper})"
    server = hood.spawn([sys.executable, "-c", code], timeout=1 if ending == "timeout" else None)
    if ending != "timeout":
        eventually(lambda: is_running(marker))
        (server.kill if ending == "kill" else hood.close)()
    assert (server.wait().status, server.stdout.read()) == ("killed", b"")
    eventually(lambda: not is_running(marker))


def test_a_missing_program_is_a_result(hood):
    server = hood.spawn(["no-such-program"])
    assert (server.wait().exit_code, server.stdout.read()) == (127, b"")


def test_it_is_confined(supervisor, tmp_path):
    code = f"open({str(tmp_path / 'outside')!r}, 'w')"
    supervisor().spawn([sys.executable, "-c", code]).wait()
    assert not (tmp_path / "outside").exists()
    supervisor(backend="directory").spawn([sys.executable, "-c", code]).wait()
    assert (tmp_path / "outside").exists()


def test_it_cannot_be_a_dry_run(supervisor):
    with pytest.raises(ConfigurationError, match="dry run"):
        supervisor(dry_run=True).spawn(["true"])
