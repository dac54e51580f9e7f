"""When `auto` takes Landlock, what it then says, and what it refuses."""

import subprocess
import sys
from pathlib import Path

import pytest

from fumehood.executor import ConfigurationError
from fumehood.profiles.linux.inside import rulesets
from support import FUMEHOOD, agent, cli, git, output, sh, write

WITHOUT_NAMESPACES = Path(__file__).parents[2] / "scripts/without_namespaces.py"


@pytest.fixture(autouse=True)
def abi():
    """The kernel's own is enough here."""
    if rulesets.kernel_abi() < rulesets.USABLE_ABI:
        pytest.skip("this kernel has no Landlock")


def in_a_container(workspace, *words):
    command = [sys.executable, "-P", WITHOUT_NAMESPACES, FUMEHOOD, "exec", "--workspace", workspace]
    options = {"capture_output": True, "text": True, "stdin": subprocess.DEVNULL}
    return subprocess.run([*command, *words, "--", "touch", "in", "../out"], **options)


def test_auto_takes_it_where_namespaces_are_refused_and_says_so(workspace):
    ran = in_a_container(workspace)
    assert [(workspace / name).exists() for name in ("in", "../out")] == [True, False]
    assert "tools run under Landlock" in ran.stderr
    assert "pass --backend landlock" in ran.stderr
    assert "Landlock" not in in_a_container(workspace, "--backend", "landlock").stderr


def test_bubblewrap_by_name_never_becomes_landlock(workspace):
    assert in_a_container(workspace, "--backend", "bubblewrap").returncode == 125
    assert not (workspace / "in").exists()


def test_auto_prefers_bubblewrap_wherever_that_works(supervisor):
    works = sh(supervisor(backend="bubblewrap"), "true").status == "executed"
    assert supervisor(backend="auto").enforcement.backend == ("bubblewrap" if works else "landlock")


@pytest.mark.parametrize("backend", ["auto", "landlock"])
def test_without_either_nothing_runs(supervisor, workspace, tmp_path, monkeypatch, backend):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(rulesets, "kernel_abi", lambda: 1)
    result = supervisor(backend=backend).exec(["/bin/sh", "-c", ": > ran"])
    assert (result.status, (workspace / "ran").exists()) == ("sandbox_error", False)


def test_the_result_names_what_is_missing(hood):
    enforcement = sh(hood, "true").enforcement
    assert (enforcement.backend, enforcement.level) == ("landlock", "kernel")
    assert {"mount-namespace", "pid-namespace", "network-namespace"} <= {*enforcement.missing}


def test_a_guard_that_it_cannot_keep_refuses_the_call(supervisor, workspace, tmp_path):
    for folder, sandbox, setting in (
        (workspace, {"live": ["."]}, "sandbox.live"),
        (tmp_path / "other", {"write": [tmp_path / "other"]}, "sandbox.write"),
    ):
        folder.mkdir(exist_ok=True)
        hood = supervisor(sandbox=sandbox)
        output(sh(hood, f"touch {folder}/first"))
        git(folder, "init", "-q")
        result = sh(hood, f"touch {folder}/second")
        assert (result.status, setting in result.error) == ("sandbox_error", True)
        assert not (folder / "second").exists()


def test_a_live_part_is_refused_by_name(supervisor, workspace):
    write(workspace / "data/a")
    with pytest.raises(ConfigurationError, match=r"sandbox\.live.*sandbox\.write"):
        supervisor(agent(sandbox={"live": ["data"]}))


def test_profile_shows_the_copy_where_a_command_would_get_it(workspace):
    def writable():
        shown = cli("profile", "--workspace", workspace, "--backend", "landlock").stdout
        return next(row for row in shown.splitlines() if row.startswith("  write"))

    assert writable().endswith(str(workspace))
    git(workspace, "init", "-q")
    assert writable().endswith("/COPY")
