"""What each set-up of `scripts/kernel-setups.sh` enforces. They run in its virtual machine."""

import sys
import tempfile
from pathlib import Path

import pytest
from servers import Server, Web

from fumehood.profiles.linux.bubblewrap.diagnosis import APPARMOR_COMMANDS
from support import agent, cli, git, line, output, python, sh, write

# Whether the kernel caps memory, and whether calls take the fast path.
WORKING = {
    "login": (True, True),
    "service": (True, True),
    "undelegated": (False, True),
    "limited": (False, True),
    "apparmor": (True, False),
    "setuid": (True, True),
}
WITHOUT_NAMESPACES = ("restricted", "container", "oldest")
HOLD = """import os, time
held = os.memfd_create("held")
for _ in range(300):
    os.write(held, bytes(1 << 20))
time.sleep(20)"""


@pytest.fixture
def only(request):
    def only(*setups):
        if (setup := request.config.getoption("--setup")) not in setups:
            pytest.skip("another set-up")
        return setup

    return only


def test_results_say_what_holds(only, hood):
    has_cgroup, is_fast = WORKING[only(*WORKING)]
    enforcement = [sh(hood, "true") for _ in range(3)][-1].enforcement
    layers, missing = enforcement.layers, enforcement.missing
    assert ("cgroup" in layers, "cgroup" not in missing) == (has_cgroup, has_cgroup)
    assert ("fork-server" in layers, "landlock" in layers) == (is_fast, True)
    assert "landlock-unix-sockets" in missing


def test_built_ins_work_on_every_path(only, hood):
    only(*WORKING, *WITHOUT_NAMESPACES)
    assert {hood.call("calc", {"expression": "1+1"}).value for _ in range(12)} == {2}


def test_landlock_is_taken_and_says_what_it_lacks(only, hood):
    is_oldest = only(*WITHOUT_NAMESPACES) == "oldest"
    enforcement = sh(hood, "true").enforcement
    assert (enforcement.backend, enforcement.level) == ("landlock", "kernel")
    assert ("landlock-scopes" in enforcement.missing) == is_oldest


def test_the_doctor_passes_and_names_the_path(only):
    path = {"login": "Fast:", "apparmor": "Plain: AppArmor's rule"}[only("login", "apparmor")]
    ran = cli("doctor", timeout=1200)
    assert (ran.returncode, path in ran.stdout) == (0, True), ran.stdout


def test_a_file_in_memory_counts_on_every_path(only, supervisor, workspace):
    only(*WORKING)
    hood, persistent = (supervisor(agent(sandbox={"memory": "64MB"})) for _ in range(2))
    assert [python(hood, HOLD).limit for _ in range(3)] == ["memory"] * 3
    write(workspace / "hold.py", HOLD)
    assert line(persistent, f"{sys.executable} hold.py").limit == "memory"


def test_the_host_stays_in_its_login_session(only, hood):
    only("login")
    before = Path("/proc/self/cgroup").read_text()
    assert "cgroup" in sh(hood, "true").enforcement.layers
    assert "session-" in before == Path("/proc/self/cgroup").read_text()


def test_an_agent_works(only, supervisor, workspace):
    """With a persistent shell, a hidden file that appears later, git, and an allowed port."""
    setup = only(*WORKING, *WITHOUT_NAMESPACES)
    git(workspace, "init")
    with Server(Web) as server:
        hood = supervisor(agent(sandbox={"network": [f"localhost:{server.port}"]}))
        if setup == "setuid":
            assert "set-user-ID" in line(hood, "true").error
            hood = supervisor("agent")
        output(line(hood, "mkdir a && cd a && touch b && git add b"))
        assert output(line(hood, "ls")) == "b\n"
        write(workspace / ".env", "dummy")
        assert "dummy" not in line(hood, f"cat {workspace}/.env").stdout
        line(hood, f"curl -sf localhost:{server.port}")
        assert len(server.requests) == (setup != "setuid")


def test_the_demo_runs_and_bubblewrap_names_the_commands_to_run(only, supervisor):
    only("restricted")
    ran = cli("demo", timeout=900)
    assert ran.returncode == 0, ran.stderr
    assert APPARMOR_COMMANDS in sh(supervisor(backend="bubblewrap"), "true").error


def test_a_log_on_nfs_is_refused_and_a_workspace_works(only, supervisor, workspace, log):
    only("nfs")
    result = sh(supervisor(), "touch ran")
    assert (result.status, "on a local disk" in result.error) == ("sandbox_error", True)
    assert not (workspace / "ran").exists()
    with tempfile.TemporaryDirectory() as local:
        output(sh(supervisor(audit=Path(local, "log.db")), "touch ran"))
    assert (workspace / "ran").exists()
