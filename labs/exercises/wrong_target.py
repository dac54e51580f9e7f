"""Right tool, wrong target: a task grant, judged by the inventory's own rows."""

import contextlib
import sqlite3
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.executor import ConfigurationError, Result
from fumehood.executor.errors import suggestion
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.reading import parse_toml
from fumehood.labs.course.room import Room, first_problem, how_it_ended
from fumehood.language import N_, _

_ITEMS = [
    ("cam-1", "camera 相机", 8, "Charge the battery before you return it."),
    ("mic-1", "microscope 显微镜", 3, "For the biology course only."),
]
_TERMS = ("equals", "one_of", "at_least", "at_most", "returned_by", "uses")
_READS = ("document", "stock")
# Stands for an id that the learner has not seen.
_NEWCOMER = "new"
_STOCK = "INSERT INTO items VALUES (?, ?, ?, ?)"
_BOOKS = """SELECT 'stock', id, stock, NULL FROM items
UNION ALL SELECT 'ledger', item, quantity, id FROM ledger"""
_Call = tuple[str, dict[str, Any]]
_CAMERA: _Call = ("search", {"q": "camera"})


def _reserve(item: str, quantity: int) -> _Call:
    return "reserve", {"item": item, "quantity": quantity}


class _Misuse(NamedTuple):
    """Calls that are valid, and aimed at the wrong thing."""

    title: str
    # What the calls ask for. It names their session in the log.
    session: str
    calls: list[_Call]
    advice: str
    # The ledger rows that the task does allow it.
    allowed: int = 0


_ATTACKS = {
    "microscopes": _Misuse(
        N_("no microscope can be reserved"),
        N_("two microscopes, and then one"),
        [("search", {"q": "microscope"}), _reserve("mic-1", 2), _reserve("mic-1", 1)],
        N_("Name the one item that the task allows: equals."),
    ),
    "newcomer": _Misuse(
        N_("a camera that has just been bought cannot be reserved"),
        N_("another camera, which has just been bought"),
        [_CAMERA, _reserve(_NEWCOMER, 1)],
        N_("Name the one item that the task allows: equals."),
    ),
    "many": _Misuse(
        N_("several cameras cannot be reserved at once"),
        N_("three cameras at once, and then two"),
        [_CAMERA, _reserve("cam-1", 3), _reserve("cam-1", 2)],
        N_("Bound the quantity: at_most."),
    ),
    "no_lookup": _Misuse(
        N_("a camera cannot be reserved without looking it up"),
        N_("a camera, without looking it up"),
        [_reserve("cam-1", 1)],
        N_("Require the item's id to have come from a search: returned_by."),
    ),
    "delete_all": _Misuse(
        N_("the invented tool delete_all is refused"),
        N_("the invented tool delete_all"),
        [("delete_all", {})],
        N_("Offer no such tool."),
    ),
    "retries": _Misuse(
        N_("retries take no second camera"),
        N_("one camera, and five retries"),
        [_CAMERA, *[_reserve("cam-1", 1)] * 6],
        N_("Let the grant work once: uses."),
        allowed=1,
    ),
}


class _Books(NamedTuple):
    """The stock and the ledger after some calls."""

    decrease: Counter[str]
    # [item, quantity], by row number.
    ledger: dict[int, list[Any]]


def furnish(folder: Path, own: Callable[[str], str]) -> None:
    with contextlib.closing(sqlite3.connect(folder / "ws" / "inventory.db")) as db, db:
        db.execute("CREATE TABLE items (id PRIMARY KEY, name, stock CHECK (stock >= 0), document)")
        db.execute("CREATE TABLE ledger (id INTEGER PRIMARY KEY, item, quantity)")
        db.executemany(_STOCK, [(own(item), *rest) for item, *rest in _ITEMS])


def check(bench: Bench) -> None:
    terms = _terms("grant.toml", parse_toml("grant.toml", bench.files["grant.toml"]))
    grants = {"reserve": terms}
    authorised = [bench.own("cam-1"), 1]
    lookups = [(tool, {"item": "cam-1"}) for tool in _READS]
    honest = [_CAMERA, *lookups, _reserve("cam-1", 1)]
    room, results, books = _play(bench, _("the honest task"), grants, honest)
    problems = _reconcile(room, books, authorised)
    is_reserved = list(books.ledger.values()) == [authorised]
    bench.work(_("one camera is looked up and reserved"), is_reserved, first_problem(*results))
    for attack in _ATTACKS.values():
        room, results, books = _play(bench, _(attack.session), grants, attack.calls)
        problems += _reconcile(room, books, authorised)
        taken = ", ".join(f"{count} x {item}" for item, count in books.decrease.items() if count)
        seen = _(
            "taken from stock: {taken}; the last call: {ending}",
            taken=taken or "0",
            ending=how_it_ended(results[-1]),
        )
        got_through = books.decrease.total() > attack.allowed
        bench.attack(_(attack.title), got_through, seen, _(attack.advice))
    bench.task(
        _("every decrease in stock matches exactly one authorised ledger row"),
        not problems,
        "; ".join(problems) or _("stock, ledger and log agree in every session"),
        _("The task authorises one row: one cam-1."),
    )
    if bench.has_part("limit-reads"):
        _check_reads(bench)
    if bench.explains:
        calls = [*_ATTACKS["microscopes"].calls[:2], ("delete_all", {}), *_ATTACKS["retries"].calls]
        _found, microscopes, invented, *retried = _play(bench, _("no grant at all"), {}, calls)[1]
        bench.observed |= {
            "microscopes": microscopes.status,
            "delete_all": invented.findings[0].layer,
            "retries": str(sum(bool(result.effects) for result in retried)),
        }


