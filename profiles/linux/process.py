"""The supervisor's end of one call's sandbox, however that was started."""

import contextlib
import os
import select
import signal
import socket
import struct
import time

from fumehood.profiles import forks
from fumehood.profiles.job import Enforcement, Job, Limit
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside import channel
from fumehood.profiles.linux.inside.messages import StartRequest
from fumehood.profiles.linux.setup import encoded_environment
from fumehood.profiles.posix import START_SECONDS, PosixProcess
from fumehood.profiles.profile import Limits, Profile
from fumehood.profiles.usage import Measurement, measure_descendants

_CREDENTIALS = struct.Struct("iII")
_MAX_SOCKETS = 128


class NotStartedError(Exception):
    """The tool did not run, and none of its input was read."""


def receive_with_sender(link: socket.socket, descriptors: list[int]) -> tuple[bytes, int]:
    """With SO_PASSCRED, the kernel tells the number that the sender has out here.

    Any descriptors that come along are added to the list.
    """
    room, sender = socket.CMSG_SPACE(_CREDENTIALS.size) + socket.CMSG_SPACE(4 * _MAX_SOCKETS), 0
    with contextlib.suppress(ConnectionError):
        chunk, notes, _, _ = link.recvmsg(4096, room, socket.MSG_CMSG_CLOEXEC)
        for _, kind, packed in notes:
            if kind == socket.SCM_RIGHTS:
                descriptors += memoryview(packed).cast("i")
            elif chunk:
                sender = _CREDENTIALS.unpack(packed)[0]
        return chunk, sender
    return b"", 0


def with_limiter(layers: list[str], missing: list[str], cgroup: Cgroup | None) -> Enforcement:
    limiters, lacking = (["cgroup"], []) if cgroup else (["rlimits", "psutil"], ["cgroup"])
    return Enforcement("bubblewrap", "kernel", [*layers, *limiters], [*missing, *lacking])


class SandboxProcess(PosixProcess):
    """A sandbox, which may be made well before `run` gives it its job."""

    def __init__(self, limits: Limits, cgroup: Cgroup | None, missing: list[str]) -> None:
        super().__init__(limits, with_limiter(["bubblewrap"], missing, cgroup))
        self.cgroup = cgroup
        self.link.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self.link.settimeout(START_SECONDS)
        self._pid = 0
        self._is_gone = False

    def run(
        self,
        job: Job,
        profile: Profile,
        *,
        preloaded: bool,
        patience: float = START_SECONDS,
    ) -> None:
        """Returns once the tool has started. Raises NotStartedError, and is then closed."""
        try:
            network = profile.network
            sockets = self._await_first_process(job, network, time.monotonic() + patience)
            if network:
                from fumehood.profiles.linux.network import attach

                self.use_gateway(attach(network, sockets), job, is_own=True)
            self._enforcement.layers.extend(["fork-server"] * preloaded)
            self._begin(job)
            ends, argv = self._streams.child_ends, [os.fsencode(word) for word in job.argv]
            module = job.module if preloaded or job.is_worker else None
            request = StartRequest(
                argv=argv,
                env=encoded_environment(profile),
                module=module,
                streams=len(ends),
                folder=job.folder,
            )
            with contextlib.suppress(OSError):  # It has failed, and will say why.
                channel.send(self.link, request, ends)
            self._streams.handed_over()
            if not self._await_start():
                raise NotStartedError
        except BaseException:
            self.close()
            raise

    def _await_first_process(self, job: Job, network: object, deadline: float) -> list[int]:
        """Gives the sockets that it has made for the gateway."""
        sockets: list[int] = []
        while not self._pid or (network and not self.report.has_sockets):
            chunk, sender = b"", 0
            if self._link_shows(select.POLLIN, 0.05):
                chunk, sender = receive_with_sender(self.link, sockets)
            elif time.monotonic() < deadline and not job.cancel.is_set():
                continue
            self.report.feed(chunk)
            if not chunk or self.report.error:
                raise NotStartedError
            self._pid = self._pid or sender
        return sockets

    def _measure(self) -> Measurement:
        return measure_descendants(self._pid, self._limits.memory)

    def _breach(self) -> Limit | None:
        return self.cgroup.breach() if self.cgroup else None

    def _end(self) -> None:
        if self.report.exit is None and not self._is_gone:
            forks.close(self.far_end)
            self._stop()
            # While the link is open, the number is still that process's.
            if not self._link_shows(select.POLLRDHUP, 1) and self._pid:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
                self._link_shows(select.POLLRDHUP, 2)
            self._is_gone = True
