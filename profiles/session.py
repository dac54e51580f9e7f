"""Runs a job as an ordinary process tree. The Seatbelt and directory backends share it."""

import contextlib
import marshal
import os
import pwd
import resource
import subprocess
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.profiles import forks
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.job import Enforcement, Job, Limit, SandboxError
from fumehood.profiles.posix import START_SECONDS, PosixProcess
from fumehood.profiles.process_tree import ProcessTree
from fumehood.profiles.profile import Profile
from fumehood.profiles.rlimits import file_and_cpu_rlimits
from fumehood.profiles.scratch import Scratch, private_scratch
from fumehood.profiles.sink import Sink
from fumehood.profiles.usage import Measurement

if TYPE_CHECKING:
    from fumehood.profiles.network.access import Network

_LAYERS = ("environment", "rlimits", "best-effort-limits", "best-effort-tree-kill")


class NoHandshakeError(SandboxError):
    """The launcher never spoke, so the exit status belongs to whatever should have started it."""

    def __init__(self, status: int, said: str) -> None:
        super().__init__(f"the launcher did not start (status {status}): {said or 'no message'}")
        self.status = status
        self.said = said


class SessionProcess(PosixProcess):
    """A launcher that leads a session of its own, and the tool that it has started."""

    def __init__(
        self,
        profile: Profile,
        job: Job,
        enforcement: Enforcement,
        wrapper: Callable[[Scratch, int | None], Sequence[str]] = lambda *_: (),
        must_not_open: Sequence[tuple[str, int]] = (),
    ) -> None:
        """`wrapper` gives a command that confines itself and then becomes the words after it.
        It gets the scratch folders, and the gateway's port if there is one.

        The confinement must refuse each (path, flags) in `must_not_open`, or nothing runs.
        """
        super().__init__(
            profile.limits, replace(enforcement, layers=[*enforcement.layers, *_LAYERS])
        )
        self._tree: ProcessTree | None = None
        try:
            self._scratch = self.enter_context(private_scratch(profile))
            port = None
            if profile.network:
                profile, port = self._with_proxy(profile, profile.network, job)
            self._launch(profile, job, wrapper(self._scratch, port), must_not_open)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise SandboxError(f"the call could not be started: {error}") from error
            raise

    def _with_proxy(self, profile: Profile, network: "Network", job: Job) -> tuple[Profile, int]:
        from fumehood.profiles.network.gateway import Gateway
        from fumehood.profiles.network.proxy import ProxyFront

        gateway = Gateway(network)
        self.use_gateway(gateway, job, is_own=True)
        front, path = ProxyFront(gateway), os.path.join(self._scratch.home, ".certificates.pem")
        with open(path, "x", encoding="ascii") as file:
            file.write(network.certificates)
        env = {**network.variables(path), **front.variables, **profile.env}
        return replace(profile, env=env), front.port

    def _launch(
        self, profile: Profile, job: Job, wrapper: Sequence[str], closed: Sequence[tuple[str, int]]
    ) -> None:
        self._begin(job)
        scratch, streams, complaints = self._scratch, self._streams, Sink(keep=0)
        inside = os.path.normpath(os.path.join(profile.workspace, job.folder))
        folder = scratch.empty if profile.access(profile.workspace) == "none" else inside
        env = {**scratch.variables, "PWD": folder}
        with contextlib.suppress(KeyError):  # A container's user may have no name.
            env["USER"] = pwd.getpwuid(os.getuid()).pw_name
        request = {
            "argv": [os.fsencode(word) for word in job.argv],
            "env": {os.fsencode(k): os.fsencode(v) for k, v in {**env, **profile.env}.items()},
            "streams": streams.child_ends,
            "terminal": streams.on_terminal,
            # RLIMIT_NPROC is not set, because it would count all of the user's processes.
            "rlimits": [(resource.RLIMIT_CORE, 0, 0), *file_and_cpu_rlimits(profile.limits)],
            "must_not_open": list(closed),
        }
        link, said = self.far_end.fileno(), streams.pipe_into(complaints.feed)
        with forks.no_fork:
            launcher = subprocess.Popen(
                [*wrapper, *module_command("fumehood.profiles.inside.launcher"), str(link)],
                cwd=folder,
                env={},  # The tool can read its parent's environment.
                stdin=subprocess.DEVNULL,
                stdout=said,
                stderr=said,
                pass_fds={link, *streams.child_ends},
                start_new_session=True,
            )
        self._tree = ProcessTree(launcher.pid, profile.limits.memory)
        self.callback(launcher.wait)  # Reaped after the tree, so that no stranger gets its PID.
        forks.close(self.far_end)
        streams.handed_over(said)
        self._watch()  # Nothing inside keeps the time.
        self.link.settimeout(START_SECONDS)
        packed = marshal.dumps(request)
        with contextlib.suppress(OSError):  # The wrapper failed, and will say why.
            self.link.sendall(len(packed).to_bytes(8) + packed)
        if not self._await_start():
            streams.drain()
            self.close()
            if self.report.error:
                raise SandboxError(f"the call could not be set up: {self.report.error}")
            words = complaints.tail.decode(errors="replace").strip()
            raise NoHandshakeError(launcher.returncode, words)

    def _measure(self) -> Measurement:
        return self._tree.sample() if self._tree else Measurement()

    def _breach(self) -> Limit | None:
        return "disk" if self._scratch.holds_more_than(self._limits.scratch) else None

    def _stop(self) -> None:
        if tree := self._tree:
            tree.kill()

    def _end(self) -> None:
        self._stop()
        self._tree = None
