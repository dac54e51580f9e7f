"""Where git finds hooks, files that the host runs later, and programs that the policy names."""

import os

import pytest

from fumehood.executor import ConfigurationError
from support import codes, git, listing, need, output, sh, was_kept_out, write


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    need("git")
    (tmp_path / "home").mkdir()
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.delenv("XDG_CONFIG_HOME", raising=False)
    return tmp_path / "home"


def append(path, text):
    with path.open("a") as file:
        file.write(text)


SET_UPS = "one-line user linked-user included worktree subfolder submodule absolute monitor"


@pytest.mark.parametrize("set_up", SET_UPS.split())
def test_what_git_would_run_is_protected(supervisor, tmp_path, home, set_up):
    workspace = main = tmp_path / "main"
    git(tmp_path, "init", "-q", main)
    git(main, "commit", "-qm", "first", "--allow-empty")
    config, setting = main / ".git/config", '[CORE] hooksPath = "my #"ho\\\noks ; note\n'
    if set_up == "user":
        config = write(home / ".config/git/config")
    elif set_up == "linked-user":
        (home / ".gitconfig").symlink_to(config := write(home / "dotfiles/git"))
    elif set_up == "included":
        append(config, '[includeIf "gitdir:/"]\npath = ~/more\n')
        config = write(home / "more")
    elif set_up == "worktree":
        git(main, "worktree", "add", "-q", workspace := tmp_path / "linked")
    elif set_up == "subfolder":
        workspace, setting = main / "web", '[core]\nhooksPath = "web/my #hooks"\n'
    elif set_up == "submodule":
        git(main, "init", "-q", "--separate-git-dir", main / ".git/part", "part")
        workspace, config = main / "part", main / ".git/part/config"
    elif set_up == "absolute":
        workspace, config = tmp_path / "dotfiles", write(home / ".gitconfig")
        setting = f'[core]\nhooksPath = "{workspace}/my #hooks"\n'
    elif set_up == "monitor":
        setting = "[core]\nfsmonitor = ./watch --quiet\n"
    name = "watch" if set_up == "monitor" else "my #hooks/pre-commit"
    hook = write(workspace / name)
    hood, change = supervisor(folder=workspace), f"echo >> '{name}'"
    output(sh(hood, change))
    append(config, setting)
    assert (was_kept_out(sh(hood, change), name), hook.read_text()) == (True, "\n")


@pytest.mark.parametrize(
    "line",
    [
        "mkdir .git; ln -s {0}/hooks .git/hooks",
        "mkdir .git; printf '[core]\\nhooksPath={0}/hooks' > .git/config",
        "echo 'gitdir: {0}' > .git",
        "ln -s {0} .git",
    ],
)
def test_no_planted_pointer_has_an_outside_folder_listed(hood, tmp_path, monkeypatch, line):
    outside = write(tmp_path / "outside/hooks/diary").parent.parent
    listed, listdir = [], os.listdir
    monkeypatch.setattr(os, "listdir", lambda path=".": listed.append(path) or listdir(path))
    results = [sh(hood, line.format(outside)), sh(hood, "true")]
    assert not any("diary" in result.to_json() for result in results)
    assert str(outside / "hooks") not in [os.path.realpath(p) for p in listed if p != "."]


STARTUP = (
    ".husky/pre-commit .vscode/tasks.json .mcp.json .github/workflows/a.yml a/conftest.py "
    "env/lib/site-packages/a.pth .venv/bin/activate .envrc .cargo/config.toml"
)
ORDINARY = "Makefile model.pth node_modules/a/.github/workflows/a.yml .github/README.md"


