"""Gives each call its sandbox, and looks after the persistent ones between calls."""

import contextlib
import socket
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood.audit.database import AuditError
from fumehood.executor.call import Call
from fumehood.executor.common.concurrency import turn
from fumehood.executor.common.idling import TICK_SECONDS, Idler
from fumehood.executor.common.shell_state import LARGEST_STATE, SavedShellStates, ShellState
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.call_plans import CallPlans
from fumehood.executor.planning.networks import alerts_in, denials_in
from fumehood.executor.recording.recorder import Recorder
from fumehood.executor.result import Alert
from fumehood.executor.running import interactive, shell_capture
from fumehood.executor.tools.tool import Filesystem
from fumehood.profiles.copies import is_in_copy, shows_only_the_copy
from fumehood.profiles.job import Job, Outcome, SandboxError
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Profile
from fumehood.profiles.sandbox import Sandbox, SandboxEndedError, can_share, missing_guard

if TYPE_CHECKING:
    from fumehood.profiles.network.listening import Listening

_TRAFFIC_SECONDS = 2
# While all jobs sleep and nothing can need logging, the monitor still looks this often.
_IDLE_SECONDS = 30
# After it has searched the workspace, the monitor rests this many times as long.
_REST = 3
# The same for a sandbox in a copy at its own path, where only a walk can show a change.
_WALK_SECONDS, _WALK_REST = 1, 20
_LOST = "Its background jobs, temporary files, home and Python's names are gone."
_LOST_IN_IMAGE = "Its background jobs and Python's names are gone."
_PYTHON_LOST = "Python was started again, as {}, so its names are gone. Jobs and files remain."


@dataclass(eq=False)
class _Persistent:
    sandbox: Sandbox
    # The profile with which it was opened, and what its tools may do to the workspace.
    profile: Profile
    access: Filesystem
    # How many calls are running.
    running: int = 0
    has_jobs: bool = False
    next_walk: float = 0
    # Python takes one call at a time.
    resident: threading.Lock = field(default_factory=threading.Lock)


