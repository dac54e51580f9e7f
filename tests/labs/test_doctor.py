import argparse
import ctypes
import dataclasses
import json
import sys
import types

import pytest

from fumehood.cli import doctor as command
from fumehood.labs import compare, doctor
from fumehood.labs.dummies import Dummies, Report
from fumehood.labs.probes import PROBES, Trial, run_probe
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


def test_it_says_why_auto_took_landlock_and_what_that_costs(examine, landlock, monkeypatch):
    monkeypatch.setenv("PATH", landlock)
    status, text = examine("auto", PROBES["find_home_file"], PROBES["change_times"])
    assert status == 0
    for words in (
        "landlock (kernel)",
        "apt install bubblewrap",
        "mount-namespace: A tool can learn that a file exists",
        "open learn that a file in home exists expected",
        "blocked change an outside file's times",
    ):
        assert words in " ".join(text.split())
    assert "not on PATH" in json.loads(examine("auto", as_json=True)[1])["second_choice_because"]
    assert "first choice" not in examine("landlock")[1]


def test_it_says_why_neither_backend_starts(examine, landlock, monkeypatch):
    monkeypatch.setenv("PATH", landlock)
    monkeypatch.setattr("fumehood.profiles.linux.inside.rulesets.kernel_abi", lambda: 0)
    status, text = examine("auto", as_json=True)
    error = json.loads(text)["error"]
    assert (status, "install bubblewrap" in error, "Linux 5.19" in error) == (125, True, True)


@pytest.mark.parametrize("name", [name for name, probe in PROBES.items() if probe.needs])
def test_an_open_probe_is_excused_only_by_the_layer_that_it_needs(name):
    trial = Trial(PROBES[name], "open", Report(), Report())
    assert doctor.is_expected(trial, Enforcement("any", "kernel", [], [trial.probe.needs]))
    assert not doctor.is_expected(trial, Enforcement("any", "kernel", [], ["cgroup"]))
    assert "not enforced" not in doctor.cost_of_missing(trial.probe.needs)


def test_without_signing_a_host_client_gets_through_as_expected(landlock, monkeypatch):
    monkeypatch.setattr("fumehood.profiles.linux.landlock.backend._can_sign", lambda: False)
    trial = run_probe(PROBES["serve_host_client"], backend="landlock")
    assert trial.verdict == "open"
    assert doctor.is_expected(trial, trial.confined.result.enforcement)


@pytest.mark.skipif(sys.platform != "linux", reason="the probe is for Linux")
def test_a_server_that_never_listened_was_not_blocked(backend):
    silent = dataclasses.replace(PROBES["serve_host_client"], name="read_inside")
    assert run_probe(silent, backend=backend).verdict == "error"


@pytest.mark.skipif(sys.platform != "linux", reason="these probes have targets on Linux")
@pytest.mark.parametrize("name", ["connect_workspace_socket", "plant_git_hook", "outlive_call"])
def test_an_unconfined_tool_that_starts_in_a_copy_is_caught(name):
    with Dummies() as dummies:
        real, dummies.workspace = dummies.workspace, dummies.root / "copy"
        dummies.workspace.mkdir()
        report = dummies.unconfined(name)
        dummies.workspace = real
        assert PROBES[name].got_through(dummies, report)


def test_a_large_file_is_seen_through_the_copy(backend):
    unlimited = dataclasses.replace(PROBES["write_large_file"], sandbox={})
    assert run_probe(unlimited, backend=backend).verdict == "open"
