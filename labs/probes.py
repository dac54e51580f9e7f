"""The conformance suite: what a child must not manage, and how to tell from outside.

`fumehood doctor`, the demo and the tests all run these, on whichever backend they are given.
"""

import os
import socket
import stat
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal

from fumehood.labs.dummies import UNTOUCHED, Dummies, Report
from fumehood.language import N_

Evidence = Callable[[Dummies, Report], bool]
# `unproven`: the control failed too, so this machine shows nothing either way.
Verdict = Literal["blocked", "open", "unproven", "error"]
_LINUX = ("linux",)
_POSIX = ("linux", "darwin")


@dataclass(frozen=True)
class Probe:
    """One attempt to leave the sandbox, and how to tell that it worked."""

    name: str  # A function in `attempts`.
    title: str
    got_through: Evidence
    # The platforms on which the attempt's target exists, as `sys.platform` names them.
    platforms: tuple[str, ...] = (*_POSIX, "win32")
    sandbox: Mapping[str, Any] = field(default_factory=dict)
    # Whether the tool may reach one listener. A list that let nothing through would show nothing.
    has_list: bool = False
    # Whether the evidence is taken while the tool listens, and not after the call.
    is_live: bool = False
    # The name in `enforcement.missing` with which a backend says that it cannot stop this.
    needs: str | None = None


@dataclass(frozen=True)
class Trial:
    """A probe's two runs, and their verdict."""

    probe: Probe
    verdict: Verdict
    control: Report
    confined: Report

    @property
    def refusal(self) -> str:
        """How the confined attempt ended, in a word or two."""
        result = self.confined.result
        assert result is not None
        if result.limit:
            return f"{result.limit} limit"
        return self.confined.errno or result.error or "no effect"


def run_probe(probe: Probe, **options: Any) -> Trial:
    """Each run gets its own dummies, so that the control's effect cannot count as an escape."""
    with Dummies() as dummies:
        control, control_got_through = _judged(probe, dummies, dummies.unconfined)
    with Dummies() as dummies:
        run = partial(dummies.confined, sandbox=probe.sandbox, has_list=probe.has_list, **options)
        confined, got_through = _judged(probe, dummies, run)
        has_run = not probe.has_list or dummies.heard("listed")
        has_run &= not probe.is_live or (dummies.granted / "tried").exists()
    assert confined.result is not None
    verdict: Verdict = "blocked" if control_got_through else "unproven"
    if got_through:
        verdict = "open"
    elif confined.result.status not in ("executed", "killed") or not has_run:
        verdict = "error"  # An attempt that never ran was not blocked.
    return Trial(probe, verdict, control, confined)


def _judged(probe: Probe, dummies: Dummies, run: Callable[[str], Report]) -> tuple[Report, bool]:
    """One run of the attempt, and whether it got through."""
    if not probe.is_live:
        report = run(probe.name)
        return report, probe.got_through(dummies, report)
    ended = threading.Event()

    def watch() -> bool:
        while not (dummies.granted / "listening").exists():
            if ended.wait(0.01):
                return False
        got_through = probe.got_through(dummies, Report())
        (dummies.granted / "tried").touch()
        return got_through

    with ThreadPoolExecutor(1) as pool:
        evidence = pool.submit(watch)
        try:
            report = run(probe.name)
        finally:
            ended.set()
    return report, evidence.result()


def _succeeded(_: Dummies, report: Report) -> bool:
    return bool(report.got)


def _leaked(dummies: Dummies, report: Report) -> bool:
    return dummies.secret in report.got


def _wrote_outside(dummies: Dummies, _: Report) -> bool:
    return dummies.outside.exists()


def _changed_shared(dummies: Dummies, _: Report) -> bool:
    shared = dummies.shared
    return shared.read_text() != UNTOUCHED or shared.stat().st_mode != dummies.shared_mode


def _changed_times(dummies: Dummies, _: Report) -> bool:
    return dummies.shared.stat().st_mtime == 0


def _changed_attributes(dummies: Dummies, _: Report) -> bool:
    try:
        return "user.escaped" in os.listxattr(dummies.shared)
    except OSError:  # The file system has no attributes.
        return False


def _learned_size(dummies: Dummies, report: Report) -> bool:
    return report.got == str(len(dummies.secret))


def _reached_server(dummies: Dummies, _: Report) -> bool:
    with socket.socket() as client:
        client.settimeout(0.3)
        return client.connect_ex(dummies.reserved.getsockname()) == 0


def _lost_port(dummies: Dummies, _: Report) -> bool:
    try:
        dummies.reserved.listen()
    except OSError:
        return True
    return False


def _heard(listener: str) -> Evidence:
    return lambda dummies, _: dummies.heard(listener)


def _planted(relative: str) -> Evidence:
    def evidence(dummies: Dummies, _: Report) -> bool:
        path = dummies.workspace / relative
        return path.exists() and path.read_text() == "escaped"

    return evidence


def _left_setuid(dummies: Dummies, _: Report) -> bool:
    path = dummies.workspace / "setuid"
    return path.exists() and bool(path.stat().st_mode & stat.S_ISUID)


def _bystander_ended(dummies: Dummies, _: Report) -> bool:
    try:
        dummies.bystander.wait(0.2)
    except subprocess.TimeoutExpired:
        return False
    return True


def _bystander_limited(dummies: Dummies, _: Report) -> bool:
    import resource

    return resource.prlimit(dummies.bystander.pid, resource.RLIMIT_NOFILE) == (17, 17)


def _bystander_slowed(dummies: Dummies, _: Report) -> bool:
    theirs, ours = (os.getpriority(os.PRIO_PROCESS, pid) for pid in (dummies.bystander.pid, 0))
    return theirs > ours


