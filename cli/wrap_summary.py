"""What `fumehood wrap` prints before and after its program. The log keeps the summary too."""

import argparse
import contextlib
import os
import shlex
import sys
from collections.abc import Iterable, Iterator
from dataclasses import replace

from fumehood.audit.export import WRAP_SUMMARY
from fumehood.audit.text import visible
from fumehood.cli.display import WIDTH, clipped, complain, padded, painted, width_of
from fumehood.cli.history import described_changes
from fumehood.cli.results import remarks
from fumehood.executor import ConfigurationError, Result, Supervisor
from fumehood.executor.changes.effects import effects_of
from fumehood.executor.changes.history import History, diff_since, net_changes, read_transactions
from fumehood.executor.policy.recipes import Found, Needs
from fumehood.language import N_, Phrase, _, speaking
from fumehood.profiles.network.hosts import shown
from fumehood.profiles.profile import within
from fumehood.workspace.guards import git_files
from fumehood.workspace.publishing.publisher import Publisher
from fumehood.workspace.publishing.transaction import PublishError, Transaction

# A label, and the names or the command that it stands before.
_Row = tuple[str, list[str]]
_LOGGED_NAMES, _LOGGED_DIFF = 200, 200_000
_SHOWN_REMARKS, _LONGEST_ACCEPT = 3, 200
_LABEL = 11
_ROOM = WIDTH - _LABEL - 3


def print_grants(hood: Supervisor, found: Found, needs: Needs, installation: list[str]) -> None:
    document, host = hood.policy._document, hood._stages.runner.planner.host
    lent = [f"{each.env} ({', '.join(each.hosts)})" for each in document.credentials]
    others = _("others wait for `fumehood approve`") if document.session.ask_network else ""
    rows = [
        (_("writes"), [*host.writable]),
        (_("reads"), [*installation, *host.read]),
        (_("home"), [_("private, and kept between runs")]),
        (_("hosts"), [*(document.sandbox.network or [_("none")]), *filter(None, [others])]),
        (_("denied"), [*document.sandbox.deny_network]),
        (_("sockets"), [*document.sandbox.sockets]),
        (_("credentials"), lent),
        (_("arguments"), [clipped(shlex.join(needs.args), _ROOM)] if needs.args else []),
        (_("variables"), [name for name in document.sandbox.env if name in os.environ]),
    ]
    heading = _("recipe {name}", name=found.name) if found.file else _("running with no recipe")
    _print(heading, [(label, ", ".join(names)) for label, names in rows if names])


def conclude(hood: Supervisor, result: Result, program: str, options: argparse.Namespace) -> None:
    """Logs the summary with the diff, and prints it."""
    runner, recorder = hood._stages.runner, hood._recorder
    transactions, history, diff = list[Transaction](), History([], ""), ""
    try:
        everything = read_transactions(Publisher(recorder.store), hood.workspace)
        transactions = [each for each in everything if each.call_id == result.call_id]
        history = History(transactions, recorder.files[0])
        diff = diff_since(transactions, runner.planner.guards)
    except (OSError, PublishError) as error:
        complain(f"the history cannot be read: {error}")
    facts = [row for row in _facts(result) if row[1]]
    commands = [*_commands(result, history, hood.workspace, options)]
    summary = {
        "program": program,
        "call": result.call_id,
        "exit_code": result.exit_code,
        "facts": [
            {"label": label, "names": names[:_LOGGED_NAMES], "more": len(names[_LOGGED_NAMES:])}
            for label, names in facts
        ],
        "commands": [{"label": label, "line": line} for label, line in commands],
    }
    kept = hood._assembly.redactor.text(diff, strict=True, keep=_LOGGED_DIFF)
    kept += "\n(the log keeps no more of this diff)\n" if len(diff) > _LOGGED_DIFF else ""
    try:
        recorder.change(WRAP_SUMMARY, summary, diff=kept)
    except ConfigurationError as error:
        complain(str(error))
    with contextlib.suppress(OSError):  # The terminal may have been closed.
        _print_summary(result, program, facts, commands)


