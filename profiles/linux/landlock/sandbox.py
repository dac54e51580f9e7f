"""Starts a Landlock sandbox's first process, with its scratch folders and its gateway."""

import contextlib
import os
import pwd
import signal
import subprocess
import sys
import time

from fumehood.profiles import forks
from fumehood.profiles.call_process import ENDING_SECONDS
from fumehood.profiles.environment import encoded
from fumehood.profiles.inside import channel
from fumehood.profiles.inside.messages import HomeMessage
from fumehood.profiles.interpreter import library_folders, module_command
from fumehood.profiles.job import Enforcement, Job, SandboxError
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.cgroup import Cgroup
from fumehood.profiles.linux.inside import processes
from fumehood.profiles.linux.inside.messages import LandlockSetup, Proxy
from fumehood.profiles.linux.landlock import filters
from fumehood.profiles.linux.landlock.rules import Rules
from fumehood.profiles.linux.sandbox import LinuxSandbox
from fumehood.profiles.linux.setup import rlimits
from fumehood.profiles.network.access import Network
from fumehood.profiles.posix import LOGS
from fumehood.profiles.profile import Profile
from fumehood.profiles.scratch import private_folder

_INIT = "fumehood.profiles.linux.inside.landlock.init"
# Git stops at a file that it can see and cannot read. Under bubblewrap it does not see these.
_VARIABLES = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"}
# Otherwise a program would ask the gateway for the sandbox's own servers.
_DIRECT = dict.fromkeys(("NO_PROXY", "no_proxy"), "localhost,127.0.0.1,::1")
# The rlimit counts all of the user's tasks. It only stops a flood between two samples.
_ROOM_FOR_THE_HOST = 4096


class LandlockSandbox(LinuxSandbox):
    def __init__(
        self, profile: Profile, enforcement: Enforcement, cgroup: Cgroup | None, job: Job
    ) -> None:
        super().__init__(profile, enforcement, cgroup, preloads=job.module is not None)
        self.cleanup.enter_context(cgroup or contextlib.nullcontext())
        self._variables = dict(_VARIABLES)
        with contextlib.suppress(KeyError):  # A container's user may have no name.
            self._variables["USER"] = pwd.getpwuid(os.getuid()).pw_name

    def launch(self, rules: Rules, job: Job, abi: int, tcp_key: bytes | None) -> None:
        """Raises OSError or SandboxError, and must then be closed."""
        profile = self._profile
        root = self.cleanup.enter_context(private_folder(profile))
        with forks.no_fork:
            # The Python that we run in, so that a function finds its packages.
            command = [os.path.abspath(sys.executable), *module_command(_INIT)[1:]]
            first = subprocess.Popen(
                [*command, str(self.far_end.fileno())],
                cwd="/",
                env={},  # A process's first environment stays readable in /proc.
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[self.far_end.fileno()],
                start_new_session=True,
            )
        self.cleanup.callback(self._reap, first)
        forks.close(self.far_end)
        if self.cgroup and self.cgroup.admit:
            self.cgroup.admit(first.pid)

        self.home = profile.home or f"{root}/home"
        scratch = [f"{root}/{name}" for name in ("home", "tmp", "shm")]
        self.own_folders = (self.home, *scratch)
        for folder in scratch:
            os.mkdir(folder, 0o700)
        self._variables |= {"HOME": self.home, "TMPDIR": f"{root}/tmp", "PWD": profile.workspace}
        self._variables["TMPPREFIX"] = f"{root}/tmp/zsh"  # For zsh's here-documents.
        certificates = f"{root}/certificates.pem"
        proxy = self._open_gateway(profile.network, certificates) if profile.network else None
        setup = LandlockSetup(
            workspace=profile.workspace,
            persistent=profile.persistent,
            home=self.home,
            home_contents=self.home_message(profile),
            logs=LOGS,
            scratch=scratch,
            scratch_limit=profile.limits.scratch,
            rlimits=rlimits(profile.limits, None if self.cgroup else _task_ceiling(profile)),
            landlock_abi=abi,
            writable=[*rules.writable, *scratch],
            granted_sockets=list(profile.granted_sockets),
            allowlist=filters.allowlist(),
            denylist=seccomp.denylist(profile.tracing),
            notifier=filters.notifier(abi, job.observe),
            seccomp_call=seccomp.call_number("seccomp"),
            explains=job.observe,
            preload=job.preload,
            preload_env=encoded(self.environment(profile)) if job.module else {},
            readable=[*rules.readable, *([certificates] if proxy else [])],
            hidden=rules.hidden,
            scratch_root=root,
            shared_memory=f"{root}/shm",
            cache=profile.cache,
            renews_scratch=not (profile.persistent or job.stateless),
            proxy=proxy,
            tcp_key=tcp_key,
            published=list(profile.published),
            import_path=library_folders(),
        )
        channel.send(self.control, setup, self.cgroup.descriptors if self.cgroup else ())

    def environment(self, profile: Profile) -> dict[str, str]:
        return {**self._variables, **profile.env}

    def home_message(self, profile: Profile) -> HomeMessage:
        files = {name: os.fsencode(text) for name, text in profile.home_files.items()}
        return HomeMessage(copies={}, home_files=files)

    def _open_gateway(self, network: Network, certificates: str) -> Proxy:
        from fumehood.profiles.network.gateway import Gateway
        from fumehood.profiles.network.hosts import is_localhost
        from fumehood.profiles.network.proxy import ProxyFront

        self.gateway = Gateway(network)
        front = ProxyFront(self.gateway)
        with open(certificates, "x", encoding="ascii") as file:
            file.write(network.certificates)
        self._variables |= network.variables(certificates) | front.variables | _DIRECT
        local = [host.port for host in network.allowed if is_localhost(host.name)]
        return Proxy(port=front.port, authorization=front.authorization, forwarded=local)

    def _on_killed(self) -> None:
        self.close()

    def _reap(self, first: "subprocess.Popen[bytes]") -> None:
        try:
            first.wait(ENDING_SECONDS)
        except subprocess.TimeoutExpired:
            first.kill()
        if first.wait() < 0:
            self._kill_orphans()

    def _kill_orphans(self) -> None:
        """The first process was killed from outside, so its tools have passed to another parent."""
        tags = range(self.first_tag - self._latest_call, self.first_tag)
        deadline = time.monotonic() + ENDING_SECONDS
        while self.first_tag >= 1 << 60 and time.monotonic() < deadline:
            pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
            left = processes.running([pid for pid in pids if processes.has_tag(pid, tags)])
            if not left:
                return
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def _task_ceiling(profile: Profile) -> int:
    try:
        with open("/proc/loadavg", encoding="ascii") as file:
            everyones = int(file.read().split()[3].partition("/")[2])
    except (OSError, ValueError, IndexError) as error:
        raise SandboxError(f"/proc/loadavg cannot be read: {error}") from None
    return everyones + profile.limits.processes + _ROOM_FOR_THE_HOST
