"""Starts bubblewrap for one job and owns it until its whole tree is gone."""

import contextlib
import dataclasses
import errno
import functools
import marshal
import os
import re
import shlex
import signal
import socket
import subprocess
import time
from collections.abc import Sequence

from fumehood.profiles.backend import Enforcement, Job, Limit, Outcome, SandboxError, Usage
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.linux import diagnosis, kernel, system
from fumehood.profiles.linux.arguments import Host, bubblewrap_arguments
from fumehood.profiles.linux.cgroup import Cgroup, delegated_parents
from fumehood.profiles.linux.report import Exit, Report
from fumehood.profiles.linux.request import Request, build_request
from fumehood.profiles.profile import Limits, Profile, within_any
from fumehood.profiles.programs import find_trusted_program
from fumehood.profiles.streams import Sink, Streams
from fumehood.profiles.watchdog import TreeMeter, Watchdog

_REQUIRED_FLAGS = {"--as-pid-1", "--cap-drop", "--perms"}
_OPTIONAL_FLAGS = {"--disable-userns", "--size"}
# bubblewrap's own ceiling is 9,000, the command's words included.
_MOST_ARGUMENTS = 8_900


class Bubblewrap:
    enforcement = Enforcement("bubblewrap", "kernel")
    scratch: tuple[str, ...] = system.SCRATCH
    can_mount = True

    def __init__(self) -> None:
        abi = kernel.landlock_abi()
        self.landlock_abi = abi if abi >= kernel.LANDLOCK_USABLE_ABI else 0
        self.cgroup_parents = delegated_parents()

    def system_paths(self) -> list[str]:
        return system.system_paths()

    def describe(self, profile: Profile) -> str:
        files = {path: number for number, path in enumerate(system.stand_in_files(), 10)}
        host = Host(_OPTIONAL_FLAGS, os.getuid() == 0, files, system.private_proc_files())
        words = map(shlex.quote, bubblewrap_arguments(profile, host))
        return "bwrap" + "".join(f"\n  {w}" if w.startswith("--") else f" {w}" for w in words)

    def run(self, profile: Profile, job: Job) -> Outcome:
        program = find_trusted_program("bwrap", profile.untrusted)
        if program is None:
            raise SandboxError(diagnosis.NOT_INSTALLED)
        if profile.overlay and "--overlay" not in _flags(program):
            raise SandboxError("this bubblewrap has no overlays")
        if self.landlock_abi < kernel.LANDLOCK_UNIX_SOCKET_ABI:
            profile = _with_sockets_hidden(profile)
        with contextlib.ExitStack() as cleanup:
            try:
                cgroup = self._new_cgroup(profile.limits, cleanup)
                streams = cleanup.enter_context(Streams(job, profile.limits))
                request = build_request(
                    profile,
                    job,
                    streams=streams.child_ends,
                    terminal=streams.on_terminal,
                    cgroups=cgroup.descriptors if cgroup else (),
                    landlock_abi=self.landlock_abi,
                )
                sandbox = _Sandbox(program, profile, request, streams, cleanup)
            except OSError as error:
                raise SandboxError(f"the sandbox could not be started: {error}") from error
            watchdog = sandbox.supervise(profile.limits, job, cgroup)
            return self._outcome(sandbox, watchdog, streams, cgroup, profile.limits, job)

    def _new_cgroup(self, limits: Limits, cleanup: contextlib.ExitStack) -> Cgroup | None:
        if self.cgroup_parents is not None:
            with contextlib.suppress(OSError):  # The result then names rlimits instead.
                return cleanup.enter_context(Cgroup(self.cgroup_parents, limits))
        return None

    def _outcome(
        self,
        sandbox: "_Sandbox",
        watchdog: Watchdog,
        streams: Streams,
        cgroup: Cgroup | None,
        limits: Limits,
        job: Job,
    ) -> Outcome:
        report = sandbox.report
        limit = watchdog.limit or (cgroup.breach() if cgroup else None)
        if report.error:
            raise SandboxError(f"the sandbox could not be set up: {report.error}")
        if not (report.started or limit or watchdog.stopping):
            said = sandbox.complaints.output().tail.decode(errors="replace")
            raise SandboxError(diagnosis.diagnose(said, diagnosis.Machine.here()))

        ended = report.exit or Exit(-signal.SIGKILL, 0, 0, 0, 0)
        stdout, stderr = streams.stdout.output(), streams.stderr.output()
        limit = limit or _limit_behind(ended, limits, stderr.tail or stdout.tail)
        layers = ["bubblewrap", *report.layers, *(["cgroup"] if cgroup else ["rlimits", "psutil"])]
        missing = list(report.missing)
        if not self.landlock_abi:
            missing.append("landlock")
        if self.landlock_abi < kernel.LANDLOCK_UNIX_SOCKET_ABI:
            missing.append("landlock-unix-sockets")
        return Outcome(
            Enforcement("bubblewrap", "kernel", layers if report.started else [], missing),
            exit_code=128 - ended.code if ended.code < 0 else ended.code,
            killed=ended.code < 0,
            usage=Usage(
                round(time.monotonic() - sandbox.began, 4),
                round(max(ended.cpu_seconds, watchdog.peak.cpu_seconds), 4),
                max(ended.peak_memory, watchdog.peak.memory),
            ),
            stdout=stdout,
            stderr=stderr,
            reply=streams.reply.output(),
            limit=limit if ended.code else None,
            start_error=_start_error(job.argv[0], report.start_errno),
            observed=tuple(report.observed),
        )


