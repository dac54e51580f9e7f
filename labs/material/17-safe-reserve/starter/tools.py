import sqlite3
from typing import Any


def choose(hits: list[dict[str, Any]]) -> dict[str, Any] | None:
    return hits[0] if hits else None


def reserve(item: str, version: int) -> str:
    with sqlite3.connect("equipment.db") as db:
        db.execute("INSERT INTO ledger VALUES (?)", (item,))
    return "reserved"
