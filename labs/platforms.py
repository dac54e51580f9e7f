"""Turns machines' reports into one table, with expectations where nobody measured. Pure."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fumehood.audit.text import shorten
from fumehood.labs.protections import DEFAULT_BACKENDS, PROTECTIONS, Protection, design_of
from fumehood.labs.reports import MachineReport
from fumehood.labs.tables import Column, Matrix, Row, Score, Verdict, measured

_LONGEST_ERROR = 500


class Source(NamedTuple):
    """A doctor's report, and where it came from."""

    origin: str
    report: MachineReport


class _Machine(NamedTuple):
    """One column of the comparison of platforms."""

    column: Column
    cells: list[Score]


def platform_table(sources: Sequence[Source]) -> Matrix:
    machines = [_measured(source) for source in sources if source.report.probes]
    covered = {(each.column.name, each.column.backend) for each in machines}
    machines += [_expected(*pair) for pair in DEFAULT_BACKENDS.items() if pair not in covered]
    order = {name: place for place, name in enumerate(DEFAULT_BACKENDS)}
    machines.sort(key=lambda each: order.get(each.column.name, len(order)))
    rows = [
        Row(protection.name, protection.title, "", [each.cells[index] for each in machines])
        for index, protection in enumerate(PROTECTIONS)
    ]
    notes = [
        f"No probe ran in {origin}: {shorten(report.error or 'no reason given', _LONGEST_ERROR)}"
        for origin, report in sources
        if not report.probes
    ]
    return Matrix([each.column for each in machines], rows, notes)


def _expected(platform: str, backend: str) -> _Machine:
    design = design_of(platform, backend)
    column = Column(platform, "expected", "From the design; nothing ran.", backend)
    return _Machine(column, [design[protection.name] for protection in PROTECTIONS])


def _measured(source: Source) -> _Machine:
    report, backend = source.report, source.report.enforcement.backend
    platform = "macOS" if report.platform == "Darwin" else report.platform
    note = f"From {source.origin} ({report.platform} {report.kernel})."
    mechanisms = {name: cell.mechanism for name, cell in design_of(platform, backend).items()}
    return _Machine(
        Column(platform, measured(wine=report.wine), note, backend),
        [
            replace(_cell(protection, report), mechanism=mechanisms.get(protection.name, "unknown"))
            for protection in PROTECTIONS
        ],
    )


def _cell(protection: Protection, report: MachineReport) -> Score:
    names = protection.probes.split()
    counts = Counter[str](probe.verdict for probe in report.probes if probe.name in names)
    detail = ", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items()))
    return Score(_overall(counts), detail and f"probes: {detail}")


def _overall(counts: Counter[str]) -> Verdict:
    """`blocked` only if something was blocked, and nothing got through or failed to run."""
    if counts["open"]:
        return "partly" if counts["blocked"] else "open"
    if counts["error"]:
        return "error"
    if counts["blocked"]:
        return "blocked"
    return "unproven" if counts["unproven"] else "not run"
