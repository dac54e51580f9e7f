"""The supervisor's end of a lasting sandbox, and of each call in it."""

import contextlib
import math
import os
import select
import socket
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fumehood.profiles import forks
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import (
    BackgroundJob,
    Enforcement,
    Job,
    Limit,
    Outcome,
    SandboxError,
    Traffic,
)
from fumehood.profiles.lasting import LastingSandbox, SandboxEndedError
from fumehood.profiles.linux.arguments import mounted_host_paths
from fumehood.profiles.linux.bwrap import Bwrap
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside import channel, tags
from fumehood.profiles.linux.inside.messages import CallRequest, Setup
from fumehood.profiles.linux.mounted import Mounted
from fumehood.profiles.linux.process import receive_with_sender, with_limiter
from fumehood.profiles.linux.setup import build_guards, encoded_environment, environment
from fumehood.profiles.linux.system import HOME, LOGS
from fumehood.profiles.posix import START_SECONDS, PosixProcess
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile
from fumehood.profiles.usage import Measurement, exceeded, measure_descendants
from fumehood.profiles.values import changed

if TYPE_CHECKING:
    from fumehood.profiles.network.gateway import Gateway

# Long enough for a resident to be interrupted and then killed.
_ENDING_SECONDS = 5
_SAMPLING_SHARE = 0.05


class LastingBubblewrap(LastingSandbox):
    """One bubblewrap, with `inside.lasting` as its first process."""

    def __init__(
        self, profile: Profile, setup: Setup, cgroup: Cgroup | None, missing: list[str]
    ) -> None:
        """Raises SandboxError. It takes over the cgroup."""
        self.cgroup, self.pid, self.limits = cgroup, 0, profile.limits
        self._layers, self._missing = ["bubblewrap"], [*missing]
        # Installing any package replaces files in /etc, and old ones do no harm there.
        self._mounted = Mounted(p for p in mounted_host_paths(profile) if not p.startswith("/etc/"))
        self._lock = threading.RLock()
        self._ended: str | None = None
        self._is_ready, self._unread = False, b""
        self._started = self._idle_after = 0
        self._guarded: tuple[object, ...] = ()
        self._next_sample = 0.0
        self.gateway: Gateway | None = None
        self._sockets: list[int] = []
        self._control, far_end = forks.private_sockets()
        self._control.setsockopt(socket.SOL_SOCKET, socket.SO_PASSCRED, 1)
        self._control.settimeout(START_SECONDS)
        with contextlib.ExitStack() as cleanup:
            last = cleanup.enter_context(contextlib.ExitStack())
            cleanup.enter_context(cgroup or contextlib.nullcontext())
            cleanup.callback(forks.close, self._control, far_end)
            try:
                command = module_command("fumehood.profiles.linux.inside.lasting")
                admit = cgroup.admit if cgroup else None
                self._bwrap = Bwrap(profile, command, far_end.fileno(), admit)
            except OSError as error:
                raise SandboxError(f"the sandbox could not be started: {error}") from error
            cleanup.callback(self._end_processes)
            forks.close(far_end)
            with contextlib.suppress(OSError):  # bubblewrap failed, and will say why.
                channel.send(self._control, setup, cgroup.descriptors if cgroup else ())
            while not (self._is_ready or self._ended) and self._listen(START_SECONDS):
                pass
            if self._is_ready:
                if profile.network:
                    from fumehood.profiles.linux.network import attach

                    self.gateway = attach(profile.network, self._sockets)
                    # Last to end, so that what a job has sent still goes out.
                    last.callback(self.gateway.close)
                self._cleanup = cleanup.pop_all()
                return
        problem = f"the sandbox could not be set up: {self._ended}"
        raise SandboxError(problem if self.pid else self._bwrap.diagnosis())

    def start(self, profile: Profile, job: Job) -> Process:
        process = _Call(self, profile, with_limiter(self._layers, self._missing, self.cgroup))
        request = CallRequest(
            number=0,
            argv=[os.fsencode(word) for word in job.argv],
            env=encoded_environment(profile),
            folder=job.folder,
            seconds=min(job.seconds, profile.limits.seconds or math.inf),
            resident=job.resident,
            fresh_home=job.fresh_home,
            is_server=job.piped,
        )

        def send(descriptors: list[int]) -> int:
            with self._lock:
                self.guard(profile)
                request["number"] = self._started = self._started + 1
                self.tell("start", request, descriptors)
                return self._started

        process.run(job, send)
        return process

    def guard(self, profile: Profile) -> None:
        p = profile
        wanted = (p.hidden, p.protected, p.pinned_links, p.copies, p.home_files)
        with self._lock:
            if wanted != self._guarded:
                self._guarded = wanted
                self.tell("guard", build_guards(profile))

    def environment(self, profile: Profile) -> dict[str, str]:
        return environment(profile)

    def take_traffic(self) -> Traffic:
        return self.gateway.take_between_calls() if self.gateway else Traffic()

    def connect(self, port: int) -> socket.socket | None:
        from fumehood.profiles.linux.network import receive_sockets

        for family, address in ((socket.AF_INET, "127.0.0.1"), (socket.AF_INET6, "::1")):
            near, far = forks.private_sockets()
            with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError, IndexError):
                cleanup.callback(forks.close, near, far)
                self.tell("socket", int(family), [far.fileno()])
                forks.close(far)
                near.settimeout(_ENDING_SECONDS)
                inside = receive_sockets(near)[1][0]
                inside.settimeout(_ENDING_SECONDS)
                if inside.connect_ex((address, port)) == 0:
                    return inside
                inside.close()
        return None

    def has_processes(self) -> bool:
        self._catch_up()
        return not self._ended and self._idle_after != self._started

    def keep_limits(self) -> None:
        if self.cgroup or time.monotonic() < self._next_sample or not self.has_processes():
            return
        began = time.thread_time()
        sample = measure_descendants(self.pid, self.limits.memory)._replace(cpu_seconds=0)
        self._next_sample = time.monotonic() + (time.thread_time() - began) / _SAMPLING_SHARE
        if limit := exceeded(sample, self.limits):
            self.close(f"what ran in it passed the limit on {limit}")

    def why_ended(self) -> str | None:
        self._catch_up()
        if not (self._ended or self._mounted.is_current()):
            self.close("a path that it was granted has been replaced")
        return self._ended

    def close(self, reason: str = "it was closed") -> None:
        with self._lock:
            self._ended, self.is_open = self._ended or reason, False
            self._cleanup.close()

    def tell(self, kind: str, body: Any, descriptors: list[int] | None = None) -> None:
        with self._lock:
            try:
                channel.send(self._control, (kind, body), descriptors or ())
            except OSError:
                self._catch_up()
                self.close("it stopped answering")

    def _end_processes(self) -> None:
        """Process 1 ends the others before it goes, and the kernel does if it is killed."""
        with contextlib.suppress(OSError):
            self._control.shutdown(socket.SHUT_WR)
        self._bwrap.end(_ENDING_SECONDS)

    def _catch_up(self) -> None:
        with self._lock:
            while not self._ended and self._listen(0):
                pass

    def _listen(self, seconds: float) -> bool:
        """False if nothing came. Only our own first process can write here."""
        poller = select.poll()
        poller.register(self._control, select.POLLIN)
        if not poller.poll(seconds * 1000):
            return False
        chunk, sender = receive_with_sender(self._control, self._sockets)
        self.pid = self.pid or sender
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            match line.decode().split(" "):
                case ["idle", number]:
                    self._idle_after = int(number)
                case ["layer", name]:
                    self._layers.append(name)
                case ["missing", name]:
                    self._missing.append(name)
                case ["ready", can_mount]:
                    self._is_ready = True
                    self._missing += ["live-guards"] * (can_mount == "0")
                case ["error", *words]:
                    self._ended = " ".join(words)
        if not chunk:
            self._ended = self._ended or "its first process was killed"
        return True


