"""A sandbox that is an ordinary process tree. The Seatbelt and directory backends share it.

A tool can kill or stop its first process. So the supervisor itself finds and ends the processes,
keeps the limits, and ends the whole sandbox if that happens.
"""

import contextlib
import math
import os
import pwd
import resource
import socket
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.profiles import forks
from fumehood.profiles.call_process import CallProcess
from fumehood.profiles.inside import channel
from fumehood.profiles.inside.messages import HomeMessage, SessionSetup
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Enforcement, Job, Limit, SandboxError
from fumehood.profiles.posix import LOGS, START_SECONDS
from fumehood.profiles.posix_sandbox import PosixSandbox
from fumehood.profiles.process import Process
from fumehood.profiles.process_tree import ProcessTree
from fumehood.profiles.profile import Profile
from fumehood.profiles.rlimits import file_and_cpu_rlimits
from fumehood.profiles.sandbox import refuse_mounts
from fumehood.profiles.scratch import Scratch, private_scratch
from fumehood.profiles.usage import Measurement

if TYPE_CHECKING:
    from fumehood.profiles.network.access import Network

_LAYERS = ("environment", "rlimits", "best-effort-limits", "best-effort-tree-kill")
# macOS gives a socket 8 KiB, and refuses to pass descriptors on one that is nearly full.
_SOCKET_BUFFER = 1 << 18
_EXIT_SECONDS = 1

# Gives a command that confines itself and then becomes the words after it. It takes the profile,
# the scratch folders, and the gateway's port if there is one.
Wrapper = Callable[[Profile, Scratch, int | None], Sequence[str]]


class NoHandshakeError(SandboxError):
    """The first process never spoke, so the exit status is that of whatever should start it."""

    def __init__(self, status: int, said: str) -> None:
        super().__init__(f"the sandbox did not start (status {status}): {said or 'no message'}")
        self.status = status
        self.said = said


