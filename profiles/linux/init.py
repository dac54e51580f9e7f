"""Process 1 of the sandbox: confirms the mounts, confines and starts the tool, ends its tree.

It reads one request from the supervisor and answers in lines on a pipe that the tool never holds:

    error TEXT                   the sandbox is not as requested, and nothing ran
    layer NAME, missing NAME     a protection that was applied, or could not be
    started                      the tool is about to run
    unrunnable ERRNO             the program could not be executed
    saw OPERATION ERRNO TARGET   see the observer
    exit STATUS CPU MEMORY TASKS SCRATCH

When the supervisor closes the request pipe, or dies, the tree is killed. When this process ends,
for any reason, the kernel kills whatever is left in its PID namespace.
"""

import marshal
import os
import resource
import select
import signal
import sys

from fumehood.profiles.linux import kernel

TYPE_CHECKING = False  # Importing `typing` would slow every call.
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.request import Request

_SCRATCH_INTERVAL_MS = 50
# An empty file costs the kernel about this much memory.
_BYTES_PER_INODE = 1024


def main() -> None:
    requests, reports = map(int, sys.argv[1:])
    with open(requests, "rb", closefd=False) as pipe:
        request: Request = marshal.loads(pipe.read(int.from_bytes(pipe.read(8))))
    for descriptor in (requests, reports, *request["streams"], *request["cgroups"]):
        os.set_inheritable(descriptor, False)

    def report(*words: object) -> None:
        os.write(reports, (" ".join(map(str, words)).replace("\n", " ") + "\n").encode())

    try:
        _confirm_mounts(request)
        if request["seal_devices"]:
            try:
                kernel.seal_devices()
            except PermissionError:
                report("missing", "read-only-devices")
        kernel.drop_capabilities()
        kernel.shield_self()
        _write_home(request)
        wakeups = _listen_for_children()
        if request["observer"]:
            from fumehood.profiles.linux import observer

            observer.start(request, report)
        tool = os.fork()
        if tool == 0:
            for layer in _confine(request):
                report("layer", layer)
            report("started")
            _execute(request, reports)
    except Exception as error:
        report("error", ascii(str(error))[1:-1])
        os._exit(1)

    for descriptor in set(request["streams"]):
        os.close(descriptor)
    status = _wait(tool, request, requests, wakeups)
    tasks, scratch = _count_tasks(), _scratch_used(request)
    _kill_everything()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    report("exit", status, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024, tasks, scratch)
    os._exit(0)


def _confirm_mounts(request: "Request") -> None:
    """Check that each mount in a writable place is the one that the supervisor meant.

    bubblewrap mounts by name, and a concurrent child could have swapped a name for a link.
    """
    for path, inode in request["guards"]:
        if (
            os.path.realpath(path) != path
            or _mount_id(path) == _mount_id(os.path.dirname(path))
            or inode not in (None, os.lstat(path).st_ino)
        ):
            raise RuntimeError(f"{path} changed while the sandbox was starting")


def _mount_id(path: str) -> bytes:
    descriptor = os.open(path, os.O_PATH | os.O_NOFOLLOW)
    with open(f"/proc/self/fdinfo/{descriptor}", "rb") as info:
        found = next(line for line in info if line.startswith(b"mnt_id:"))
    os.close(descriptor)
    return found


def _write_home(request: "Request") -> None:
    for path, text in request["home_files"].items():
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as file:
            file.write(os.fsencode(text))


def _listen_for_children() -> int:
    # Process 1 receives only the signals that it handles, so the tool cannot interrupt it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    return wakeups


def _confine(request: "Request") -> list[str]:
    """Confine the forked child, and name the layers. Seccomp is last: it forbids some steps."""
    import fcntl

    os.setsid()
    for descriptor in request["cgroups"]:
        os.write(descriptor, b"0")
    # Through copies, in case a stream already has the number that another one needs.
    copies = [fcntl.fcntl(source, fcntl.F_DUPFD_CLOEXEC, 10) for source in request["streams"]]
    for target, source in enumerate(copies):
        os.dup2(source, target)
    devices = ["/dev"]
    if request["terminal"]:
        import termios

        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        devices.append("/dev/stdin")
    for kind, soft, hard in request["rlimits"]:
        inherited = resource.getrlimit(kind)[1]
        if inherited != resource.RLIM_INFINITY:
            soft, hard = min(soft, inherited), min(hard, inherited)
        resource.setrlimit(kind, (soft, hard))

    layers = ["seccomp"]
    if request["landlock_abi"]:
        kernel.restrict_with_landlock(request["landlock_abi"], request["writable"], devices)
        layers.append("landlock")
    for program in request["filters"]:
        kernel.load_filter(request["seccomp_call"], program)
    return layers


def _execute(request: "Request", reports: int) -> "NoReturn":
    # Python ignores these, and an ignored signal stays ignored across exec.
    for number in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        os.execvpe(request["argv"][0], request["argv"], request["env"])
    except OSError as error:
        os.write(reports, f"unrunnable {error.errno}\n".encode())
        os._exit(127 if isinstance(error, FileNotFoundError | NotADirectoryError) else 126)


def _wait(tool: int, request: "Request", requests: int, wakeups: int) -> int:
    """Reap orphans until the tool ends or must be ended. Returns its exit code, or -signal."""
    poller = select.poll()
    poller.register(requests, select.POLLIN)
    poller.register(wakeups, select.POLLIN)
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == tool:
            return os.waitstatus_to_exitcode(status)
        ready = dict(poller.poll(0 if pid else _SCRATCH_INTERVAL_MS))
        if requests in ready or _scratch_used(request) > request["scratch_limit"]:
            return -signal.SIGKILL
        if wakeups in ready:
            os.read(wakeups, 4096)


def _scratch_used(request: "Request") -> int:
    return sum(
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        + (disk.f_files - disk.f_ffree) * _BYTES_PER_INODE
        for disk in map(os.statvfs, request["scratch"])
    )


def _count_tasks() -> int:
    """How many processes the tool left behind."""
    return sum(name.isdigit() for name in os.listdir("/proc")) - 1


def _kill_everything() -> None:
    if os.getpid() != 1:
        return  # Anywhere else, -1 would mean every process of the user's.
    try:
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass
