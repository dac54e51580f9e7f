"""A terminal of the child's own, standing in for the user's while a command streams."""

import contextlib
import os
import signal
import termios
import threading
import tty
from collections.abc import Iterator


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
