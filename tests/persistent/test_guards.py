"""Files that need a guard, and changes, after a persistent sandbox has started."""

import os
import socket
import threading

import pytest

from support import (
    SECRET,
    cell,
    eventually,
    git,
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


def test_the_usual_walls_stand(hood, workspace, tmp_path):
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
    assert {"bubblewrap", "seccomp"} <= set(line(hood, "true").enforcement.layers)


@pytest.mark.parametrize("name", [".env", "deep/er/.env", ".ssh/id", "plain.txt"])
def test_a_new_secret_is_hidden_before_the_next_call(hood, workspace, name):
    cell(hood, "kept = 1")
    write(workspace / name, "dummy")
    is_plain = name == "plain.txt"
    result = line(hood, f"cat {name}")
    assert (result.stdout == "dummy", "sandbox_restarted" in warned(result)) == (is_plain, False)
    assert (cell(hood, f"open('{name}').read()").status == "executed") == is_plain
    line(hood, f"mv {name.split('/')[0]} moved")
    assert (workspace / "moved").exists() == is_plain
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


def test_a_call_alone_may_use_the_secret_that_it_makes(hood):
    assert output(line(hood, "echo dummy > .env; sleep 0.3; cat .env")) == "dummy\n"
    assert line(hood, "cat .env").status == "failed"


def test_a_running_call_is_stopped_when_the_host_replaces_a_secret(hood, workspace):
    write(workspace / ".env", "old")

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


def test_a_new_repository_is_made_whole_and_then_protected(hood, workspace):
    poll(hood, "true")
    output(line(hood, "git init -q sub && sleep 0.3 && git -C sub config a.b c"))
    line(hood, "echo x > sub/.git/hooks/pre-commit; mv sub/.git sub/old")
    assert not (workspace / "sub/.git/hooks/pre-commit").exists()
    assert (workspace / "sub/.git").is_dir()
    output(line(hood, "git -C sub remote add origin /nowhere"))
    assert git(workspace / "sub", "remote") == "origin\n"


def test_git_settings_that_run_programs_do_not_last(hood, workspace):
    git(workspace, "init", "-q")
    assert line(hood, "git config core.fsmonitor 'touch ran #'").status == "failed"
    output(line(hood, "git status"))
    assert "fsmonitor" not in (workspace / ".git/config").read_text()
    assert not (workspace / "ran").exists()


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


def test_where_no_guard_can_be_added_the_sandbox_is_replaced(hood, workspace, monkeypatch):
    from fumehood.profiles.linux import bwrap

    real = bwrap.bubblewrap_arguments
    without_rights = lambda *given, **more: [  # noqa: E731
        "--cap-drop" if word == "--cap-add" else word for word in real(*given, **more)
    ]
    monkeypatch.setattr(bwrap, "bubblewrap_arguments", without_rights)
    git(workspace, "init", "-q")
    assert "live-guards" in line(hood, "touch /tmp/a").enforcement.missing
    assert output(line(hood, "ls /tmp/a")) == "/tmp/a\n"
    write(workspace / ".env", "dummy")
    result = line(hood, "cat .env")
    assert (result.stdout, warned(result)) == ("", ["sandbox_restarted"])


def background_records(log):
    return [call for call in logged_calls(log) if call["tool"] == "background"]


def test_a_jobs_changes_are_logged_and_flagged(hood, workspace, log):
    os.mkfifo(workspace / "go")
    first = line(hood, "(read < go; echo a > made.txt; echo b > .envrc) &")
    hood.call("write_file", {"path": "by-a-call.txt", "content": ""})
    (workspace / "go").write_text("\n")

    def logged():
        return {each["path"] for call in background_records(log) for each in call["effects"]}

    eventually(lambda: {"made.txt", ".envrc"} <= logged())
    assert "by-a-call.txt" not in logged()
    later = line(hood, "true")
    assert (first.effects, later.effects) == ([], [])
    assert {"background_changes", "trusted_path_created"} <= set(warned(later))
    assert line(hood, "true").warnings == []


def test_the_last_changes_are_logged_at_the_end(hood, workspace, log):
    os.mkfifo(workspace / "go")
    line(hood, "(read < go; touch made.txt) &")
    (workspace / "go").write_text("\n")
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
