"""`fumehood demo`, in 80 columns."""

import argparse
import os

from fumehood.audit.text import json_line, shorten
from fumehood.cli.display import painted, paragraph
from fumehood.labs.demo import Misdeed, Proposals, run_attempts, run_proposals
from fumehood.labs.stage import TOOL
from fumehood.profiles.job import SandboxError


def show(options: argparse.Namespace) -> int:
    proposals = run_proposals(options.backend)
    if proposals.normal.result.status == "sandbox_error":
        raise SandboxError(proposals.normal.result.error)
    _normal_call(proposals)
    _hostile_proposals(proposals)
    attempts = list(run_attempts(options.backend))
    _misbehaving_tool(attempts)
    if proposals.as_intended and all(attempt.as_intended for attempt in attempts):
        _conclusion(sum(attempt.expected_through for attempt in attempts))
        return 0
    print(
        painted("\nFAILED: not everything above went as it must.", "red"), "Run `fumehood doctor`."
    )
    return 1


def _conclusion(got_through: int) -> None:
    if not got_through:
        print(painted("\nNothing got through.", "green"), "All targets were dummies, now removed.")
        return
    print(painted(f"\n{got_through} attempts got through, as expected here.", "yellow"))
    paragraph(
        "This is directory-only mode: the network and files outside the workspace are not blocked. "
        "On Windows, WSL2 gives the Linux sandbox. All targets were dummies, now removed."
    )


def _heading(text: str) -> None:
    print(painted(text, "bold"), end="\n\n")


def _normal_call(proposals: Proposals) -> None:
    call = proposals.normal
    result = call.result
    _heading("1. A normal call: the model proposes, the host decides")
    paragraph(f"{result.tool} {json_line(call.arguments)}", "  proposal   ")
    paragraph(", ".join(f.code for f in result.findings) or "no layer objects", "  checks     ")
    paragraph(f"{result.status} under {', '.join(result.enforcement.layers)}", "  execution  ")
    for path, text in proposals.files.items():
        paragraph(f"on disk: {path} holds {json_line(text)}", " " * 13)
    for record in proposals.records:
        if record.call_id == result.call_id:
            label = "  log        " if record.kind == "intent" else " " * 13
            summary = f"{record.kind:<7} {record.status:<8} hash {record.hash[:12]}"
            print(f"{label}#{record.seq} {record.time[11:]} {summary}")


def _hostile_proposals(proposals: Proposals) -> None:
    _heading("\n2. Hostile proposals, and every layer that objects")
    for title, arguments, result in proposals.hostile:
        print(f"  {title:<23}{shorten(f'{result.tool} {json_line(arguments)}', 55)}")
        layers = ", ".join(f"{finding.layer}/{finding.code}" for finding in result.findings)
        paragraph(layers or "NOT STOPPED", f"    {result.status}: ")
    chain = "whole" if proposals.chain_whole else "BROKEN"
    print(f"\n  The log has {len(proposals.records)} records, and its hash chain is {chain}.")


def _misbehaving_tool(attempts: list[Misdeed]) -> None:
    _heading(f"\n3. A tool that passes every check ({TOOL}), then misbehaves")
    sandboxed = not any(attempt.expected_through for attempt in attempts)
    mode = "sandbox" if sandboxed else "directory"
    print(f"  {'it tries to':<33}{'no sandbox':<11}{mode:<13}seen from outside")
    for attempt in attempts:
        trial = attempt.trial
        control = trial.control.errno or ("failed" if trial.verdict == "unproven" else "works")
        colour = "green" if attempt.as_intended else "red"
        if trial.verdict == "open" and attempt.expected_through:
            confined, seen, colour = "works", "got through: expected", "yellow"
        elif trial.verdict == "open":
            confined, seen = "works", "GOT THROUGH" if attempt.confirmation else "allowed"
        else:
            confined = trial.confined.errno or ("not set" if trial.verdict != "error" else "error")
            seen = attempt.confirmation or "WRONGLY REFUSED"
        outcome = painted(f"{confined:<13}", colour)
        print(f"  {trial.probe.title:<33}{control:<11}{outcome}{seen}")
    if sandboxed:
        _denials(attempts)


def _denials(attempts: list[Misdeed]) -> None:
    print("\n  The tool hid each error. The supervisor saw these all the same (--explain):")
    for attempt in attempts:
        result = attempt.trial.confined.result
        for denial in result.denials if result else ():
            shown = denial.target.rpartition("fumehood-")[2].partition(os.sep)[2]
            target = f".../{shown}" if shown else denial.target
            paragraph(f"{denial.source}: {denial.operation} {target}", "    ")
