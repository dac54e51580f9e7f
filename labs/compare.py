"""The two comparisons: one run live on this machine, and one merged from reports."""

from collections.abc import Sequence

from fumehood.labs import doctor, layers
from fumehood.labs.platforms import Source, platform_table
from fumehood.labs.probes import PROBES, run_probe
from fumehood.labs.protections import PROTECTIONS
from fumehood.labs.reports import MachineReport, load_report
from fumehood.labs.tables import Comparison
from fumehood.language import N_


def run_here(backend: str) -> Comparison:
    here = Source(N_("a quick run on this machine"), _quick_report(backend))
    return Comparison(layers.measure(layers.layers(backend)), platform_table([here]))


def merge(paths: Sequence[str]) -> Comparison:
    return Comparison(None, platform_table([Source(path, load_report(path)) for path in paths]))


def _quick_report(backend: str) -> MachineReport:
    start = doctor.start_sandbox(backend)
    names = [each.probes.split()[0] for each in PROTECTIONS] if start.status == "executed" else []
    trials = [run_probe(PROBES[name], backend=backend) for name in names if name in PROBES]
    return MachineReport.model_validate(doctor.report(start, trials))
