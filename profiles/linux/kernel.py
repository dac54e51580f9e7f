"""Kernel interfaces that the standard library lacks. Runs in the sandbox, before the tool."""

import ctypes
import os

_libc = ctypes.CDLL(None, use_errno=True)

_PR_SET_DUMPABLE, _PR_CAPBSET_DROP, _PR_SET_NO_NEW_PRIVS = 4, 24, 38
_CAP_SETPCAP, _CAP_SYS_ADMIN = 8, 21
_CAPABILITY_VERSION_3 = 0x20080522
_CLONE_NEWNS = 0x20000
_MS_REMOUNT_BIND = 0x20 | 0x1000
_SECCOMP_SET_MODE_FILTER, _SECCOMP_FILTER_FLAG_NEW_LISTENER = 1, 8
_BPF_INSTRUCTION_SIZE = 8

# Landlock's numbers are the same on every architecture.
_LANDLOCK_CREATE_RULESET, _LANDLOCK_ADD_RULE, _LANDLOCK_RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_WRITE_FILE, _TRUNCATE, _RESOLVE_UNIX = 1 << 1, 1 << 14, 1 << 16
_CHANGE_FOLDER = sum(1 << bit for bit in range(4, 14))  # Remove, make and refer.
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11
# Version 1 forbids every rename between folders, which breaks ordinary tools.
LANDLOCK_USABLE_ABI = 2
_TRUNCATE_ABI, _SCOPE_ABI = 3, 6
LANDLOCK_UNIX_SOCKET_ABI = 9


class _FilterProgram(ctypes.Structure):
    _fields_ = (("length", ctypes.c_ushort), ("instructions", ctypes.c_char_p))


class _PathBeneath(ctypes.Structure):
    # The kernel packs this structure, which here only drops the padding at its end.
    _fields_ = (("allowed", ctypes.c_uint64), ("descriptor", ctypes.c_int32))


def _call(function: str, *arguments: object) -> int:
    widened = [ctypes.c_long(value) if isinstance(value, int) else value for value in arguments]
    result: int = getattr(_libc, function)(*widened)
    if result < 0:
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
    return result


def shield_self() -> None:
    """Close this process's memory and descriptors to its children, who share its user."""
    _call("prctl", _PR_SET_DUMPABLE, 0, 0, 0, 0)
    _call("prctl", _PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)


def seal_devices() -> None:
    """Remount the device nodes read-only: they stay usable, but their owner cannot chmod them.

    They are the host's own nodes, and bubblewrap cannot do this without disabling them.
    """
    _call("unshare", _CLONE_NEWNS)
    for name in ("full", "null", "random", "tty", "urandom", "zero"):
        path = f"/dev/{name}"
        kept = os.statvfs(path).f_flag & (os.ST_NOSUID | os.ST_NOEXEC)
        _call("mount", None, path.encode(), None, _MS_REMOUNT_BIND | os.ST_RDONLY | kept, None)
    for capability in (_CAP_SYS_ADMIN, _CAP_SETPCAP):
        _call("prctl", _PR_CAPBSET_DROP, capability, 0, 0, 0)


def drop_capabilities() -> None:
    _call("capset", (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION_3, 0), (ctypes.c_uint32 * 6)())


def load_filter(call_number: int, program: bytes, *, listen: bool = False) -> int:
    """Filter the calling thread's system calls. With `listen`, returns the descriptor to watch."""
    described = _FilterProgram(len(program) // _BPF_INSTRUCTION_SIZE, program)
    flags = _SECCOMP_FILTER_FLAG_NEW_LISTENER if listen else 0
    return _call("syscall", call_number, _SECCOMP_SET_MODE_FILTER, flags, ctypes.byref(described))


def landlock_abi() -> int:
    """The kernel's Landlock version, or 0 without one."""
    try:
        return _call("syscall", _LANDLOCK_CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def restrict_with_landlock(abi: int, writable: list[str], devices: list[str]) -> None:
    """Allow writes beneath these paths alone, and connections only to sockets made from here on."""
    file_rights = _WRITE_FILE | (_TRUNCATE if abi >= _TRUNCATE_ABI else 0)
    handled = file_rights | _CHANGE_FOLDER
    handled |= _RESOLVE_UNIX if abi >= LANDLOCK_UNIX_SOCKET_ABI else 0
    scoped = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if abi >= _SCOPE_ABI else 0
    attributes = (ctypes.c_uint64 * 3)(handled, 0, scoped)
    ruleset = _call("syscall", _LANDLOCK_CREATE_RULESET, attributes, ctypes.sizeof(attributes), 0)
    for path in (*writable, *devices):
        whole_folder = path in writable and os.path.isdir(path)
        descriptor = os.open(path, os.O_PATH)
        rule = _PathBeneath(file_rights | (_CHANGE_FOLDER if whole_folder else 0), descriptor)
        _call("syscall", _LANDLOCK_ADD_RULE, ruleset, _RULE_PATH_BENEATH, ctypes.byref(rule), 0)
        os.close(descriptor)
    _call("syscall", _LANDLOCK_RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)
