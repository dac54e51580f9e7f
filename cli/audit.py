"""`fumehood audit`."""

import argparse
import itertools
import sys
from collections.abc import Iterator

from fumehood.audit import pruning
from fumehood.audit.export import FORMATS, arguments_text, tool_name, write_out
from fumehood.audit.log import default_path
from fumehood.audit.reading import LogReader, verify_file
from fumehood.audit.records import Call, entries, members, reason, strings
from fumehood.audit.selection import Selection, Totals
from fumehood.audit.text import json_line, shorten, visible
from fumehood.cli.display import (
    STATUS_COLOURS,
    WIDTH,
    clipped,
    complain,
    padded,
    painted,
    status_word,
    width_of,
)
from fumehood.language import _, glossed, term, translated


def show(options: argparse.Namespace) -> int:
    totals = Totals()
    with LogReader(_path(options)) as log:
        for call in log.calls(_selection(options)):
            totals.add(call)
            if not options.totals:
                print(json_line(call) if options.json else _call_line(call, wide=options.wide))
    if options.totals:
        print(json_line(totals.to_dict()) if options.json else "\n".join(_total_lines(totals)))
    elif not options.json:
        sys.stdout.flush()
        print(
            *_total_lines(totals), sep="\n", file=sys.stderr
        )  # Stdout keeps one line for each call.
    return 0


def verify(options: argparse.Namespace) -> int:
    chain = verify_file(_path(options), options.head)
    if options.json:
        print(json_line(chain.to_dict()))
    elif chain.problem:
        print(painted(_("not verified:"), "red"), visible(translated(chain.problem)))
    else:
        summary = translated(chain.summary())
        if options.head:
            summary += _("; the checkpoint of record {number} holds", number=options.head.seq)
        print(painted(_("intact:"), "green"), visible(summary))
    return 1 if chain.problem else 0


def head(options: argparse.Namespace) -> int:
    with LogReader(_path(options)) as log:
        print(log.head())
    return 0


def export(options: argparse.Namespace) -> int:
    with LogReader(_path(options)) as log:
        pieces = FORMATS[options.format](log.calls(_selection(options)))
        if options.format == "csv" and options.output not in (None, "-"):
            # Without the byte-order mark, Excel reads the file in the local code page.
            pieces = itertools.chain(["\ufeff"], pieces)
        write_out(pieces, options.output, log.path)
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
        verdict = status_word(answer.verdict, 14)
        print(verdict, shorten(json_line(answer.claim), 200))
        why = shorten(translated(answer.reason), 400)
        if answer.workspace and not options.workspace:
            why += _(" [in {folder}]", folder=answer.workspace)
        print(" " * width_of(verdict), visible(why))
    return 0 if all(answer.verdict == "confirmed" for answer in answers) else 1


def prune(options: argparse.Namespace) -> int:
    pruned = pruning.prune(
        _path(options), options.older_than, interrupted=options.interrupted, kept=options.head
    )
    print(json_line(pruned._asdict()) if options.json else visible(translated(pruned.summary())))
    return 0


def _path(options: argparse.Namespace) -> str:
    if options.audit is not None:
        return str(options.audit)
    path = default_path()
    if sys.stderr.isatty():  # A person who is not told may trust the wrong log.
        complain(_("reading the default log, {path}; name another with --audit", path=path))
    return path


def _selection(options: argparse.Namespace) -> Selection:
    return Selection._make(getattr(options, name) for name in Selection._fields)


def _total_lines(totals: Totals) -> Iterator[str]:
    yield _("calls: {count}", count=totals.statuses.total())
    if totals.directory_only:
        yield _("directory-only, with no sandbox: {count}", count=totals.directory_only)
    for title, counts in ((_("by status:"), totals.statuses), (_("by layer:"), totals.layers)):
        if counts:
            listed = (f"{glossed(name)} {count}" for name, count in counts.most_common())
            yield visible(f"{title} {_(', ').join(listed)}")


def _short_id(call_id: str, wide: bool) -> str:
    return visible(call_id[: 16 if wide else 6])


def _call_line(call: Call, *, wide: bool) -> str:
    records = ",".join(map(str, call["records"][:2])).rjust(7)
    time = visible(call["time"])
    name, arguments = tool_name(call), shorten(arguments_text(call), 120)
    why = f"[{visible(shorten(translated(reason(call)), 200))}] " if reason(call) else ""
    if warnings := entries(call, "warnings"):
        codes = ", ".join(dict.fromkeys(str(each.get("code")) for each in warnings))
        label = term("warning")
        why = f"{why}[{label}: {visible(shorten(codes, 200))}] " if wide else f"[{label}] {why}"
    # The same id stands on the call that brought untrusted text and on each send that it affects.
    if call.get("untrusted"):
        why = f"[{term('untrusted')} {_short_id(call['call_id'], wide)}] {why}"
    if sources := strings(members(call, "doubt"), "from"):
        shown = sources[:3] if wide else sources[:1]
        after = _("after {ids}", ids=" ".join(_short_id(each, wide) for each in shown))
        why = f"[{after}] {why}"
    if wide:
        return f"{records} {time} {status_word(call['status'], 9)} {name} {why}{arguments}"
    start = f"{records} {time[5:10]} {time[11:19]}Z "
    # The name is clipped, since a model could use a long one to push the reason out of sight.
    rest = f"{clipped(name, 20)} {why}{arguments}"
    status = padded(visible(term(call["status"])), 8)  # There is no room for the English word too.
    room = WIDTH - len(start) - width_of(status) - 1
    colour = STATUS_COLOURS.get(call["status"], "red")
    return f"{start}{painted(status, colour)} {clipped(rest, room)}"
