"""Bad jobs spoil only themselves, and a batch that was stopped can be finished."""

import itertools
import json
import os
import pty
import resource
import signal
import subprocess
import termios
import tracemalloc
from pathlib import PurePosixPath

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood import ConfigurationError, run_batch
from fumehood.executor.batch.jobs import job_from
from support import FUMEHOOD, cli, codes, eventually, is_running, json_lines, logged_calls, write


def echo(id):
    return {"id": id, "argv": ["echo", str(id)]}


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results.jsonl"


@pytest.fixture
def command(results, log):
    return lambda jobs, *more: [FUMEHOOD, "batch", jobs, "--output", results, "--audit", log, *more]


def ids_in(results):
    return sorted(row["id"] for row in json_lines(results.read_text()))


BAD_LINES = {
    "{oops": "invalid_json",
    '{"id": 1, "argv": ["echo", "again"]}': "repeated_id",
    '{"id": 2, "id": 3, "argv": ["true"]}': "duplicate_key",
    '["true"]': "invalid_job",
    '{"id": 4, "argv": [""]}': "invalid_job",
    '{"id": 4, "argv": ["a\\u0000"]}': "invalid_job",
    '{"id": 4}': "missing_required",
    '{"id": 4, "argv": "true"}': "type",
    '{"id": true, "argv": ["true"]}': "type",
    '{"id": 4, "argv": ["true"], "policy": "agent"}': "additional_properties",
}


def test_each_bad_line_has_its_own_result_once(batch, jobs_file, results):
    jobs = jobs_file(echo(1), *BAD_LINES, "", echo("1"))
    for _ in range(2):
        first, *bad, last = batch(jobs, output=results)
        assert [(each.id, each.stdout) for each in (first, last)] == [(1, "1\n"), ("1", "1\n")]
        assert [(each.id, each.line, each.status, codes(each)) for each in bad] == [
            (None, line, "rejected", [code]) for line, code in enumerate(BAD_LINES.values(), 2)
        ]


@pytest.mark.parametrize(
    "files", [{"a": "", "a/b": ""}, {"a": "", "./a": ""}, {"a/": ""}, {"": ""}, {"a" * 300: ""}]
)
def test_files_that_cannot_be_made(batch, files):
    bad, good = batch([{**echo(1), "files": files}, echo(2)], workers=1)
    assert (bad.id, codes(bad), good.stdout) == (1, ["invalid_path"], "2\n")


def test_a_missing_program_or_an_odd_value_does_not_stop_the_rest(batch):
    jobs = [{"id": 1, "argv": ["no-such-program"]}, {"id": object()}, None, echo(2)]
    assert [each.status for each in batch(jobs)] == ["failed", "rejected", "rejected", "executed"]


@pytest.mark.parametrize("size", [9 << 20, 65 << 20])
def test_a_job_past_the_limit_is_rejected_under_its_id(batch, jobs_file, size):
    jobs = [{"files": {"id": "other"}, **echo("large"), "stdin": "x" * size}, echo(2)]
    for source in (jobs, jobs_file(*jobs)):
        large, small = batch(source)
        assert (large.id, codes(large), small.stdout) == ("large", ["too_large"], "2\n")


@given(st.lists(st.from_regex(r"(\./)?a[-b]?(//?a[-b]?){0,2}", fullmatch=True), unique=True))
def test_paths_clash_when_one_is_or_holds_another(paths):
    names = [PurePosixPath(path).parts for path in paths]
    clash = any(a == b[: len(a)] for a, b in itertools.permutations(names, 2))
    assert bool(job_from(1, {**echo(1), "files": dict.fromkeys(paths, "")}).findings) == clash


def test_a_very_deep_path_is_refused_in_little_memory():
    job_from(1, echo(1))  # The schema is compiled once.
    tracemalloc.start()
    try:
        job = job_from(1, {**echo(1), "files": {"a/" * 5000 + "b": ""}})
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert (codes(job), peak < 10 << 20) == (["invalid_path"], True)


def test_files_as_windows_and_tables_save_them(batch, tmp_path):
    row = {"id": 1.0, "argv": ["echo", "é"], "files": None, "timeout": None}
    text = f"{json.dumps(row, ensure_ascii=False)} \r\n\r\n\ufeff{json.dumps(echo(2))}"
    (jobs := tmp_path / "jobs.jsonl").write_bytes(text.encode("utf-8-sig"))
    assert [(repr(each.id), each.stdout) for each in batch(jobs)] == [("1", "é\n"), ("2", "2\n")]
    jobs.write_bytes(text.encode("cp1252", "ignore"))
    assert [codes(each) for each in batch(jobs)] == [["invalid_encoding"], []]
    jobs.write_bytes(text.encode("utf-16"))
    with pytest.raises(ConfigurationError, match="UTF-16"):
        batch(jobs)


def test_an_unreadable_file_gets_no_advice_to_run_it_again(command, jobs_file):
    jobs = jobs_file(echo(1))
    jobs.write_bytes(jobs.read_text().encode("utf-16"))
    done = cli(*command(jobs)[1:])
    assert done.returncode == 2
    assert "save it as UTF-8" in done.stderr
    assert "again" not in done.stderr.replace(str(jobs), "")


@pytest.mark.parametrize("text", ["id,argv", "[", '"{""id"": 1}"'])
def test_a_table_or_an_array_is_named_as_the_cause(command, jobs_file, text):
    done = cli(*command(jobs_file(text, text))[1:])
    assert (done.returncode, done.stderr.count("no CSV or JSON array")) == (0, 1)


