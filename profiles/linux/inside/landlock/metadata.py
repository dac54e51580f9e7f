"""Changes a file's mode, owner, times, attributes or length for a tool, where it may write.

Landlock would let a tool do this to any file of the user's, even through a descriptor that is only
open for reading. We open the file once, check where it lies, and change that same file.
"""

import errno
import os
import re
import resource
import stat
import struct
from collections.abc import Callable

from fumehood.profiles.linux.inside import kernel
from fumehood.profiles.linux.inside.notices import AT_FDCWD, Notice, failure

_NO_FOLLOW, _EMPTY_PATH = 0x100, 0x1000
_LARGEST_ATTRIBUTE = 1 << 16
# The C library changes a link's mode through such a name, and so do scripts.
_OWN_DESCRIPTOR = re.compile(rb"/(?:proc/self|proc/thread-self|dev)/fd/(\d{1,9})(?:/+(.*))?", re.S)


def _chmod(file: str, notice: Notice, first: int) -> None:
    os.chmod(file, notice.number(first) & 0o7777)


def _chown(file: str, notice: Notice, first: int) -> None:
    os.chown(file, notice.number(first), notice.number(first + 1))


def _set_times(file: str, notice: Notice, first: int) -> None:
    address, times = notice.arguments[first], None
    if address and notice.name == "utime":
        accessed, modified = struct.unpack("2l", notice.read(address, struct.calcsize("2l")))
        times = struct.pack("4l", accessed, 0, modified, 0)
    elif address:
        a, a_part, b, b_part = struct.unpack("4l", notice.read(address, struct.calcsize("4l")))
        scale = 1 if notice.name == "utimensat" else 1000  # The others count microseconds.
        times = struct.pack("4l", a, a_part * scale, b, b_part * scale)
    kernel.call("utimensat", AT_FDCWD, file.encode(), times, 0)


def _set_attribute(file: str, notice: Notice, first: int) -> None:
    address, size = notice.arguments[first + 1 : first + 3]
    if size > _LARGEST_ATTRIBUTE:
        raise failure(errno.E2BIG)
    os.setxattr(file, notice.text(first), notice.read(address, size), notice.number(first + 3))


def _remove_attribute(file: str, notice: Notice, first: int) -> None:
    os.removexattr(file, notice.text(first))


def _truncate(file: str, notice: Notice, first: int) -> None:
    length, largest = (
        notice.arguments[first],
        resource.prlimit(notice.pid, resource.RLIMIT_FSIZE)[0],
    )
    if 0 <= largest < length:
        raise failure(errno.EFBIG)
    opened = os.open(file, os.O_WRONLY | os.O_NONBLOCK)  # Otherwise a lease could make us wait.
    try:
        os.ftruncate(opened, length)
    finally:
        os.close(opened)


# Call: how its first arguments name the file, the change, and the position of its flags.
CALLS: dict[str, tuple[str, Callable[[str, Notice, int], None], int | None]] = {
    "chmod": ("path", _chmod, None),
    "fchmod": ("descriptor", _chmod, None),
    "fchmodat": ("at", _chmod, None),
    "chown": ("path", _chown, None),
    "lchown": ("link", _chown, None),
    "fchown": ("descriptor", _chown, None),
    "fchownat": ("at", _chown, 4),
    "utime": ("path", _set_times, None),
    "utimes": ("path", _set_times, None),
    "futimesat": ("at", _set_times, None),
    "utimensat": ("at", _set_times, 3),
    "setxattr": ("path", _set_attribute, None),
    "lsetxattr": ("link", _set_attribute, None),
    "fsetxattr": ("descriptor", _set_attribute, None),
    "removexattr": ("path", _remove_attribute, None),
    "lremovexattr": ("link", _remove_attribute, None),
    "fremovexattr": ("descriptor", _remove_attribute, None),
    "truncate": ("path", _truncate, None),  # Only before ABI 3.
}


def answer(notice: Notice, is_writable: Callable[[str], bool]) -> None:
    naming, change, flags_at = CALLS[notice.name]
    flags = 0 if flags_at is None else notice.number(flags_at)
    if flags & ~(_NO_FOLLOW | _EMPTY_PATH):
        raise failure(errno.EINVAL)
    if naming == "descriptor" or (
        change is _set_times and naming == "at" and not notice.arguments[1]
    ):
        if notice.number(0) < 0:
            raise failure(errno.EBADF)
        pinned = notice.pin(notice.number(0))
    elif naming == "at":
        pinned = pin(notice, notice.number(0), notice.text(1), flags)
    else:
        pinned = pin(notice, AT_FDCWD, notice.text(0), _NO_FOLLOW if naming == "link" else 0)
    try:
        file, status = f"/proc/self/fd/{pinned}", os.fstat(pinned)
        path = os.readlink(file)
        # A pipe, a socket and a file in memory have no name by which anyone else could use them.
        is_nameless = not path.startswith("/") or (
            path.startswith("/memfd:") and not status.st_nlink
        )
        if not (is_writable(path) or is_nameless):
            raise failure(errno.EACCES)
        if change is _chmod and stat.S_ISLNK(status.st_mode):
            raise failure(errno.EOPNOTSUPP)
        change(file, notice, 2 if naming == "at" else 1)
    except struct.error:
        raise failure(errno.EINVAL) from None
    finally:
        os.close(pinned)
    notice.succeed()


def pin(notice: Notice, folder: int, name: bytes, flags: int) -> int:
    """An O_PATH descriptor for the file that the caller means by this name."""
    if own := _OWN_DESCRIPTOR.fullmatch(name):
        folder, name, flags = int(own[1]), own[2] or b"", flags | _EMPTY_PATH
    if name.startswith(b"/"):
        return kernel.pin(AT_FDCWD, name, follow=not flags & _NO_FOLLOW)
    start = notice.pin(folder)
    if not name and flags & _EMPTY_PATH:
        return start
    try:
        return kernel.pin(start, name, follow=not flags & _NO_FOLLOW)
    finally:
        os.close(start)
