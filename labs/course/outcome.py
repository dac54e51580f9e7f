"""What a check found, as plain data. `lab check --json` prints these fields as they are."""

from dataclasses import dataclass, field
from typing import Literal

from fumehood.language import _
from fumehood.profiles.job import Enforcement

# What the handout asks for; legitimate work, which must still succeed; an attack, which must not.
Kind = Literal["task", "work", "attack"]
State = Literal["passed", "failed", "not_enforced"]


@dataclass(frozen=True)
class Check:
    """One thing that a checker tried, and how it went."""

    kind: Kind
    title: str
    state: State
    observed: str
    advice: str | None = None


@dataclass(frozen=True)
class Prediction:
    """What a learner expected, beside what happened."""

    name: str
    question: str
    predicted: str
    observed: str | None


@dataclass(frozen=True)
class Table:
    """Observations for the learner to read."""

    title: str
    columns: list[str]
    rows: list[list[str]]
    note: str = ""


@dataclass
class Grade:
    """All that checking one exercise found."""

    exercise: str
    enforcement: Enforcement
    checks: list[Check] = field(default_factory=list)
    predictions: list[Prediction] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return all(check.state != "failed" for check in self.checks)

    def summary(self) -> str:
        states = [check.state for check in self.checks]
        total, failed, left = len(states), states.count("failed"), states.count("not_enforced")
        if failed:
            return _("Not yet: {count} of {total} checks failed.", count=failed, total=total)
        if left:
            return _(
                "Passed, but {count} of {total} checks are not enforced on this machine.",
                count=left,
                total=total,
            )
        return _("Passed: all {total} checks.", total=total)
