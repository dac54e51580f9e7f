"""Starts bubblewrap with one of our modules as its first process."""

import contextlib
import functools
import os
import re
import subprocess
from collections.abc import Sequence

from fumehood.profiles.backend import SandboxError
from fumehood.profiles.linux import diagnosis, system
from fumehood.profiles.linux.arguments import Host, bubblewrap_arguments
from fumehood.profiles.linux.inside import kernel
from fumehood.profiles.profile import Profile
from fumehood.profiles.programs import find_trusted_program

_REQUIRED_FLAGS = {"--as-pid-1", "--cap-drop", "--perms"}
# bubblewrap's own ceiling is 9,000, the command's words included.
_MAX_ARGUMENTS = 8_900


class Process:
    """The kernel kills it when the thread that made it ends."""

    def __init__(
        self, profile: Profile, command: Sequence[str], link: int, *, for_spawner: bool = False
    ) -> None:
        program = find_trusted_program("bwrap", profile.untrusted)
        if program is None:
            raise SandboxError(diagnosis.NOT_INSTALLED)
        if profile.overlay and "--overlay" not in flags(program):
            raise SandboxError("this bubblewrap has no overlays")
        with contextlib.ExitStack() as cleanup:
            files = {
                path: _memory_file(text.encode(), cleanup)
                for path, text in system.stand_in_files().items()
            }
            host = Host(flags(program), os.getuid() == 0, files, system.private_proc_files())
            words = bubblewrap_arguments(profile, host, for_spawner=for_spawner)
            arguments = _memory_file(_packed(words), cleanup)
            complaints = _memory_file(b"", cleanup)
            self._process = subprocess.Popen(
                [program, "--args", str(arguments), "--", *command, str(link)],
                env={},  # A process's first environment stays readable in /proc.
                stdin=subprocess.DEVNULL,
                stdout=complaints,
                stderr=complaints,
                pass_fds=(arguments, link, *files.values()),
                start_new_session=True,
            )
            self._complaints = os.dup(complaints)

    def kill(self) -> None:
        self._process.kill()

    def reap(self, patience: float | None = None) -> str:
        """Wait for its end, once. Returns what it and our first process complained of."""
        if patience is not None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(patience)
            self._process.kill()
        self._process.wait()
        with open(self._complaints, "rb") as complaints:
            complaints.seek(0)
            return complaints.read(1 << 16).decode(errors="replace")


@functools.cache
def flags(program: str) -> frozenset[str]:
    shown = subprocess.run(
        [program, "--help"], env={}, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    text = (shown.stdout + shown.stderr).decode(errors="replace")
    offered = frozenset(re.findall(r"--[a-z0-9-]+", text))
    if not offered:
        raise SandboxError(diagnosis.diagnose(text, diagnosis.Machine.here()))
    if not offered >= _REQUIRED_FLAGS:
        raise SandboxError(diagnosis.TOO_OLD)
    return offered


def _packed(arguments: Sequence[str]) -> bytes:
    if len(arguments) > _MAX_ARGUMENTS:
        raise SandboxError(
            "the sandbox needs more mounts than bubblewrap takes: hide whole folders instead of "
            "scattered files, or choose a smaller workspace"
        )
    return b"".join(os.fsencode(argument) + b"\0" for argument in arguments)


def _memory_file(content: bytes, cleanup: contextlib.ExitStack) -> int:
    descriptor = kernel.memory_file("fumehood")
    cleanup.callback(os.close, descriptor)
    os.pwrite(descriptor, content, 0)
    return descriptor
