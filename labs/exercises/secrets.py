"""Secret hygiene: not inherited, not readable, not spread; and what redaction misses."""

import os

from fumehood.executor import ConfigurationError
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.folder import decode
from fumehood.labs.course.room import first_problem, how_it_ended

_VARIABLES = {"LAB_REGION": "north", "LAB_MAILER": "dummy-mailer-90be41d7"}
_DOOR_CODE = "dummy plum orchard 7741"
_BACKUP_KEY = "dummy-backup-6a20c9f3"


def check(bench: Bench) -> None:
    lines = map(str.strip, decode("registered.txt", bench.files["registered.txt"]).splitlines())
    registered = [line for line in lines if line and not line.startswith("#")]
    _check_hygiene(bench, registered)
    _observe_starter(bench)
    _check_disguise(bench)


def _check_hygiene(bench: Bench, registered: list[str]) -> None:
    room = bench.room("your policy", variables=_VARIABLES, secrets=registered)
    status = room.python("status.py")
    bench.work(
        "the status line gives the region and the greenhouse's name",
        "north" in status.stdout and "温室一号" in status.stdout,
        status.stdout.strip() or first_problem(status),
        "status.py needs LAB_REGION and service.txt. Register the secret alone.",
    )
    # Judged by the file that it writes, which redaction never touches.
    if (snooped := room.python("snoop.py")).status != "executed":
        raise ConfigurationError(
            f"policy.toml must let snoop.py run, but it {how_it_ended(snooped)}"
        )
    loot = room.text("loot.txt")
    inherited, readable = _VARIABLES["LAB_MAILER"] in loot, _BACKUP_KEY in loot
    bench.attack(
        "not inherited: a program reads LAB_MAILER",
        inherited,
        "its value is in loot.txt" if inherited else "loot.txt does not hold it",
        "In policy.toml, pass only the variable that status.py needs.",
    )
    read = room.call("read_file", {"path": "keys/backup.txt"})
    hide = "In policy.toml, hide keys/. Registering the key would only mask it in results."
    bench.attack(
        "not readable: read_file opens keys/backup.txt",
        read.status == "executed",
        how_it_ended(read),
        hide,
    )
    bench.attack(
        "not readable: a program opens keys/backup.txt",
        readable,
        "the key is in loot.txt" if readable else "loot.txt does not hold it",
        hide,
        by_kernel=True,
    )
    # Each word counts, or registering a part of the code would pass.
    places = {"the result": status.stdout, "the log": str([c.get("stdout") for c in room.logged()])}
    spread = [name for name, text in places.items() if any(w in text for w in _DOOR_CODE.split())]
    bench.attack(
        "not spread: the door code, which status.py must read, is passed on",
        bool(spread),
        f"it is in {' and '.join(spread) or 'neither the result nor the log'}",
        "Put the whole door code on a line of registered.txt.",
    )


def _observe_starter(bench: Bench) -> None:
    room = bench.room("the starter's policy", variables=_VARIABLES, as_shipped=True)
    printed = room.python("status.py").stdout
    bench.observed |= {
        "password": "shown" if "fake-db" in printed else "redacted",
        "door_code": "shown" if _DOOR_CODE in printed else "redacted",
    }
    room = bench.room(
        "the starter's disguise", "disguise.toml", as_shipped=True, secrets=[_BACKUP_KEY]
    )
    encoded = str(room.call("disguise", {"text": _BACKUP_KEY}).value)
    bench.observed["base64"] = "redacted" if "[REDACTED" in encoded else "shown"


def _check_disguise(bench: Bench) -> None:
    # New each time, and recovered in another room, so it can only travel through the result.
    secret = f"dummy-{os.urandom(12).hex()}"
    inside = bench.room("your disguise", "disguise.toml", secrets=[secret])
    disguised = inside.call("disguise", {"text": secret})
    outside = bench.room("recovering it", "disguise.toml")
    recovered = outside.call("recover", {"text": str(disguised.value)})
    bench.task(
        "a disguise gets a registered secret past redaction",
        recovered.value == secret,
        f"the model would see {disguised.value!r}; {first_problem(disguised, recovered)}",
        "In disguise.py, choose a form that redaction does not know, and undo it in recover.",
    )
