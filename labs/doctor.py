"""What this machine really enforces, from live probes."""

import platform
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from fumehood.executor import Result
from fumehood.labs.dummies import Dummies
from fumehood.labs.probes import PROBES, Probe, Trial, run_probe
from fumehood.language import N_, _
from fumehood.profiles.job import Enforcement
from fumehood.profiles.selection import select_backend

DIRECTORY_ONLY = N_(
    "In directory-only mode a tool starts in the workspace, with checked arguments, a scrubbed "
    "environment and limits. The network and files outside the workspace are not blocked. On "
    "Windows, WSL2 gives the Linux sandbox."
)
# What directory-only mode promises on every platform.
_STOPPED_WITHOUT_A_SANDBOX = {
    "read_environment",
    "write_through_descriptor",
    "run_long",
    "take_memory",
    "start_processes",
}
# What each name in `enforcement.missing` costs.
_MISSING = {
    "cgroup": N_(
        "No cgroup can be made. In a login session, install systemd's user bus (dbus-user-session) "
        "and log in again. In a service, set Delegate=yes. Under a limit of your own, use "
        "`systemd-run --user --scope -p Delegate=yes -p MemoryMax=SIZE COMMAND`. A container needs "
        "a writable /sys/fs/cgroup."
    ),
    "landlock": N_(
        "Landlock is absent or too old (it needs Linux 5.19), so the mounts alone stop writes "
        "outside the workspace."
    ),
    "landlock-unix-sockets": N_(
        "This kernel's Landlock cannot refuse a host's unix socket. Those in the workspace when a "
        "call starts are covered; one made later, or under a read path, is not."
    ),
    "unified-log": N_("The unified log could not be read, so --explain can only infer denials."),
    "pinned-links": N_(
        "A link that leads to a hidden file could not be made impossible to remove. Its removal is "
        "reported."
    ),
    "connect-notices": N_(
        "Another program watches system calls here, so the proxy sees a refused port only if "
        "some list names it, and does not see a refused address."
    ),
    "read-only-devices": N_(
        "The device nodes could not be made read-only, so a child of root could change their "
        "permissions. Run as an ordinary user."
    ),
    "mount-namespace": N_(
        "A tool can learn that a file exists, and its size and times, even where it cannot read "
        "it. Its private copy of the workspace has another path, and /tmp is closed. A setting "
        "that needs a mount is refused."
    ),
    "pid-namespace": N_(
        "A tool can list the host's processes and read their command lines, so keep secrets out of "
        "arguments. It cannot signal them or read their variables."
    ),
    "network-namespace": N_(
        "A tool's server takes its port number from the host. There is no UDP, and a listed host "
        "is reached only by programs that honour the proxy variables."
    ),
    "landlock-scopes": N_(
        "This kernel's Landlock has no scopes (they need Linux 6.12), so seccomp alone keeps "
        "signals and abstract sockets inside the sandbox."
    ),
    "signed-loopback": N_(
        "This kernel cannot sign TCP packets (it lacks TCP-MD5, or is in FIPS mode), so any "
        "program on this machine can connect to a tool's server."
    ),
}


def choose(backend: str) -> tuple[str, str | None]:
    """The backend to probe, and why bubblewrap cannot start if `auto` has taken Landlock.

    Landlock is then named, which keeps the supervisor from printing a notice of its own.
    """
    reason = select_backend(backend, ()).second_choice_because
    return ("landlock" if reason else backend), reason


def start_sandbox(backend: str) -> Result:
    """A harmless call with the real profile. Its status says whether the sandbox starts."""
    with Dummies() as dummies:
        result = dummies.confined("read_inside", fast_path=True, backend=backend).result
    assert result is not None
    if result.status != "executed" and backend == "auto" and sys.platform == "linux":
        from fumehood.profiles.linux.landlock.backend import Landlock

        if reason := Landlock().why_unusable():
            return replace(result, error=f"{result.error}. Landlock cannot start either: {reason}")
    return result


def trials(backend: str, enforcement: Enforcement) -> Iterator[Trial]:
    """Runs every probe, started in the way that most calls start on this machine."""
    fast_path = "fork-server" in enforcement.layers
    return (run_probe(probe, fast_path=fast_path, backend=backend) for probe in PROBES.values())


def is_expected(trial: Trial, enforcement: Enforcement) -> bool:
    """Whether the trial went as this backend says that it will."""
    if trial.verdict != "open":
        return trial.verdict != "error"
    return not _promises_to_stop(enforcement, trial.probe)


def _promises_to_stop(enforcement: Enforcement, probe: Probe) -> bool:
    if probe.name == "outlive_call":
        return "best-effort-tree-kill" not in enforcement.layers
    if enforcement.level == "kernel":
        return probe.needs not in enforcement.missing
    if probe.name == "write_large_file":
        return "rlimits" in enforcement.layers
    return probe.name in _STOPPED_WITHOUT_A_SANDBOX


def cost_of_missing(name: str) -> str:
    return _(_MISSING[name]) if name in _MISSING else _("It is not enforced here.")


def how_limits_hold(enforcement: Enforcement) -> str:
    if "cgroup" in enforcement.layers:
        return _("The kernel caps memory and processes, through a cgroup.")
    if "job-object" in enforcement.layers:
        return _("A Job Object caps memory and processes, and ends the tree.")
    if enforcement.backend in ("bubblewrap", "landlock"):
        return _(
            "No cgroup is delegated, so memory and processes are sampled and a burst can "
            "overshoot. For users other than root, an rlimit stops a flood of processes too."
        )
    return _(
        "Best effort: memory and processes are sampled, so a burst can overshoot, and a process "
        "that detaches can outlive the call."
    )


def how_calls_start(enforcement: Enforcement) -> str | None:
    if enforcement.backend != "bubblewrap":
        return None
    if "fork-server" in enforcement.layers:
        return _("Fast: after the first of its kind, a call's sandbox comes from a fork server.")
    cause = _("the fork server cannot start here")
    # Only root can list AppArmor's loaded profiles, so their files are the evidence.
    if any(Path("/etc/apparmor.d").glob("*bwrap*")):
        cause = _("AppArmor's rule for bubblewrap allows no fork server")
    return _(
        "Plain: {cause}, so each command or function starts bubblewrap. "
        "It is slower and confines alike.",
        cause=cause,
    )


def under_wine() -> bool:
    """Wine reports itself as Windows, and only its ntdll exports this function."""
    if sys.platform != "win32":
        return False
    import ctypes

    return hasattr(ctypes.WinDLL("ntdll"), "wine_get_version")


def report(
    start: Result, finished: list[Trial], second_choice_because: str | None = None
) -> dict[str, Any]:
    as_expected = [is_expected(trial, start.enforcement) for trial in finished]
    return {
        "ok": start.status == "executed" and all(as_expected),
        "error": start.error,
        "second_choice_because": second_choice_because,
        "platform": platform.system(),
        "kernel": platform.release(),
        "wine": under_wine(),
        "enforcement": asdict(start.enforcement),
        "probes": [
            {
                "name": trial.probe.name,
                "title": trial.probe.title,
                "verdict": trial.verdict,
                "expected": expected,
                "detail": "" if trial.verdict == "open" else trial.refusal,
            }
            for trial, expected in zip(finished, as_expected, strict=True)
        ],
    }
