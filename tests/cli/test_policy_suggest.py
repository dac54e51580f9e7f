"""`fumehood policy suggest`."""

import os
import shlex
import socket
import tempfile
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from servers import Server, Web

from fumehood.audit.text import visible
from fumehood.executor import Policy
from fumehood.executor.host.suggestions import suggested_policy
from fumehood.executor.host.unsafe_grants import _is_system
from support import cli, line, output, write


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    return tmp_path / "home"


def suggest(log, *options):
    done = cli("policy", "suggest", "--audit", log, *options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def for_remedy(remedy, target="x", base="agent", ours=(), tool="run_terminal"):
    calls = [{"tool": tool, "denials": [{"operation": "o", "target": target, "remedy": remedy}]}]
    return suggested_policy(calls, "/nowhere/ws", Policy.load(base), ours)


def test_the_printed_policy_allows_the_denied_calls(supervisor, tmp_path, log):
    data = write(tmp_path / 'da"ta #1' / "a.txt", "one")
    (tmp_path / "out").mkdir()
    with (
        Server(Web) as first,
        Server(Web) as ruled,
        tempfile.TemporaryDirectory() as folder,
        socket.socket(socket.AF_UNIX) as server,
    ):
        server.bind(f"{folder}/a")
        server.listen()
        text = f"""extends = "agent"
            [sandbox]
            network = ["GET b.test:{ruled.port}/a"]
            hosts = {{ "a.test" = "127.0.0.1", "b.test" = "127.0.0.1" }}"""
        lines = [
            f"cat {shlex.quote(str(data))}",
            f"echo two > {tmp_path}/out/b.txt",
            f"curl -sf a.test:{first.port}",
            f"curl -sf -d x 'b.test:{ruled.port}/b*'",
            f"python3 -c 'import socket; socket.socket(1).connect(\"{folder}/a\")'",
        ]
        with supervisor(write(tmp_path / "policy.toml", text), explain=True) as hood:
            assert {line(hood, each).status for each in lines} == {"failed"}
        hood = supervisor(write(tmp_path / "suggested.toml", suggest(log)))
        for each in (*lines, f"curl -sf b.test:{ruled.port}/a"):
            output(line(hood, each))
        assert line(hood, f"curl -sf -d x b.test:{ruled.port}/bc").status == "failed"
    assert (tmp_path / "policy.toml").read_text() == text
    assert (tmp_path / "out" / "b.txt").read_text() == "two\n"


def test_a_tools_own_permissions_are_widened(supervisor, tmp_path, log):
    with Server(Web) as web:
        text = """extends = "agent"
            sandbox = { hosts = { "a.test" = "127.0.0.1" } }
            [[tools]]
            name = "run_terminal"
            permissions = { filesystem = "read", network = ["b.test"] }"""
        cmd = f"touch a; curl -sf a.test:{web.port} && test -e a"
        with supervisor(write(tmp_path / "policy.toml", text)) as hood:
            assert line(hood, cmd).status == "failed"
        output(line(supervisor(write(tmp_path / "suggested.toml", suggest(log))), cmd))


def test_only_the_chosen_denials_count(supervisor, tmp_path, log):
    data = write(tmp_path / "data" / "a.txt")
    with supervisor("agent", session="one") as hood:
        line(hood, f"cat {data} {log}")
    assert tomllib.loads(suggest(log)) == {"extends": "agent", "sandbox": {"read": [str(data)]}}
    for options in (["--session", "two"], ["--workspace", tmp_path], ["--since", "2999-01-01"]):
        assert tomllib.loads(suggest(log, *options)) == {}


def test_what_is_never_proposed_is_listed_with_its_reason(tmp_path, home, monkeypatch):
    for name in (".ssh/config", ".aws/config", ".bashrc", "app/.env", "bin/a", "ok/a", "s/log.db"):
        write(home / name)
    write(home / "notes" / "a.txt", "-----BEGIN PRIVATE KEY-----")
    (home / "link").symlink_to(".ssh")
    monkeypatch.setenv("PATH", str(home / "bin"))
    for remedy, reason in {
        f"--read {home}": "whole home",
        f"--write {tmp_path}": "whole home",
        f"--read {home}/.ssh": "secret",
        f"--read {home}/link/config": "secret",
        f"--read {home}/app/.env": "secret",
        f"--read {home}/app": "holds the secret",
        f"--read {home}/notes/a.txt": "secret",
        f"--read {home}/.aws/config": "logins",
        f"--write {home}/.bashrc": "start-up",
        f"--write {home}/bin": "your own programs",
        f"--read {home}/s": "log or store",
        f"--read {home}/gone": "does not exist",
        f"--read {home}/ok --env API_TOKEN": "cannot be suggested",
        "--hide '!/.env'": "hidden",
        "--network '*'": "pattern",
        "--network 169.254.169.254": "not public",
        "--network localhost:2375": "container engine",
    }.items():
        text = for_remedy(remedy, ours=[str(home / "s" / "log.db")])
        assert tomllib.loads(text) == {"extends": "agent"}, remedy
        assert reason in text.partition("# Left out:")[2], text
    assert tomllib.loads(for_remedy(f"--write {home}/ok"))["sandbox"] == {"write": [f"{home}/ok"]}


def test_a_system_folder_is_not_proposed_for_writing(tmp_path, monkeypatch):
    assert all(map(_is_system, ("/usr/local/lib", "/etc/a", "/var/lib/a")))
    assert not any(map(_is_system, ("/var/tmp/a", "/srv/a")))
    write(tmp_path / "system" / "a", mode=0o644)
    monkeypatch.setattr("fumehood.executor.host.unsafe_grants._SYSTEM", [str(tmp_path / "system")])
    monkeypatch.setattr("fumehood.executor.host.unsafe_grants._SCRATCH", [])
    assert "belongs to the system" in for_remedy(f"--write {tmp_path}/system/a")
    assert "sandbox" in tomllib.loads(for_remedy(f"--read {tmp_path}/system/a"))
    (tmp_path / "system" / "a").chmod(0o600)
    assert "private" in for_remedy(f"--read {tmp_path}/system/a")


def test_an_engines_socket_is_not_proposed():
    with tempfile.TemporaryDirectory() as folder, socket.socket(socket.AF_UNIX) as server:
        server.bind(f"{folder}/docker.sock")
        for remedy in (f"--socket {folder}/docker.sock", f"--read {folder}"):
            assert "sandbox" not in tomllib.loads(for_remedy(remedy))


PIECES = ["\n", "\r", '"', "'", "\\", "\x1b[2J", "\x7f", "\u202e", "\udcff", "\U000e0041", "a", " "]
HOSTILE = st.lists(st.sampled_from([*PIECES, "[session]", "#", "]"])).map("".join)


@given(HOSTILE, HOSTILE, st.sampled_from(["", "--read /", "--network ", "permissions.network = "]))
def test_a_denials_text_stays_text(target, rest, start):
    for remedy in (start + rest, "--network a.test"):
        text = for_remedy(remedy, target, tool=target)
        assert all(visible(each) == each for each in text.split("\n"))
        loaded = tomllib.loads(text)
        assert set(loaded) <= {"extends", "sandbox"}
        assert set(loaded.get("sandbox", ())) <= {"network"}
        Policy.from_dict(loaded)


def test_without_denials_it_does_not_blame_the_policy(supervisor, log):
    output(line(supervisor("agent"), "true"))
    printed = suggest(log)
    assert "no recent denials" in printed
    assert "--policy" not in printed
