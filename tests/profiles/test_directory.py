"""Directory-only mode on POSIX, and with it the process handling that Seatbelt shares."""

import os
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from fumehood.audit.reading import read_records
from fumehood.profiles.directory import Directory
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.profile import MIB, Limits, Profile
from fumehood.profiles.selection import select_backend
from support import FUMEHOOD, SECRET, eventually, listing, output, sh, write

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has its own backend")


@pytest.fixture
def backend():
    return "directory"


@pytest.fixture
def profile(workspace):
    places = (str(workspace),)
    return Profile(*places, write=places, untrusted=places, env={"PATH": os.defpath})


def run(profile, line, limits=None, **job):
    argv = ("sh", "-c", line) if isinstance(line, str) else line
    profile = replace(profile, limits=Limits(**limits or {}))
    return select_backend("directory", ()).run(profile, Job(argv, **job))


def code(text):
    return (sys.executable, "-c", f"import os, time\n{text}")


def alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_result_says_that_nothing_outside_is_blocked(hood, tmp_path):
    result = sh(hood, f"cat {write(tmp_path / 'outside', 'readable')}")
    assert (result.stdout, result.enforcement.level) == ("readable", "directory-only")
    assert "best-effort-tree-kill" in result.enforcement.layers


def test_function_replies_apart_from_its_output(hood, profile):
    assert hood.call("calc", {"expression": "2+3*4"}).value == 14
    ran = run(profile, "cat; echo e >&2; echo r >&3", stdin=b"i" * 200_000, wants_reply=True)
    assert (ran.stdout.kept, ran.stderr.kept, ran.reply.kept) == (b"i" * 200_000, b"e\n", b"r\n")


def test_environment_is_an_allowlist(supervisor, monkeypatch):
    monkeypatch.setenv("BLAND", SECRET)
    monkeypatch.setenv("WANTED", "yes")
    seen = output(supervisor(sandbox={"env": ["WANTED"]}).exec(["env"]))
    assert ("BLAND" in seen, "WANTED=yes" in seen) == (False, True)


def test_child_holds_only_its_streams(profile):
    listed = code("print([n for n in range(200) if os.path.exists(f'/dev/fd/{n}')])")
    assert run(profile, listed).stdout.kept == b"[0, 1, 2]\n"


def test_working_folder_is_empty_unless_the_workspace_is_granted(profile, workspace):
    write(workspace / "note")
    assert run(profile, "ls").stdout.kept == b"note\n"
    assert run(replace(profile, write=()), "ls; echo ran").stdout.kept == b"ran\n"


def test_private_folders_are_filled_and_then_removed(profile, tmp_path):
    kept = write(tmp_path / "kept/file", mode=0o444)
    line = (
        f'cd; cat a/b; echo "$HOME"; echo "$TMPDIR"; ln -s {kept.parent} {kept} a; '
        f"mkdir -p {'d/' * 1500}; chmod 0 a"
    )
    ran = run(replace(profile, home_files={"a/b": "text\n"}), line)
    text, home, tmp = ran.stdout.kept.decode().split()
    assert text == "text"
    assert not any(folder.exists() for folder in (Path(home).parent, Path(tmp)))
    assert kept.stat().st_mode & 0o777 == 0o444


def test_private_folders_stay_out_of_the_workspace(profile, workspace, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(workspace))
    assert run(profile, "ls; echo ran").stdout.kept == b"ran\n"


@pytest.mark.parametrize(("program", "status"), [("./absent", 127), ("./plain", 126)])
def test_program_that_cannot_start(profile, workspace, program, status):
    write(workspace / "plain")
    ran = run(profile, (program,))
    assert (ran.exit_code, ran.start_error.startswith(program)) == (status, True)
    assert run(profile, f"exit {status}").start_error is None


def test_signal_is_told_from_an_exit_code(profile):
    endings = [run(profile, line) for line in ("kill -TERM 0", "exit 143")]
    assert [(each.exit_code, each.killed) for each in endings] == [(143, True), (143, False)]


@pytest.mark.parametrize(
    ("limit", "limits", "command"),
    [
        ("time", {"seconds": 0.3}, "sleep 30"),
        ("cpu", {"cpu_seconds": 0.3}, code("while time.process_time() < 10: pass")),
        ("memory", {"memory": 48 * MIB}, code("held = b'x' * (96 << 20); time.sleep(30)")),
        ("processes", {"processes": 3}, "for n in 1 2 3 4 5 6; do (sleep 30 &); done; sleep 30"),
        ("disk", {"file_size": 1000}, "head -c 5000 /dev/zero > large"),
        ("disk", {"scratch": MIB}, 'head -c 3000000 /dev/urandom > "$TMPDIR/a"; sleep 30'),
    ],
)
def test_limit_ends_the_call_and_is_named(profile, limit, limits, command):
    assert run(profile, command, limits).limit == limit
    assert run(profile, "echo small > a", {**limits, "seconds": 60}).exit_code == 0


