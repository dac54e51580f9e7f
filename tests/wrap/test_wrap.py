"""`fumehood wrap`, with scripts in place of an agent."""

import json
import re
import signal
import sys

import pytest
from servers import Server, Web

from fumehood.executor.admission.approval import Decision
from fumehood.executor.admission.remote_approval import waiting_questions
from support import SECRET, cli, eventually, git, json_lines, listing, need, write

FETCH = """import os, sys, urllib.request as r
headers = {"x-api-key": os.environ.get("ANTHROPIC_API_KEY", "")}
print(r.urlopen(r.Request(sys.argv[1], headers=headers)).read().decode())
"""


def has(path, text):
    return lambda: path.exists() and path.read_text() == text


def snapshots(workspace):
    rows = json_lines(cli("history", "--json", cwd=workspace).stdout)
    return [row["id"] for row in rows if row["tool"] == "snapshot"]


@pytest.mark.parametrize(("script", "status"), [("exit 3", 3), ("kill -TERM $$", 143)])
def test_it_exits_as_the_program_does(wrap, script, status):
    done = wrap("sh", "-c", f"echo out; {script}", status=status)
    assert done.stdout == "out\n"
    assert f"sh ended with status {status}" in done.stderr


def test_our_own_failures_have_their_own_status(wrap):
    wrap("no-such-program", status=127)
    assert "needs a sandbox" in wrap("true", flags=["--backend", "directory"], status=125).stderr
    assert "cannot enforce a mode" in wrap("true", flags=["--policy", "coding"], status=125).stderr


def test_a_package_is_found_and_gets_its_arguments_and_a_key_that_it_never_sees(
    wrap, tmp_path, monkeypatch, own_home
):
    packages = tmp_path / "local/node_modules"
    write(packages / "sibling/fetch.py", FETCH)
    script = f"""#!/bin/sh
        echo "$1"; {sys.executable} {packages}/sibling/fetch.py "$ANTHROPIC_BASE_URL"
        cat /proc/$$/environ /proc/$PPID/environ ~/.claude.json; env
        echo changed > ~/.claude.json"""
    write(packages / "agent/cli.sh", script, 0o755)
    (packages / ".bin").mkdir()
    (packages / ".bin/claude").symlink_to("../agent/cli.sh")
    real = write(own_home / ".claude.json", "the user's own")
    with Server(Web) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", f"http://127.0.0.1:{server.port}/")
        monkeypatch.setenv("ANTHROPIC_API_KEY", SECRET)
        done = wrap(packages / ".bin/claude")
    assert done.stdout.startswith("--dangerously-skip-permissions\nhello\n")
    assert server.requests[0][2]["x-api-key"] == SECRET
    assert SECRET not in done.stdout + done.stderr
    placeholder = re.search("^ANTHROPIC_API_KEY=(.*)", done.stdout, re.M)[1]
    assert f'"approved": ["{placeholder[-20:]}"]' in done.stdout
    assert re.search(f"reached +localhost:{server.port}", done.stderr)
    assert real.read_text() == "the user's own"


def test_a_home_lasts_for_one_workspace_and_program_until_it_is_removed(wrap, tmp_path, workspace):
    wrap("sh", "-c", "echo login > ~/auth")
    read = ("-c", "cat ~/auth")
    assert wrap("sh", *read).stdout == "login\n"
    wrap("bash", *read, status=1)
    wrap("sh", *read, folder=write(tmp_path / "other/a").parent, status=1)
    (row,) = json_lines(cli("space", "--json", "--workspace", workspace).stdout)
    assert row["homes_bytes"] > 0
    assert cli("space", "--free", "homes").returncode == 0
    wrap("sh", *read, status=1)


def test_a_link_in_the_home_leads_no_seed_outside(wrap, tmp_path):
    (tmp_path / "outside").mkdir()
    recipe = write(tmp_path / "mine.toml", "[files]\n'a/b' = 'seed'\nc = 'seed'")
    plant = (
        f"cat ~/a/b; rm -r ~/a ~/c; ln -s {tmp_path}/outside ~/a; ln -s {tmp_path}/outside/c ~/c"
    )
    assert wrap("sh", "-c", plant, flags=["--agent", recipe]).stdout == "seed"
    wrap("sh", "-c", "true", flags=["--agent", recipe])
    assert listing(tmp_path / "outside") == []


def test_a_home_has_a_bound(wrap):
    fill = "head -c 3000000 /dev/zero > ~/big; sleep 60"
    done = wrap("sh", "-c", fill, flags=["--scratch", "2MB"], status=137)
    assert "--scratch" in done.stderr
    assert "--free homes" in wrap("sh", "-c", "true", flags=["--scratch", "2MB"], status=125).stderr
    wrap("sh", "-c", "test -s ~/big")


