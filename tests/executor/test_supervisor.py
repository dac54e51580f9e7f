import asyncio
import json
import os
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from fumehood.audit.chain import check_chain
from fumehood.audit.reading import read_records
from fumehood.executor import ConfigurationError
from support import CASES, SECRET, eventually, listing, logged_calls, sh, write

NOTE = {"filename": "a.md", "content": "text"}


def test_log_holds_every_proposal_whatever_its_fate(supervisor, log):
    hood = supervisor(session="s1", user="ada")
    long = {"filename": "../a.md", "content": "字" * 50_000}
    results = [hood.call("create_note", NOTE), hood.call("create_note", long), sh(hood, "exit 3")]
    results += hood.submit('{"tool": "calc", ')
    calls = logged_calls(log)
    assert [call["call_id"] for call in calls] == [result.call_id for result in results]
    assert [call["status"] for call in calls] == ["executed", "rejected", "failed", "rejected"]
    assert {(call["session_id"], call["user"]) for call in calls} == {("s1", "ada")}
    assert [call["arguments"] for call in calls[:2]] == [NOTE, long]
    assert calls[0]["enforcement"] == results[0].to_dict()["enforcement"]
    assert calls[1]["findings"] == results[1].to_dict()["findings"]
    assert calls[3]["raw"] == '{"tool": "calc", '


def test_intent_is_on_disk_while_the_child_runs(hood, workspace, log):
    wait = "touch started; for i in $(seq 400); do [ -e go ] && exit; sleep 0.05; done"
    with ThreadPoolExecutor() as pool:
        running = pool.submit(sh, hood, wait)
        eventually((workspace / "started").exists)
        kinds = [record.kind for record in read_records(str(log))]
        (workspace / "go").touch()
    assert (kinds, running.result().status) == (["intent"], "executed")


def test_no_log_no_run(hood, workspace, log):
    hood.call("calc", {"expression": "1"})
    with closing(sqlite3.connect(log)) as database:
        database.execute(
            "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'no room'); END"
        )
    result = hood.call("create_note", NOTE)
    assert (result.status, listing(workspace)) == ("sandbox_error", [])
    assert "no room" in result.error
    assert [warning.code for warning in hood.call("nope").warnings] == ["not_logged"]


def test_log_where_tools_can_write_is_refused(supervisor, workspace, tmp_path):
    (tmp_path / "out").mkdir()
    (workspace / "link").symlink_to(tmp_path)
    for audit in (workspace / "log.db", workspace / "link/log.db", tmp_path / "out/log.db"):
        with pytest.raises(ConfigurationError, match="audit log"):
            supervisor(sandbox={"write": [tmp_path / "out"]}, audit=audit)


def test_text_copy_lies_beside_the_database(supervisor, log):
    hood = supervisor(CASES / "tool_schemas.json")
    hood.call("x\n2030-01-01 forged \x1b[2J", {"a": "b\nc"})
    (line,) = (log.parent / "audit.log").read_text().splitlines()
    assert "registry/unknown_tool" in line
    assert "\x1b" not in line


def test_unusable_workspaces(supervisor, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(write(tmp_path / "users/me/file").parent))
    for folder, message in (
        (tmp_path / "absent", "does not exist"),
        (tmp_path / "users/me/file", "not a folder"),
        (tmp_path / "users/me", "home folder"),
        (tmp_path / "users", "home folder"),
        ("/", "home folder"),
    ):
        with pytest.raises(ConfigurationError, match=message):
            supervisor(folder=folder)


def test_bland_secret_reaches_neither_child_nor_saved_state(supervisor, log, monkeypatch):
    monkeypatch.setenv("COLOUR", SECRET)
    result = sh(
        supervisor(),
        f"env; for p in $$ $PPID {os.getpid()}; do cat /proc/$p/environ /proc/$p/cmdline; done",
    )
    assert "PATH=" in result.stdout
    assert SECRET not in result.to_json()
    assert not any(SECRET.encode() in file.read_bytes() for file in log.parent.iterdir())


def test_result_is_plain_json(hood):
    result = sh(hood, r"printf '\377\033[2J\342\200\256'")
    assert json.loads(result.to_json()) == result.to_dict()
    assert result.to_json().isprintable()


def test_threads_share_a_supervisor(hood, log):
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda n: hood.call("calc", {"expression": str(n)}), range(12)))
    assert [result.value for result in results] == list(range(12))
    assert check_chain(read_records(str(log))).first_bad is None


def test_async_forms(hood):
    async def main():
        return await asyncio.gather(
            hood.acall("calc", {"expression": "1+1"}),
            hood.asubmit({"tool": "calc", "arguments": {"expression": "3"}}),
            hood.aexec(["echo", "four"]),
        )

    called, (submitted,), executed = asyncio.run(main())
    assert (called.value, submitted.value, executed.stdout) == (2, 3, "four\n")


@pytest.mark.parametrize("insistent", [False, True])
def test_cancelling_kills_the_child_and_logs_it(hood, workspace, log, insistent):
    async def main():
        task = asyncio.create_task(hood.aexec(["sh", "-c", "touch started; sleep 20; touch late"]))
        await asyncio.to_thread(eventually, (workspace / "started").exists)
        while task.cancel() and insistent:
            await asyncio.sleep(0)
        with pytest.raises(asyncio.CancelledError):
            await task
        return [call["status"] for call in logged_calls(log)]

    assert (asyncio.run(main()), listing(workspace)) == (["killed"], ["started"])


@pytest.mark.parametrize("argv", ["ls -l", [], [""], ["a\0b"]])
def test_hosts_own_mistakes_raise(hood, argv):
    with pytest.raises(ConfigurationError):
        hood.exec(argv)


def test_closed_supervisor_runs_nothing(hood, workspace):
    hood.close()
    with pytest.raises(ConfigurationError, match="closed"):
        hood.call("create_note", NOTE)
    assert listing(workspace) == []
