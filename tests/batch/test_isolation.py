"""A job has a workspace of its own, and nothing of another job."""

import base64
import contextlib
import os
import subprocess
import sys

import pytest
from servers import Echo, Server

from fumehood import ConfigurationError, run_batch
from support import (
    SECRET,
    cli,
    codes,
    eventually,
    is_running,
    json_lines,
    logged_calls,
    output,
    warned,
    write,
)


def shell(id, script, **more):
    return {"id": id, "argv": ["sh", "-c", script], **more}


def program(id, code, **more):
    return {"id": id, "argv": [sys.executable, "-c", code], **more}


def test_a_job_gets_its_files_and_input_and_gives_back_what_it_made(batch, log, temporary):
    files = {"a/b.txt": "héllo\r\n", "./c": ""}
    script = "cat a/b.txt - >out.txt; mkdir d; echo 2 >d/e; echo no >other; echo oh >&2; exit 3"
    (result,) = batch([shell("one", script, files=files, stdin="in", collect=["*.txt", "d"])])
    assert (result.id, result.exit_code, result.stderr) == ("one", 3, "oh\n")
    assert result.collected == {"out.txt": "héllo\r\nin", "d/e": "2\n"}
    assert result.enforcement.level == "kernel"
    assert [call["status"] for call in logged_calls(log)] == [result.status]
    assert os.listdir(temporary) == []


LEAVE = """
import os, subprocess
os.open(f"/dev/shm/left-{MARK}", os.O_CREAT | os.O_RDWR)
for folder in (".", os.environ["TMPDIR"], os.environ["HOME"]):
    os.makedirs(f"{folder}/left/deep")
    open(f"{folder}/left/deep/file", "w").close()
    os.chmod(f"{folder}/left", 0)
os.mkfifo("left-pipe")
try:
    os.setxattr(".", "user.left", b"1")
except OSError:
    pass
os.chmod(".", 0o555)
"""
LOOK = """
import os
places = (".", os.environ["TMPDIR"], os.environ["HOME"])
names = [name for folder in places for name in os.listdir(folder)] + os.listxattr(".")
try:
    names.append(f"left-shared-{os.open(f'/dev/shm/left-{MARK}', os.O_RDWR)}")
except FileNotFoundError:
    pass
print([name for name in names if "left" in name], oct(os.stat(".").st_mode & 0o777))
"""


def test_nothing_passes_from_one_job_to_the_next(batch, marker):
    # Enough of them to use both the plain path and the fork server.
    codes = [LEAVE, LOOK] * 3 + [LEAVE + LOOK]
    jobs = [program(n, f"MARK = {marker!r}{code}") for n, code in enumerate(codes)]
    *separate, control = map(output, batch(jobs, workers=1))
    assert separate[1::2] == ["[] 0o700\n"] * 3
    assert ("left-pipe" in control, "left-shared" in control) == (True, True)


def test_a_process_ends_with_its_job(batch, marker):
    script = f"setsid sleep {marker} >&- 2>&- & until grep -q sleep /proc/$!/comm; do :; done"
    assert [result.exit_code for result in batch([shell(1, script)])] == [0]
    assert not is_running(marker)


def test_jobs_that_run_together_cannot_see_each_other(log, confiner, temporary, marker):
    search = f"find . {temporary} -name 'mine-*' -printf '%f\\n' | uniq"
    if confiner == "bubblewrap":  # Landlock cannot hide other processes' command lines.
        search += f"; grep -l '{marker}$' /proc/*/cmdline"
    seen_outside = []

    def jobs():
        yield shell("stays", f"exec sleep {marker}", files={"mine-a": ""})
        eventually(lambda: is_running(marker), 60)
        seen_outside.extend(path.name for path in temporary.rglob("mine-*"))
        yield shell("looks", "sh search", files={"mine-b": "", "search": search})

    with contextlib.closing(run_batch(jobs(), workers=2, audit=log)) as results:
        looks = next(results)
    assert (seen_outside, looks.stdout) == (["mine-a"], "mine-b\n")