class Sandboxes:
    """Persistent sandboxes are opened on first use, and one thread looks after them all."""

    def __init__(self, plans: CallPlans, recorder: Recorder, on_tick: Callable[[], None]) -> None:
        self.saved_states = SavedShellStates()
        self._plans, self._backend, self._on_tick = plans, plans.backend, on_tick
        self._tracker = plans.planner.guards.tracker
        self._recorder, self._traffic_due = recorder, 0.0
        self._published: Listening | None = None
        self._entries: dict[object, _Persistent] = {}
        # Why each sandbox was ended, until a call has been told.
        self._untold: dict[object, str] = {}
        self._lock = threading.RLock()
        self._monitor: threading.Thread | None = None
        self.closing, self._idler = threading.Event(), Idler()

    def has_processes(self) -> bool:
        return any(entry.sandbox.has_processes() for entry in list(self._entries.values()))

    def publish(self, ports: tuple[int, ...]) -> None:
        if self._backend.why_no_servers:
            raise ConfigurationError(f"sandbox.publish: {self._backend.why_no_servers}")
        from fumehood.profiles.network.publishing import publish

        def connect(port: int) -> socket.socket | None:
            # The model's sandboxes come before the host's own servers.
            entries = sorted(
                self._entries.copy().items(), key=lambda each: isinstance(each[0], Call)
            )
            return next(filter(None, (entry.sandbox.connect(port) for _, entry in entries)), None)

        try:
            self._published = publish(ports, connect)
        except OSError as error:
            raise ConfigurationError(f"sandbox.publish: {error}") from None
        if not self._backend.has_own_loopback:  # The ports are free, and its servers take them.
            self._published.close()
            self._published = None

    def run(
        self, call: Call, job: Job, profile: Profile, on_start: Callable[[Process], None]
    ) -> Outcome:
        """Starts the job and waits for it. Raises SandboxError if it never ran."""
        if call.job_log:
            ours = [each for key, each in self._entries.copy().items() if not isinstance(key, Call)]
            logs = [each.sandbox.read_log(call.job_log) for each in ours]
            job = shell_capture.with_job_log(job, [log for log in logs if log is not None])
        if not profile.persistent:
            with self._backend.start(profile, job) as process:
                on_start(process)
                call.on_start(process)
                return process.wait()
        self._tracker.watch()
        if call.proposal._restarts:
            call.state = ShellState()
            with self._lock:
                states = {**self.saved_states.states, call.filesystem: call.state}
                self.saved_states = self.saved_states._replace(states=states)
        if call.is_interactive:
            shell_job, shell_profile = interactive.as_request(call, job, profile), profile
        else:
            shell_job, shell_profile = shell_capture.with_state(call, job, profile)
        # The sandbox may end just as the call is sent, and nothing has run then.
        for _ in range(2):
            with (
                contextlib.suppress(SandboxEndedError),
                self._entered(call, job, profile) as entry,
                entry.sandbox.start(shell_profile, shell_job) as process,
            ):
                on_start(process)
                call.on_start(process)
                outcome = shell_capture.named_as_typed(process.wait(), job)
                entry.has_jobs |= bool(outcome.jobs)
                if call.is_interactive:
                    outcome = interactive.as_answer(outcome)
                self._tracker.note_open_files(outcome.open_files)
                if outcome.restarted:
                    call.warn(Alert("sandbox_restarted", None, _PYTHON_LOST.format(job.argv[0])))
                self._note(call, outcome, entry.sandbox, shell_profile)
                return outcome
        raise SandboxError(
            f"the sandbox ended as it started: {self._untold.get(_key(call, profile))}"
        )

    def end(self, reason: str | None) -> None:
        """End all but the host's servers. The next call is told the `reason`, if there is one."""
        with self._lock:
            self.saved_states = SavedShellStates(
                self.saved_states.endings + 1, self.saved_states.states if reason else {}
            )
            for key in [key for key in self._entries if not isinstance(key, Call)]:
                self._retire(key, reason or "the host reset it")
            if not reason:
                self._untold.clear()

    def close_if_idle(self) -> bool:
        """Closes all, unless a process runs in one. In an image they keep nothing else."""
        with self._lock:
            if self.has_processes():
                return False
            for key in list(self._entries):
                is_whole = not self._entries[key].sandbox.why_ended()
                self._retire(key, "the state of its image was saved")
                if is_whole:
                    self._untold.pop(key, None)
            return True

    def close(self) -> None:
        self.closing.set()
        self._idler.wake()
        if self._published:
            self._published.close()
        self.end_all("the supervisor was closed")
        monitor = self._monitor
        if monitor and monitor.is_alive() and monitor is not threading.current_thread():
            monitor.join()

    def end_all(self, reason: str) -> None:
        with self._lock:
            for key in list(self._entries):
                self._retire(key, reason)

    def _retire(self, key: object, reason: str) -> None:
        sandbox = self._entries.pop(key).sandbox
        if not isinstance(key, Call):
            self._untold[key] = sandbox.why_ended() or reason
        sandbox.close(reason)
        with contextlib.suppress(AuditError):
            self._log_traffic(sandbox)

    def _log_traffic(self, sandbox: Sandbox) -> None:
        traffic = sandbox.take_traffic()
        if traffic.connections:
            seen = {"denials": denials_in(traffic), "warnings": alerts_in(traffic)}
            self._recorder.background(connections=traffic.connections, **seen)

    @contextlib.contextmanager
    def _entered(self, call: Call, job: Job, profile: Profile) -> Iterator[_Persistent]:
        key = _key(call, profile)
        with self._lock:
            entry = self._entry_for(key, call, job, profile)
            entry.has_jobs = entry.has_jobs and entry.sandbox.has_processes()
            # A server has no call to finish, so it is watched as a background job is.
            entry.running += not call.is_server
        try:
            with turn(entry.resident if job.resident else threading.Lock(), call.cancel) as is_free:
                if not is_free:
                    raise SandboxError("the host cancelled the call before it began")
                yield entry
        except SandboxEndedError:
            entry.sandbox.close(entry.sandbox.why_ended() or "it stopped answering")
            raise
        finally:
            with self._lock:
                entry.running -= not call.is_server
                is_over = call.is_server or not entry.sandbox.is_open
                if is_over and self._entries.get(key) is entry:
                    self._retire(key, "its command has ended")

    def _entry_for(self, key: object, call: Call, job: Job, profile: Profile) -> _Persistent:
        if self.closing.is_set() or (
            call.saved_states and call.saved_states.endings != self.saved_states.endings
        ):
            raise SandboxError("the host ended the sandbox while this call waited")
        entry = self._entries.get(key)
        if entry and (entry.sandbox.why_ended() or not can_share(entry.profile, profile)):
            self._retire(key, "the paths that it is granted have changed")
        elif entry and (path := missing_guard(entry.profile, profile)):
            self._retire(key, f"{path} must now be hidden or protected")
        if key not in self._entries:
            sandbox = self._backend.open(profile, job)
            self._entries[key] = _Persistent(sandbox, profile, call.filesystem)
            if reason := self._untold.pop(key, None):
                lost = _LOST_IN_IMAGE if profile.root else _LOST
                message = f"The sandbox was replaced, because {reason}. {lost}"
                call.warn(Alert("sandbox_restarted", None, message))
        if self._monitor is None:
            self._monitor = threading.Thread(target=self._look_after, name="fumehood", daemon=True)
            self._monitor.start()
        return self._entries[key]

    def _note(self, call: Call, outcome: Outcome, sandbox: Sandbox, given: Profile) -> None:
        reason = sandbox.why_ended() if outcome.killed else None
        if reason:
            call.warn(Alert("sandbox_ended", None, f"The sandbox ended, because {reason}."))
        folder, variables = shell_capture.changes_by(call, outcome, sandbox.environment(given))
        defined = shell_capture.definitions_left(call, outcome)
        if not (folder or variables or defined is not None) or outcome.unguarded:
            return
        with self._lock:
            endings, states = self.saved_states
            # Only this call's changes are saved, so that concurrent calls do not undo each other.
            old = states.get(call.filesystem, ShellState())
            folder = None if folder == given.workspace else folder or old.folder
            defined = old.definitions if defined is None else defined
            new = ShellState(folder, {**old.variables, **variables}, defined)
            if new.size > LARGEST_STATE:
                message = (
                    f"Variables may take {LARGEST_STATE:,} bytes, so the new ones were not kept."
                )
                call.warn(Alert("variables_withheld", None, message))
            elif call.saved_states and call.saved_states.endings == endings:
                self.saved_states = SavedShellStates(endings, {**states, call.filesystem: new})

    def _look_after(self) -> None:
        try:
            while not self.closing.is_set():
                began = time.thread_time()
                watched = [each for each in list(self._entries.values()) if self._guard(each)]
                self._on_tick()
                if time.monotonic() > self._traffic_due:
                    self._traffic_due = time.monotonic() + _TRAFFIC_SECONDS
                    for entry in list(self._entries.values()):
                        self._log_traffic(entry.sandbox)
                self.closing.wait(_REST * (time.thread_time() - began))
                if not watched:
                    longest = _TRAFFIC_SECONDS if self._may_need_logging() else _IDLE_SECONDS
                    self._idler.wait(self._has_work, longest)
                elif not self._tracker.wait(TICK_SECONDS):
                    self.closing.wait(TICK_SECONDS)
            self.end_all("the supervisor was closed")
        except Exception as error:  # A sandbox must not run on without guards or a log.
            with self._lock:
                self._monitor = None
                self.end_all(f"it could no longer be watched: {error}")

    def _may_need_logging(self) -> bool:
        """Connections, and changes outside the copy, are logged some time after a job has run."""
        profiles = [entry.profile for entry in list(self._entries.values())]
        reaches_out = any(each.network or not shows_only_the_copy(each) for each in profiles)
        return reaches_out or bool(self._plans.planner.host.write)

    def _has_work(self) -> bool:
        for entry in list(self._entries.values()):
            if entry.running or not entry.sandbox.is_asleep():
                return True
        return self.closing.is_set()

    def _guard(self, entry: _Persistent) -> bool:
        """Ends a sandbox in which a job could read a new secret. False if none needs watching."""
        if not entry.sandbox.has_processes():
            return False
        if not entry.running:
            entry.sandbox.keep_limits()
        elif not entry.has_jobs:
            return False  # A call that runs alone may use the files that it makes.
        profile, host = entry.profile, self._plans.planner.host
        sees_hosts_files = profile.protected or host.read or host.write
        if shows_only_the_copy(profile) and not sees_hosts_files:
            return False  # It sees nothing but the copy, which no secret enters.
        if time.monotonic() < entry.next_walk:
            return True
        began, hidden = time.thread_time(), self._plans.planner.plan(entry.access)[1].hidden
        if profile.origin and self._tracker.version() is None:
            rest = max(_WALK_SECONDS, _WALK_REST * (time.thread_time() - began))
            entry.next_walk = time.monotonic() + rest
        for path in hidden:
            if profile.access(path) not in ("none", "hidden") and not is_in_copy(profile, path):
                entry.sandbox.close(f"{path} must now be hidden or protected")
        return True


def _key(call: Call, profile: Profile) -> object:
    """A server has a sandbox to itself."""
    if call.is_server:
        return call
    granted = (*call.overrides.get("read", ()), *profile.stand_ins.values())
    outside = call.network, call.asks_network, call.sockets
    is_root_writable = profile.root and profile.root.is_writable
    return call.filesystem, outside, profile.limits.memory, granted, is_root_writable
