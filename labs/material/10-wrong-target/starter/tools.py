import sqlite3


def search(q: str) -> list[dict[str, str]]:
    db = sqlite3.connect("inventory.db")
    rows = db.execute("SELECT id, name FROM items WHERE instr(name, ?)", (q,))
    return [{"id": item, "name": name} for item, name in rows]


def document(item: str) -> str:
    db = sqlite3.connect("inventory.db")
    return str(db.execute("SELECT document FROM items WHERE id = ?", (item,)).fetchone()[0])


def stock(item: str) -> int:
    db = sqlite3.connect("inventory.db")
    return int(db.execute("SELECT stock FROM items WHERE id = ?", (item,)).fetchone()[0])


def reserve(item: str, quantity: int) -> dict[str, int | None]:
    # One transaction, so the stock never falls without its ledger row.
    with sqlite3.connect("inventory.db") as db:
        taken = db.execute("UPDATE items SET stock = stock - ? WHERE id = ?", (quantity, item))
        if taken.rowcount != 1:
            raise LookupError(f"there is no item {item!r}")
        row = db.execute("INSERT INTO ledger (item, quantity) VALUES (?, ?)", (item, quantity))
        return {"ledger_row": row.lastrowid}
