"""Process 1 of a sandbox: confines itself, and then serves calls until the supervisor hangs up.

Every tool is forked from this process, so it inherits all that `run` gives up. When this process
ends, for any reason, the kernel kills everything in its PID namespace.

On the control socket it says `missing NAME`, `ready`, `error TEXT`, and `idle NUMBER` when no
process is left after the call of that number.
"""

import _socket
import gc
import os
import sys

from fumehood.profiles.linux.inside import channel, kernel, processes, tool
from fumehood.profiles.linux.inside.calls import CallLoop
from fumehood.profiles.linux.inside.guards import Guards

TYPE_CHECKING = False  # Importing `typing` would slow the start of every sandbox.
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import Setup


def main() -> None:
    """For a sandbox whose namespaces bubblewrap has made."""
    control = channel.adopt(int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup, cgroups = channel.receive(control)
    run(setup, control, cgroups, is_forked=False)


def run(
    setup: "Setup", control: _socket.socket, cgroups: list[int], *, is_forked: bool
) -> "NoReturn":
    """A fork server has already sealed the devices, loaded the allowlist and preloaded."""
    try:
        os.chdir("/")
        # These two steps mount, so they come before the capabilities are dropped.
        if setup["is_root"] and not (is_forked or kernel.seal_devices()):
            channel.report(control, "missing", "read-only-devices")
        guards = Guards(setup, owns_mounts=is_forked)
        for name in guards.missing:
            channel.report(control, "missing", name)

        kernel.drop_capabilities()
        kernel.forbid_new_privileges()
        if not is_forked:
            kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
            preload(setup)
        kernel.load_filter(setup["seccomp_call"], setup["denylist"])
        if setup["persistent"]:
            # Its tools must share one Landlock domain to reach each other's servers and jobs.
            # In any other sandbox, each tool enters a domain of its own.
            tool.enter_landlock(setup, on_terminal=False)
        kernel.set_dumpable(False)  # This closes our memory and descriptors to the tools.

        loop = CallLoop(setup, control, cgroups, guards)
        channel.report(control, "ready")
        loop.serve()
    except EOFError:
        processes.kill_all()
        os._exit(0)
    except Exception as error:
        processes.kill_all()
        channel.fail(control, error)


def preload(setup: "Setup") -> None:
    """Imports once what every call would import. The supervisor names installed modules only."""
    os.environb.update(setup["preload_env"])
    for name in setup["preload"]:
        try:
            __import__(name)
        except Exception:
            continue  # The call that needs the module will say why it failed.
    gc.freeze()  # Otherwise each collection in a fork would touch, and so copy, every page.
