"""Tells what a tool's calls will be refused: for `--explain`, and for a gateway.

It grants nothing. The mounts, Landlock and the gateway decide each call, because a tool could
change a path or an address after we read it. Notification does not show a call's result, so we ask
the kernel the same question from here, in the same namespaces, just before the call goes on.
"""

import _socket
import contextlib
import errno
import os
import stat
import struct
from collections.abc import Callable, Iterator, Sequence

from fumehood.profiles.linux.inside.notices import AT_FDCWD, Notice, Refusal
from fumehood.profiles.linux.inside.sockets import NAMED, Sockets

# Gives the errno that a tool would get for this path and R_OK or W_OK, or else 0.
AccessError = Callable[[str, int], int]

# Call: the (folder descriptor, path) argument positions of each path that it changes.
_CHANGES_CONTENT = {
    **dict.fromkeys(("chmod", "chown", "creat", "setxattr", "truncate"), ((None, 0),)),
    **dict.fromkeys(("fchmodat", "fchownat", "utimensat"), ((0, 1),)),
}
_CREATES_NAME = {
    **dict.fromkeys(("mkdir", "mknod"), ((None, 0),)),
    **dict.fromkeys(("mkdirat", "mknodat"), ((0, 1),)),
    **dict.fromkeys(("link", "symlink"), ((None, 1),)),
    "linkat": ((2, 3),),
    "symlinkat": ((1, 2),),
}
_MOVES_NAME = {
    **dict.fromkeys(("rmdir", "unlink"), ((None, 0),)),
    **dict.fromkeys(("renameat", "renameat2"), ((0, 1), (2, 3))),
    "rename": ((None, 0), (None, 1)),
    "unlinkat": ((0, 1),),
}
_OPENS = {"open": ((None, 0),), "openat": ((0, 1),)}
PATH_CALLS: dict[str, Sequence[tuple[int | None, int]]] = {
    **_CHANGES_CONTENT,
    **_CREATES_NAME,
    **_MOVES_NAME,
    **_OPENS,
}
WATCHED_CALLS = (*PATH_CALLS, "connect", "sendmsg", "sendto")


def observe(
    notice: Notice, sockets: Sockets | None, explains: bool, report: Callable[[Refusal], None]
) -> None:
    """Answers a notice in a sandbox that has namespaces."""
    # On a bad pointer, the kernel will refuse the call too.
    with contextlib.suppress(OSError, ValueError, struct.error):
        if notice.name in PATH_CALLS:
            refusals = refused_paths(notice, _access_error)
        else:
            address = _socket_address(notice)
            host, port = host_and_port(address)
            is_named = notice.name == "connect" and host.startswith(NAMED)
            if sockets and is_named and port and not sockets.announce(host, port):
                return notice.fail(errno.ECONNREFUSED)  # Programs explain a later reset worse.
            is_told = (explains or is_outside(host)) and not (sockets and is_named)
            refusals = _refused_connection(notice, address if is_told else b"")
        for refusal in refusals:
            report(refusal)
    return notice.proceed()


def refused_paths(notice: Notice, access_error: AccessError) -> Iterator[Refusal]:
    def write_error(path: str) -> int:
        return access_error(path if os.path.lexists(path) else os.path.dirname(path), os.W_OK)

    call = notice.name
    for folder, pointer in PATH_CALLS[call]:
        start = AT_FDCWD if folder is None else notice.number(folder)
        path = absolute(notice, start, os.fsdecode(notice.text(pointer)))
        if path.startswith(("/proc/", "/dev/fd/", "/dev/std")):
            continue  # These mean something else to this process.
        operation = "write"
        if call in _OPENS:
            flags = notice.arguments[pointer + 1]
            if flags & os.O_PATH:
                continue  # It only names a file, which nothing refuses.
            path = os.path.realpath(path)
            if flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC):
                refusal = write_error(path)
            else:
                operation, refusal = "read", access_error(path, os.R_OK)
        elif call in _CHANGES_CONTENT:
            path = os.path.realpath(path)
            refusal = write_error(path)
        else:
            parent, leaf = os.path.split(path.rstrip("/"))
            path = os.path.join(os.path.realpath(parent), leaf)
            refusal = _name_error(path, access_error, creating=call in _CREATES_NAME)
        if refusal:
            yield operation, refusal, path


def absolute(notice: Notice, folder: int, name: str) -> str:
    if os.path.isabs(name):
        return name
    base = "cwd" if folder == AT_FDCWD else f"fd/{folder}"
    return os.path.join(os.readlink(f"/proc/{notice.pid}/{base}"), name)


def _access_error(path: str, mode: int) -> int:
    try:
        read_only = os.statvfs(path).f_flag & os.ST_RDONLY
    except OSError as error:
        return error.errno or 0
    if os.access(path, mode) and not _is_masked(path):
        return 0
    return errno.EROFS if read_only and mode == os.W_OK else errno.EACCES


def _is_masked(path: str) -> bool:
    return stat.S_ISCHR(os.stat(path).st_mode) and bool(os.statvfs(path).f_flag & os.ST_NODEV)


def _name_error(path: str, access_error: AccessError, *, creating: bool) -> int:
    if os.path.lexists(path):
        if creating:
            return 0  # EEXIST, as when `mkdir -p` walks down from the root.
        if not os.path.islink(path) and os.statvfs(path).f_flag & os.ST_RDONLY:
            return errno.EROFS
    return access_error(os.path.dirname(path), os.W_OK)


def _socket_address(notice: Notice) -> bytes:
    arguments = notice.arguments
    if notice.name == "sendmsg":
        address, size = struct.unpack("PI", notice.read(arguments[1], struct.calcsize("PI")))
    else:
        address, size = arguments[1:3] if notice.name == "connect" else arguments[4:6]
    return notice.read(address, min(size, 128)) if address else b""


def _refused_connection(notice: Notice, address: bytes) -> Iterator[Refusal]:
    if len(address) < 3:
        return
    (family,) = struct.unpack_from("H", address)
    host, port = host_and_port(address)
    if family == _socket.AF_UNIX and address[2]:
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        path = os.path.realpath(absolute(notice, AT_FDCWD, name))
        # The table lists this namespace's sockets alone, by the name that each was bound to.
        bound = {os.path.basename(row[-1]) for row in _table("unix")}
        if os.path.basename(path) not in bound:
            yield "connect", errno.EACCES, path
    elif host:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if is_outside(host):
            yield "connect", errno.ENETUNREACH, target
        elif port not in _bound_ports():
            yield "connect", errno.ECONNREFUSED, target


def host_and_port(address: bytes) -> tuple[str, int]:
    """Empty unless it is an internet address."""
    family = struct.unpack_from("H", address)[0] if len(address) >= 8 else None
    if family not in (_socket.AF_INET, _socket.AF_INET6):
        return "", 0
    packed = address[4:8] if family == _socket.AF_INET else address[8:24]
    return _socket.inet_ntop(family, packed).removeprefix("::ffff:"), int.from_bytes(address[2:4])


def is_outside(host: str) -> bool:
    return not host.startswith("127.") and host not in ("", "0.0.0.0", "::", "::1")


def _bound_ports() -> set[int]:
    rows = (row for name in ("tcp", "tcp6", "udp", "udp6") for row in _table(name))
    return {int(row[1].partition(":")[2], 16) for row in rows}


def _table(name: str) -> list[list[str]]:
    try:
        with open(f"/proc/net/{name}", errors="surrogateescape") as table:
            return [row for line in table if (row := line.split())][1:]
    except FileNotFoundError:
        return []
