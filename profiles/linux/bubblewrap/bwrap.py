"""Starts bubblewrap with one of our modules as its first process."""

import contextlib
import functools
import os
import queue
import re
import stat
import subprocess
import threading
from collections.abc import Callable, Sequence
from typing import Any

from fumehood.profiles import forks
from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux import system
from fumehood.profiles.linux.bubblewrap import diagnosis
from fumehood.profiles.linux.bubblewrap.arguments import BwrapFeatures, bubblewrap_arguments
from fumehood.profiles.linux.inside import kernel
from fumehood.profiles.profile import Profile
from fumehood.profiles.programs import find_trusted_program

_REQUIRED_FLAGS = {"--as-pid-1", "--cap-drop", "--perms"}
_REFUSED_IF_SET_USER_ID = {"--cap-add", "--disable-userns", "--overlay", "--size"}
# bubblewrap's own ceiling is 9,000, the command's words included.
_MAX_ARGUMENTS = 8_900
_LONGEST_WAIT = 20
_QUIETLY: dict[str, Any] = {
    "env": {},
    "input": b"",
    "capture_output": True,
    "timeout": _LONGEST_WAIT,
}


class Bwrap:
    """One bubblewrap process, and the thread that started it: the kernel ends both together."""

    def __init__(
        self,
        profile: Profile,
        command: Sequence[str],
        link: int,
        admit: Callable[[int], None] | None,
        *,
        for_server: bool = False,
    ) -> None:
        """`admit` is as in `cgroup.Parents`. Raises SandboxError or OSError."""
        program = find_trusted_program("bwrap", profile.untrusted)
        if program is None:
            raise SandboxError(diagnosis.NOT_INSTALLED)
        if profile.additions and "--overlay" not in flags(program):
            raise SandboxError("this bubblewrap has no overlays")
        self._ended = threading.Event()
        self._said = ""
        with contextlib.ExitStack() as cleanup:
            files = {
                path: _memory_file(os.fsencode(text), cleanup)
                for path, text in system.stand_in_files(profile).items()
            }
            features = BwrapFeatures(
                flags(program), os.getuid() == 0, files, system.private_proc_files()
            )
            words = bubblewrap_arguments(profile, features, for_server=for_server)
            packed = _packed(words)
            # bubblewrap starts nothing until it has read this pipe, so `admit` can move it first.
            reader, writer = forks.private_pipe()
            cleanup.callback(forks.close, reader, writer)
            argv = [program, "--args", str(reader.fileno()), "--", *command, str(link)]
            started: queue.SimpleQueue[subprocess.Popen[bytes] | OSError] = queue.SimpleQueue()
            parts = argv, (reader.fileno(), link, *files.values()), started
            threading.Thread(target=self._host, args=parts, name="bwrap", daemon=True).start()
            process = started.get()
            if isinstance(process, OSError):
                raise process
            self._process = process
            forks.close(reader)
            try:
                if admit:
                    admit(process.pid)
                while packed:
                    packed = packed[writer.write(packed) :]
            except BrokenPipeError:
                pass  # bubblewrap has failed, and will say why.
            except BaseException:
                self.end()  # If the pipe closed first, bubblewrap would run with half its mounts.
                raise

    def end(self, patience: float = 0) -> None:
        """Waits this long for bubblewrap to end, and then kills it and all that is inside."""
        if not self._ended.wait(patience):
            self._process.kill()
            self._ended.wait(_LONGEST_WAIT)

    def diagnosis(self) -> str:
        """Why bubblewrap has ended without starting a tool."""
        return diagnosis.diagnose(self._said, diagnosis.Machine.here(), self._process.returncode)

    def _host(
        self, argv: list[str], passed: Sequence[int], started: "queue.SimpleQueue[Any]"
    ) -> None:
        try:
            with open(kernel.memory_file("fumehood"), "rb") as complaints:
                with forks.no_fork:
                    process = subprocess.Popen(
                        argv,
                        env={},  # A process's first environment stays readable in /proc.
                        stdin=subprocess.DEVNULL,
                        stdout=complaints,
                        stderr=complaints,
                        pass_fds=passed,
                        start_new_session=True,
                    )
                started.put(process)
                process.wait()
                self._said = os.pread(complaints.fileno(), 1 << 16, 0).decode(errors="replace")
        except OSError as error:
            started.put(error)
        finally:
            self._ended.set()


def why_unusable(untrusted: Sequence[str]) -> str | None:
    """None unless it surely cannot start here. A failure that may pass is left to a call."""
    program = find_trusted_program("bwrap", untrusted)
    if program is None:
        return diagnosis.NOT_INSTALLED
    try:
        return _trial(program)
    except (OSError, subprocess.TimeoutExpired):
        return None


@functools.cache
def _trial(program: str) -> str | None:
    """Makes the namespaces and the mounts that a machine may refuse, and runs nothing of ours."""
    command = [program, "--unshare-all", "--unshare-user", "--as-pid-1", "--ro-bind", "/", "/"]
    command += ["--perms", "0755", "--dir", "/dev", "--dev", "/dev", "--proc", "/proc"]
    with forks.no_fork:
        ran = subprocess.run([*command, program, "--version"], check=False, **_QUIETLY)
    if ran.returncode <= 0:
        return None
    said = ran.stderr.decode(errors="replace")
    return diagnosis.diagnose(said, diagnosis.Machine.here(), ran.returncode)


@functools.cache
def flags(program: str) -> frozenset[str]:
    try:
        with forks.no_fork:
            shown = subprocess.run([program, "--help"], check=False, **_QUIETLY)
    except subprocess.TimeoutExpired:
        raise SandboxError(f"{program} --help did not answer; reinstall bubblewrap") from None
    text = (shown.stdout + shown.stderr).decode(errors="replace")
    offered = frozenset(re.findall(r"--[a-z0-9-]+", text))
    if not offered:
        raise SandboxError(diagnosis.diagnose(text, diagnosis.Machine.here(), shown.returncode))
    if not offered >= _REQUIRED_FLAGS:
        raise SandboxError(diagnosis.TOO_OLD)
    is_set_user_id = os.stat(program).st_mode & stat.S_ISUID and os.getuid() != 0
    return offered - _REFUSED_IF_SET_USER_ID if is_set_user_id else offered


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
