"""The host's unix sockets. Each one here is the test's own."""

import contextlib
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from fumehood import ConfigurationError
from fumehood.executor.policy.sockets import host_service
from support import (
    agent,
    cli,
    eventually,
    git,
    has_mounts,
    line,
    logged_calls,
    need,
    output,
    sh,
    warned,
    write,
)


@pytest.fixture
def folder():
    """Its path is short, as that of a socket must be."""
    with tempfile.TemporaryDirectory() as name:
        yield Path(name).resolve()


@pytest.fixture
def listen():
    with contextlib.ExitStack() as stack:

        def start(path):
            path.unlink(missing_ok=True)
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(path))
            server.listen(50)
            server.setblocking(False)
            return server

        yield start


def connect(path):
    return f"python3 -c 'import socket, sys; socket.socket(1).connect(sys.argv[1])' {path}"


def was_reached(server):
    try:
        server.accept()[0].close()
    except BlockingIOError:
        return False
    return True


def test_only_the_granted_socket_is_reached(supervisor, shell, folder, listen, log):
    granted, beside = listen(folder / "a"), listen(folder / "b")
    hood = supervisor(agent(sandbox={"sockets": [folder / "a"]}))
    result = shell(hood, f"{connect(folder / 'a')}; {connect(folder / 'b')}; rm {folder}/a")
    assert (was_reached(granted), was_reached(beside)) == (True, False)
    assert (folder / "a").is_socket()
    assert result.sockets == logged_calls(log)[-1]["sockets"] == [str(folder / "a")]


def test_a_new_socket_of_that_name_is_reached_too(supervisor, shell, folder, listen):
    path = folder / "a"
    server = listen(path)
    hood = supervisor(agent(sandbox={"sockets": [path]}))
    for _ in range(2):
        output(shell(hood, connect(path)))
        assert was_reached(server)
        server.close()
        server = listen(path)
    path.unlink()
    result = shell(hood, "true")
    assert (result.status, result.sockets) == ("executed", [])
    assert "socket_missing" in warned(result)
    server = listen(path)
    output(shell(hood, connect(path)))
    assert was_reached(server)


def test_a_variable_and_a_link_work_inside(supervisor, shell, folder, listen, monkeypatch):
    (folder / "real").mkdir()
    (folder / "link").symlink_to("real")
    server = listen(folder / "real" / "a")
    monkeypatch.setenv("PLACE", str(folder / "link"))
    output(shell(supervisor(agent(sandbox={"sockets": ["${PLACE}/a"]})), connect("$PLACE/a")))
    assert was_reached(server)


def test_the_systems_own_link_leads_to_a_granted_socket(supervisor, folder, listen, monkeypatch):
    (folder / "run").mkdir()
    (folder / "var-run").symlink_to("run")
    server, sandbox = listen(folder / "run" / "a"), {"sockets": [folder / "run" / "a"]}
    hood = supervisor(sandbox=sandbox)
    # Without mounts, every link of the host's is there already.
    assert bool(sh(hood, connect(folder / "var-run" / "a")).exit_code) == has_mounts(hood)
    link = "fumehood.executor.planning.host_paths._USUAL_SOCKET_LINK"
    monkeypatch.setattr(link, str(folder / "var-run"))
    output(sh(supervisor(sandbox=sandbox), connect(folder / "var-run" / "a")))
    assert was_reached(server)


def test_a_dry_run_and_a_tool_without_network_get_none(supervisor, folder, listen):
    server, sandbox = listen(folder / "a"), {"sockets": [folder / "a"]}
    closed = [{"name": "run_terminal", "permissions": {"network": "none"}}]
    for policy, options, reaches in (
        (agent(sandbox=sandbox), {"dry_run": True}, False),
        (agent(sandbox=sandbox, tools=closed), {}, False),
        (agent(sandbox=sandbox), {}, True),
    ):
        with supervisor(policy, **options) as hood:
            assert bool(line(hood, connect(folder / "a")).sockets) == reaches
            assert was_reached(server) == reaches
            assert hood.call("find_files", {"glob": "*"}).sockets == []


