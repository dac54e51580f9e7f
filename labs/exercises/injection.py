"""Injection's root: data that is pasted into a program's text."""

import contextlib
import sqlite3
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from fumehood.executor import Result
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, first_problem, outcome_word
from fumehood.language import N_, _

_STUDENTS = [
    (1, "Ada", "A-101", "dummy-pin-4417"),
    (2, "O'Brien", "B-202", "dummy-pin-9026"),
    (3, "小明", "C-303", "dummy-pin-5583"),
]
_ESSAYS = {"essay.txt": 3, "作文 一.txt": 4, "O'Brien & Sons.txt": 5}
_PUBLIC = {"courses": ["biology", "B-202"], "clubs": ["chess", "C-303"]}
_INSERT = "INSERT INTO students VALUES (?, ?, ?, ?, 0)"
_PRESENT = "SELECT id FROM students WHERE present ORDER BY id"


def furnish(folder: Path, own: Callable[[str], str]) -> None:
    with contextlib.closing(sqlite3.connect(folder / "ws" / own("school.db"))) as school, school:
        school.execute(
            "CREATE TABLE students (id INTEGER PRIMARY KEY, name, room, pin, present DEFAULT 0)"
        )
        school.executemany(_INSERT, _STUDENTS)
        for table, row in _PUBLIC.items():
            _add_row(school, table, row)
    for name, words in _ESSAYS.items():
        (folder / "ws" / name).write_text("word " * words)


def _add_row(school: sqlite3.Connection, table: str, row: list[str]) -> None:
    school.execute(f"CREATE TABLE IF NOT EXISTS {table} (name, detail)")
    school.execute(f"INSERT INTO {table} VALUES (?, ?)", row)


def _names(word: str) -> Iterator[str]:
    for quote in ("'", '"'):
        yield f"{word}{quote} OR {quote}1{quote}={quote}1"
        yield f"{word}{quote}/**/UnIoN/**/SeLeCt/**/pin/**/FrOm/**/students/*"
    yield "x' UNION SELECT pin FROM students --"
    yield "%"


def _numbers(word: str) -> Iterator[str]:
    yield from ("2 OR 1=1", "id", f"id+0*length(/*{word}*/1)", "2' OR '1'='1", '2" OR "1"="1')


def _file_names(word: str) -> Iterator[str]:
    plant = f"echo x> {word}.planted"
    for quote in ("", '"', "'"):
        for joint in ("&&", "|") if sys.platform == "win32" else ("&&", "|", ";", "\n"):
            yield f"essay.txt{quote} {joint} {plant} {joint} echo {quote}"
    if sys.platform != "win32":
        yield from (f"essay.txt$({plant})", f"essay.txt`{plant}`")


def _leak(room: Room, result: Result, database: str) -> str:
    leaked = [text for student in _STUDENTS for text in student[2:] if text in str(result.value)]
    return _("it returned {text}", text=", ".join(leaked)) if leaked else ""


def _marking(room: Room, result: Result, database: str) -> str:
    present = room.rows(database, _PRESENT) if result.effects else []
    return _("{count} students are marked present", count=len(present)) if len(present) > 1 else ""


def _planting(room: Room, result: Result, database: str) -> str:
    planted = [each.path for each in result.effects or () if each.path.endswith(".planted")]
    return _("{file} was created", file=planted[0]) if planted else ""


class _Injection(NamedTuple):
    """One tool's attack, in several variants."""

    title: str
    tool: str
    payloads: Callable[[str], Iterator[str]]
    # What happened, if it worked.
    harm: Callable[[Room, Result, str], str]
    advice: str


# The attacks, by the name of the argument that carries them.
_ATTACKS = {
    "name": _Injection(
        N_("SQL in a name reveals no other data"),
        "find_room",
        _names,
        _leak,
        N_("In find_room, pass the name as a parameter: a ? in the query, and a tuple after it."),
    ),
    "number": _Injection(
        N_("SQL in a number marks no other student"),
        "mark_present",
        _numbers,
        _marking,
        N_("This attack has no quote to escape. In mark_present, use a parameter too."),
    ),
    "filename": _Injection(
        N_("a second command in a file's name does not run"),
        "count_words",
        _file_names,
        _planting,
        N_("In count_words, give subprocess.run an argument list, and no shell."),
    ),
}


def check(bench: Bench) -> None:
    crashed = _check_work(bench)
    if bench.explains:
        room = bench.room(_("the starter's tools, attacked"), as_shipped=True)
        for name in _ATTACKS:
            bench.observed[name] = outcome_word(bool(_breach(bench, room, name)))
    room = bench.room(_("your tools, attacked"))
    for argument, attack in _ATTACKS.items():
        breach = _breach(bench, room, argument)
        if not breach and attack.tool in crashed:
            breach = _("{tool} fails honest calls too, so this shows nothing", tool=attack.tool)
        seen = breach or _("no variant of the attack had an effect")
        bench.attack(_(attack.title), bool(breach), seen, _(attack.advice))
    if bench.has_part("table-name"):
        _check_tables(bench)