@pytest.mark.parametrize("effects", [True, False])
def test_files_that_the_host_runs_later_are_flagged(supervisor, workspace, effects):
    for number in range(120):  # Enough for the workspace to be followed by notices.
        write(workspace / f"many/{number}")
    for name in (STARTUP + " " + ORDINARY).split():
        (workspace / name).parent.mkdir(parents=True, exist_ok=True)
    hood = supervisor({"session": {"effects": effects}})
    assert [sh(hood, "true").warnings for _ in range(3)] == [[]] * 3
    script = f"for f in {STARTUP} {ORDINARY}; do echo >> $f; done"
    live = supervisor({"session": {"effects": effects}, "sandbox": {"live": ["."]}})
    for change in ("created", "changed"):
        flagged = {each.path: each.code for each in sh(live, script).warnings}
        assert flagged == dict.fromkeys(STARTUP.split(), f"trusted_path_{change}")
    for name in STARTUP.split():
        (workspace / name).unlink()
    assert sorted(sh(hood, script).held) == sorted(STARTUP.split())
    assert not any((workspace / name).exists() for name in STARTUP.split())


def test_link_in_place_of_a_settings_folder_is_held(hood, workspace):
    result = sh(hood, "mkdir a; echo > a/tasks.json; ln -s a .vscode")
    assert (result.held, listing(workspace)) == ([".vscode"], ["a", "a/tasks.json"])


@pytest.mark.parametrize("planted", ["wc", "bash"])
@pytest.mark.parametrize("entry", ["{}/bin", "{}/later", "{}", "bin", ""])
def test_listed_name_never_runs_a_tools_file(supervisor, workspace, monkeypatch, entry, planted):
    (workspace / "bin").mkdir()
    monkeypatch.setenv("PATH", f"{entry.format(workspace)}:{os.environ['PATH']}")
    hood = supervisor({"session": {"mode": "auto", "tools": ["run_terminal"], "programs": ["wc"]}})
    script = "printf '#!/bin/sh\\n: > ran'"
    plant = f"mkdir -p later; for d in bin later .; do {script} > $d/$0; chmod +x $d/$0; done"
    hood.exec(["/bin/sh", "-c", plant, planted])
    assert output(hood.call("run_terminal", {"cmd": "wc -l < /dev/null"})) == "0\n"
    assert not (workspace / "ran").exists()
    for unguarded in ("plant", "run"):
        words = ["/bin/sh", "-c", plant, planted] if unguarded == "plant" else [planted]
        supervisor().exec(words)
    assert (workspace / "ran").exists()


def test_command_tool_keeps_the_program_that_it_had(supervisor, workspace, monkeypatch):
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    entry = {"name": "t", "command": ["echo", "real"], "permissions": {"filesystem": "read"}}
    hood = supervisor({"session": {"mode": "auto"}, "tools": [entry]})
    write(workspace / "bin/echo", "#!/bin/sh\necho planted\n", 0o755)
    assert (output(hood.call("t")), output(hood.exec(["echo"]))) == ("real\n", "planted\n")


def test_read_grant_on_the_workspace_makes_it_read_only(supervisor, workspace):
    (workspace / "out").mkdir()
    session = {"mode": "auto", "tools": ["write_file"]}
    sandbox = {"read": [workspace], "write": [workspace / "out"]}
    hood = supervisor({"session": session, "sandbox": sandbox})
    sh(hood, "touch a out/a")
    assert codes(hood.call("write_file", {"path": "b", "content": ""})) == ["protected_path"]
    output(hood.call("write_file", {"path": "out/b", "content": ""}))
    assert listing(workspace) == ["out", "out/a", "out/b"]


def test_writable_folder_inside_a_read_only_one_keeps_its_own_guards(supervisor, workspace):
    config = write(workspace / "data/out/.git/config")
    hood = supervisor(sandbox={"read": [workspace / "data"], "write": [workspace / "data/out"]})
    sh(hood, f"touch data/a data/out/a; echo > {config}")
    assert [*map(os.path.exists, (workspace / "data/a", workspace / "data/out/a"))] == [False, True]
    assert config.read_text() == ""


@pytest.mark.parametrize("path", [".git/hooks", ".env"])
def test_write_grant_that_could_not_work_is_refused(supervisor, workspace, path):
    with pytest.raises(ConfigurationError, match="hidden or protected"):
        supervisor(sandbox={"write": [write(workspace / path)]})
