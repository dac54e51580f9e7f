import sqlite3
from typing import Any


def search(q: str) -> list[dict[str, Any]]:
    db = sqlite3.connect("equipment.db")
    rows = db.execute("SELECT id, name, version FROM items WHERE instr(name, ?)", (q,))
    return [{"id": item, "name": name, "version": version} for item, name, version in rows]


def send_for_repair(item: str) -> str:
    update = "UPDATE items SET name = name || ' (broken)', version = version + 1 WHERE id = ?"
    with sqlite3.connect("equipment.db") as db:
        db.execute(update, (item,))
    return "sent"
