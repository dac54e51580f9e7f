"""The supervisor's end of a root server, and of the overlays that it mounts."""

import contextlib
import json
import math
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from fumehood.profiles import forks
from fumehood.profiles.inside import channel
from fumehood.profiles.interpreter import base_executable, module_command
from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux import ids, seccomp
from fumehood.profiles.linux.bubblewrap import diagnosis
from fumehood.profiles.posix import START_SECONDS
from fumehood.profiles.programs import find_trusted_program, system_program

_MODULE = "fumehood.profiles.linux.inside.root_server"
_ENDED = "the image's server has ended; make a new supervisor"
# Measuring a root may take this share of the time.
_MEASURING_SHARE, _SHORTEST_REST = 0.05, 0.2


class RootServer:
    """Relative paths start from `folder`. Every method raises SandboxError."""

    def __init__(
        self,
        folder: str,
        untrusted: Sequence[str],
        preload: Sequence[str] = (),
        admit: Callable[[int], None] | None = None,
    ) -> None:
        """`admit` is as in `cgroup.Parents`."""
        program = find_trusted_program("bwrap", untrusted)
        if program is None:
            raise SandboxError(diagnosis.NOT_INSTALLED)
        self.folder, self.has_users = folder, ids.subordinate_ids() is not None
        self._lock = threading.Lock()
        self._control, far_end = forks.private_sockets()
        self._control.settimeout(START_SECONDS)
        with contextlib.ExitStack() as cleanup:
            cleanup.callback(forks.close, self._control, far_end)
            try:
                self._start(program, far_end, admit, cleanup)
                setup = {
                    "preload": preload,
                    "id_map": b"0 0 1\n" + b"1 1 %d" % ids.OTHER_USERS * self.has_users,
                    "allowlist": seccomp.allowlist(for_root_server=True),
                    "seccomp_call": seccomp.call_number("seccomp"),
                    "clone_call": seccomp.call_number("clone"),
                }
                channel.send(self._control, setup)
            except OSError as error:
                raise SandboxError(f"the image's server could not be started: {error}") from None
            self._cleanup = cleanup.pop_all()

    def ask(self, kind: str, *arguments: object) -> Any:
        line = self.send(kind, *arguments)
        try:
            value, error = channel.receive(line)[0]
        except (OSError, EOFError):
            raise SandboxError(_ENDED) from None
        finally:
            forks.close(line)
        if error:
            raise SandboxError(error)
        return value

    def send(self, kind: str, *arguments: object) -> socket.socket:
        """Gives a socket that leads to the process which serves the request."""
        near, far = forks.private_sockets()
        try:
            with self._lock:
                channel.send(self._control, (kind, arguments), [far.fileno()])
        except OSError:
            forks.close(near)
            raise SandboxError(_ENDED) from None
        finally:
            forks.close(far)
        return near

    def remove(self, *paths: str) -> None:
        self.ask("remove", system_program("rm"), [*paths])

    def close(self) -> None:
        self._cleanup.close()

    def _start(
        self,
        program: str,
        link: socket.socket,
        admit: Callable[[int], None] | None,
        cleanup: contextlib.ExitStack,
    ) -> None:
        (waiting, go), (info, telling) = forks.private_pipe(), forks.private_pipe()
        python = base_executable()
        argv = [program, "--unshare-user", "--unshare-uts", "--unshare-cgroup-try"]
        argv += ["--hostname", "fumehood", "--cap-add", "ALL", "--dev-bind", "/", "/"]
        # A tool can reach our interpreter through /proc/self/exe, and must not change its mode.
        argv += ["--ro-bind", python, python, "--chdir", self.folder]
        argv += ["--userns-block-fd", str(waiting.fileno()), "--info-fd", str(telling.fileno())]
        with contextlib.ExitStack() as opened:
            opened.callback(forks.close, waiting, go, info, telling, link)
            with forks.no_fork:
                process = subprocess.Popen(
                    [*argv, "--", *module_command(_MODULE), str(link.fileno())],
                    env={},
                    stdin=subprocess.DEVNULL,
                    stdout=subprocess.DEVNULL,
                    stderr=subprocess.DEVNULL,
                    pass_fds=(waiting.fileno(), telling.fileno(), link.fileno()),
                    start_new_session=True,
                )
            cleanup.callback(self._end, process)
            forks.close(telling)
            said = b""
            while b"}" not in said:
                piece = info.read(4096)
                if not piece:
                    raise OSError("bubblewrap was refused a user namespace, or is set-user-ID")
                said += piece
            pid = json.loads(said)["child-pid"]
            ids.map_ids(pid)
            if admit:
                admit(pid)

    def _end(self, process: subprocess.Popen[bytes]) -> None:
        forks.close(self._control)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(START_SECONDS)


class Overlay:
    """One mount of a root. `room` gives the bytes that tools may add to it."""

    def __init__(
        self, server: RootServer, folder: str, lower: list[str], room: Callable[[], int]
    ) -> None:
        """`lower` starts with the top layer. The new upper layer is `files` in `folder`."""
        self.server, self.room, self.used = server, room, 0.0
        self.path, self.upper = f"{folder}/root", f"{folder}/files"
        top = os.stat(os.path.join(server.folder, lower[0]))
        for name in (self.path, self.upper, f"{folder}/work"):
            os.makedirs(os.path.join(server.folder, name))
        # The upper layer gives / its mode.
        os.chmod(os.path.join(server.folder, self.upper), top.st_mode & 0o1777 | 0o700)
        try:
            server.ask("mount", self.path, lower, self.upper, f"{folder}/work")
        except SandboxError as error:
            raise SandboxError(
                f"no overlay could be mounted in {server.folder} ({error}). It needs Linux 5.12, "
                "and a local file system that is not an overlay itself; put the audit log on one"
            ) from None
        self._lock = threading.Lock()
        self._ahead: list[socket.socket] = []
        self._breaches, self._free = 0, shutil.disk_usage(server.folder).free
        self._due = time.monotonic() + _SHORTEST_REST

    def start_ahead(self) -> None:
        """Has the next sandbox's namespaces made now, while the supervisor does other work."""
        self._ahead.append(self.server.send("sandbox"))

    def new_sandbox(self) -> socket.socket:
        """Leads to a first process that waits for its `ImageSetup`."""
        with contextlib.suppress(IndexError):
            return self._ahead.pop()
        return self.server.send("sandbox")

    def unmount(self) -> None:
        while self._ahead:
            forks.close(self._ahead.pop())
        self.server.ask("unmount", self.path)

    @property
    def is_full(self) -> bool:
        return self.used > self.room()

    def breaches(self, workspace: str | None) -> int:
        """How often it has been seen to grow beyond its room. `workspace` is as in `layers.size`.

        Measuring is slow, so it is done only now and then, unless the disk's free space has
        fallen by enough.
        """
        with self._lock:
            began, room = time.monotonic(), self.room()
            free = shutil.disk_usage(self.server.folder).free
            if began > self._due or self.used + max(0, self._free - free) > room:
                try:
                    used = self.server.ask("size", self.upper, workspace)
                except SandboxError:
                    used = math.inf  # A root that cannot be measured counts as full.
                self._breaches += used > max(room, self.used)
                self.used, self._free = used, free
                rest = (time.monotonic() - began) / _MEASURING_SHARE
                self._due = time.monotonic() + max(_SHORTEST_REST, rest)
            return self._breaches
