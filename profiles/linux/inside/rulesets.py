"""The kernel's Landlock interface. Its numbers are the same on every architecture."""

import ctypes
import os
import stat

from fumehood.profiles.linux.inside import kernel

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_RULE_PATH_BENEATH = 1
_EXECUTE, _WRITE_FILE, _READ_FILE, _TRUNCATE = 1, 1 << 1, 1 << 2, 1 << 14
LIST, REFER, RESOLVE_UNIX = 1 << 3, 1 << 13, 1 << 16
READ = _EXECUTE | _READ_FILE | LIST
REWRITE = _WRITE_FILE | _TRUNCATE
WRITE = REWRITE | sum(1 << bit for bit in range(4, 14))  # With remove, make and refer.
_FOR_FILES = _EXECUTE | _READ_FILE | REWRITE | RESOLVE_UNIX
_CONNECT_TCP = 1 << 1
_SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS = 0b11

# Version 1 forbids every rename between folders, which breaks ordinary tools.
USABLE_ABI, TRUNCATE_ABI, TCP_ABI, SCOPE_ABI, UNIX_SOCKET_ABI = 2, 3, 4, 6, 9


class _PathBeneath(ctypes.Structure):
    """The kernel's `landlock_path_beneath_attr`."""

    # The kernel packs this structure, which here only drops the padding at its end.
    _fields_ = (("allowed", ctypes.c_uint64), ("descriptor", ctypes.c_int32))


def kernel_abi() -> int:
    """The kernel's Landlock version, or 0 without one."""
    try:
        return kernel.call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


class Ruleset:
    """Refuses the `handled` rights wherever no rule allows them. What the ABI lacks is left out.

    `scoped` keeps signals and abstract sockets inside the domain. `no_tcp` refuses connecting.
    """

    def __init__(self, abi: int, handled: int, *, scoped: bool, no_tcp: bool = False) -> None:
        handled &= ~(0 if abi >= TRUNCATE_ABI else _TRUNCATE)
        handled &= ~(0 if abi >= UNIX_SOCKET_ABI else RESOLVE_UNIX)
        network = _CONNECT_TCP if no_tcp and abi >= TCP_ABI else 0
        scopes = _SCOPE_ABSTRACT_SOCKETS_AND_SIGNALS if scoped and abi >= SCOPE_ABI else 0
        attributes = (ctypes.c_uint64 * 3)(handled, network, scopes)
        self._handled = handled
        self._descriptor = kernel.call(
            "syscall", _CREATE_RULESET, attributes, ctypes.sizeof(attributes), 0
        )

    def allow(self, path: str, rights: int) -> None:
        """On a file, or on all beneath a folder. A link in the last place is not followed."""
        descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        try:
            self.allow_open(descriptor, rights)
        finally:
            os.close(descriptor)

    def allow_open(self, descriptor: int, rights: int) -> None:
        is_folder = stat.S_ISDIR(os.fstat(descriptor).st_mode)
        rights &= self._handled if is_folder else self._handled & _FOR_FILES
        if rights:
            rule = ctypes.byref(_PathBeneath(rights, descriptor))
            kernel.call("syscall", _ADD_RULE, self._descriptor, _RULE_PATH_BENEATH, rule, 0)

    def enter(self) -> None:
        """Confines this thread, and all that it starts, for good."""
        kernel.call("syscall", _RESTRICT_SELF, self._descriptor, 0)
        os.close(self._descriptor)
