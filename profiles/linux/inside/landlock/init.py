"""The first process of a Landlock sandbox. It stays outside the rules that its tools are under.

Landlock decides which files a tool can open, create and remove. It has no say over a file's mode,
over addresses or over other processes. So seccomp holds those calls, and this process answers them:

    metadata   modes, owners, times and attributes
    loopback   sockets
    targets    calls that name another process
    devices    pseudo-terminals and /dev/shm

If this process ends, each of those calls fails with ENOSYS. Where a call takes a path or an
address, this process makes the call itself, so that no other thread can change the argument after
the check.

The answers are the same on every kernel, so a newer Landlock only adds a second barrier:

    ABI  Linux  Landlock gains               What covers that before
    2    5.19   renames between folders      nothing: the backend does not start
    3    6.2    truncation                   `metadata`, and seccomp
    4    6.7    TCP ports                    `loopback` makes every socket and connection
    5    6.10   requests to devices          only harmless devices open; seccomp allows few ioctls
    6    6.12   signals, abstract sockets    `targets` and `loopback`
    9    7.1    named unix sockets           `loopback`
    10   7.2    UDP                          no datagram socket can be made
"""

import contextlib
import errno
import os
import sys

from fumehood.profiles.inside import calls, channel
from fumehood.profiles.linux.inside import kernel, observer, rulesets
from fumehood.profiles.linux.inside.confinement import LinuxConfinement
from fumehood.profiles.linux.inside.landlock import devices, loopback, metadata, targets
from fumehood.profiles.linux.inside.landlock.files import FileRules
from fumehood.profiles.linux.inside.landlock.scratch import Scratch

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable

    from fumehood.profiles.inside.messages import CallRequest
    from fumehood.profiles.linux.inside.messages import LandlockSetup
    from fumehood.profiles.linux.inside.notices import Notice, Refusal


def main() -> None:
    control = channel.adopt(int(sys.argv[1]))
    os.set_inheritable(control.fileno(), False)
    setup, cgroups = channel.receive(control)
    try:
        confinement = _Landlocked(setup)
        kernel.adopt_orphans()
        kernel.drop_capabilities()
        kernel.forbid_new_privileges()
        _enter_scope(setup["landlock_abi"])
        kernel.load_filter(setup["seccomp_call"], setup["allowlist"])
        kernel.load_filter(setup["seccomp_call"], setup["denylist"])
        kernel.set_dumpable(False)
        # Not through `site`: its start-up files can load code from the workspace.
        standard, sys.path = sys.path, [*sys.path, *setup["import_path"]]
        calls.preload(setup)
        sys.path = standard
    except Exception as error:
        channel.fail(control, error)
    calls.serve(setup, control, cgroups, confinement)


def _enter_scope(abi: int) -> None:
    """A second barrier, where the kernel has it: no signal leaves this process and its tools."""
    if abi >= rulesets.SCOPE_ABI:
        # Every ruleset refuses to move a file between folders, unless a rule allows that.
        rules = rulesets.Ruleset(abi, rulesets.REFER, scoped=True)
        rules.allow("/", rulesets.REFER)
        rules.enter()


class _Landlocked(LinuxConfinement):
    def __init__(self, setup: "LandlockSetup") -> None:
        super().__init__()
        self._setup = setup
        self._files, self._scratch = FileRules(setup), Scratch(setup)
        self._loopback = loopback.Loopback(setup, self._files.is_writable)

    def before_call(self, request: "CallRequest", streams: list[int]) -> None:
        super().before_call(request, streams)
        self._files.update(streams[0] if request["on_terminal"] else None)

    def enter(self, request: "CallRequest", streams: list[int]) -> None:
        self._files.enter()

    def answer(self, notice: "Notice", report: "Callable[[Refusal], None]") -> None:
        if self._setup["explains"] and notice.name in observer.PATH_CALLS:
            with contextlib.suppress(OSError, ValueError):
                for refusal in observer.refused_paths(notice, self._files.access_error):
                    report(refusal)
        try:
            if notice.name in metadata.CALLS:
                metadata.answer(notice, self._files.is_writable)
            elif notice.name in loopback.CALLS:
                self._loopback.answer(notice, report)
            elif notice.name in targets.CALLS:
                targets.answer(notice)
            else:
                devices.answer(notice, self._setup["shared_memory"])
        except OSError as error:
            notice.fail(error.errno)
        except (ValueError, OverflowError):
            notice.fail(errno.EINVAL)

    def scratch_used(self) -> int:
        return self._scratch.used()

    def may_rest(self) -> bool:
        return super().may_rest() and self._scratch.is_current

    def reset(self) -> bool:
        self._loopback.forget()
        return self._setup["renews_scratch"] and self._scratch.empty()

    def close(self) -> None:
        self._scratch.remove()
