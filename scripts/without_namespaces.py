"""Runs a command with the system calls refused that a default Docker container refuses.

    python scripts/without_namespaces.py COMMAND...

These are the refusals that matter to a sandbox. Docker's own profile has more.
"""

import errno
import os
import sys

import pyseccomp

_REFUSED = """
    add_key bpf io_uring_enter io_uring_register io_uring_setup kcmp keyctl mount open_by_handle_at
    perf_event_open pidfd_getfd pivot_root process_madvise request_key setns umount2 unshare
    userfaultfd
"""
_NAMESPACE_FLAGS = (0x20000, *(1 << bit for bit in range(25, 31)))


def main() -> None:
    program = pyseccomp.SyscallFilter(pyseccomp.ALLOW)
    refuse = pyseccomp.ERRNO(errno.EPERM)
    for name in _REFUSED.split():
        program.add_rule(refuse, name)
    for flag in _NAMESPACE_FLAGS:
        program.add_rule(refuse, "clone", pyseccomp.Arg(0, pyseccomp.MASKED_EQ, flag, flag))
    program.add_rule(pyseccomp.ERRNO(errno.ENOSYS), "clone3")
    program.load()
    os.execvp(sys.argv[1], sys.argv[1:])


if __name__ == "__main__":
    main()
