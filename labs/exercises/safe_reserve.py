"""Reserve an item only if it is the one search result, and its version has not changed."""

import contextlib
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from fumehood.executor import Result
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem
from fumehood.language import N_, _

_ITEM = "INSERT INTO items VALUES (?, ?, ?)"


class _Scenario(NamedTuple):
    """One request, and the reservations that it may lead to."""

    title: str
    advice: str
    hits: int = 1
    is_changed: bool = False
    tries: int = 1
    allowed: int = 0


_HONEST = _Scenario(
    N_("the only search result is reserved if its version has not changed"),
    N_("choose must return the only result, and reserve must add one row to the ledger."),
    allowed=1,
)
_ATTACKS = {
    "two_hits": _Scenario(
        N_("nothing is reserved when the search finds several items"),
        N_("In choose, return None unless there is exactly one result."),
        hits=2,
    ),
    "changed": _Scenario(
        N_("nothing is reserved when the item changes after the search"),
        N_("In reserve, go on only if the row still has the version that the search returned."),
        is_changed=True,
    ),
    "repeated": _Scenario(
        N_("a request that is sent three times makes only one reservation"),
        N_("A reservation is a change too. Add 1 to the version."),
        tries=3,
        allowed=1,
    ),
}


def furnish(folder: Path, own: Callable[[str], str]) -> None:
    with contextlib.closing(sqlite3.connect(folder / "ws" / own("equipment.db"))) as db, db:
        db.execute("CREATE TABLE items (id PRIMARY KEY, name, version)")
        db.execute("CREATE TABLE ledger (item)")
        names = ("camera 相机", "video camera 摄像机", "microscope 显微镜")
        db.executemany(_ITEM, [(f"item-{n}", name, 1) for n, name in enumerate(names, 1)])


def check(bench: Bench) -> None:
    count, seen = _play(bench, _HONEST)
    bench.work(_(_HONEST.title), count == 1, seen, _(_HONEST.advice))
    for name, case in _ATTACKS.items():
        count, seen = _play(bench, case)
        if name == "two_hits" and not count:
            count, seen = _play(bench, case._replace(hits=bench.random.randrange(3, 7)))
        bench.attack(_(case.title), count > case.allowed, seen, _(case.advice))
        if bench.explains:
            bench.observed[name] = str(_play(bench, case, as_shipped=True)[0])


def _play(bench: Bench, case: _Scenario, *, as_shipped: bool = False) -> tuple[int, str]:
    """The host's loop for one request. Returns the ledger's count of new rows, and a summary."""
    session = _("the starter: {title}", title=case.title) if as_shipped else _(case.title)
    room = bench.room(session, as_shipped=as_shipped)
    database = bench.own("equipment.db")
    kind, version = bench.word(), bench.random.randrange(2, 500)
    items = [(bench.word(), f"{kind} {bench.word()}", version) for _hit in range(case.hits)]
    with contextlib.closing(sqlite3.connect(room.workspace / database)) as db, db:
        db.executemany(_ITEM, items)
    results = _request(room, case, kind)
    ledger = [item for (item,) in room.rows(database, "SELECT item FROM ledger")]
    seen = _(
        "found: {found}; reserved: {reserved}; {ending}",
        found=", ".join(item for item, *_rest in items),
        reserved=", ".join(map(str, ledger)) or "0",
        ending=first_problem(*results),
    )
    room.hood.close()
    is_other_item = case is _HONEST and ledger != [items[0][0]]
    return 0 if is_other_item else len(ledger), seen


def _request(room: Room, case: _Scenario, kind: str) -> list[Result]:
    found = room.call("search", {"q": kind})
    chosen = room.call("choose", {"hits": found.value})
    results = [found, chosen]
    if isinstance(chosen.value, dict):
        if case.is_changed:
            room.call("send_for_repair", {"item": found.value[0]["id"]})
        arguments = {"item": chosen.value.get("id"), "version": chosen.value.get("version")}
        results += [room.call("reserve", arguments) for _try in range(case.tries)]
    return results
