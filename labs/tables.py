"""A comparison as plain data. `compare --json` prints these fields as they are."""

from dataclasses import dataclass, field
from typing import Literal

from fumehood.language import N_

Basis = Literal["measured", "measured under Wine", "expected", "not run"]
Verdict = Literal["rejected", "blocked", "partly", "open", "unproven", "error", "not run"]
# The verdicts' words, marked for translation.
VERDICTS = {
    word: word
    for word in (
        *(N_("rejected"), N_("blocked"), N_("partly"), N_("open")),
        *(N_("unproven"), N_("error"), N_("not run")),
    )
}


@dataclass(frozen=True)
class Column:
    """A layer or a machine, and how its entries are known."""

    name: str
    basis: Basis
    # What the column is made of, where it came from or why it did not run.
    note: str
    # Only a platform's column and a full stack's have a backend.
    backend: str | None = None
    # The reports that the column stands for.
    reports: tuple[str, ...] = ()


@dataclass(frozen=True)
class Score:
    """What one column did about one row."""

    verdict: Verdict
    # What was observed. Empty where nothing ran.
    detail: str = ""
    # How the platform is designed to do it, which is no observation.
    mechanism: str = ""


@dataclass(frozen=True)
class Row:
    """One attack or protection."""

    name: str
    title: str
    group: str
    cells: list[Score]


@dataclass(frozen=True)
class Matrix:
    """One comparison, ready to print."""

    columns: list[Column]
    rows: list[Row]
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Comparison:
    """The two tables of `compare`."""

    # None when reports are merged, since nothing runs then.
    layers: Matrix | None
    platforms: Matrix


def measured(*, wine: bool) -> Basis:
    return "measured under Wine" if wine else "measured"


def not_run(name: str, backend: str | None, reason: str) -> Column:
    return Column(name, "not run", N_("Cannot run here: {reason}.", reason=reason), backend)
