"""Undo, snapshots, restore and diff, with nothing switched on."""

import os

import pytest

from fumehood import ConfigurationError
from fumehood.audit.reading import read_records
from support import (
    SECRET,
    agent,
    cell,
    cli,
    codes,
    eventually,
    git,
    line,
    listing,
    output,
    sh,
    warned,
    write,
)


def state(folder):
    def described(path):
        if path.is_symlink():
            return os.readlink(path)
        return path.stat().st_mode, path.is_file() and path.read_bytes()

    return {name: described(folder / name) for name in listing(folder)}


@pytest.mark.parametrize("process", ["same", "other"])
def test_destroyed_repository_comes_back(hood, repository, log, process):
    write(repository / "build/ignored", "made", 0o750)
    write(repository / ".env", SECRET)
    (repository / "link").symlink_to("a.txt")
    before = state(repository)
    sh(hood, "rm -rf ./* .[a-z]*")
    assert not {"a.txt", "build", "link", ".git/HEAD"} & set(listing(repository))
    if process == "same":
        assert hood.undo().status == "executed"
    else:
        shown = cli("undo", "--audit", log, cwd=repository).stdout
        assert ("created a.txt" in shown, ".git/" in shown, "of git's" in shown) == (1, 0, 1)
    assert state(repository) == before
    git(repository, "fsck", "--strict")
    assert output(line(hood, "cat a.txt; git log --format=%s")) == "one\nfirst\n"


def test_undo_by_path_by_number_and_twice_in_a_row(hood, workspace, log):
    calls = [line(hood, f"touch {names}") for names in ("a", "b", "c", "d e")]
    hood.undo(paths=["e"])
    assert listing(workspace) == ["a", "b", "c", "d"]
    assert codes(hood.undo(paths=["a"])) == ["nothing_to_undo"]
    with pytest.raises(ConfigurationError, match="empty"):
        hood.undo(paths=[])
    assert [hood.undo().value for _ in range(2)] == [calls[3].call_id, calls[2].call_id]
    ids = [record.call_id for record in read_records(str(log))]
    assert hood.undo(ids.index(calls[0].call_id) + 1).value == calls[0].call_id
    assert listing(workspace) == ["b"]


def test_undo_conflict_gives_advice_that_suits_the_caller(hood, workspace, log):
    line(hood, "touch a b")
    write(workspace / "a", "mine")
    refused = hood.undo()
    assert (codes(refused), "--path" in refused.findings[0].message) == (["undo_conflict"], False)
    assert "--path" in cli("undo", "--audit", log, cwd=workspace).stderr
    assert listing(workspace) == ["a", "b"]


def test_restore_spares_the_owners_edits_and_can_be_undone(hood, workspace):
    files = [write(workspace / name, "old\n") for name in "abc"]
    start = hood.snapshot("start")
    line(hood, "echo tool | tee a b")
    files[1].write_text("mine\n"), files[2].write_text("mine\n")
    line(hood, "touch d")
    before = state(workspace)
    assert warned(hood.restore(start)) == ["not_restored"]
    assert [file.read_text() for file in files] == ["old\n", "mine\n", "mine\n"]
    assert listing(workspace) == ["a", "b", "c"]
    assert (hood.undo().status, state(workspace)) == ("executed", before)
    assert codes(hood.restore("unknown")) == ["no_such_point"]


def test_diff_and_history_show_no_secret(hood, workspace, log):
    secret = "plain words that no pattern knows"
    write(workspace / "app/.env", secret), write(workspace / "app/a", "shown\n")
    start = hood.snapshot()
    output(line(hood, "mv app moved"))
    shown = [hood.diff(), hood.diff(start)]
    assert all("+shown" in text and "moved/.env" in text for text in shown)
    assert line(hood, "rm moved/.env").held == ["moved/.env"]
    for command in (["diff"], ["history", "--json"], ["accept"]):
        shown.append(cli(*command, "--audit", log, cwd=workspace).stdout)
    assert "moved/.env: deletion held back" in shown[-1]
    shown.append(hood.accept(["moved/.env"]).to_json() + hood.diff())
    assert all(".env" in text and secret not in text for text in shown)


def test_background_job_and_python_cell_can_be_undone(hood, workspace):
    output(line(hood, "(until [ -e go ]; do sleep 0.02; done; echo late > job) &"))
    write(workspace / "go")
    eventually((workspace / "job").exists)
    output(cell(hood, "import pathlib; pathlib.Path('cell').touch()"))
    hood.undo()
    assert listing(workspace) == ["go", "job"]
    hood.undo()
    assert listing(workspace) == ["go"]


def test_without_keep_undo_there_is_no_history_but_files_are_held(supervisor, workspace, log):
    write(workspace / "a", "old")
    hood = supervisor(agent({"keep_undo": False}))
    assert line(hood, "rm a; touch .envrc").held == [".envrc"]
    assert (codes(hood.undo()), listing(workspace)) == (["nothing_to_undo"], [])
    with pytest.raises(ConfigurationError, match="keep_undo"):
        hood.snapshot()


def test_dry_run_under_agent(supervisor, workspace):
    write(workspace / "a", "old\n")
    hood = supervisor("agent", dry_run=True)
    for _ in range(2):
        result = line(hood, "cat a; echo new > a; touch .envrc")
        assert (output(result), "+new" in result.diff) == ("old\n", True)
    hood.close()
    assert (listing(workspace), (workspace / "a").read_text()) == (["a"], "old\n")


def test_review_under_agent(supervisor, workspace):
    file, answers = write(workspace / "a", "old\n"), [False, True]
    hood = supervisor(agent({"mode": "review"}), approver=lambda _: answers.pop(0))
    assert codes(line(hood, "echo no >> a")) == ["approval_denied"]
    output(line(hood, "echo yes >> a"))
    assert file.read_text() == "old\nyes\n"
    assert (hood.undo().status, file.read_text()) == ("executed", "old\n")
