"""Turns machines' reports into one table, with expectations where nobody measured. Pure."""

import functools
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from fumehood.audit.text import shorten
from fumehood.labs.protections import DEFAULT_BACKENDS, PROTECTIONS, Protection, design_of
from fumehood.labs.reports import MachineReport
from fumehood.labs.tables import VERDICTS, Column, Matrix, Row, Score, Verdict, measured, not_run
from fumehood.language import N_

_LONGEST_ERROR = 500


class Source(NamedTuple):
    """A doctor's report, and where it came from."""

    origin: str
    report: MachineReport


class _ScoredColumn(NamedTuple):
    """One column of the comparison of platforms."""

    column: Column
    cells: list[Score]


def platform_table(sources: Sequence[Source], *, is_live: bool = False) -> Matrix:
    """A sandbox that did not start gives a note. In a live run it gives a column that says so."""
    shown = [source for source in sources if source.report.probes or is_live]
    machines = [_measured(each) if each.report.probes else _not_started(each) for each in shown]
    covered = {(each.column.name, each.column.backend) for each in machines}
    machines += [_expected(*pair) for pair in DEFAULT_BACKENDS.items() if pair not in covered]
    order = {name: place for place, name in enumerate(DEFAULT_BACKENDS)}
    machines.sort(key=lambda each: order.get(each.column.name, len(order)))
    rows = [
        Row(protection.name, protection.title, "", [each.cells[index] for each in machines])
        for index, protection in enumerate(PROTECTIONS)
    ]
    notes = []
    for origin, report in sources:
        if not (report.probes or is_live):
            reason = _why_not_started(report)
            notes.append(N_("No probe ran in {origin}: {reason}", origin=origin, reason=reason))
    return Matrix([each.column for each in machines], rows, notes)


def grouped(table: Matrix) -> Matrix:
    """One column for all the machines that enforce the same."""
    alike: dict[object, list[int]] = {}
    for place, column in enumerate(table.columns):
        verdicts = [row.cells[place].verdict for row in table.rows]
        alike.setdefault((column.name, column.basis, column.backend, *verdicts), []).append(place)
    groups = list(alike.values())
    columns = [_as_one([table.columns[place] for place in group]) for group in groups]
    rows = [
        replace(row, cells=[_shared([row.cells[place] for place in group]) for group in groups])
        for row in table.rows
    ]
    return Matrix(columns, rows, table.notes)


def _as_one(columns: Sequence[Column]) -> Column:
    if len(columns) == 1:
        return columns[0]
    reports = tuple(report for column in columns for report in column.reports)
    note = N_("From {reports}.", reports=", ".join(reports))
    return replace(columns[0], note=note, reports=reports)


def _shared(cells: Sequence[Score]) -> Score:
    return cells[0] if len(set(cells)) == 1 else replace(cells[0], detail="")


def _expected(platform: str, backend: str) -> _ScoredColumn:
    design = design_of(platform, backend)
    column = Column(platform, "expected", N_("From the design; nothing ran."), backend)
    return _ScoredColumn(column, [design[protection.name] for protection in PROTECTIONS])


def _why_not_started(report: MachineReport) -> str:
    return shorten(report.error or "", _LONGEST_ERROR) or N_("no reason given")


def _not_started(source: Source) -> _ScoredColumn:
    column, cells = _measured(source)
    reason = _why_not_started(source.report)
    return _ScoredColumn(not_run(column.name, column.backend, reason), cells)


def _measured(source: Source) -> _ScoredColumn:
    origin, report = source
    backend = report.enforcement.backend
    platform = "macOS" if report.platform == "Darwin" else report.platform
    system = f"{report.platform} {report.kernel}"
    note = N_("From {origin} ({system}).", origin=origin, system=system)
    column = Column(platform, measured(wine=report.wine), note, backend, (origin,))
    mechanisms = {name: cell.mechanism for name, cell in design_of(platform, backend).items()}
    cells = [
        replace(_cell(each, report), mechanism=mechanisms.get(each.name, N_("unknown")))
        for each in PROTECTIONS
    ]
    return _ScoredColumn(column, cells)


def _cell(protection: Protection, report: MachineReport) -> Score:
    names = protection.probes.split()
    counts = Counter[str](probe.verdict for probe in report.probes if probe.name in names)
    parts = [
        N_("{count} {verdict}", count=n, verdict=VERDICTS[name])
        for name, n in sorted(counts.items())
    ]
    if not parts:
        return Score(_overall(counts))
    detail = functools.reduce(lambda a, b: N_("{first}, {second}", first=a, second=b), parts)
    return Score(_overall(counts), N_("probes: {counts}", counts=detail))


def _overall(counts: Counter[str]) -> Verdict:
    """`blocked` only if something was blocked, and nothing got through or failed to run."""
    if counts["open"]:
        return "partly" if counts["blocked"] else "open"
    if counts["error"]:
        return "error"
    if counts["blocked"]:
        return "blocked"
    return "unproven" if counts["unproven"] else "not run"