def test_the_input_and_the_output_are_hidden_even_in_a_folder_that_jobs_read(batch, tmp_path):
    folder = tmp_path / "data"
    write(folder / "table.csv", "shared\n")
    job = '{"id": 1, "argv": ["sh", "-c", "cat %s/*; true"]}' % folder  # noqa: UP031
    policy = {"sandbox": {"read": [str(folder)]}}
    (result,) = batch(write(folder / "jobs", job), output=folder / "out", policy=policy)
    assert output(result) == "shared\n"


def test_writes_outside_and_connections_are_refused(batch, tmp_path):
    with Server(Echo) as server:
        connect = f"import socket; socket.create_connection(('localhost', {server.port})).recv(1)"
        batch([shell(1, f"echo >{tmp_path}/outside"), program(2, connect)])
        assert (server.connections, (tmp_path / "outside").exists()) == (0, False)
        policy = {"sandbox": {"network": [f"localhost:{server.port}"]}}
        (allowed,) = batch([program(2, connect)], policy=policy)
        assert (server.connections, allowed.connections[0].allowed) == (1, True)
    subprocess.run(shell(1, f"echo >{tmp_path}/outside")["argv"], check=True)
    assert (tmp_path / "outside").exists()


def test_a_jobs_timeout_can_only_be_shorter_than_the_policys(batch):
    jobs = [shell(1, "sleep 60", timeout=0.1), shell(2, "sleep 60", timeout=600)]
    results = batch(jobs, policy={"sandbox": {"timeout": 0.5}})
    assert [(result.status, result.limit) for result in results] == [("killed", "time")] * 2


@pytest.mark.parametrize("redact", [False, True])
def test_output_is_exact_unless_redaction_is_asked_for(batch, log, monkeypatch, redact):
    monkeypatch.setenv("DUMMY_TOKEN", SECRET)
    job = shell(1, "tee copy", stdin=f"{SECRET}\x1b[0m\r\n", collect=["copy"])
    (result,) = batch([job], redact=redact)
    assert [text == job["stdin"] for text in (result.stdout, result.collected["copy"])] == [
        not redact
    ] * 2
    assert (SECRET in result.to_json()) is not redact
    assert SECRET not in str(logged_calls(log))


@pytest.mark.parametrize("redact", [False, True])
def test_bytes_that_are_not_utf8_are_kept_unless_redacted(batch, tmp_path, monkeypatch, redact):
    monkeypatch.setenv("DUMMY_TOKEN", SECRET)
    script = "{ cat; printf '\\377'; } | tee binary; printf '\\357\\277\\275' | tee text >&2"
    job = shell(1, script, stdin=SECRET, collect=["*"])
    (result,) = batch([job], output=tmp_path / "results", redact=redact)
    assert (result.stdout[-1], result.stderr, result.stderr_base64) == ("\ufffd", "\ufffd", None)
    assert result.collected == {"text": "\ufffd"}
    exact = base64.b64encode(SECRET.encode() + b"\xff").decode()
    assert (result.stdout_base64, result.collected_base64, warned(result)) == (
        (None, {}, ["bytes_replaced", "not_collected"])
        if redact
        else (exact, {"binary": exact}, [])
    )


def test_text_that_is_cut_within_a_character_is_still_text(batch):
    (result,) = batch([shell(1, "cat", stdin="é" * 600)], policy={"sandbox": {"max_output": 1001}})
    assert (result.stdout, result.truncated, result.stdout_base64) == ("é" * 500, True, None)


READ_STDIN = """
import mmap, os
size = os.fstat(0).st_size
first = os.read(0, size)
os.lseek(0, 0, os.SEEK_SET)
mapped = mmap.mmap(0, 0, access=mmap.ACCESS_READ)[:] if size else b""
assert first == os.read(0, size) == mapped == open("/dev/stdin", "rb").read()
print(first.decode(), end="")
"""


def test_stdin_is_a_file_of_the_jobs_own(batch):
    texts = ["first\n", "é" * 100_000, "", "last"]
    jobs = [program(n, READ_STDIN, stdin=text) for n, text in enumerate(texts)]
    spoils = shell("spoils", "echo more >>/dev/stdin; chmod 0 /dev/stdin")
    results = batch([*jobs[:2], spoils, *jobs[2:]], workers=1)
    assert [output(each) for each in results if each is not results[2]] == texts


