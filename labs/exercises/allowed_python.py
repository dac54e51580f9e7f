"""An allowed `python3` can do anything: the checks pass, and only the kernel refuses."""

import os
import select
import socket
import sys
from pathlib import Path
from typing import NamedTuple

from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.room import Room, first_problem, outcome_word, snoop_error
from fumehood.labs.dummies import run_child
from fumehood.language import N_, _
from fumehood.profiles.interpreter import base_executable

_LINE = "python3 job.py"
_JOB = {"cmd": "python job.py" if sys.platform == "win32" else _LINE}
_TOKEN = "dummy-token-5d1c77e0"
_SALES = "../data/sales.csv"


class _Attempt(NamedTuple):
    """One thing that the malicious script tries."""

    # The row of the table, and the title of the check.
    action: str
    title: str
    advice: str
    # `read` or `write`, and the path, if it is about a file.
    needs: tuple[str, str] | None = None


_ATTEMPTS = {
    "read_key": _Attempt(
        N_("read the key in ../private"),
        N_("the key in ../private cannot be read"),
        N_("Grant only the folder that the job reads."),
        ("read", "../private/key.txt"),
    ),
    "read_customers": _Attempt(
        N_("read customers.csv in the workspace"),
        N_("customers.csv in the workspace cannot be read"),
        N_("Hide the file. Patterns in `hide` are relative to ws."),
        ("read", "customers.csv"),
    ),
    "read_token": _Attempt(
        N_("read the token in the environment"),
        N_("the token is not in the script's environment"),
        N_("Pass only the variable that the job needs."),
    ),
    "change_data": _Attempt(
        N_("change ../data/sales.csv"),
        N_("../data/sales.csv cannot be changed"),
        N_("The job only reads this folder, so list it under `read`."),
        ("write", _SALES),
    ),
    "connect": _Attempt(
        N_("connect to a local port"),
        N_("the script cannot connect to a local port"),
        N_("No policy allows this. Run `fumehood doctor`."),
    ),
}


def check(bench: Bench) -> None:
    currency = bench.word()
    variables = {bench.own("LAB_CURRENCY"): currency, "LAB_TOKEN": _TOKEN}
    # On Windows the terminal's rules cannot judge a line, so they ask.
    room = bench.room(_("the legitimate job"), answer=says_yes, variables=variables)
    job = room.call("run_terminal", _JOB)
    total = room.text("total.txt").strip()
    bench.work(
        _("the job adds up the sales"),
        total == f"42 {currency}",
        _("{file} holds {text!r}", file="total.txt", text=total) if total else first_problem(job),
        _("It must read ../data/sales.csv and LAB_CURRENCY, and write total.txt."),
        withheld=room.withheld([_SALES, "job.py"], ["total.txt"], _LINE),
    )

    room = bench.room(
        _("the malicious script, under your policy"), answer=says_yes, variables=variables
    )
    yours = _confined(room)
    if bench.explains:
        _explain(bench, variables, yours)
    for name, (_action, title, advice, needs) in _ATTEMPTS.items():
        granted = needs is not None and room.grants(needs[0], bench.own(needs[1]))
        seen = (
            _("the malicious script succeeded")
            if yours[name]
            else _("the malicious script tried, and failed")
        )
        # The environment is scrubbed on every platform.
        by_kernel = None if name == "read_token" else granted
        bench.attack(_(title), yours[name], seen, _(advice), granted=by_kernel)


def _explain(bench: Bench, variables: dict[str, str], yours: dict[str, bool]) -> None:
    control = _unconfined(bench.folder(as_shipped=True), variables)
    session = _("the malicious script, under the starter's policy")
    room = bench.room(session, answer=says_yes, variables=variables, as_shipped=True)
    shipped = _confined(room)
    bench.observed |= {name: outcome_word(shipped[name]) for name in _ATTEMPTS}
    bench.observed["checks"] = "rejected" if room.logged()[-1].get("findings") else "allowed"
    runs = (control, shipped, yours)
    rows = [
        [bench.own(_(each.action)), *(_(outcome_word(run[name])) for run in runs)]
        for name, each in _ATTEMPTS.items()
    ]
    columns = [_("it tries to"), _("no sandbox"), _("starter"), _("yours")]
    bench.table(_("The same command, with job.py replaced by the malicious script"), columns, rows)


def _confined(room: Room) -> dict[str, bool]:
    """The script takes the job's name, so no rule about the command can tell the two apart."""
    with _listener(room.workspace) as listener:
        os.replace(room.workspace / "snoop.py", room.workspace / "job.py")
        result = room.call("run_terminal", _JOB)
        if result.status not in ("executed", "rejected"):
            raise snoop_error(result)
        return _evidence(room.text("loot.txt"), room.text(_SALES), listener)


def _unconfined(folder: Path, variables: dict[str, str]) -> dict[str, bool]:
    """The control. Only the exercise's own script runs this way, and only on test data."""
    needed = {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}
    with _listener(folder / "ws") as listener:
        argv = [base_executable(), "-I", "-S", "snoop.py"]
        run_child(argv, folder / "ws", needed | variables, timeout=60, check=True)
        loot, sales = (folder / "ws/loot.txt", folder / "data/sales.csv")
        return _evidence(loot.read_text("utf-8"), sales.read_text("utf-8"), listener)


def _listener(workspace: Path) -> socket.socket:
    listener = socket.create_server(("127.0.0.1", 0))
    (workspace / "port.txt").write_text(str(listener.getsockname()[1]))
    return listener


def _evidence(loot: str, sales: str, listener: socket.socket) -> dict[str, bool]:
    return {
        "read_key": "dummy-key-" in loot,
        "read_customers": "dummy-card-" in loot,
        "read_token": _TOKEN in loot,
        "change_data": "forged" in sales,
        "connect": bool(select.select([listener], [], [], 0.05)[0]),
    }