class SessionSandbox(PosixSandbox):
    tree: ProcessTree

    def __init__(self, profile: Profile, enforcement: Enforcement) -> None:
        refuse_mounts(profile)
        applied = replace(enforcement, layers=[*enforcement.layers, *_LAYERS])
        super().__init__(profile, applied, preloads=False)
        self._sees_workspace = profile.access(profile.workspace) != "none"
        self._variables: dict[str, str] = {}
        with contextlib.suppress(KeyError):  # A container's user may have no name.
            self._variables["USER"] = pwd.getpwuid(os.getuid()).pw_name
        self.scratch_size, self._said = 0, ""

    def launch(
        self,
        job: Job,
        wrapper: Wrapper = lambda *_: (),
        must_not_open: Sequence[tuple[str, int]] = (),
    ) -> None:
        """The confinement must refuse each (path, flags) in `must_not_open`, or nothing runs.

        Raises SandboxError, and is then closed.
        """
        with self.starting(job.cancel, lambda: NoHandshakeError(first.returncode, self._said)):
            first = self._spawn(wrapper, must_not_open)

    def start(self, profile: Profile, job: Job) -> Process:
        return super().start(profile, job if self._sees_workspace else replace(job, folder=""))

    def environment(self, profile: Profile) -> dict[str, str]:
        return {**self._variables, **profile.env}

    def home_message(self, profile: Profile) -> HomeMessage:
        files = {name: os.fsencode(text) for name, text in profile.home_files.items()}
        return HomeMessage(copies={}, home_files=files)

    def has_processes(self) -> bool:
        return bool(self.pid) and not self.why_ended() and self.tree.has_processes()

    def why_ended(self) -> str | None:
        if not super().why_ended() and self.pid and self.tree.is_first_stopped():
            self._end_by_force("its first process was stopped")
        return self._why_ended

    def measure(self, number: int) -> Measurement:
        if self.why_ended():
            return Measurement()
        sample = self.tree.sample(number, self._profile.limits.memory)
        if not number and self.is_overfull(self.scratch_size):
            self.close("its background jobs passed the limit on scratch space")
        return sample

    def is_overfull(self, before: int) -> bool:
        """Only growth counts, so that a call can still run to remove files."""
        limit = self._profile.limits.scratch
        return self.count_scratch(enough=max(before, limit)) > max(before, limit)

    def count_scratch(self, enough: float = math.inf) -> int:
        size = self._scratch.used(enough)
        # A count that stopped early must not replace a whole one.
        self.scratch_size = size if size <= enough else max(size, self.scratch_size)
        return size

    def tell(self, kind: str, body: object, descriptors: list[int] | None = None) -> None:
        with self._lock:
            super().tell(kind, body, descriptors)
            # macOS may discard a socket that its sender closes before it has been received.
            deadline = time.monotonic() + START_SECONDS
            while self._taken < self._latest_call and not self.why_ended():
                if self._taken < self._latest_call:
                    self._listen(0.05)
                if time.monotonic() > deadline:
                    self._end_by_force("it stopped answering")

    def _spawn(
        self, wrapper: Wrapper, closed: Sequence[tuple[str, int]]
    ) -> "subprocess.Popen[bytes]":
        profile, port = self._profile, None
        self._scratch = self.cleanup.enter_context(private_scratch(profile))
        scratch = self._scratch._replace(home=profile.home or self._scratch.home)
        folder = profile.workspace if self._sees_workspace else scratch.empty
        self.home, self.own_folders = scratch.home, (scratch.home, scratch.tmp)
        self._variables |= {**scratch.variables, "PWD": folder}
        if profile.network:
            certificates = os.path.join(os.path.dirname(scratch.tmp), "certificates.pem")
            port = self._open_gateway(profile.network, certificates)
            profile = replace(profile, read=(*profile.read, certificates))
        self.control.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _SOCKET_BUFFER)
        self.far_end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _SOCKET_BUFFER)
        link, command = self.far_end.fileno(), module_command("fumehood.profiles.inside.session")
        with forks.no_fork:
            first = subprocess.Popen(
                [*wrapper(profile, scratch, port), *command, str(link)],
                cwd=folder,
                env={},  # A tool can read its parent's environment.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                pass_fds=[link],
                start_new_session=True,
            )
        self.cleanup.callback(self._reap, first)
        self.tree = ProcessTree(first.pid)
        self.pid = first.pid
        self.cleanup.callback(self.tree.kill)
        forks.close(self.far_end)
        setup = SessionSetup(
            workspace=folder,
            persistent=profile.persistent,
            home=self.home,
            home_contents=self.home_message(profile),
            logs=LOGS,
            scratch_limit=profile.limits.scratch,
            # RLIMIT_NPROC is not set, because it would count all of the user's processes.
            rlimits=[(resource.RLIMIT_CORE, 0, 0), *file_and_cpu_rlimits(profile.limits)],
            notifier=None,
            preload=(),
            preload_env={},
            must_not_open=list(closed),
            cache=profile.cache,
        )
        with contextlib.suppress(OSError):  # The wrapper has failed, and will say why.
            channel.send(self.control, setup)
        return first

    def _open_gateway(self, network: "Network", certificates: str) -> int:
        from fumehood.profiles.network.gateway import Gateway
        from fumehood.profiles.network.proxy import ProxyFront

        self.gateway = Gateway(network)
        front = ProxyFront(self.gateway)
        with open(certificates, "x", encoding="ascii") as file:
            file.write(network.certificates)
        self._variables |= network.variables(certificates) | front.variables
        return front.port

    def _new_process(self, profile: Profile) -> CallProcess:
        return _SessionCall(self, profile)

    def _on_closing(self) -> None:
        self.tree.look()  # The first process's signals will cut children from their parents.

    def _on_killed(self) -> None:
        self.close()

    def _end_by_force(self, reason: str) -> None:
        with self._lock:
            self._why_ended = self._why_ended or reason
            self.close()

    def _reap(self, first: "subprocess.Popen[bytes]") -> None:
        assert first.stdout is not None
        with first:
            if not self._is_ready:  # It is about to exit, with a status that gives the cause.
                with contextlib.suppress(subprocess.TimeoutExpired):
                    first.wait(_EXIT_SECONDS)
                os.set_blocking(first.stdout.fileno(), False)
                self._said = (first.stdout.read() or b"").decode(errors="replace").strip()
            first.kill()


class _SessionCall(CallProcess):
    def __init__(self, sandbox: SessionSandbox, profile: Profile) -> None:
        super().__init__(sandbox, profile)
        self._session, self._tree = sandbox, sandbox.tree
        self._scratch_at_start = sandbox.scratch_size
        self._is_settled = False

    def _await_start(self) -> bool:
        has_started = super()._await_start()
        if self.report.pid:
            self._tree.begin(self._number, self.report.pid)
        return has_started

    def _breach(self) -> Limit | None:
        return "disk" if self._session.is_overfull(self._scratch_at_start) else None

    def _stop(self) -> None:
        self._tree.look()  # The first process's signals will cut children from their parents.
        super()._stop()
        if self._job.resident and self.report.pid:  # `os.system` ignores SIGINT while it waits.
            self._tree.kill(self._number, exempt=self.report.pid)

    def _end(self) -> None:
        if self._is_settled:
            return
        if self._session.why_ended():  # Nobody is left to answer.
            self._session.close()
        super()._end()
        if not self._is_persistent:
            self._tree.kill()
        elif self._stopping or self.report.late or not self.report.exit:
            self._tree.kill(self._number, exempt=self.report.pid if self._job.resident else 0)
        else:
            self.report.jobs = self._tree.jobs(self._number, self._job.argv)
            # With these, the first process can end the jobs if the supervisor is killed.
            self._session.tell("groups", self._tree.groups())
        self._tree.finish(self._number)
        if self._is_persistent:  # A sample may have stopped counting, and the next call needs all.
            self._session.count_scratch()
        self._is_settled = True
