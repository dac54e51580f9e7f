"""Process 1 of one call's sandbox: starts the tool's process, and ends its tree.

It answers in the lines that `profiles.report` describes.
When the supervisor shuts its side, or dies, the tree is killed. When this process ends, for any
reason, the kernel kills whatever is left in its PID namespace.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import resource
import select
import sys
import time

from fumehood.profiles.linux.inside import channel, kernel, launch, mounts

TYPE_CHECKING = False  # Importing `typing`, or `signal`, would slow every call.
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import Setup

_CHECK_INTERVAL_MS = 50
_NEVER = float("inf")
_LARGEST_COPY = 1 << 20
# An empty file costs the kernel about this much memory.
_BYTES_PER_INODE = 1024


def main() -> None:
    """The plain path: bubblewrap has made the namespaces for this one call."""
    link = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(link.fileno(), False)
    setup, cgroups = channel.receive(link)
    try:
        if setup["is_root"] and not kernel.seal_devices():
            launch.report(link, "missing", "read-only-devices")
        drop_privileges(setup, link, owns_mounts=False)
        kernel.forbid_new_privileges()
        kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
    except Exception as error:
        launch.fail(link, error)
    supervise(setup, link, cgroups)


def drop_privileges(setup: "Setup", link: _socket.socket, *, owns_mounts: bool) -> None:
    # A link that is mounted on itself cannot be removed.
    links: list[tuple[str, str, int | None]] = [
        (each, each, None) for each in setup["pinned_links"]
    ]
    # Git replaces a file by renaming, which no mount allows. But it follows a link first.
    for path, copy in setup["copies"].items():
        os.symlink(copy, f"{copy}.link")
        links.append((f"{copy}.link", path, dict(setup["guards"])[path]))
    if links and not kernel.mount_links(links, owns_mounts=owns_mounts):
        launch.report(link, "missing", "pinned-links" if setup["pinned_links"] else "git-settings")
    kernel.drop_capabilities()


def supervise(
    setup: "Setup", link: _socket.socket, cgroups: list[int], fork: "Callable[[], int]" = os.fork
) -> "NoReturn":
    """By now there are no capabilities, and the allowlist of system calls is in force."""
    try:
        sockets = launch.pass_sockets_out(setup, link)
        launch.report(link, "ready")
        kernel.set_dumpable(False)  # Closes our memory and descriptors to the tool.
        _write_home(setup)
        wakeups = listen_for_children()
        guards = mounts.identities(setup)  # The tool's process then confirms that these are right.
        # Its far end closes as the tool starts, which starts our clock.
        near, far = _socket.socketpair()
        if setup["observer"]:  # Before the fork, so that it is imported once.
            from fumehood.profiles.linux.inside import observer
        tool = fork()
        if tool == 0:
            launch.become_tool(setup, link, cgroups, far)
        far.close()
        launch.end_preparation()
        if setup["observer"]:
            refusals = observer.Reporter(lambda *words: launch.report(link, *words))
            observer.start(setup, near, sockets, refusals.tell)
    except Exception as error:
        launch.fail(link, error)

    scratch_used(setup)  # Copies the pages that it touches now, while no caller waits.
    status = _wait(tool, setup, link, wakeups, near.fileno(), guards)
    tasks, scratch = _count_tasks() if status else 0, scratch_used(setup)
    kill_everything()
    for path in mounts.unguarded(setup, guards)[:1]:
        launch.report(link, "unguarded", os.fsencode(path).hex())
    for path, copy in setup["copies"].items():
        if (content := read_copy(copy)) not in (None, setup["home_files"][copy]):
            launch.report(link, "copy", os.fsencode(path).hex(), (content or b"").hex())
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds, memory = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024
    launch.report(link, "exit", status, cpu_seconds, memory, tasks, scratch)
    link.close()  # The supervisor need not wait while the kernel takes the namespaces down.
    os._exit(0)


def _write_home(setup: "Setup") -> None:
    for folder in setup["home_folders"]:
        os.mkdir(folder)
    for path, content in setup["home_files"].items():
        file = os.open(path, os.O_WRONLY | os.O_CREAT, 0o644)
        os.write(file, content)
        os.close(file)


def read_copy(path: str) -> bytes | None:
    """The tool may have left anything there. We can read more than it, so we follow no link."""
    flags = os.O_NOFOLLOW | os.O_NONBLOCK
    try:
        with open(path, "rb", 0, opener=lambda name, usual: os.open(name, usual | flags)) as file:
            return file.read(min(os.fstat(file.fileno()).st_size, _LARGEST_COPY))
    except OSError:
        return None


def listen_for_children() -> int:
    # Process 1 receives only the signals that it handles, so the tool cannot interrupt it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    signal.signal(signal.SIGCHLD, lambda *_: None)
    wakeups, waker = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(waker, warn_on_full_buffer=False)
    return wakeups


def _wait(
    tool: int,
    setup: "Setup",
    link: _socket.socket,
    wakeups: int,
    starting: int,
    guards: list[object],
) -> int:
    """Reap orphans until the tool ends or must be ended. Returns its exit code, or -signal."""
    poller = select.poll()
    poller.register(link, select.POLLRDHUP)
    poller.register(wakeups, select.POLLIN)
    poller.register(starting, select.POLLRDHUP)
    # The kernel wakes us as a mount goes. One that only moves is seen at the next check.
    if guards:
        poller.register(os.open("/proc/self/mountinfo", os.O_RDONLY), select.POLLPRI)
    # The supervisor keeps time too, but not while Ctrl-Z has stopped it.
    deadline = None
    while True:
        pid, status = os.waitpid(-1, os.WNOHANG)
        if pid == tool:
            return os.waitstatus_to_exitcode(status)
        # A worker makes these checks itself, around each job.
        patience = -1 if deadline is None or setup["is_worker"] else _CHECK_INTERVAL_MS
        ready = dict(poller.poll(0 if pid else patience))
        if starting in ready:
            poller.unregister(starting)
            deadline = time.monotonic() + (_NEVER if setup["is_worker"] else setup["seconds"])
            if len(ready) == 1:
                continue  # Nothing can have happened yet, and the tool may need this core.
        if deadline is not None and time.monotonic() > deadline:
            launch.report(link, "late")
            return -int(signal.SIGKILL)
        if wakeups in ready:
            os.read(wakeups, 4096)
            pid, status = os.waitpid(tool, os.WNOHANG)
            if pid:
                return os.waitstatus_to_exitcode(status)
        if link.fileno() in ready or scratch_used(setup) > setup["scratch_limit"]:
            return -int(signal.SIGKILL)
        if deadline is not None and mounts.unguarded(setup, guards):
            return -int(signal.SIGKILL)


def scratch_used(setup: "Setup") -> int:
    """System V memory outlasts its users as a scratch file does."""
    return kernel.system_v_memory() + sum(
        (disk.f_blocks - disk.f_bfree) * disk.f_frsize
        + (disk.f_files - disk.f_ffree) * _BYTES_PER_INODE
        for disk in map(os.statvfs, setup["scratch"])
    )


def _count_tasks() -> int:
    """How many processes the tool left behind."""
    return sum(name.isdigit() for name in os.listdir("/proc")) - 1


def kill_everything() -> None:
    if os.getpid() != 1:
        return  # Anywhere else, -1 would mean every process of the user's.
    try:
        os.kill(-1, signal.SIGKILL)
        while True:
            os.wait()
    except (ProcessLookupError, ChildProcessError):
        pass
