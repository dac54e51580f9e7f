"""`fumehood doctor`."""

import argparse
from collections import Counter

from fumehood.audit.text import json_line, visible
from fumehood.cli.display import complain, painted, paragraph
from fumehood.cli.parser import NO_SANDBOX
from fumehood.labs import doctor
from fumehood.profiles.backend import Enforcement

_COLOURS = {"blocked": "green", "unproven": "yellow"}


def show(options: argparse.Namespace) -> int:
    start = doctor.start_sandbox(options.backend)
    if start.status != "executed":
        if options.json:
            print(json_line(doctor.report(start, [])))
        complain(f"nothing can run here: {start.error}")
        return NO_SANDBOX
    if not options.json:
        _print_enforcement(start.enforcement)
    finished = []
    for trial in doctor.trials(options.backend):
        finished.append(trial)
        if not options.json:
            verdict = painted(f"{trial.verdict:<9}", _COLOURS.get(trial.verdict, "red"))
            detail = "" if trial.verdict == "open" else visible(trial.refusal)
            print(f"  {verdict} {trial.probe.title:<36} {detail}".rstrip(), flush=True)
    report = doctor.report(start, finished)
    if options.json:
        print(json_line(report))
    else:
        counts = Counter(trial.verdict for trial in finished)
        print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
        if counts["unproven"]:
            print("Unproven: this machine refuses the attempt even without the sandbox.")
    return 0 if report["ok"] else 1


def _print_enforcement(enforcement: Enforcement) -> None:
    print(f"Backend  {enforcement.backend} ({enforcement.level})")
    print(f"Layers   {', '.join(enforcement.layers)}")
    if "cgroup" in enforcement.layers:
        limits = "The kernel caps memory and processes, through a cgroup."
    else:
        limits = (
            "No cgroup is delegated, so memory and processes are sampled and a burst can "
            "overshoot. For users other than root, an rlimit caps processes too."
        )
    paragraph(limits, "Limits   ")
    for name in enforcement.missing:
        paragraph(doctor.MISSING[name], "Missing  ")
    print("\nEach attempt runs twice on dummies: without the sandbox, then within it.\n")
