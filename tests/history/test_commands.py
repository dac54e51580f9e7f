"""The commands on the history and on held files, each in a process of its own."""

import pytest

from support import cli, json_lines, line, listing, write


@pytest.fixture
def run(workspace, log):
    def run(*words, status=0):
        done = cli(*words, "--audit", log, cwd=workspace)
        assert done.returncode == status, done.stderr
        return done.stdout

    return run


def test_snapshot_history_diff_restore_and_undo(run, hood, workspace):
    write(workspace / "a", "old\n")
    mark = run("snapshot", "start").strip()
    call = line(hood, "rm a; touch b").call_id
    assert [row["id"] for row in json_lines(run("history", "--json"))] == [mark, call]
    assert "deleted a; created b" in run("history")
    assert "-old" in run("diff", "start")
    assert "created a" in run("restore", "start", "--path", "a")
    assert listing(workspace) == ["a", "b"]
    run("undo")
    assert listing(workspace) == ["b"]
    run("undo", call[:6])
    assert listing(workspace) == ["a"]
    run("restore", "unknown", status=1)


def test_accept_reject_and_space(run, hood, workspace):
    line(hood, "echo words > .envrc; head -c 200000 /dev/zero > .mcp.json")
    hood.close()
    assert "+words" in run("accept")
    (before,) = json_lines(run("space", "--json"))
    assert min(before["held_bytes"], before["copies_bytes"]) >= 200_000
    (freed,) = json_lines(run("space", "--json", "--free", "all"))
    assert freed == {**before, "copies_bytes": 0, "history_bytes": 0}
    run("accept", ".envrc"), run("reject", ".mcp.json")
    assert (listing(workspace), run("accept")) == ([".envrc"], "Nothing is waiting.\n")
    run("reject", ".mcp.json", status=1)
