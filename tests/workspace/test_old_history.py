"""Undo data of earlier releases. Each sample has the files that the release wrote for two calls."""

import json
from pathlib import Path

import pytest
from copies import FOLDER, state

from support import write

BEFORE = {
    "edited": ("file", 0o644, b"before\n"),
    "link": ("link", "edited"),
    "old": FOLDER,
    "old/deep": FOLDER,
    "old/deep/gone": ("file", 0o644, b"gone\n"),
    "script": ("file", 0o644, b"echo\n"),
    "swapped": ("file", 0o644, b"a file\n"),
}


@pytest.fixture(params=["b9fec41", "7a8ee0b"])
def calls(request, workspace, log):
    """Their ids, oldest first. The workspace is as they left it."""
    for name, text in (("edited", "again\n"), ("new", "new\n"), ("swapped/inner", "inner\n")):
        write(workspace / name, text, 0o644)
    write(workspace / "script", "echo\n", 0o755)
    (workspace / "link").symlink_to("script")
    sample = json.loads((Path(__file__).parent / f"data/undo-{request.param}.json").read_text())
    times = {}
    for name, text in sample.items():
        write(log.with_name("audit.db.undo") / name, text.replace("WORKSPACE", str(workspace)))
        if name.endswith(".json"):
            times[name.partition("/")[0]] = json.loads(text)["time"]
    return sorted(times, key=times.get)


def test_calls_are_undone_one_by_one(calls, hood, workspace):
    assert [hood.undo().value, hood.undo().value] == calls[::-1]
    assert state(workspace) == BEFORE


def test_calls_are_shown_and_restored_together(calls, hood, workspace):
    assert "-before\n+again\n" in hood.diff(calls[0])
    assert (hood.restore(calls[0]).status, state(workspace)) == ("executed", BEFORE)


def test_undo_that_a_crash_cut_short_is_recovered(calls, hood, workspace, log):
    store = log.with_name("audit.db.undo")
    (store / calls[1] / "applied.json").rename(store / calls[1] / "pending.json")
    (store / "unfinished").touch()
    assert [each.code for each in hood.undo().warnings] == ["recovered"]
    assert (hood.undo().value, state(workspace)) == (calls[0], BEFORE)
