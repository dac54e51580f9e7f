import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import pytest

from fumehood.audit.chain import check_chain
from fumehood.audit.database import AuditError
from fumehood.audit.log import AuditLog, Entry, KeyTakenError
from fumehood.audit.reading import read_records
from fumehood.audit.records import Record
from fumehood.audit.text import visible
from support import eventually, write

CALL = {"call_id": "c", "session_id": "s", "user": "u", "tool": "t", "status": "rejected"}


def change(log, statement):
    with closing(sqlite3.connect(log)) as database, database:
        database.execute(statement)


@pytest.fixture
def filled(log):
    with closing(AuditLog(str(log))) as opened:
        for number in range(3):
            opened.append("rejection", **CALL, detail={"n": number})
    return log


@pytest.mark.parametrize("column", Record._fields[1:])
def test_chain_covers_every_column(filled, column):
    assert check_chain(read_records(str(filled))).first_bad is None
    change(filled, f"UPDATE records SET {column} = {column} || ' ' WHERE seq = 2")
    assert check_chain(read_records(str(filled))).first_bad == 2


def test_removed_record_breaks_the_chain(filled):
    change(filled, "DELETE FROM records WHERE seq = 2")
    assert check_chain(read_records(str(filled))).first_bad == 3


def test_log_is_private_to_its_owner(filled):
    assert filled.stat().st_mode & 0o777 == 0o600


def test_processes_share_one_chain(log):
    code = (
        f"from fumehood.audit.log import AuditLog; log = AuditLog('{log}')\n"
        f"for n in range(20): log.append('rejection', **{CALL}, detail={{}})"
    )
    writers = [subprocess.Popen([sys.executable, "-c", code]) for _ in range(16)]
    assert [writer.wait() for writer in writers] == [0] * 16
    records = list(read_records(str(log)))
    assert (len(records), check_chain(records).first_bad) == (320, None)


def test_newer_format_is_refused(filled):
    change(filled, "PRAGMA user_version = 99")
    for use in (lambda path: AuditLog(path).latest("key"), lambda path: list(read_records(path))):
        with pytest.raises(AuditError, match="format 99"):
            use(str(filled))


def test_other_files_are_refused_and_left_alone(tmp_path):
    change(tmp_path / "other.db", "CREATE TABLE mine (x)")
    for file in (tmp_path / "other.db", write(tmp_path / "notes.txt", "my notes " * 50)):
        before = file.read_bytes()
        with pytest.raises(AuditError, match=file.name):
            AuditLog(str(file)).latest("key")
        assert file.read_bytes() == before


def test_unsafe_characters_become_escapes():
    assert visible("中\n\x1b\x7f\x9b\u202e\udcff") == r"中\n\u001b\u007f\u009b\u202e\udcff"


def test_only_an_intent_that_can_act_waits_for_the_disk(supervisor, monkeypatch):
    by_thread = []
    monkeypatch.setattr(
        "fumehood.audit.syncing._sync", lambda _: by_thread.append(threading.current_thread())
    )
    hood = supervisor()
    hood.call("calc", {"expression": "1"})
    eventually(lambda: by_thread)
    if hood.enforcement.level == "kernel":
        assert threading.current_thread() not in by_thread
    hood.call("create_note", {"filename": "a.md", "content": ""})
    assert threading.current_thread() in by_thread


def test_nothing_runs_if_its_intent_cannot_reach_the_disk(hood, workspace, monkeypatch):
    def fail(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("fumehood.audit.syncing._sync", fail)
    assert hood.call("create_note", {"filename": "a.md", "content": ""}).status == "sandbox_error"
    assert not (workspace / "a.md").exists()


def test_a_group_of_records_has_one_sync_and_is_written_whole_or_not_at_all(log, monkeypatch):
    syncs = []
    monkeypatch.setattr("fumehood.audit.syncing._sync", syncs.append)
    entries = [Entry("intent", str(n), "s", "u", "t", "started", {}, f"key {n}") for n in range(4)]
    with closing(AuditLog(str(log), f"{log}.txt")) as writer:
        writer.append_all(entries[:3])
        assert len(syncs) == 1
        with pytest.raises(KeyTakenError):
            writer.append_all([entries[3], entries[0]])
    records = [*read_records(str(log))]
    assert [each.call_id for each in records] == ["0", "1", "2"]
    assert check_chain(records).problem is None
    assert len(log.with_name(f"{log.name}.txt").read_text().splitlines()) == 3
