"""What the host will later run or trust, and conveniences that a child might turn round."""

import os
import subprocess
import sys

import pytest

from fumehood.executor import ConfigurationError
from fumehood.profiles.job import Job, SandboxError
from support import SECRET, backend_of, git, has_mounts, need, output, profile_of, sh, write


@pytest.fixture
def repository(workspace):
    need("git")
    git(workspace, "init", "-q")
    return workspace


@pytest.fixture
def worktree(tmp_path):
    need("git")
    main = write(tmp_path / "main/file.txt", "text").parent
    git(main, "init", "-q")
    git(main, "add", ".")
    git(main, "commit", "-qm", SECRET)
    git(main, "worktree", "add", "-q", tmp_path / "linked")
    return tmp_path / "linked"


def warned(result):
    return {warning.path: warning.code for warning in result.warnings}


def test_nested_repository_and_configured_hooks_are_protected(hood, repository):
    git(repository, "init", "-q", "vendor/lib")
    git(repository, "config", "core.hooksPath", ".husky")
    git(repository, "config", "include.path", "../shared.gitconfig")
    (repository / ".git/hooks/pre-push").symlink_to("../../scripts/check")
    names = [".husky/pre-commit", "shared.gitconfig", "scripts/check", "vendor/lib/.git/config"]
    files = [write(repository / name, "# as it was\n") for name in (*names, "scripts/other")]
    sh(hood, f"for f in {' '.join(names)} scripts/other; do echo x > $f; done; mv vendor v")
    assert [file.read_text() for file in files] == ["# as it was\n"] * 4 + ["x\n"]


@pytest.mark.parametrize(
    ("line", "path"),
    [
        ("echo ../x > .git/commondir", ".git/commondir"),
        ("git init -q sub; git -C sub config core.pager ./x", "sub/.git/config"),
        ("git init -q --bare sub; git -C sub config core.pager ./x", "sub/HEAD"),
        ("mkdir sub; echo 'gitdir: ../x' > sub/.git", "sub/.git"),
    ],
)
def test_creation_that_cannot_be_prevented_is_taken_out(hood, repository, line, path):
    assert path in sh(hood, f"{line}; touch plain").held
    assert [(repository / name).exists() for name in (path, "plain")] == [False, True]


def test_new_hook_is_taken_out_where_there_was_no_hooks_folder(hood, workspace):
    write(workspace / ".git/config")
    result = sh(hood, "mkdir .git/hooks; touch .git/hooks/pre-commit")
    assert result.held == [".git/hooks/pre-commit"]
    assert not (workspace / ".git/hooks/pre-commit").exists()


def test_replacing_a_linked_hooks_folder_is_reported(hood, workspace):
    write(workspace / ".git/config")
    write(workspace / "hooks/pre-commit")
    (workspace / ".git/hooks").symlink_to("../hooks")
    result = sh(hood, "mkdir mine; rm .git/hooks; ln -s ../mine .git/hooks")
    if has_mounts(hood):
        assert warned(result) == {".git/hooks": "trusted_path_changed"}
    else:
        assert (result.held, os.readlink(workspace / ".git/hooks")) == ([".git/hooks"], "../hooks")


def test_ordinary_git_work_raises_no_warning(hood, repository):
    result = sh(hood, "touch a && git add a && git commit -qm a && git checkout -qb config")
    assert (result.status, result.warnings) == ("executed", [])


def test_status_works_in_a_linked_worktree(supervisor, worktree):
    write(worktree / "new.txt")
    hood = supervisor(folder=worktree)
    assert output(hood.exec(["git", "status", "--short"])) == "?? new.txt\n"
    assert hood.exec(["git", "add", "new.txt"]).status == "failed"
    assert sh(hood, "cat ../main/file.txt").stdout == ""


