"""The fast path's fork server. It lives in one bubblewrap, and gives each call its own inside it.

A call gets new user, PID, mount, network and IPC namespaces, new scratch space, /proc and ptys, so
it can neither see this process nor meet another call. This process never sees a request or a
result, and runs no tool's code, so a copy of it carries nothing from one call to the next.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import os
import sys

from fumehood.profiles.linux.inside import channel, init, kernel, launch, overlays

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import Setup, Staging

    # Each name, where it leads if it is a link, and whether it is a folder.
    _Contents = list[tuple[str, str | None, bool]]


def main() -> None:
    control = _socket.socket(fileno=int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup: Setup = channel.receive(control)[0]
    # Listed before anything could be written there: these are mounts and links, and no more.
    kept = {folder: _contents(folder) for folder in setup["scratch"]}
    if setup["is_root"]:
        _prepare_as_root()
    kernel.forbid_new_privileges()
    kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
    _preload(setup)
    launch.prepare_in_background()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps them.
    maps = _identity_maps()
    launch.report(control, "ready")
    while True:
        try:
            staging, (link, *cgroups) = channel.receive(control)
        except EOFError:
            break
        if kernel.fork_into_namespaces(setup["clone_call"]) == 0:
            control.close()
            _serve_one_call(setup, staging, channel.adopt(link), cgroups, maps, kept)
        for descriptor in (link, *cgroups):
            os.close(descriptor)
    try:
        os.wait()  # For the calls that are still running.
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


def _preload(setup: "Setup") -> None:
    """Import once what every call would import. The supervisor names installed modules only."""
    import gc
    import warnings  # noqa: F401  (os.execvpe imports it)

    os.chdir("/")  # Away from files that a tool wrote, which a package might load.
    os.environb.update(setup["env"])
    for name in setup["preload"]:
        try:
            __import__(name)
        except Exception:
            continue  # The call that needs it will say why.
    if not setup["is_worker"] and (module := sys.modules.get(setup["module"] or "")):
        module.rehearse()
    if setup["observer"]:
        __import__("fumehood.profiles.linux.inside.observer")
    gc.freeze()  # Or each collection in a copy would touch, and so copy, every page.
    # A package may have started threads, which only a real fork tells it about losing.
    if len(os.listdir("/proc/self/task")) > 1 and os.fork():
        os.wait()
        os._exit(0)


def _serve_one_call(
    setup: "Setup",
    staging: "Staging | None",
    link: _socket.socket,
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
        if staging:
            overlays.mount(staging)
        kernel.mount_private_ptys()
        kernel.mount_proc(setup["private_proc_files"])
        kernel.raise_loopback()
        init.drop_privileges(setup, link, owns_mounts=True)
    except Exception as error:
        launch.fail(link, error)
    # Python's fork hooks reseed and reset what a function may use. A command keeps none of it.
    fork = os.fork if setup["module"] else lambda: kernel.bare_fork(setup["clone_call"])
    init.supervise(setup, link, cgroups, fork)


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
