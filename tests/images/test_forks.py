"""Snapshots of a whole root, and forks with and without an image."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from roots import families, make_image

from fumehood import ConfigurationError
from fumehood.audit.reading import LogReader
from fumehood.executor.images import roots
from support import agent, cli, eventually, is_running, json_lines, line, output, sh, warned, write

with_image = pytest.mark.bubblewrap("an image needs namespaces")
CHANGES = """rm /etc/name; rm -r /opt/folder; mkdir /opt/folder; echo new > /opt/folder/new
    ln /opt/folder/new /hard; ln -s /etc /soft; chown 5:6 /hard; chmod 4750 /hard; echo one > f"""
STATE = "ls /etc /opt/folder; stat -c '%N %u %g %a %Y' /hard /soft; cat /hard f"


@pytest.fixture
def rooted(supervisor, tmp_path):
    return supervisor(agent(sandbox={"image": str(make_image(tmp_path / "image"))}))


@with_image
@pytest.mark.parametrize("is_busy", [False, True])
def test_a_snapshot_covers_the_whole_file_system_and_no_process(rooted, marker, is_busy):
    output(line(rooted, f"{CHANGES}; cd /opt; export A=1"))
    if is_busy:
        line(rooted, f"sleep {marker} &")
    before = output(sh(rooted, STATE))
    snapshot = rooted.snapshot()
    assert is_running(marker) == is_busy
    result = line(rooted, "echo $A; pwd; rm -r /hard /opt/folder /workspace/f; touch /etc/later")
    assert (result.stdout, warned(result)) == ("1\n/opt\n", [])
    with rooted.fork(snapshot) as fork:
        assert output(sh(fork, f"{STATE}; test /hard -ef /opt/folder/new")) == before
    assert rooted.restore(snapshot).status == "executed"
    assert not is_running(marker)
    assert output(sh(rooted, STATE)) == before
    assert rooted.undo().status == "executed"
    assert sh(rooted, "ls /etc/later /hard f").stdout == "/etc/later\n"


@with_image
def test_another_point_restores_the_workspace_alone_and_says_so(rooted):
    call = sh(rooted, "touch f /f")
    assert warned(rooted.restore(call.call_id)) == ["not_restored"]
    assert sh(rooted, "ls f /f").stdout == "/f\n"
    with pytest.raises(ConfigurationError, match="not a snapshot of this supervisor"):
        rooted.fork(call.call_id)


@with_image
def test_many_snapshots_are_merged_and_each_still_comes_back(rooted, monkeypatch):
    monkeypatch.setattr(roots, "MOST_LAYERS", 3)
    steps = [CHANGES, "rm -r /opt", "mkdir -p /opt/folder", "echo again > /etc/name"]
    steps += [
        "rm /hard; mkdir /hard",
        "rm /soft; touch /opt/folder/x",
        "rm -r /hard",
        "rm /etc/name",
    ]
    seen = []
    for step in steps:
        output(sh(rooted, step))
        seen.append((sh(rooted, STATE).stdout, rooted.snapshot()))
        assert sh(rooted, STATE).stdout == seen[-1][0]
    mounted = next(
        row for row in output(sh(rooted, "cat /proc/mounts")).split() if "lowerdir" in row
    )
    assert mounted.count("/files:") <= 3
    for state, snapshot in seen:
        with rooted.fork(snapshot) as fork:
            assert sh(fork, STATE).stdout == state


@with_image
def test_a_hundred_forks_run_side_by_side_and_see_nothing_of_each_other(rooted, log):
    output(sh(rooted, "mkdir /seen; touch /seen/parent"))
    snapshot = rooted.snapshot()
    forks = [rooted.fork(snapshot) for _ in range(100)]
    rooted.close()

    def mark(number):
        return output(sh(forks[number], f"touch /seen/{number} /tmp/{number} {number}"))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(mark, range(100)))
        found = pool.map(lambda fork: output(sh(fork, "echo /seen/* /tmp/* *")), forks)
        assert list(found) == [f"/seen/{n} /seen/parent /tmp/{n} {n}\n" for n in range(100)]
        list(pool.map(lambda fork: fork.close(), forks))
    assert families(log) == []


@with_image
def test_a_closed_fork_leaves_nothing_while_its_parent_goes_on(rooted, log):
    rooted.fork().close()
    before = sorted(os.listdir(families(log)[0]))
    with rooted.fork() as fork:
        output(sh(fork, "mkdir -m 0 /locked; chown 5 /locked; touch f"))
        with fork.fork(fork.snapshot()) as second:
            assert output(sh(second, "ls -d /locked f")) == "/locked\nf\n"
    assert sorted(os.listdir(families(log)[0])) == before


@with_image
def test_what_a_killed_supervisor_leaves_is_shown_and_removed(supervisor, workspace, log, tmp_path):
    policy = {"sandbox": {"image": str(make_image(tmp_path / "image"))}}
    script = (
        "mkdir -m 700 /d d; touch /d/f d/f; chown -R 5 /d d; dd if=/dev/zero of=/z bs=1M count=1"
    )
    code = f"""import os, fumehood