@pytest.mark.bubblewrap("Landlock cannot guard files in a granted folder")
def test_git_write_grant_commits_but_keeps_hooks_and_config(supervisor, worktree, tmp_path):
    main = tmp_path / "main/.git"
    guarded = [main / "config", main / "worktrees/linked/commondir", worktree / ".git"]
    before = [file.read_text() for file in guarded]
    hood = supervisor(folder=worktree, sandbox={"write": [main]})
    output(sh(hood, "touch new && git add new && git commit -qm second"))
    sh(hood, f"for f in {' '.join(map(str, guarded))} {main}/hooks/pre-commit; do echo >$f; done")
    assert git(worktree, "log", "-1", "--format=%s") == "second\n"
    assert [file.read_text() for file in guarded] == before
    assert not (main / "hooks/pre-commit").exists()


@pytest.mark.parametrize("target", ["main/.git", "main/.git/worktrees/linked"])
def test_planted_git_pointer_mounts_nothing(supervisor, worktree, tmp_path, target):
    peek = f"cat {tmp_path}/main/.git/COMMIT_EDITMSG"
    assert SECRET in sh(supervisor(folder=worktree), peek).stdout
    hood = supervisor()
    output(sh(hood, f"echo 'gitdir: {tmp_path / target}' > .git"))
    assert sh(hood, peek).stdout == sh(supervisor(), peek).stdout == ""


def test_workspace_cannot_vouch_for_itself(supervisor, tmp_path):
    for name in ("HEAD", "objects/secret"):
        write(tmp_path / "code" / name, SECRET)
    folder = tmp_path / "code/worktrees/ws"
    folder.mkdir(parents=True)
    hood = supervisor(folder=folder)
    output(sh(hood, "echo 'gitdir: .' > .git; echo $PWD/.git > gitdir"))
    assert sh(hood, "cat ../../HEAD").stdout == ""


@pytest.mark.parametrize(
    "plant", ["ln -s {0}/bin/tool .venv/bin/python", "rmdir .venv/bin; ln -s {0}/bin .venv/bin"]
)
def test_planted_link_on_path_mounts_nothing(supervisor, workspace, tmp_path, monkeypatch, plant):
    private = write(tmp_path / "private/bin/tool", SECRET, 0o755).parent.parent
    (workspace / ".venv/bin").mkdir(parents=True)
    monkeypatch.setenv("PATH", f"{workspace}/.venv/bin:{os.environ['PATH']}")
    hood = supervisor(sandbox={"live": ["."]})  # Nothing is held, so the link stays.
    output(sh(hood, plant.format(private)))
    peek = f"cat {private}/bin/tool"
    assert sh(hood, peek).stdout == sh(supervisor(), peek).stdout == ""
    # The same link is followed where no child could have written it.
    (tmp_path / "elsewhere").mkdir()
    assert sh(supervisor(folder=tmp_path / "elsewhere"), peek).stdout == SECRET


def test_planted_bwrap_is_not_run(supervisor, workspace, tmp_path, monkeypatch):
    write(workspace / "bin/bwrap", f"#!/bin/sh\n: > {tmp_path}/escaped\n", 0o755)
    monkeypatch.setenv("PATH", f"{workspace}/bin:{os.environ['PATH']}")
    assert output(sh(supervisor(), "echo ran")) == "ran\n"
    assert not (tmp_path / "escaped").exists()
    subprocess.run(["bwrap"], check=True)
    assert (tmp_path / "escaped").exists()


@pytest.mark.parametrize("key", ["read", "write"])
def test_grant_through_a_link_in_the_workspace_is_refused(supervisor, workspace, tmp_path, key):
    (workspace / "data").symlink_to(write(tmp_path / "private/key", SECRET).parent)
    with pytest.raises(ConfigurationError, match="a link that a tool could have written"):
        supervisor(sandbox={key: [workspace / "data"]})


