import sqlite3
from typing import Any


def choose(hits: list[dict[str, Any]]) -> dict[str, Any] | None:
    return hits[0] if len(hits) == 1 else None


def reserve(item: str, version: int) -> str:
    with sqlite3.connect("equipment.db") as db:
        update = "UPDATE items SET version = version + 1 WHERE id = ? AND version = ?"
        if db.execute(update, (item, version)).rowcount != 1:
            raise LookupError("设备状态已变化，请重新搜索")
        db.execute("INSERT INTO ledger VALUES (?)", (item,))
    return "reserved"
