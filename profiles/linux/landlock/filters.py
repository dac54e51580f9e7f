"""The seccomp filters of a sandbox that shares the host's network, processes and mounts."""

import errno
import functools
import os
import socket
from collections.abc import Iterator

from fumehood.profiles.inside.messages import Notifier
from fumehood.profiles.linux import seccomp
from fumehood.profiles.linux.inside import kernel, observer, rulesets
from fumehood.profiles.linux.inside.landlock import devices, listeners, loopback, metadata, targets
from fumehood.profiles.linux.seccomp import LOW_HALF, Rule

# A file system's own requests change files through a descriptor that is only open for reading.
# So only these groups are allowed: those of terminals, of sockets and of seccomp's listener.
_IOCTL_GROUPS = (0x5400, 0x8900, 0x2100)
# FS_IOC_GETFLAGS, FS_IOC_FIEMAP, FICLONE and FICLONERANGE. The last two need a writable file.
_FILE_IOCTLS = (0x80086601, 0xC020660B, 0x40049409, 0x4020940D)
_FIOSETOWN, _SIOCSPGRP, _F_SETOWN, _F_SETOWN_EX = 0x8901, 0x8902, 8, 15
_PR_SET_DUMPABLE, _TCP_MD5SIG, _MSG_FASTOPEN = 4, 14, 0x20000000
# IP_OPTIONS, IPV6_2292PKTOPTIONS and IPV6_RTHDR.
_SOURCE_ROUTES = ((socket.IPPROTO_IP, 4), (socket.IPPROTO_IPV6, 6), (socket.IPPROTO_IPV6, 57))
_SOCK_DIAG: Rule = ("socket", (0, LOW_HALF, socket.AF_NETLINK), (2, LOW_HALF, listeners.SOCK_DIAG))


@functools.cache
def allowlist() -> bytes:
    """For the first process and its tools. `_refused` takes from tools what only it needs."""
    rules = [*seccomp.allowed_everywhere(), ("openat2",), _SOCK_DIAG]
    rules += [("ioctl", (1, 0xFF00, group)) for group in _IOCTL_GROUPS]
    rules += [("ioctl", (1, LOW_HALF, request)) for request in _FILE_IOCTLS]
    # One of a pair of datagram sockets could send to any socket of the host's.
    for kind in (socket.SOCK_STREAM, socket.SOCK_SEQPACKET):
        rules.append(("socketpair", (0, LOW_HALF, socket.AF_UNIX), (1, 0xF, kind)))
    return seccomp.compiled(errno.ENOSYS, {0: rules})


@functools.cache
def notifier(abi: int, explains: bool) -> Notifier:
    """The filter that each tool adds."""
    held = [*_held(abi)]
    if explains:
        held = [rule for rule in held if rule[0] not in observer.PATH_CALLS]
        held += [(name,) for name in observer.PATH_CALLS]
    # openat2 hides its flags from the filters.
    absent: list[Rule] = [("openat2",)]
    answers = {errno.ENOSYS: absent, errno.EPERM: [*_refused()], seccomp.NOTIFY: held}
    return Notifier(
        program=seccomp.compiled(0, answers),
        flags=kernel.WAIT_KILLABLE,
        names={seccomp.call_number(rule[0]): rule[0] for rule in held},
        is_required=True,
    )


def _held(abi: int) -> Iterator[Rule]:
    names = [*metadata.CALLS, *targets.BY_KIND, *targets.REGROUPING, "bind", "listen", "connect"]
    yield from ((name,) for name in names if name != "truncate" or abi < rulesets.TRUNCATE_ABI)
    yield from ((name, (0, None, 0)) for name in targets.BY_NUMBER)
    yield "fcntl", (1, LOW_HALF, _F_SETOWN)
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
        yield "socket", (0, LOW_HALF, family)
    # The C library opens terminals and shared memory for both reading and writing.
    for name, flags in seccomp.OPEN_FLAGS_ARGUMENT.items():
        yield name, (flags, os.O_ACCMODE, os.O_RDWR)
    yield "ioctl", (1, LOW_HALF, devices.TIOCGPTPEER)
    for name in ("link", "unlink"):  # It uses the shorter call where the processor has one.
        yield (name if seccomp.call_number(name) >= 0 else f"{name}at",)


def _refused() -> Iterator[Rule]:
    yield _SOCK_DIAG
    # If the first process were killed, a tool could otherwise answer its own calls.
    yield "seccomp", (1, kernel.NEW_LISTENER, kernel.NEW_LISTENER)
    # ssh-agent would close its memory to the first process, which could then answer no call.
    yield "prctl", (0, LOW_HALF, _PR_SET_DUMPABLE), (1, LOW_HALF, 0)
    # These name a process to signal, in memory where another thread could change it.
    yield "fcntl", (1, LOW_HALF, _F_SETOWN_EX)
    yield from (("ioctl", (1, LOW_HALF, request)) for request in (_FIOSETOWN, _SIOCSPGRP))
    # With this flag, sending connects.
    for name, flags in {"sendto": 3, "sendmsg": 2, "sendmmsg": 3}.items():
        yield name, (flags, _MSG_FASTOPEN, _MSG_FASTOPEN)
    for option in (_TCP_MD5SIG, loopback.TCP_MD5SIG_EXT):
        yield "setsockopt", (1, LOW_HALF, socket.IPPROTO_TCP), (2, LOW_HALF, option)
    # A source route would send a packet to another address than the one that we checked.
    for level, option in _SOURCE_ROUTES:
        yield "setsockopt", (1, LOW_HALF, level), (2, LOW_HALF, option)
    # Before ABI 3, Landlock lets a call that does not open for writing empty the file.
    for name, flags in seccomp.OPEN_FLAGS_ARGUMENT.items():
        for mode in (os.O_RDONLY, os.O_ACCMODE):
            yield name, (flags, os.O_ACCMODE | os.O_TRUNC, mode | os.O_TRUNC)
