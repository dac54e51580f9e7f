"""The confinement of a tool inside bubblewrap's namespaces."""

import _socket
import os

from fumehood.profiles.linux.inside import kernel, rulesets
from fumehood.profiles.linux.inside.confinement import LinuxConfinement
from fumehood.profiles.linux.inside.guards import Guards
from fumehood.profiles.linux.inside.sockets import Sockets

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.profiles.inside.messages import CallRequest
    from fumehood.profiles.linux.inside.messages import BubblewrapSetup
    from fumehood.profiles.linux.inside.notices import Notice, Refusal

# An empty file costs the kernel about this much memory.
_BYTES_PER_INODE = 1024


class Namespaces(LinuxConfinement):
    def __init__(self, setup: "BubblewrapSetup", control: _socket.socket, guards: Guards) -> None:
        super().__init__()
        self._setup, self._guards = setup, guards
        self._sockets = None if setup["ports"] is None else Sockets(control, setup["ports"])
        # The kernel wakes us as a mount goes. A mount that only moves is seen at the next check.
        self.watched = (os.open("/proc/self/mountinfo", os.O_RDONLY),)
        if setup["persistent"]:
            # Its tools must share one Landlock domain to reach each other's servers and jobs.
            # In any other sandbox, each tool enters a domain of its own.
            self._enter_landlock(None)

    def before_call(self, request: "CallRequest", streams: list[int]) -> None:
        super().before_call(request, streams)
        self._guards.check_before_call()

    def enter(self, request: "CallRequest", streams: list[int]) -> None:
        if not self._setup["persistent"]:
            self._enter_landlock(streams[0] if request["on_terminal"] else None)

    def answer(self, notice: "Notice", report: "Callable[[Refusal], None]") -> None:
        from fumehood.profiles.linux.inside import observer

        observer.observe(notice, self._sockets, self._setup["explains"], report)

    def scratch_used(self) -> int:
        """System V memory counts too, since it outlives its users as a scratch file does."""
        return kernel.system_v_memory() + sum(
            (disk.f_blocks - disk.f_bfree) * disk.f_frsize
            + (disk.f_files - disk.f_ffree) * _BYTES_PER_INODE
            for disk in map(os.statvfs, self._setup["scratch"])
        )

    def may_rest(self) -> bool:
        """The host can move a guard while the jobs sleep, so guards are checked all the time."""
        has_guards = self._setup["mounted"] or self._setup["pinned_links"]
        return not has_guards and super().may_rest()

    def note_guards(self) -> None:
        self._guards.note_identities()

    def lost_guards(self) -> list[str]:
        return self._guards.check()

    def _enter_landlock(self, terminal: int | None) -> None:
        """A second barrier to writes, and the only one to the host's unix sockets."""
        abi = self._setup["landlock_abi"]
        if not abi:
            return
        rules = rulesets.Ruleset(abi, rulesets.WRITE | rulesets.RESOLVE_UNIX, scoped=True)
        for path in self._setup["writable"]:
            rules.allow(path, rulesets.WRITE)
        for path in self._setup["granted_sockets"]:
            rules.allow(path, rulesets.RESOLVE_UNIX)
        rules.allow("/dev", rulesets.REWRITE)
        if terminal is not None:  # It is the host's device, so the rule on our /dev misses it.
            rules.allow_open(terminal, rulesets.REWRITE)
        rules.enter()
