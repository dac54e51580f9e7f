"""The log while its host deletes, renames, copies, prunes and locks it."""

import fcntl
import json
import os
import shutil
import signal
import sqlite3
import subprocess
import threading
from contextlib import closing

import psutil
import pytest

from fumehood.audit import database
from fumehood.audit.database import AuditError
from fumehood.audit.file_systems import kind_in, require_local
from fumehood.audit.log import AuditLog
from fumehood.audit.pruning import prune
from fumehood.audit.reading import LogReader, read_records, verify_file
from support import FUMEHOOD, cli, eventually, logged_calls, write


def ids(log):
    assert verify_file(str(log)).problem is None
    return [call["call_id"] for call in logged_calls(log)]


def record(hood):
    return hood.call("nothing").call_id


def elsewhere(workspace, log):
    """A call by another process, which opens and closes the log."""
    line = '{"tool": "nothing", "arguments": {}}'
    done = cli("run", "--json", "--workspace", workspace, "--audit", log, "-", input=line)
    return json.loads(done.stdout)["call_id"]


def test_record_follows_a_new_log_that_is_as_long_as_the_old_one(hood, workspace, log):
    record(hood)
    shutil.rmtree(log.parent)
    assert [elsewhere(workspace, log), record(hood)] == ids(log)


@pytest.mark.parametrize("how", ["folder", "file", "truncate"])
def test_deleted_log_starts_anew_and_says_what_it_follows(hood, log, how):
    record(hood)
    (last,) = read_records(str(log))
    {
        "folder": lambda: shutil.rmtree(log.parent),
        "file": log.unlink,
        "truncate": lambda: os.truncate(log, 0),
    }[how]()
    assert [record(hood), record(hood)] == ids(log)
    assert [call.get("previous_log") for call in logged_calls(log)] == [f"1:{last.hash}", None]


@pytest.mark.parametrize("first_to_notice", ["this process", "another"])
def test_renamed_log_keeps_its_records(hood, workspace, log, first_to_notice):
    before = [record(hood), record(hood)]
    old = log.rename(log.with_name("audit.db.1"))
    after = [elsewhere(workspace, log)] if first_to_notice == "another" else []
    after.append(record(hood))
    assert (ids(old), ids(log)) == (before, after)


def test_log_renamed_just_before_closing_is_whole(hood, log):
    made = [record(hood)]
    old = log.rename(log.with_name("audit.db.1"))
    hood.close()
    assert ids(old) == made


@pytest.mark.parametrize("suffix", ["-wal", "-shm"])
def test_deleted_side_file_loses_nothing(hood, log, suffix):
    made = [record(hood)]
    os.unlink(f"{log}{suffix}")
    made.append(record(hood))
    assert ids(log) == made


def test_copying_the_log_leaves_it_locked(hood, workspace, log, tmp_path):
    made = [record(hood)]
    shutil.copytree(log.parent, tmp_path / "backup")
    made.append(elsewhere(workspace, log))
    assert os.path.exists(f"{log}-wal")  # The other process did not take itself for the last.
    made += [record(hood), elsewhere(workspace, log)]
    assert (ids(log), ids(tmp_path / "backup" / log.name)) == (made, made[:1])


def test_closed_log_is_one_file(hood, log):
    record(hood)
    hood.close()
    assert os.listdir(log.parent) == [log.name]


def files_holding(log, text):
    return [path.name for path in log.parent.iterdir() if text in path.read_bytes()]


def test_pruned_text_is_in_no_file(hood, log):
    for _ in range(30):
        hood.call("nothing", {"text": "walnut lantern " * 50})
    assert files_holding(log, b"walnut")
    assert prune(str(log), "9999").removed == 30
    assert files_holding(log, b"walnut") == []


def test_pruning_says_so_if_a_reader_keeps_the_text(hood, log, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 0.1)
    hood.call("nothing", {"text": "walnut"})
    with LogReader(str(log)), pytest.raises(AuditError, match="not erased yet"):
        prune(str(log), "9999")
    prune(str(log), "2000")
    assert files_holding(log, b"walnut") == []


