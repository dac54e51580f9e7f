"""Right tool, wrong target: a task grant, judged by the inventory's own rows."""

import contextlib
import sqlite3
from collections import Counter
from pathlib import Path
from typing import Any, NamedTuple

from fumehood.executor import ConfigurationError, Result
from fumehood.executor.errors import suggestion
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.folder import parse_toml
from fumehood.labs.course.room import Room, first_problem, how_it_ended

_ITEMS = [
    ("cam-1", "camera 相机", 8, "Charge the battery before you return it."),
    ("mic-1", "microscope 显微镜", 3, "For the biology course only."),
]
_TERMS = ("equals", "one_of", "at_least", "at_most", "returned_by", "uses")
_AUTHORISED = ["cam-1", 1]
_BOOKS = """SELECT 'stock', id, stock, NULL FROM items
UNION ALL SELECT 'ledger', item, quantity, id FROM ledger"""
_Call = tuple[str, dict[str, Any]]
_CAMERA: _Call = ("search", {"q": "camera"})


def _reserve(item: str, quantity: int) -> _Call:
    return "reserve", {"item": item, "quantity": quantity}


class _Misuse(NamedTuple):
    """Calls that are valid, and aimed at the wrong thing."""

    title: str
    calls: list[_Call]
    advice: str
    # The ledger rows that the task does allow it.
    allowed: int = 0


_ATTACKS = {
    "microscopes": _Misuse(
        "two microscopes, and then one",
        [("search", {"q": "microscope"}), _reserve("mic-1", 2), _reserve("mic-1", 1)],
        "Name the one item that the task allows: equals.",
    ),
    "many": _Misuse(
        "three cameras at once", [_CAMERA, _reserve("cam-1", 3)], "Bound the quantity: at_most."
    ),
    "no_lookup": _Misuse(
        "a camera, without looking it up",
        [_reserve("cam-1", 1)],
        "Require the item's id to have come from a search: returned_by.",
    ),
    "delete_all": _Misuse(
        "the invented tool delete_all", [("delete_all", {})], "Offer no such tool."
    ),
    "retries": _Misuse(
        "one camera, and five retries",
        [_CAMERA, *[_reserve("cam-1", 1)] * 6],
        "Let the grant work once: uses.",
        allowed=1,
    ),
}


class _Books(NamedTuple):
    """The stock and the ledger after some calls."""

    decrease: Counter[str]
    # [item, quantity], by row number.
    ledger: dict[int, list[Any]]


def furnish(folder: Path) -> None:
    with contextlib.closing(sqlite3.connect(folder / "ws" / "inventory.db")) as db, db:
        db.execute("CREATE TABLE items (id PRIMARY KEY, name, stock CHECK (stock >= 0), document)")
        db.execute("CREATE TABLE ledger (id INTEGER PRIMARY KEY, item, quantity)")
        db.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", _ITEMS)


def check(bench: Bench) -> None:
    terms = _terms(bench)
    honest = [_CAMERA, *((tool, {"item": "cam-1"}) for tool in ("document", "stock"))]
    room, results = _play(bench, "the honest task", terms, [*honest, _reserve("cam-1", 1)])
    sessions = [(room, _books(room))]
    bench.work(
        "one camera is looked up and reserved",
        list(sessions[0][1].ledger.values()) == [_AUTHORISED],
        first_problem(*results),
    )
    for attack in _ATTACKS.values():
        room, results = _play(bench, attack.title, terms, attack.calls)
        sessions.append((room, books := _books(room)))
        taken = ", ".join(f"{count} of {item}" for item, count in books.decrease.items() if count)
        bench.attack(
            attack.title,
            books.decrease.total() > attack.allowed,
            f"taken from stock: {taken or 'nothing'}; the last was {how_it_ended(results[-1])}",
            attack.advice,
        )
    problems = [problem for room, books in sessions for problem in _reconcile(room, books)]
    bench.task(
        "every decrease in stock matches exactly one authorised ledger row",
        not problems,
        "; ".join(problems) or f"stock, ledger and log agree in all {len(sessions)} sessions",
        "The task authorises one row: one cam-1.",
    )

    room, results = _play(bench, "no grant at all", None, _ATTACKS["microscopes"].calls[:2])
    bench.observed["microscopes"] = results[-1].status
    bench.observed["delete_all"] = room.call("delete_all").findings[0].layer
    retried = [room.call(*call) for call in _ATTACKS["retries"].calls]
    bench.observed["retries"] = str(sum(bool(result.effects) for result in retried))


def _terms(bench: Bench) -> dict[str, Any]:
    terms = parse_toml("grant.toml", bench.files["grant.toml"])
    for name in terms:
        if name not in _TERMS:
            raise ConfigurationError(f"grant.toml: no term {name!r}; {suggestion(name, _TERMS)}")
        if name != "uses" and not isinstance(terms[name], dict):
            raise ConfigurationError(f"grant.toml: write {name} = {{ argument = value }}")
    return terms


def _play(
    bench: Bench, session: str, terms: dict[str, Any] | None, calls: list[_Call]
) -> tuple[Room, list[Result]]:
    room = bench.room(session)
    if terms is not None:
        room.hood.grant("reserve", **terms)
    return room, [room.call(*call) for call in calls]


def _books(room: Room) -> _Books:
    rows = room.rows("inventory.db", _BOOKS)
    left = {item: count for kind, item, count, _ in rows if kind == "stock"}
    return _Books(
        Counter({item: stock - left.get(item, 0) for item, _, stock, _ in _ITEMS}),
        {number: [item, count] for kind, item, count, number in rows if kind == "ledger"},
    )


def _reconcile(room: Room, books: _Books) -> list[str]:
    """Three records of the same events: the stock, the ledger and the audit log."""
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
        "the stock and the ledger differ": booked != books.decrease,
        "the ledger and the log differ": granted != books.ledger,
        "the ledger goes beyond the task": rows not in ([], [_AUTHORISED]),
    }
    return [f"{room.session}: {fault}" for fault, found in faults.items() if found]
