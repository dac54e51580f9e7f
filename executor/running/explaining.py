"""Adds to a result what the sandbox refused, or that nothing could be refused."""

import functools
import os
import re
import shlex
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.networks import alerts_in, verifier_alerts, with_network
from fumehood.executor.result import Alert
from fumehood.language import _
from fumehood.profiles.copies import moved
from fumehood.profiles.denials import Denial, find_denials
from fumehood.profiles.job import Job, Outcome, Output
from fumehood.profiles.profile import Profile, within_any
from fumehood.profiles.withheld import withheld_variables
from fumehood.workspace.views.relocation import surroundings


def explain(
    call: Call,
    job: Job,
    profile: Profile,
    outcome: Outcome,
    scratch: Sequence[str],
    environment: Mapping[str, str],
) -> None:
    """`environment` holds the host's variables."""
    if outcome.enforcement.level != "kernel":  # Nothing was denied, whatever the child says.
        if call.has_network:
            _warn_of_open_network(call)
        return
    if profile.root:
        outcome = _with_path_replaced(outcome, profile.root.workdir, profile.workspace)
    has_signs = outcome.exit_code or outcome.stderr.size or outcome.observed or any(outcome.traffic)
    was_stopped = git_calls.was_stopped(job, outcome)
    if not (has_signs or was_stopped):
        return
    denials = find_denials(profile, scratch, job.argv, outcome)
    if profile.root:  # Any other path is the image's, and no grant of the host's would help.
        shown = (profile.workspace, *profile.read, *profile.write)
        denials = [d for d in denials if d.operation == "connect" or within_any(d.target, shown)]
    if outcome.exit_code:
        denials += git_calls.repository_out_of_reach(outcome, profile)
        denials += withheld_variables(outcome, profile, environment)
    if outcome.enforcement.backend != "bubblewrap":
        denials = [_without_mounts(call, denial) for denial in denials]
    call.update(denials=with_network(denials, outcome.traffic, profile, call))
    call.warn(*alerts_in(outcome.traffic), *verifier_alerts(outcome))
    if call.result.status == "executed" and was_stopped:
        call.update(status="failed", error="the sandbox blocked part of git's work")


def as_if_in_place(call: Call, job: Job, outcome: Outcome, copy: str, workspace: str) -> Outcome:
    """For explaining a call that saw the copy at the copy's own path, in the host's own paths."""
    given = [*job.argv, os.fsdecode(job.stdin) if isinstance(job.stdin, bytes) else ""]
    said = os.fsdecode(outcome.stderr.tail + outcome.stdout.tail)
    was_refused = re.search("(?i)permission denied|not permitted", said)
    if was_refused and any(workspace in text.replace(copy, "") for text in (*given, said)):
        message = f"tools see the workspace at {copy} here, and not at {workspace}"
        call.warn(Alert("path_moved", None, f"{message}; use relative paths"))
    real, twin = [(workspace, copy), *surroundings(workspace, copy)][-1]
    return _with_path_replaced(outcome, twin, real)


def _with_path_replaced(outcome: Outcome, seen: str, real: str) -> Outcome:
    def in_place(output: Output) -> Output:
        return output._replace(tail=output.tail.replace(os.fsencode(seen), os.fsencode(real)))

    observed = (each._replace(target=moved(each.target, seen, real)) for each in outcome.observed)
    stdout, stderr = in_place(outcome.stdout), in_place(outcome.stderr)
    return replace(outcome, stdout=stdout, stderr=stderr, observed=tuple(observed))


def _without_mounts(call: Call, denial: Denial) -> Denial:
    """Drops the remedies that help only under bubblewrap."""
    option, *paths = shlex.split(denial.remedy or "none")
    is_repository = option == "--write" and any(
        os.path.exists(f"{paths[0]}/{name}") for name in (".git", "HEAD")
    )
    if is_repository and call.result.enforcement.backend == "landlock":
        return replace(denial, remedy=None)  # It cannot guard the hooks in a writable folder.
    # The host's /tmp holds other programs' files and sockets.
    if denial.remedy not in ("--write /tmp", "--write /var/tmp", "--write /private/tmp"):
        return denial
    call.warn(Alert("path_moved", None, "/tmp is closed here; use $TMPDIR"))
    return replace(denial, remedy=None)


def _warn_of_open_network(call: Call) -> None:
    enforcement = call.result.enforcement
    call.update(enforcement=replace(enforcement, missing=[*enforcement.missing, "network-list"]))
    message = "directory-only mode cannot enforce the allowlist, so any host could be reached"
    call.warn(Alert("network_not_enforced", None, message))


@functools.cache
def announce_directory_only() -> None:
    print(
        _(
            "fumehood: directory-only mode: the network and files outside the workspace are not "
            "blocked. On Windows, WSL2 gives the Linux sandbox."
        ),
        file=sys.stderr,
    )


@functools.cache
def announce_landlock() -> None:
    print(
        _(
            "fumehood: bubblewrap cannot start here, so tools run under Landlock. `fumehood "
            "doctor` says what Landlock cannot block. To hide this notice, pass --backend "
            "landlock, or backend='landlock' in Python."
        ),
        file=sys.stderr,
    )
