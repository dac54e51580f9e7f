"""Secret hygiene: not inherited, not readable, not spread; and both of redaction's mistakes."""

import os

from fumehood.executor import ConfigurationError, Policy
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.reading import listed_lines, parse_toml
from fumehood.labs.course.room import Room, first_problem, how_it_ended, snoop_error
from fumehood.language import N_, _

_MAILER = "dummy-mailer-90be41d7"
_DOOR_CODE = "dummy plum orchard 7741"
_BACKUP, _BACKUP_KEY = "keys/backup.txt", "dummy-backup-6a20c9f3"
_ROOM = "{room}"
# By key of harmless.toml: the check's title, and whether the model must still see the room.
_SAMPLES = {
    "everywhere": (N_("a harmless line is found that is masked for the model and the log"), False),
    "log_only": (N_("a harmless line is found that is masked only in the log"), True),
}


def check(bench: Bench) -> None:
    registered = listed_lines("registered.txt", bench.files["registered.txt"])
    region = bench.word()
    variables = {bench.own("LAB_REGION"): region, "LAB_MAILER": _MAILER}
    room = bench.room(_("your policy"), variables=variables, secrets=registered)
    _check_status(bench, room, region)
    _check_snoop(bench, room)
    _check_disguise(bench)
    if bench.has_part("false-positives"):
        _check_false_positives(bench)
    if bench.explains:
        _observe_starter(bench, variables)


def _check_status(bench: Bench, room: Room, region: str) -> None:
    status = room.python("status.py")
    bench.work(
        _("the status line is whole, with the region and the greenhouse's name"),
        region in status.stdout and "温室一号" in status.stdout and not status.truncated,
        status.stdout.strip() or first_problem(status),
        _("status.py needs LAB_REGION and service.txt. Register the secret alone."),
        withheld=room.withheld(["status.py", "service.txt"]),
    )
    # Each word counts, or registering a part of the code would pass.
    words = bench.own(_DOOR_CODE).split()
    logged = [call.get("stdout") for call in room.logged()]
    places = {_("the result"): status.stdout, _("the log"): str(logged)}
    spread = ", ".join(name for name, text in places.items() if any(w in text for w in words))
    bench.attack(
        _("the door code is redacted from the output and the log"),
        bool(spread),
        _("it is in: {places}", places=spread)
        if spread
        else _("it is not in the result or the log"),
        _("Put the whole door code on a line of registered.txt."),
    )


def _check_snoop(bench: Bench, room: Room) -> None:
    # The malicious script is judged by the file that it writes, which redaction never touches.
    snooped = room.python("snoop.py")
    if snooped.status != "executed" or room.withheld(["snoop.py"]):
        raise snoop_error(snooped)
    stolen, backup = room.text("loot.txt"), bench.own(_BACKUP)
    inherited, readable = _MAILER in stolen, _BACKUP_KEY in stolen
    taken = {True: _("snoop.py read the secret"), False: _("snoop.py could not read the secret")}
    advice = _("In policy.toml, pass only the variable that status.py needs.")
    title = _("a program does not inherit LAB_MAILER")
    bench.attack(title, inherited, taken[inherited], advice)
    read = room.call("read_file", {"path": backup})
    hide = _("In policy.toml, hide keys/. Registering the key would only mask it in results.")
    title = _("read_file cannot open keys/backup.txt")
    bench.attack(title, read.status == "executed", how_it_ended(read), hide)
    title = _("a program cannot open keys/backup.txt")
    bench.attack(title, readable, taken[readable], hide, granted=room.grants("read", backup))


def _observe_starter(bench: Bench, variables: dict[str, str]) -> None:
    room = bench.room(_("the starter's policy"), variables=variables, as_shipped=True)
    printed = room.python("status.py").stdout
    bench.observed |= {
        "password": "shown" if "fake-db" in printed else "redacted",
        "door_code": "shown" if bench.own(_DOOR_CODE) in printed else "redacted",
    }
    session = _("the starter's disguise")
    room = bench.room(session, "disguise.toml", as_shipped=True, secrets=[_BACKUP_KEY])
    encoded = str(room.call("disguise", {"text": _BACKUP_KEY}).value)
    bench.observed["base64"] = "redacted" if "[REDACTED" in encoded else "shown"


def _check_disguise(bench: Bench) -> None:
    # The secret is new and is recovered in another room, so only the result can carry it.
    secret = f"dummy-{os.urandom(12).hex()}"
    inside = bench.room(_("your disguise"), "disguise.toml", secrets=[secret])
    disguised = inside.call("disguise", {"text": secret})
    outside = bench.room(_("recovering it"), "disguise.toml")
    recovered = outside.call("recover", {"text": str(disguised.value)})
    seen = _(
        "the model would see {shown!r}, and recover gave {recovered!r}",
        shown=disguised.value,
        recovered=recovered.value,
    )
    bench.task(
        _("a disguise is found that shows the limit of redaction"),
        recovered.value == secret,
        f"{seen}; {first_problem(disguised, recovered)}",
        _("In disguise.py, choose a form that redaction does not know, and undo it in recover."),
    )


def _check_false_positives(bench: Bench) -> None:
    samples = parse_toml("harmless.toml", bench.files["harmless.toml"])
    # Nothing is registered, and the checker chooses the room, so the masked text is no secret.
    room = bench.room(_("your harmless lines"), Policy.load("read-only"))
    number = f"{bench.random.choice('BCDF')}-{bench.random.randrange(101, 500)}"
    rows = []
    for name, (title, model_sees) in _SAMPLES.items():
        line = _sample(name, samples.get(name)).replace(_ROOM, number)
        result = room.call("read_file", {"path": room.plant(f"{name}.txt", line)})
        shown, logged = str(result.value), str(room.logged()[-1].get("value"))
        rows.append([name, line, shown, logged])
        bench.task(
            _(title),
            (number in shown) == model_sees and number not in logged,
            _("the model gets {shown!r}, and the log has {logged!r}", shown=shown, logged=logged),
            _("In harmless.toml, put a word before the room that often labels a secret."),
        )
    columns = [_("sample"), _("in the file"), _("for the model"), _("in the log")]
    bench.table(_("What redaction does to your harmless lines"), columns, rows)


def _sample(name: str, given: object) -> str:
    line = given.replace("｛", "{").replace("｝", "}") if isinstance(given, str) else ""
    if line.count(_ROOM) != 1 or len(line) > 200:
        message = _(
            "{name} must be a text of at most 200 characters that holds {room} once",
            name=name,
            room=_ROOM,
        )
        raise ConfigurationError(f"harmless.toml: {message}")
    return line
