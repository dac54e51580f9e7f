"""What the two Linux backends share: a pool of sandboxes, and cgroups."""

import functools
import os
import weakref

from fumehood.profiles.backend import Backend
from fumehood.profiles.linux import delegation
from fumehood.profiles.linux.cgroup import Cgroup, Parents
from fumehood.profiles.linux.inside import rulesets
from fumehood.profiles.linux.pool import Pool


class LinuxBackend(Backend):
    has_persistence = True

    def __init__(self, pool: Pool) -> None:
        abi = rulesets.kernel_abi()
        self.landlock_abi = abi if abi >= rulesets.USABLE_ABI else 0
        self._pool = pool
        self._finalizer = weakref.finalize(self, _close, pool, os.getpid())

    @functools.cached_property
    def cgroup_parents(self) -> Parents | None:
        """Found at the first call and no sooner, since this may ask systemd for a scope."""
        return delegation.delegated_parents()

    def close(self) -> None:
        self._finalizer()


def limiting_layers(cgroup: Cgroup | None) -> tuple[list[str], list[str]]:
    """What keeps the limits on memory and processes, and what is missing for that."""
    return (["cgroup"], []) if cgroup else (["rlimits", "psutil"], ["cgroup"])


def _close(pool: Pool, owner: int) -> None:
    if os.getpid() == owner:  # A fork of the host must leave its parent's sandboxes alone.
        pool.close()