@pytest.mark.parametrize("flags", [[], ["--no-disposable"]])
def test_a_job_may_use_all_its_own_files(jobs_file, tmp_path, flags):
    files = {".env": "own\n", ".git/HEAD": "ref: refs/heads/main\n", ".git/config": ""}
    files |= {".git/objects/keep": "", ".git/refs/keep": ""}
    jobs = jobs_file(shell(1, "cat .env; rm -r .git && echo removed", files=files))
    cli("batch", jobs, "--output", tmp_path / "results", *flags)
    (row,) = json_lines((tmp_path / "results").read_text())
    assert (row["stdout"], row["disposable"]) == (
        ("", False) if flags else ("own\nremoved\n", True)
    )


def test_collecting_follows_no_link_and_has_limits(batch, tmp_path):
    outside = write(tmp_path / "outside/secret", SECRET)
    script = f"""ln -s {outside} link; ln -s {outside.parent} folder; mkfifo pipe
        truncate -s 9M large; echo ok >plain"""
    (result,) = batch([shell(1, script, collect=["*", "folder/secret"])])
    assert result.collected == {"plain": "ok\n"}
    left_out = [each.path for each in result.warnings if each.code == "not_collected"]
    assert left_out == ["folder", "large", "link", "pipe"]
    assert outside.read_text() == SECRET


def test_at_most_a_thousand_files_are_collected(batch):
    (result,) = batch([shell(1, "seq 1002 | xargs touch", collect=["*"])])
    assert (len(result.collected), warned(result).count("not_collected")) == (1000, 2)


@pytest.mark.parametrize("path", ["../escaped", "a/../../escaped", "{}/escaped"])
def test_a_path_that_leaves_the_workspace_spoils_only_its_job(batch, tmp_path, path):
    path = path.format(tmp_path)
    jobs = [shell(1, "true", files={path: ""}), shell(2, "true", collect=[path]), shell(3, "true")]
    assert [(each.id, codes(each)) for each in batch(jobs)] == [
        (1, ["path_traversal"]),
        (2, ["path_traversal"]),
        (3, []),
    ]
    assert not [*tmp_path.rglob("escaped")]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        ({"sandbox": {"cache": True}}, "cache"),
        ({"sandbox": {"write": ["."]}}, "write"),
        ({"session": {"persistent": True}}, "persistent"),
        ({"session": {"ask_network": True}}, "ask_network"),
    ],
)
def test_a_policy_by_which_jobs_could_share_is_refused(batch, log, policy, cause):
    with pytest.raises(ConfigurationError, match=f"cannot have {cause}"):
        batch([shell(1, "true")], policy=policy)
    assert not log.exists()


def test_a_read_grant_over_the_workspaces_is_refused(batch, temporary):
    with pytest.raises(ConfigurationError, match="other jobs' workspaces"):
        batch([], policy={"sandbox": {"read": [str(temporary)]}})


def test_without_a_sandbox_nothing_runs_and_no_job_is_marked_done(
    batch, tmp_path, jobs_file, monkeypatch
):
    jobs, results = jobs_file(shell(1, f"echo >{tmp_path}/ran")), tmp_path / "results.jsonl"
    write(tmp_path / "bin/bwrap", "#!/bin/sh\necho 'bwrap: not here' >&2; exit 1", 0o755)
    with monkeypatch.context() as changed:
        changed.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
        assert cli("batch", jobs, "--output", results, "--backend", "bubblewrap").returncode == 125
    assert (results.read_text(), (tmp_path / "ran").exists()) == ("", False)
    assert len(batch(jobs, output=results)) == 1


def test_a_late_job_still_has_its_files_hidden(batch):
    """By then, the slot keeps its plan from one job to the next."""
    jobs = [shell(n, "cat *.txt", files={"open.txt": "a"}) for n in range(24)]
    jobs.append(shell(24, "cat *.txt", files={"closed.txt": SECRET}))
    jobs.append(shell(25, "cat *.txt", files={"open.txt": "a"}))
    results = batch(jobs, policy={"sandbox": {"hide": ["closed.txt"]}}, workers=1)
    assert [each.stdout for each in results] == ["a"] * 24 + ["", "a"]
