"""What a call in the private copy can see and reach."""

import pytest

from fumehood.profiles.linux.bubblewrap.backend import Bubblewrap
from support import SECRET, listing, output, sh, write


@pytest.fixture
def staging(supervisor, workspace):
    write(workspace / "app/.env", SECRET)
    return supervisor


def test_each_call_sees_the_workspace_as_it_is_and_no_earlier_stage(staging, workspace):
    hood = staging(dry_run=True)
    for text in ("one", "two"):
        write(workspace / "new", text).replace(workspace / "file")
        result = sh(hood, "cat file; ls; rm file; touch made")
        assert output(result) == f"{text}app\nfile\n"
        assert [each.path for each in result.effects] == ["file", "made"]
    assert listing(workspace) == ["app", "app/.env", "file"]


def test_built_ins_are_staged_one_by_one(staging, workspace):
    hood = staging(policy={"session": {"mode": "auto", "tools": ["write_file"]}}, keep_undo=True)
    results = [hood.call("write_file", {"path": f"{n}.txt", "content": "x"}) for n in range(3)]
    assert {each.status for each in results} == {"executed"}
    assert hood.undo().status == "executed"
    assert sorted(each.name for each in workspace.glob("*.txt")) == ["0.txt", "1.txt"]


def test_the_store_is_out_of_reach(staging, workspace, log):
    hood = staging(keep_undo=True)
    store = log.with_name("audit.db.undo")
    assert sh(hood, f"echo x >kept; ls -A {store}; touch {store}/planted").stdout == ""
    assert (store.is_dir(), (store / "planted").exists()) == (True, False)
    assert sh(hood, "ls /proc/self/fd").stdout.split() == ["0", "1", "2", "3"]


def test_secret_replaced_as_the_call_starts_stays_hidden(staging, workspace, monkeypatch):
    hood, start = staging(dry_run=True), Bubblewrap.start

    def replace_and_start(*arguments):
        write(workspace / "new", "dummy words").replace(workspace / "app/.env")
        return start(*arguments)

    monkeypatch.setattr(Bubblewrap, "start", replace_and_start)
    assert sh(hood, "cat app/.env; echo ran").stdout == "ran\n"


def test_dry_run_leaves_the_cache_unchanged(supervisor):
    cached, append = {"cache": True}, "mkdir -p ~/.cache; echo more >> ~/.cache/file"
    output(sh(supervisor(sandbox=cached), append))
    output(sh(supervisor(sandbox=cached, dry_run=True), append))
    assert output(sh(supervisor(sandbox=cached), "cat ~/.cache/file")) == "more\n"
