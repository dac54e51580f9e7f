"""Kernel interfaces that the standard library lacks. Runs in the sandbox, before the tool."""

import _socket
import ctypes
import errno
import fcntl
import os
import sys

# A PyDLL keeps the interpreter's lock, which a forked copy must wake up holding.
_libc = ctypes.PyDLL(None, use_errno=True)

_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 4, 24, 36, 38
_CAP_SETFCAP = 31
_MAX_CAPABILITIES = 64
_CAPABILITY_VERSION_3 = 0x20080522
_CLONE_NEWNS = 0x20000
_CLONE_NEWIPC_USER_PID_NET = 0x78000000
_SIGCHLD = 17
_MFD_CLOEXEC = 1
_SHM_INFO = 14
_PAGE_SIZE = os.sysconf("SC_PAGE_SIZE")
_MS_RDONLY, _MS_NOSUID, _MS_NODEV, _MS_NOEXEC = 1, 2, 4, 8
_MS_REMOUNT, _MS_BIND, _MS_REC = 0x20, 0x1000, 0x4000
# The calls that Linux 5 added have the same numbers on every architecture.
_CLOSE_RANGE, _OPENAT2 = 436, 437
_RESOLVE_NO_MAGICLINKS, _RESOLVE_NO_SYMLINKS = 2, 4
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1
_SECCOMP_SET_MODE_FILTER = 1
# Flags of a seccomp filter. With the second, only a fatal signal ends a call that we have read.
NEW_LISTENER, WAIT_KILLABLE = 8, 32
_BPF_INSTRUCTION_SIZE = 8


class _FilterProgram(ctypes.Structure):
    """The kernel's `sock_fprog`."""

    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


def call(function: str, *arguments: object) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def memory_file(name: str) -> int:
    """A Python built for an old C library, as conda's is, has no `os.memfd_create`."""
    return call("memfd_create", name.encode(), _MFD_CLOEXEC)


def close_from(first: int) -> None:
    """In a Python built for an old C library, `os.closerange` makes a call for every number."""
    try:
        call("syscall", _CLOSE_RANGE, first, 0xFFFFFFFF, 0)
    except OSError:  # Before Linux 5.9.
        os.closerange(first, max(map(int, os.listdir("/proc/self/fd"))) + 1)


def system_v_memory() -> int:
    """The bytes in this IPC namespace's segments, resident or swapped."""
    info = (ctypes.c_ulong * 6)()  # A `shm_info`, which a kernel without System V leaves empty.
    _libc.shmctl(0, _SHM_INFO, info)
    return int(info[2] + info[3]) * _PAGE_SIZE


def set_dumpable(dumpable: bool) -> None:
    call("prctl", _PR_SET_DUMPABLE, int(dumpable), 0, 0, 0)


def forbid_new_privileges() -> None:
    call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def adopt_orphans() -> None:
    """A descendant whose parent ends becomes our child, as it would for process 1."""
    call("prctl", _PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def pin(folder: int, name: bytes, *, follow: bool, any_links: bool = True) -> int:
    """An O_PATH descriptor. It follows none of the links in /proc that lead to open files."""
    flags = os.O_PATH | os.O_CLOEXEC | (0 if follow else os.O_NOFOLLOW)
    refused = _RESOLVE_NO_MAGICLINKS if any_links else _RESOLVE_NO_SYMLINKS
    how = (ctypes.c_uint64 * 3)(flags, 0, refused)
    return call("syscall", _OPENAT2, folder, name, how, ctypes.sizeof(how))


def drop_capabilities(for_programs: int = 0, kept: int = 0) -> None:
    """Keeps the `kept` mask. No program that is executed later gets more than `for_programs`."""
    for capability in range(_MAX_CAPABILITIES):
        if for_programs >> capability & 1:
            continue
        # The call fails past the last capability, and where there is none to drop.
        if _libc.prctl(_PR_CAPBSET_DROP, ctypes.c_long(capability), None, None, None):
            break
    set_capabilities(kept)


def keep_only_the_right_to_map_root() -> None:
    """Root needs CAP_SETFCAP to be root in a new user namespace too."""
    set_capabilities(1 << _CAP_SETFCAP)


def set_capabilities(mask: int) -> None:
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0)
    call("capset", header, (ctypes.c_uint32 * 6)(mask, mask))  # Effective and permitted.


