"""Process 1 of a lasting sandbox: starts each call's process, and ends only what that call began.

Each call has its own link, on which it is answered as a sandbox for one call would answer. All
tools are forked from one confined thread, so they share a Landlock domain and can reach each other.
Any error here ends this process, and with it everything in the sandbox.

On the control socket it says `ready CAN_MOUNT`, `missing NAME`, `idle NUMBER` when no process is
left after that call, and `error TEXT`.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import contextlib
import functools
import math
import os
import resource
import select
import sys
import time
import warnings  # noqa: F401  (os.execvpe would import it in every fork)
from collections.abc import Callable

from fumehood.profiles.linux.inside import channel, init, kernel, launch, mounts, tags
from fumehood.profiles.linux.inside.forking import Forker
from fumehood.profiles.linux.inside.home import Home, JobLog
from fumehood.profiles.linux.inside.live_guards import LiveGuards

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import CallRequest, Guards, Setup
    from fumehood.profiles.linux.inside.observer import Reporter

_CHECK_INTERVAL_MS = 50
# A resident is interrupted this often, and killed if it has not answered after the last time.
_INTERRUPTS, _INTERRUPT_SECONDS = 4, 0.5
_LARGEST_LOG = 1 << 20
_MAX_JOBS_NAMED = _SETTLING_MS = 20
_STATUS_SIZE = 1


def main() -> None:
    control = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup, cgroups = channel.receive(control)
    try:
        mounts.confirm(setup)
        if setup["is_root"] and not kernel.seal_devices():
            launch.report(control, "missing", "read-only-devices")
        guards = LiveGuards(setup["writable_roots"])
        os.chdir("/")
        kernel.drop_capabilities()
        kernel.forbid_new_privileges()
        kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
        launch.confine(setup, control)
        # Its forks stay so until they execute, or another tool could take them over.
        kernel.set_dumpable(False)
        sandbox = _Sandbox(setup, control, cgroups, guards)
        launch.report(control, "ready", int(guards.can_mount))
        sandbox.serve()
    except EOFError:
        init.kill_everything()
        os._exit(0)
    except Exception as error:
        init.kill_everything()
        launch.fail(control, error)


def _hand_out_socket(family: int, reply_to: int) -> None:
    """Through it the supervisor reaches a server in here, for a published port."""
    line = _socket.socket(fileno=reply_to)
    with contextlib.closing(line), contextlib.suppress(OSError):
        made = _socket.socket(family)
        with contextlib.closing(made):
            channel.send_bytes(line, b".", [made.fileno()])


class _Call:
    """One call that is running."""

    def __init__(self, request: "CallRequest", link: int, scratch: int) -> None:
        self.request, self.link, self.pid = request, channel.adopt(link), 0
        self.tag = tags.tag_of_call(request["number"])
        # The supervisor keeps time too, but not while Ctrl-Z has stopped it.
        self.deadline = time.monotonic() + request["seconds"]
        self.interrupts = 0
        self.is_stopped = False
        self.scratch_at_start, self.cpu_at_start = scratch, 0.0

    @functools.cached_property
    def refusals(self) -> "Reporter":
        from fumehood.profiles.linux.inside.observer import Reporter

        return Reporter(self.report)

    def report(self, *words: object) -> None:
        with contextlib.suppress(OSError):  # Its owner has left, and the call is being ended.
            self.link.sendall(" ".join(map(str, words)).encode() + b"\n", _socket.MSG_NOSIGNAL)


class _Resident:
    """A process that serves call after call. It is a tool: only its status is taken from it."""

    def __init__(self, argv: list[bytes], socket: _socket.socket) -> None:
        self.argv, self.socket, self.pid = argv, socket, 0

    def cpu_seconds(self) -> float:
        with contextlib.suppress(OSError):
            return time.clock_gettime(~self.pid << 3 | 2)  # What clock_getcpuclockid gives.
        return 0


class _Sandbox:
    """The loop, and all that it waits for."""

    def __init__(
        self, setup: "Setup", control: _socket.socket, cgroups: list[int], guards: LiveGuards
    ) -> None:
        self._setup, self._control, self._guards = setup, control, guards
        self._forker = Forker(setup, cgroups)
        self._sockets = launch.pass_sockets_out(setup, control)
        self._home = Home(setup["home"])
        self._home_files: dict[str, bytes] = {}
        self._copies: dict[str, str] = {}
        self._calls: dict[int, _Call] = {}  # By process.
        self._resident: _Resident | None = None
        self._had_resident, self._is_idle = False, True
        self._latest = self._scratch = 0
        self._poller = select.poll()
        self._handlers: dict[int, Callable[[], object]] = {}
        self._wakeups = init.listen_for_children()
        self._on(self._wakeups, select.POLLIN, self._reap)
        self._on(control.fileno(), select.POLLIN, self._obey)
        # The kernel wakes us as a mount goes. One that only moves is seen at the next check.
        self._on(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI, self._mend)

    def serve(self) -> "NoReturn":
        checked = 0.0
        while True:
            ready = self._poller.poll(-1 if (was_idle := self._is_idle) else _CHECK_INTERVAL_MS)
            # A handler may close a descriptor, and another may get its number.
            for descriptor, handler in [(each, self._handlers[each]) for each, _ in ready]:
                if self._handlers.get(descriptor) is handler:
                    handler()
            if (now := time.monotonic()) - checked > _CHECK_INTERVAL_MS / 1000:
                checked = now
                self._check(now)
            if self._is_idle and not was_idle:
                self._prepare_next_call()

    def _prepare_next_call(self) -> None:
        self._forker.make_spare()
        # The fork has shared our pages too, so go through what a call will.
        with contextlib.suppress(OSError):  # That call finds out.
            channel.rehearse()
        self._check(time.monotonic())
        self._reap()

    def _on(self, descriptor: int, event: int, handler: Callable[[], object]) -> None:
        self._poller.register(descriptor, event)
        self._handlers[descriptor] = handler

    def _off(self, descriptor: int) -> None:
        if self._handlers.pop(descriptor, None):
            self._poller.unregister(descriptor)

    def _obey(self) -> None:
        (kind, body), descriptors = channel.receive(self._control)
        if kind == "guard":
            self._guard(body)
        elif kind == "log":
            self._log(body, descriptors)
        elif kind == "socket":
            _hand_out_socket(body, *descriptors)
        else:
            self._start(body, *descriptors)

    def _guard(self, guards: "Guards") -> None:
        self._mend()
        for name, content in guards["home_files"].items():
            if self._home_files.get(name) != content:
                self._home.write(name, content)
        self._home_files, self._copies = guards["home_files"], guards["copies"]
        self._guards.replace(guards)

    def _mend(self) -> None:
        for path in self._guards.mend()[:1]:
            for call in [each for each in self._calls.values() if not each.request["is_server"]]:
                call.report("unguarded", os.fsencode(path).hex())
                self._stop(call)

    def _log(self, name: str, pipes: list[int]) -> None:
        log = JobLog(self._home, name, min(_LARGEST_LOG, self._setup["scratch_limit"] // 16), pipes)

        def copy(pipe: int) -> None:
            if not log.copy_from(pipe):
                self._off(pipe)

        for pipe in pipes:
            self._on(pipe, select.POLLIN, functools.partial(copy, pipe))

    def _check(self, now: float) -> None:
        self._mend()
        before, self._scratch = self._scratch, init.scratch_used(self._setup)
        # Only growth counts, so that a call can still run to remove files.
        if self._scratch > max(before, self._setup["scratch_limit"]) and not self._calls:
            raise RuntimeError("its background jobs passed the limit on scratch space")
        for call in list(self._calls.values()):
            if now > call.deadline:
                if not call.is_stopped:
                    call.report("late")
                self._stop(call)
            elif self._overfills(call) and not call.is_stopped:
                self._stop(call)

    def _overfills(self, call: _Call) -> bool:
        return self._scratch > max(call.scratch_at_start, self._setup["scratch_limit"])

    def _start(self, request: "CallRequest", link: int, *streams: int) -> None:
        self._mend()
        self._reap()
        self._latest, self._is_idle = request["number"], False
        call = _Call(request, link, self._scratch)
        if request["fresh_home"]:
            request["env"][b"HOME"] = os.fsencode(
                self._home.make_fresh(f".home-{self._latest}", self._home_files)
            )
        if not request["resident"]:
            call.pid = self._fork(call, [*streams])
        elif not self._hand_over(call, streams):
            self._start_resident(call, streams)
        for stream in streams:
            os.close(stream)
        self._calls[call.pid] = call
        self._on(link, select.POLLRDHUP, lambda: self._stop(call))

    def _hand_over(self, call: _Call, streams: tuple[int, ...]) -> bool:
        if (resident := self._resident) and resident.argv == call.request["argv"]:
            with contextlib.suppress(OSError):  # It has ended, or takes no more requests.
                resource.prlimit(resident.pid, tags.LIMIT, (call.tag, call.tag))
                call.pid, call.cpu_at_start = resident.pid, resident.cpu_seconds()
                # First, since the observer's thread may see the resident act at once.
                self._calls[call.pid] = call
                channel.send(resident.socket, None, streams)
                call.report("started")
                return True
            self._calls.pop(resident.pid, None)
        return False

    def _start_resident(self, call: _Call, streams: tuple[int, ...]) -> None:
        if self._resident:
            os.kill(self._resident.pid, signal.SIGKILL)
            self._forget_resident()
        if self._had_resident:
            call.report("restarted")
        (near, far), (reader, writer) = _socket.socketpair(), os.pipe()
        near.setblocking(False)
        self._resident, self._had_resident = _Resident(call.request["argv"], near), True
        call.pid = self._resident.pid = self._fork(call, [*streams, far.fileno(), writer])
        call.cpu_at_start = 0
        far.close()
        os.close(writer)
        self._log(f"{self._setup['logs']}/python-{self._latest}.log", [reader])
        self._on(near.fileno(), select.POLLIN, self._hear_resident)

    def _forget_resident(self) -> None:
        assert self._resident is not None
        self._off(self._resident.socket.fileno())
        self._resident.socket.close()
        self._resident = None

    def _hear_resident(self) -> None:
        resident, status = self._resident, b""
        assert resident is not None
        with contextlib.suppress(OSError):
            status = resident.socket.recv(_STATUS_SIZE)
        if not status:  # It is ending, and will be reaped.
            self._off(resident.socket.fileno())
        elif call := self._calls.get(resident.pid):
            pages = int((tags.read(resident.pid, "statm").split() or [b"0"] * 2)[1])
            code = -signal.SIGINT if call.is_stopped else status[0]
            self._finish(call, code, resident.cpu_seconds(), pages * resource.getpagesize())

    def _fork(self, call: _Call, streams: list[int]) -> int:
        if self._setup["observer"]:  # Before the fork, so that it is imported once.
            from fumehood.profiles.linux.inside import observer
        limits = [(tags.LIMIT, call.tag, call.tag)]
        pid, near = self._forker.start(((call.request, limits), [call.link.fileno(), *streams]))
        if not self._setup["observer"]:
            near.close()
            return pid

        def report(refusal: tuple[str, int, str]) -> None:
            if current := self._calls.get(pid):  # A resident outlasts the call that started it.
                current.refusals.tell(refusal)

        self._calls[pid] = call
        observer.start(self._setup, near, self._sockets, report)
        return pid

    def _stop(self, call: _Call) -> None:
        """A resident is interrupted first, so that it can keep what it holds."""
        self._off(call.link.fileno())
        is_spared = call.request["resident"] and call.interrupts < _INTERRUPTS
        call.is_stopped, call.interrupts = True, call.interrupts + 1
        call.deadline = time.monotonic() + _INTERRUPT_SECONDS if is_spared else math.inf
        os.kill(call.pid, signal.SIGINT if is_spared else signal.SIGKILL)
        self._kill_others(call)

    def _kill_others(self, call: _Call) -> None:
        never_given = range(tags.tag_of_call(self._latest))
        spared = self._resident.pid if self._resident else 0
        tags.kill([range(call.tag, call.tag + 1), never_given], spared)

    def _reap(self) -> None:
        with contextlib.suppress(BlockingIOError):
            os.read(self._wakeups, 4096)
        ended = []
        try:
            while (found := os.wait4(-1, os.WNOHANG))[0]:
                ended.append(found)
        except ChildProcessError:
            if not self._is_idle:
                launch.report(self._control, "idle", self._latest)
            self._is_idle = True
        for pid, status, usage in ended:
            if self._resident and pid == self._resident.pid:
                self._forget_resident()
            if call := self._calls.get(pid):
                cpu_seconds = usage.ru_utime + usage.ru_stime
                code = os.waitstatus_to_exitcode(status)
                self._finish(call, code, cpu_seconds, usage.ru_maxrss * 1024)

    def _finish(self, call: _Call, code: int, cpu_seconds: float, memory: int) -> None:
        del self._calls[call.pid]
        self._off(call.link.fileno())
        everyone = [] if self._is_idle else tags.processes()
        if call.is_stopped:
            self._kill_others(call)
        else:
            self._name_jobs(call, everyone)
        for path in self._guards.mend()[:1]:
            call.report("unguarded", os.fsencode(path).hex())
        self._return_copies(call)
        if call.request["fresh_home"]:
            self._home.remove_fresh(f".home-{call.request['number']}")
        self._scratch = init.scratch_used(self._setup)
        scratch, tasks = self._scratch * self._overfills(call), len(everyone) * bool(code)
        call.report("exit", code, max(0, cpu_seconds - call.cpu_at_start), memory, tasks, scratch)
        call.link.close()

    def _name_jobs(self, call: _Call, everyone: list[int]) -> None:
        """The first of each tree, and whatever a copy of the call's own shell has started."""
        own, shell = range(call.tag, call.tag + 1), b"\0".join(call.request["argv"])[:1024]
        for _ in range(_SETTLING_MS):
            left = tags.parents([p for p in everyone if p != call.pid and tags.has_tag(p, own)])
            commands = {pid: tags.read(pid, "cmdline") for pid in left}
            copies = {pid for pid in left if commands[pid].startswith(shell) or not commands[pid]}
            if not any(map(tags.is_busy, copies)):  # Or it may be about to become its command.
                break
            time.sleep(0.001)
            everyone = tags.processes()
        named = [pid for pid, parent in left.items() if parent not in left or parent in copies]
        for pid in named[:_MAX_JOBS_NAMED]:
            call.report("job", pid, commands[pid].hex())

    def _return_copies(self, call: _Call) -> None:
        """Each copy then starts again from the real file, so a dropped setting does not last."""
        for path, copy in self._copies.items():
            name = os.path.basename(copy)
            if (content := init.read_copy(copy)) != self._home_files[name]:
                if content is not None:
                    call.report("copy", os.fsencode(path).hex(), content.hex())
                self._home.write(name, self._home_files[name])
