"""What Linux adds to a sandbox's supervisor: a cgroup, tags, and sockets from inside."""

import os
import resource
import select
import socket
import struct

from fumehood.profiles.job import Enforcement, Job, Limit
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside import processes
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.posix import has_event
from fumehood.profiles.posix_sandbox import PosixSandbox
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile
from fumehood.profiles.usage import Measurement, measure_descendants

_CREDENTIALS = struct.Struct("iII")
_MAX_SOCKETS = 128


class LinuxSandbox(PosixSandbox):
    def __init__(
        self, profile: Profile, enforcement: Enforcement, cgroup: Cgroup | None, *, preloads: bool
    ) -> None:
        super().__init__(profile, enforcement, preloads=preloads)
        self.cgroup = cgroup
        # If they can be, its tags are ones that no other sandbox has.
        highest = resource.getrlimit(processes.TAG_LIMIT)[1]
        self.first_tag = highest if highest >= 0 else 1 << 60 | int.from_bytes(os.urandom(7))
        # Set by a maker whose sandbox stays open long enough for its mounts to go out of date.
        self.mounted: Mounted | None = None
        # The descriptors that the first process has sent before it was ready.
        self._received: list[int] = []
        self.cleanup.callback(self._close_received)
        # With this option the kernel gives each sender's PID, as the host sees it.
        self.control.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._clocks = processes.CpuClocks()

    def start(self, profile: Profile, job: Job) -> Process:
        try:
            return super().start(profile, job)
        finally:
            with self._lock:
                self._clocks.forget()

    def why_ended(self) -> str | None:
        if not super().why_ended() and self.mounted and not self.mounted.is_current():
            self.close("a path that it was granted has been replaced")
        return self._why_ended

    def breaches(self) -> dict[Limit, int]:
        return self.cgroup.breaches() if self.cgroup else {}

    def keep_limits(self) -> None:
        with self._lock:
            if self.is_asleep():
                return
            self._clocks.update(self.pid)
            self.tell("wake", None)  # The first process keeps the limit on scratch space.
        if not self.cgroup:
            super().keep_limits()

    def is_asleep(self) -> bool:
        if self._why_ended or self.is_idle:
            return True
        if self._clocks.have_moved() or not (self.cgroup or self._is_sampled):
            return False
        return not has_event(self.control, select.POLLIN, 0)

    def measure(self, number: int) -> Measurement:
        tag = self.first_tag - number

        def is_timed(pid: int) -> bool:
            return not self._profile.persistent or processes.has_tag(pid, range(tag, tag + 1))

        try:
            tools = processes.descendants(self.pid)
        except OSError:  # /proc may be mounted with `hidepid`.
            tools = []
        return measure_descendants(self.pid, tools, self._profile.limits.memory, is_timed)

    def _close_received(self) -> None:
        for descriptor in self._received:
            os.close(descriptor)

    def _receive(self) -> bytes:
        room = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(4 * _MAX_SOCKETS)
        try:
            chunk, notes, _, _ = self.control.recvmsg(4096, room, socket.MSG_CMSG_CLOEXEC)
        except ConnectionError:
            return b""
        for _, kind, packed in notes:
            if kind == socket.SCM_RIGHTS:
                self._received += memoryview(packed).cast("i")
            elif chunk:
                self.pid = self.pid or _CREDENTIALS.unpack(packed)[0]
        return chunk
