"""Runs one job as an ordinary process tree. The Seatbelt and directory backends share it."""

import contextlib
import marshal
import os
import pwd
import resource
import signal
import socket
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypedDict

from fumehood.profiles.backend import Enforcement, Job, Outcome, SandboxError, Usage
from fumehood.profiles.interpreter import module_command
from fumehood.profiles.process_tree import ProcessTree
from fumehood.profiles.profile import Limits, Profile
from fumehood.profiles.rlimits import file_and_cpu_rlimits, rlimit_behind
from fumehood.profiles.scratch import Scratch
from fumehood.profiles.sink import Sink
from fumehood.profiles.streams import Streams
from fumehood.profiles.usage import Watchdog

LAYERS = ("environment", "rlimits", "best-effort-limits", "best-effort-tree-kill")
# Enough reads to empty the largest pipe or terminal buffer.
_DRAINING_ROUNDS = 64


class Request(TypedDict):
    argv: list[bytes]
    env: dict[bytes, bytes]
    streams: list[int]
    terminal: bool
    rlimits: list[tuple[int, int, int]]
    # (path, flags) pairs that the confinement must refuse, or nothing runs.
    must_not_open: list[tuple[str, int]]


class NoHandshakeError(SandboxError):
    """The launcher never spoke, so the exit status belongs to whatever should have started it."""

    def __init__(self, status: int, said: str) -> None:
        super().__init__(f"the launcher did not start (status {status}): {said or 'no message'}")
        self.status = status
        self.said = said


@dataclass
class _Report:
    """What the launcher said. The lines are described there."""

    started: bool = False
    error: str | None = None
    start_errno: int | None = None
    code: int = -signal.SIGKILL  # Negative for a signal.
    cpu_seconds: float = 0
    peak_memory: int = 0

    def read(self, line: bytes) -> None:
        match line.decode("ascii", "replace").split():
            case ["started"]:
                self.started = True
            case ["error", *text]:
                self.error = " ".join(text)
            case ["unrunnable", number]:
                self.start_errno = int(number)
            case ["exit", code, cpu, memory]:
                self.code, self.cpu_seconds, self.peak_memory = int(code), float(cpu), int(memory)


def run_job(
    profile: Profile,
    job: Job,
    scratch: Scratch,
    enforcement: Enforcement,
    *,
    wrapper: Sequence[str] = (),
    must_not_open: Sequence[tuple[str, int]] = (),
) -> Outcome:
    """`wrapper` is a command that confines itself and then becomes the words that follow it."""
    if profile.stand_ins or profile.overlay:
        raise SandboxError(f"the {enforcement.backend} backend cannot mount a staged copy")
    limits, began = profile.limits, time.monotonic()
    folder = scratch.empty if profile.access(profile.workspace) == "none" else profile.workspace
    env = {"HOME": scratch.home, "TMPDIR": scratch.tmp, "PWD": folder}
    with contextlib.suppress(KeyError):  # A container's user may have no name.
        env["USER"] = pwd.getpwuid(os.getuid()).pw_name
    with contextlib.ExitStack() as cleanup:
        try:
            streams = cleanup.enter_context(Streams(job, limits))
            session = _Session(wrapper, folder, streams, limits, cleanup)
        except OSError as error:
            raise SandboxError(f"the call could not be started: {error}") from error
        request = Request(
            argv=[os.fsencode(word) for word in job.argv],
            env={os.fsencode(k): os.fsencode(v) for k, v in {**env, **profile.env}.items()},
            streams=streams.child_ends,
            terminal=streams.on_terminal,
            # None on processes, which would count all the user's.
            rlimits=[(resource.RLIMIT_CORE, 0, 0), *file_and_cpu_rlimits(limits)],
            must_not_open=list(must_not_open),
        )
        watchdog = session.supervise(request, limits, scratch, job.cancel)

    report = session.report
    if report.error:
        raise SandboxError(f"the call could not be set up: {report.error}")
    if not (report.started or watchdog.stopping):
        said = session.complaints.output().tail.decode(errors="replace").strip()
        raise NoHandshakeError(session.process.returncode, said)
    stdout, stderr = streams.stdout.output(), streams.stderr.output()
    last_words = stderr.tail or stdout.tail
    limit = watchdog.limit or rlimit_behind(report.code, report.cpu_seconds, last_words, limits)
    return Outcome(
        replace(enforcement, layers=[*enforcement.layers, *LAYERS] if report.started else []),
        exit_code=128 - report.code if report.code < 0 else report.code,
        killed=report.code < 0,
        usage=Usage(
            round(time.monotonic() - began, 4),
            round(max(report.cpu_seconds, watchdog.peak.cpu_seconds), 4),
            max(report.peak_memory, watchdog.peak.memory),
        ),
        stdout=stdout,
        stderr=stderr,
        reply=streams.reply.output(),
        limit=limit if report.code else None,
        start_error=(
            f"{job.argv[0]}: {os.strerror(report.start_errno)}" if report.start_errno else None
        ),
    )


