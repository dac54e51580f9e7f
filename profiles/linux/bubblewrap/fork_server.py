"""The supervisor's end of a fork server: one profile's mounts, and sandboxes started ahead."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Sequence

from fumehood.profiles import forks
from fumehood.profiles.inside import channel
from fumehood.profiles.job import Job, SandboxError
from fumehood.profiles.linux.bubblewrap.bwrap import Bwrap
from fumehood.profiles.linux.cgroup import Cgroup, Parents
from fumehood.profiles.linux.inside.messages import BubblewrapSetup
from fumehood.profiles.linux.sandbox import LinuxSandbox
from fumehood.profiles.posix import START_SECONDS
from fumehood.profiles.profile import MIB, Profile

_STARTED_AHEAD = 2
# After this long, a new bubblewrap is the quicker way.
_READY_SECONDS = 5


class ForkServer:
    """Hands out sandboxes in which nothing has run. Each is closed after its one job."""

    def __init__(
        self,
        profile: Profile,
        setup: BubblewrapSetup,
        command: Sequence[str],
        parents: Parents | None,
        new_sandbox: Callable[[Cgroup | None], LinuxSandbox],
    ) -> None:
        """Raises OSError or SandboxError if it does not start."""
        self._limits, self._parents, self._new_sandbox = profile.limits, parents, new_sandbox
        self._ahead: deque[LinuxSandbox] = deque()
        # Making and removing a cgroup costs as much as the rest of a short call.
        self._idle_cgroups: list[Cgroup] = []
        self._lock = threading.RLock()
        self._is_closed = False
        self._open_sandboxes = 0
        self._control, far_end = forks.private_sockets()
        self._control.settimeout(START_SECONDS)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(forks.close, self._control, far_end)
            admit = parents.admit if parents else None
            bwrap = Bwrap(profile, command, far_end.fileno(), admit, for_server=True)
            cleanup.callback(bwrap.end)  # By force, as a stopped server would not end by itself.
            forks.close(far_end)
            channel.send(self._control, setup)
            if self._control.recv(64) != b"ready\n":
                raise SandboxError("the fork server did not start")
            self._cleanup = cleanup.pop_all()

    def take(self, profile: Profile, job: Job) -> LinuxSandbox | None:
        with self._lock:
            sandbox = self._ahead.popleft() if self._ahead else self._fork()
        return sandbox if sandbox and sandbox.await_ready(_READY_SECONDS, job.cancel) else None

    def give_back(self, sandbox: LinuxSandbox) -> None:
        sandbox.close()
        with self._lock:
            for _ in range(_STARTED_AHEAD - len(self._ahead)):
                if forked := self._fork():
                    self._ahead.append(forked)

    def close(self) -> None:
        """Calls that are running finish, and then the server ends."""
        with self._lock:
            self._is_closed = True
            while self._ahead:
                self._ahead.pop().close()
            self._end_if_unused()

    def _fork(self) -> LinuxSandbox | None:
        if self._is_closed:
            return None
        idle = self._idle_cgroups
        cgroup = idle.pop() if idle else Cgroup.make(self._parents, self._limits)
        sandbox = self._new_sandbox(cgroup)
        self._open_sandboxes += 1
        sandbox.cleanup.callback(self._release, sandbox)
        descriptors = [sandbox.far_end.fileno(), *(cgroup.descriptors if cgroup else ())]
        try:
            channel.send(self._control, None, descriptors)
        except OSError:
            sandbox.close()
            return None
        forks.close(sandbox.far_end)
        return sandbox

    def _release(self, sandbox: LinuxSandbox) -> None:
        """A cgroup is reused only if it is empty, has seen no breach and holds no files' pages."""
        is_clean = sandbox.is_idle and sandbox.scratch_used < MIB
        is_clean = is_clean and not any(sandbox.breaches().values())
        with self._lock:
            if sandbox.cgroup and is_clean and len(self._idle_cgroups) < _STARTED_AHEAD:
                self._idle_cgroups.append(sandbox.cgroup)
            elif sandbox.cgroup:
                sandbox.cgroup.close()
            self._open_sandboxes -= 1
            self._end_if_unused()

    def _end_if_unused(self) -> None:
        if self._is_closed and not self._open_sandboxes:
            self._cleanup.close()
            while self._idle_cgroups:
                self._idle_cgroups.pop().close()