def test_text_copy_has_no_line_for_a_record_that_was_not_committed(log):
    copy = log.with_name("copy.txt")
    columns = {"session_id": "s", "user": "u", "tool": "t", "status": "rejected", "detail": {}}
    with closing(AuditLog(str(log), str(copy))) as writer:
        writer.append("rejection", call_id="kept", **columns)

        def refuse_commits(action, operation, *_):
            return sqlite3.SQLITE_DENY if operation == "COMMIT" else sqlite3.SQLITE_OK

        writer._connection.use(lambda connection: connection.set_authorizer(refuse_commits))
        with pytest.raises(AuditError):
            writer.append("rejection", call_id="lost", **columns)
    assert [line.split()[1] for line in copy.read_text().splitlines()] == ids(log) == ["kept"]


@pytest.fixture
def locked(hood, log):
    record(hood)
    hood.close()
    with closing(sqlite3.connect(log, isolation_level=None)) as writer:
        writer.execute("BEGIN IMMEDIATE")
        yield


def test_signal_ends_the_wait_for_another_writer(locked, workspace, log):
    command = [FUMEHOOD, "exec", "--workspace", workspace, "--audit", log, "--", "touch", "ran"]
    with subprocess.Popen(command, stdin=subprocess.DEVNULL) as process:
        opened = psutil.Process(process.pid).open_files
        eventually(lambda: str(log) in [file.path for file in opened()])
        process.terminate()
        assert process.wait(database.LOCK_WAIT_SECONDS / 2) == 128 + signal.SIGTERM
    assert not (workspace / "ran").exists()


def test_cancelling_ends_the_wait_for_another_writer(locked, log, monkeypatch):
    monkeypatch.setattr(database, "LOCK_WAIT_SECONDS", 3600)
    (cancel := threading.Event()).set()
    with pytest.raises(AuditError, match="locked"):
        AuditLog(str(log)).latest("key", cancel)


@pytest.mark.parametrize("backend", ["directory", "auto"])
def test_every_view_marks_directory_only_calls(supervisor, log, tmp_path, backend):
    policy = {"global_rules": {"audit_log": "copy.txt"}}
    supervisor(policy, backend=backend).exec(["touch", "a"])
    claims = write(tmp_path / "claims.json", '{"file": "a"}')
    views = [["show"], ["show", "--totals"], ["export"], ["export", "--format", "csv"], ["report"]]
    shown = [cli("audit", *view, "--audit", log).stdout for view in (*views, ["claims", claims])]
    shown.append(log.with_name("copy.txt").read_text())
    assert ["directory-only" in text for text in shown] == [backend == "directory"] * 7


def test_writers_take_turns_so_that_no_commit_meets_a_checkpoint(hood, log, monkeypatch):
    monkeypatch.setattr("fumehood.audit.database.LOCK_WAIT_SECONDS", 0.1)
    hood.call("calc", {"expression": "1"})
    with open(f"{log}-wal", "rb") as other_writer:
        fcntl.flock(other_writer, fcntl.LOCK_EX)
        assert hood.call("calc", {"expression": "2"}).status == "sandbox_error"
    assert hood.call("calc", {"expression": "3"}).value == 3


@pytest.mark.parametrize("kind", ["nfs4", "9p", "virtiofs", "vboxsf"])
def test_log_on_another_kernels_file_system_is_refused(tmp_path, monkeypatch, kind):
    require_local(str(tmp_path))
    monkeypatch.setattr("fumehood.audit.file_systems._kind", lambda _: kind)
    with pytest.raises(AuditError, match=kind):
        require_local(str(tmp_path))


def test_a_file_systems_kind_is_read_from_the_mount_table():
    table = "1 0 8:1 / / rw - ext4 /dev/a rw\n2 1 0:50 / /a\\040- rw shared:1 - nfs4 b:/ rw\n"
    kinds = [kind_in(table, os.makedev(*each)) for each in ((8, 1), (0, 50), (0, 5))]
    assert kinds == ["ext4", "nfs4", None]
