import argparse
import ctypes
import dataclasses
import json
import sys
import types

import pytest

from fumehood.cli import doctor as command
from fumehood.labs import compare, doctor
from fumehood.labs.dummies import Report
from fumehood.labs.probes import PROBES, Trial
from fumehood.profiles.job import Enforcement


@pytest.fixture
def examine(monkeypatch, capsys):
    """Runs the command on a few probes: (exit status, stdout)."""

    def run(backend, *probes, as_json=False):
        monkeypatch.setattr(doctor, "PROBES", {probe.name: probe for probe in probes})
        status = command.show(argparse.Namespace(backend=backend, json=as_json))
        return status, capsys.readouterr().out

    return run


def test_directory_only_says_what_it_means(examine):
    status, text = examine("directory", PROBES["write_outside"], PROBES["read_environment"])
    assert status == 0
    assert max(map(len, text.splitlines())) <= 80
    for words in (
        "directory (directory-only)",
        "network and files outside the workspace are not blocked",
        "WSL2",
        "open write outside the workspace expected",
        "blocked find a key in the environment",
    ):
        assert words in " ".join(text.split())
    assert "cgroup" not in text


def test_directory_only_still_fails_on_what_it_promises(examine):
    leaking = dataclasses.replace(PROBES["read_environment"], sandbox={"env": ["STAGE_SETTING"]})
    status, text = examine("directory", leaking)
    assert (status, "GOT THROUGH" in text) == (1, True)


@pytest.mark.parametrize(
    ("probe", "level", "layer", "excused"),
    [
        ("write_outside", "kernel", "best-effort-tree-kill", False),
        ("outlive_call", "kernel", "best-effort-tree-kill", True),
        ("outlive_call", "kernel", "bubblewrap", False),
        ("outlive_call", "directory-only", "job-object", False),
        ("write_large_file", "directory-only", "job-object", True),
        ("write_large_file", "directory-only", "rlimits", False),
    ],
)
def test_an_open_probe_is_excused_only_where_nothing_was_promised(probe, level, layer, excused):
    trial = Trial(PROBES[probe], "open", Report(), Report())
    assert doctor.is_expected(trial, Enforcement("any", level, [layer])) is excused


def test_compare_reads_what_doctor_writes(examine, tmp_path):
    status, text = examine("directory", PROBES["write_outside"], as_json=True)
    report = json.loads(text)
    assert (status, report["ok"], report["enforcement"]["level"]) == (0, True, "directory-only")
    assert [(each["verdict"], each["expected"]) for each in report["probes"]] == [("open", True)]

    (tmp_path / "report.json").write_text(text, encoding="utf-8")
    table = compare.merge([str(tmp_path / "report.json")]).platforms
    cells = zip(table.columns, table.rows[0].cells, strict=True)
    measured = [(column.backend, cell.verdict) for column, cell in cells if cell.detail]
    assert measured == [("directory", "open")]


def test_an_unknown_missing_layer_is_named(examine, monkeypatch):
    enforcement = Enforcement("seatbelt", "kernel", ["seatbelt"], ["something-new"])
    start = types.SimpleNamespace(status="executed", error=None, enforcement=enforcement)
    monkeypatch.setattr(doctor, "start_sandbox", lambda _: start)
    status, text = examine("seatbelt")
    assert (status, "Missing  something-new" in text) == (0, True)


@pytest.mark.parametrize(("exports", "is_wine"), [({"wine_get_version": 1}, True), ({}, False)])
def test_wine_is_told_from_windows(monkeypatch, exports, is_wine):
    library = types.SimpleNamespace(**exports)
    monkeypatch.setattr(ctypes, "WinDLL", lambda _: library, raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        assert doctor.under_wine() is is_wine
