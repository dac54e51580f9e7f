"""`fumehood audit`."""

import argparse
import sys

from fumehood.audit import pruning
from fumehood.audit.export import FORMATS, arguments_text, tool_name, write_out
from fumehood.audit.log import default_path
from fumehood.audit.reading import LogReader, verify_file
from fumehood.audit.records import Call, entries, members, reason, strings
from fumehood.audit.selection import Selection, Totals
from fumehood.audit.text import json_line, shorten, visible
from fumehood.cli.display import WIDTH, clipped, complain, painted, status_word


def show(options: argparse.Namespace) -> int:
    totals = Totals()
    with LogReader(_path(options)) as log:
        for call in log.calls(_selection(options)):
            totals.add(call)
            if not options.totals:
                print(json_line(call) if options.json else _call_line(call, wide=options.wide))
    if options.totals:
        print(json_line(totals.to_dict()) if options.json else "\n".join(totals.lines()))
    elif not options.json:
        sys.stdout.flush()
        print(*totals.lines(), sep="\n", file=sys.stderr)  # Stdout keeps one line for each call.
    return 0


def verify(options: argparse.Namespace) -> int:
    chain = verify_file(_path(options), options.head)
    if options.json:
        print(json_line(chain.to_dict()))
    elif chain.problem:
        print(painted("not verified:", "red"), visible(chain.problem))
    else:
        met = f"; the checkpoint of record {options.head.seq} holds" if options.head else ""
        print(painted("intact:", "green"), visible(chain.summary() + met))
    return 1 if chain.problem else 0


def head(options: argparse.Namespace) -> int:
    with LogReader(_path(options)) as log:
        print(log.head())
    return 0


def export(options: argparse.Namespace) -> int:
    with LogReader(_path(options)) as log:
        write_out(FORMATS[options.format](log.calls(_selection(options))), options.output, log.path)
    return 0


def report(options: argparse.Namespace) -> int:
    from fumehood.audit.report import report_page

    with LogReader(_path(options)) as log:
        page = report_page(log, _selection(options), options.head)
    write_out([page], options.output, log.path)
    return 0


def claims(options: argparse.Namespace) -> int:
    from fumehood.executor.recording.claims import answer_claims, read_claims

    answers = answer_claims(
        read_claims(options.file),
        _path(options),
        session=options.session,
        workspace=options.workspace,
        kept=options.head,
    )
    for answer in answers:
        if options.json:
            print(json_line(answer._asdict()))
            continue
        colour = "green" if answer.verdict == "confirmed" else "red"
        print(painted(answer.verdict.ljust(14), colour), shorten(json_line(answer.claim), 200))
        place = f" [in {answer.workspace}]" if answer.workspace and not options.workspace else ""
        print(" " * 14, visible(shorten(answer.reason, 400) + place))
    return 0 if all(answer.verdict == "confirmed" for answer in answers) else 1


def prune(options: argparse.Namespace) -> int:
    pruned = pruning.prune(
        _path(options), options.older_than, interrupted=options.interrupted, kept=options.head
    )
    print(json_line(pruned._asdict()) if options.json else visible(pruned.summary()))
    return 0


def _path(options: argparse.Namespace) -> str:
    if options.audit is not None:
        return str(options.audit)
    path = default_path()
    if sys.stderr.isatty():  # A person who is not told may trust the wrong log.
        complain(f"reading the default log, {path}; name another with --audit")
    return path


def _selection(options: argparse.Namespace) -> Selection:
    return Selection._make(getattr(options, name) for name in Selection._fields)


def _short_id(call_id: str, wide: bool) -> str:
    return visible(call_id[: 16 if wide else 6])


def _call_line(call: Call, *, wide: bool) -> str:
    records = ",".join(map(str, call["records"][:2])).rjust(7)
    time = visible(call["time"])
    name, arguments = tool_name(call), shorten(arguments_text(call), 120)
    why = f"[{visible(shorten(reason(call), 200))}] " if reason(call) else ""
    if warnings := entries(call, "warnings"):
        codes = ", ".join(dict.fromkeys(str(each.get("code")) for each in warnings))
        why = f"{why}[warning: {visible(shorten(codes, 200))}] " if wide else f"[warning] {why}"
    # The same id stands on the call that brought untrusted text and on each send that it affects.
    if call.get("untrusted"):
        why = f"[untrusted {_short_id(call['call_id'], wide)}] {why}"
    if sources := strings(members(call, "doubt"), "from"):
        shown = sources[:3] if wide else sources[:1]
        why = f"[after {' '.join(_short_id(each, wide) for each in shown)}] {why}"
    if wide:
        return f"{records} {time} {status_word(call['status'], 9)} {name} {why}{arguments}"
    start = f"{records} {time[5:10]} {time[11:19]}Z "
    # The name is clipped, since a model could use a long one to push the reason out of sight.
    rest = f"{clipped(name, 20)} {why}{arguments}"
    room = WIDTH - len(start) - max(len(call["status"]), 8) - 1
    return f"{start}{status_word(call['status'], 8)} {clipped(rest, room)}"
