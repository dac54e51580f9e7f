"""Runs each job under sandbox-exec, once canary probes have shown that the rules work."""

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
from fumehood.profiles.profile import Entry, Limits, Profile
from fumehood.profiles.sandbox import Sandbox, SingleJobSandbox
from fumehood.profiles.scratch import Scratch
from fumehood.profiles.session import NoHandshakeError, SessionProcess

_NOTHING = ("/usr/bin/true",)
_CAUSES = {
    65: "this version of macOS did not accept the profile; `fumehood profile` prints it",
    71: "the profile could not be applied, or Python could not be executed under it; Seatbelt "
    "does not nest, so start fumehood outside any other sandbox",
}
_OTHER_CAUSE = "Python did not start under the profile; grant its installation with --read"


class Seatbelt(Backend):
    enforcement = Enforcement("seatbelt", "kernel")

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
        return SingleJobSandbox(self._start)

    def _start(self, profile: Profile, job: Job) -> Process:
        with self._proving:
            if not self._proven:
                canaries.prove(replace(profile, network=None), self._launch)
                self._proven = True
        for entry in (*profile.hidden, *profile.protected, *profile.write_files):
            _confirm(entry)
        guarded = [(entry.path, os.O_RDONLY) for entry in profile.hidden]
        guarded += [(entry.path, os.O_WRONLY) for entry in profile.protected]
        if not job.observe:
            return self._launch(profile, job, guarded)

        if guarded:  # These checks run apart, so that the log does not blame the tool for them.
            with self._launch(replace(profile, limits=Limits()), Job(_NOTHING), guarded) as trial:
                trial.wait()
        tag = f"{rules.TAG}-{os.urandom(8).hex()}"
        with contextlib.ExitStack() as cleanup:
            log = cleanup.enter_context(DenialLog(self._log, tag))
            process = self._launch(profile, job, tag=tag)
            process.push(cleanup.pop_all())
        process.amend = log.added_to
        return process

    def _launch(
        self,
        profile: Profile,
        job: Job,
        guarded: Sequence[tuple[str, int]] = (),
        tag: str = rules.TAG,
    ) -> Process:
        def wrapper(scratch: Scratch, port: int | None) -> list[str]:
            made = rules.seatbelt_rules(profile, scratch, tag, port)
            return [self._sandbox_exec, *made.arguments()]

        applied = replace(self.enforcement, layers=["seatbelt"])
        try:
            return SessionProcess(profile, job, applied, wrapper, guarded)
        except NoHandshakeError as error:
            cause = _CAUSES.get(error.status, _OTHER_CAUSE)
            raise SandboxError(f"{cause} (status {error.status}: {error.said})") from error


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
