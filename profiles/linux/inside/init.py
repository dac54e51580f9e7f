"""Process 1 of a sandbox: confines itself, and then serves calls until the supervisor hangs up.

Every tool is forked from this process, so it inherits all that `run` gives up. When this process
ends, for any reason, the kernel kills everything in its PID namespace.
"""

import _socket
import os
import sys

from fumehood.profiles.inside import calls, channel
from fumehood.profiles.linux.inside import kernel
from fumehood.profiles.linux.inside.guards import Guards
from fumehood.profiles.linux.inside.namespaces import Namespaces

TYPE_CHECKING = False  # Importing `typing` would slow the start of every sandbox.
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.linux.inside.messages import BubblewrapSetup


def main() -> None:
    """For a sandbox whose namespaces bubblewrap has made."""
    control = channel.adopt(int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup, cgroups = channel.receive(control)
    run(setup, control, cgroups, is_forked=False)


def run(
    setup: "BubblewrapSetup", control: _socket.socket, cgroups: list[int], *, is_forked: bool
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
            calls.preload(setup)
        kernel.load_filter(setup["seccomp_call"], setup["denylist"])
        kernel.set_dumpable(False)  # This closes our memory and descriptors to the tools.
        confinement = Namespaces(setup, control, guards)
    except Exception as error:
        channel.fail(control, error)
    calls.serve(setup, control, cgroups, confinement)
