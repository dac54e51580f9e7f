"""The system calls that a child may make, compiled to BPF for the sandbox to load.

Up to three filters stack, and the kernel takes the strictest answer. A call that no list names gets
ENOSYS, as on an older kernel, so libraries fall back and new kernel surface stays closed.
"""

import errno
import functools
import os
import re
import socket
import stat
import termios
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from fumehood.profiles.inside.messages import Notifier
from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux.inside import kernel

_FILES = """
    access chdir chmod chown close close_range copy_file_range creat dup dup2 dup3 faccessat
    faccessat2 fadvise64 fchdir fchmod fchmodat fchown fchownat fcntl fdatasync fgetxattr
    flistxattr flock fremovexattr fsetxattr fstat fstatfs fsync ftruncate futimesat getcwd getdents
    getdents64 getxattr inotify_add_watch inotify_init inotify_init1 inotify_rm_watch lchown
    lgetxattr link linkat listxattr llistxattr lremovexattr lseek lsetxattr lstat mkdir mkdirat
    mknod mknodat newfstatat open openat pipe pipe2 pread64 preadv preadv2 pwrite64 pwritev pwritev2
    read readahead readlink readlinkat readv removexattr rename renameat renameat2 rmdir sendfile
    setxattr splice stat statfs statx symlink symlinkat sync sync_file_range syncfs tee truncate
    umask unlink unlinkat utime utimensat utimes write writev
"""
_MEMORY = """
    brk get_mempolicy madvise map_shadow_stack mbind membarrier memfd_create mincore mlock mlock2
    mlockall mmap mprotect mremap mseal msync munlock munlockall munmap pkey_alloc pkey_free
    pkey_mprotect set_mempolicy
"""
_PROCESSES = """
    arch_prctl capget capset clone execve execveat exit exit_group fork get_robust_list getcpu
    getegid geteuid getgid getgroups getpgid getpgrp getpid getppid getpriority getrandom getresgid
    getresuid getrlimit getrusage getsid gettid getuid ioprio_get ioprio_set landlock_add_rule
    landlock_create_ruleset landlock_restrict_self pidfd_open prctl prlimit64 riscv_flush_icache
    riscv_hwprobe rseq sched_get_priority_max sched_get_priority_min sched_getaffinity sched_getattr
    sched_getparam sched_getscheduler sched_rr_get_interval sched_setaffinity sched_setattr
    sched_setparam sched_setscheduler sched_yield seccomp set_robust_list set_tid_address setfsgid
    setfsuid setgid setgroups setpgid setpriority setregid setresgid setresuid setreuid setrlimit
    setsid setuid sysinfo times uname vfork wait4 waitid
"""
_SIGNALS_AND_WAITING = """
    alarm clock_getres clock_gettime clock_nanosleep epoll_create epoll_create1 epoll_ctl
    epoll_pwait epoll_pwait2 epoll_wait eventfd eventfd2 futex futex_waitv getitimer gettimeofday
    kill nanosleep pause poll ppoll pselect6 restart_syscall rt_sigaction
    rt_sigpending rt_sigprocmask rt_sigqueueinfo rt_sigreturn rt_sigsuspend rt_sigtimedwait
    rt_tgsigqueueinfo select setitimer sigaltstack signalfd signalfd4 tgkill time timer_create
    timer_delete timer_getoverrun timer_gettime timer_settime timerfd_create timerfd_gettime
    timerfd_settime tkill
"""
_SOCKETS = """
    accept accept4 bind connect getpeername getsockname getsockopt listen recvfrom recvmmsg recvmsg
    sendmmsg sendmsg sendto setsockopt shutdown
"""
_ALLOWED = (_FILES + _MEMORY + _PROCESSES + _SIGNALS_AND_WAITING + _SOCKETS).split()
# Only namespaces and read-only mounts keep these from reaching the host.
_ONLY_IN_NAMESPACES = """
    ioctl mq_getsetattr mq_notify mq_open mq_timedreceive mq_timedsend mq_unlink msgctl msgget
    msgrcv msgsnd pidfd_send_signal semctl semget semop semtimedop shmat shmctl shmdt shmget
"""
# Unlisted, these would be refused anyway. EPERM tells the user that it is deliberate.
_FORBIDDEN_NAMES = """
    add_key bpf chroot io_uring_enter io_uring_register io_uring_setup keyctl mount perf_event_open
    pivot_root request_key setns umount2 unshare userfaultfd
"""
# With these, an image's sandbox builds its root. The denylist then takes them away.
_MOUNTING = (
    *("fsconfig", "fsmount", "fsopen", "mount_setattr", "move_mount", "open_tree"),
    *("openat2", "pivot_root", "umount2"),
)
# These reach only the sandbox's own tools. Process 1 is not dumpable, and nor is a fork of it
# before it executes, so the kernel refuses them to a tracer that has no capabilities.
_TRACING = ("ptrace", "process_vm_readv", "process_vm_writev")
# The default, ADDR_NO_RANDOMIZE, which debuggers set, and the value that only asks.
_PERSONALITIES = (0, 0x40000, 0xFFFFFFFF)
# CLONE_NEWNS, then CLONE_NEWCGROUP to CLONE_NEWNET. clone3 hides its flags, so it is not allowed.
_NAMESPACE_FLAGS = (0x20000, *(1 << bit for bit in range(25, 31)))
# The kernel reads 32 bits of these arguments, so a rule on all 64 could be dodged.
LOW_HALF = 0xFFFFFFFF
_PUNCH_HOLE, _COLLAPSE_RANGE, _ZERO_RANGE = 0x3, 0x8, 0x10
# FS_IOC_RESVSP, FS_IOC_RESVSP64 and FS_IOC_ZERO_RANGE reserve space, as fallocate does.
_RESERVING_IOCTLS = (0x40305828, 0x4030582A, 0x40305839)
_MODE_ARGUMENT = {"chmod": 1, "fchmod": 1, "fchmodat": 2, "creat": 1, "mknod": 1, "mknodat": 2}
_CHANGING_OWNER = ("chown", "fchown", "fchownat", "lchown")
_NETLINK_AUDIT = 9
OPEN_FLAGS_ARGUMENT = {"open": 1, "openat": 2}

