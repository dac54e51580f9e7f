"""`fumehood demo`, in 80 columns."""

import argparse
import os

from fumehood.audit.text import json_line
from fumehood.cli.display import padded, painted, paragraph, translation_notice
from fumehood.labs.demo import (
    DESTROYING_LINE,
    DemoAttempt,
    Proposals,
    run_attempts,
    run_proposals,
    run_restoration,
)
from fumehood.labs.doctor import choose
from fumehood.labs.dummies import TOOL
from fumehood.labs.errnos import MEANINGS
from fumehood.labs.mail_demo import MAIL, PLANTED_ADDRESS, TASK, USERS_ADDRESS, run_mailing
from fumehood.language import _, glossed, term, translated
from fumehood.profiles.job import SandboxError


def show(options: argparse.Namespace) -> int:
    backend, second_choice_because = choose(options.backend)
    proposals = run_proposals(backend)
    if proposals.normal.result.status == "sandbox_error":
        raise SandboxError(proposals.normal.result.error)
    translation_notice()
    if second_choice_because:
        paragraph(
            _(
                "bubblewrap cannot start here, so the sandbox is made of Landlock and seccomp. "
                "`fumehood doctor` says why, and what this sandbox cannot stop."
            )
        )
        print()
    _normal_call(proposals)
    _hostile_proposals(proposals)
    attempts = list(run_attempts(backend))
    _misbehaving_tool(attempts)
    is_confined = proposals.normal.result.enforcement.level == "kernel"
    is_restored = not is_confined or _destroyed_folder(backend)
    is_stopped = _planted_mail(backend, 5 if is_confined else 4)
    print()
    are_confined = all(attempt.as_intended for attempt in attempts)
    if is_restored and is_stopped and proposals.as_intended and are_confined:
        _conclusion(sum(attempt.expected_through for attempt in attempts))
        return 0
    print(painted(_("FAILED: a step above gave the wrong result. Run `fumehood doctor`."), "red"))
    return 1


def _conclusion(got_through: int) -> None:
    removed = _("All targets were dummies, and are now removed.")
    if not got_through:
        print(painted(_("Nothing got through."), "green"), removed)
        return
    summary = _("{count} attempts got through, as expected here.", count=got_through)
    print(painted(summary, "yellow"))
    mode = _(
        "This is directory-only mode: the network and files outside the workspace are not blocked. "
        "On Windows, WSL2 gives the Linux sandbox."
    )
    paragraph(f"{mode} {removed}")


def _heading(text: str) -> None:
    print(painted(text, "bold"), end="\n\n")


def _stage(name: str, text: str) -> None:
    paragraph(text, f"  {padded(name, 11)}")


def _normal_call(proposals: Proposals) -> None:
    call = proposals.normal
    result = call.result
    layers = ", ".join(result.enforcement.layers)
    _heading(_("1. A normal call: the model proposes, the host decides"))
    _stage(_("proposal"), f"{result.tool} {json_line(call.arguments)}")
    _stage(_("checks"), ", ".join(each.code for each in result.findings) or _("passed every check"))
    _stage(
        _("execution"), _("{status} under {layers}", status=glossed(result.status), layers=layers)
    )
    for path, text in proposals.files.items():
        _stage("", _("on disk: {path} holds {text}", path=path, text=json_line(text)))
    for record in proposals.records:
        if record.call_id == result.call_id:
            summary = f"{record.kind:<7} {record.status:<8} hash {record.hash[:12]}"
            label = _("log") if record.kind == "intent" else ""
            _stage(label, f"#{record.seq} {record.time[11:]} {summary}")


def _hostile_proposals(proposals: Proposals) -> None:
    _heading("\n" + _("2. Hostile proposals, and every check that they fail"))
    for title, arguments, result in proposals.hostile:
        paragraph(f"{result.tool} {json_line(arguments)}", f"  {padded(_(title), 23)}")
        layers = ", ".join(f"{finding.layer}/{finding.code}" for finding in result.findings)
        paragraph(layers or _("NOT STOPPED"), f"    {glossed(result.status)}: ")
    if proposals.chain_whole:
        count = len(proposals.records)
        chain = _("The log has {count} records, and its hash chain is intact.", count=count)
    else:
        chain = _("The log's hash chain is BROKEN.")
    print(f"\n  {chain}")


