"""The fork server. It lives in one bubblewrap, and forks new sandboxes inside it.

Each sandbox gets new user, PID, mount, network and IPC namespaces, and new scratch space, /proc and
ptys, so it can neither see this process nor meet another sandbox. This process never sees a request
or a result, and runs no tool's code, so its forks carry nothing from one call to the next.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import sys

from fumehood.profiles.inside import calls, channel
from fumehood.profiles.linux.inside import init, kernel

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import BubblewrapSetup

    # Each name, where it leads if it is a link, and whether it is a folder.
    _Contents = list[tuple[str, str | None, bool]]


def main() -> None:
    control = channel.adopt(int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup: BubblewrapSetup = channel.receive(control)[0]
    # Listed before anything could be written there: these are mounts and links, and no more.
    kept = {folder: _contents(folder) for folder in setup["scratch"]}
    if setup["is_root"]:
        _prepare_as_root()
    kernel.forbid_new_privileges()
    kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
    _preload(setup)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps them.
    maps = _identity_maps()
    channel.report(control, "ready")
    while True:
        try:
            link, *cgroups = channel.receive(control)[1]
        except EOFError:
            break
        if kernel.fork_into_namespaces(setup["clone_call"]) == 0:
            control.close()
            _become_sandbox(setup, channel.adopt(link), cgroups, maps, kept)
        for descriptor in (link, *cgroups):
            os.close(descriptor)
    try:
        os.wait()  # For the sandboxes that are still running.
    finally:
        os._exit(0)


def _prepare_as_root() -> None:
    if not kernel.seal_devices():
        raise PermissionError("the device nodes cannot be made read-only")
    # The kernel mounts a new /proc only where none of the old one is covered. Each call's own
    # is read-only throughout.
    for name in ("bus", "irq", "sys", "sysrq-trigger"):
        kernel.unmount_if_mounted(f"/proc/{name}")
    kernel.keep_only_the_right_to_map_root()


def _preload(setup: "BubblewrapSetup") -> None:
    os.chdir("/")  # Away from the files that tools write, which a package might load.
    if setup["notifier"]:
        __import__("fumehood.profiles.linux.inside.observer")
    calls.preload(setup)
    # A package may have started threads, which only a real fork tells it about losing.
    if len(os.listdir("/proc/self/task")) > 1 and os.fork():
        os.wait()
        os._exit(0)


def _become_sandbox(
    setup: "BubblewrapSetup",
    control: _socket.socket,
    cgroups: list[int],
    maps: dict[str, bytes],
    kept: "dict[str, _Contents]",
) -> "NoReturn":
    try:
        for path, content in maps.items():
            file = os.open(path, os.O_WRONLY)
            os.write(file, content)
            os.close(file)
        for folder, contents in kept.items():
            _renew_scratch(folder, contents, setup["scratch_size"])
        kernel.mount_private_ptys()
        kernel.mount_proc(setup["private_proc_files"])
        kernel.raise_loopback()
    except Exception as error:
        channel.fail(control, error)
    init.run(setup, control, cgroups, is_forked=True)


def _identity_maps() -> dict[str, bytes]:
    """What a new user namespace is told: we stay who we are, and it may hold no further one."""
    return {
        "/proc/self/setgroups": b"deny",
        "/proc/self/uid_map": b"%d %d 1" % (os.getuid(), os.getuid()),
        "/proc/self/gid_map": b"%d %d 1" % (os.getgid(), os.getgid()),
        "/proc/sys/user/max_user_namespaces": b"0",
    }


def _contents(folder: str) -> "_Contents":
    paths = {name: f"{folder}/{name}" for name in os.listdir(folder)}
    return [
        (name, os.readlink(path) if os.path.islink(path) else None, os.path.isdir(path))
        for name, path in paths.items()
    ]


def _renew_scratch(folder: str, contents: "_Contents", size: int) -> None:
    """Cover a scratch folder with an empty one, and bring back what the profile put in it."""
    old = os.open(folder, os.O_PATH)
    kernel.mount_tmpfs(folder, size)
    for name, link, is_folder in contents:
        target = f"{folder}/{name}"
        if link:
            os.symlink(link, target)
            continue
        if is_folder:
            os.mkdir(target)
        else:
            os.mknod(target)
        kernel.bind(f"/proc/self/fd/{old}/{name}", target)
    os.close(old)
