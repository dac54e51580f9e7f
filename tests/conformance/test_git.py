"""Git works as it does outside, and the settings that run programs stay inside."""

import pytest

from support import SECRET, git, has_mounts, need, output, sh, was_kept_out, write


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in ("XDG_CONFIG_HOME", "GIT_CONFIG_GLOBAL"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(autouse=True)
def repository(workspace):
    need("git")
    git(workspace, "init", "--initial-branch=main")
    commit(workspace, {"menu": "tea\n", "shop/prices": "3\n"})


def commit(folder, files):
    for name, text in files.items():
        write(folder / name, text)
    git(folder, "add", "--all")
    git(folder, "commit", "--message=Work")


def settings(workspace):
    return set(git(workspace, "config", "--local", "--list").splitlines())


def test_tracked_env_file_is_no_change_and_an_untracked_one_is_never_added(hood, workspace):
    commit(workspace, {".env.test": "PORT=1\n"})
    write(workspace / ".env", SECRET)
    write(workspace / "menu", "coffee\n")
    assert output(sh(hood, "git status --short")) == " M menu\n"
    output(sh(hood, "git stash && git stash pop && git add . && git commit -m More"))
    assert git(workspace, "show", "--name-only", "--format=") == "menu\n"


def test_users_name_and_ignore_rules_come_in_but_no_more(supervisor, workspace, home):
    write(home / "work", "[user]\nname = At work\n")
    write(home / "rules", "*.bak\n")
    write(
        home / ".gitconfig",
        f'[includeIf "gitdir:{workspace}/"]\npath = work\n[core]\nexcludesFile = ~/rules\n'
        f"[http]\nextraHeader = {SECRET}\n[alias]\nhello = !true\n",
    )
    for name in ("menu.bak", "hours"):
        write(workspace / name)
    listed = output(sh(supervisor(), "git add . && git commit -qm More && git config --list"))
    assert git(workspace, "show", "--name-only", "--format=%an").split("\n\n") == [
        "At work",
        "hours\n",
    ]
    assert "extraheader" not in listed
    assert "alias" not in listed


@pytest.mark.parametrize(("folder", "is_read"), [("home", True), ("ws", False)])
def test_ignore_file_is_not_read_through_a_link_that_tools_can_change(
    supervisor, tmp_path, home, folder, is_read
):
    write(home / ".gitconfig", f"[core]\nexcludesFile = {tmp_path / folder}/rules\n")
    (tmp_path / folder / "rules").symlink_to(write(tmp_path / "private", SECRET))
    assert (SECRET in output(sh(supervisor(), "cat ~/.config/git/ignore"))) == is_read


def test_no_command_waits_for_an_editor(hood):
    line = "git commit --amend && git revert --edit HEAD && git rebase -i HEAD~"
    assert sh(hood, line).status == "executed"


@pytest.fixture
def origin(workspace):
    git(workspace, "remote", "add", "origin", ".")
    git(workspace, "fetch", "-q")


def test_upstream_is_kept(hood, workspace, origin):
    output(sh(hood, "git branch -u origin/main"))
    assert "branch.main.remote=origin" in settings(workspace)
    output(sh(hood, "git branch --unset-upstream"))
    assert "branch.main" not in str(settings(workspace))


@pytest.mark.parametrize(
    "line",
    [
        *("git remote set-url origin ../x", "git remote set-url --push origin ../x"),
        *("git remote add other ../x", "git remote remove origin", "git remote rename origin o"),
        "git config branch.main.pushRemote ../x",
        *(": > .git/config", "echo '[user] name = a' > .git/config", "echo '[' >> .git/config"),
        "sed '/filemode/s/.*/[/' .git/config > $TMPDIR/c; cat $TMPDIR/c > .git/config",
    ],
)
def test_redirected_or_damaged_config_is_not_kept(hood, workspace, origin, line):
    before = (workspace / ".git/config").read_text()
    result = sh(hood, line)
    assert was_kept_out(result, ".git/config")
    assert not has_mounts(hood) or "no change was kept" in result.error
    assert (workspace / ".git/config").read_text() == before


@pytest.mark.parametrize(
    "setting",
    [
        *("core.pager ./x", "core.hooksPath x", "alias.st '!./x'", "include.path ../x"),
        *("filter.a.clean ./x", "submodule.a.update '!./x'", "remote.a.url ext::./x"),
        *("remote.a.uploadpack ./x", "branch.main.mergeoptions --strategy=x"),
    ],
)
def test_setting_that_runs_a_program_is_kept_out(hood, workspace, setting):
    before = settings(workspace)
    result = sh(hood, f"git config pull.ff only && git config {setting}")
    assert was_kept_out(result, ".git/config")
    assert not has_mounts(hood) or setting.split()[0].lower() in result.error
    # A held file waits as a whole.
    assert settings(workspace) == (before | {"pull.ff=only"} if has_mounts(hood) else before)


def test_submodule_gets_only_the_address_that_gitmodules_gives(hood, workspace):
    write(workspace / ".gitmodules", '[submodule "a"]\npath = a\nurl = /listed\n')
    assert was_kept_out(sh(hood, "git config submodule.a.url /other"), ".git/config")
    output(sh(hood, "git config submodule.a.url /listed"))
    change = "sed -i s/listed/other/ .gitmodules; git config submodule.a.url /other"
    assert was_kept_out(sh(hood, change), ".git/config")
    # A copy holds every address of a submodule.
    kept = [each for each in settings(workspace) if each.startswith("submodule")]
    assert kept == (["submodule.a.url=/listed"] if has_mounts(hood) else [])


def test_value_cannot_become_a_setting(hood, workspace):
    output(sh(hood, """git config user.name 'a"\n[core]\npager = ./x'"""))
    assert git(workspace, "config", "--local", "user.name") == 'a"\n[core]\npager = ./x\n'
    assert "core.pager" not in git(workspace, "config", "--list", "--name-only")


@pytest.mark.parametrize("command", ["switch side", "merge side", "reset --hard side"])
def test_command_that_meets_a_guarded_file_changes_nothing(hood, workspace, command):
    commit(workspace, {"hooks/pre-push": "old\n"})
    git(workspace, "switch", "--create", "side")
    commit(workspace, {"hooks/pre-push": "newer\n", "menu": "coffee\n"})
    git(workspace, "switch", "main")
    git(workspace, "config", "core.hooksPath", "hooks")
    result = sh(hood, f"git {command}")
    assert result.status == "failed"
    assert "hooks" in result.error
    assert git(workspace, "status", "--short", "--branch") == "## main\n"
    assert (workspace / "menu").read_text() == "tea\n"
    output(sh(hood, "git switch -c control"))
    assert git(workspace, "branch", "--show-current") == "control\n"


@pytest.mark.bubblewrap("Landlock refuses a repository above the workspace")
def test_subfolder_does_not_take_the_rest_for_deleted(supervisor, workspace):
    write(workspace / "shop/prices", "4\n")
    hood = supervisor(sandbox={"write": [workspace / ".git"]}, folder=workspace / "shop")
    assert output(sh(hood, "git status --porcelain")) == " M shop/prices\n"
    output(sh(hood, "git add -A && git commit -m More"))
    assert git(workspace, "show", "--name-only", "--format=") == "shop/prices\n"
    assert git(workspace, "ls-files", "-v") == "H menu\nH shop/prices\n"
