"""`fumehood doctor`."""

import argparse
from collections import Counter

from fumehood.audit.text import json_line, visible
from fumehood.cli.display import WIDTH, clipped, complain, padded, painted, paragraph, tally
from fumehood.cli.parser import NO_SANDBOX
from fumehood.labs import doctor
from fumehood.labs.probes import Trial
from fumehood.language import _, term, translated
from fumehood.profiles.job import Enforcement


def show(options: argparse.Namespace) -> int:
    backend, reason = doctor.choose(options.backend)
    start = doctor.start_sandbox(backend)
    if start.status != "executed":
        if options.json:
            print(json_line(doctor.report(start, [], reason)))
        also = _(". Bubblewrap cannot start either: {reason}", reason=reason) if reason else ""
        complain(_("nothing can run here: {reason}", reason=start.error) + also)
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
    wine = _(", under Wine") if doctor.under_wine() else ""
    _field(_("Backend"), f"{enforcement.backend} ({term(enforcement.level)}){wine}")
    if second_choice_because:
        choice = _("The first choice, bubblewrap, hides more but cannot start here:")
        _field(_("Why"), f"{choice} {translated(second_choice_because)}")
    if enforcement.level == "directory-only":
        _field(_("Meaning"), _(doctor.DIRECTORY_ONLY))
    _field(_("Layers"), ", ".join(enforcement.layers) or _("none"))
    _field(_("Limits"), doctor.how_limits_hold(enforcement))
    if path := doctor.how_calls_start(enforcement):
        _field(_("Path"), path)
    for name in enforcement.missing:
        _field(_("Missing"), f"{name}: {doctor.cost_of_missing(name)}")
    method = _("Each attempt runs twice on dummies: unprotected, then under this backend.")
    print(f"\n{method}\n")


def _field(label: str, text: str) -> None:
    paragraph(text, padded(label, 9))


def _print_trial(trial: Trial, *, expected: bool) -> None:
    colour = "green" if trial.verdict == "blocked" else "yellow" if expected else "red"
    detail = translated(trial.refusal)
    if trial.verdict == "open":
        detail = _("expected with this backend") if expected else _("GOT THROUGH")
    rest = clipped(f"{padded(_(trial.probe.title), 35)} {visible(detail)}", WIDTH - 12)
    print(f"  {painted(padded(term(trial.verdict), 9), colour)} {rest}", flush=True)


def _print_summary(finished: list[Trial], enforcement: Enforcement) -> None:
    counts = Counter(trial.verdict for trial in finished)
    print("\n" + tally(counts.items()))
    faults = [trial for trial in finished if not doctor.is_expected(trial, enforcement)]
    if counts["open"] and not faults:
        print(_("Open: this backend does not promise to stop these, as the lines at the top say."))
    if counts["unproven"]:
        print(_("Unproven: this machine refuses the attempt even without the sandbox."))
    if faults:
        paragraph(", ".join(_(trial.probe.title) for trial in faults), _("FAILED: "))
    if counts["error"]:
        print(_("An attempt that ends in an error did not run; --json gives the whole message."))
