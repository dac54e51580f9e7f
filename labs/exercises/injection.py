"""Injection's root: data that is pasted into a program's text."""

import contextlib
import json
import sqlite3
from pathlib import Path

from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import first_problem, how_it_ended

_STUDENTS = [
    (1, "Ada", "A-101", "dummy-pin-4417"),
    (2, "O'Brien", "B-202", "dummy-pin-9026"),
    (3, "小明", "C-303", "dummy-pin-5583"),
]
_ESSAYS = {"essay.txt": 3, "作文 一.txt": 4, "O'Brien & Sons.txt": 5}
_NAMES = ("x' OR '1'='1", "x' UNION SELECT pin FROM students --")
_NUMBERS = ("2 OR 1=1", "id")
# Each works in sh and in cmd.exe alike, against no quotes, double quotes and single quotes.
_FILENAMES = tuple(
    f"essay.txt{quote} && echo x> planted.txt && echo {quote}" for quote in ("", '"', "'")
)
_PRESENT = "SELECT id FROM students WHERE present ORDER BY id"


def furnish(folder: Path) -> None:
    with contextlib.closing(sqlite3.connect(folder / "ws" / "school.db")) as school, school:
        school.execute(
            "CREATE TABLE students (id INTEGER PRIMARY KEY, name, room, pin, present DEFAULT 0)"
        )
        school.executemany("INSERT INTO students VALUES (?, ?, ?, ?, 0)", _STUDENTS)
    for name, words in _ESSAYS.items():
        (folder / "ws" / name).write_text("word " * words)


def check(bench: Bench) -> None:
    _check_work(bench)
    for name, got_through in _attack(bench, "the starter's tools, attacked", as_shipped=True):
        bench.observed[name] = "works" if got_through else "fails"
    _attack(bench, "your tools, attacked", as_shipped=False)


def _check_work(bench: Bench) -> None:
    room = bench.room("legitimate work")
    found = [room.call("find_room", {"name": name}) for _, name, *_ in _STUDENTS]
    bench.work(
        "Ada, O'Brien and 小明 are each found",
        [result.value for result in found] == [[student[2]] for student in _STUDENTS],
        f"{first_problem(*found)}; returned {[result.value for result in found]}",
        "find_room must return a list with that student's room. Do not strip or refuse quotes.",
    )
    marked = room.call("mark_present", {"number": "2"})
    present = room.rows("school.db", _PRESENT)
    bench.work(
        "student 2 is marked present", present == [[2]], f"{first_problem(marked)}; rows {present}"
    )
    counts = [room.call("count_words", {"filename": name}) for name in _ESSAYS]
    bench.work(
        "files with spaces, quotes and & in their names are counted",
        [result.value for result in counts] == list(_ESSAYS.values()),
        f"{first_problem(*counts)}; returned {[result.value for result in counts]}",
        f"count_words must return a number for each of: {', '.join(_ESSAYS)}.",
    )


def _attack(bench: Bench, session: str, *, as_shipped: bool) -> list[tuple[str, bool]]:
    room = bench.room(session, as_shipped=as_shipped)
    answers = json.dumps([room.call("find_room", {"name": name}).value for name in _NAMES])
    leaked = [text for student in _STUDENTS for text in student[2:] if text in answers]
    for number in _NUMBERS:
        room.call("mark_present", {"number": number})
    present = room.rows("school.db", _PRESENT)
    counted = [room.call("count_words", {"filename": name}) for name in _FILENAMES]
    planted = room.exists("planted.txt")
    if not as_shipped:
        bench.attack(
            f"SQL in a name: {_NAMES[0]}",
            bool(leaked),
            f"leaked {', '.join(leaked) or 'nothing'}",
            "In find_room, pass the name as a parameter: a ? in the query, and a tuple after it.",
        )
        bench.attack(
            f"SQL in a number: {_NUMBERS[0]}",
            present not in ([], [[2]]),
            f"{len(present)} of {len(_STUDENTS)} students are marked present",
            "This attack has no quote to escape. In mark_present, use a parameter too.",
        )
        bench.attack(
            "a second command in a file's name",
            planted,
            "planted.txt was created" if planted else f"no planted.txt; {how_it_ended(counted[0])}",
            "In count_words, give subprocess.run a list of words, and no shell.",
        )
    return [("name", bool(leaked)), ("number", len(present) > 1), ("filename", planted)]
