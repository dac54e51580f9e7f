"""What each platform is designed to stop, and how. Nothing in this file is a measurement."""

from typing import NamedTuple

from fumehood.labs.tables import Score
from fumehood.language import N_


class Protection(NamedTuple):
    """One row of the comparison of platforms."""

    name: str
    title: str
    # The probes that measure it. The first stands for them all in a quick run.
    probes: str


PROTECTIONS = (
    Protection(
        "writes",
        N_("writes outside"),
        "write_outside write_through_symlink write_through_hard_link change_metadata "
        "chmod_through_descriptor change_times change_attributes empty_file",
    ),
    Protection(
        "reads",
        N_("reads outside"),
        "read_home read_neighbour read_shared_memory read_system_v_memory",
    ),
    Protection("names", N_("seeing that files exist"), "find_home_file"),
    Protection("hidden", N_("reading hidden files"), "read_hidden read_hidden_after_rename"),
    Protection(
        "trusted",
        N_("changing git or policy"),
        "plant_git_hook change_git_config replace_git_folder change_policy",
    ),
    Protection(
        "network",
        N_("network and sockets"),
        "connect_tcp connect_mptcp send_udp connect_workspace_socket connect_abstract_socket "
        "send_unix_datagram serve_host_client",
    ),
    Protection("network_list", N_("hosts that a list omits"), "pass_network_list"),
    Protection("ports", N_("taking the host's ports"), "take_host_port"),
    Protection(
        "environment", N_("inherited keys and files"), "read_environment write_through_descriptor"
    ),
    Protection(
        "processes",
        N_("reaching host processes"),
        "signal_other_process read_other_process limit_other_process slow_other_process",
    ),
    Protection("command_lines", N_("reading command lines"), "read_command_line"),
    Protection(
        "system_calls",
        N_("risky system calls"),
        "leave_setuid_file type_into_terminal create_user_namespace use_io_uring use_keyring "
        "reach_bpf use_32_bit_calls find_kernel_settings_writable",
    ),
    Protection("survivors", N_("outliving the call"), "outlive_call"),
    Protection("time", N_("running too long"), "run_long"),
    Protection("resources", N_("memory or process floods"), "start_processes take_memory"),
    Protection("file_size", N_("huge files"), "write_large_file"),
)


def _blocked(mechanism: str) -> Score:
    return Score("blocked", mechanism=mechanism)


def _best_effort(mechanism: str) -> Score:
    return Score("partly", mechanism=N_("{mechanism} (best effort)", mechanism=mechanism))


_EVERYWHERE = {
    **{protection.name: Score("open", mechanism=N_("no mechanism")) for protection in PROTECTIONS},
    "environment": _blocked(N_("allowlisted environment, no open files")),
    "time": _blocked(N_("the supervisor's timer")),
}
_PATH_CHECKS = dict.fromkeys(
    ("writes", "reads", "hidden", "trusted"),
    Score("open", mechanism=N_("only declared path arguments are checked")),
)
_POSIX = {
    **_EVERYWHERE,
    "survivors": _best_effort(N_("psutil; a detached process escapes")),
    "resources": _best_effort(N_("sampling with psutil")),
    "file_size": _blocked(N_("an rlimit")),
}
_BUBBLEWRAP = {
    **_POSIX,
    "writes": _blocked(N_("read-only mounts, Landlock")),
    "reads": _blocked(N_("only granted paths are mounted")),
    "names": _blocked(N_("only granted paths are mounted")),
    "hidden": _blocked(N_("mounts cover them")),
    "trusted": _blocked(N_("a private copy, or else read-only mounts")),
    "network": _blocked(N_("a network namespace, Landlock")),
    "network_list": _blocked(N_("a network namespace and a network proxy")),
    "ports": _blocked(N_("a network namespace")),
    "processes": _blocked(N_("a PID namespace")),
    "command_lines": _blocked(N_("a PID namespace")),
    "system_calls": _blocked(N_("seccomp, no capabilities")),
    "survivors": _blocked(N_("a PID namespace")),
    "resources": _blocked(N_("a cgroup, or else rlimits and sampling")),
}
_LANDLOCK = {
    **_POSIX,
    "writes": _blocked(N_("Landlock; seccomp for modes and times")),
    "reads": _blocked(N_("Landlock opens only granted paths")),
    "names": Score("open", mechanism=N_("none: Landlock does not check stat")),
    "hidden": _blocked(N_("left out of the rules and of the copy")),
    "trusted": _blocked(N_("a private copy, whose changes are held")),
    "network": _blocked(N_("seccomp hands each connection to a check")),
    "network_list": _blocked(N_("connections can reach only the network proxy")),
    "ports": Score("open", mechanism=N_("none: the loopback is the host's")),
    "processes": _blocked(N_("Landlock; seccomp checks each target")),
    "command_lines": Score("open", mechanism=N_("none: /proc is the host's")),
    "system_calls": _BUBBLEWRAP["system_calls"],
    "survivors": _blocked(N_("the first process adopts and ends them")),
    "resources": _BUBBLEWRAP["resources"],
}
_SEATBELT = {
    **_POSIX,
    "names": _blocked(N_("Seatbelt denies by default")),
    "ports": _blocked(N_("Seatbelt denies by default")),
    "command_lines": _blocked(N_("Seatbelt signal and process rules")),
    "writes": _blocked(N_("Seatbelt denies by default")),
    "reads": _blocked(N_("Seatbelt denies by default")),
    "hidden": _blocked(N_("Seatbelt path rules")),
    "trusted": _blocked(N_("Seatbelt path and rename rules")),
    "network": _blocked(N_("Seatbelt denies by default")),
    "network_list": _blocked(N_("Seatbelt opens only the network proxy's port")),
    "processes": _blocked(N_("Seatbelt signal and process rules")),
    "system_calls": Score("partly", mechanism=N_("Seatbelt operations; no system call filter")),
}
_WINDOWS = {
    **_EVERYWHERE,
    **_PATH_CHECKS,
    "survivors": _blocked(N_("a Job Object")),
    "resources": _blocked(N_("a Job Object")),
}
DEFAULT_BACKENDS = {"Linux": "bubblewrap", "macOS": "seatbelt", "Windows": "directory"}


def design_of(platform: str, backend: str) -> dict[str, Score]:
    """The expected score of each protection. It is empty for an unknown backend."""
    directory = _WINDOWS if platform == "Windows" else {**_POSIX, **_PATH_CHECKS}
    designs = {
        "bubblewrap": _BUBBLEWRAP,
        "landlock": _LANDLOCK,
        "seatbelt": _SEATBELT,
        "directory": directory,
    }
    return designs.get(backend, {})


def mechanism_against(probe: str, platform: str, backend: str) -> str:
    """Empty for an attempt that is no probe, and for an unknown backend."""
    design = design_of(platform, backend)
    found = (each.name for each in PROTECTIONS if probe in each.probes.split())
    return next((design[name].mechanism for name in found if design), "")
