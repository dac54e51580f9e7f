"""The host's ids that stand for the users of an image.

User 0 is always the host's own user. Users 1 to 65535 are subordinate ids, where the machine has
them. Whoever unpacks an image and whoever runs in it must use this one map.
"""

import contextlib
import functools
import os
import pwd
import subprocess
from pathlib import Path

from fumehood.profiles import forks
from fumehood.profiles.job import SandboxError
from fumehood.profiles.programs import system_program

OTHER_USERS = 65535
# Root needs no entry in /etc/subuid. systemd keeps this range free for the files of images.
_RANGE_FOR_ROOT = 0x7FFE0001


@functools.cache
def subordinate_ids() -> tuple[int, int] | None:
    """The host's uid and gid for user 1. None if an image can have user 0 alone."""
    if os.getuid() == 0:
        is_mapped = all(_has_range_for_root(kind) for kind in ("uid", "gid"))
        return (_RANGE_FOR_ROOT, _RANGE_FOR_ROOT) if is_mapped else None
    has_helpers = all(os.path.exists(system_program(f"new{kind}map")) for kind in ("uid", "gid"))
    # The helpers are set-user-ID programs, which this flag disables.
    if not has_helpers or "NoNewPrivs:\t1" in _text("/proc/self/status"):
        return None
    names = {str(os.getuid())}
    with contextlib.suppress(KeyError):
        names.add(pwd.getpwuid(os.getuid()).pw_name)
    uid, gid = (first_id(_text(f"/etc/sub{kind}"), names) for kind in ("uid", "gid"))
    return (uid, gid) if uid and gid else None


def first_id(table: str, names: set[str]) -> int | None:
    """The start of the first range in /etc/subuid or /etc/subgid that is large enough."""
    for line in table.splitlines():
        match line.strip().split(":"):
            case [name, first, count] if name in names and first.isdecimal() and count.isdecimal():
                if int(count) >= OTHER_USERS:
                    return int(first)
    return None


def map_ids(pid: int) -> None:
    """Gives the map to a process that waits in a new user namespace. Raises SandboxError."""
    firsts = subordinate_ids()
    try:
        if firsts is None:
            Path(f"/proc/{pid}/setgroups").write_text("deny")
        for index, (kind, own) in enumerate((("uid", os.getuid()), ("gid", os.getgid()))):
            lines = [f"0 {own} 1", *([f"1 {firsts[index]} {OTHER_USERS}"] if firsts else [])]
            if firsts is None or os.getuid() == 0:
                Path(f"/proc/{pid}/{kind}_map").write_text("\n".join(lines))
                continue
            command = [system_program(f"new{kind}map"), str(pid), *" ".join(lines).split()]
            with forks.no_fork:
                ran = subprocess.run(command, env={}, capture_output=True, text=True, check=False)
            if ran.returncode:
                raise OSError(f"{ran.stderr.strip()}; check your line in /etc/sub{kind}")
    except OSError as error:
        raise SandboxError(f"the image's users could not be given ids: {error}") from None


def _has_range_for_root(kind: str) -> bool:
    """Root in a container may have only the container's own ids."""
    rows = ([*map(int, line.split())] for line in _text(f"/proc/self/{kind}_map").splitlines())
    return any(first <= _RANGE_FOR_ROOT <= first + count - OTHER_USERS for first, _, count in rows)


def _text(path: str) -> str:
    try:
        return Path(path).read_text(errors="replace")
    except OSError:
        return ""
