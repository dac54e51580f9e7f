"""A disposable workspace has no default guards. What the host names is still guarded."""

import json

import pytest

from support import cli, codes, git, has_mounts, logged_calls, output, sh, write

TOOLS = {"mode": "auto", "tools": ["read_file", "write_file"], "overwrite": "allow"}


@pytest.fixture(params=[False, True], ids=["guarded", "disposable"])
def disposable(request):
    return request.param


@pytest.fixture
def hood(supervisor, workspace, disposable):
    git(workspace, "init", "-q")
    write(workspace / ".env", "PORT=8000\n")
    return supervisor({"session": TOOLS, "sandbox": {"disposable": disposable}})


def test_commands_may_use_every_file(hood, workspace, disposable):
    result = sh(hood, "cat .env; echo x >.envrc; rm -rf .git")
    assert (result.stdout == "PORT=8000\n", (workspace / ".git").exists()) == (
        disposable,
        not disposable,
    )
    held = [".envrc"] if has_mounts(hood) else [".envrc", ".git/config"]
    assert result.held == ([] if disposable else held)
    assert (workspace / ".envrc").exists() == disposable


def test_file_tools_may_use_every_file(hood, disposable):
    read = hood.call("read_file", {"path": ".env"})
    written = hood.call("write_file", {"path": ".git/hooks/pre-commit", "content": ""})
    assert [read.status, written.status] == ["executed" if disposable else "rejected"] * 2
    assert codes(read) + codes(written) == ([] if disposable else ["hidden_path", "protected_path"])


def test_a_locked_folder_can_be_opened_again(supervisor):
    hood = supervisor(sandbox={"disposable": True})
    sh(hood, "mkdir a; echo own >a/b; chmod 0 a")
    assert output(sh(hood, "chmod 700 a; cat a/b")) == "own\n"


def test_the_result_the_log_and_the_question_state_it(supervisor, log, disposable):
    session = TOOLS | {"mode": "confirm"}
    hood = supervisor({"session": session, "sandbox": {"disposable": disposable}})
    question = hood.check("write_file", {"path": "a", "content": ""}).request.text
    stated = (
        sh(hood, "true").disposable,
        logged_calls(log)[0]["disposable"],
        "disposable" in question,
    )
    assert stated == (disposable,) * 3


def test_what_the_host_names_or_owns_is_still_guarded(supervisor, workspace):
    for name in ("answer", "given", "plain"):
        write(workspace / name, f"{name}\n")
    sandbox = {"disposable": True, "hide": ["answer"], "read": ["given"]}
    policy = write(workspace / "policy.json", json.dumps({"sandbox": sandbox}))
    files = [workspace / "given", policy, workspace / "plain"]
    before = [file.read_text() for file in files]
    writes = "".join(f"; echo '[alias] a = b' >>{file.name}" for file in files)
    assert sh(supervisor(policy), f"cat answer given{writes}").stdout == "given\n"
    is_kept = [file.read_text() == text for file, text in zip(files, before, strict=True)]
    assert is_kept == [True, True, False]


def test_a_granted_repository_is_still_guarded(supervisor, tmp_path):
    git(tmp_path, "init", "-q", "outside")
    config = tmp_path / "outside/.git/config"
    hood = supervisor(sandbox={"disposable": True, "write": [tmp_path / "outside"]})
    result = sh(hood, f"echo '[alias] a = b' >>{config}")
    assert result.status == ("failed" if has_mounts(hood) else "sandbox_error")
    assert "alias" not in config.read_text()


def test_the_flag(workspace):
    write(workspace / ".env", "PORT=8000\n")
    shown = [
        cli("exec", "--workspace", workspace, *flags, "--", "cat", ".env").stdout
        for flags in ([], ["--disposable"])
    ]
    assert shown == ["", "PORT=8000\n"]