class _Call(PosixProcess):
    """One call's processes. Those that it leaves in the background are no longer its own."""

    def __init__(self, sandbox: LastingBubblewrap, profile: Profile, layers: Enforcement) -> None:
        super().__init__(profile.limits, layers)
        self._sandbox, self._number, self._is_gone = sandbox, 0, False
        self._breaches = sandbox.cgroup.breaches() if sandbox.cgroup else {}
        self._cpu_at_start: float | None = None

    def run(self, job: Job, send: Callable[[list[int]], int]) -> None:
        """Returns once the tool has started. Raises SandboxEndedError or SandboxError."""
        try:
            if self._sandbox.gateway:
                self.use_gateway(self._sandbox.gateway, job, is_own=False)
            self._begin(job)
            self._number = send([self.far_end.fileno(), *self._streams.child_ends])
            forks.close(self.far_end)
            self._streams.handed_over()
            has_started = self._await_start()
            if self.report.error:
                raise SandboxError(f"the call could not be set up: {self.report.error}")
            if not (has_started or self.report.exit):  # With an exit, only this call was ended.
                raise SandboxEndedError
        except BaseException:
            self.close()
            raise

    def _measure(self) -> Measurement:
        """Memory and processes are the whole sandbox's, and CPU time is this call's."""
        tag, has_started = tags.tag_of_call(self._number), self.report.started
        sample = measure_descendants(
            self._sandbox.pid,
            self._limits.memory,
            is_timed=lambda pid: tags.has_tag(pid, range(tag, tag + 1)),
        )
        # A failed sample is empty, and would charge this call with the resident's whole past.
        if self._cpu_at_start is None and has_started and sample.tasks:
            self._cpu_at_start = sample.cpu_seconds if self._job.resident else 0
        used = 0 if self._cpu_at_start is None else sample.cpu_seconds - self._cpu_at_start
        return sample._replace(cpu_seconds=used)

    def _breach(self) -> Limit | None:
        now = self._sandbox.cgroup.breaches() if self._sandbox.cgroup else {}
        return next((limit for limit in now if now[limit] > self._breaches.get(limit, 0)), None)

    def _end(self) -> None:
        if self.report.exit is None and not self._is_gone:
            forks.close(self.far_end)
            self._stop()
            if not self._link_shows(select.POLLRDHUP, _ENDING_SECONDS):
                self._sandbox.close("it stopped answering")
            self._is_gone = True

    def _conclude(self) -> Outcome:
        log = f"{LOGS}/{self._number}.log"
        # Whoever still holds them must not be left with a broken pipe, or a full one.
        if (pipes := self._streams.open_outputs()) or self.report.jobs:
            self._sandbox.tell("log", log, pipes)
        jobs = tuple(BackgroundJob(pid, words, f"{HOME}/{log}") for pid, words in self.report.jobs)
        return changed(super()._conclude(), jobs=jobs, restarted=self.report.restarted)
