"""Names the cause and the fix when bubblewrap cannot start."""

import contextlib
import os
import signal
from pathlib import Path
from typing import NamedTuple

NOT_INSTALLED = (
    "bubblewrap (bwrap) is not on PATH. Install it: `apt install bubblewrap`, "
    "`dnf install bubblewrap` or `pacman -S bubblewrap`"
)
TOO_OLD = "this bubblewrap is too old: install version 0.6 or later"
_WSL1 = "WSL1 has no namespaces. Use WSL2: `wsl --set-version DISTRIBUTION 2`"
APPARMOR_COMMANDS = (
    "sudo apt-get install apparmor-profiles && "
    "sudo cp /usr/share/apparmor/extra-profiles/bwrap-userns-restrict /etc/apparmor.d/ && "
    "sudo apparmor_parser -r /etc/apparmor.d/bwrap-userns-restrict"
)
_APPARMOR_RULE = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"
_APPARMOR = (
    "AppArmor restricts user namespaces, as on Ubuntu 24.04. To give bwrap its own profile, run "
    f"`{APPARMOR_COMMANDS}`"
)
_MASKED_PROC = (
    "a container masks parts of /proc, so a private /proc cannot be mounted. Start it with "
    "`--security-opt systempaths=unconfined` (Docker) or `--security-opt unmask=ALL` (Podman)"
)
_CONTAINER = (
    "this container forbids namespaces or mounts. Start it with `--security-opt "
    "seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined`"
)
_NO_NAMESPACES = (
    "user namespaces are switched off or used up. Raise the sysctl user.max_user_namespaces and, "
    "where it exists, set kernel.unprivileged_userns_clone=1. In a container or another sandbox, "
    "allow namespaces there"
)


class Machine(NamedTuple):
    kernel_release: str
    in_container: bool
    has_apparmor_rule: bool = False

    @classmethod
    def here(cls) -> "Machine":
        markers = ("/.dockerenv", "/run/.containerenv")
        has_rule = False
        with contextlib.suppress(OSError):
            has_rule = Path(_APPARMOR_RULE).read_bytes().strip() == b"1"
        return cls(os.uname().release, any(map(os.path.exists, markers)), has_rule)


def diagnose(message: str, machine: Machine, status: int | None = 1) -> str:
    """One line: the likely cause, its fix and bubblewrap's own words. A signal is negative."""
    said = " ".join(message.split())[-400:]
    cause = _cause(said.lower(), machine) or "the sandbox could not be set up"
    if said:
        return f"{cause} (bwrap said: {said})"
    if status in (None, -signal.SIGKILL):
        return f"{cause}: bwrap was killed, or did not start in time; is the machine overloaded?"
    return f"{cause}: bwrap ended with status {status} and no message; run `fumehood doctor`"


def _cause(said: str, machine: Machine) -> str | None:
    # WSL1 reports "4.4.0-19041-Microsoft"; WSL2 spells it in lower case.
    if "Microsoft" in machine.kernel_release:
        return _WSL1
    if "unknown option" in said:
        return TOO_OLD
    if "rtm_newaddr" in said or "uid map" in said:
        return _APPARMOR
    if "mount proc" in said:
        return _MASKED_PROC
    if "namespace" in said or "make / slave" in said or "pivot_root" in said:
        if machine.in_container:
            return _CONTAINER
        return _APPARMOR if machine.has_apparmor_rule else _NO_NAMESPACES
    return None
