"""Machines where the sandbox cannot start, or starts with less."""

import os
import shutil
import subprocess
import sys

import pytest

from fumehood.labs.probes import PROBES, run_probe
from fumehood.profiles.linux import cgroup
from fumehood.profiles.linux.bubblewrap.diagnosis import Machine, diagnose
from fumehood.profiles.linux.delegation import ready_parents
from fumehood.profiles.linux.inside import rulesets
from fumehood.profiles.linux.scope import would_escape
from fumehood.profiles.profile import Limits
from support import listing, output, sh, write

BWRAP = shutil.which("bwrap")


@pytest.fixture
def stub(tmp_path, monkeypatch):
    def install(script):
        write(tmp_path / "stub/bwrap", f"#!/bin/sh\n{script}\n", 0o755)
        monkeypatch.setenv("PATH", f"{tmp_path}/stub:{os.environ['PATH']}")

    return install


def test_python_without_memfd_create(workspace, log):
    """In a new process, where no filter has been compiled yet."""
    code = (
        "import os; vars(os).pop('memfd_create', None)\n"
        "from fumehood.cli.main import main; raise SystemExit(main())"
    )
    words = ["exec", "--workspace", workspace, "--audit", log, "--", "touch", "marker"]
    subprocess.run([sys.executable, "-P", "-c", code, *words], stdin=subprocess.DEVNULL, check=True)
    assert listing(workspace) == ["marker"]


def test_without_bwrap_nothing_runs(supervisor, workspace, monkeypatch):
    monkeypatch.setenv("PATH", "/nowhere")
    result = supervisor(backend="bubblewrap").exec(["/bin/sh", "-c", ": > marker"])
    assert (result.status, result.enforcement.layers, listing(workspace)) == (
        "sandbox_error",
        [],
        [],
    )
    assert "install bubblewrap" in result.error


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        ("loopback: Failed RTM_NEWADDR: Operation not permitted", "bwrap-userns-restrict"),
        ("setting up uid map: Permission denied", "AppArmor"),
        ("Cannot mount proc on /newroot/proc: Operation not permitted", "systempaths=unconfined"),
        ("No permissions to create new namespace", "namespaces"),
        ("Unknown option --perms", "0.6 or later"),
    ],
)
@pytest.mark.bubblewrap("it stands in for an older bwrap")
def test_failure_names_its_cause_and_fix(supervisor, workspace, stub, message, advice):
    stub(f'[ "$1" = --help ] && exec {BWRAP} --help\necho "bwrap: {message}" >&2; exit 1')
    result = sh(supervisor(backend="bubblewrap"), "touch marker")
    assert (result.status, result.denials, listing(workspace)) == ("sandbox_error", [], [])
    assert advice in result.error


@pytest.mark.bubblewrap("it stands in for an older bwrap")
def test_bwrap_that_claims_success_without_running_is_an_error(supervisor, stub):
    stub(f'[ "$1" = --help ] && exec {BWRAP} --help; exit 0')
    assert (
        "ended with status 0 and no message" in sh(supervisor(backend="bubblewrap"), "true").error
    )


def test_bwrap_without_the_needed_options_gives_the_minimum_version(supervisor, stub):
    stub("echo usage: --unshare-all --ro-bind --as-pid-1 --cap-drop")
    assert "0.6 or later" in sh(supervisor(backend="bubblewrap"), "true").error


@pytest.mark.bubblewrap("it stands in for an older bwrap")
def test_bwrap_without_the_newer_options_still_confines(supervisor, stub):
    stub(
        f'[ "$1" = --help ] || exec {BWRAP} "$@"\n'
        f"{BWRAP} --help | /bin/grep -vE -e '--(size|disable-userns)'"
    )
    assert run_probe(PROBES["create_user_namespace"]).confined.errno == "EPERM"
    line = "head -c 3000000 /dev/zero > /tmp/a; sleep 5"
    assert sh(supervisor(sandbox={"scratch": "1MiB"}), line).limit == "disk"


def test_wsl1_and_containers_are_recognised():
    said = "bwrap: Creating new namespace failed"
    assert "WSL2" in diagnose(said, Machine("4.4.0-19041-Microsoft", False))
    assert "WSL2" not in diagnose(said, Machine("5.15.0-microsoft-standard-WSL2", False))
    assert "seccomp=unconfined" in diagnose(said, Machine("6.1.0", True))
    assert "apparmor_parser" in diagnose(said, Machine("6.8.0", False, has_apparmor_rule=True))


@pytest.mark.parametrize("abi", [0, 1, 2, 6])
@pytest.mark.bubblewrap("it tests Landlock as a layer inside bubblewrap")
def test_older_landlock_is_reported_and_sockets_are_covered_instead(supervisor, monkeypatch, abi):
    abi = min(abi, rulesets.kernel_abi())
    monkeypatch.setattr(rulesets, "kernel_abi", lambda: abi)
    result = sh(supervisor(), "mkdir a b; touch a/f; ln a/f b/f")
    output(result)
    assert ("landlock" in result.enforcement.layers) == (abi >= 2)
    assert ("landlock" in result.enforcement.missing) == (abi < 2)
    assert "landlock-unix-sockets" in result.enforcement.missing
    for name in ("connect_workspace_socket", "write_outside"):
        assert run_probe(PROBES[name]).verdict == "blocked"


def test_platform_without_a_backend_checks_but_never_runs(supervisor, workspace, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("sys.platform", "freebsd14")
        hood = supervisor(backend="auto")
    note = {"filename": "a.md", "content": ""}
    assert hood.check("create_note", note).status == "allowed"
    assert (hood.call("create_note", note).status, listing(workspace)) == ("sandbox_error", [])


def test_cgroup_version_2_is_used_only_where_it_is_delegated(tmp_path):
    """Against a folder laid out like the kernel's, not a live hierarchy."""
    control = write(tmp_path / "app/cgroup.subtree_control", "cpu\n")
    own = cgroup.memberships("odd line\n1:name=systemd:/a:b\n0::/app\n")
    assert ready_parents(own, tmp_path) is None
    control.write_text("cpu memory pids\n")
    assert ready_parents(own, tmp_path)[:2] == (tmp_path / "app", tmp_path / "app")


def test_a_scope_is_not_used_to_escape_a_limit(tmp_path):
    own, scope = tmp_path / "user/job/step", tmp_path / "user/manager/scope"
    write(tmp_path / "user/memory.max", "1000\n")
    write(own / "cpu.max", "max 100000\n")
    assert not would_escape(own, scope)
    write(own.parent / "memory.max", "1000\n")
    assert would_escape(own, scope)


def test_cgroup_that_cannot_be_made_leaves_nothing(tmp_path):
    with pytest.raises(FileNotFoundError):
        cgroup.Cgroup(cgroup.Parents(tmp_path, tmp_path), Limits())
    assert listing(tmp_path) == []


@pytest.mark.parametrize("has_close_range", [True, False])
def test_descriptors_are_closed_without_a_call_for_every_number(has_close_range):
    """As conda's Python would make: a million calls take over half a second."""
    script = f"""
import errno, os, pyseccomp
from fumehood.profiles.linux.inside import kernel, rulesets
kept, first, last = (os.dup2(1, number) for number in (20, 21, 200))
rules = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
rules.add_rule(pyseccomp.KILL_PROCESS, "close", pyseccomp.Arg(0, pyseccomp.GT, last))
if not {has_close_range}:
    rules.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "close_range")
rules.load()
kernel.close_from(first)
print([os.path.exists(f"/proc/self/fd/{{each}}") for each in (kept, first, last)])
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("[True, False, False]\n", "")
