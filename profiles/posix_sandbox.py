"""The supervisor's end of a sandbox on Linux or macOS, whichever backend has made it."""

import contextlib
import errno
import math
import os
import select
import signal
import socket
import threading
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from fumehood.profiles import forks
from fumehood.profiles.call_process import ENDING_SECONDS, CallProcess
from fumehood.profiles.environment import encoded
from fumehood.profiles.inside import channel
from fumehood.profiles.inside.messages import CallRequest, HomeMessage
from fumehood.profiles.job import Enforcement, Job, Limit, SandboxError, Traffic
from fumehood.profiles.posix import LOGS, START_SECONDS, hangs_up, has_event
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import Sandbox
from fumehood.profiles.usage import Measurement, exceeded

if TYPE_CHECKING:
    from fumehood.profiles.network.gateway import Gateway

# Sampling between calls may take this share of one core.
_SAMPLING_SHARE = 0.05
_LARGEST_LOG = 1 << 20


class PosixSandbox(Sandbox):
    """Talks to the sandbox's first process on a control socket.

    Within `starting`, its maker takes `far_end` to that process and closes it here, and adds to
    `cleanup` whatever must end after the sandbox's processes.
    """

    # The home, as tools see it.
    home: str
    # Its scratch folders, if they lie on the host's disk.
    own_folders: tuple[str, ...] = ()
    # A call's tag is this less its number.
    first_tag = 1 << 60

    def __init__(self, profile: Profile, enforcement: Enforcement, *, preloads: bool) -> None:
        self.enforcement = enforcement
        self.gateway: Gateway | None = None
        # The PID of the first process, as the host sees it.
        self.pid = 0
        self.scratch_used = 0
        self._profile, self._preloads = profile, preloads
        self._home = profile.home_files, profile.copies
        self._lock = threading.RLock()
        self._why_ended: str | None = None
        self._is_ready, self._has_spoken, self._unread = False, False, b""
        self._latest_call = self._idle_after = self._taken = 0
        self._next_sample = 0.0
        # Whether the latest sample was taken, and not put off to save time.
        self._is_sampled = False
        self.control, self.far_end = forks.private_sockets()
        self.control.settimeout(START_SECONDS)
        self.cleanup = contextlib.ExitStack()
        self.cleanup.callback(forks.close, self.control, self.far_end)

    @contextlib.contextmanager
    def starting(
        self, cancel: threading.Event, if_silent: Callable[[], SandboxError] | None = None
    ) -> Iterator[None]:
        """Waits after the block until it is ready. Raises SandboxError, and is then closed.

        `if_silent` gives the error for a first process that has ended without a word.
        """
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise SandboxError(f"the sandbox could not be started: {error}") from error
            raise
        if self.await_ready(START_SECONDS, cancel):
            return
        if cancel.is_set():
            raise SandboxError("the host cancelled the call before it began")
        if if_silent and not self._has_spoken:
            raise if_silent()
        raise SandboxError(f"the sandbox could not be set up: {self._why_ended}")

    def await_ready(self, seconds: float, cancel: threading.Event) -> bool:
        """False if it did not start, and it is then closed. Raises SandboxError."""
        deadline = time.monotonic() + seconds
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close, "it did not start")
            while not self._is_ready:
                if self._why_ended or cancel.is_set() or time.monotonic() > deadline:
                    return False
                self._listen(0.05)
            self._on_ready()
            on_failure.pop_all()
        return True

    def start(self, profile: Profile, job: Job) -> Process:
        def send(descriptors: list[int]) -> int:
            with self._lock:
                if profile.persistent and self._home != (profile.home_files, profile.copies):
                    self._home = profile.home_files, profile.copies
                    self.tell("home", self.home_message(profile))
                self._latest_call += 1
                request = CallRequest(
                    number=self._latest_call,
                    tag=max(0, self.first_tag - self._latest_call),
                    argv=[os.fsencode(word) for word in job.argv],
                    module=job.module if self._preloads else None,
                    env=encoded(self.environment(profile)),
                    folder=job.folder,
                    seconds=min(job.seconds, profile.limits.seconds or math.inf),
                    on_terminal=job.stdio == "terminal",
                    user=job.user,
                    resident=job.resident,
                    fresh_home=job.fresh_home,
                )
                self.tell("start", request, descriptors)
                return self._latest_call

        try:
            process = self._new_process(profile)
            process.run(job, send)
        except OSError as error:
            if error.errno not in (errno.EMFILE, errno.ENFILE):  # These come before it is sent.
                raise
            raise SandboxError(f"the call could not be started: {error}") from error
        return process

    def why_ended(self) -> str | None:
        self._catch_up()
        return self._why_ended

    def has_processes(self) -> bool:
        self._catch_up()
        return not (self._why_ended or self.is_idle)

    @property
    def is_idle(self) -> bool:
        """Whether its first process has said that no other process is left."""
        return self._idle_after == self._latest_call

    def breaches(self) -> dict[Limit, int]:
        """How often the kernel has refused something at each limit."""
        return {}

    def keep_limits(self) -> None:
        self._is_sampled = time.monotonic() >= self._next_sample
        if not (self._is_sampled and self.has_processes()):
            return
        began, limits = time.thread_time(), self._profile.limits
        sample = self.measure(0)._replace(cpu_seconds=0)
        self._next_sample = time.monotonic() + (time.thread_time() - began) / _SAMPLING_SHARE
        if limit := exceeded(sample, limits):
            self.close(f"what ran in it passed the limit on {limit}")

    @abstractmethod
    def measure(self, number: int) -> Measurement:
        """Memory and processes are the whole sandbox's, and CPU time is that of this call."""

    @abstractmethod
    def home_message(self, profile: Profile) -> HomeMessage:
        """The files that its home is to have."""

    def _new_process(self, profile: Profile) -> CallProcess:
        return CallProcess(self, profile)

    def _on_ready(self) -> None:
        """The first process is confined. Raises SandboxError."""

    def _on_closing(self) -> None:
        """The first process is about to be told to end the processes that are left."""

    def _on_killed(self) -> None:
        """The first process has ended, and was not asked to."""

    def _on_the_host(self, path: str) -> str:
        return path

    def take_traffic(self) -> Traffic:
        return self.gateway.take_between_calls() if self.gateway else Traffic()

    def read_log(self, path: str) -> bytes | None:
        # A tool may have left anything there, so no link is followed and only a file is read.
        if os.path.dirname(path) != f"{self.home}/{LOGS}":
            return None
        folder, name = os.path.split(self._on_the_host(path))
        flags = os.O_NOFOLLOW | os.O_NONBLOCK
        deadline = time.monotonic() + 1  # The file is made just after its call has ended.
        while not os.path.lexists(f"{folder}/{name}") and time.monotonic() < deadline:
            time.sleep(0.01)
        with contextlib.suppress(OSError), contextlib.ExitStack() as opened:
            opened.callback(os.close, logs := os.open(folder, flags | os.O_DIRECTORY))
            opened.callback(os.close, log := os.open(name, flags, dir_fd=logs))
            # Once the first process has ended, its PID may be another process's.
            return None if self.why_ended() else os.pread(log, _LARGEST_LOG, 0)
        return None

    def close(self, reason: str = "it was closed") -> None:
        with self._lock, contextlib.ExitStack() as last:
            if not self.is_open:
                return
            self.is_open = False
            # The gateway ends last, so that what a job has sent still goes out. A single job
            # has waited for that already.
            if self.gateway:
                last.callback(self.gateway.close, lambda: not self._profile.persistent)
            last.push(self.cleanup)
            must_wait = self.has_processes()
            self._why_ended = self._why_ended or reason
            if must_wait:
                self._on_closing()
            with contextlib.suppress(OSError):
                self.control.shutdown(socket.SHUT_WR)  # It then kills the others, and ends.
            # While the first process holds the socket open, no other can have its PID.
            if must_wait and not hangs_up(self.control, ENDING_SECONDS):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self.pid, signal.SIGKILL)
                hangs_up(self.control, ENDING_SECONDS)

    def tell(self, kind: str, body: Any, descriptors: list[int] | None = None) -> None:
        with self._lock:
            try:
                channel.send(self.control, (kind, body), descriptors or ())
            except OSError:
                self.close("it stopped answering")

    def _catch_up(self) -> None:
        with self._lock:
            while not self._why_ended and self._listen(0):
                pass

    def _listen(self, seconds: float) -> bool:
        """False if nothing came. Only the first process can write here."""
        if not has_event(self.control, select.POLLIN, seconds):
            return False
        chunk = self._receive()
        self._has_spoken |= bool(chunk)
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            match line.decode().split(" "):
                case ["idle", number]:
                    self._idle_after = int(number)
                case ["taken", number]:
                    self._taken = int(number)
                case ["missing", name]:
                    self.enforcement.missing.append(name)
                case ["ready"]:
                    self._is_ready = True
                case ["error", *words]:
                    self._why_ended = " ".join(words)
        if not chunk:
            self._why_ended = self._why_ended or "its first process was killed"
            self._on_killed()
        return True

    def _receive(self) -> bytes:
        try:
            return self.control.recv(4096)
        except ConnectionError:
            return b""
