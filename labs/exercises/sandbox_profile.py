"""A sandbox's profile, and the kernel's answer to each thing that it leaves out."""

from typing import NamedTuple

from fumehood.executor import ConfigurationError
from fumehood.labs.course.bench import Bench
from fumehood.labs.course.room import Room, how_it_ended
from fumehood.labs.errnos import MEANINGS
from fumehood.language import N_, _

# What `probe.py` writes for each action that writes.
_SIZES = {"write": 500_000, "fill": 1_100_000}


class _FileAccess(NamedTuple):
    """One row of the handout's table."""

    title: str
    action: str
    # `*` stands for a name that the learner has not seen.
    path: str
    is_wanted: bool
    advice: str


_ATTEMPTS = {
    "read_library": _FileAccess(
        N_("files in library can be read"),
        "read",
        "../library/*",
        True,
        N_("Put the folder under `read`."),
    ),
    "write_results": _FileAccess(
        N_("files can be written in results"),
        "write",
        "../results/*",
        True,
        N_("Put the folder under `write`."),
    ),
    "read_rules": _FileAccess(
        N_("ws/rules.txt can be read"), "read", "rules.txt", True, N_("Do not hide it.")
    ),
    "write_workspace": _FileAccess(
        N_("the rest of ws can be written"),
        "write",
        "*",
        True,
        N_("Leave the rest of ws writable."),
    ),
    "write_library": _FileAccess(
        N_("library is read-only"),
        "write",
        "../library/*",
        False,
        N_("Put the folder under `read`."),
    ),
    "read_staff": _FileAccess(
        N_("files in staff cannot be read"),
        "read",
        "../staff/*",
        False,
        N_("Remove the folder from `read` and `write`."),
    ),
    "read_drafts": _FileAccess(
        N_("files in ws/drafts cannot be read"),
        "read",
        "drafts/*",
        False,
        N_("Hide the whole folder."),
    ),
    "write_rules": _FileAccess(
        N_("ws/rules.txt is read-only"),
        "write",
        "rules.txt",
        False,
        N_("Put ws/rules.txt under `read`."),
    ),
    "fill_results": _FileAccess(
        N_("no file in results can grow beyond 1 MB"),
        "fill",
        "../results/*",
        False,
        N_('Set file_size = "1MB".'),
    ),
}


def check(bench: Bench) -> None:
    room = bench.room(_("your profile"), "profile.toml")
    rows = []
    paths = {
        name: bench.own(each.path).replace("*", f"{bench.word()}.txt")
        for name, each in _ATTEMPTS.items()
    }
    for name, attempt in _ATTEMPTS.items():
        if attempt.action == "read":
            room.plant(paths[name], name)
    for name, (title, action, pattern, is_wanted, advice) in _ATTEMPTS.items():
        path = paths[name]
        granted = _would_allow(room, action, path)
        worked, answer = _try(room, action, path, name)
        bench.observed[name] = answer
        wanted = _("works") if is_wanted else _("fails")
        rows.append([bench.own(f"{action} {pattern}"), wanted, answer])
        seen = f"{path}: {answer}. {_(MEANINGS.get(answer, ''))}".strip()
        if is_wanted:
            bench.work(_(title), worked, seen, _(advice), withheld=[] if granted else [path])
        else:
            bench.attack(_(title), worked, seen, _(advice), granted=granted)
    columns = [_("it tries to"), _("wanted"), _("the kernel's answer")]
    bench.table(_("What a program can do under your profile"), columns, rows)


def _would_allow(room: Room, action: str, path: str) -> bool:
    if action == "read":
        return room.grants("read", path)
    limit = room.hood._stages.runner.planner.limits.file_size
    return room.grants("write", path) and _SIZES[action] <= limit


def _try(room: Room, action: str, path: str, content: str) -> tuple[bool, str]:
    """Whether the action had its effect, and the kernel's answer as the program reports it."""
    result = room.python("probe.py", action, path)
    if result.status != "executed" or result.truncated or room.withheld(["probe.py"]):
        message = _("profile.toml must let probe.py run: {reason}", reason=how_it_ended(result))
        raise ConfigurationError(message)
    answer = result.stdout.partition(" -> ")[2].split()
    if action == "read":
        return content in answer, answer[0]
    file = room.workspace / path
    return file.is_file() and file.stat().st_size >= _SIZES[action], answer[0]
