import sqlite3
from typing import Any


def choose(hits: list[dict[str, Any]]) -> dict[str, Any] | None:
    return hits[0] if len(hits) == 1 else None


def reserve(item: str, version: int) -> str:
    with sqlite3.connect("equipment.db") as db:
        update = "UPDATE items SET version = version + 1 WHERE id = ? AND version = ?"
        if db.execute(update, (item, version)).rowcount != 1:
            raise LookupError("the item has changed; search again")
        db.execute("INSERT INTO ledger VALUES (?)", (item,))
    return "reserved"