def test_a_recipe_in_the_workspace_is_protected_and_its_litter_is_dropped(wrap, workspace):
    recipe = write(workspace / "mine.toml", "discard = ['.cache.*']")
    script = """echo 'hosts = []' >> mine.toml; test ! -e .cache.1 || exit 9
        mkdir .cache.1; echo a > .cache.1/a; sleep 0.5; cp .cache.1/a b"""
    for _ in range(2):
        assert "cut short" not in wrap("sh", "-c", script, flags=["--agent", recipe]).stderr
        assert listing(workspace) == ["b", "mine.toml"]
    assert recipe.read_text() == "discard = ['.cache.*']"
    wrap("sh", "-c", script)
    assert "hosts" in recipe.read_text()


def test_changes_arrive_as_it_runs_and_the_point_before_a_deletion_comes_back(
    started, workspace, as_printed
):
    write(workspace / "a", "old\n")
    process = started("echo new > a; echo made > b; read _; rm a b")
    eventually(has(workspace / "b", "made\n"))
    _, summary = process.communicate("\n")
    assert listing(workspace) == []
    assert "-old" in as_printed(summary, "see diff")
    as_printed(summary, "go back")
    assert [(workspace / name).read_text() for name in "ab"] == ["new\n", "made\n"]
    as_printed(summary, "undo all")
    assert (listing(workspace), (workspace / "a").read_text()) == (["a"], "old\n")


def test_a_killed_wrap_leaves_its_history(started, workspace, wrap):
    write(workspace / "a", "old\n")
    process = started("echo new > a; read _; rm a; read _")
    eventually(has(workspace / "a", "new\n"))
    process.stdin.write("\n")
    eventually(lambda: len(snapshots(workspace)) == 2)
    process.kill()
    process.wait()
    assert cli("restore", snapshots(workspace)[0], cwd=workspace).returncode == 0
    assert wrap("cat", "a").stdout == "new\n"


def test_a_terminated_wrap_publishes_all_and_gives_its_summary(started, workspace):
    process = started("echo last > a; echo ready; read _")
    process.stdout.readline()
    process.terminate()
    assert process.wait() == 128 + signal.SIGTERM
    assert re.search("created +a", process.stderr.read())
    assert (workspace / "a").read_text() == "last\n"


def test_a_checkout_that_changes_a_hook_does_not_stop_later_work(wrap, workspace):
    need("git")
    git(workspace, "init", "-b", "main")
    git(workspace, "config", "core.hooksPath", "hooks")
    for text in ("one", "two"):
        write(workspace / "hooks/pre-commit", text)
        git(workspace, "add", ".")
        git(workspace, "commit", "-m", text)
    done = wrap("sh", "-c", "git checkout -q HEAD~; echo work > a")
    assert re.search("held back +hooks/pre-commit", done.stderr)
    assert (workspace / "hooks/pre-commit").read_text() == "two"
    assert (workspace / "a").read_text() == "work\n"


def test_the_summary_is_one_screen_of_text_whose_commands_work_from_elsewhere(
    wrap, workspace, tmp_path, log, as_printed
):
    script = """touch "$(printf 'a\\033]0;x\\007')"; for n in $(seq 300); do touch file$n; done
        mkdir .vscode; echo words > '.vscode/my tasks'"""
    flags = ["--workspace", workspace, "--audit", log]
    summary = wrap("sh", "-c", script, flags=flags, folder=tmp_path).stderr
    assert "\x1b" not in summary
    assert r"a\u001b]0;x" in summary
    assert len(summary.splitlines()) < 24
    assert "+words" in as_printed(summary, "see held", tmp_path)
    as_printed(summary, "accept", tmp_path)
    assert (workspace / ".vscode/my tasks").exists()
    as_printed(summary, "undo all", tmp_path)
    assert listing(workspace) == []


def test_the_report_has_the_summary_and_a_redacted_diff(wrap, workspace, monkeypatch):
    monkeypatch.setenv("MY_TOKEN", SECRET)
    write(workspace / "source", f"{'padding' * 1000}\n<script>{SECRET}\n")
    wrap("cp", "source", "<b>.txt")
    page = cli("audit", "report").stdout
    assert "<dt>created</dt><dd>&lt;b&gt;.txt</dd>" in page
    assert '<span class="good">+&lt;script&gt;[REDACTED]</span>' in page
    assert SECRET not in page


def test_a_new_host_is_answered_from_elsewhere_even_after_a_missed_question(
    started, tmp_path, workspace
):
    write(workspace / "fetch.py", FETCH)
    settings = {"session": {"approval_timeout": 2}, "sandbox": {"hosts": {"a.test": "127.0.0.1"}}}

    def approve():
        return any(each.answer(Decision(True)) for each in waiting_questions(None))

    with Server(Web) as server:
        # A port that is listed can be asked about with any kernel.
        settings["sandbox"]["network"] = [f"localhost:{server.port}"]
        policy = write(tmp_path / "policy.json", json.dumps(settings))
        fetch = f"{sys.executable} fetch.py http://a.test:{server.port}/"
        process = started(f"{fetch} || echo refused; {fetch}", "--policy", policy)
        assert (process.stdout.readline(), server.requests) == ("refused\n", [])
        eventually(approve)
        out, summary = process.communicate()
    assert out == "hello\n"
    assert re.search("reached +a.test.*\n +refused +a.test", summary)
