"""The first process's loop: starts each call's process, keeps its limits, and reports its end.

Each call has a link of its own, on which it is answered in the lines that `profiles.report`
describes. The supervisor stops a call by shutting its side of that link.

In a persistent sandbox, calls run side by side and may leave background jobs. Any other sandbox
takes one call at a time, and kills every process at its end. An error here ends the sandbox.

On the control socket it says `missing NAME`, `ready`, `error TEXT`, `taken NUMBER`, and
`idle NUMBER` when no process is left after the call of that number.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import contextlib
import functools
import gc
import os
import select
import sys
import time

from fumehood.profiles.inside import channel, tool
from fumehood.profiles.inside.home import Home, JobLog
from fumehood.profiles.inside.resident import Resident

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from resource import struct_rusage
    from typing import NoReturn

    from fumehood.profiles.inside.confinement import Confinement
    from fumehood.profiles.inside.messages import CallRequest, HomeMessage, Setup

_CHECK_SECONDS = 0.05
# While all jobs sleep. The supervisor wakes us when one runs, unless Ctrl-Z has stopped it.
_RESTING_SECONDS = 1
# A resident is interrupted this often, and killed if it has not answered after the last time.
_INTERRUPTS, _INTERRUPT_SECONDS = 4, 0.5
_LARGEST_LOG = 1 << 20
_MAX_REFUSALS = 20_000
# getrusage counts bytes on macOS and kibibytes elsewhere.
_MEMORY_UNIT = 1 if sys.platform == "darwin" else 1024


def preload(setup: "Setup") -> None:
    """Imports once what every call would import. The supervisor names installed modules only."""
    # A package may run a program as it loads, and tools can write to some folders on PATH.
    os.environb.update({**setup["preload_env"], b"PATH": os.fsencode(os.defpath)})
    for name in setup["preload"]:
        try:
            __import__(name)
        except Exception:
            continue  # The call that needs the module will say why it failed.
    os.environb.update(setup["preload_env"])
    gc.freeze()  # Otherwise each collection in a fork would touch, and so copy, every page.


def serve(
    setup: "Setup", control: _socket.socket, cgroups: list[int], confinement: "Confinement"
) -> "NoReturn":
    """Serves calls until the supervisor hangs up. However that ends, no tool is left."""
    try:
        try:
            loop = _CallLoop(setup, control, cgroups, confinement)
            control.sendall(channel.line("ready"), channel.NO_SIGNAL)
            loop.serve()
        finally:
            confinement.processes.kill_all()
            confinement.close()
    except (EOFError, ConnectionError):
        os._exit(0)
    except Exception as error:
        channel.fail(control, error)


class _Call:
    def __init__(self, request: "CallRequest", link: int, scratch: int) -> None:
        self.request, self.link = request, channel.adopt(link)
        self.pid, self.tag = 0, request["tag"]
        # The supervisor keeps time too, but not while Ctrl-Z has stopped it.
        self.deadline = time.monotonic() + request["seconds"]
        self.times_stopped = 0
        self.scratch_at_start = scratch
        # The scratch use for which it was stopped. Killing it frees the files that have no name.
        self.scratch_at_stop = 0
        self.cpu_seconds, self.memory = 0.0, 0
        self._refusals: set[tuple[str, int, str]] = set()

    def charge(self, usage: "struct_rusage") -> None:
        self.cpu_seconds += usage.ru_utime + usage.ru_stime
        self.memory = max(self.memory, usage.ru_maxrss * _MEMORY_UNIT)

    def report(self, *words: object) -> None:
        with contextlib.suppress(OSError):  # Its owner has left, and the call is being ended.
            self.link.sendall(channel.line(*words), channel.NO_SIGNAL)

    def report_refusal(self, refusal: tuple[str, int, str]) -> None:
        if refusal not in self._refusals and len(self._refusals) < _MAX_REFUSALS:
            self._refusals.add(refusal)
            self.report("saw", *refusal[:2], os.fsencode(refusal[2]).hex())


class _CallLoop:
    def __init__(
        self,
        setup: "Setup",
        control: _socket.socket,
        cgroups: list[int],
        confinement: "Confinement",
    ) -> None:
        self._setup, self._control, self._cgroups = setup, control, cgroups
        self._confinement, self._is_persistent = confinement, setup["persistent"]
        self._processes, self._home = confinement.processes, Home(setup["home"])
        self._calls: dict[int, _Call] = {}  # By process.
        self._resident: Resident | None = None
        self._had_resident, self._is_idle = False, True
        self._latest_number = self._latest_tag = self._scratch = 0
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._wakeups = _wake_on_child_signals()
        self._on(self._wakeups, select.POLLIN, self._reap)
        self._on(control.fileno(), select.POLLIN, self._obey)
        for descriptor in confinement.watched:
            self._on(descriptor, select.POLLPRI, self._check_guards)
        self._fill_home(setup["home_contents"])

    def serve(self) -> "NoReturn":
        """Raises EOFError once the supervisor has hung up."""
        checked, pause = time.monotonic(), _CHECK_SECONDS
        while True:
            was_idle = self._is_idle
            ready = self._poller.poll(-1 if was_idle else pause * 1000)
            pause = _CHECK_SECONDS
            # A handler may close a descriptor, and another descriptor may get its number.
            for descriptor, handler in [(each, self._handlers[each]) for each, _ in ready]:
                if self._handlers.get(descriptor) is handler:
                    handler()
            if was_idle:
                checked = time.monotonic()
            elif time.monotonic() - checked > _CHECK_SECONDS:
                checked = time.monotonic()
                if not self._calls and self._confinement.may_rest():
                    pause = _RESTING_SECONDS
                    continue
                self._check_guards()
                self._check_limits()
                self._reap()  # No signal tells of an orphan's end.

    def _on(self, descriptor: int, event: int, handler: "Callable[[], object]") -> None:
        self._poller.register(descriptor, event)
        self._handlers[descriptor] = handler

    def _off(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def _obey(self) -> None:
        (kind, body), descriptors = channel.receive(self._control)
        if kind == "start":
            self._start(body, descriptors[0], descriptors[1:])
        elif kind == "home":
            self._check_guards()
            self._fill_home(body)
        elif kind == "log":
            self._log(body, descriptors)
        elif kind != "wake":
            self._confinement.obey(kind, body, descriptors)
            self._is_idle = self._is_idle and not self._processes.has_orphans()

    def _fill_home(self, home: "HomeMessage") -> None:
        self._home.update(home["home_files"], home["copies"])
        self._confinement.note_guards()

    def _check_guards(self) -> None:
        for path in self._confinement.lost_guards()[:1]:
            for call in list(self._calls.values()):
                call.report("unguarded", os.fsencode(path).hex())
                self._stop(call)
            if self._is_persistent:  # Background jobs must not run on without the guard either.
                self._processes.signal_all()
                if not self._calls:
                    raise RuntimeError(f"{path} was replaced from outside and is unprotected")

    def _check_limits(self) -> None:
        before, self._scratch = self._scratch, self._confinement.scratch_used()
        # Only growth counts, so that a call can still run to remove files.
        if self._scratch > max(before, self._setup["scratch_limit"]) and not self._calls:
            raise RuntimeError("its background jobs passed the limit on scratch space")
        for call in list(self._calls.values()):
            if time.monotonic() > call.deadline:
                if not call.times_stopped:
                    call.report("late")
                self._stop(call)
            elif self._overfills(call) and not call.times_stopped:
                call.scratch_at_stop = self._scratch
                self._stop(call)

    def _overfills(self, call: _Call) -> bool:
        return self._scratch > max(call.scratch_at_start, self._setup["scratch_limit"])

    def _log(self, name: str, pipes: list[int]) -> None:
        """Copies what background jobs write to these pipes into a file of the home."""
        log = JobLog(self._home, name, min(_LARGEST_LOG, self._setup["scratch_limit"] // 16), pipes)

        def copy(pipe: int) -> None:
            if not log.copy_from(pipe):
                self._off(pipe)

        for pipe in pipes:
            self._on(pipe, select.POLLIN, functools.partial(copy, pipe))

    def _start(self, request: "CallRequest", link: int, streams: list[int]) -> None:
        self._confinement.before_call(request, streams)
        self._reap()
        self._latest_number, self._latest_tag = request["number"], request["tag"]
        self._is_idle = False
        call = _Call(request, link, self._scratch)
        if request["fresh_home"]:
            request["env"][b"HOME"] = os.fsencode(self._home.make_fresh(request["number"]))
        if not request["resident"]:
            self._fork(call, streams)
        elif not self._hand_to_resident(call, streams):
            self._start_resident(call, streams)
        for stream in streams:
            os.close(stream)
        self._on(link, select.POLLIN, lambda: self._stop(call))  # Only its end ever comes.

    def _fork(self, call: _Call, streams: list[int]) -> None:
        near, far = _socket.socketpair()
        try:
            call.pid = pid = os.fork()
        except BlockingIOError:
            raise RuntimeError("its background jobs had reached the limit on processes") from None
        if pid == 0:
            parts = self._setup, self._confinement, self._cgroups
            tool.become(*parts, call.request, streams, call.link, far)
        far.close()
        self._calls[pid] = call
        self._processes.note_tool(pid, call.tag)
        if self._setup["notifier"]:
            self._on(near.fileno(), select.POLLIN, lambda: self._listen_to(pid, near))
        else:
            near.close()

    def _listen_to(self, pid: int, handover: _socket.socket) -> None:
        def report(refusal: tuple[str, int, str]) -> None:
            if current := self._calls.get(pid):  # A resident outlives the call that started it.
                current.report_refusal(refusal)

        self._off(handover.fileno())
        if listener := self._confinement.listen(self._setup, handover, report):
            descriptor, answer = listener
            self._on(descriptor, select.POLLIN, lambda: None if answer() else self._off(descriptor))

    def _hand_to_resident(self, call: _Call, streams: list[int]) -> bool:
        resident = self._resident
        if not (resident and resident.argv == call.request["argv"]):
            return False
        cpu_seconds = self._processes.cpu_seconds(resident.pid)
        try:
            self._processes.retag(resident.pid, call.tag)
        except OSError:
            return False
        if not resident.hand_over(streams):
            return False
        call.pid, call.cpu_seconds = resident.pid, -cpu_seconds
        self._calls[call.pid] = call
        call.report("started", call.pid)
        return True

    def _start_resident(self, call: _Call, streams: list[int]) -> None:
        if self._resident:
            os.kill(self._resident.pid, signal.SIGKILL)
            self._forget(self._resident)
        if self._had_resident:
            call.report("restarted")
        near, far = _socket.socketpair()
        reader, writer = os.pipe()
        self._fork(call, [*streams, far.fileno(), writer])
        far.close()
        os.close(writer)
        self._resident = resident = Resident(call.request["argv"], call.pid, near)
        self._had_resident = True
        self._log(f"{self._setup['logs']}/python-{self._latest_number}.log", [reader])
        self._on(near.fileno(), select.POLLIN, lambda: self._hear(resident))

    def _forget(self, resident: Resident) -> None:
        self._off(resident.socket.fileno())
        resident.socket.close()
        self._resident = None

    def _hear(self, resident: Resident) -> None:
        status = resident.status()
        if status is None:  # It is ending, and will be reaped.
            self._off(resident.socket.fileno())
        elif call := self._calls.get(resident.pid):
            call.cpu_seconds += self._processes.cpu_seconds(resident.pid)
            call.memory = self._processes.memory(resident.pid)
            self._finish(call, -signal.SIGINT if call.times_stopped else status)

    def _stop(self, call: _Call) -> None:
        """A resident is interrupted first, so that it can keep what it holds."""
        self._off(call.link.fileno())
        call.times_stopped += 1
        if call.request["resident"] and call.times_stopped <= _INTERRUPTS:
            call.deadline = time.monotonic() + _INTERRUPT_SECONDS
            os.kill(call.pid, signal.SIGINT)
        else:
            call.deadline = float("inf")
            os.kill(call.pid, signal.SIGKILL)
        self._kill_descendants(call)

    def _kill_descendants(self, call: _Call) -> None:
        if not self._is_persistent:
            self._processes.signal_all()
            return
        # A process that has lowered its own tag to escape has one that no call was given.
        never_given = range(self._latest_tag)
        exempt = self._resident.pid if self._resident else 0
        self._processes.kill_tagged([range(call.tag, call.tag + 1), never_given], exempt)

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeups, 4096)
        ended: dict[_Call, int] = {}
        has_children = True
        try:
            while True:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
                if not pid:
                    break
                if os.WIFSTOPPED(status):  # It has made us its tracer, and would wait for ever.
                    os.kill(pid, signal.SIGKILL)
                    continue
                if self._resident and pid == self._resident.pid:
                    self._forget(self._resident)
                if pid in self._calls:
                    ended[self._calls[pid]] = os.waitstatus_to_exitcode(status)
                for call in self._calls.values():
                    if call.pid == pid or not self._is_persistent:
                        call.charge(usage)
        except ChildProcessError:
            has_children = False
        if not (self._processes.has_orphans() or has_children):
            self._note_idle()
        for call, code in ended.items():
            self._finish(call, code)

    def _note_idle(self) -> None:
        if not self._is_idle:
            self._control.sendall(channel.line("idle", self._latest_number), channel.NO_SIGNAL)
        self._is_idle = True

    def _finish(self, call: _Call, code: int) -> None:
        del self._calls[call.pid]
        self._off(call.link.fileno())
        tasks = len(self._processes.others()) if code and not self._is_idle else 0
        self._settle_processes(call)
        if not self._is_idle:
            call.report("open", *self._processes.open_for_writing(self._setup["workspace"]))
        for path in self._confinement.lost_guards()[:1]:
            call.report("unguarded", os.fsencode(path).hex())
        for path, content in self._home.take_changed_copies().items():
            call.report("copy", os.fsencode(path).hex(), content.hex())
        if call.request["fresh_home"]:
            self._home.remove_fresh(call.request["number"])
        self._scratch = self._confinement.scratch_used()
        scratch = self._scratch if self._overfills(call) or not self._is_persistent else 0
        scratch = max(scratch, call.scratch_at_stop)
        call.report("exit", code, max(0, call.cpu_seconds), call.memory, tasks, scratch)
        call.link.close()
        if self._is_idle and self._confinement.reset():
            self._home, self._scratch = Home(self._setup["home"]), 0
            self._fill_home(self._setup["home_contents"])

    def _settle_processes(self, call: _Call) -> None:
        """Kills what the call has left running, or names it if it may stay."""
        if self._is_idle:
            return
        if not self._is_persistent:
            for usage in self._processes.kill_all():
                call.charge(usage)
            self._note_idle()
        elif call.times_stopped:
            self._kill_descendants(call)
        else:
            jobs = self._processes.background_jobs(call.tag, call.pid, call.request["argv"])
            for pid, command in jobs.items():
                call.report("job", pid, command.hex())


def _wake_on_child_signals() -> int:
    """A descriptor that becomes readable when a child ends."""
    # Process 1 of a namespace receives only the signals that it handles.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeups, waker = os.pipe()
    os.set_blocking(wakeups, False)
    os.set_blocking(waker, False)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    return wakeups
