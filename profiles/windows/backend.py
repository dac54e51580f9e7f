"""Directory-only mode on Windows: a working folder, a scrubbed environment and a Job Object.

Nothing here blocks the network, or files outside the workspace.
"""

# Checked on every platform, though only Windows has some of these names.
# mypy: disable-error-code="attr-defined"

import contextlib
import msvcrt
import os
import subprocess
import tempfile
from dataclasses import replace
from pathlib import Path

from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Enforcement, Job, Limit, Outcome, SandboxError
from fumehood.profiles.process import KILLED, Process
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.sandbox import Sandbox, SingleJobSandbox
from fumehood.profiles.usage import Measurement, exceeded
from fumehood.profiles.windows.command_line import (
    UnsafeArgumentError,
    command_line,
    find_program,
    would_leave,
)
from fumehood.profiles.windows.job_object import JobObject
from fumehood.profiles.windows.pipes import Pipes

_LAYERS = ("working-folder", "environment", "job-object")
_CREATE_SUSPENDED = 0x4
_NOT_EXECUTABLE, _NOT_FOUND = 126, 127
# Only the first three descriptors reach a child by number. The worker reads this variable.
_REPLY_VARIABLE = "FUMEHOOD_REPLY_HANDLE"
_PRIVATE_FOLDERS = {
    "HOME": "home",
    "USERPROFILE": "home",
    "APPDATA": r"home\AppData\Roaming",
    "LOCALAPPDATA": r"home\AppData\Local",
    "TEMP": "tmp",
    "TMP": "tmp",
    "TMPDIR": "tmp",
}


class _CannotStartError(Exception):
    """The program's own fault, not ours. The arguments are an exit code and the reason."""


class WindowsDirectory(Backend):
    """Confines nothing, and keeps the limits with a Job Object."""

    enforcement = Enforcement("directory", "directory-only")

    def system_paths(self) -> list[str]:
        return []

    def describe(self, profile: Profile) -> str:
        limits = profile.limits
        cpu = "" if limits.cpu_seconds is None else f", {limits.cpu_seconds:g} s of CPU"
        return (
            "directory-only: the network and files outside the workspace are not blocked\n"
            f"  working folder  {profile.workspace}\n"
            f"  environment     {' '.join(sorted(profile.env))}\n"
            f"  private folders {' '.join(_PRIVATE_FOLDERS)}\n"
            f"  Job Object      {limits.memory} bytes, {limits.processes} processes{cpu}"
        )

    def open(self, profile: Profile, job: Job) -> Sandbox:
        applied = replace(self.enforcement, layers=list(_LAYERS))
        return SingleJobSandbox(lambda profile, job: JobProcess(profile, job, applied))


class JobProcess(Process):
    """A process, and whatever it starts, in one Job Object."""

    def __init__(self, profile: Profile, job: Job, enforcement: Enforcement) -> None:
        super().__init__(profile.limits)
        self._enforcement = enforcement
        self._tree: JobObject | None = None
        self._first: subprocess.Popen[bytes] | None = None
        self._failure: _CannotStartError | None = None
        self._begin(job)
        try:
            environment = _environment(profile, self)
            granted = profile.access(profile.workspace) != "none"
            folder = str(Path(profile.workspace, job.folder)) if granted else environment["TEMP"]
            self._tree = self.enter_context(JobObject(profile.limits))
            self.callback(setattr, self, "_tree", None)
            # Leaving it closes our copies of the child's ends, or no pipe would ever end.
            with Pipes(job, self._sinks) as self._pipes:
                if job.stdio == "pipes":
                    self.stdin, self.stdout, self.stderr = self._pipes.near_ends
                self._first = _start_suspended(job, folder, environment, self._pipes)
                self.callback(self._first.wait)
                self.callback(self._first.kill)  # For one that the job never took in.
                self._tree.adopt(self._first.pid)
            self._watch()
        except _CannotStartError as error:
            self._failure = error
        except BaseException as error:
            self.close()
            if isinstance(error, OSError):
                raise SandboxError(f"the job could not be started: {error}") from error
            raise

    def _pump(self, seconds: float) -> bool:
        try:
            if self._first:
                self._first.wait(seconds)
        except subprocess.TimeoutExpired:
            return False
        self._end()
        self._pipes.drain()
        return True

    def _measure(self) -> Measurement:
        return self._tree.measure() if self._tree else Measurement()

    def _breach(self) -> Limit | None:
        return self._tree.breach() if self._tree else None

    def _stop(self) -> None:
        if self._tree:
            self._tree.kill()

    @property
    def enforcement(self) -> Enforcement:
        return self._enforcement

    def _end(self) -> None:
        if self._tree:
            self._tree.empty()

    def _conclude(self) -> Outcome:
        if self._failure:
            code, reason = self._failure.args
            said = f"{self._job.argv[0]}: {reason}"
            return self._outcome_of(code, Measurement(), None, start_error=said)
        assert self._first is not None
        assert self._tree is not None
        used, code = self._measure(), self._first.returncode
        limit = exceeded(Measurement._make(map(max, used, self._peak)), self._limits)
        if code and (self._stopping or limit == "cpu"):
            code = 128 - KILLED
        used = used._replace(memory=self._tree.peak_memory())
        return self._outcome_of(code, used, limit)


