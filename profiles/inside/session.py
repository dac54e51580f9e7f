"""The first process of a sandbox under Seatbelt, or in directory-only mode.

It is confined exactly as its tools are, and can look at no other process. So it knows only its
children and some process groups. The supervisor finds the rest: see `profiles.process_tree`.
"""

import _signal as signal  # type: ignore[import-not-found]
import _socket
import contextlib
import os
import sys

from fumehood.profiles.inside import calls, channel
from fumehood.profiles.inside.confinement import Confinement

TYPE_CHECKING = False  # Importing `typing` would slow every call.
if TYPE_CHECKING:
    from resource import struct_rusage
    from typing import Any

    from fumehood.profiles.inside.messages import CallRequest, SessionSetup

# The tag of a process group that the supervisor has found.
_NO_TAG = -1


def main() -> None:
    control = channel.adopt(int(sys.argv[1]))
    setup, _ = channel.receive(control)
    # A tool's `pkill python` is not meant for this process.
    signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGCHLD})
    try:
        _confirm_closed(setup["must_not_open"])
        _link_cache(setup)
    except Exception as error:
        channel.fail(control, error)
    calls.serve(setup, control, [], _Session(control))


def _confirm_closed(paths: list[tuple[str, int]]) -> None:
    """A rule that misses its path, say over an accent's spelling, would fail in silence."""
    for path, flags in paths:
        try:
            os.close(os.open(path, flags | os.O_NONBLOCK | os.O_NOFOLLOW))
        except OSError:
            continue
        raise RuntimeError(f"the rule that hides or protects {path} has no effect")


def _link_cache(setup: "SessionSetup") -> None:
    """Done in the sandbox, because an earlier tool may have left links in a home that lasts."""
    cache, home = setup["cache"], setup["home"]
    for name in (".cache", "Library/Caches"):  # Programs on macOS use either.
        if cache:
            with contextlib.suppress(FileExistsError):
                os.makedirs(os.path.dirname(f"{home}/{name}"), exist_ok=True)
                os.symlink(cache, f"{home}/{name}")


class _Groups:
    """Stands for each call by its tool's process group. See `Processes`."""

    def __init__(self) -> None:
        self._tags: dict[int, int] = {}  # By group.
        self._tools: set[int] = set()

    def take_tag(self, tag: int) -> None:
        """No process can carry one here."""

    def note_tool(self, pid: int, tag: int) -> None:
        self._tags[pid] = tag
        self._tools.add(pid)

    def retag(self, pid: int, tag: int) -> None:
        """A resident's group has the jobs of earlier calls too, so it never dies with one call."""

    def adopt(self, groups: list[int]) -> None:
        self._tags = dict.fromkeys(groups, _NO_TAG) | self._tags

    def others(self) -> list[int]:
        return []

    def has_orphans(self) -> bool:
        """Also forgets what has ended, since its number may go to a stranger."""
        self._tools = {pid for pid in self._tools if _send(pid, 0)}
        self._tags = {g: tag for g, tag in self._tags.items() if g in self._tools or _send(-g, 0)}
        return bool(self._tags)

    def signal_all(self) -> None:
        for group in self._tags:
            _send(-group, signal.SIGKILL)
        for pid in self._tools:  # One that was only just forked has no group yet.
            _send(pid, signal.SIGKILL)

    def kill_all(self) -> "list[struct_rusage]":
        self.signal_all()
        self._tags, self._tools, used = {}, set(), []
        with contextlib.suppress(ChildProcessError):
            while True:
                used.append(os.wait4(-1, 0)[2])
        return used

    def kill_tagged(self, tags: list[range], exempt: int) -> None:
        for group, tag in self._tags.items():
            if group != exempt and any(tag in each for each in tags):
                _send(-group, signal.SIGKILL)

    def background_jobs(self, tag: int, tool: int, argv: list[bytes]) -> dict[int, bytes]:
        return {}

    def open_for_writing(self, folder: str) -> set[int]:
        """Only inotify needs to be told."""
        return set()

    def cpu_seconds(self, pid: int) -> float:
        return 0

    def memory(self, pid: int) -> int:
        return 0


class _Session(Confinement):
    def __init__(self, control: _socket.socket) -> None:
        self._control = control
        self.processes = self._groups = _Groups()

    def obey(self, kind: str, body: "Any", descriptors: list[int]) -> None:
        if kind == "groups":
            self._groups.adopt(body)

    def before_call(self, request: "CallRequest", streams: list[int]) -> None:
        channel.report(self._control, "taken", request["number"])

    def close_from(self, first: int) -> None:
        os.closerange(first, max(map(int, os.listdir("/dev/fd"))) + 1)


def _send(target: int, number: int) -> bool:
    """False if the target is gone. macOS says EPERM for a group that has only zombies."""
    try:
        os.kill(target, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True
