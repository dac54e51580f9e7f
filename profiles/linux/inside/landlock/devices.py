"""Gives a tool its own pseudo-terminals, and a private /dev/shm.

The C library finds both by fixed names, in folders where the host's programs have theirs. Landlock
refuses those folders. So a call that means anything else can safely go on.
"""

import errno
import os
import re
from collections.abc import Callable

from fumehood.profiles.linux.inside import processes
from fumehood.profiles.linux.inside.notices import Notice, failure

# The request with which `openpty` opens the other end of a terminal.
TIOCGPTPEER = 0x5441
_TERMINAL = re.compile(rb"/dev/pts/(\d{1,9})")
_SHARED = re.compile(rb"/dev/shm/([^/]+)")
# Call: the positions of its paths.
_PATHS = {
    **dict.fromkeys(("open", "unlink"), (0,)),
    **dict.fromkeys(("openat", "unlinkat"), (1,)),
    "link": (0, 1),
    "linkat": (1, 3),
}
_OPEN_FLAGS = os.O_ACCMODE | os.O_CREAT | os.O_EXCL | os.O_TRUNC | os.O_NONBLOCK


def answer(notice: Notice, shared_memory: str) -> None:
    if notice.name == "ioctl":
        index = _terminal_behind(notice.pid, str(notice.number(0)))
        if index is None:
            raise failure(errno.ENOTTY)
        return _open_terminal(notice, index, notice.number(2))
    positions = _PATHS.get(notice.name, ())
    try:
        paths = [notice.text(position) for position in positions]
    except OSError:  # Its memory is closed to us, as after it has executed an unreadable file.
        paths = []
    if not paths:
        return notice.proceed()
    after = positions[0] + 1
    if notice.name.startswith("open") and (terminal := _TERMINAL.fullmatch(paths[0])):
        return _open_terminal(notice, int(terminal[1]), notice.number(after))
    names = [found[1] for found in map(_SHARED.fullmatch, paths) if found]
    if len(names) < len(paths):
        return notice.proceed()
    files = [os.path.join(os.fsencode(shared_memory), name) for name in names]
    if notice.name.startswith("open"):
        flags, mode = notice.number(after), notice.number(after + 1) & 0o600
        # A tool can write that folder too, so it may hold a link, or a FIFO that would block us.
        safe = flags & _OPEN_FLAGS | os.O_NOFOLLOW | os.O_NONBLOCK
        return _give(notice, os.open(files[0], safe, mode), flags, lambda: True)
    if notice.name.startswith("link"):
        os.link(files[0], files[1], follow_symlinks=False)
    else:
        os.unlink(files[0])
    return notice.succeed()


def _open_terminal(notice: Notice, index: int, flags: int) -> None:
    def is_ours() -> bool:
        """Whether the caller holds its other end."""
        held = os.listdir(f"/proc/{notice.pid}/fdinfo")
        return any(_terminal_behind(notice.pid, each) == index for each in held)

    if not is_ours():
        return notice.proceed()  # Landlock allows only the call's own terminal.
    opened = os.open(f"/dev/pts/{index}", flags & (os.O_ACCMODE | os.O_NONBLOCK) | os.O_NOCTTY)
    # Asked again, since only now that we hold the terminal can its number not pass to the host.
    return _give(notice, opened, flags, is_ours)


def _terminal_behind(pid: int, descriptor: str) -> int | None:
    found = re.search(rb"(?m)^tty-index:\t(\d+)$", processes.read(pid, f"fdinfo/{descriptor}"))
    return int(found[1]) if found else None


def _give(notice: Notice, opened: int, flags: int, may_have: Callable[[], bool]) -> None:
    try:
        if not may_have():
            raise failure(errno.EACCES)
        notice.give(opened, flags)
    finally:
        os.close(opened)
