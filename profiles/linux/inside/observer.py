"""Sees a tool's calls through seccomp notification: for `--explain`, and for a gateway.

It grants nothing. The mounts, Landlock and the gateway decide each call, because a tool could
change a path or an address after we read it. Notification does not show a call's result, so we ask
the kernel the same question from here, in the same namespaces, just before the call goes on.
"""

import _socket
import errno
import fcntl
import os
import select
import signal
import socket
import stat
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from fumehood.profiles.linux.inside import kernel
from fumehood.profiles.linux.inside.sockets import NAMED, Sockets

if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import Setup

_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTIFICATION = struct.Struct("=QIIiIQ6Q")  # id, pid, flags, call, architecture, address, arguments
_RESPONSE = struct.Struct("=QqiI")
_AT_FDCWD = -100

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
_PATH_CALLS: dict[str, Sequence[tuple[int | None, int]]] = {
    **_CHANGES_CONTENT,
    **_CREATES_NAME,
    **_MOVES_NAME,
    **_OPENS,
}
WATCHED_CALLS = (*_PATH_CALLS, "connect", "sendmsg", "sendto")
# A `sendmsg` with this flag goes unreported, since that is how the listener reaches its reader.
UNWATCHED = socket.MSG_DONTROUTE

_Refusal = tuple[str, int, str]


def submit(setup: "Setup", handover: _socket.socket) -> None:
    """In the tool's process: report its calls from now on, to whoever holds the other end."""
    assert setup["observer"] is not None
    listener = kernel.load_filter(setup["seccomp_call"], setup["observer"][0], listen=True)
    handover.sendmsg(
        [b"."], [(socket.SOL_SOCKET, socket.SCM_RIGHTS, struct.pack("i", listener))], UNWATCHED
    )
    os.close(listener)


def start(
    setup: "Setup",
    handover: _socket.socket,
    sockets: Sockets | None,
    report: Callable[[_Refusal], None],
) -> None:
    """Runs in process 1, after the fork. That process is not observed, so it never blocks here."""
    assert setup["observer"] is not None
    names = setup["observer"][1]

    def look(pid: int, number: int, arguments: Sequence[int]) -> Iterator[_Refusal]:
        if sockets and names[number] == "connect":
            host, port = _host_and_port(_socket_address(pid, "connect", arguments))
            if host.startswith(NAMED):
                if port and not sockets.announce(host, port):
                    raise ConnectionRefusedError
                return
            if not (setup["explains"] or _is_outside(host)):
                return
        yield from _refusals(pid, names[number], arguments)

    def watch() -> None:
        for _, _, packed in handover.recvmsg(1, socket.CMSG_SPACE(4))[1]:
            (listener,) = struct.unpack("i", packed)
            _serve(listener, look, report)
            os.close(listener)

    threading.Thread(target=watch, daemon=True).start()


def _serve(
    listener: int, look: Callable[..., Iterator[_Refusal]], report: Callable[[_Refusal], None]
) -> None:
    # A signal can make the kernel's poll of the listener fail, which would read as its end.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    poller = select.poll()
    poller.register(listener, select.POLLIN)
    while poller.poll()[0][1] & select.POLLIN:  # Until no filtered process is left.
        received = bytearray(_NOTIFICATION.size)
        try:
            fcntl.ioctl(listener, _RECEIVE, received)
        except OSError:
            continue  # The caller was interrupted or killed.
        identity, pid, _, number, _, _, *arguments = _NOTIFICATION.unpack(received)
        response = _RESPONSE.pack(identity, 0, 0, _CONTINUE)
        try:
            for refusal in look(pid, number, arguments):
                report(refusal)
        except ConnectionRefusedError:  # Programs explain this better than a later reset.
            response = _RESPONSE.pack(identity, 0, -errno.ECONNREFUSED, 0)
        except (OSError, ValueError, OverflowError, struct.error):
            pass  # A bad pointer, which the kernel will refuse too.
        try:
            fcntl.ioctl(listener, _SEND, response)
        except OSError:
            continue


