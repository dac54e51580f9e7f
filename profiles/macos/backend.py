"""Opens each sandbox under sandbox-exec, once canary probes have shown that the rules work."""

import contextlib
import os
import threading
from collections.abc import Sequence
from dataclasses import replace

from fumehood.profiles.backend import Backend
from fumehood.profiles.job import Enforcement, Job, SandboxError
from fumehood.profiles.macos import canaries, rules, system
from fumehood.profiles.macos.unified_log import DenialLog
from fumehood.profiles.process import Process
from fumehood.profiles.profile import Entry, Profile
from fumehood.profiles.sandbox import Sandbox
from fumehood.profiles.scratch import Scratch
from fumehood.profiles.session import NoHandshakeError, SessionSandbox

_CAUSES = {
    65: "this version of macOS did not accept the profile; `fumehood profile` prints it",
    71: "the profile could not be applied, or Python could not be executed under it; Seatbelt "
    "does not nest, so start fumehood outside any other sandbox",
}
_OTHER_CAUSE = "Python did not start under the profile; grant its installation with --read"


class Seatbelt(Backend):
    enforcement = Enforcement("seatbelt", "kernel")
    has_persistence = True
    why_no_servers = (
        "under Seatbelt a tool cannot listen on a port, because its loopback is the host's own; "
        "remove the setting"
    )

    def __init__(
        self, *, sandbox_exec: str = "/usr/bin/sandbox-exec", log: str = "/usr/bin/log"
    ) -> None:
        """The arguments are for tests. No setting reaches them, and PATH is never searched."""
        self._sandbox_exec = sandbox_exec
        self._log = log
        self._proven = False
        self._proving = threading.Lock()

    def system_paths(self) -> list[str]:
        return system.system_paths()

    def describe(self, profile: Profile) -> str:
        return rules.describe(profile)

    def open(self, profile: Profile, job: Job) -> Sandbox:
        with self._proving:
            if not self._proven:
                canaries.prove(profile, self._launch)
                self._proven = True
        for entry in (*profile.hidden, *profile.protected, *profile.write_files):
            _confirm(entry)
        guarded = [(entry.path, os.O_RDONLY) for entry in profile.hidden]
        guarded += [(entry.path, os.O_WRONLY) for entry in profile.protected]
        return self._launch(profile, job, guarded)

    def _launch(
        self, profile: Profile, job: Job, guarded: Sequence[tuple[str, int]] = ()
    ) -> Sandbox:
        applied = replace(self.enforcement, layers=["seatbelt"])
        sandbox = _SeatbeltSandbox(profile, applied, self._log)

        def wrapper(profile: Profile, scratch: Scratch, port: int | None) -> list[str]:
            made = rules.seatbelt_rules(profile, scratch, sandbox.tag, port)
            return [self._sandbox_exec, *made.arguments()]

        try:
            sandbox.launch(job, wrapper, guarded)
        except NoHandshakeError as error:
            cause = _CAUSES.get(error.status, _OTHER_CAUSE)
            raise SandboxError(f"{cause} (status {error.status}: {error.said})") from error
        return sandbox


class _SeatbeltSandbox(SessionSandbox):
    """All of its calls run under one sandbox-exec, so that they can signal each other's jobs."""

    def __init__(self, profile: Profile, enforcement: Enforcement, log: str) -> None:
        super().__init__(profile, enforcement)
        # It marks this sandbox's denials in the unified log.
        self.tag, self._log = f"{rules.TAG}-{os.urandom(8).hex()}", log

    def start(self, profile: Profile, job: Job) -> Process:
        if not job.observe:
            return super().start(profile, job)
        # The log is followed only from now, so that the checks at the start are not the tool's.
        with contextlib.ExitStack() as cleanup:
            log = cleanup.enter_context(DenialLog(self._log, self.tag))
            process = super().start(profile, job)
            process.push(cleanup.pop_all())
        process.amend = log.added_to
        return process


def _confirm(entry: Entry) -> None:
    """Rules go by name, so a file that was moved since the survey would have left its rule behind.

    No running child can move it later, unless that child started before the file was there.
    """
    try:
        same = os.path.realpath(entry.path) == entry.path and Entry.at(entry.path) == entry
    except OSError:
        same = False
    if not same:
        raise SandboxError(f"{entry.path} changed while the sandbox was starting")
