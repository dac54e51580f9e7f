"""Adds to a result what the sandbox refused, or that nothing could be refused."""

import functools
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.planning import git_calls
from fumehood.executor.planning.networks import alerts_in, verifier_alerts, with_network
from fumehood.executor.result import Alert
from fumehood.profiles.denials import find_denials
from fumehood.profiles.job import Job, Outcome
from fumehood.profiles.profile import Profile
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
    call.update(denials=with_network(denials, outcome.traffic, profile, call))
    call.warn(*alerts_in(outcome.traffic), *verifier_alerts(outcome))
    if call.result.status == "executed" and was_stopped:
        call.update(status="failed", error="the sandbox kept git from a part of its work")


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
