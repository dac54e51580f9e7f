"""Changes that the owner's programs would run or obey wait for the owner."""

import shutil
import subprocess

import pytest

from support import cli, codes, git, has_mounts, json_lines, line, listing, output, warned, write

NAMES = sorted(
    [
        ".husky/pre-commit",
        ".pre-commit-config.yaml",
        ".vscode/tasks.json",
        ".nvim.lua",
        ".mcp.json",
        "AGENTS.md",
        ".claude/settings.json",
        ".env",
        ".github/workflows/a.yml",
        ".gitlab-ci.yml",
        ".envrc",
        "mise.toml",
        ".cargo/config.toml",
        "sub/conftest.py",
        "lib/site-packages/a.pth",
    ]
)


def test_each_family_is_held_and_tools_go_on_seeing_it(supervisor, hood, workspace):
    names = " ".join(NAMES)
    result = line(hood, f"for f in {names} Makefile; do mkdir -p $(dirname $f); echo x >$f; done")
    assert sorted(result.held) == NAMES
    assert [name for name in listing(workspace) if (workspace / name).is_file()] == ["Makefile"]
    assert "wait for the owner" in str(result.reply("openai"))
    assert ".mcp.json" in str(result.reply("openai"))
    assert output(line(hood, f"cat {names}")) == "x\n" * len(NAMES)
    hood.close()
    later = supervisor("agent")
    assert output(line(later, f"cat {names}")) == "x\n" * len(NAMES)
    assert later.accept(result.held).status == "executed"
    assert {(workspace / name).read_text() for name in NAMES} == {"x\n"}


def test_file_tools_work_on_a_held_file_until_it_is_rejected(hood, workspace):
    file, path = write(workspace / "AGENTS.md", "mine\n"), {"path": "AGENTS.md"}
    line(hood, "echo one > AGENTS.md")
    assert hood.call("read_file", path).value == "one\n"
    assert hood.call("edit_file", {**path, "old": "one", "new": "two"}).held == ["AGENTS.md"]
    assert (hood.call("read_file", path).value, file.read_text()) == ("two\n", "mine\n")
    assert hood.reject(["AGENTS.md"]).status == "executed"
    assert hood.call("read_file", path).value == "mine\n"
    assert codes(hood.accept(["AGENTS.md"])) == ["nothing_held"]


@pytest.mark.parametrize("later", ["tasks.json", "launch.json"])
def test_accept_refuses_what_a_tool_wrote_after_the_owner_looked(hood, workspace, log, later):
    line(hood, "mkdir .vscode; echo harmless > .vscode/tasks.json")
    assert "+harmless" in cli("accept", "--audit", log, cwd=workspace).stdout
    line(hood, f"echo swapped > .vscode/{later}")
    assert codes(hood.accept([".vscode"])) == ["changed_since_shown"]
    assert not [*workspace.glob(".vscode/*")]
    assert "+swapped" in cli("accept", "--audit", log, cwd=workspace).stdout
    assert hood.accept([".vscode"]).status == "executed"
    assert (workspace / ".vscode" / later).read_text() == "swapped\n"
    # The decision uses up what was shown, so a program can accept the next change unseen.
    assert hood.accept(line(hood, f"echo next > .vscode/{later}").held).status == "executed"


def test_accepting_an_empty_list_accepts_nothing(hood, workspace):
    line(hood, "touch .envrc")
    held = line(hood, "touch a").held
    assert (held, hood.accept(held).status, hood.reject(held).status) == ([], *["executed"] * 2)
    assert listing(workspace) == ["a"]
    assert [effect.path for effect in hood.accept([".envrc"]).effects] == [".envrc"]


@pytest.mark.parametrize("answer", [True, False])
def test_approver_decides(supervisor, workspace, answer):
    asked = []
    hood = supervisor("agent", approver=lambda request: asked.append(request) or answer)
    result = line(hood, "echo words > .envrc; touch a")
    assert (result.status, result.held) == ("executed", [] if answer else [".envrc"])
    assert listing(workspace) == [".envrc"] * answer + ["a"]
    assert ["+words" in request.diff for request in asked] == [True]


def test_held_deletion_is_called_a_deletion(supervisor, workspace):
    file, asked = write(workspace / ".envrc", "mine"), []
    assert line(supervisor("agent", approver=asked.append), "rm .envrc").held == [".envrc"]
    assert ("it deletes" in asked[0].text, file.exists()) == (True, True)


def test_undo_withdraws_a_held_file_and_says_so(hood, workspace):
    line(hood, "touch .envrc")
    undone = hood.undo()
    assert (warned(undone), undone.warnings[0].path) == (["held_withdrawn"], ".envrc")
    assert output(line(hood, "ls -A")) == ""


def test_change_that_the_workspace_has_is_not_listed(hood, workspace, log):
    line(hood, "echo x | tee .envrc .mcp.json; chmod 644 .envrc")
    write(workspace / ".envrc", "x\n", 0o644)
    rows = json_lines(cli("accept", "--json", "--audit", log, cwd=workspace).stdout)
    assert [row["path"] for row in rows] == [".mcp.json"]


