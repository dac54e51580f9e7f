"""The two comparisons: one run live on this machine, and one merged from reports."""

import multiprocessing
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor

from fumehood.labs import doctor, layers
from fumehood.labs.layer_cases import CASES
from fumehood.labs.platforms import Source, platform_table
from fumehood.labs.probes import PROBES, run_probe
from fumehood.labs.protections import PROTECTIONS
from fumehood.labs.reports import MachineReport, ReportedProbe, load_report
from fumehood.labs.tables import Comparison, Matrix
from fumehood.language import N_

_LINUX_BACKENDS = ("bubblewrap", "landlock")


def run_here(backend: str) -> Comparison:
    """Linux has two kernel backends, and asking for either shows both."""
    has_two = sys.platform == "linux" and backend in ("auto", *_LINUX_BACKENDS)
    backends = _LINUX_BACKENDS if has_two else (backend,)
    # Probes mostly wait, so they run beside the layers. Threads would share the dummy environment.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        reports = pool.map(_quick_report, backends)
        by_layer = layers.measure(layers.layers(*backends))
        origin = N_("a quick run on this machine")
        sources = [Source(origin, _completed(report, by_layer)) for report in reports]
    return Comparison(by_layer, platform_table(sources, is_live=True))


def merge(paths: Sequence[str]) -> Comparison:
    return Comparison(None, platform_table([Source(path, load_report(path)) for path in paths]))


def _quick_report(backend: str) -> MachineReport:
    """One probe for each protection, but for those that the table of layers runs anyway."""
    start = doctor.start_sandbox(backend)
    names = [each.probes.split()[0] for each in PROTECTIONS] if start.status == "executed" else []
    if start.enforcement.level == "kernel":
        names = [name for name in names if name not in {case.name for case in CASES}]
    trials = [run_probe(PROBES[name], backend=backend) for name in names if name in PROBES]
    return MachineReport.model_validate(doctor.report(start, trials))


def _completed(report: MachineReport, by_layer: Matrix) -> MachineReport:
    """Adds the probes that `_quick_report` left to the full stack's column."""
    place = [column.backend for column in by_layer.columns].index(report.enforcement.backend)
    if by_layer.columns[place].basis == "not run":
        return report
    firsts = {each.probes.split()[0] for each in PROTECTIONS}
    probes = [
        ReportedProbe.model_validate({"name": row.name, "verdict": row.cells[place].verdict})
        for row in by_layer.rows
        if row.name in firsts
    ]
    return report.model_copy(update={"probes": [*report.probes, *probes]})
