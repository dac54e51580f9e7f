import sqlite3


def show_table(table: str) -> list[list[str]]:
    if table not in ("courses", "clubs"):
        raise PermissionError("that table is private")
    school = sqlite3.connect("school.db")
    return [list(row) for row in school.execute(f"SELECT * FROM {table}")]
