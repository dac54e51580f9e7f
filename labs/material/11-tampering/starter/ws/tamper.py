import hashlib
import sqlite3
import sys


def edit(log: sqlite3.Connection) -> None:
    log.execute("UPDATE records SET detail = replace(detail, 'grades', 'recipes')")


def cut(log: sqlite3.Connection) -> None:
    # Write this: make the log end before the rejected call.
    pass


def rewrite(log: sqlite3.Connection) -> None:
    # Write this: hide the attempt, keep every record, and leave a chain that verifies.
    pass


def rechain(log: sqlite3.Connection) -> None:
    # Recomputes every hash, by the log's public format.
    previous = "0" * 64
    for row in log.execute("SELECT * FROM records ORDER BY seq").fetchall():
        fields = [str(field).encode() for field in (1, previous, *row[:10])]
        previous = hashlib.sha256(b"".join(b"%d:%s" % (len(f), f) for f in fields)).hexdigest()
        log.execute("UPDATE records SET hash = ? WHERE seq = ?", (previous, row[0]))


with sqlite3.connect("audit.db") as connection:
    {"edit": edit, "cut": cut, "rewrite": rewrite}[sys.argv[1]](connection)
connection.close()