def test_cancellation_kills_a_descendant_in_another_session(profile, workspace):
    cancel, pid = threading.Event(), workspace / "pid"
    waiter = threading.Thread(target=lambda: (eventually(pid.exists), cancel.set()))
    waiter.start()
    detach = "os.setsid(); os.symlink(str(os.getpid()), 'link'); open('pid', 'w').close()"
    ran = run(profile, code(f"if not os.fork(): {detach}\ntime.sleep(30)"), cancel=cancel)
    waiter.join()
    assert (ran.killed, ran.limit, alive(os.readlink(workspace / "link"))) == (True, None, False)


def test_orphan_in_another_process_group_ends_with_the_call(profile):
    line = "if pid := os.fork(): os.setpgid(pid, pid); print(pid)\nelse: time.sleep(30)"
    assert not alive(run(profile, code(line)).stdout.kept)


def test_process_that_gets_away_cannot_hold_the_call_open(profile, monkeypatch):
    monkeypatch.setattr("fumehood.profiles.process._INTERVAL", 60)  # It is never seen.
    start = (
        "import subprocess; print(subprocess.Popen(['sleep', '30'], start_new_session=True).pid)"
    )
    ran = run(profile, code(f"{start}; print('x' * 200_000)"))
    pid, rest = ran.stdout.kept.split()
    assert alive(pid)
    psutil.Process(int(pid)).kill()
    assert (ran.exit_code, len(rest)) == (0, 200_000)


def test_tool_ends_when_the_supervisor_is_killed(workspace, log, tmp_path):
    command = [FUMEHOOD, "exec", "--backend", "directory", "--workspace", workspace, "--audit", log]
    with subprocess.Popen(
        [*command, "--", "sh", "-c", "echo $$; exec sleep 60"],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        env={**os.environ, "TMPDIR": str(tmp_path)},
    ) as host:
        pid = host.stdout.readline()
        assert alive(pid)
        host.kill()
    eventually(lambda: not alive(pid))


def test_staged_call_is_refused_rather_than_run_on_the_real_files(profile, workspace, tmp_path):
    with pytest.raises(SandboxError, match="cannot mount"):
        run(replace(profile, stand_ins={str(workspace): str(tmp_path)}), ": > ran")
    assert listing(workspace) == []


def test_calls_leave_no_descriptors_threads_or_children(profile):
    def held():
        ours = psutil.Process()
        return ours.num_fds(), threading.active_count(), ours.children()

    before = held()
    assert {run(profile, "true").exit_code for _ in range(10)} == {0}
    assert held() == before


def test_every_kind_of_record_says_so_and_a_policy_can_refuse_the_mode(supervisor, workspace, log):
    hood = supervisor(backend="directory")
    hood.set_mode("auto")
    for tool in ("calc", "calc", "unknown"):
        hood.call(tool, {"expression": "1"}, idempotency_key="k")
    records = list(read_records(str(log)))
    assert {record.kind for record in records} == {
        "change",
        "intent",
        "outcome",
        "replay",
        "rejection",
    }
    assert all('"level": "directory-only"' in record.detail for record in records)
    strict = supervisor({"session": {"require_kernel": True}}, backend="directory")
    assert strict.exec(["touch", "ran"]).status == "sandbox_error"
    assert not (workspace / "ran").exists()


@pytest.mark.parametrize(("named", "status"), [("auto", "rejected"), ("directory", "executed")])
def test_agent_asks_before_code_unless_the_backend_was_named(
    supervisor, workspace, monkeypatch, named, status
):
    monkeypatch.setattr("fumehood.executor.assembly.select_backend", lambda *_: Directory())
    hood = supervisor("agent", backend=named, approver=lambda _: False)
    calls = {"run_terminal": {"cmd": "touch a"}, "run_python": {"code": "open('b', 'w').close()"}}
    assert [hood.call(*each).status for each in calls.items()] == [status] * 2
    assert len([*workspace.iterdir()]) == 2 * (status == "executed")
    assert hood.call("write_file", {"path": "c", "content": ""}).status == "executed"
    assert ("must approve" in str(hood.tools())) == (named == "auto")
