"""The user's terminal on Linux and macOS: asking at it, and standing in for it."""

import contextlib
import os
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Iterator


class Console(contextlib.ExitStack):
    """The terminal, for the approver. It is opened by name, as stdin may carry proposals."""

    def __init__(self) -> None:
        super().__init__()
        self._device = os.open("/dev/tty", os.O_RDWR | os.O_NOCTTY)
        self.screen = self.enter_context(open(self._device, "w", encoding="utf-8"))  # noqa: SIM115

    def is_ours(self) -> bool:
        return os.tcgetpgrp(self._device) == os.getpgrp()

    def discard_typed(self) -> None:
        termios.tcflush(self._device, termios.TCIFLUSH)

    def read_line(self, deadline: float) -> str | None:
        if not select.select([self._device], [], [], max(0, deadline - time.monotonic()))[0]:
            return None
        return os.read(self._device, 4096).decode(errors="replace")


@contextlib.contextmanager
def borrowed_terminal() -> Iterator[tuple[int, int]]:
    """Yield (our end, the child's end) of a new terminal, for the caller to close.

    The real one is raw meanwhile, so that the new one does the echoing and handles Ctrl-C.
    """
    settings = termios.tcgetattr(0)
    ours, theirs = os.openpty()
    termios.tcsetattr(theirs, termios.TCSANOW, settings)
    with contextlib.ExitStack() as restore:
        window = os.dup(ours)
        restore.callback(os.close, window)

        def copy_size(*_: object) -> None:
            termios.tcsetwinsize(window, termios.tcgetwinsize(0))

        copy_size()
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGWINCH, copy_size)
            restore.callback(signal.signal, signal.SIGWINCH, previous)
        # Flushing drops the terminal's answers to the child's queries, which the shell would read.
        restore.callback(termios.tcsetattr, 0, termios.TCSAFLUSH, settings)
        tty.setraw(0, termios.TCSANOW)
        yield ours, theirs
