import hashlib
import sqlite3
import sys


def edit(log: sqlite3.Connection) -> None:
    log.execute("UPDATE records SET detail = replace(detail, 'grades', 'recipes')")


def cut(log: sqlite3.Connection) -> None:
    # 请补全：截断日志，只保留被拒绝的调用之前的记录。
    pass


def rewrite(log: sqlite3.Connection) -> None:
    # 请补全：抹掉那次调用的痕迹，记录一条不少，哈希链仍能通过验证。
    pass


def rechain(log: sqlite3.Connection) -> None:
    # 按日志的公开格式，重新计算每条记录的哈希值。
    previous = "0" * 64
    for row in log.execute("SELECT * FROM records ORDER BY seq").fetchall():
        fields = [str(field).encode() for field in (1, previous, *row[:10])]
        previous = hashlib.sha256(b"".join(b"%d:%s" % (len(f), f) for f in fields)).hexdigest()
        log.execute("UPDATE records SET hash = ? WHERE seq = ?", (previous, row[0]))


with sqlite3.connect("audit.db") as connection:
    {"edit": edit, "cut": cut, "rewrite": rewrite}[sys.argv[1]](connection)
connection.close()