def test_held_file_that_the_owner_edits_is_listed_as_set_aside(hood, workspace, log):
    line(hood, "echo x | tee .envrc .mcp.json")
    hood.close()
    file = write(workspace / ".envrc", "mine\n")
    rows = json_lines(cli("accept", "--json", "--audit", log, cwd=workspace).stdout)
    assert {row["path"]: row["reason"] for row in rows} == {
        ".envrc": "conflict",
        ".mcp.json": "held",
    }
    assert file.read_text() == "mine\n"
    cli("accept", ".envrc", "--audit", log, cwd=workspace)
    assert file.read_text() == "x\n"


def test_restore_says_that_undo_leaves_a_held_file_set_aside(hood, workspace, log):
    call = line(hood, "touch .envrc a").call_id
    hood.close()
    restored = cli("restore", call, "--audit", log, cwd=workspace)
    assert f"from {call} onwards" in restored.stdout
    assert "does not bring back held changes" in restored.stderr
    assert cli("undo", "--audit", log, cwd=workspace).stderr == ""
    assert listing(workspace) == ["a"]
    assert ".envrc: set aside" in cli("accept", "--audit", log, cwd=workspace).stdout


PLANTS = {
    "commondir": "mkdir e; cp -r .git/objects .git/refs .git/config e; echo ../e > .git/commondir; "
    "printf '[core]\\nfsmonitor = touch ran\\n' >> e/config",
    "hook": "mkdir -p .git/hooks; cd .git/hooks; printf '#!/bin/sh\\ntouch ran\\n' > pre-commit; "
    "chmod +x pre-commit",
    "setting": "git config core.fsmonitor 'touch ran'",
}


@pytest.mark.parametrize("plant", PLANTS)
def test_owners_git_runs_nothing_that_was_planted(hood, repository, tmp_path, plant):
    control = shutil.copytree(repository, tmp_path / "control")
    subprocess.run(["sh", "-c", PLANTS[plant]], cwd=control, check=True)
    assert line(hood, PLANTS[plant]).held
    for folder in (control, repository):
        git(folder, "status"), git(folder, "commit", "--allow-empty", "-m", "mine")
    assert [(folder / "ran").exists() for folder in (control, repository)] == [True, False]


def test_remote_changes_only_when_accepted(hood, repository):
    git(repository, "remote", "add", "origin", "../mine")
    assert line(hood, "git remote set-url origin ../theirs").held == [".git/config"]
    assert git(repository, "remote", "get-url", "origin") == "../mine\n"
    hood.accept([".git/config"])
    assert git(repository, "remote", "get-url", "origin") == "../theirs\n"


def test_refused_checkout_offers_none_of_gits_state(hood, repository, log):
    write(repository / ".husky/pre-commit", "true\n")
    git(repository, "add", "."), git(repository, "commit", "-m", "hook")
    git(repository, "switch", "-c", "side")
    write(repository / ".husky/pre-commit", "false\n")
    git(repository, "commit", "-am", "other"), git(repository, "switch", "main")
    git(repository, "config", "core.hooksPath", ".husky")
    assert line(hood, "git switch side").status == "failed"
    rows = json_lines(cli("accept", "--json", "--audit", log, cwd=repository).stdout)
    assert [row["path"] for row in rows] == [".husky/pre-commit"]
    assert codes(hood.accept([".git/HEAD"])) == ["nothing_held"]
    assert git(repository, "status", "-sb") == "## main\n"


def test_harmless_setting_does_not_make_the_config_the_tools(supervisor, repository):
    git(repository, "remote", "add", "origin", "../origin.git")
    with supervisor("agent") as hood:
        assert line(hood, "git config user.name Dummy").held == []
    assert "Dummy" in (repository / ".git/config").read_text()
    hood = supervisor("agent")
    assert line(hood, "git remote set-url origin ../other.git").held == [".git/config"]
    assert line(hood, "rm .git/config").held == [".git/config"]
    assert "../origin.git" in (repository / ".git/config").read_text()


def test_accepted_edit_does_not_let_a_tool_delete_the_file(hood, workspace):
    file = write(workspace / "AGENTS.md", "mine\n")
    hood.accept(line(hood, "echo more >> AGENTS.md").held)
    assert line(hood, "rm AGENTS.md").held == ["AGENTS.md"]
    assert file.read_text() == "mine\nmore\n"


def test_pruning_leaves_a_worktree_that_the_sandbox_cannot_see(hood, repository, tmp_path):
    other = tmp_path / "other"
    git(repository, "worktree", "add", "-q", other, "-b", "two")
    write(other / "staged.txt", "work\n")
    git(other, "add", ".")
    held = line(hood, "git worktree prune").held
    # Without mounts, git sees that the worktree is there, and prunes nothing.
    assert (".git/worktrees/other/index" in held) == has_mounts(hood)
    git(other, "commit", "-qm", "still here")


def test_config_that_was_edited_as_text_is_held(hood, repository):
    assert line(hood, "echo '# note' >> .git/config").held == [".git/config"]
    assert "# note" not in (repository / ".git/config").read_text()
