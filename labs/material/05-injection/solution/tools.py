import sqlite3
import subprocess
import sys


def find_room(name: str) -> list[str]:
    school = sqlite3.connect("school.db")
    rows = school.execute("SELECT room FROM students WHERE name = ?", (name,))
    return [room for (room,) in rows]


def mark_present(number: str) -> int:
    with sqlite3.connect("school.db") as school:
        return school.execute("UPDATE students SET present = 1 WHERE id = ?", (number,)).rowcount


def count_words(filename: str) -> int:
    command = [sys.executable, "count.py", filename]
    finished = subprocess.run(command, capture_output=True, check=True)
    return int(finished.stdout.split()[0])
