"""Runs each job under sandbox-exec, once canary probes have shown that the rules bite."""

import os
import threading
from collections.abc import Sequence
from dataclasses import replace

from fumehood.profiles.backend import Enforcement, Job, Outcome, SandboxError
from fumehood.profiles.macos import canaries, rules, system
from fumehood.profiles.macos.unified_log import DenialLog
from fumehood.profiles.posix import NoHandshakeError, run_job
from fumehood.profiles.profile import Entry, Limits, Profile
from fumehood.profiles.scratch import private_scratch

_NOTHING = ("/usr/bin/true",)
_CAUSES = {
    65: "this version of macOS did not accept the profile; `fumehood profile` prints it",
    71: "the profile could not be applied, or Python could not be executed under it; Seatbelt "
    "does not nest, so start fumehood outside any other sandbox",
}
_OTHER_CAUSE = "Python did not start under the profile; grant its installation with --read"


class Seatbelt:
    enforcement = Enforcement("seatbelt", "kernel")
    # The private folders have new names for each call, and hide nothing of the host's.
    scratch: tuple[str, ...] = ()
    can_mount = False

    def __init__(
        self, *, sandbox_exec: str = "/usr/bin/sandbox-exec", log: str = "/usr/bin/log"
    ) -> None:
        """The arguments are for tests. No setting reaches them, and PATH is never searched."""
        self._sandbox_exec = sandbox_exec
        self._log = log
        self._proven = False
        self._proving = threading.Lock()

    def close(self) -> None:
        """Nothing is kept between jobs."""

    def system_paths(self) -> list[str]:
        return system.system_paths()

    def describe(self, profile: Profile) -> str:
        return rules.describe(profile)

    def run(self, profile: Profile, job: Job) -> Outcome:
        with self._proving:
            if not self._proven:
                canaries.prove(profile, self._launch)
                self._proven = True
        for entry in (*profile.hidden, *profile.protected, *profile.write_files):
            _confirm(entry)
        guarded = [(entry.path, os.O_RDONLY) for entry in profile.hidden]
        guarded += [(entry.path, os.O_WRONLY) for entry in profile.protected]
        if not job.observe:
            return self._launch(profile, job, guarded)

        if guarded:  # In a launch of their own, or these refusals would be logged as the tool's.
            self._launch(replace(profile, limits=Limits()), Job(_NOTHING), guarded)
        tag = f"{rules.TAG}-{os.urandom(8).hex()}"
        with DenialLog(self._log, tag) as log:
            outcome = self._launch(profile, job, tag=tag)
        return replace(
            outcome,
            enforcement=replace(outcome.enforcement, missing=[] if log.worked else ["unified-log"]),
            observed=tuple(log.attempts),
        )

    def _launch(
        self,
        profile: Profile,
        job: Job,
        guarded: Sequence[tuple[str, int]] = (),
        tag: str = rules.TAG,
    ) -> Outcome:
        applied = replace(self.enforcement, layers=["seatbelt"])
        with private_scratch(profile) as scratch:
            wrapper = [self._sandbox_exec, *rules.seatbelt_rules(profile, scratch, tag).arguments()]
            try:
                return run_job(
                    profile, job, scratch, applied, wrapper=wrapper, must_not_open=guarded
                )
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
