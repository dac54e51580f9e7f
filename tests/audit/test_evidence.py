import csv
import hashlib
import io
import json
import logging
import re
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from fumehood.audit import report
from fumehood.audit.database import AuditError
from fumehood.audit.export import FORMATS
from fumehood.audit.log import AuditLog
from fumehood.audit.pruning import plan_pruning, prune
from fumehood.audit.reading import LogReader, read_records, verify_file
from fumehood.audit.records import Checkpoint, Record, chain_hash
from fumehood.audit.selection import Selection

FUTURE = "9999"
LOOSEN = "CREATE TABLE t AS SELECT * FROM records; DROP TABLE records; "
LOOSEN += "ALTER TABLE t RENAME TO records; "
FIELDS = "findings effects denials enforcement usage approval value stdout records time status"


def tamper(log, script):
    with closing(sqlite3.connect(log)) as database:
        database.executescript(script)


def add(log, *steps, tool="t", **detail):
    """Each step is "KIND CALL". Returns the head."""
    with closing(AuditLog(str(log))) as opened:
        for kind, call in map(str.split, steps):
            names = {"call_id": call, "session_id": "s", "user": "None", "tool": tool}
            last = opened.append(kind, **names, status="executed", detail=detail)
    return Checkpoint(last.seq, last.hash)


def rendered(log):
    with LogReader(str(log)) as snapshot:
        found = {name: "".join(to(snapshot.calls(Selection()))) for name, to in FORMATS.items()}
        return {**found, "html": report.report_page(snapshot, Selection())}


@pytest.fixture
def head(log):
    return add(log, "intent a", "outcome a", "rejection b", "rejection c")


@pytest.mark.parametrize(
    ("script", "first_bad"),
    [
        ("DELETE FROM records WHERE seq = 1", 2),
        ("DELETE FROM records WHERE seq = 2", 3),
        ("UPDATE records SET seq = -seq WHERE seq < 3; UPDATE records SET seq = 3 + seq "
         "WHERE seq < 0", 1),
        (LOOSEN + "INSERT INTO records SELECT * FROM records WHERE seq = 3", 3),
        (LOOSEN + "UPDATE records SET user = NULL WHERE seq = 2", 2),
        (LOOSEN + "UPDATE records SET seq = NULL WHERE seq = 2", 0),
        ("UPDATE records SET time = CAST(time AS BLOB) WHERE seq = 2", 2),
        ("UPDATE records SET tool = CAST(x'ff1b' AS TEXT) WHERE seq > 2", 3),
        *[
            (f"UPDATE records SET detail = '{detail}' WHERE seq = 2", 2)
            for detail in (
                *("{", "[]", '{"a": NaN}', '{"a": 1e999}', '{"a":' * 900 + "1" + "}" * 900),
                *(json.dumps(dict.fromkeys(FIELDS.split(), odd)) for odd in (5, [5, {}], {"a": 1})),
            )
        ],
        ("DROP INDEX records_by_session", None),
        ("CREATE TRIGGER t BEFORE INSERT ON records BEGIN SELECT RAISE(IGNORE); END", None),
    ],
    ids=lambda value: str(value)[-40:],
)  # fmt: skip
def test_tampering_is_named_and_the_log_still_reads(log, head, script, first_bad):
    tamper(log, script)
    state = verify_file(str(log))
    assert (bool(state.problem), state.first_bad) == (True, first_bad)
    output = rendered(log)
    assert len(json.loads(output["json"])) >= 3
    assert b"The chain is broken" in output["html"].encode()
    with pytest.raises(AuditError, match="nothing was pruned"):
        prune(str(log), FUTURE)


def test_checkpoint_survives_growth_and_finds_what_the_chain_cannot(log, head):
    add(log, "rejection d")
    assert verify_file(str(log), head).problem is None
    tamper(log, "DELETE FROM records WHERE seq > 3")
    assert verify_file(str(log)).problem is None
    assert "cut short" in verify_file(str(log), head).problem
    add(log, "rejection forged")
    assert "rewritten" in verify_file(str(log), head).problem


