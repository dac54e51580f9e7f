"""What must hold after a call or its sandbox has met trouble."""

from pathlib import Path

import pytest

from fumehood.executor.planning.jobs import temporary_name
from fumehood.executor.running.sandboxes import Sandboxes
from fumehood.profiles.linux.sandbox import LinuxSandbox
from support import SECRET, agent, output, python, servers, sh, write

FILES = agent({"persistent": False}, {"cache": False})
# Links are pinned only where a tool writes the owner's own files.
LIVE = agent({"persistent": False}, {"cache": False, "live": ["."]})


@pytest.mark.parametrize("persistent", [False, True])
def test_scratch_limit_is_named_though_the_kill_frees_the_space(supervisor, persistent):
    code = (
        "import contextlib, tempfile, time\n"
        "file = tempfile.TemporaryFile(buffering=0)\n"
        "with contextlib.suppress(OSError): file.write(bytes(5 << 20))\n"
        "time.sleep(5)"
    )
    hood = supervisor(sandbox={"scratch": "4MiB"})
    result = hood.exec(["python3", "-c", code], persistent=persistent)
    assert (result.status, result.limit) == ("killed", "disk")
    output(python(hood, code.replace("5 << 20", "1 << 20").replace("sleep(5)", "sleep(0.2)")))


def link_to_a_secret(workspace):
    """Makes the link anew, which takes its mount from each sandbox that is waiting."""
    (workspace / "new").symlink_to("settings")
    (workspace / "new").replace(workspace / ".env")


@pytest.mark.bubblewrap("a link is pinned by a mount")
def test_waiting_sandbox_is_not_used_once_its_pinned_link_is_replaced(supervisor, workspace):
    write(workspace / "settings", SECRET)
    link_to_a_secret(workspace)
    hood = supervisor(LIVE)
    assert hood.call("write_file", {"path": "a", "content": "1"}).status == "executed"
    (first_process,) = servers(workspace)
    link_to_a_secret(workspace)
    assert hood.call("write_file", {"path": "b", "content": "2"}).status == "executed"
    assert first_process not in servers(workspace)


@pytest.mark.bubblewrap("a link is pinned by a mount")
def test_replaced_link_is_pinned_for_the_next_command(supervisor, workspace):
    write(workspace / "settings", SECRET)
    link_to_a_secret(workspace)
    hood = supervisor(LIVE)
    for _ in range(4):
        output(sh(hood, "sleep 0.05"))
    link_to_a_secret(workspace)
    result = sh(hood, "rm .env")
    if "pinned-links" in result.enforcement.missing:
        pytest.skip("this machine cannot pin links")
    assert (result.status, (workspace / ".env").is_symlink()) == ("failed", True)


def test_sandbox_whose_cgroup_met_a_limit_is_not_reused(supervisor, workspace, monkeypatch):
    """Files in a workspace on tmpfs stay charged to the cgroup, so later calls would fail too."""
    hood = supervisor(FILES)
    hood.call("write_file", {"path": "a", "content": "1"})
    (first_process,) = servers(workspace)
    monkeypatch.setattr(LinuxSandbox, "breaches", lambda _: {"memory": 1})
    hood.call("write_file", {"path": "a", "content": "1"})
    assert first_process not in servers(workspace)


def test_interrupted_builtin_leaves_no_temporary_file(supervisor, workspace, monkeypatch):
    def interrupted_while_writing(_, call, job, profile, on_start):
        write(
            Path(profile.stand_ins.get(str(workspace), profile.workspace), temporary_name(call)),
            "half",
        )
        raise KeyboardInterrupt

    monkeypatch.setattr(Sandboxes, "run", interrupted_while_writing)
    hood = supervisor(FILES)
    with pytest.raises(KeyboardInterrupt):
        hood.call("write_file", {"path": "a", "content": "text"})
    hood.close()
    assert list(workspace.iterdir()) == []
