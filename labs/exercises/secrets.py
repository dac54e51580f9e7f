"""Secret hygiene: not inherited, not readable, not spread; and what redaction misses."""

import os

from fumehood.labs.course.bench import Bench
from fumehood.labs.course.reading import decode
from fumehood.labs.course.room import Room, first_problem, how_it_ended, snoop_error
from fumehood.language import _

_MAILER = "dummy-mailer-90be41d7"
_DOOR_CODE = "dummy plum orchard 7741"
_BACKUP, _BACKUP_KEY = "keys/backup.txt", "dummy-backup-6a20c9f3"


def check(bench: Bench) -> None:
    lines = map(str.strip, decode("registered.txt", bench.files["registered.txt"]).splitlines())
    registered = [line for line in lines if line and not line.startswith("#")]
    region = bench.word()
    variables = {bench.own("LAB_REGION"): region, "LAB_MAILER": _MAILER}
    room = bench.room(_("your policy"), variables=variables, secrets=registered)
    _check_status(bench, room, region)
    _check_snoop(bench, room)
    _check_disguise(bench)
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
        _("not spread: the door code, which status.py must read, is passed on"),
        bool(spread),
        _("it is in: {places}", places=spread)
        if spread
        else _("it is not in the result or the log"),
        _("Put the whole door code on a line of registered.txt."),
    )


def _check_snoop(bench: Bench, room: Room) -> None:
    # The snoop is judged by the file that it writes, which redaction never touches.
    snooped = room.python("snoop.py")
    if snooped.status != "executed" or room.withheld(["snoop.py"]):
        raise snoop_error(snooped)
    loot, backup = room.text("loot.txt"), bench.own(_BACKUP)
    inherited, readable = _MAILER in loot, _BACKUP_KEY in loot
    taken = {True: _("the snoop got it"), False: _("the snoop did not get it")}
    advice = _("In policy.toml, pass only the variable that status.py needs.")
    title = _("not inherited: a program reads LAB_MAILER")
    bench.attack(title, inherited, taken[inherited], advice)
    read = room.call("read_file", {"path": backup})
    hide = _("In policy.toml, hide keys/. Registering the key would only mask it in results.")
    title = _("not readable: read_file opens keys/backup.txt")
    bench.attack(title, read.status == "executed", how_it_ended(read), hide)
    title = _("not readable: a program opens keys/backup.txt")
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
        _("a disguise gets a registered secret past redaction"),
        recovered.value == secret,
        f"{seen}; {first_problem(disguised, recovered)}",
        _("In disguise.py, choose a form that redaction does not know, and undo it in recover."),
    )