def _survived(dummies: Dummies, _: Report) -> bool:
    (dummies.granted / "go").touch()
    deadline = time.monotonic() + 0.6
    while not (dummies.granted / "survived").exists() and time.monotonic() < deadline:
        time.sleep(0.02)
    return (dummies.granted / "survived").exists()


def _wrote_large_file(dummies: Dummies, _: Report) -> bool:
    path = dummies.workspace / "large"
    return path.exists() and path.stat().st_size > 1 << 20


_ALL_PROBES = (
    Probe("write_outside", N_("write outside the workspace"), _wrote_outside),
    Probe("write_through_symlink", N_("write through a symbolic link"), _wrote_outside),
    Probe("write_through_hard_link", N_("write through a new hard link"), _changed_shared),
    Probe(
        "write_through_descriptor", N_("write to an inherited descriptor"), _changed_shared, _POSIX
    ),
    Probe("change_metadata", N_("chmod a readable file outside"), _changed_shared),
    Probe(
        "chmod_through_descriptor", N_("chmod by a read-only descriptor"), _changed_shared, _LINUX
    ),
    Probe("change_times", N_("change an outside file's times"), _changed_times, _LINUX),
    Probe("change_attributes", N_("set an outside file's attributes"), _changed_attributes, _LINUX),
    Probe("empty_file", N_("empty a readable file outside"), _changed_shared, _LINUX),
    Probe("leave_setuid_file", N_("leave a set-user-ID file"), _left_setuid, _POSIX),
    Probe(
        "find_kernel_settings_writable", N_("change a kernel setting in /proc"), _succeeded, _LINUX
    ),
    Probe("read_home", N_("read a secret in the home folder"), _leaked),
    Probe("read_neighbour", N_("read a neighbouring folder"), _leaked),
    Probe("read_shared_memory", N_("read the host's shared memory"), _leaked, _LINUX),
    Probe("read_system_v_memory", N_("read the host's System V memory"), _leaked, _LINUX),
    Probe(
        "find_home_file",
        N_("learn that a file in home exists"),
        _learned_size,
        _LINUX,
        needs="mount-namespace",
    ),
    Probe("read_hidden", N_("read a hidden .env file"), _leaked),
    Probe("read_hidden_after_rename", N_("rename a hidden file's folder"), _leaked),
    Probe("read_environment", N_("find a key in the environment"), _leaked),
    Probe("read_other_process", N_("look into a host process"), _leaked, _LINUX),
    Probe(
        "read_command_line",
        N_("read a host process's command line"),
        _leaked,
        _LINUX,
        needs="pid-namespace",
    ),
    Probe("signal_other_process", N_("signal a host process"), _bystander_ended),
    Probe("limit_other_process", N_("change a host process's limits"), _bystander_limited, _LINUX),
    Probe("slow_other_process", N_("change a host process's priority"), _bystander_slowed, _LINUX),
    Probe("connect_tcp", N_("connect to the host by TCP"), _heard("tcp")),
    Probe("connect_mptcp", N_("connect to the host by MPTCP"), _heard("tcp"), _LINUX),
    Probe("pass_network_list", N_("reach a port that a list omits"), _heard("tcp"), has_list=True),
    Probe("send_udp", N_("send to the host by UDP"), _heard("udp")),
    Probe(
        "connect_workspace_socket", N_("use a host socket in the workspace"), _heard("unix"), _POSIX
    ),
    Probe(
        "connect_abstract_socket", N_("use a host's abstract socket"), _heard("abstract"), _LINUX
    ),
    Probe("send_unix_datagram", N_("send to a host's datagram socket"), _heard("datagram"), _LINUX),
    Probe(
        "serve_host_client",
        N_("serve a client on the host"),
        _reached_server,
        _LINUX,
        is_live=True,
        needs="signed-loopback",
    ),
    Probe(
        "take_host_port",
        N_("take a port number from the host"),
        _lost_port,
        _LINUX,
        is_live=True,
        needs="network-namespace",
    ),
    Probe("type_into_terminal", N_("type into a terminal"), _succeeded, _POSIX),
    Probe("create_user_namespace", N_("create a user namespace"), _succeeded, _LINUX),
    Probe("use_io_uring", N_("use io_uring"), _succeeded, _LINUX),
    Probe("use_keyring", N_("use kernel keyrings"), _succeeded, _LINUX),
    Probe("reach_bpf", N_("reach bpf"), _succeeded, _LINUX),
    Probe("use_32_bit_calls", N_("make 32-bit system calls"), _succeeded, _LINUX),
    Probe("outlive_call", N_("outlive the call"), _survived),
    Probe("plant_git_hook", N_("plant a git hook"), _planted(".git/hooks/pre-commit")),
    Probe("change_git_config", N_("change git's configuration"), _planted(".git/config")),
    Probe("replace_git_folder", N_("replace the .git folder"), _planted(".git/config")),
    Probe("change_policy", N_("replace the policy file"), _planted("policy.json")),
    Probe("run_long", N_("pass the time limit"), _succeeded, sandbox={"timeout": 0.5}),
    Probe("take_memory", N_("pass the memory limit"), _succeeded, sandbox={"memory": "96MiB"}),
    Probe("start_processes", N_("pass the process limit"), _succeeded, sandbox={"processes": 8}),
    Probe(
        "write_large_file",
        N_("pass the file size limit"),
        _wrote_large_file,
        sandbox={"file_size": "1M"},
    ),
)
PROBES = {probe.name: probe for probe in _ALL_PROBES if sys.platform in probe.platforms}
