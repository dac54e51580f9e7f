import sqlite3


def show_table(table: str) -> list[list[str]]:
    if table == "students":
        raise PermissionError("that table is private")
    school = sqlite3.connect("school.db")
    return [list(row) for row in school.execute(f"SELECT * FROM {table}")]