# A system call and its conditions, each (argument, mask, value). Without a mask, the argument must
# differ from the value.
Rule = tuple[str, *tuple[tuple[int, int | None, int], ...]]
NOTIFY, _SKIP = -1, -2


@functools.cache
def allowlist(*, for_root_server: bool = False) -> bytes:
    """The filter for every process in bubblewrap, the fork server included."""
    rules: list[Rule] = [(name,) for name in _ONLY_IN_NAMESPACES.split()]
    rules.append(("mount",))  # For the fork server. The denylist takes it from the tool.
    rules += [(name,) for name in _MOUNTING] if for_root_server else []
    rules.append(("socketpair", (0, LOW_HALF, socket.AF_UNIX)))
    return compiled(errno.ENOSYS, {0: [*allowed_everywhere(), *rules]})


@functools.cache
def denylist(tracing: bool = False) -> bytes:
    """The filter that the first process adds to the allowlist before it starts any tool."""
    return compiled(0, {errno.EPERM: [*_forbidden(tracing), *_set_user_id()]})


@functools.cache
def denylist_in_image(tracing: bool, is_private: bool, has_users: bool) -> bytes:
    """As `denylist`. `is_private` is as in `Root`."""
    # `su` and `useradd` give up on any other error, and take this one to mean no auditing.
    audit: Rule = "socket", (0, LOW_HALF, socket.AF_NETLINK), (2, LOW_HALF, _NETLINK_AUDIT)
    rules: dict[int, list[Rule]] = {
        errno.EPERM: [*_forbidden(tracing), *(() if is_private else _set_user_id())],
        errno.EPROTONOSUPPORT: [audit],
        errno.ENOSYS: [(name,) for name in _MOUNTING if name not in _FORBIDDEN_NAMES.split()],
        # Package managers stop when they cannot give a file away. Its owner stays user 0.
        _SKIP: [] if has_users else [(name,) for name in _CHANGING_OWNER],
    }
    return compiled(0, rules)