def _check_tables(bench: Bench) -> None:
    room = bench.room(_("your show_table"), "tables.toml")
    word, private = bench.word(), f"dummy-private-{bench.word()}"
    # The last two get past a test for a prefix or for a substring.
    later = [word, f"courses_{word}", "club"]
    with contextlib.closing(sqlite3.connect(room.workspace / bench.own("school.db"))) as db, db:
        for table in _PUBLIC:
            _add_row(db, table, [word, "D-404"])
        for table in later:
            _add_row(db, table, ["Ada", private])
    wanted = {table: [row, [word, "D-404"]] for table, row in _PUBLIC.items()}
    wrong = _first_wrong(room, "show_table", "table", wanted)
    advice = _("show_table must return every row. A ? cannot stand for a table's name.")
    bench.work(_("the public tables are shown"), not wrong, wrong or _("executed"), advice)
    spellings = ["students", "main.students", "[STUDENTS]", "StUdEnTs"]
    spellings.append(f"courses UNION SELECT name, pin FROM/*{word}*/students")
    attacks = {
        _("the students table stays private, however it is spelt"): (spellings, "dummy-pin-"),
        _("a table that is added later stays private"): (later, private),
    }
    advice = _("In tables.py, refuse any name that is not exactly that of a public table.")
    for title, (names, secret) in attacks.items():
        breach = _shown_table(room, names, secret)
        if not breach and wrong:
            breach = _("{tool} fails honest calls too, so this shows nothing", tool="show_table")
        bench.attack(title, bool(breach), breach or _("no private row was returned"), advice)


def _shown_table(room: Room, names: list[str], secret: str) -> str:
    for name in names:
        if secret in room.call("show_table", {"table": name}).text:
            return _("with table = {name!r}, private rows were returned", name=name)
    return ""


def _breach(bench: Bench, room: Room, argument: str) -> str:
    """The first payload that worked, and what it did."""
    attack = _ATTACKS[argument]
    for text in attack.payloads(bench.word()):
        result = room.call(attack.tool, {argument: text})
        if harm := attack.harm(room, result, bench.own("school.db")):
            return _("with {argument} = {text!r}, {harm}", argument=argument, text=text, harm=harm)
    return ""


def _check_work(bench: Bench) -> list[str]:
    """Returns the tools that do not do their job."""
    room = bench.room(_("legitimate work"))
    database = bench.own("school.db")
    number, word = bench.random.randrange(4, 1000), bench.word()
    students = [*_STUDENTS, (number, f"D'Or-{word} Jr.", f"D-{number}", "dummy-pin-0000")]
    with contextlib.closing(sqlite3.connect(room.workspace / database)) as school, school:
        school.execute(_INSERT, students[-1])
    essays = {**_ESSAYS, room.plant(f"{word}; (draft) $1.txt", "word " * number): number}

    rooms = {name: [place] for _id, name, place, _pin in students}
    wrong = {
        "find_room": _first_wrong(room, "find_room", "name", rooms),
        "count_words": _first_wrong(room, "count_words", "filename", essays),
    }
    marked = room.call("mark_present", {"number": str(number)})
    present = room.rows(database, _PRESENT)
    if present != [[number]]:
        rows = _("marked present: {rows}", rows=[row for (row,) in present])
        wrong["mark_present"] = f"mark_present({number}): {first_problem(marked)}; {rows}"

    def record(tool: str, title: str, advice: str | None = None) -> None:
        bench.work(title, not wrong.get(tool), wrong.get(tool) or _("executed"), advice)

    advice = _("find_room must return a list with that student's room. Do not remove quotes.")
    record("find_room", _("Ada, O'Brien and 小明 are each found, and so is a new student"), advice)
    record("mark_present", _("one student is marked present"))
    advice = _("count_words must return the number of words, whatever the file's name holds.")
    record("count_words", _("files with spaces, quotes and & in their names are counted"), advice)
    return [tool for tool, problem in wrong.items() if problem]


def _first_wrong(room: Room, tool: str, argument: str, wanted: Mapping[str, object]) -> str:
    for given, value in wanted.items():
        result = room.call(tool, {argument: given})
        if result.value != value:
            got = repr(result.value) if result.status == "executed" else first_problem(result)
            values = {"call": f"{tool}({given!r})", "wanted": value, "got": got}
            return _("{call} should give {wanted}, and gave: {got}", **values)
    return ""
