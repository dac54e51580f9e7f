"""After a run, the output describes the jobs as they now are."""

import json
import os
import shutil
from pathlib import Path

import pytest

from fumehood.executor.batch.results import ResultFile, results_in
from support import cli, json_lines

DATA = Path(__file__).with_name("data")
JOB = {"id": "a", "argv": ["sh", "a.sh"], "files": {"a.sh": "echo 1", "b": ""}, "timeout": 30}
BROKEN = '{"id": "b", "argv": ["true"]'


def true(id, **more):
    return {"id": id, "argv": ["true"], **more}


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def run(batch, jobs_file, results):
    return lambda *jobs: batch(jobs_file(*jobs), output=results, workers=1)


@pytest.mark.parametrize(
    "edit",
    [
        {"argv": ["sh", "./a.sh"]},
        {"files": {"a.sh": "echo 2", "b": ""}},
        {"files": {"a.sh": "echo 1", "c": ""}},
        {"files": {"../a.sh": ""}},
        {"stdin": "x"},
        {"timeout": 20},
        {"collect": ["b"]},
    ],
)
def test_an_edited_job_gets_a_new_row_in_place_of_the_old(run, edit):
    before, after = run(JOB, true("b")), run(JOB | edit, true("b"))
    assert [each.id for each in after] == ["a", "b"]
    assert [x.call_id == y.call_id for x, y in zip(before, after, strict=True)] == [False, True]


def test_the_same_job_in_another_spelling_or_place_does_not_run_again(run):
    (before,) = run(JOB)
    same = {"stdin": None, **JOB, "files": {"./b": "", "a.sh": "echo 1"}, "timeout": 30.0}
    assert {each.id: each.call_id for each in run(true("b"), same)}["a"] == before.call_id


def test_a_job_that_left_the_input_keeps_its_row(run):
    run(true("a"))
    assert sorted(each.id for each in run(true("b"))) == ["a", "b"]


def test_rejected_rows_describe_the_present_input(run, results):
    def rejected(*jobs):
        return [(each.id, each.line) for each in run(*jobs) if each.status == "rejected"]

    escapes = true("c", collect=["../c"])
    assert rejected(true("a"), BROKEN, escapes) == [(None, 2), ("c", 3)]
    unchanged = results.read_bytes()
    run(true("a"), BROKEN, escapes)
    assert results.read_bytes() == unchanged
    assert rejected(true("a"), true("a"), BROKEN, escapes) == [(None, 2), (None, 3), ("c", 4)]
    assert rejected(true("a"), escapes) == [("c", 2)]
    assert [(each.id, each.status) for each in run(true("a"), true("b"), true("c"))] == [
        (id, "executed") for id in "abc"
    ]


def test_a_stop_before_the_old_row_was_removed(run, results):
    run(JOB)
    old = results.read_bytes()
    run(edited := JOB | {"stdin": "x"})
    new = results.read_bytes()
    results.write_bytes(old + new)
    run(edited)
    assert results.read_bytes() == new


def test_the_output_keeps_its_link_and_its_mode(run, results, tmp_path):
    (folder := tmp_path / "elsewhere").mkdir()
    results.symlink_to(target := folder / "rows")
    run(JOB)
    target.chmod(0o640)
    run(JOB | {"stdin": "x"})
    assert (results.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o640)
    assert (os.listdir(folder), len(json_lines(target.read_text()))) == (["rows"], 1)


def test_the_summary_counts_each_job_once(jobs_file, results):
    def summary(*jobs, flags=()):
        return cli("batch", jobs_file(*jobs), "--output", results, *flags).stdout

    summary(JOB, true("b"), BROKEN)
    assert summary(JOB | {"stdin": "x"}, true("b")) == (
        "2 results (1 from an earlier run, 1 edited since the last run): 2 executed\n"
    )
    counts = json.loads(summary(JOB, true("b"), flags=["--json"]))
    assert counts == {"statuses": {"executed": 2}, "earlier": 1, "edited": 1}


@pytest.mark.parametrize("id", [-12, 'a "b" \\ é', None])
def test_a_first_row_may_be_torn_anywhere(run, results, id):
    run(true(id))
    row = results.read_bytes()
    for length in [*range(1, 60), len(row) - 2]:
        results.write_bytes(row[:length] + bytes(length % 2))
        with ResultFile(str(results)) as output:
            assert [*output.earlier_rows()] == []
        assert results.read_bytes() == b""


def test_results_of_an_earlier_version_load_and_resume(run, results):
    """`results-7a8ee0b.jsonl` is what that commit wrote for `jobs.jsonl`."""
    shutil.copy(DATA / "results-7a8ee0b.jsonl", results)
    old = [*results_in(results)]
    assert [each.status for each in old] == ["executed", "failed", "killed", *["rejected"] * 2]
    assert (old[0].collected, old[1].stdout) == ({"out.txt": "a\nb\n"}, "héllo\n")
    *lines, _ = (DATA / "jobs.jsonl").read_text("utf-8").splitlines()
    now = run(*lines, true("broken"))
    assert now[:3] == old[:3]
    assert [(each.id, each.status) for each in now[3:]] == [
        ("escapes", "rejected"),
        ("broken", "executed"),
    ]
