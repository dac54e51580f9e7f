import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
import wcwidth

from support import cli, json_lines


@pytest.fixture
def audit(log):
    log.parent.mkdir()
    shutil.copy(Path(__file__).parents[1] / "audit/format-1.db", log)
    return lambda *words, **options: cli("audit", *words, "--audit", log, **options)


def test_filters_and_totals(audit):
    filters = ["--tool", "run_terminal", "--user", "alice", "--since", "2020-01-01"]
    assert len(json_lines(audit("show", "--json", *filters).stdout)) == 3
    assert len(json_lines(audit("show", "--json", "--status", "interrupted").stdout)) == 1
    assert audit("show", "--session", "other").stdout == ""
    totals = json.loads(audit("show", "--totals", "--json").stdout)
    assert (totals["calls"], totals["by_layer"]) == (9, {"path": 1, "sandbox": 1})
    assert audit("show", "--since", "soon").returncode == 2


def test_verify_and_claims_before_and_after_tampering(audit, log):
    head, claim = audit("head").stdout, '{"tool": "create_note"}'
    assert audit("verify", "--head", head).returncode == 0
    assert audit("verify", "--head", "").returncode == 2
    assert audit("claims", "-", input=claim).returncode == 0
    with closing(sqlite3.connect(log)) as database, database:
        database.execute("UPDATE records SET status = 'executed' WHERE seq = 6")
    broken, doubted = audit("verify", "--json"), audit("claims", "-", input=claim)
    assert (broken.returncode, json.loads(broken.stdout)["first_bad"]) == (1, 6)
    assert (doubted.returncode, "chain is broken" in doubted.stdout) == (1, True)
    log.unlink()
    assert audit("verify").returncode == 1


def test_export_never_overwrites_the_log_and_prune_is_recorded(audit, log):
    assert audit("export", "--output", log).returncode == 2
    pruned = json.loads(audit("prune", "--older-than", "2999-01-01", "--json").stdout)
    assert pruned == {"removed": 10, "held_by": "9" * 16}
    audit("export", "--format", "jsonl", "--output", log.with_name("out"))
    tools = [call["tool"] for call in json_lines(log.with_name("out").read_text())]
    assert tools == ["prune", "prune", "run_terminal"]


def test_show_fits_the_terminal_and_numbers_the_records(supervisor, log):
    hood = supervisor(backend="directory")
    hood.call("create_note", {"filename": "a.md", "content": "长" * 200})
    hood.call("x" * 100, {})
    lines = cli("audit", "show", "--audit", log).stdout.splitlines()
    assert [line.split()[0] for line in lines] == ["1,2", "3"]
    assert all(wcwidth.width(line) <= 80 and "directory-only" in line for line in lines)
    assert "registry/unknown_tool" in cli("audit", "show", "--audit", log, "--wide").stdout


def test_show_marks_a_call_with_a_warning(workspace, log):
    start = ("exec", "--workspace", workspace, "--audit", log, "--file-size", "4KiB", "--json")
    cli(*start, "--", "true")
    filled = cli(*start, "--", "sh", "-c", "head -c 4096 /dev/zero > data")
    code = json.loads(filled.stdout)["warnings"][0]["code"]
    for options, mark in (((), "[warning]"), (("--wide",), f"[warning: {code}]")):
        rows = cli("audit", "show", "--audit", log, *options).stdout.splitlines()
        assert [mark in row for row in rows] == [False, True]
