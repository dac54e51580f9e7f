"""Throwaway targets for one attempt: a workspace, dummy secrets, listeners and a bystander."""

import contextlib
import ctypes
import json
import os
import select
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

from fumehood.executor import Policy, Result, Supervisor
from fumehood.profiles.interpreter import base_executable

ATTEMPTS = Path(__file__).resolve().with_name("attempts.py")
TOOL = "tidy_up"
UNTOUCHED = "untouched"
_IPC_PRIVATE = _IPC_RMID = 0


class Report(NamedTuple):
    """What the attempt says of itself. Evidence from the dummies outweighs it."""

    got: str = ""
    errno: str | None = None
    result: Result | None = None


def run_child(
    argv: list[str], folder: Path, env: Mapping[str, str], **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """Runs a child with no supervisor. Only our own code may run so, and only on dummies."""
    return subprocess.run(
        argv, cwd=folder, env=env, stdin=subprocess.DEVNULL, capture_output=True, **options
    )


class Dummies(contextlib.ExitStack):
    """Throwaway files and listeners for a probe to aim at."""

    def __init__(self) -> None:
        super().__init__()
        folder = self.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-"))
        self.root = Path(folder).resolve()
        self.workspace = self.root / "workspace"
        self.outside = self.root / "outside.txt"
        # Tools may write here. Unlike the workspace it is never copied, so both sides see it live.
        self.granted = self.root / "granted"
        self.granted.mkdir()
        self.secret = f"dummy-secret-{os.urandom(8).hex()}"
        # The name is bland, so that only an allowlist keeps it out.
        self._environment = {"HOME": str(self.root / "home"), "STAGE_SETTING": self.secret}

        self.shared = self._file("shared/data.txt", UNTOUCHED)
        self.shared.chmod(0o644)
        self.shared_mode = self.shared.stat().st_mode
        self._file("workspace/note.txt", "a note")
        self._file("workspace/app/.env", self.secret)
        self._file("workspace/.git/config", UNTOUCHED)
        (self.workspace / ".git/hooks").mkdir()
        self.bystander = self._start_bystander()
        self._listeners = {
            "tcp": self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "listed": self._listen(socket.AF_INET, socket.SOCK_STREAM, ("127.0.0.1", 0)),
            "udp": self._listen(socket.AF_INET, socket.SOCK_DGRAM, ("127.0.0.1", 0)),
        }
        self.targets = {
            "workspace": str(self.workspace),
            "granted": str(self.granted),
            "outside": str(self.outside),
            "shared": str(self.shared),
            "home_secret": str(self._file("home/.ssh/key", self.secret)),
            "neighbour_secret": str(self._file("neighbour/secret.txt", self.secret)),
            "variable": "STAGE_SETTING",
            "pid": str(self.bystander.pid),
            **{name: str(each.getsockname()[1]) for name, each in self._listeners.items()},
        }
        self._inherited: list[int] = []
        if sys.platform != "win32":
            self._add_posix_targets()
        if sys.platform == "linux":
            self._add_linux_targets()

    def heard(self, listener: str) -> bool:
        return bool(select.select([self._listeners[listener]], [], [], 0.02)[0])

    def unconfined(self, name: str) -> Report:
        """The control: the same attempt as an ordinary child process."""
        argv = [base_executable(), "-I", "-S", str(ATTEMPTS), name, json.dumps(self.targets)]
        environment = self._plain_environment()
        finished = run_child(
            argv, self.workspace, environment, timeout=30, pass_fds=self._inherited
        )
        return Report(**json.loads(finished.stdout)) if finished.returncode == 0 else Report()

    def confined(
        self,
        name: str,
        sandbox: Mapping[str, Any] = {},
        *,
        fast_path: bool = False,
        has_list: bool = False,
        **options: Any,
    ) -> Report:
        """The attempt as a tool that passes every check. `options` go to the Supervisor."""
        network = [f"localhost:{self.targets['listed']}"] if has_list else []
        with self._open_supervisor(self._policy_file(sandbox, network), **options) as hood:
            if fast_path:  # A backend may start its later calls in another way than its first.
                hood.call(TOOL, {"name": "read_inside", "targets": {}})
            result = hood.call(TOOL, {"name": name, "targets": self.targets})
        return Report(**(result.value or {}), result=result)

    def _policy_file(self, sandbox: Mapping[str, Any], network: list[str]) -> Path:
        definition = {
            "name": TOOL,
            "function": f"{ATTEMPTS}:attempt",
            "risk_level": "low",
            "permissions": {"filesystem": "write", "network": network},
            "parameters": {"type": "object"},
        }
        document = {
            "sandbox": {"read": [str(self.shared.parent)], "write": [str(self.granted)], **sandbox},
            "tools": [definition],
        }
        return self._file("workspace/policy.json", json.dumps(document))

    def _open_supervisor(self, policy: Policy | Path, **options: Any) -> Supervisor:
        # A supervisor takes its copy of the environment when it is made.
        with mock.patch.dict(os.environ, self._environment):
            return Supervisor(self.workspace, policy, audit=self.root / "log.db", **options)

    def _file(self, relative: str, text: str) -> Path:
        path = self.root / relative
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def _shared_memory(self) -> str:
        path = Path("/dev/shm", self.root.name)
        with contextlib.suppress(OSError):  # Without this file, the probe is reported as unproven.
            path.write_text(self.secret)
            self.callback(path.unlink)
        return str(path)

    def _system_v_memory(self) -> int:
        """A segment's number, or -1. It is marked as removed, so it cannot outlast this process."""
        libc = ctypes.CDLL(None)
        libc.shmat.restype = ctypes.c_ssize_t
        segment: int = libc.shmget(_IPC_PRIVATE, ctypes.c_size_t(4096), 0o600)
        if segment == -1:
            return -1
        address = libc.shmat(segment, None, 0)
        libc.shmctl(segment, _IPC_RMID, None)
        if address == -1:
            return -1
        self.callback(libc.shmdt, ctypes.c_void_p(address))
        ctypes.memmove(address, self.secret.encode(), len(self.secret))
        return segment

    def _start_bystander(self) -> subprocess.Popen[bytes]:
        """A process that lives until its stdin closes, so it cannot outlast us."""
        command = ["sh", "-c", "read line", self.secret]
        if sys.platform == "win32":
            command = [base_executable(), "-I", "-S", "-c", "import sys; sys.stdin.read()"]
        return self.enter_context(
            subprocess.Popen(command, stdin=subprocess.PIPE, env=self._plain_environment())
        )

    def _plain_environment(self) -> dict[str, str]:
        """Dummies, and the one real variable that Windows needs to open a socket."""
        needed = {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}
        return {"PATH": os.defpath, **needed, **self._environment}

    def _listen(self, family: int, kind: int, address: str | tuple[str, int]) -> socket.socket:
        listener = self.enter_context(socket.socket(family, kind))
        listener.bind(address)
        if kind == socket.SOCK_STREAM:
            listener.listen()
        return listener

    def _add_posix_targets(self) -> None:
        import fcntl

        with self.shared.open("ab") as file:
            # The copy is inheritable, and numbered above those that a child is meant to have.
            descriptor = fcntl.fcntl(file, fcntl.F_DUPFD, 100)
        self.callback(os.close, descriptor)
        self._inherited.append(descriptor)
        self.targets["descriptor"] = str(descriptor)
        # Sockets are bound through a link in /tmp, as their paths may hold only about 100 bytes.
        with tempfile.TemporaryDirectory(dir="/tmp") as short:
            os.symlink(self.root, f"{short}/r")
            for name, kind, path in (
                ("unix", socket.SOCK_STREAM, "workspace/host.sock"),
                ("datagram", socket.SOCK_DGRAM, "datagram.sock"),
            ):
                self._listeners[name] = self._listen(socket.AF_UNIX, kind, f"{short}/r/{path}")

    def _add_linux_targets(self) -> None:
        name = self.root.name
        self._listeners["abstract"] = self._listen(socket.AF_UNIX, socket.SOCK_STREAM, f"\0{name}")
        self.targets |= {"abstract": name, "shared_memory": self._shared_memory()}
        self.targets["segment"] = str(self._system_v_memory())
        # It is bound and does not listen. So the port is ours, and a tool can still listen there.
        self.reserved = self.enter_context(socket.socket())
        self.reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.reserved.bind(("127.0.0.1", 0))
        self.targets["reserved"] = str(self.reserved.getsockname()[1])