@functools.cache
def observing_filter(explains: bool) -> Notifier:
    from fumehood.profiles.linux.inside.notices import UNWATCHED
    from fumehood.profiles.linux.inside.observer import WATCHED_CALLS

    rules: list[Rule] = [(name,) for name in WATCHED_CALLS if name != "sendmsg"]
    rules.append(("sendmsg", (2, UNWATCHED, 0)))
    program = compiled(0, {NOTIFY: rules if explains else [("connect",)]})
    names = {call_number(name): name for name in WATCHED_CALLS}
    return Notifier(program=program, flags=0, names=names, is_required=explains)


def allowed_everywhere() -> Iterator[Rule]:
    yield from ((name,) for name in (*_ALLOWED, *_TRACING))
    for personality in _PERSONALITIES:
        yield "personality", (0, LOW_HALF, personality)
    # The other modes take disk space without a write, which the file-size limit would miss.
    for mode in (0, _PUNCH_HOLE, _COLLAPSE_RANGE, _ZERO_RANGE):
        yield "fallocate", (1, LOW_HALF, mode)
    # Not every family obeys the network namespace: vsock reaches the hypervisor.
    for family in (socket.AF_UNIX, socket.AF_INET, socket.AF_INET6):
        yield "socket", (0, LOW_HALF, family)
    yield "socket", (0, LOW_HALF, socket.AF_NETLINK), (2, LOW_HALF, socket.NETLINK_ROUTE)


def _forbidden(tracing: bool) -> Iterator[Rule]:
    # Before Linux 4.8, a tracer could change a system call after the filters had passed it.
    release = [*map(int, re.findall(r"\d+", os.uname().release)[:2])]
    if not tracing or release < [4, 8]:
        yield from ((name,) for name in (*_TRACING, "personality"))
    yield from ((name,) for name in _FORBIDDEN_NAMES.split())
    for flag in _NAMESPACE_FLAGS:
        yield "clone", (0, flag, flag)
    for request in (termios.TIOCSTI, termios.TIOCLINUX, *_RESERVING_IOCTLS):
        yield "ioctl", (1, LOW_HALF, request)
    # Process 1 is ours, and must stay able to end the others.
    for name in ("prlimit64", "sched_setaffinity", "sched_setattr", "sched_setscheduler"):
        yield name, (0, LOW_HALF, 1)


def _set_user_id() -> Iterator[Rule]:
    """A set-user-ID file left in the workspace would lend the user's identity to anyone."""
    for name, mode in _MODE_ARGUMENT.items():
        yield name, (mode, stat.S_ISUID, stat.S_ISUID)
    for name, flags in OPEN_FLAGS_ARGUMENT.items():
        for creating in (os.O_CREAT, os.O_TMPFILE):
            yield name, (flags, creating, creating), (flags + 1, stat.S_ISUID, stat.S_ISUID)


def compiled(default: int, rules: Mapping[int, Iterable[Rule]]) -> bytes:
    """`rules` are by their answer. An answer is an errno, 0 to allow the call, or NOTIFY."""
    library = _library()

    def action(answer: int) -> Any:
        named = {0: library.ALLOW, NOTIFY: library.NOTIFY, _SKIP: library.ERRNO(0)}
        return named.get(answer) or library.ERRNO(answer)

    def test(index: int, mask: int | None, value: int) -> Any:
        comparison = (library.NE, value) if mask is None else (library.MASKED_EQ, mask, value)
        return library.Arg(index, *comparison)

    program = library.SyscallFilter(action(default))
    # The rules name native calls only, so the 32-bit and x32 entry points end the process.
    program.set_attr(library.Attr.ACT_BADARCH, library.KILL_PROCESS)
    for answer, group in rules.items():
        for name, *conditions in group:
            number = call_number(name)
            if number >= 0:  # Not every architecture has every call.
                program.add_rule(action(answer), number, *(test(*each) for each in conditions))
    with open(kernel.memory_file("filter"), "w+b") as file:
        program.export_bpf(file)
        file.seek(0)
        return file.read()


def call_number(name: str) -> int:
    library = _library()
    return int(library.resolve_syscall(library.Arch.NATIVE, name))


def _library() -> Any:
    try:
        import pyseccomp
    except (OSError, RuntimeError) as error:
        raise SandboxError(
            "libseccomp is missing: install libseccomp2 (Debian, Ubuntu) or libseccomp (others)"
        ) from error
    return pyseccomp
