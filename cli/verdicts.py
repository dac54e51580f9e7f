"""Which proposals two policies judge differently."""

import contextlib
import itertools
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from fumehood.cli.supervisors import for_single_calls
from fumehood.executor import ConfigurationError, Policy, Proposal, Result, Supervisor


@dataclass(frozen=True)
class CheckResult:
    """What `check` says of one proposal."""

    status: str
    codes: tuple[str, ...]


@dataclass(frozen=True)
class VerdictChange:
    """One proposal that is judged differently."""

    # The proposal's place in the input, from 1, as `check` numbers it.
    number: int
    tool: str
    old: CheckResult
    new: CheckResult


@dataclass(frozen=True)
class Verdicts:
    """The comparison over all the proposals."""

    checked: int
    # How many of those were no tool call at all, and so say nothing about either policy.
    unreadable: int
    changed: list[VerdictChange]


def verdict_changes(
    a: Policy, b: Policy, proposals: Iterable[Proposal], workspace: str | None = None
) -> Verdicts:
    """Checks the proposals under both policies. Nothing runs or is logged."""
    with contextlib.ExitStack() as stack:
        if workspace is None:
            workspace = stack.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-"))
        # A supervisor warns of what running tools could do, and none will run.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            old, new = (
                stack.enter_context(Supervisor(workspace, for_single_calls(p))) for p in (a, b)
            )
        for_old, for_new = itertools.tee(proposals)
        return _tally(zip(old._preview(for_old), new._preview(for_new), strict=True))


def _tally(pairs: Iterable[tuple[Result, Result]]) -> Verdicts:
    number = unreadable = 0
    first_problem = None
    changed = []
    for number, pair in enumerate(pairs, 1):
        result = pair[0]
        if result.findings and result.findings[0].layer == "proposal" and not result.tool:
            unreadable += 1
            first_problem = first_problem or result.findings[0].message
        old, new = (
            CheckResult(
                each.status, tuple(dict.fromkeys(finding.code for finding in each.findings))
            )
            for each in pair
        )
        if old.status != new.status or set(old.codes) != set(new.codes):
            changed.append(VerdictChange(number, result.tool, old, new))
    if first_problem and unreadable == number:
        # "No verdict changes" would be false comfort.
        raise ConfigurationError(first_problem)
    return Verdicts(number, unreadable, changed)