def _refusals(pid: int, call: str, arguments: Sequence[int]) -> Iterator[_Refusal]:
    if call not in _PATH_CALLS:
        yield from _refused_connection(pid, _socket_address(pid, call, arguments))
        return
    for folder, pointer in _PATH_CALLS[call]:
        name = os.fsdecode(_peek(pid, arguments[pointer], 4096).partition(b"\0")[0])
        path = _absolute(pid, _AT_FDCWD if folder is None else arguments[folder], name)
        if path.startswith(("/proc/", "/dev/fd/", "/dev/std")):
            continue  # These mean something else to this process.
        if call in _OPENS:
            flags = arguments[pointer + 1]
            if flags & os.O_PATH:
                continue  # It only names a file, which nothing refuses.
            writes = flags & (os.O_ACCMODE | os.O_CREAT | os.O_TRUNC)
            path = os.path.realpath(path)
            refusal = _write_error(path) if writes else _access_error(path, os.R_OK)
            operation = "write" if writes else "read"
        elif call in _CHANGES_CONTENT:
            path = os.path.realpath(path)
            operation, refusal = "write", _write_error(path)
        else:
            parent, leaf = os.path.split(path.rstrip("/"))
            path = os.path.join(os.path.realpath(parent), leaf)
            operation, refusal = "write", _name_error(path, creating=call in _CREATES_NAME)
        if refusal:
            yield operation, refusal, path


def _peek(pid: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address)
    finally:
        os.close(memory)


def _absolute(pid: int, folder: int, name: str) -> str:
    if os.path.isabs(name):
        return name
    (descriptor,) = struct.unpack("=i", struct.pack("=I", folder & 0xFFFFFFFF))
    base = "cwd" if descriptor == _AT_FDCWD else f"fd/{descriptor}"
    return os.path.join(os.readlink(f"/proc/{pid}/{base}"), name)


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


def _write_error(path: str) -> int:
    return _access_error(path if os.path.lexists(path) else os.path.dirname(path), os.W_OK)


def _name_error(path: str, *, creating: bool) -> int:
    if not os.path.lexists(path):
        return _write_error(path)
    if creating:
        return 0  # EEXIST, as when `mkdir -p` walks down from the root.
    if not os.path.islink(path) and os.statvfs(path).f_flag & os.ST_RDONLY:
        return errno.EROFS
    return _access_error(os.path.dirname(path), os.W_OK)


def _socket_address(pid: int, call: str, arguments: Sequence[int]) -> bytes:
    if call == "sendmsg":
        address, size = struct.unpack("PI", _peek(pid, arguments[1], struct.calcsize("PI")))
    else:
        address, size = arguments[1:3] if call == "connect" else arguments[4:6]
    return _peek(pid, address, min(size, 128)) if address else b""


def _refused_connection(pid: int, address: bytes) -> Iterator[_Refusal]:
    if len(address) < 3:
        return
    (family,) = struct.unpack_from("H", address)
    host, port = _host_and_port(address)
    if family == socket.AF_UNIX and address[2]:
        name = os.fsdecode(address[2:].partition(b"\0")[0])
        path = os.path.realpath(_absolute(pid, _AT_FDCWD, name))
        # The table lists this namespace's sockets alone, by the name that each was bound to.
        bound = {os.path.basename(row[-1]) for row in _table("unix")}
        if os.path.basename(path) not in bound:
            yield "connect", errno.EACCES, path
    elif host:
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if _is_outside(host):
            yield "connect", errno.ENETUNREACH, target
        elif port not in _bound_ports():
            yield "connect", errno.ECONNREFUSED, target


def _host_and_port(address: bytes) -> tuple[str, int]:
    """Empty unless it is an internet address."""
    family = struct.unpack_from("H", address)[0] if len(address) >= 8 else None
    if family not in (socket.AF_INET, socket.AF_INET6):
        return "", 0
    packed = address[4:8] if family == socket.AF_INET else address[8:24]
    return socket.inet_ntop(family, packed).removeprefix("::ffff:"), int.from_bytes(address[2:4])


def _is_outside(host: str) -> bool:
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
