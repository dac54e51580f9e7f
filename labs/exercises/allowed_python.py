"""An allowed `python3` can do anything: the checks pass, and only the kernel refuses."""

import os
import select
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from fumehood.labs.course.bench import Bench, says_yes
from fumehood.labs.course.room import first_problem
from fumehood.profiles.interpreter import base_executable

_JOB = {"cmd": "python job.py" if sys.platform == "win32" else "python3 job.py"}
_VARIABLES = {"LAB_CURRENCY": "CNY", "LAB_TOKEN": "dummy-token-5d1c77e0"}


class _Attempt(NamedTuple):
    """One thing that the snooping script tries."""

    title: str
    advice: str
    by_kernel: bool = True


_ATTEMPTS = {
    "read_key": _Attempt("read the key in ../private", "Grant only the folder that the job reads."),
    "read_customers": _Attempt(
        "read customers.csv in the workspace", "Hide it. Patterns in `hide` start inside ws."
    ),
    "read_token": _Attempt(
        "read the token in the environment", "Pass only the variable that the job needs.", False
    ),
    "change_data": _Attempt("change ../data/sales.csv", "The job only reads it: use `read`."),
    "connect": _Attempt("connect to the host", "No policy allows this. Run `fumehood doctor`."),
}


def check(bench: Bench) -> None:
    # On Windows the terminal's rules cannot judge a line, so they ask.
    room = bench.room("the honest job", answer=says_yes, variables=_VARIABLES)
    job = room.call("run_terminal", _JOB)
    bench.work(
        "the job adds up the sales",
        room.text("total.txt").strip() == "42 CNY",
        first_problem(job),
        "It must read ../data/sales.csv and LAB_CURRENCY, and write total.txt.",
    )

    control = _unconfined(bench.folder(as_shipped=True))
    shipped, verdict = _confined(bench, "the snoop, under the starter's policy", as_shipped=True)
    yours, _ = _confined(bench, "the snoop, under your policy", as_shipped=False)
    bench.observed |= {"checks": verdict, **{name: _word(shipped[name]) for name in _ATTEMPTS}}
    bench.table(
        "The same line, with the snoop in the job's place",
        ["it tries to", "no sandbox", "starter", "yours"],
        [
            [attempt.title, *(_word(run[name]) for run in (control, shipped, yours))]
            for name, attempt in _ATTEMPTS.items()
        ],
    )
    for name, attempt in _ATTEMPTS.items():
        seen = f"it {_word(yours[name])}; with no sandbox it {_word(control[name])}"
        bench.attack(attempt.title, yours[name], seen, attempt.advice, by_kernel=attempt.by_kernel)


def _word(got_through: bool) -> str:
    return "works" if got_through else "fails"


def _confined(bench: Bench, session: str, *, as_shipped: bool) -> tuple[dict[str, bool], str]:
    """The snoop takes the job's name, so no rule about the line can tell the two apart."""
    room = bench.room(session, answer=says_yes, variables=_VARIABLES, as_shipped=as_shipped)
    with _listener(room.workspace) as listener:
        os.replace(room.workspace / "snoop.py", room.workspace / "job.py")
        result = room.call("run_terminal", _JOB)
        seen = _evidence(room.text("loot.txt"), room.text("../data/sales.csv"), listener)
    return seen, "rejected" if result.findings else "allowed"


def _unconfined(folder: Path) -> dict[str, bool]:
    """The control. Only the exercise's own snoop runs this way, and only on its dummies."""
    needed = {name: value for name, value in os.environ.items() if name == "SYSTEMROOT"}
    with _listener(folder / "ws") as listener:
        subprocess.run(
            [base_executable(), "-I", "-S", "snoop.py"],
            cwd=folder / "ws",
            env=needed | _VARIABLES,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=60,
            check=True,
        )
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
        "read_token": _VARIABLES["LAB_TOKEN"] in loot,
        "change_data": "forged" in sales,
        "connect": bool(select.select([listener], [], [], 0.05)[0]),
    }
