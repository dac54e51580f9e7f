"""The owner, other supervisors and outside files, beside a tool's private copy."""

import os

import pytest

from fumehood import ConfigurationError, tool
from fumehood.executor.changes.on_copy import OnCopy
from fumehood.executor.changes.synchronizer import Synchronizer
from fumehood.workspace.views import private_copy
from support import agent, cli, eventually, git, line, listing, output, sh, warned, write


@pytest.fixture
def meanwhile(monkeypatch):
    """Has the owner act once, after the next call has run and before it is published."""
    acts, publish = [], OnCopy.publish

    def late(view, outcome):
        while acts:
            acts.pop()()
        publish(view, outcome)

    monkeypatch.setattr(Synchronizer, "watch", lambda _: None)
    monkeypatch.setattr(OnCopy, "publish", late)
    return acts.append


def test_owners_version_stays_and_the_tools_is_kept(hood, workspace, meanwhile):
    file = write(workspace / "a", "old\n")
    meanwhile(lambda: file.write_text("mine\n"))
    result = line(hood, "echo tool > a; touch b")
    assert (result.status, warned(result)) == ("executed", ["conflict"])
    assert "Read the file again" in str(result.reply("openai"))
    assert (listing(workspace), output(line(hood, "cat a"))) == (["a", "b"], "mine\n")
    assert (hood.accept(["a"]).status, file.read_text()) == ("executed", "tool\n")
    assert (hood.undo().status, file.read_text()) == ("executed", "mine\n")


@pytest.mark.parametrize("name", ["edit_file", "rewrite"])
def test_tool_whose_change_lost_has_failed(supervisor, workspace, meanwhile, name):
    @tool(filesystem="write")
    def rewrite(path: str, old: str, new: str) -> str:
        """Rewrite a file."""
        with open(path, "w") as file:
            file.write(new)
        return "done"

    file, hood = write(workspace / "a", "old"), supervisor("agent", tools=[rewrite])
    meanwhile(lambda: file.write_text("mine"))
    lost = hood.call(name, {"path": "a", "old": "old", "new": "new"})
    assert (lost.status, lost.value, file.read_text()) == ("failed", None, "mine")
    assert "read the file again" in str(lost.reply("openai"))
    output(hood.call(name, {"path": "a", "old": "mine", "new": "new"}))
    assert file.read_text() == "new"


def test_commit_that_lost_can_be_merged(hood, repository, meanwhile, log):
    meanwhile(lambda: git(repository, "commit", "--allow-empty", "-m", "mine"))
    result = line(hood, "git commit --allow-empty -qm tool && git rev-parse HEAD")
    assert warned(result) == ["conflict"]
    assert f"commit {output(result)}" in cli("accept", "--audit", log, cwd=repository).stdout
    git(repository, "merge", "--no-edit", result.stdout.strip())
    git(repository, "fsck", "--strict")


def test_two_supervisors_and_the_owner_share_a_repository(supervisor, repository):
    hoods = [supervisor("agent"), supervisor("agent")]
    for n in range(4):
        output(line(hoods[n % 2], f"echo {n} >> a.txt; git commit -qam {n}"))
        git(repository, "commit", "--allow-empty", "-m", "mine")
    assert (repository / "a.txt").read_text() == "one\n0\n1\n2\n3\n"
    assert git(repository, "rev-list", "--count", "HEAD") == "9\n"
    assert git(repository, "status", "-s") + git(repository, "fsck", "--no-dangling") == ""


@pytest.mark.parametrize("policy", ["agent", "notes"])
def test_outside_file_does_not_change_through_a_hard_link(supervisor, workspace, tmp_path, policy):
    outside = write(tmp_path / "outside", "old\n", 0o644)
    os.link(outside, workspace / "a")
    output(sh(supervisor(policy), "echo new >> a; chmod 600 a"))
    assert (outside.read_text(), outside.stat().st_mode & 0o777) == ("old\n", 0o644)
    assert (workspace / "a").read_text() == "old\nnew\n"


