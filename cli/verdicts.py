"""Which proposals two policies judge differently."""

import contextlib
import itertools
import tempfile
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

from fumehood.cli.results import is_unreadable
from fumehood.cli.supervisors import for_single_calls
from fumehood.executor import ConfigurationError, Policy, Proposal, Result, Supervisor


@dataclass(frozen=True)
class CheckResult:
    """What `check` says of one proposal."""

    status: str
    codes: tuple[str, ...]

    @classmethod
    def of(cls, result: Result) -> "CheckResult":
        return cls(result.status, tuple(dict.fromkeys(each.code for each in result.findings)))


@dataclass(frozen=True)
class VerdictChange:
    """One proposal that is judged differently."""

    # The proposal's place in the input, from 1, as `check` numbers it.
    number: int
    tool: str
    old: CheckResult
    new: CheckResult


@dataclass(frozen=True)
class VerdictDiff:
    """The comparison over all the proposals."""

    checked: int
    # How many of those were no tool call at all, and so say nothing about either policy.
    unreadable: int
    changed: list[VerdictChange]


def verdict_changes(
    a: Policy, b: Policy, proposals: Iterable[Proposal], workspace: str | None = None
) -> VerdictDiff:
    """Checks the proposals under both policies. Nothing runs or is logged."""
    with contextlib.ExitStack() as stack:
        if workspace is None:
            workspace = stack.enter_context(tempfile.TemporaryDirectory(prefix="fumehood-"))
        # A supervisor warns of what running tools could do, and none will run.
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
            old = stack.enter_context(Supervisor(workspace, for_single_calls(a)))
            new = stack.enter_context(Supervisor(workspace, for_single_calls(b)))
        for_old, for_new = itertools.tee(proposals)
        return _tally(zip(old._preview(for_old), new._preview(for_new), strict=True))


def _tally(pairs: Iterable[tuple[Result, Result]]) -> VerdictDiff:
    number = unreadable = 0
    first_problem = None
    changed = []
    for number, (result, new_result) in enumerate(pairs, 1):
        if is_unreadable(result):
            unreadable += 1
            first_problem = first_problem or result.findings[0].message
        old, new = CheckResult.of(result), CheckResult.of(new_result)
        if old.status != new.status or set(old.codes) != set(new.codes):
            changed.append(VerdictChange(number, result.tool, old, new))
    if first_problem and unreadable == number:
        # No proposal could be read, so a report of no changes would mislead.
        raise ConfigurationError(first_problem)
    return VerdictDiff(number, unreadable, changed)
