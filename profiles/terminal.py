"""The user's terminal on Linux and macOS: asking at it, and standing in for it."""

import contextlib
import os
import re
import select
import signal
import termios
import threading
import time
import tty
from collections.abc import Callable, Iterator

# Cursor keys, reverse video, origin, the alternate screens, mouse and focus reports, bracketed
# paste and held drawing are off in a shell. Wrapping and the cursor are on.
_OFF = (1, 5, 6, 9, 47, 66, *range(1000, 1007), 1015, 1016, 1047, 1049, 2004, 2026)
_DEFAULTS = {b"%d" % mode: b"l" for mode in _OFF} | {b"7": b"h", b"25": b"h"}
_PRIVATE_MODES = re.compile(rb"\x1b\[\?([\d;]+)([hl])")
# Other settings: what sets each, and what takes it back.
_SETTINGS = (
    (re.compile(rb"\x1b\[[\d;:]+m"), b"\x1b[m"),  # Colours and styles.
    (re.compile(rb"\x1b\[\d+;\d+r"), b"\x1b7\x1b[r\x1b8"),  # The scrolling region.
    (re.compile(rb"\x1b\[\d q"), b"\x1b[0 q"),  # The cursor's shape.
    (re.compile(rb"\x1b\[>\d+u"), b"\x1b[<u"),  # Kitty's keyboard protocol.
    (re.compile(rb"\x1b\[>4;[12]m"), b"\x1b[>4m"),  # Xterm's modified keys.
    (re.compile(rb"\x1b="), b"\x1b>"),  # The keypad.
    (re.compile(rb"\x1b\(0"), b"\x1b(B"),  # Line-drawing characters.
)
_LONGEST_SEQUENCE = 128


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


@contextlib.contextmanager
def restoring_modes(show: Callable[[bytes], None]) -> Iterator[Callable[[bytes], None]]:
    """Wraps `show`, and at the end takes back what the output has set, as a killed child cannot."""
    modes: dict[bytes, bytes] = {}
    resets: dict[bytes, None] = {}
    recent = b""

    def watch(chunk: bytes) -> None:
        nonlocal recent
        recent = recent[-_LONGEST_SEQUENCE:] + chunk  # A sequence may be split between chunks.
        for numbers, state in _PRIVATE_MODES.findall(recent):
            modes.update((each, state) for each in numbers.split(b";") if each in _DEFAULTS)
        resets.update((reset, None) for setting, reset in _SETTINGS if setting.search(recent))
        show(chunk)

    try:
        yield watch
    finally:
        changed = [mode for mode, state in modes.items() if state != _DEFAULTS[mode]]
        # Each screen has its own keyboard protocol, so the alternate screen is left last.
        text = b"".join([*resets, *(b"\x1b[?" + mode + _DEFAULTS[mode] for mode in changed)])
        with contextlib.suppress(OSError):
            if text and select.select([], [1], [], 1)[1]:
                os.write(1, text)
