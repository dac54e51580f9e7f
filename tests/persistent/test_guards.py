"""Files that need a guard, and changes, after a persistent sandbox has started."""

import os
import socket
import threading

import pytest

from support import (
    SECRET,
    agent,
    cell,
    eventually,
    git,
    has_mounts,
    is_running,
    line,
    logged_calls,
    output,
    sh,
    warned,
    write,
)


def poll(hood, script):
    """Leaves a job that runs the script over and over, and gives a way to hear its latest word."""
    loop = f"while sleep 0.01; do ({script}) > next 2>&1; mv next said; done"
    return line(hood, f"{loop} &").jobs[0]


def said(workspace):
    return (workspace / "said").read_text() if (workspace / "said").exists() else ""


def test_the_usual_walls_stand(hood, confiner, workspace, tmp_path):
    outside = write(tmp_path / "outside" / "a.txt", "dummy")
    write(workspace / ".env", f"TOKEN={SECRET}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        line(hood, f"echo x > {outside}; echo > /dev/tcp/127.0.0.1/{port}; cp .env copy")
        cell(hood, f"import socket; socket.create_connection(('127.0.0.1', {port}))")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
        socket.create_connection(("127.0.0.1", port)).close()
        listener.accept()[0].close()
    assert outside.read_text() == "dummy"
    assert not (workspace / "copy").exists()
    assert {confiner, "seccomp"} <= set(line(hood, "true").enforcement.layers)


@pytest.mark.parametrize("name", [".env", "deep/er/.env", ".ssh/id", "plain.txt"])
def test_a_new_secret_is_hidden_before_the_next_call(hood, workspace, name):
    cell(hood, "kept = 1")
    write(workspace / name, "dummy")
    is_plain = name == "plain.txt"
    result = line(hood, f"cat {name}")
    assert (result.stdout == "dummy", "sandbox_restarted" in warned(result)) == (is_plain, False)
    assert (cell(hood, f"open('{name}').read()").status == "executed") == is_plain
    top = name.split("/")[0]
    result = line(hood, f"mv {top} moved; cat {name.replace(top, 'moved', 1)}")
    assert (result.stdout == "dummy") == is_plain
    places = (workspace / name, workspace / name.replace(top, "moved", 1))
    assert "dummy" in [each.read_text() for each in places if each.exists()]
    assert cell(hood, "kept").value == "1"


def test_a_file_still_leaves_a_pinned_folder_by_renaming(hood, workspace):
    line(hood, "true")
    write(workspace / "sub" / ".env", "dummy"), write(workspace / "sub" / "a")
    output(cell(hood, "import os; os.rename('sub/a', 'a')"))


def test_a_link_with_a_secrets_name_hides_its_target_and_stays(hood, workspace):
    line(hood, "true")
    write(workspace / "real", "dummy")
    (workspace / ".env").symlink_to("real")
    assert line(hood, "rm .env; cat real").stdout == ""
    assert (workspace / ".env").is_symlink()


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_job_loses_a_secret_with_no_call_in_between(hood, workspace, is_replaced):
    write(workspace / "plain", "seen\n")
    if is_replaced:
        write(workspace / ".env", "old")
    job = poll(hood, "cat plain .env")
    eventually(lambda: "seen" in said(workspace))
    os.replace(write(workspace.parent / "new", "dummy"), workspace / ".env")
    write(workspace / "plain", "after\n")
    eventually(lambda: "after\ncat: .env: Permission denied" in said(workspace))
    output(line(hood, f"kill -0 {job.pid}"))


def test_it_does_while_a_long_call_runs_too(hood, workspace):
    poll(hood, "cat .env")
    waiting = "touch running; until [ -e stop ]; do sleep 0.01; done"
    (thread := threading.Thread(target=line, args=(hood, waiting))).start()
    try:
        eventually((workspace / "running").exists)
        write(workspace / ".env", "dummy")
        eventually(lambda: "Permission denied" in said(workspace))
    finally:
        write(workspace / "stop")
        thread.join()


def test_a_tool_may_use_the_secret_that_it_makes_until_the_owner_edits_it(hood, workspace):
    output(line(hood, "echo dummy > .env"))
    assert output(line(hood, "cat .env")) == "dummy\n"
    write(workspace / ".env", SECRET)
    assert line(hood, "cat .env").status == "failed"


@pytest.mark.bubblewrap("a guard inside a folder that is writable and not copied")
def test_a_running_call_is_stopped_when_the_host_replaces_a_live_secret(supervisor, workspace):
    write(workspace / ".env", "old")
    hood = supervisor(agent(sandbox={"live": ["."]}))

    def replace():
        eventually((workspace / "running").exists)
        os.replace(write(workspace.parent / "new", "dummy"), workspace / ".env")

    (thread := threading.Thread(target=replace)).start()
    result = line(hood, "echo said; touch running; sleep 60")
    thread.join()
    assert (result.status, result.stdout, "replaced from outside" in result.error) == (
        "killed",
        "",
        True,
    )
    assert line(hood, "cat .env").status == "failed"


def test_a_new_repository_is_published_without_its_hooks(hood, workspace):
    poll(hood, "true")
    output(line(hood, "git init -q sub && git -C sub remote add origin /nowhere"))
    assert line(hood, "echo x > sub/.git/hooks/pre-commit").held == ["sub/.git/hooks/pre-commit"]
    assert not (workspace / "sub/.git/hooks/pre-commit").exists()
    assert git(workspace / "sub", "remote") == "origin\n"


def test_git_settings_that_run_programs_are_held(hood, workspace):
    git(workspace, "init", "-q")
    assert line(hood, "git config core.fsmonitor 'touch ran #'").held == [".git/config"]
    git(workspace, "status")
    assert "fsmonitor" not in (workspace / ".git/config").read_text()
    assert not (workspace / "ran").exists()


@pytest.mark.bubblewrap("a guard inside a folder that is writable and not copied")
@pytest.mark.parametrize("key", ["live", "write"])
def test_a_repository_outside_the_copy_takes_harmless_settings(supervisor, workspace, key):
    folder = (workspace if key == "live" else workspace.parent) / "other"
    git(workspace, "init", "-q", folder)
    hood = supervisor(agent(sandbox={key: [str(folder)]}))
    cell(hood, "kept = 1")
    output(line(hood, f"git -C {folder} config pull.ff only"))
    for setting in ("core.pager ./x", "remote.origin.url ../x"):
        assert line(hood, f"git -C {folder} config {setting}").status == "failed"
    assert (folder / ".git/config").read_text().endswith("[pull]\n\tff = only\n")
    assert cell(hood, "kept").value == "1"


def test_the_hosts_own_git_settings_reach_the_next_call(hood, workspace):
    git(workspace, "init", "-q")
    cell(hood, "kept = 1")
    git(workspace, "config", "a.b", "c")
    assert output(line(hood, "git config a.b")) == "c\n"
    line(hood, "echo '[core] pager = x' >> .git/config; rm .git/config")
    assert "pager" not in (workspace / ".git/config").read_text()
    assert cell(hood, "kept").value == "1"


def test_git_still_changes_all_files_or_none(hood, workspace):
    git(workspace, "init", "-qb", "main")
    git(workspace, "config", "core.hooksPath", "hooks")
    for text in ("one", "two"):
        write(workspace / "hooks/pre-push", text), write(workspace / "a", text)
        git(workspace, "add", "-A"), git(workspace, "commit", "-qm", text)
    assert line(hood, "git checkout -q HEAD~1").status == "failed"
    assert (workspace / "a").read_text() == "two"


def mounted(*kinds):
    mark = pytest.mark.bubblewrap("a guard inside a folder that is writable and not copied")
    return [pytest.param(kind, marks=mark) for kind in kinds]


@pytest.fixture(
    params=["read", "trusted", "read outside", *mounted("live", "only live", "write outside")]
)
def shared(request, supervisor, workspace, monkeypatch):
    """A supervisor, and a folder of the host's own that its sandbox shows beside the copy."""
    kind = request.param
    folder = (workspace.parent if "outside" in kind else workspace) / "shared"
    write(folder / "plain", "seen\n")
    sandbox = {
        "live": {"live": ["shared"]},
        "only live": {"live": ["shared"], "read": [str(workspace)]},
        "read": {"read": [str(folder)]},
        "trusted": {},
        "write outside": {"write": [str(folder)], "hide": [f"{folder}/.env"]},
        "read outside": {"read": [str(folder)], "hide": [f"{folder}/.env"]},
    }[kind]
    if kind == "trusted":  # As the host's own virtual environment is.
        monkeypatch.setattr(
            "fumehood.executor.planning.host_paths._host_code", lambda: [str(folder)]
        )
    return supervisor(agent(sandbox=sandbox)), folder


@pytest.mark.parametrize("is_replaced", [False, True])
def test_no_job_reads_a_secret_that_appears_in_a_shared_folder(shared, workspace, is_replaced):
    hood, folder = shared
    name = os.path.relpath(folder, workspace)
    if is_replaced:
        write(folder / ".env", "old")
    marker = str(workspace / "marker")
    assert output(line(hood, f"sh -c 'sleep 60; :' {marker} & cat {name}/plain")) == "seen\n"
    eventually(lambda: is_running(marker))
    os.replace(write(workspace.parent / "new", "dummy"), folder / ".env")
    # Without mounts, the secret never enters the copy, and a new file has no rule of the old one's.
    must_end = has_mounts(hood) or folder.parent != workspace
    if has_mounts(hood) or (must_end and not is_replaced):
        eventually(lambda: not is_running(marker))
    result = line(hood, f"cat {name}/plain {name}/.env")
    assert (result.stdout, "sandbox_restarted" in warned(result)) == ("seen\n", must_end)


@pytest.mark.parametrize("key", ["read", *mounted("live")])
def test_a_secret_deep_in_a_shared_folder_stays_hidden_in_its_place(supervisor, workspace, key):
    secret = write(workspace / "a/b/c/d/.env", "dummy")
    write(secret.parent / "plain", "seen\n")
    hood = supervisor(agent(sandbox={key: [str(workspace / "a/b")]}))
    moves = "mv a/b/c/d a/b/c/x; mv a/b/c a/b/x; mv a/b a/x; mv a x"
    moved = line(hood, f"{moves}; cat */*/*/*/.env */*/*/*/plain")
    assert moved.stdout == "seen\n"
    assert output(line(hood, "cat a/b/c/d/.env; cat a/b/c/d/plain")) == "seen\n"
    assert secret.read_text() == "dummy"


def edit_as_the_owner(hood, workspace):
    """Makes each kind of edit that needs a guard outside the copy, while a job runs."""
    job = line(hood, "sleep 60 &").jobs[0]
    git(workspace, "init", "-q")
    for _ in range(2):
        os.replace(write(workspace.parent / "new", "dummy"), workspace / ".env")
        git(workspace, "config", "core.hooksPath", "hooks")
        write(workspace / "hooks/pre-push"), write(workspace / "deep/.ssh/id", "dummy")
        result = line(hood, f"sleep 0.2; cat .env deep/.ssh/id; kill -0 {job.pid} && echo alive")
        assert (result.stdout, "sandbox_restarted" in warned(result)) == ("alive\n", False)


def test_the_owners_edits_to_copied_files_end_no_job(hood, workspace):
    edit_as_the_owner(hood, workspace)


def test_they_end_none_beside_a_shared_folder_either(shared, workspace):
    edit_as_the_owner(shared[0], workspace)


def test_a_policy_file_in_the_workspace_stays_the_owners(supervisor, workspace):
    policy = write(workspace / "policy.toml", 'extends = "agent"\n')
    hood = supervisor(policy)
    edit_as_the_owner(hood, workspace)
    os.replace(write(workspace.parent / "new", "# saved\n"), policy)
    result = line(hood, "echo x >> policy.toml; rm policy.toml; cat policy.toml")
    if has_mounts(hood):
        assert (result.stdout, [each.remedy for each in result.denials]) == ("# saved\n", [None])
    else:
        assert "policy.toml was dropped" in result.text
    assert line(hood, "cat policy.toml").stdout == policy.read_text() == "# saved\n"


@pytest.mark.bubblewrap("a live folder is mounted into the copy")
def test_a_write_in_a_folder_too_large_to_copy_names_live(supervisor, workspace, monkeypatch):
    monkeypatch.setattr("fumehood.workspace.views.private_copy.LARGEST_COPY", 10_000)
    for number in range(20):
        write(workspace / f"big data/{number}", "x" * 2000)
    script = "echo y >> 'big data/0'"
    remedies = [each.remedy for each in line(supervisor("agent"), script).denials]
    assert remedies == ["--live 'big data'"]
    output(line(supervisor(agent(sandbox={"live": ["big data"]})), script))


WAIT = "until [ -e go ]; do sleep 0.01; done"


def background_records(log):
    return [call for call in logged_calls(log) if call["tool"] == "background"]


def test_a_jobs_changes_are_logged_and_flagged(hood, workspace, log):
    first = line(hood, f"({WAIT}; echo b > .envrc; echo a > made.txt) &")
    hood.call("write_file", {"path": "by-a-call.txt", "content": ""})
    write(workspace / "go")

    def logged():
        return {each["path"] for call in background_records(log) for each in call["effects"]}

    eventually(lambda: "made.txt" in logged())
    assert "by-a-call.txt" not in logged()
    later = line(hood, "true")
    assert (first.effects, later.effects) == ([], [])
    assert {"background_changes", "held_back"} <= set(warned(later))
    assert not (workspace / ".envrc").exists()
    assert line(hood, "true").warnings == []


def test_the_last_changes_are_logged_at_the_end(hood, workspace, log):
    line(hood, f"({WAIT}; touch made.txt) &")
    write(workspace / "go")
    eventually((workspace / "made.txt").exists)
    hood.close()
    assert "made.txt" in [
        each["path"] for call in background_records(log) for each in call["effects"]
    ]


def test_the_users_edits_are_not_logged_while_nothing_runs(hood, workspace, log):
    line(hood, "true")
    write(workspace / "mine.txt")
    assert line(hood, "true").warnings == []
    assert background_records(log) == []


def test_a_server_of_the_hosts_is_guarded_as_it_runs(supervisor, workspace):
    hood = supervisor("notes")
    script = "while read name; do cat $name 2>&1; done"
    with hood.spawn(["sh", "-c", script]) as server:

        def read(name):
            server.stdin.write(name + b"\n")
            return server.stdout.readline()

        write(workspace / ".env", "dummy\n"), write(workspace / "plain", "dummy\n")
        eventually(lambda: b"denied" in read(b".env"))
        os.replace(write(workspace.parent / "new", "dummy\n"), workspace / ".env")
        eventually(lambda: b"denied" in read(b".env"))
        assert read(b"plain") == b"dummy\n"
        assert "overlapping_calls" not in warned(sh(hood, "touch a"))