hood = fumehood.Supervisor({str(workspace)!r}, {policy!r}, audit={str(log)!r})
hood.exec(["sh", "-c", {script!r}])
os.kill(os.getpid(), 9)"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == -signal.SIGKILL
    (left,) = families(log)
    rows = json_lines(cli("space", "--audit", log, "--json").stdout)
    assert sum(row.get("roots_bytes", 0) for row in rows) >= 1 << 20
    hood = supervisor(policy)
    eventually(lambda: not left.exists())
    cli("space", "--audit", log, "--free", "copies")
    assert output(sh(hood, "echo still > /f; cat /f")) == "still\n"


@pytest.mark.parametrize("backend_name", ["own", "landlock", "directory"])
def test_a_fork_needs_no_image(supervisor, workspace, log, backend, backend_name):
    if backend_name == "landlock" and sys.platform != "linux":
        pytest.skip("Landlock is Linux's")
    write(workspace / "sub/a", "one", 0o755)
    write(workspace / ".env", "KEY=dummy")
    (workspace / "link").symlink_to(".env")
    hood = supervisor(backend=backend if backend_name == "own" else backend_name)
    fork = hood.fork()
    hood.close()
    assert sh(fork, "test -x sub/a && cat sub/a .env link; echo two > sub/a").stdout == "one"
    assert Path(fork.workspace, "sub/a").read_text() == "two\n"
    assert (workspace / "sub/a").read_text() == "one"
    fork.close()
    assert families(log) == []


def test_a_fork_of_a_snapshot_has_what_tools_saw_then(supervisor, workspace):
    write(workspace / "kept", "kept\n")
    hood = supervisor("agent")
    line(hood, "mkdir d; echo one > d/a; echo held > .envrc")
    snapshot = hood.snapshot("first")
    line(hood, "rm -r d kept; mkdir kept; echo file > d; echo later > kept/b")
    with hood.fork("first") as fork, hood.fork() as latest:
        assert output(line(fork, "cat d/a kept .envrc")) == "one\nkept\nheld\n"
        assert output(line(latest, "cat d kept/b; rm d")) == "file\nlater\n"
        assert latest.undo().status == "executed"
        assert Path(latest.workspace, "d").exists()
    assert hood.restore(snapshot).status == "executed"
    with pytest.raises(ConfigurationError, match="no snapshot"):
        hood.fork("unknown")


def test_a_fork_has_no_more_authority_than_its_parent(supervisor):
    hood = supervisor("agent")
    hood.set_mode("read-only")
    with hood.fork() as fork:
        assert line(fork, "true").status == "rejected"
    hood.grant("read_file", equals={"path": "a"})
    with pytest.raises(ConfigurationError, match="grants"):
        hood.fork()


def test_a_fork_cannot_shed_the_record_of_untrusted_text(supervisor):
    hood = supervisor(agent({"untrusted_paths": ["inbox/"]}))
    with pytest.raises(ConfigurationError, match="untrusted text"):
        hood.fork()


def test_a_forks_records_have_its_own_session_and_name_its_parent(hood, log):
    parent = sh(hood, "true").session_id
    with hood.fork() as fork:
        own = sh(fork, "true").session_id
    with LogReader(str(log)) as reader:
        record = reader.record(3)
    assert record.session_id == own != parent
    assert json.loads(record.detail)["fork_of"] == parent