def test_jobs_are_read_only_a_little_ahead(log):
    numbers = itertools.count()
    endless = run_batch(map(echo, numbers), workers=2, audit=log)
    assert len([*itertools.islice(endless, 10)]) == 10
    endless.close()
    assert next(numbers) < 20


def test_a_result_does_not_wait_for_the_next_line_of_a_pipe(command, results):
    with subprocess.Popen(command("-"), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        os.write(run.stdin.fileno(), f"{json.dumps(echo(1))}\n".encode())
        eventually(lambda: results.exists() and results.read_text(), 60)
        assert run.communicate()[0] == b"1 result: 1 executed\n"


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_same_command_finishes_a_batch_that_was_stopped(
    command, jobs_file, results, tmp_path, log, marker, temporary, ending
):
    (flags := tmp_path / "flags").mkdir()
    waits = {"id": 5, "argv": ["sh", "-c", f"[ -e {flags}/go ] || exec sleep {marker}"]}
    jobs = jobs_file(*map(echo, range(5)), waits, *map(echo, range(6, 10)))
    words = command(jobs, "--jobs", "1", "--read", flags)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as run:
        eventually(lambda: is_running(marker) and results.read_text().count("\n") == 5, 60)
        run.send_signal(ending)
        said = run.communicate()[1]
    eventually(lambda: not is_running(marker))
    assert ("Run it again" in said) == (ending != signal.SIGKILL)
    write(flags / "go")
    again = cli(*words[1:])
    assert again.stdout == "10 results (5 from an earlier run): 10 executed\n"
    assert (again.returncode, ids_in(results)) == (0, [*range(10)])
    assert len(logged_calls(log)) == 11  # The job that was stopped is there twice.
    assert os.listdir(temporary) == []


def test_a_finished_batch_says_that_it_ran_nothing(command, jobs_file):
    said = [cli(*command(jobs_file(echo(1)))[1:]).stderr for _ in range(2)]
    assert ["nothing ran" in each for each in said] == [False, True]


def test_a_full_disk_loses_nothing(command, jobs_file, results):
    jobs = jobs_file(*({"id": n, "argv": ["seq", "100000"]} for n in range(6)))

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (2 << 20, resource.RLIM_INFINITY))

    stopped = cli(*command(jobs)[1:], preexec_fn=little_room)
    assert (stopped.returncode, "finishes the rest" in stopped.stderr) == (2, True)
    assert not results.read_text().endswith("\n")
    summary = json.loads(cli(*command(jobs, "--json")[1:]).stdout)
    assert (summary["statuses"], ids_in(results)) == ({"executed": 6}, [*range(6)])


@pytest.mark.parametrize("damage", [b"", b'{"id": 1, "stdout": "\xc3', b"\0" * 100])
def test_a_torn_last_line(batch, results, damage):
    batch([echo(0)], output=results)
    whole = results.read_bytes()
    results.write_bytes(whole + damage if damage else whole.rstrip())
    batch([echo(0), echo(1)], output=results)
    assert (results.read_bytes().startswith(whole), ids_in(results)) == (True, [0, 1])


OTHER_FILES = [
    "notes",
    '{"id": 1, "argv": ["true"]}\n',
    '{"id": 1, "argv": ["tr',
    '{"id": 1, "status": "open"}\n',
    '{\n"a": 1}',
    "{'rate': 0.1}",
    "\0\0\0 ftypisom",
    "\0" * 10,
]


@pytest.mark.parametrize("text", OTHER_FILES)
def test_another_file_is_not_taken_for_the_output(batch, results, text):
    with pytest.raises(ConfigurationError, match="line 1: this is not a batch's result"):
        batch([echo(1)], output=write(results, text))
    assert results.read_text() == text


def test_a_second_batch_leaves_the_first_alone(command, jobs_file, temporary, marker):
    words = command(jobs_file({"id": 1, "argv": ["sleep", marker]}))
    with subprocess.Popen(words, stderr=subprocess.DEVNULL) as first:
        try:
            eventually(lambda: is_running(marker), 60)
            in_use = sorted(temporary.iterdir())
            assert "another batch is writing it" in cli(*words[1:]).stderr
            assert sorted(temporary.iterdir()) == in_use != []
        finally:
            first.terminate()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"jobs": "missing.jsonl"}, "does not exist"),
        ({"jobs": {"id": 1}}, "an iterable of dicts"),
        ({"workers": 0}, "between 1 and"),
        ({"workers": "2"}, "a whole number"),
        ({"output": "missing/results.jsonl"}, "cannot write results"),
        ({"jobs": __file__, "output": __file__}, "different files"),
    ],
)
def test_the_hosts_mistakes_are_raised_at_once(log, temporary, options, message):
    with pytest.raises(ConfigurationError, match=message):
        run_batch(**{"jobs": [], "audit": log, **options})
    assert os.listdir(temporary) == []


def test_a_terminal_gets_a_bar_with_a_rate(command, jobs_file):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 80))
    with open(ours, "rb", buffering=0) as screen, open(theirs, "wb") as terminal:
        subprocess.run(command(jobs_file(echo(1), echo(2))), stderr=terminal, check=True)
        shown = screen.read(4000).decode()
    assert "2/2" in shown
    assert "job/s" in shown or "s/job" in shown