def test_a_denial_names_the_flag(supervisor, folder, listen, workspace, log):
    server = listen(folder / "a")
    result = sh(supervisor(explain=True), connect(folder / "a"))
    assert f"--socket {folder}/a" in [denial.remedy for denial in result.denials]
    assert not was_reached(server)
    options = ["--workspace", workspace, "--audit", log, "--socket", folder / "a"]
    assert cli("exec", *options, "--", "sh", "-c", connect(folder / "a")).returncode == 0
    assert was_reached(server)


def test_each_refusal_gives_its_cause(supervisor, folder, listen, monkeypatch):
    (folder / "ws").mkdir()
    listen(folder / "a")
    listen(folder / "ws" / "a")
    (folder / "ws" / "link").symlink_to(folder / "a")
    (folder / "into").symlink_to(folder / "ws" / "a")
    monkeypatch.delenv("UNSET", raising=False)
    monkeypatch.setenv("WORDS", "dummy words")
    for entry, cause in {
        write(folder / "file"): "is not a socket",
        folder: "is not a socket",
        folder / "none": "does not exist",
        folder / "ws" / "a": "where tools can write",
        folder / "into": "where tools can write",
        folder / "ws" / "link": "a link that a tool could have written",
        "$UNSET": "UNSET is not set",
        "$WORDS": "does not hold an absolute path",
        "$(id)": "write a variable as",
        "@name": "abstract",
    }.items():
        with pytest.raises(ConfigurationError, match=cause):
            supervisor(sandbox={"sockets": [entry]}, folder=folder / "ws")


def test_the_sockets_that_give_away_the_host_are_known_by_name():
    dangerous = "docker.sock podman/podman.sock user/1/bus systemd/private .X11-unix/X0 wayland-0"
    assert all(host_service(f"/x/{each}") for each in dangerous.split())
    harmless = "ssh-abc/agent.1 postgresql/.s.PGSQL.5432 com.apple.launchd.a/Listeners"
    assert not any(host_service(f"/x/{each}") for each in harmless.split())


def test_such_a_socket_is_announced_everywhere(supervisor, folder, listen):
    listen(folder / "docker.sock")
    (folder / "plain").symlink_to("docker.sock")
    text = f'extends = "coding"\n[sandbox]\nsockets = ["{folder}/plain"]'
    policy, asked = write(folder / "policy.toml", text), []
    with pytest.warns(RuntimeWarning, match="GIVES FULL CONTROL"):
        hood = supervisor(policy, approver=lambda request: not asked.append(request.text))
    assert warned(line(hood, "true")) == ["socket_opens_host"]
    assert f"{folder}/plain" in asked[0]
    assert "GIVES FULL CONTROL" in asked[0]
    assert "GIVES FULL CONTROL" in cli("policy", "diff", "coding", policy).stdout


def test_git_signs_a_commit_through_ssh_agent(supervisor, folder, workspace, monkeypatch):
    need("ssh-agent", "ssh-keygen", "git")
    key, path = folder / "key", folder / "agent"
    monkeypatch.setenv("SSH_AUTH_SOCK", str(path))
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-C", "dummy", "-f", key], check=True)
    public = key.with_suffix(".pub").read_text().strip()
    git(workspace, "init", "-q")
    settings = f"-c gpg.format=ssh -c 'user.signingkey=key::{public}'"
    commit = f"git {settings} -c user.name=t -c user.email=t@localhost commit -S --allow-empty -m a"
    with subprocess.Popen(["ssh-agent", "-Da", path], stdout=subprocess.DEVNULL) as server:
        try:
            eventually(lambda: not subprocess.run(["ssh-add", "-q", key], check=False).returncode)
            with supervisor(agent(sandbox={"env": ["SSH_AUTH_SOCK"]})) as without:
                assert line(without, commit).status == "failed"
            hood = supervisor(agent(sandbox={"sockets": ["$SSH_AUTH_SOCK"]}))
            assert "dummy (ED25519)" in output(line(hood, "ssh-add -l"))
            output(line(hood, commit))
        finally:
            server.terminate()
    signers = write(folder / "signers", f"t@localhost {public}")
    git(workspace, "-c", f"gpg.ssh.allowedSignersFile={signers}", "verify-commit", "HEAD")
