"""Adds to a result what the sandbox refused, or that nothing could be refused."""

import functools
import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.networks import alerts_in, verifier_alerts, with_network
from fumehood.executor.result import Alert
from fumehood.profiles.copies import moved
from fumehood.profiles.denials import Denial, find_denials
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile, within
from fumehood.profiles.withheld import withheld_variables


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
    has_signs = outcome.exit_code or outcome.stderr.size or outcome.observed or any(outcome.traffic)
    was_stopped = git_calls.was_stopped(job, outcome)
    if not (has_signs or was_stopped):
        return
    denials = find_denials(profile, scratch, job.argv, outcome)
    if outcome.exit_code:
        denials += git_calls.repository_out_of_reach(outcome, profile)
        denials += withheld_variables(outcome, profile, environment)
    if outcome.enforcement.backend != "bubblewrap":
        denials = _without_mounts(call, job, profile, outcome, denials)
    call.update(denials=with_network(denials, outcome.traffic, profile, call))
    call.warn(*alerts_in(outcome.traffic), *verifier_alerts(outcome))
    if call.result.status == "executed" and was_stopped:
        call.update(status="failed", error="the sandbox kept git from a part of its work")


def _without_mounts(
    call: Call, job: Job, profile: Profile, outcome: Outcome, denials: list[Denial]
) -> list[Denial]:
    """Two usual paths are closed here, and no grant is the remedy for either."""
    origin, kept = profile.origin, []
    given = [*job.argv, os.fsdecode(job.stdin) if isinstance(job.stdin, bytes) else ""]
    said = (outcome.stderr.tail + outcome.stdout.tail).lower()
    was_refused = b"permission denied" in said or b"not permitted" in said
    names_origin = bool(origin and was_refused and any(origin in text for text in given))
    for denial in denials:
        is_origin = bool(origin and within(denial.target, origin))
        is_tmp = (denial.remedy or "").removeprefix("--write ") in (
            "/tmp",
            "/private/tmp",
            "/var/tmp",
        )
        names_origin |= is_origin
        if is_tmp:
            call.warn(Alert("path_moved", None, "/tmp is closed here; use $TMPDIR"))
        target = moved(denial.target, profile.workspace, origin or profile.workspace)
        kept.append(
            replace(denial, target=target, remedy=None if is_origin or is_tmp else denial.remedy)
        )
    if names_origin:
        message = f"tools see the workspace at {profile.workspace} here, and not at {origin}"
        call.warn(Alert("path_moved", None, f"{message}; use relative paths"))
    return kept


def _warn_of_open_network(call: Call) -> None:
    enforcement = call.result.enforcement
    call.update(enforcement=replace(enforcement, missing=[*enforcement.missing, "network-list"]))
    message = "directory-only mode cannot enforce the network list, so any host could be reached"
    call.warn(Alert("network_not_enforced", None, message))


@functools.cache
def announce_directory_only() -> None:
    print(
        "fumehood: directory-only mode: the network and files outside the workspace are not "
        "blocked. On Windows, WSL2 gives the Linux sandbox.",
        file=sys.stderr,
    )


@functools.cache
def announce_landlock() -> None:
    print(
        "fumehood: bubblewrap cannot start here, so tools run under Landlock. `fumehood doctor` "
        "says what that lacks. Choose the landlock backend by name to drop this line.",
        file=sys.stderr,
    )
