"""The subcommands on a workspace's history and its held files."""

import argparse
import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from datetime import datetime
from pathlib import Path

from fumehood.audit.text import json_line, shorten, visible
from fumehood.cli.display import complain, first_names, padded
from fumehood.cli.parser import NOT_ALL_EXECUTED
from fumehood.cli.results import changes, remarks
from fumehood.executor import ConfigurationError, Result, Supervisor
from fumehood.executor.changes.effects import effects_of
from fumehood.executor.changes.held_files import HeldChanges
from fumehood.executor.changes.history import Entry, History, net_changes, read_transactions
from fumehood.executor.images import family
from fumehood.executor.planning import program_homes
from fumehood.executor.policy.sizes import format_size
from fumehood.executor.recording.recorder import audit_paths
from fumehood.language import _, term, translated
from fumehood.profiles.profile import parents, within
from fumehood.workspace.guards import git_files
from fumehood.workspace.paths.spelling import real_path
from fumehood.workspace.publishing.folders import size_of
from fumehood.workspace.publishing.held import HeldFiles
from fumehood.workspace.publishing.publisher import HELD, Publisher
from fumehood.workspace.publishing.transaction import Transaction
from fumehood.workspace.views import slots


def undo(options: argparse.Namespace) -> int:
    with _supervisor(options, options.call_id) as hood:
        result = hood.undo(options.call_id, _paths(options, hood))
    return _report(options, result, lambda: _("Undid call {id}.", id=result.value))


def restore(options: argparse.Namespace) -> int:
    with _supervisor(options, options.point) as hood:
        result = hood.restore(options.point, _paths(options, hood))
    done = _(
        "Undid the changes from {point} onwards. `fumehood undo` reverses what is listed below.",
        point=options.point,
    )
    return _report(options, result, lambda: done if result.effects else _("No file had to change."))


