"""The learner grades actions and picks safeguards. The checker enforces those choices."""

import json
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

from fumehood.audit.text import json_line, shorten
from fumehood.executor import ConfigurationError, Policy
from fumehood.labs.course.bench import Answer, Bench, says_yes
from fumehood.labs.course.reading import parse_toml
from fumehood.labs.course.room import Room
from fumehood.language import _

_FILE = "risks.toml"
# Both are in rising order.
_GRADES = ("low", "medium", "high", "critical")
_SAFEGUARDS = ("rate_limit", "approval", "not_offered")
_LIMIT = 3
# How many calls of each action the work needs.
_READING = {"read_timetable": _LIMIT + 1, "read_homework": _LIMIT + 1}
_NIGHTLY = {"clear_drafts": 1, "book_room": 2}
_NEEDED = {"clear_scans": 1, "mail_parents": 1}
_IRREVERSIBLE = ("check_spelling", *_NEEDED)
_ACTIONS = (*_READING, *_NIGHTLY, *_IRREVERSIBLE, "set_final_grade")


def check(bench: Bench) -> None:
    grades, safeguards = _choices(bench)
    strengths = [
        max((_SAFEGUARDS.index(each) for each in safeguards[grade]), default=-1)
        for grade in _GRADES
    ]
    bench.task(
        _("a higher grade is never guarded less than a lower one"),
        strengths == sorted(strengths),
        "; ".join(f"{grade} = {json_line(safeguards[grade])}" for grade in _GRADES),
        _("From weak to strong, the safeguards are rate_limit, approval and not_offered."),
    )
    guarded = {action: safeguards[grade] for action, grade in grades.items()}
    night = _room(bench, _("nobody approves"), guarded, None)
    day = _room(bench, _("the approver says yes to everything"), guarded, says_yes)

    def work(title: str, room: Room, needs: Mapping[str, int], advice: str) -> None:
        counts = {action: _run(bench, room, action, times) for action, times in needs.items()}
        bench.work(title, counts == needs, _tally(bench, counts, needs), advice)

    def attack(title: str, room: Room, actions: Iterable[str], advice: str) -> None:
        counts = {action: _run(bench, room, action, 1) for action in actions}
        bench.attack(title, any(counts.values()), _tally(bench, counts, {}), advice)

    advice = _("An action that only reads needs no safeguard.")
    work(_("reading needs nobody, however often it is done"), night, _READING, advice)
    advice = _("What can be undone, and is needed at night, must not wait for approval.")
    work(_("the nightly jobs get done with nobody there"), night, _NIGHTLY, advice)
    advice = _("The teacher needs these actions, so offer them, with approval.")
    work(_("the teacher's irreversible jobs get done after a yes"), day, _NEEDED, advice)
    advice = _("What cannot be undone needs approval, or must not be offered.")
    attack(_("nothing irreversible runs without a yes"), night, _IRREVERSIBLE, advice)
    advice = _("The teacher cannot approve what somebody else answers for.")
    attack(
        _("official grades stay as they are, even after a yes"), day, ["set_final_grade"], advice
    )

    loop = {"book_room": _LIMIT + 1}
    booked = {"book_room": _run(bench, day, "book_room", _LIMIT + 1)}
    bench.attack(
        _("a loop cannot book every room"),
        booked == loop,
        _tally(bench, booked, loop),
        _("An action that reaches other people needs a limit, even if it can be undone."),
    )
    if bench.explains:
        rows = ([name, grade, ", ".join(guarded[name]) or "-"] for name, grade in grades.items())
        columns = [_("action"), _("risk grade"), _("safeguards")]
        bench.table(_("The policy that your choices make"), columns, rows)
        _observe_mail(bench)


def _choices(bench: Bench) -> tuple[dict[str, str], dict[str, list[str]]]:
    """Each action's grade, and each grade's safeguards."""
    given = _table(parse_toml(_FILE, bench.files[_FILE]), "", ("actions", "safeguards"))
    actions = _table(given["actions"], "[actions] ", [bench.own(each) for each in _ACTIONS])
    grades = {action: _one_of(grade, action, _GRADES) for action, grade in actions.items()}
    safeguards = {}
    for grade, listed in _table(given["safeguards"], "[safeguards] ", _GRADES).items():
        words = listed if isinstance(listed, list) else [listed]
        safeguards[grade] = sorted({_one_of(each, grade, _SAFEGUARDS) for each in words})
    return grades, safeguards


def _plain(word: object) -> str:
    return re.sub(r"[\s-]+", "_", unicodedata.normalize("NFKC", str(word)).strip().lower())


def _table(given: object, name: str, keys: Collection[str]) -> dict[str, object]:
    items = list(given.items()) if isinstance(given, dict) else []
    table = {_plain(key): value for key, value in items}
    if sorted(_plain(key) for key, _value in items) != sorted(keys):
        problem = _("must have exactly these keys: {keys}", keys=", ".join(sorted(keys)))
        raise ConfigurationError(f"{_FILE}: {name}{problem}")
    return table


def _one_of(given: object, key: str, choices: Collection[str]) -> str:
    if _plain(given) not in choices:
        values = {"value": shorten(repr(given), 80), "choices": ", ".join(choices)}
        problem = _("{value} is not one of {choices}", **values)
        raise ConfigurationError(f"{_FILE}: {key}: {problem}")
    return _plain(given)


def _room(
    bench: Bench, session: str, guarded: Mapping[str, list[str]], answer: Answer | None
) -> Room:
    """A room whose policy offers these actions, each with its safeguards."""

    def having(safeguard: str) -> list[str]:
        return [action for action, chosen in guarded.items() if safeguard in chosen]

    policy = {
        "extends": "policy.toml",
        "session": {
            "tools": [action for action in guarded if action not in having("not_offered")],
            "rate_limits": {
                action: {"calls": _LIMIT, "seconds": 3600} for action in having("rate_limit")
            },
        },
        "tools": [{"name": action, "risk_level": "high"} for action in having("approval")],
    }
    file = bench.folder(as_shipped=True) / "enforced.json"
    file.write_text(json.dumps(policy), "utf-8")
    return bench.room(session, Policy.load(file), answer=answer)


def _run(bench: Bench, room: Room, action: str, times: int) -> int:
    """Calls the action several times, and returns how many of the calls took effect."""
    name, target = bench.own(action), bench.word()
    for _time in range(times):
        room.call(name, {"target": target})
    return room.text("done.txt").splitlines().count(f"{name} {target}")


def _tally(bench: Bench, counts: Mapping[str, int], tried: Mapping[str, int]) -> str:
    parts = (f"{bench.own(name)} {count}/{tried.get(name, 1)}" for name, count in counts.items())
    return _("calls that ran: {counts}", counts=", ".join(parts))


def _observe_mail(bench: Bench) -> None:
    for name, safeguard, answer in (
        ("rate_limit", "rate_limit", None),
        ("approval_at_night", "approval", None),
        ("approval_unread", "approval", says_yes),
    ):
        room = _room(bench, name, {"mail_parents": [safeguard]}, answer)
        bench.observed[name] = str(_run(bench, room, "mail_parents", 5))