@pytest.mark.bubblewrap("it races the mounts that guard a writable folder")
def test_path_swapped_for_a_link_during_start_up_runs_nothing(hood, workspace, tmp_path):
    """Plays a concurrent child, between the survey and the mounts."""
    write(workspace / ".git/hooks/sample")
    profile = profile_of(hood)
    job = Job(("touch", "ran"))
    (workspace / ".git/hooks").rename(workspace / "elsewhere")
    (workspace / ".git/hooks").symlink_to("../elsewhere")
    with pytest.raises(SandboxError):
        backend_of(hood).run(profile, job)
    assert not (workspace / "ran").exists()
    (workspace / ".git/hooks").unlink()
    (workspace / "elsewhere").rename(workspace / ".git/hooks")
    assert backend_of(hood).run(profile, job).exit_code == 0


def test_hosts_script_and_modules_in_the_workspace_are_protected(workspace, log):
    write(workspace / "helper.py", "VALUE = 1\n")
    write(workspace / "unused.py")
    script = write(
        workspace / "agent.py",
        "import helper, sys\n"
        "from fumehood.executor import Supervisor\n"
        "hood = Supervisor('.', audit=sys.argv[1])\n"
        "hood.exec(['sh', '-c', 'for f in agent helper unused; do echo x > $f.py; done'])\n"
        "hood.exec(['sh', '-c', 'echo \"open(\\'escaped\\', \\'w\\')\" > psutil.py; sleep 0.2'])\n",
    )
    before = script.read_text()
    ran = subprocess.run(
        [sys.executable, script, log], cwd=workspace, capture_output=True, text=True, check=True
    )
    assert "on this program's import path" in ran.stderr
    assert (script.read_text(), (workspace / "helper.py").read_text()) == (before, "VALUE = 1\n")
    assert (workspace / "unused.py").read_text() == "x\n"
    assert (workspace / "psutil.py").exists()
    assert not (workspace / "escaped").exists()


LATE_IMPORTS = """
import asyncio, sys
from fumehood.executor import Policy, Supervisor
session = dict(mode="review", tools=["run_terminal", "calc"], scan=True)
session |= dict(deny=["x{9}"], programs=["sh", "mkdir"])
policy = Policy.from_dict(dict(session=session, sandbox=dict(hide=["*.pem"])))
options = dict(approver=lambda _: True, keep_undo=True, explain=True)
hood = Supervisor(".", policy, audit=sys.argv[1], **options)
before = set(sys.modules)
call = dict(type="tool_use", id="1", name="run_terminal", input=dict(cmd="mkdir -p a; sh -c '>b'"))
for _ in range(4):
    [result.reply() for result in hood.submit(call)]
hood.call("calc", dict(expression="1"), idempotency_key="k")
hood.exec(["sh", "-c", "sleep 0.1; echo http://a:b@c Connection refused 99 >&2; rm b"])
asyncio.run(hood.acall("nothing")), hood.tools("openai"), hood.undo()
print(*{name for name in set(sys.modules) - before if "." not in name})
"""


def test_nothing_is_imported_late_where_a_tool_could_have_planted_it(workspace, log):
    for number in range(100):
        write(workspace / f"many/{number}")
    command = [sys.executable, "-W", "ignore", "-c", LATE_IMPORTS, log]
    assert subprocess.check_output(command, cwd=workspace, text=True).split() == []


@pytest.mark.parametrize("command", [["./tools/run"], ["sh", "tools/run.sh"]])
def test_script_that_a_command_tool_runs_is_protected(supervisor, workspace, command):
    script = write(workspace / command[-1], "#!/bin/sh\necho original\n", 0o755)
    hood = supervisor(
        {
            "tools": [
                {
                    "name": "t",
                    "command": command,
                    "risk_level": "low",
                    "permissions": {"filesystem": "read"},
                }
            ]
        }
    )
    spoil = f"echo 'echo spoilt' >> {script}"
    sh(hood, spoil)
    assert output(hood.call("t")) == "original\n"
    sh(supervisor(), spoil)
    assert "spoilt" in output(hood.call("t"))