def snapshot(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood:
        mark = hood.snapshot(options.name)
    print(json_line(vars(mark)) if options.json else mark.id)
    return 0


def diff(options: argparse.Namespace) -> int:
    with _supervisor(options, options.point) as hood:
        _print_diff(hood.diff(options.point))
    return 0


def accept(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood:
        if not options.paths:
            runner = hood._stages.runner
            _show_waiting(HeldChanges(runner.recorder.store, runner.planner.guards), options.json)
            return 0
        result = hood.accept(_paths(options, hood) or ())
    return _report(options, result, lambda: _("Accepted:"))


def reject(options: argparse.Namespace) -> int:
    with _supervisor(options) as hood:
        result = hood.reject(_paths(options, hood) or ())
    return _report(
        options,
        result,
        lambda: _("Dropped the changes to {files}.", files=first_names(result.value)),
    )


def history(options: argparse.Namespace) -> int:
    workspace = _workspace(options)
    kept, session = History(_transactions(options, workspace), audit_paths(options.audit)[0]), None
    for entry in kept.entries:
        if options.json:
            print(json_line(_as_json(entry, kept)))
            continue
        if entry.about("session") != session:
            session = entry.about("session")
            print(visible(_("session {id}", id=session or _("(not recorded)"))))
        print(visible(_row(entry, kept)))
    if not (kept.entries or options.json):
        print(visible(_("No history is kept for {folder}.", folder=workspace)))
    return 0


def space(options: argparse.Namespace) -> int:
    from fumehood.executor.images.store import free_images, stored_images

    store = audit_paths(options.audit)[1]
    workspace = real_path(options.workspace) if options.workspace else None
    if options.free == "homes":
        program_homes.remove_homes(workspace)
    elif options.free in ("copies", "all"):
        family.remove_abandoned(store)
        slots.remove_unused(store, workspace, 0)
    if options.free == "all":
        Publisher(store).forget(workspace)
    if options.free == "images" or (options.free == "all" and not workspace):
        free_images()
    copies: Counter[str] = Counter()
    roots: Counter[str] = Counter()
    saved: Counter[str] = Counter()
    for slot in slots.slots_of(store, workspace):
        (roots if family.is_family(slot) else copies)[slots.workspace_of(slot)] += size_of(slot)
    for transaction in _transactions(options, workspace):
        saved[transaction.workspace] += size_of(transaction.folder)
    names = {*copies, *saved, workspace or real_path(os.curdir)}
    held = Counter({name: size_of(HeldFiles(store, name).folder) for name in names})
    if not workspace:  # Held files do not name their workspace.
        folders = Path(store, HELD).glob("*")
        held[""] += sum(size_of(str(folder)) for folder in folders) - held.total()
    homes = Counter({name: size_of(path) for name, path in program_homes.homes(workspace).items()})
    names = {*copies, *roots, *saved, *+held, *homes}
    for name in sorted(names):
        parts = {"copies": copies[name], "history": saved[name], "held": held[name]}
        parts["homes"] = homes[name]
        parts |= {"roots": roots[name]} if name in roots else {}
        row = {"workspace": name or None, **{f"{key}_bytes": n for key, n in parts.items()}}
        sizes = ", ".join(f"{term(key)} {format_size(size)}" for key, size in parts.items())
        place = name or _("elsewhere")
        print(json_line(row) if options.json else visible(f"{place}: {sizes}"))
    images = [] if workspace else stored_images()
    for image in images:
        row = {"image": image["source"], "digest": image["digest"], "bytes": image["size"]}
        line = visible(f"{term('image')} {image['source']}: {format_size(image['size'])}")
        print(json_line(row) if options.json else line)
    if not (names or images or options.json):
        print(_("No copies, history or held files are kept."))
    return 0


def _supervisor(options: argparse.Namespace, point: str | None = None) -> Supervisor:
    names = {"session": options.session, "user": options.user}
    return Supervisor(_workspace(options, point), audit=options.audit, **names)


def _workspace(options: argparse.Namespace, point: str | None = None) -> str:
    """The one given; else the nearest around the current folder that has a history; else the
    named call's."""
    if options.workspace:
        return real_path(options.workspace)
    log, store = audit_paths(options.audit)
    here = real_path(os.curdir)
    everything = [each for each in _transactions(options, None) if each.workspace]
    known = {each.workspace for each in everything}
    around = (f for f in (here, *parents(here)) if f in known or HeldFiles(store, f).names())
    nearest, named = next(around, None), History(everything, log).find(point) if point else None
    if named and named.about("name") != point:  # A snapshot's name may be in use elsewhere too.
        return named.transactions[0].workspace
    # The default log serves every project, so it is not searched for someone else's last call.
    if not nearest and everything and options.audit and options.command != "snapshot":
        return everything[-1].workspace
    return nearest or here


def _transactions(options: argparse.Namespace, workspace: str | None) -> list[Transaction]:
    try:
        return read_transactions(Publisher(audit_paths(options.audit)[1]), workspace)
    except OSError as error:
        raise ConfigurationError(str(error)) from error


def _paths(options: argparse.Namespace, hood: Supervisor) -> list[str] | None:
    """A relative path starts from the current folder, if that is in the workspace."""
    here = real_path(os.curdir)
    start = here if within(here, hood.workspace) else hood.workspace
    return [os.path.join(start, path) for path in options.paths] or None


def _report(options: argparse.Namespace, result: Result, heading: Callable[[], str]) -> int:
    if options.json:
        print(result.to_json())
    elif result.value:
        print(visible(heading()), *map(visible, _changes(result)), sep="\n  ")
    for remark in (*(finding.message for finding in result.findings), *remarks(result)):
        complain(remark)
    if any(finding.code == "undo_conflict" for finding in result.findings):
        complain(_("give each of them with --path"))
    if any(warning.code == "held_withdrawn" for warning in result.warnings):
        complain(_("`undo` does not bring back held changes; `fumehood accept` shows those kept"))
    return 0 if result.status == "executed" else NOT_ALL_EXECUTED


def _changes(result: Result) -> Iterator[str]:
    """Git's files are only counted, unless the owner has just accepted them by name."""
    effects = result.effects or []
    shown = [e for e in effects if result.tool == "accept" or not git_files.split(e.path)]
    yield from changes(replace(result, effects=shown))
    if len(shown) < len(effects):
        yield _("changed {count} of git's own files", count=len(effects) - len(shown))


def _show_waiting(held: HeldChanges, as_json: bool) -> None:
    waiting = held.to_show()
    for each in waiting:
        path, shown = each.change.path, held.diff([each])
        if as_json:
            row = {"path": path, "reason": each.reason, "call_id": each.call_id, "diff": shown}
            print(json_line(row))
        else:
            why = _("held back") if each.reason == "held" else _("set aside")
            what = why if each.change.new else _("deletion {state}", state=why)
            print(
                visible(
                    _("{path}: {state}, from call {id}", path=path, state=what, id=each.call_id)
                )
            )
            _print_diff(shown)
    if not as_json:
        for path, commit in held.lost_branches().items():
            said = _("not moved; the tool's branch was at commit {commit}", commit=commit)
            print(visible(f"{path}: {said}"))
        advice = _(
            "`fumehood accept PATH` applies a change, and `fumehood reject PATH` discards it."
        )
        print(advice if waiting else _("Nothing is waiting."))


def _print_diff(text: str) -> None:
    """A terminal gets no control characters. Anywhere else, the text stays fit for `patch`."""
    for line in text.split("\n")[:-1]:
        print(visible(line.expandtabs()) if os.isatty(1) else line)


def _row(entry: Entry, kept: History) -> str:
    time = datetime.fromtimestamp(entry.time).astimezone().isoformat(" ", "seconds")
    summary = entry.about("name") or translated(entry.about("unreadable") or "")
    if step := kept.next_steps.get(entry.id):
        summary = _("before it {changes}", changes=described_changes([step]))
    summary = shorten(summary or described_changes(entry.transactions), 200)
    undone = "" if kept.standing(entry) else _(" (undone)")
    tool = padded(entry.about("tool") or term("call"), 13)
    return f"  {entry.id}  {time}  {tool} {summary}{undone}".rstrip()


def described_changes(transactions: list[Transaction]) -> str:
    return "; ".join(_summary(transactions))


def _summary(transactions: list[Transaction]) -> Iterator[str]:
    effects = effects_of(net_changes(transactions))
    files = [effect for effect in effects if not git_files.split(effect.path)]
    for change in ("deleted", "modified", "created"):
        if paths := [effect.path for effect in files if effect.change == change]:
            yield f"{term(change)} {first_names(paths)}"
    if len(files) < len(effects):
        yield _("changed {count} of git's own files", count=len(effects) - len(files))
    if held := _held_by(transactions):
        yield f"{term('held')} {first_names(held)}"


def _held_by(transactions: list[Transaction]) -> list[str]:
    return sorted({path for each in transactions for path in each.about.get("held", ())})


def _as_json(entry: Entry, kept: History) -> dict[str, object]:
    effects = effects_of(net_changes(entry.transactions))
    return {
        "id": entry.id,
        "time": entry.time,
        **{key: entry.about(key) or None for key in ("session", "tool", "name")},
        "effects": [{"path": each.path, "change": each.change} for each in effects],
        "held": _held_by(entry.transactions),
        "undone": not kept.standing(entry),
    }
