"""Makes a program on a terminal a job that can be suspended, as a shell would.

The kernel discards SIGTSTP for a process group that has no parent in its session. A program that
suspends itself there would wait for ever for the signal to continue.
"""

import _signal as signal  # type: ignore[import-not-found]
import os

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


def enter_foreground() -> None:
    """Returns in a child that has the terminal at stdin. This process ends as that child does."""
    # The terminal's keys are meant for the child, but a hangup must still end the call.
    mask = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {signal.SIGHUP})
    if child := os.fork():
        _end_with(child)
    os.setpgid(0, 0)
    os.tcsetpgrp(0, os.getpid())
    signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end_with(child: int) -> "NoReturn":
    code = 1
    try:
        os.closerange(3, 256)
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code < 0:
            if code != -signal.SIGKILL:
                signal.signal(-code, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [-code])
            os.kill(os.getpid(), -code)
    finally:
        os._exit(code)