def _mount(
    source: str | None, target: str, kind: str | None, flags: int, options: str = ""
) -> None:
    names = (name and os.fsencode(name) for name in (source, target, kind))
    call("mount", *names, flags, options.encode() or None)


def own_mounts() -> None:
    """bubblewrap's mounts may belong to an outer user namespace, where we can add none."""
    call("unshare", _CLONE_NEWNS)


def seal_devices() -> bool:
    """Remount the device nodes read-only: they stay usable, but their owner cannot chmod them.

    They are the host's own nodes, and bubblewrap cannot do this without disabling them.
    """
    try:
        own_mounts()
        for name in ("full", "null", "random", "tty", "urandom", "zero"):
            kept = os.statvfs(f"/dev/{name}").f_flag & (_MS_NOSUID | _MS_NOEXEC)
            _mount(None, f"/dev/{name}", None, _MS_REMOUNT | _MS_BIND | _MS_RDONLY | kept)
    except PermissionError:
        return False
    return True


def mount_links(links: list[tuple[str, str, int | None]], *, owns_mounts: bool) -> bool:
    """Mount each (link, on this path, which has this inode). bubblewrap would follow the link."""
    try:
        if not owns_mounts:
            own_mounts()
        for link, path, inode in links:
            source, target = (os.open(each, os.O_PATH | os.O_NOFOLLOW) for each in (link, path))
            if inode not in (None, os.fstat(target).st_ino):
                raise RuntimeError(f"{path} changed while the sandbox was starting")
            bind(f"/proc/self/fd/{source}", f"/proc/self/fd/{target}")
            os.close(source)
            os.close(target)
    except OSError:
        return False
    return True


def fork_into_namespaces(call_number: int) -> int:
    """`fork`, for a process with one thread, whose child is process 1 of new namespaces."""
    flags = _CLONE_NEWNS | _CLONE_NEWIPC_USER_PID_NET | _SIGCHLD
    return call("syscall", call_number, flags, None, None, None, None)


def unmount_if_mounted(path: str) -> None:
    try:
        call("umount2", path.encode(), 0)
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.ENOENT):
            raise


def bind(source: str, target: str) -> None:
    """The copy keeps each mount's flags, read-only among them."""
    _mount(source, target, None, _MS_BIND | _MS_REC)


def mount_tmpfs(path: str, size: int) -> None:
    _mount("tmpfs", path, "tmpfs", _MS_NOSUID | _MS_NODEV, f"mode=0700,size={size}")


def mount_private_ptys() -> None:
    options = "newinstance,ptmxmode=0666,mode=620"
    _mount("devpts", "/dev/pts", "devpts", _MS_NOSUID | _MS_NOEXEC, options)


def mount_proc(masked: list[str]) -> None:
    locked_down = _MS_RDONLY | _MS_NOSUID | _MS_NODEV | _MS_NOEXEC
    _mount("proc", "/proc", "proc", locked_down)
    for path in masked[:1]:
        bind(os.devnull, path)
        _mount(None, path, None, _MS_REMOUNT | _MS_BIND | locked_down)
    for path in masked[1:]:  # These get the first one's flags.
        bind(masked[0], path)


def raise_loopback() -> None:
    any_socket = _socket.socket(_socket.AF_INET, _socket.SOCK_DGRAM)
    request = b"lo".ljust(16, b"\0") + _IFF_UP.to_bytes(2, sys.byteorder)
    fcntl.ioctl(any_socket.fileno(), _SIOCSIFFLAGS, request.ljust(40, b"\0"))
    any_socket.close()


def load_filter(call_number: int, program: bytes, flags: int = 0) -> int:
    """Filter the calling thread's system calls. With NEW_LISTENER, returns the listener."""
    described = _FilterProgram(len(program) // _BPF_INSTRUCTION_SIZE, program)
    return call("syscall", call_number, _SECCOMP_SET_MODE_FILTER, flags, ctypes.byref(described))