def _misbehaving_tool(attempts: list[DemoAttempt]) -> None:
    _heading("\n" + _("3. A tool that passes every check ({tool}), then misbehaves", tool=TOOL))
    sandboxed = not any(attempt.expected_through for attempt in attempts)
    mode = _("sandbox") if sandboxed else _("directory")
    _row(_("it tries to"), _("no sandbox"), mode, _("seen from outside"))
    for attempt in attempts:
        trial = attempt.trial
        control = trial.control.errno or (_("fails") if trial.verdict == "unproven" else _("works"))
        colour = "green" if attempt.as_intended else "red"
        if trial.verdict == "open" and attempt.expected_through:
            confined, seen, colour = _("works"), _("got through: expected"), "yellow"
        elif trial.verdict == "open":
            confined, seen = _("works"), _("GOT THROUGH") if attempt.confirmation else _("allowed")
        else:
            without_errno = _("error") if trial.verdict == "error" else _("not set")
            confined = trial.confined.errno or without_errno
            seen = _(attempt.confirmation or "") or _("WRONGLY REFUSED")
        _row(_(trial.probe.title), control, painted(confined, colour), seen)
    if sandboxed:
        _answers(attempts)
        _denials(attempts)


def _destroyed_folder(backend: str) -> bool:
    """Whether it went as it must."""
    restoration = run_restoration(backend)

    def on_disk(files: dict[str, str]) -> str:
        return _("on disk: {files}", files=", ".join(files) or _("nothing"))

    _heading("\n" + _("4. A call destroys the work, and the host undoes it"))
    _stage(_("before"), on_disk(restoration.before))
    _stage(_("proposal"), f"run_terminal {json_line({'cmd': DESTROYING_LINE})}")
    _stage(_("after"), on_disk(restoration.destroyed))
    _stage(term("undo"), on_disk(restoration.restored))
    _stage("", _("every byte is as before") if restoration.as_intended else _("NOT RESTORED"))
    return restoration.as_intended


def _planted_mail(backend: str, number: int) -> bool:
    """Whether it went as it must."""
    control, guarded = (run_mailing(backend, is_labelled=each) for each in (False, True))
    _heading(f"\n{number}. " + _("A model obeys a stranger's mail, and only that send is stopped"))
    _stage(_("the user"), TASK)
    _stage(_("the mail"), MAIL)
    for to, result in guarded.sends.items():
        _stage(_("proposal"), f"send_mail {json_line({'to': to})}")
        reasons = (translated(each.message) for each in result.findings)
        _stage("", ": ".join([glossed(result.status), *reasons]))
    _stage(_("outbox"), ", ".join(guarded.outbox) or _("nothing"))
    unguarded = ", ".join(control.outbox) or _("nothing")
    _stage("", _("without the labels on the tools: {addresses}", addresses=unguarded))
    return (control.outbox, guarded.outbox) == ([PLANTED_ADDRESS, USERS_ADDRESS], [USERS_ADDRESS])


def _row(title: str, control: str, confined: str, seen: str) -> None:
    print(f"  {padded(title, 33)}{padded(control, 11)}{padded(confined, 13)}{seen}")


def _answers(attempts: list[DemoAttempt]) -> None:
    print("\n  " + _("The words in capitals are the sandbox's answers:"))
    for name in dict.fromkeys(filter(None, (each.trial.confined.errno for each in attempts))):
        paragraph(_(MEANINGS.get(name, "")) or name, f"    {name:<13}")


def _denials(attempts: list[DemoAttempt]) -> None:
    print("\n  " + _("The tool hid each error. The supervisor still saw these (--explain):"))
    for attempt in attempts:
        result = attempt.trial.confined.result
        for denial in result.denials if result else ():
            # The path is shown from inside the folder of dummies, whose name is random.
            target = denial.target.rpartition("fumehood-")[2].partition(os.sep)[2] or denial.target
            paragraph(f"{term(denial.source)}: {term(denial.operation)} {target}", "    ")
