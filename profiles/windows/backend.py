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
import time
from dataclasses import replace
from pathlib import Path

from fumehood.profiles.backend import Enforcement, Job, Limit, Outcome, Output, SandboxError, Usage
from fumehood.profiles.profile import Limits, Profile, within_any
from fumehood.profiles.usage import Sample, Watchdog, exceeded
from fumehood.profiles.windows.command_line import (
    UnsafeArgumentError,
    command_line,
    find_program,
    would_leave,
)
from fumehood.profiles.windows.job_object import JobObject
from fumehood.profiles.windows.pipes import WAIT_STEP, Pipes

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


class WindowsDirectory:
    enforcement = Enforcement("directory", "directory-only")
    scratch: tuple[str, ...] = ()
    can_mount = False

    def close(self) -> None:
        """Nothing is kept between jobs."""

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

    def run(self, profile: Profile, job: Job) -> Outcome:
        began = time.monotonic()
        in_force = replace(self.enforcement, layers=list(_LAYERS))
        with contextlib.ExitStack() as cleanup:
            try:
                environment = _environment(profile, cleanup)
                granted = profile.access(profile.workspace) != "none"
                folder = profile.workspace if granted else environment["TEMP"]
                pipes = cleanup.enter_context(Pipes(job, profile.limits))
                tree = cleanup.enter_context(JobObject(profile.limits))
                process = _start_suspended(job, folder, environment, pipes)
                cleanup.callback(process.wait)
                cleanup.callback(process.kill)  # For one that the job never took in.
                tree.adopt(process.pid)
            except _CannotStartError as error:
                code, reason = error.args
                said = f"{job.argv[0]}: {reason}"
                nothing = Output()
                usage = Usage(0, 0, 0)
                return Outcome(in_force, code, False, usage, nothing, nothing, start_error=said)
            except OSError as error:
                raise SandboxError(f"the job could not be started: {error}") from error
            watchdog = _supervise(process, tree, pipes, profile.limits, job)
            peak = Sample._make(map(max, watchdog.peak, tree.measure()))
            limit = watchdog.limit or tree.breach() or exceeded(peak, profile.limits)
            code = process.returncode
            return Outcome(
                in_force,
                exit_code=code,
                killed=bool(code) and (watchdog.stopping or limit == "cpu"),
                usage=Usage(
                    round(time.monotonic() - began, 4),
                    round(peak.cpu_seconds, 4),
                    max(peak.memory, tree.peak_memory()),
                ),
                stdout=pipes.stdout.output(),
                stderr=pipes.stderr.output(),
                reply=pipes.reply.output(),
                limit=limit if code else None,
            )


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
        executable, line = command_line(program, job.argv[1:], environment)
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


def _supervise(
    process: subprocess.Popen[bytes], tree: JobObject, pipes: Pipes, limits: Limits, job: Job
) -> Watchdog:
    """Returns when the first process has ended, and the rest of its tree with it."""

    def breach() -> Limit | None:
        return "output" if pipes.overflowed else tree.breach()

    pipes.close()  # Our copies of the child's ends, or no pipe would ever end.
    watchdog = Watchdog(
        limits,
        measure=tree.measure,
        kernel_breach=breach,
        stop=tree.kill,
        kill=tree.kill,
        cancel=job.cancel,
    )
    watchdog.start()
    try:
        while process.returncode is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(WAIT_STEP)
    finally:
        watchdog.finish()
    tree.empty()
    pipes.drain()
    return watchdog