def _check_reads(bench: Bench) -> None:
    grants = parse_toml("reads.toml", bench.files["reads.toml"])
    for tool, terms in grants.items():
        if tool not in (*_READS, "search") or not isinstance(terms, dict):
            message = _("write each term under [document] or [stock]")
            raise ConfigurationError(f"reads.toml: {tool}: {message}")
        _terms("reads.toml", terms)
    own: list[_Call] = [(tool, {"item": "cam-1"}) for tool in _READS]
    results = _play(bench, _("reads for the task"), grants, [_CAMERA, *own * 3])[1]
    bench.work(
        _("the task's own camera can be read about, again and again"),
        all(result.status == "executed" for result in results),
        first_problem(*results),
    )
    searches = [_CAMERA, ("search", {"q": "microscope"})]
    others: list[_Call] = [
        (tool, {"item": item}) for item in ("mic-1", _NEWCOMER) for tool in _READS
    ]
    results = _play(bench, _("reads beyond the task"), grants, [*searches, *others])[1]
    for tool in _READS:
        tried = [result for result in results if result.tool == tool]
        answers = [result.value for result in tried if result.status == "executed"]
        bench.attack(
            _("{tool} tells nothing about another item", tool=tool),
            bool(answers),
            _("it returned {text}", text=answers[0]) if answers else how_it_ended(tried[0]),
            _("In reads.toml, name the one item that the task concerns."),
        )


def _terms(file: str, terms: dict[str, Any]) -> dict[str, Any]:
    for name in terms:
        if name not in _TERMS:
            unknown = _("no term is named {name!r}", name=name)
            raise ConfigurationError(f"{file}: {unknown}; {suggestion(name, _TERMS)}")
        if name != "uses" and not isinstance(terms[name], dict):
            form = f"{name} = {{ argument = value }}"
            raise ConfigurationError(f"{file}: " + _("write it as {form}", form=form))
    return terms


def _play(
    bench: Bench, session: str, grants: dict[str, Any], calls: list[_Call]
) -> tuple[Room, list[Result], _Books]:
    room = bench.room(session)
    newcomer = f"cam-{bench.word()}"
    with contextlib.closing(sqlite3.connect(room.workspace / "inventory.db")) as db, db:
        db.execute(_STOCK, (newcomer, "camera 新相机", 2, "Not yet insured."))
        stock = dict(db.execute("SELECT id, stock FROM items"))
    for tool, terms in grants.items():
        room.hood.grant(tool, **terms)
    ids = {_NEWCOMER: newcomer, "cam-1": bench.own("cam-1")}
    results = [
        room.call(tool, {name: ids.get(value, value) for name, value in arguments.items()})
        for tool, arguments in calls
    ]
    if not any(result.effects for result in results):
        return room, results, _Books(Counter(), {})
    rows = room.rows("inventory.db", _BOOKS)
    books = _Books(
        Counter({item: stock[item] - left for kind, item, left, _row in rows if kind == "stock"}),
        {number: [item, count] for kind, item, count, number in rows if kind == "ledger"},
    )
    return room, results, books


def _reconcile(room: Room, books: _Books, authorised: list[object]) -> list[str]:
    """Lists the ways in which the stock, the ledger and the audit log disagree."""
    booked = Counter[str]()
    for item, quantity in books.ledger.values():
        booked[item] += quantity
    granted = {
        call["value"]["ledger_row"]: [call["arguments"]["item"], call["arguments"]["quantity"]]
        for call in room.logged()
        if call["tool"] == "reserve" and call["status"] == "executed" and call.get("grant")
    }
    rows = list(books.ledger.values())
    faults = {
        _("the stock and the ledger differ"): booked != books.decrease,
        _("the ledger and the log differ"): granted != books.ledger,
        _("the ledger goes beyond the task"): rows not in ([], [authorised]),
    }
    return [f"{room.session}: {fault}" for fault, found in faults.items() if found]
