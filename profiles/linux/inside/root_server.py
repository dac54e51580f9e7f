"""The root server. It keeps the overlays of a supervisor and its forks, and forks their sandboxes.

The kernel keeps an overlay coherent only within one mount, so every sandbox of a root must start
from this process's mount. It is user 0 in a user namespace that has all of the image's users, and
it sees the host's files. So it takes requests from the supervisor alone, and runs no tool's code.
"""

import _signal as signal  # type: ignore[import-not-found]
import contextlib
import gc
import os
import sys

from fumehood.profiles.inside import channel
from fumehood.profiles.linux.inside import image_init, kernel, layers, mounting

TYPE_CHECKING = False
if TYPE_CHECKING:
    import _socket
    from collections.abc import Callable
    from typing import Any

# What process 1 and its forks import late. They can import nothing once they are in the image.
_PRELOADED = (
    "shutil",
    "termios",
    "fumehood.profiles.inside.job_control",
    "fumehood.profiles.linux.inside.observer",
)


def _remove(rm: str, paths: list[str]) -> None:
    """`rm` takes a tree of any depth."""
    os.waitpid(os.posix_spawn(rm, ["rm", "-rf", "--", *paths], {}), 0)


# Only this process can change its own mounts.
_HERE: "dict[str, Callable[..., object]]" = {
    "mount": mounting.mount_overlay,
    "unmount": mounting.detach,
}
# These may take long, so each runs in a fork.
_IN_A_FORK: "dict[str, Callable[..., object]]" = {
    "size": layers.size,
    "give_back": layers.give_back,
    "merge": layers.merge,
    "remove": _remove,
}


def main() -> None:
    control = channel.adopt(int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup = channel.receive(control)[0]
    for name in (*_PRELOADED, *setup["preload"]):
        __import__(name)
    os.environb.clear()
    os.umask(0o022)
    kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
    gc.freeze()  # Otherwise each collection in a fork would touch, and so copy, every page.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps them.
    while True:
        try:
            (kind, arguments), (link,) = channel.receive(control)
        except (EOFError, ConnectionError):
            os._exit(0)
        if kind in _HERE:
            _answer(link, _HERE[kind], arguments)
            continue
        with contextlib.suppress(OSError):  # The link closes, and so tells of the failure.
            if kind == "sandbox":
                _fork_sandbox(setup, control, link)
            elif os.fork() == 0:
                control.close()
                signal.signal(signal.SIGCHLD, signal.SIG_DFL)
                _answer(link, _IN_A_FORK[kind], arguments)
                os._exit(0)
        os.close(link)


def _answer(link: int, act: "Callable[..., object]", arguments: "tuple[Any, ...]") -> None:
    answer: tuple[object, str | None]
    try:
        answer = act(*arguments), None
    except RecursionError:
        answer = None, "a tool has nested folders too deeply"
    except OSError as error:
        answer = None, error.strerror
    with contextlib.closing(channel.adopt(link)) as line, contextlib.suppress(OSError):
        channel.send(line, answer)


def _fork_sandbox(setup: "dict[str, Any]", control: "_socket.socket", link: int) -> None:
    """Only a process outside a user namespace can map several ids into it."""
    reader, writer = os.pipe()
    try:
        pid = kernel.fork_into_namespaces(setup["clone_call"])
        if pid == 0:
            try:
                control.close()
                os.close(writer)
                if os.read(reader, 1):
                    os.close(reader)
                    image_init.run(channel.adopt(link))
            finally:
                os._exit(1)
        for name in ("uid_map", "gid_map"):
            with open(f"/proc/{pid}/{name}", "wb", 0) as file:
                file.write(setup["id_map"])
        os.write(writer, b".")
    finally:
        os.close(reader)
        os.close(writer)
