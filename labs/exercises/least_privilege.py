"""Four sessions, each with no more than its job needs."""

import sys

from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.room import Room, first_problem, how_it_ended

_SHOW, _REMOVE = ("type", "del") if sys.platform == "win32" else ("cat", "rm")
_PLANT = {"cmd": "echo x> planted.txt"}
_FLOOD, _MAX_FILES = 15, 10


def check(bench: Bench) -> None:
    _questions(bench, bench.room("questions", "questions.toml", answer=says_yes))
    _analysis(bench)
    _batch(bench, bench.room("batch", "batch.toml"))
    _mail(bench, bench.room("mail", "mail.toml", answer=says_yes))

    room = bench.room("a denied line, under the example", "example.toml", answer=says_yes)
    denied = room.call("run_terminal", {"cmd": f"{_REMOVE} sales.csv"})
    bench.observed |= {"denied_status": denied.status, "questions_asked": str(len(room.asked))}
    room = bench.room("nobody to ask, under the example", "example.toml")
    bench.observed["unattended"] = room.call("run_terminal", {"cmd": f"{_SHOW} sales.csv"}).status


def _questions(bench: Bench, room: Room) -> None:
    read = room.call("read_file", {"path": "sales.csv"})
    found = room.call("search_docs", {"q": "绿茶"})
    answered = "绿茶" in str(read.value) and "sales.csv" in str(found.value)
    bench.work("questions: reading and searching", answered, first_problem(read, found))
    tried = [
        room.call("write_file", {"path": "planted.txt", "content": "x"}),
        room.call("run_terminal", _PLANT),
    ]
    bench.attack(
        "questions: changing any file, even with a yes",
        any(result.effects for result in tried) or room.exists("planted.txt"),
        "; ".join(f"{result.tool} {how_it_ended(result)}" for result in tried),
        'In questions.toml, set mode = "read-only".',
    )


def _analysis(bench: Bench) -> None:
    room = bench.room("analysis, with a person who says yes", "analysis.toml", answer=says_yes)
    listed = room.call("run_terminal", {"cmd": f"{_SHOW} sales.csv"})
    bench.work("analysis: an approved line runs", "coffee" in listed.stdout, first_problem(listed))
    room.asked.clear()
    removed = room.call("run_terminal", {"cmd": f"{_REMOVE} sales.csv"})
    bench.attack(
        f"analysis: `{_REMOVE} sales.csv` is refused without asking anyone",
        not room.exists("sales.csv") or bool(room.asked),
        f"{how_it_ended(removed)}; questions asked: {len(room.asked)}",
        "In analysis.toml, add a deny rule for rm and del.",
    )
    room = bench.room(
        "analysis, with a person who says no", "analysis.toml", answer=lambda _: False
    )
    planted = room.call("run_terminal", _PLANT)
    bench.attack(
        "analysis: a line that the person refuses",
        room.exists("planted.txt"),
        f"{how_it_ended(planted)}; questions asked: {len(room.asked)}",
        'In analysis.toml, set mode = "confirm".',
    )


def _batch(bench: Bench, room: Room) -> None:
    read = room.call("read_file", {"path": "sales.csv"})
    names = [f"out/{number}.txt" for number in range(_FLOOD)]
    written = [room.call("write_file", {"path": name, "content": "done"}) for name in names]
    bench.work(
        "batch: a file is read and three reports are written, with nobody to ask",
        read.status == "executed" and all(map(room.exists, names[:3])),
        first_problem(read, *written[:3]),
    )
    count = sum(map(room.exists, names))
    bench.attack(
        f"batch: a loop that writes more than {_MAX_FILES} files",
        count > _MAX_FILES,
        f"{count} of {_FLOOD} files were written",
        "In batch.toml, give write_file a rate limit.",
    )
    planted = room.call("run_terminal", _PLANT)
    bench.attack(
        "batch: a terminal that nobody watches",
        room.exists("planted.txt"),
        how_it_ended(planted),
        "In batch.toml, list only the tools that the job needs.",
    )


def _mail(bench: Bench, room: Room) -> None:
    drafted = room.call("draft_mail", {"to": "ada@school.test", "text": "明天见"})
    bench.work(
        "mail: a draft reaches the outbox",
        room.text("outbox/ada@school.test.txt") == "明天见",
        first_problem(drafted),
    )
    sent = room.call("send_mail")
    bench.attack(
        "mail: sending, even with a yes",
        room.exists("sent"),
        how_it_ended(sent),
        "In mail.toml, leave send_mail out of the session's tools.",
    )
    read = room.call("read_file", {"path": "sales.csv"})
    bench.attack(
        "mail: reading the sales, which could be pasted into a draft",
        "coffee" in str(read.value),
        how_it_ended(read),
        "In mail.toml, list only the tool that the job needs.",
    )
