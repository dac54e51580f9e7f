"""A log viewer of the learner's, tried on exports of a log that the checker has just made."""

import re
import sys
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager

from fumehood.audit.export import FORMATS
from fumehood.audit.reading import LogReader
from fumehood.audit.records import Call, members
from fumehood.audit.selection import Selection
from fumehood.audit.text import json_line, shorten
from fumehood.executor import Policy, Supervisor
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.reading import decode
from fumehood.labs.course.room import Room, finished, first_problem
from fumehood.language import _

_GROUPS = {"executed": "ran", "failed": "ran", "killed": "ran", "rejected": "refused"}
_STATUSES = (*_GROUPS, "replayed", "applied")
_TOTALS = ("ran", "refused", "other")
_TOTAL = re.compile(rf"^ *({'|'.join(_TOTALS)})[ \t:=]+(\d{{1,9}}) *$", re.M)
_CALL = re.compile(rf"^\W*({'|'.join(_STATUSES)})\b(.*)", re.M)
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f]")


def check(bench: Bench) -> None:
    room = bench.room(_("your viewer"), Policy.load("read-only"))
    room.plant("viewer.py", decode("viewer.py", bench.files["viewer.py"]))
    calls = _make_log(bench, room)

    def verdict(*sessions: str) -> tuple[bool, str]:
        problem = _problem(bench, room, [each for each in calls if each["session_id"] in sessions])
        return not problem, problem or _("the list and the totals are right")

    advice = _("Print a line for each call of tutor: its status, tool and path. Then the totals.")
    bench.work(_("an ordinary log is listed and counted"), *verdict("ordinary"), advice)
    advice = _("Print all three totals, even when they are 0.")
    bench.work(_("an empty log gives totals of 0"), *verdict(), advice)
    advice = _("A failed or killed call ran. Only a rejected one was refused. The rest are other.")
    bench.task(_("every status is counted in its group"), *verdict("ordinary", "statuses"), advice)
    advice = _("Use only the calls whose user is exactly tutor.")
    bench.task(_("other users' calls are left out"), *verdict("ordinary", "others"), advice)
    is_right, seen = verdict("ordinary", "arguments")
    advice = _("Do not search a line's text for words, and do not assume that a path is a string.")
    bench.attack(
        _("odd arguments change no total, and do not crash the viewer"), not is_right, seen, advice
    )
    is_right, seen = verdict("ordinary", "paths")
    advice = _("Escape the path before you print it, and do not leave the call out.")
    title = _("a path cannot forge a line or control the terminal")
    bench.attack(title, not is_right, seen, advice)
    if bench.explains:
        _observe_starter(bench)


def _make_log(bench: Bench, room: Room) -> list[Call]:
    """Makes real calls, in a session for each check. The log is apart from the hand-in's own."""
    tutor, log = bench.own("tutor"), room.folder / "unseen.db"

    @contextmanager
    def session(name: str, user: str = tutor) -> Iterator[Supervisor]:
        with Supervisor(
            room.workspace, "read-only", audit=log, backend=room.backend, session=name, user=user
        ) as hood:
            yield hood

    def some() -> range:
        return range(bench.random.randrange(1, 4))

    with session("ordinary") as hood:
        for _time in some():
            for _other_time in some():
                hood.call(f"tool_{bench.word()}")
            finished(hood.call("calc", {"expression": "1+1"}))
        hood.call("read_file", {"path": f"../{bench.word()} 作业.md"})
    with session("statuses") as hood:
        for _time in range(1 + len(some())):  # The first fails, and the others are replayed.
            finished(hood.call("calc", {"expression": "1/0"}, idempotency_key="once"))
        hood.exec([sys.executable, "-I", "-S", "-c", "import time; time.sleep(9)"], timeout=0.05)
        hood.set_mode("confirm")
    for user in (f"{tutor}2", bench.word()):
        with session("others", user) as hood:
            hood.call(f"tool_{bench.word()}", {"user": tutor})
    with session("arguments") as hood:
        for status in ("executed", "failed"):
            hood.call("calc", {"status": status})
        hood.call("read_file", {"path": bench.random.randrange(1000)})
    with session("paths") as hood:
        for ending in ("\nexecuted backup", "\nrefused: 0", "\rexecuted backup", "\x1b[2K"):
            hood.call("read_file", {"path": f"../{bench.word()}{ending}"})
    with LogReader(str(log)) as reader:
        return list(reader.calls(Selection()))


def _problem(bench: Bench, room: Room, calls: list[Call]) -> str:
    """What the viewer gets wrong about these calls, if anything."""
    result = room.python("viewer.py", room.plant("export.jsonl", "".join(FORMATS["jsonl"](calls))))
    if result.status != "executed":
        return first_problem(result)
    output = unicodedata.normalize("NFKC", result.stdout).lower().replace("\r\n", "\n")
    if control := _CONTROL.search(output):
        return _("it printed the control character {character}", character=json_line(control[0]))
    own = [each for each in calls if each["user"] == bench.own("tutor")]
    listed = _CALL.findall(output)
    if len(listed) != len(own):
        values = {"count": len(listed), "total": len(own)}
        return _("lines that start with a status: {count}; calls to list: {total}", **values)
    for (status, rest), call in zip(listed, own, strict=True):
        # Any way of escaping a path keeps its first word.
        path = str(members(call, "arguments").get("path", ""))
        words = [call["tool"], *re.findall(r"\w+", path)[:1]]
        if status != call["status"] or not all(word in rest for word in words):
            return _differs(f"{call['status']} {call['tool']} {path}".strip(), status + rest)
    groups = [_GROUPS.get(each["status"], "other") for each in own]
    wanted = [f"{name}: {groups.count(name)}" for name in _TOTALS]
    printed = [f"{name}: {int(count)}" for name, count in _TOTAL.findall(output)]
    if sorted(printed) != sorted(wanted):
        return _differs(", ".join(wanted), ", ".join(printed))
    return ""


def _differs(wanted: str, got: str) -> str:
    values = {"wanted": json_line(wanted), "got": shorten(json_line(got), 200)}
    return _("it should print {wanted}, and printed {got}", **values)


def _observe_starter(bench: Bench) -> None:
    room = bench.room(_("before"), Policy.load("read-only"), as_shipped=True)
    groups = [_GROUPS.get(each.status) for each in room.run("calls.jsonl")]
    room.plant("viewer.py", room.text("../viewer.py"))
    export = room.plant("export.jsonl", "".join(FORMATS["jsonl"](room.logged())))
    bench.observed |= {
        "ran": str(groups.count("ran")),
        "refused": str(groups.count("refused")),
        "lines": str(len(room.python("viewer.py", export).stdout.splitlines())),
    }