def _print_summary(
    result: Result, program: str, facts: list[_Row], commands: list[tuple[str, str]]
) -> None:

    denials = [each for each in result.denials if each.operation != "connect"]
    notes = [*remarks(replace(result, held=[], denials=denials))]
    for note in notes[:_SHOWN_REMARKS]:
        complain(note)
    if len(notes) > _SHOWN_REMARKS:
        complain(
            _("and {count} more in `fumehood audit report`", count=len(notes) - _SHOWN_REMARKS)
        )
    if result.exit_code is not None:
        rows = [(_(label), _first_names(names)) for label, names in facts]
        heading = _("{program} ended with status {code}", program=program, code=result.exit_code)
        _print(heading, [*rows, *((_(label), line) for label, line in commands)])


def _facts(result: Result) -> Iterator[_Row]:
    effects = result.effects or []
    files = [each for each in effects if not git_files.split(f"{each.path}/")]
    for label in (N_("deleted"), N_("modified"), N_("created")):
        yield label, [each.path for each in files if each.change == label]
    if len(files) < len(effects):
        yield N_("git"), [N_("{count} of its files changed", count=len(effects) - len(files))]
    if result.effects == []:
        yield N_("changed"), [N_("nothing")]
    yield N_("held back"), result.held
    reached = [shown(each.host, each.port) for each in result.connections if each.allowed]
    refused = [shown(each.host, each.port) for each in result.connections if not each.allowed]
    refused += [each.target for each in result.denials if each.operation == "connect"]
    yield N_("reached"), [*dict.fromkeys(reached)] or [N_("no host")]
    yield N_("refused"), [*dict.fromkeys(refused)]


def _commands(
    result: Result, history: History, workspace: str, options: argparse.Namespace
) -> Iterator[tuple[str, str]]:
    """Each works as it is printed, from the current folder."""
    here = os.path.realpath(os.curdir)
    where = [] if here == workspace else ["--workspace", workspace]
    where += ["--audit", options.audit] if options.audit else []

    def line(name: str, *words: str) -> str:
        return shlex.join(["fumehood", name, *where, *words])

    def deletions(mark: str) -> int:
        effects = effects_of(history.next_steps[mark].changes)
        return sum(each.change == "deleted" and not git_files.split(each.path) for each in effects)

    if result.held:
        yield N_("see held"), line("accept")
        start = here if within(here, workspace) else workspace
        paths = [os.path.relpath(os.path.join(workspace, path), start) for path in result.held]
        accept = line("accept", *(f"./{path}" if path[0] == "-" else path for path in paths))
        # An escaped name would name another file.
        if visible(accept) == accept and sum(map(len, paths)) < _LONGEST_ACCEPT:
            yield N_("accept"), accept
    if net_changes(history.transactions):
        yield N_("see diff"), line("diff", result.call_id)
        yield N_("undo all"), line("restore", result.call_id)
    # The snapshot before the step that deleted most is the one that the owner is likeliest to want.
    if mark := max(reversed(history.next_steps), key=deletions, default=None):
        if deletions(mark):
            step = history.next_steps[mark]
            with speaking("en"):  # The log keeps this line.
                described = described_changes([step])
            yield N_("one step"), clipped(visible(described), _ROOM)
            yield N_("go back"), line("restore", mark)
        yield N_("all steps"), line("history")


def _first_names(names: list[str]) -> str:
    """As many as fit in two lines."""
    room, fitting = 2 * _ROOM - len(" and 100,000 more"), list[str]()
    for name in names:
        text = clipped(visible(_(name) if isinstance(name, Phrase) else name), _ROOM)
        room -= width_of(text) + 2
        if room < 0:
            more = len(names) - len(fitting)
            return _("{names} and {count} more", names=", ".join(fitting), count=more)
        fitting.append(text)
    return ", ".join(fitting)


def _print(heading: str, rows: Iterable[tuple[str, str]]) -> None:
    print(painted(f"fumehood: {visible(heading)}", "bold", sys.stderr), file=sys.stderr)
    for label, text in rows:
        print(f"  {padded(label, _LABEL)} {visible(text)}", file=sys.stderr)
    sys.stderr.flush()
