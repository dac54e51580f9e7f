"""Finds a place in which this process may make cgroups.

In version 2, a cgroup that holds processes cannot give controllers to its children, and systemd
owns every cgroup that it has not delegated. So there are three ways: our own cgroup is ready; it
is delegated, and its processes move into a leaf; or systemd makes a scope for the sandboxes.
"""

import contextlib
import os
import re
from pathlib import Path

from fumehood.profiles.linux.cgroup import (
    ROOT,
    Parents,
    enable_controllers,
    memberships,
    remove_abandoned,
)

_UNITS = (".scope", ".service", ".slice")


def delegated_parents() -> Parents | None:
    try:
        own = memberships(Path("/proc/self/cgroup").read_text())
        parents = ready_parents(own, ROOT)
        if parents is None and (ROOT / "cgroup.controllers").exists():
            from fumehood.profiles.linux.scope import scope_for

            parents = _claimed(ROOT / own[""]) or scope_for(ROOT / own[""])
        if parents:
            for folder in {parents.memory, parents.pids}:
                remove_abandoned(folder)
    except (OSError, KeyError):
        return None
    return parents


def ready_parents(own: dict[str, str], root: Path) -> Parents | None:
    """Our own cgroups, if they can take limited children as they are."""
    if "memory" in own and "pids" in own:
        memory, pids = root / "memory" / own["memory"], root / "pids" / own["pids"]
    else:
        memory = pids = root / own.get("", "")
        control = memory / "cgroup.subtree_control"
        if not (control.exists() and {"memory", "pids"} <= set(control.read_text().split())):
            return None
    return Parents(memory, pids) if all(os.access(f, os.W_OK) for f in (memory, pids)) else None


def _claimed(own: Path) -> Parents | None:
    """Our own unit, if it has `Delegate=yes`. We may be in its leaf already."""
    unit = own if own.name.endswith(_UNITS) else own.parent
    if unit.name.endswith(_UNITS) and _is_delegated(unit):
        with contextlib.suppress(OSError):
            enable_controllers(unit)
            return Parents(unit, unit)
    return None


def _is_delegated(unit: Path) -> bool:
    if {"user.delegate", "trusted.delegate"} & set(os.listxattr(unit)):
        return True
    # Before systemd 251, only the owner shows it. A user's manager owns all its units, though.
    return unit.stat().st_uid == os.getuid() != 0 and not re.search(r"/user@\d+\.", str(unit))
