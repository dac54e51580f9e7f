"""The supervisor's end of a fork server: one profile's mounts, and sandboxes started ahead."""

import contextlib
import threading
from collections import deque
from collections.abc import Sequence

from fumehood.profiles import forks
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.linux.arguments import mounted_host_paths
from fumehood.profiles.linux.bwrap import Bwrap
from fumehood.profiles.linux.cgroup import Cgroup, Parents
from fumehood.profiles.linux.inside import channel
from fumehood.profiles.linux.inside.messages import Setup, Staging
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.linux.process import NotStartedError, SandboxProcess
from fumehood.profiles.linux.setup import build_staging
from fumehood.profiles.linux.worker import Worker, mounted_for_workers
from fumehood.profiles.posix import START_SECONDS
from fumehood.profiles.profile import MIB, Profile

_SPARES = 2
# After this long, the plain path is the quicker way.
_SPARE_SECONDS = 5


class ForkServer:
    """Hands out sandboxes in which nothing has run. Its methods raise NotStartedError."""

    def __init__(
        self,
        profile: Profile,
        setup: Setup,
        command: Sequence[str],
        parents: Parents | None,
        missing: list[str],
    ) -> None:
        self.mounted = (
            mounted_for_workers(profile)
            if setup["is_worker"]
            else Mounted(mounted_host_paths(profile))
        )
        self._limits, self._parents, self._missing = profile.limits, parents, missing
        self._make = Worker if setup["is_worker"] else SandboxProcess
        # A worker stays. An overlay that was mounted ahead could show files as they once were.
        self._wanted = 0 if setup["is_worker"] or profile.stages else _SPARES
        self.has_worked = False
        self._spares: deque[SandboxProcess] = deque()
        # Making and removing a cgroup costs as much as the rest of a short call.
        self._idle_cgroups: list[Cgroup] = []
        self._lock = threading.RLock()
        self._closed = False
        self._sandboxes = 0
        self._control, far_end = forks.private_sockets()
        self._control.settimeout(START_SECONDS)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(forks.close, self._control, far_end)
            try:
                admit = parents.admit if parents else None
                self._bwrap = Bwrap(profile, command, far_end.fileno(), admit, for_server=True)
                cleanup.callback(self._bwrap.end)
                forks.close(far_end)
                channel.send(self._control, setup)
                if self._control.recv(64) != b"ready\n":
                    raise NotStartedError
            except (OSError, SandboxError):  # The plain path will say why.
                raise NotStartedError from None
            self._cleanup = cleanup.pop_all()

    def start(self, job: Job, profile: Profile) -> SandboxProcess:
        with self._lock:
            spares = self._spares
            process = spares.popleft() if spares else self._new_sandbox(build_staging(profile))
        process.run(job, profile, preloaded=True, patience=_SPARE_SECONDS)
        self.has_worked = True
        return process

    def close(self) -> None:
        """Calls that are running finish, and then the server ends."""
        with self._lock:
            self._closed = True
            while self._spares:
                self._spares.pop().close()
            self._end_if_idle()

    def _refill(self) -> None:
        with contextlib.suppress(NotStartedError):  # The next call finds out.
            while len(self._spares) < self._wanted:
                self._spares.append(self._new_sandbox())

    def _new_sandbox(self, staging: Staging | None = None) -> SandboxProcess:
        if self._closed:
            raise NotStartedError
        idle = self._idle_cgroups
        cgroup = idle.pop() if idle else Cgroup.make(self._parents, self._limits)
        process = self._make(self._limits, cgroup, self._missing)
        self._sandboxes += 1
        process.callback(self._release, process)
        try:
            descriptors = [process.far_end.fileno(), *(cgroup.descriptors if cgroup else ())]
            channel.send(self._control, staging, descriptors)
        except OSError:
            process.close()
            raise NotStartedError from None
        forks.close(process.far_end)
        return process

    def _release(self, process: SandboxProcess) -> None:
        """Reuse only a cgroup that is empty, has seen no breach, and is not charged for files."""
        ended, cgroup = process.report.exit, process.cgroup
        with self._lock:
            is_wanted = len(self._idle_cgroups) < _SPARES
            if cgroup and is_wanted and ended and ended.scratch_used < MIB and not cgroup.breached:
                self._idle_cgroups.append(cgroup)
            elif cgroup:
                cgroup.close()
            self._sandboxes -= 1
            if ended:
                self._refill()
            self._end_if_idle()

    def _end_if_idle(self) -> None:
        if self._closed and not self._sandboxes:
            self._cleanup.close()  # By force, as a stopped server would not notice otherwise.
            while self._idle_cgroups:
                self._idle_cgroups.pop().close()
