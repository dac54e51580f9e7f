"""`fumehood doctor`."""

import argparse
from collections import Counter

from fumehood.audit.text import json_line, shorten, visible
from fumehood.cli.display import WIDTH, complain, painted, paragraph
from fumehood.cli.parser import NO_SANDBOX
from fumehood.labs import doctor
from fumehood.labs.probes import Trial
from fumehood.profiles.job import Enforcement


def show(options: argparse.Namespace) -> int:
    backend, reason = doctor.choose(options.backend)
    start = doctor.start_sandbox(backend)
    if start.status != "executed":
        if options.json:
            print(json_line(doctor.report(start, [], reason)))
        also = f". Nor can bubblewrap start: {reason}" if reason else ""
        complain(f"nothing can run here: {start.error}{also}")
        return NO_SANDBOX
    if not options.json:
        _print_enforcement(start.enforcement, reason)
    finished = []
    for trial in doctor.trials(backend, start.enforcement):
        finished.append(trial)
        if not options.json:
            _print_trial(trial, expected=doctor.is_expected(trial, start.enforcement))
    report = doctor.report(start, finished, reason)
    if options.json:
        print(json_line(report))
    else:
        _print_summary(finished, start.enforcement)
    return 0 if report["ok"] else 1


def _print_enforcement(enforcement: Enforcement, second_choice_because: str | None) -> None:
    wine = ", under Wine" if doctor.under_wine() else ""
    print(f"Backend  {enforcement.backend} ({enforcement.level}){wine}")
    if second_choice_because:
        choice = "The first choice, bubblewrap, hides more but cannot start here:"
        paragraph(f"{choice} {second_choice_because}", "Why      ")
    if enforcement.level == "directory-only":
        paragraph(doctor.DIRECTORY_ONLY, "Meaning  ")
    paragraph(", ".join(enforcement.layers) or "none", "Layers   ")
    paragraph(doctor.how_limits_hold(enforcement), "Limits   ")
    if path := doctor.how_calls_start(enforcement):
        paragraph(path, "Path     ")
    for name in enforcement.missing:
        paragraph(f"{name}: {doctor.cost_of_missing(name)}", "Missing  ")
    print("\nEach attempt runs twice on dummies: unprotected, then under this backend.\n")


def _print_trial(trial: Trial, *, expected: bool) -> None:
    colour = "green" if trial.verdict == "blocked" else "yellow" if expected else "red"
    detail = trial.refusal
    if trial.verdict == "open":
        detail = "expected with this backend" if expected else "GOT THROUGH"
    rest = shorten(f"{trial.probe.title:<35} {visible(detail)}", WIDTH - 12)
    print(f"  {painted(f'{trial.verdict:<9}', colour)} {rest}", flush=True)


def _print_summary(finished: list[Trial], enforcement: Enforcement) -> None:
    counts = Counter(trial.verdict for trial in finished)
    print("\n" + ", ".join(f"{count} {verdict}" for verdict, count in counts.items()))
    faults = [trial for trial in finished if not doctor.is_expected(trial, enforcement)]
    if counts["open"] and not faults:
        print("Open: this backend does not promise to stop these, as the lines at the top say.")
    if counts["unproven"]:
        print("Unproven: this machine refuses the attempt even without the sandbox.")
    if faults:
        paragraph(", ".join(trial.probe.title for trial in faults), "FAILED: ")
    if counts["error"]:
        print("An attempt that ends in an error did not run; --json gives the whole message.")
