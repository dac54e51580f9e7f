"""Process 1 of a sandbox in an image. It is a fork of the root server.

Its tools are user 0, with the capabilities that installing packages needs. Those count only in
this sandbox's user namespace, and none of them mounts, traces or raises a limit.
"""

import _socket
import contextlib
import os
import stat
import sys

from fumehood.profiles.inside import calls, channel
from fumehood.profiles.linux.inside import kernel, mounting
from fumehood.profiles.linux.inside.guards import Guards
from fumehood.profiles.linux.inside.namespaces import Namespaces

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

    from fumehood.profiles.inside.messages import CallRequest
    from fumehood.profiles.linux.inside.messages import ImageSetup

# CAP_DAC_OVERRIDE, CAP_FOWNER, CAP_FSETID, CAP_KILL and CAP_NET_BIND_SERVICE.
_FOR_TOOLS = sum(1 << number for number in (1, 3, 4, 5, 10))
# CAP_CHOWN, CAP_SETGID and CAP_SETUID.
_FOR_USERS = sum(1 << number for number in (0, 6, 7))
# CAP_SYS_PTRACE and CAP_SYS_RESOURCE, with which we read the calls and the tags of every user.
_FOR_US = sum(1 << number for number in (19, 24))
_LARGEST_TABLE = 1 << 20


def run(line: _socket.socket) -> "NoReturn":
    """Waits on `line` to be told what it is for. Raises EOFError if it is never needed."""
    setup: ImageSetup
    setup, (link, *cgroups) = channel.receive(line)
    line.close()
    control = channel.adopt(link)
    try:
        # From here on, a file that Python found would be the image's. Only built-in modules load.
        del sys.meta_path[2:]
        mounting.enter_root(setup)
        kernel.raise_loopback()
        guards = Guards(setup, owns_mounts=True)
        for name in guards.missing:
            channel.report(control, "missing", name)

        for_tools = _FOR_TOOLS | (_FOR_USERS if setup["has_users"] else 0)
        kernel.drop_capabilities(for_tools, for_tools | _FOR_US)
        kernel.load_filter(setup["seccomp_call"], setup["denylist"])
        kernel.set_dumpable(False)  # This closes our memory and descriptors to the tools.
        confinement = _InImage(setup, control, guards, for_tools)
    except Exception as error:
        channel.fail(control, error)
    calls.serve(setup, control, cgroups, confinement)


class _InImage(Namespaces):
    def __init__(
        self, setup: "ImageSetup", control: _socket.socket, guards: Guards, capabilities: int
    ) -> None:
        super().__init__(setup, control, guards)
        self._capabilities = capabilities

    def enter(self, request: "CallRequest", streams: list[int]) -> None:
        super().enter(request, streams)
        kernel.set_capabilities(self._capabilities)
        uid, gid, groups, home = _account(os.fsencode(request["user"] or "0"))
        request["env"].setdefault(b"HOME", home)
        if request["user"] and self._capabilities & _FOR_USERS:
            for stream in streams:  # Otherwise that user could not open /dev/stdout.
                if stat.S_ISFIFO(os.fstat(stream).st_mode):
                    os.fchown(stream, uid, gid)
            os.setgroups(groups)
            os.setgid(gid)
            os.setuid(uid)
            kernel.set_dumpable(False)
        elif request["user"] and (uid or gid):
            raise RuntimeError("this sandbox has no user but root")
        if request["module"]:
            os.environb.update(request["env"])


def _account(spelled: bytes) -> tuple[int, int, list[int], bytes]:
    """The uid, gid, other groups and home of USER or USER:GROUP, by the image's own tables."""
    user, _, group = spelled.partition(b":")
    user = b"0" if user == b"root" else user
    row = _row(_table(b"/etc/passwd", 7), user, "user")
    name, _, uid, gid, _, home, _ = row or (b"", b"", user, b"0", b"", b"/", b"")
    groups = _table(b"/etc/group", 4)
    if group:
        found = _row(groups, b"0" if group == b"root" else group, "group")
        return int(uid), int(found[2] if found else group), [], home
    others = [int(each[2]) for each in groups if name and name in each[3].split(b",")]
    return int(uid), int(gid) if gid.isdigit() else 0, others, home


def _row(table: list[list[bytes]], key: bytes, kind: str) -> list[bytes] | None:
    """A number needs no row."""
    row = next((each for each in table if key == each[2 if key.isdigit() else 0]), None)
    if row is None and not key.isdigit():
        raise RuntimeError(f"the image has no {kind} {os.fsdecode(key)}")
    return row


def _table(path: bytes, columns: int) -> list[list[bytes]]:
    text = b""
    with contextlib.suppress(OSError):
        pinned = os.open(path, os.O_PATH)  # The tool's process closes it.
        if stat.S_ISREG(os.fstat(pinned).st_mode):
            with open(f"/proc/self/fd/{pinned}", "rb") as file:
                text = file.read(_LARGEST_TABLE)
    rows = (line.split(b":") for line in text.replace(b"\0", b"").splitlines())
    return [row for row in rows if len(row) == columns and row[2].isdigit()]