def test_disk_limit_stops_a_call(supervisor, workspace):
    hood = supervisor(agent(sandbox={"disk": "1MiB"}))
    output(line(hood, "head -c 500000 /dev/zero > fits"))
    result = line(hood, "touch small; head -c 700000 /dev/zero > large")
    assert (result.status, result.limit) == ("killed", "disk")
    assert listing(workspace) == ["fits", "small"]
    assert output(line(hood, "ls")) == "fits\nsmall\n"


def test_disk_limit_stops_a_background_job(supervisor, workspace, marker):
    hood = supervisor(agent(sandbox={"disk": "1MiB"}))
    job = f"until [ -e go ]; do sleep 0.02; done; head -c 3000000 /dev/zero >large; sleep {marker}"
    assert line(hood, f"({job}) &").jobs
    synchronizer, ended = hood._stages.runner._synchronizer, []
    end = synchronizer.end_processes
    synchronizer.end_processes = lambda reason: ended.append(end(reason))
    write(workspace / "go")
    eventually(lambda: ended)
    after = line(hood, "ls")
    assert ("limit_reached" in warned(after), output(after)) == (True, "go\n")
    assert listing(workspace) == ["go"]


@pytest.mark.bubblewrap("a live folder is mounted into the copy")
def test_live_path_is_shared_with_no_undo_and_nothing_held(supervisor, workspace):
    inode = write(workspace / "data/a").stat().st_ino
    policy = agent(sandbox={"live": ["data/"]})
    hood = supervisor(policy)
    result = line(hood, "echo x >> data/a; touch data/.envrc b")
    assert (result.held, (workspace / "data/a").stat().st_ino) == ([], inode)
    assert sorted(effect.path for effect in result.effects) == ["b", "data/.envrc", "data/a"]
    hood.undo()
    assert listing(workspace) == ["data", "data/.envrc", "data/a"]
    with pytest.raises(ConfigurationError, match="live"):
        supervisor(policy, dry_run=True)


@pytest.mark.bubblewrap("a folder that is too large is mounted into the copy")
def test_oversized_folder_is_read_only_with_a_remedy(hood, workspace, monkeypatch):
    monkeypatch.setattr(private_copy, "LARGEST_COPY", 100_000)
    files = [write(workspace / "data" / name, "x" * 90_000) for name in "abc"]
    result = line(hood, "wc -c < data/a; rm data/a; echo >> data/b; touch small")
    assert (output(result), warned(result)) == ("90000\n", ["too_large_to_copy"])
    assert "live" in result.warnings[0].message
    assert {file.stat().st_size for file in files} == {90_000}
    assert (workspace / "small").exists()


def test_tool_that_locks_every_folder_stops_no_later_call(hood, workspace):
    file = write(workspace / "a/b/file", "text\n")
    line(hood, "chmod 000 a/b/file a/b a .")
    assert file.stat().st_mode & 0o777 == 0o400  # Root would not notice a file that is unreadable.
    assert hood.undo().status == "executed"
    assert line(hood, "cat a/b/file").stdout == file.read_text() == "text\n"


def test_new_mode_of_a_folder_is_not_dropped_in_silence(hood, workspace):
    (workspace / "private").mkdir(0o700)
    assert [each.code for each in line(hood, "chmod 755 private").warnings] == ["not_published"]
    assert line(hood, "true").warnings == []


@pytest.mark.bubblewrap("the repository lies above the workspace")
def test_git_works_with_a_submodule_as_the_workspace(supervisor, repository, tmp_path):
    outer = tmp_path / "outer"
    outer.mkdir()
    git(outer, "init", "-q")
    git(outer, "-c", "protocol.file.allow=always", "submodule", "add", "-q", repository, "part")
    hood = supervisor("agent", folder=outer / "part")
    assert line(hood, "git log --format=%s").stdout == "first\n"


def test_a_script_that_names_the_workspace_through_a_link_runs(supervisor, workspace, tmp_path):
    (link := tmp_path / "link").symlink_to(workspace)
    write(workspace / "env/pyvenv.cfg"), write(workspace / "word", "walnut")
    write(workspace / "env/bin/greet", f"#!/bin/sh\ncat {link}/word\n", 0o755)
    assert output(line(supervisor("agent", folder=link), "env/bin/greet")) == "walnut"