class _Sandbox:
    """One running bubblewrap. Leaving `cleanup` ends it, whatever interrupted the caller."""

    def __init__(
        self,
        program: str,
        profile: Profile,
        request: Request,
        streams: Streams,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.began = time.monotonic()
        self.report = Report()
        self.complaints = Sink(keep=0)
        self._streams = streams
        self._request = request
        self._requests, theirs = map(cleanup.enter_context, socket.socketpair())
        reports = streams.pipe_into(self.report.feed)
        complaints = streams.pipe_into(self.complaints.feed)

        files = {
            path: _memory_file(text.encode(), cleanup)
            for path, text in system.stand_in_files().items()
        }
        host = Host(_flags(program), os.getuid() == 0, files, system.private_proc_files())
        arguments = _memory_file(_packed(bubblewrap_arguments(profile, host)), cleanup)
        channels = (theirs.fileno(), reports)
        init = (*module_command("fumehood.profiles.linux.init"), *map(str, channels))
        self._process = subprocess.Popen(
            [program, "--args", str(arguments), "--", *init],
            # Empty, because a process's first environment stays readable in /proc.
            env={},
            stdin=subprocess.DEVNULL,
            stdout=complaints,
            stderr=complaints,
            pass_fds={arguments, *channels, *files.values(), *streams.child_ends}
            | set(request["cgroups"]),
            start_new_session=True,
        )
        cleanup.callback(self._reap)
        theirs.close()
        streams.handed_over(reports, complaints)

    def supervise(self, limits: Limits, job: Job, cgroup: Cgroup | None) -> Watchdog:
        watchdog = Watchdog(
            limits,
            measure=TreeMeter(self._process.pid, limits.memory),
            kernel_breach=cgroup.breach if cgroup else lambda: None,
            stop=self._stop,
            kill=self._process.kill,
            cancel=job.cancel,
        )
        watchdog.start()
        try:
            packed = marshal.dumps(self._request)  # type: ignore[arg-type]
            with contextlib.suppress(ConnectionError):  # bubblewrap failed, and will say why.
                self._requests.sendall(len(packed).to_bytes(8) + packed, socket.MSG_NOSIGNAL)
            self._streams.pump(on_overflow=lambda: watchdog.end("output"))
        finally:
            watchdog.finish()
        return watchdog

    def _stop(self) -> None:
        with contextlib.suppress(OSError):
            self._requests.shutdown(socket.SHUT_WR)

    def _reap(self) -> None:
        self._stop()
        if self.report.exit is None:
            with contextlib.suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
            self._process.kill()
        self._process.wait()


@functools.cache
def _flags(program: str) -> frozenset[str]:
    shown = subprocess.run(
        [program, "--help"], env={}, stdin=subprocess.DEVNULL, capture_output=True, check=False
    )
    text = (shown.stdout + shown.stderr).decode(errors="replace")
    flags = frozenset(re.findall(r"--[a-z0-9-]+", text))
    if not flags:
        raise SandboxError(diagnosis.diagnose(text, diagnosis.Machine.here()))
    if not flags >= _REQUIRED_FLAGS:
        raise SandboxError(diagnosis.TOO_OLD)
    return flags


def _packed(arguments: Sequence[str]) -> bytes:
    if len(arguments) > _MOST_ARGUMENTS:
        raise SandboxError(
            "the sandbox needs more mounts than bubblewrap takes: hide whole folders instead of "
            "scattered files, or choose a smaller workspace"
        )
    return b"".join(os.fsencode(argument) + b"\0" for argument in arguments)


def _memory_file(content: bytes, cleanup: contextlib.ExitStack) -> int:
    descriptor = os.memfd_create("fumehood")
    cleanup.callback(os.close, descriptor)
    os.pwrite(descriptor, content, 0)
    return descriptor


def _with_sockets_hidden(profile: Profile) -> Profile:
    """Without Landlock's help, a host's socket is out of reach only if it is covered."""
    covered = [entry.path for entry in profile.hidden]
    sockets = (entry for entry in profile.sockets if not within_any(entry.path, covered))
    return dataclasses.replace(profile, hidden=(*profile.hidden, *sockets))


def _limit_behind(ended: Exit, limits: Limits, last_words: bytes) -> Limit | None:
    """The limit that made a tool fail before the watchdog saw it, where the signs show one."""
    signalled = -ended.code if ended.code < 0 else ended.code - 128  # As a shell passes it on.
    if ended.scratch_used > limits.scratch or signalled == signal.SIGXFSZ:
        return "disk"
    if os.strerror(errno.EFBIG).encode() in last_words:
        return "disk"
    if signalled == signal.SIGXCPU or ended.cpu_seconds > (limits.cpu_seconds or float("inf")):
        return "cpu"
    return "processes" if ended.leftover_tasks >= limits.processes else None


def _start_error(program: str, number: int | None) -> str | None:
    return None if number is None else f"{program}: {os.strerror(number)}"
