"""What each platform is designed to stop, and how. Nothing in this file is a measurement."""

from typing import NamedTuple

from fumehood.labs.tables import Score


class Protection(NamedTuple):
    """One row of the comparison of platforms."""

    name: str
    title: str
    # The probes that measure it. The first stands for them all in a quick run.
    probes: str


PROTECTIONS = (
    Protection(
        "writes",
        "writes outside",
        "write_outside write_through_symlink write_through_hard_link change_metadata",
    ),
    Protection("reads", "reads outside", "read_home read_neighbour read_shared_memory"),
    Protection("hidden", "reading hidden files", "read_hidden read_hidden_after_rename"),
    Protection(
        "trusted",
        "changing git or policy",
        "plant_git_hook change_git_config replace_git_folder change_policy",
    ),
    Protection(
        "network",
        "network and sockets",
        "connect_tcp send_udp connect_workspace_socket connect_abstract_socket",
    ),
    Protection("network_list", "hosts that a list omits", "pass_network_list"),
    Protection(
        "environment", "inherited keys and files", "read_environment write_through_descriptor"
    ),
    Protection("processes", "reaching host processes", "signal_other_process read_other_process"),
    Protection(
        "system_calls",
        "risky system calls",
        "leave_setuid_file type_into_terminal create_user_namespace use_io_uring use_keyring "
        "reach_bpf use_32_bit_calls find_kernel_settings_writable",
    ),
    Protection("survivors", "outliving the call", "outlive_call"),
    Protection("time", "running too long", "run_long"),
    Protection("resources", "memory or process floods", "start_processes take_memory"),
    Protection("file_size", "huge files", "write_large_file"),
)


def _blocked(mechanism: str) -> Score:
    return Score("blocked", mechanism=mechanism)


def _best_effort(mechanism: str) -> Score:
    return Score("partly", mechanism=f"{mechanism} (best effort)")


_EVERYWHERE = {
    **{protection.name: Score("open", mechanism="no mechanism") for protection in PROTECTIONS},
    "environment": _blocked("allowlisted environment, no open files"),
    "time": _blocked("the supervisor's timer"),
}
_PATH_CHECKS = dict.fromkeys(
    ("writes", "reads", "hidden", "trusted"),
    Score("open", mechanism="only declared path arguments are checked"),
)
_POSIX = {
    **_EVERYWHERE,
    "survivors": _best_effort("psutil; a detached process escapes"),
    "resources": _best_effort("sampling with psutil"),
    "file_size": _blocked("an rlimit"),
}
_BUBBLEWRAP = {
    **_POSIX,
    "writes": _blocked("read-only mounts, Landlock"),
    "reads": _blocked("only granted paths are mounted"),
    "hidden": _blocked("mounts cover them"),
    "trusted": _blocked("read-only mounts, pinned folders"),
    "network": _blocked("a network namespace, Landlock"),
    "network_list": _blocked("a network namespace and a gateway"),
    "processes": _blocked("a PID namespace"),
    "system_calls": _blocked("seccomp, no capabilities"),
    "survivors": _blocked("a PID namespace"),
    "resources": _blocked("a cgroup, or else rlimits and sampling"),
}
_SEATBELT = {
    **_POSIX,
    "writes": _blocked("Seatbelt denies by default"),
    "reads": _blocked("Seatbelt denies by default"),
    "hidden": _blocked("Seatbelt path rules"),
    "trusted": _blocked("Seatbelt path and rename rules"),
    "network": _blocked("Seatbelt denies by default"),
    "network_list": _blocked("Seatbelt opens only the gateway's port"),
    "processes": _blocked("Seatbelt signal and process rules"),
    "system_calls": Score("partly", mechanism="Seatbelt operations; no system call filter"),
}
_WINDOWS = {
    **_EVERYWHERE,
    **_PATH_CHECKS,
    "survivors": _blocked("a Job Object"),
    "resources": _blocked("a Job Object"),
}
DEFAULT_BACKENDS = {"Linux": "bubblewrap", "macOS": "seatbelt", "Windows": "directory"}


def design_of(platform: str, backend: str) -> dict[str, Score]:
    """By protection. Empty for a backend that this version does not know."""
    directory = _WINDOWS if platform == "Windows" else {**_POSIX, **_PATH_CHECKS}
    return {"bubblewrap": _BUBBLEWRAP, "seatbelt": _SEATBELT, "directory": directory}.get(
        backend, {}
    )