def test_pruning_keeps_the_rest_verifiable(log, head):
    older = Checkpoint(1, next(read_records(str(log))).hash)
    later = add(log, "intent running", "rejection d")
    assert prune(str(log), "2000").removed == 0
    assert prune(str(log), FUTURE) == (4, "running")
    assert [verify_file(str(log), kept).problem for kept in (head, later)] == [None, None]
    assert "cannot be checked" in verify_file(str(log), older).problem
    assert prune(str(log), FUTURE, interrupted=True) == (3, None)
    add(log, "rejection e")
    assert [record.kind for record in read_records(str(log))] == ["prune", "rejection"]
    assert verify_file(str(log)).problem is None
    tamper(log, "DELETE FROM records WHERE kind = 'prune'")
    assert verify_file(str(log)).first_bad == 9


def test_removal_beyond_a_recorded_pruning_is_found(log, head):
    add(log, "intent running", "rejection d")
    prune(str(log), FUTURE)
    tamper(log, "DELETE FROM records WHERE seq = 5")
    assert "record 5 is missing" in verify_file(str(log)).problem


def test_neither_pruning_nor_a_time_filter_splits_a_call(log):
    add(log, "rejection z", "intent a", "intent b", "outcome a", "outcome b", "rejection c")
    records = [each._replace(time=str(each.seq)) for each in read_records(str(log))]
    assert [last.seq for last in plan_pruning(records, "5").steps] == [1]
    assert [last.seq for last in plan_pruning(records, "7", step=1).steps] == [1, 5, 6]
    chosen = Selection(since="3", until="4").calls(records)
    assert [(call["call_id"], call["status"]) for call in chosen] == [("b", "executed")]


def test_records_are_forwarded_whole_and_a_failing_handler_is_harmless(log, caplog, monkeypatch):
    caplog.set_level(logging.INFO, "fumehood.audit")
    add(log, "intent a", "outcome a", text="one\ntwo")
    assert [Record(**json.loads(line)) for line in caplog.messages] == list(read_records(str(log)))
    monkeypatch.setattr(caplog.handler, "emit", lambda _: 1 / 0)
    assert add(log, "rejection b").seq == 3


def test_model_text_stays_text(log):
    hostile = '=1+1;=2"\n\x1b[2J\u202e</pre><script>'
    found = [dict.fromkeys(("layer", "code", "message", "path", "target"), hostile)]
    detail = dict.fromkeys(("findings", "effects", "denials"), found)
    add(log, "rejection a", tool=hostile, arguments={"a": hostile}, stdout=hostile, **detail)
    output = rendered(log)
    assert not re.search("[\x1b\u202e]", "".join(output.values()))
    assert [output[name].count("\n") for name in ("text", "jsonl", "csv")] == [1, 1, 2]
    (row,) = csv.DictReader(io.StringIO(output["csv"]))
    assert json.loads(row["arguments"]) == {"a": hostile}
    assert not any(cell.startswith("=") or ";=" in cell for cell in row.values())
    assert "<script" not in output["html"]
    assert "&lt;script&gt;" in output["html"]


def test_report_is_bounded_and_says_so(log, head, monkeypatch):
    add(log, "rejection d", arguments={"text": "x" * 1_000_000})
    monkeypatch.setattr(report, "MAX_CALLS", 2)
    page = rendered(log)["html"]
    assert (page.count("<details"), len(page) < 20_000) == (2, True)
    assert "latest 2 of 4 calls" in page


def test_format_1_stays_readable_and_follows_its_specification(tmp_path):
    log = str(shutil.copy(Path(__file__).with_name("format-1.db"), tmp_path))
    before = Path(log).read_bytes()
    records = list(read_records(log))
    assert len({record.kind for record in records}) == 6
    assert (verify_file(log).problem, len(json.loads(rendered(log)["json"]))) == (None, 9)
    assert Path(log).read_bytes() == before
    previous = json.loads(records[-1].detail)["through"].split(":")[1]
    fields = [str(field).encode() for field in (1, previous, *records[0][:10])]
    specified = hashlib.sha256(b"".join(b"%d:%s" % (len(each), each) for each in fields))
    assert specified.hexdigest() == records[0].hash == chain_hash(previous, records[0])
    add(log, "rejection new")
    assert verify_file(log).problem is None