class _DrainedError(Exception):
    """Ends the pump, which would otherwise wait for a process that got away with a pipe."""


class _Session:
    """One running launcher. Leaving `cleanup` ends its tree, whatever interrupted the caller."""

    def __init__(
        self,
        wrapper: Sequence[str],
        folder: str,
        streams: Streams,
        limits: Limits,
        cleanup: contextlib.ExitStack,
    ) -> None:
        self.report = _Report()
        self.complaints = Sink(keep=0)
        self._streams = streams
        self._channel, theirs = map(cleanup.enter_context, socket.socketpair())
        complaints = streams.pipe_into(self.complaints.feed)
        self._rounds_left = _DRAINING_ROUNDS
        self._bell = streams.pipe_into(self._count_round)
        self._listener = threading.Thread(target=self._listen, name="fumehood-report", daemon=True)
        self.process = subprocess.Popen(
            [*wrapper, *module_command("fumehood.profiles.inside.launcher"), str(theirs.fileno())],
            cwd=folder,
            env={},  # The tool can read its parent's.
            stdin=subprocess.DEVNULL,
            stdout=complaints,
            stderr=complaints,
            pass_fds={theirs.fileno(), *streams.child_ends},
            start_new_session=True,
        )
        self._tree = ProcessTree(self.process.pid, limits.memory)
        cleanup.callback(self._reap)
        theirs.close()
        streams.handed_over(complaints)

    def supervise(
        self, request: Request, limits: Limits, scratch: Scratch, cancel: threading.Event | None
    ) -> Watchdog:
        watchdog = Watchdog(
            limits,
            measure=self._tree.sample,
            kernel_breach=lambda: "disk" if scratch.holds_more_than(limits.scratch) else None,
            stop=self._tree.kill,
            kill=self._tree.kill,
            cancel=cancel,
        )
        self._listener.start()
        watchdog.start()
        try:
            packed = marshal.dumps(request)  # type: ignore[arg-type]
            with contextlib.suppress(OSError):  # The wrapper failed, and will say why.
                self._channel.sendall(len(packed).to_bytes(8) + packed)
            with contextlib.suppress(_DrainedError):
                self._streams.pump(on_overflow=lambda: watchdog.end("output"))
        finally:
            watchdog.finish()
        return watchdog

    def _listen(self) -> None:
        """Read reports until the launcher is gone, then clear up after it and tell the pump."""
        try:
            with contextlib.suppress(OSError), self._channel.makefile("rb") as lines:
                for line in lines:
                    self.report.read(line)
            self._tree.kill()
        finally:
            os.write(self._bell, b".")

    def _count_round(self, _: bytes) -> None:
        """Each ring gives the pump one more read of every pipe that has something in it."""
        self._rounds_left -= 1
        if not self._rounds_left:
            raise _DrainedError
        os.write(self._bell, b".")

    def _reap(self) -> None:
        if self._rounds_left:
            self._tree.kill()
        if self._listener.is_alive():
            self._listener.join()
        self.process.wait()
