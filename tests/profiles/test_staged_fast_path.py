"""Staged calls under a fork server, which holds the unguarded workspace and every stage."""

import pytest

from fumehood.profiles.linux import bwrap
from fumehood.profiles.linux.backend import Bubblewrap
from fumehood.profiles.linux.system import STAGES, STAGING, UNGUARDED
from support import SECRET, is_fast, listing, output, servers, sh, write


@pytest.fixture
def staging(supervisor, workspace):
    def make(**options):
        write(workspace / "app/.env", SECRET)
        hood = supervisor(**options)
        sh(hood, "true")
        if hood._stages.runner.backend._overlay_failed:
            pytest.skip("this machine mounts no overlays")
        assert is_fast(sh(hood, "true"))
        return hood

    return make


def test_each_call_sees_the_workspace_as_it_is_and_no_earlier_stage(staging, workspace):
    hood = staging(dry_run=True)
    for text in ("one", "two"):
        write(workspace / "new", text).replace(workspace / "file")
        result = sh(hood, "cat file; ls; rm file; touch made")
        assert (output(result), is_fast(result)) == (f"{text}app\nfile\n", True)
        assert [each.path for each in result.effects] == ["file", "made"]
    assert listing(workspace) == ["app", "app/.env", "file"]
    assert len(servers(workspace)) == 1


def test_built_ins_are_staged_one_by_one(staging, workspace):
    hood = staging(policy={"session": {"mode": "auto", "tools": ["write_file"]}}, keep_undo=True)
    results = [hood.call("write_file", {"path": f"{n}.txt", "content": "x"}) for n in range(3)]
    assert is_fast(results[-1])
    assert hood.undo().status == "executed"
    assert sorted(each.name for each in workspace.glob("*.txt")) == ["0.txt", "1.txt"]


def test_the_layers_are_out_of_reach(staging, workspace, log):
    hood = staging(keep_undo=True)
    roots = ("", "/proc/1/root", "/proc/self/root")
    line = "; ".join(f"cat {root}{UNGUARDED}/app/.env; ls -A {root}{STAGES}" for root in roots)
    result = sh(hood, f"echo x >kept; chmod 700 {STAGING}; {line}; touch {STAGES}/planted")
    assert (result.stdout, is_fast(result)) == ("", True)
    assert not (log.with_name("audit.db.undo") / "planted").exists()
    assert sh(hood, "ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]


def test_secret_replaced_as_the_call_starts_stays_hidden(staging, workspace, monkeypatch):
    hood, start = staging(dry_run=True), Bubblewrap.start

    def replace_and_start(*arguments):
        write(workspace / "new", "dummy words").replace(workspace / "app/.env")
        return start(*arguments)

    monkeypatch.setattr(Bubblewrap, "start", replace_and_start)
    assert sh(hood, "cat app/.env; echo ran").stdout == "ran\n"


def test_cache_is_read_and_left_unchanged(staging, supervisor):
    cached = {"cache": True}
    sh(supervisor(sandbox=cached), "echo kept > ~/.cache/file")
    hood = staging(sandbox=cached, dry_run=True)
    results = [sh(hood, "echo more >> ~/.cache/file; cat ~/.cache/file") for _ in range(2)]
    assert {(output(each), is_fast(each)) for each in results} == {("kept\nmore\n", True)}


def test_without_overlays_other_calls_keep_the_fast_path(supervisor, monkeypatch):
    offered = bwrap.flags
    monkeypatch.setattr(bwrap, "flags", lambda program: offered(program) - {"--overlay"})
    hood = supervisor(keep_undo=True)
    assert not any(is_fast(sh(hood, "true")) for _ in range(8))
    assert [is_fast(hood.call("calc", {"expression": "1"})) for _ in range(2)][1]