def _environment(profile: Profile, cleanup: contextlib.ExitStack) -> dict[str, str]:
    """The profile's variables, private folders that `cleanup` removes, and a trustworthy PATH."""
    scratch = tempfile.TemporaryDirectory(prefix="fumehood-", ignore_cleanup_errors=True)
    root = Path(cleanup.enter_context(scratch))
    private = {name: str(root / folder) for name, folder in _PRIVATE_FOLDERS.items()}
    for folder in set(private.values()):
        os.makedirs(folder, exist_ok=True)
    for relative, text in profile.home_files.items():
        path = Path(private["HOME"], relative)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(os.fsencode(text))
    if profile.cache:  # Making a link takes a privilege, so programs are told where it is.
        private |= dict.fromkeys(("LOCALAPPDATA", "XDG_CACHE_HOME"), profile.cache)
    private["HOMEDRIVE"], private["HOMEPATH"] = os.path.splitdrive(private["HOME"])
    folders = (
        folder
        for folder in profile.env.get("PATH", "").replace('"', "").split(os.pathsep)
        if Path(folder).is_absolute() and not _may_be_planted(folder, profile)
    )
    return {**profile.env, **private, "PATH": os.pathsep.join(folders)}


def _may_be_planted(folder: str, profile: Profile) -> bool:
    try:
        spellings = (os.path.normpath(folder), os.path.realpath(folder))
    except OSError:
        return True
    return any(within_any(spelling, profile.untrusted) for spelling in spellings)


def _start_suspended(
    job: Job, folder: str, environment: dict[str, str], pipes: Pipes
) -> subprocess.Popen[bytes]:
    folders = list(filter(None, environment["PATH"].split(os.pathsep)))
    program = find_program(job.argv[0], folder, folders, os.path.isfile)
    if program is None:
        raise _CannotStartError(_NOT_FOUND, "No such program (.exe, .com, .bat or .cmd)")
    stdin, stdout, stderr, *reply = pipes.child_ends
    handles = [msvcrt.get_osfhandle(descriptor) for descriptor in reply]
    for handle in handles:
        os.set_handle_inheritable(handle, True)
        environment = {**environment, _REPLY_VARIABLE: str(handle)}
    # A hidden console of its own, unless the host gave it the user's keyboard.
    console = 0 if os.isatty(stdin) else subprocess.CREATE_NO_WINDOW
    try:
        executable, line = command_line(
            program, job.argv[1:], environment, own_console=bool(console)
        )
        if would_leave(executable, folder):
            raise _CannotStartError(_NOT_EXECUTABLE, "cmd.exe needs a workspace on a local drive")
        return subprocess.Popen(
            line,
            executable=executable,
            cwd=folder,
            env=environment,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            startupinfo=subprocess.STARTUPINFO(lpAttributeList={"handle_list": handles}),
            creationflags=_CREATE_SUSPENDED | console,
        )
    except UnsafeArgumentError as error:
        raise _CannotStartError(_NOT_EXECUTABLE, str(error)) from None
    except OSError as error:
        raise _CannotStartError(_NOT_EXECUTABLE, error.strerror) from None
