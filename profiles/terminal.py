"""The user's terminal on Linux and macOS: asking at it, and standing in for it."""

import contextlib
import fcntl
import marshal
import os
import re
import select
import signal
import subprocess
import sys
import termios
import time
import tty
from collections.abc import Callable, Iterator

from fumehood.profiles import forks
from fumehood.profiles.escapes import DrawingOnly, Screen
from fumehood.profiles.interpreter import module_command

Show = Callable[[bytes], None]

# Ctrl-Z as a byte, in kitty's keyboard protocol, and among xterm's modified keys.
_SUSPEND_KEY = re.compile(rb"\x1a|\x1b\[122[\d:]*;\d[\d:]*u|\x1b\[27;5;122~")
# A program has this long after Ctrl-Z to put its screen away and stop.
_SUSPEND_SECONDS = 5
_CHECK_SECONDS = 0.05
# How long a silent terminal, and one that keeps answering, is waited for.
_SILENT_SECONDS, _ANSWERING_SECONDS = 2, 20
# The notices that wait to be seen, and the terminals that can show one.
_notices: list[str] = []
_relays: list["Relay"] = []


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
def notice(text: str) -> Iterator[None]:
    """Tells the user something that is safe to print, without drawing over a program's screen."""
    if not _relays:
        with contextlib.suppress(OSError):
            print(text, file=sys.stderr, flush=True)
    _notices.append(text)
    try:
        yield
    finally:
        _notices.remove(text)


@contextlib.contextmanager
def drawing_only(show: Show) -> Iterator[Show]:
    """Wraps `show` for a program that prints to the user's terminal, and cannot read from it."""
    drawing, screen = DrawingOnly(), Screen()

    def filtered(chunk: bytes) -> None:
        kept = drawing.filter(chunk)
        screen.feed(kept)
        show(kept)

    try:
        yield filtered
    finally:
        _write(screen.undoing(), 1 if os.isatty(1) else 2)


class Relay(contextlib.ExitStack):
    """Stands between the user's terminal and a new one, and gives the user's back as it was.

    The user's is raw meanwhile, so that the new one does the echoing and handles Ctrl-C.
    """

    def __init__(self, ours: int, show: Show) -> None:
        """`ours` is our end of the new terminal."""
        super().__init__()
        self._ours, self._show, self._screen = ours, show, Screen()
        self._usual = termios.tcgetattr(0)
        self._size = self._guarded = b""
        self._title: str | None = None
        self._next_check = self._may_suspend_until = 0.0

    def __enter__(self) -> "Relay":
        with contextlib.ExitStack() as undo:
            self._copy_size()
            undo.callback(self._give_back)
            tty.setraw(0, termios.TCSANOW)
            self._start_guard()
            self.push(undo.pop_all())
        _relays.append(self)
        self.callback(_relays.remove, self)
        return self

    def show(self, chunk: bytes) -> None:
        self._screen.feed(chunk)
        self._tell_guard(self._screen.undoing())
        self._show(chunk)

    def note_typed(self, keys: bytes) -> None:
        if _SUSPEND_KEY.search(keys):
            self._may_suspend_until = time.monotonic() + _SUSPEND_SECONDS

    def keep_up(self, drain: Callable[[], None]) -> None:
        """Call it often, from any thread. `drain` shows what the program has printed so far."""
        with contextlib.suppress(OSError, termios.error):  # Either terminal may have hung up.
            self._copy_size()
            if self._screen.is_between_sequences:
                self._set_title(next(iter(_notices), None))
            if time.monotonic() < self._next_check:
                return
            self._next_check = time.monotonic() + _CHECK_SECONDS
            job = os.tcgetpgrp(self._ours)
            if not _is_suspended(job):
                return
            # Only the user may stop the supervisor, since it keeps some of the program's limits.
            if time.monotonic() < self._may_suspend_until:
                drain()
                self._suspend()
            os.killpg(job, signal.SIGCONT)

    def _copy_size(self) -> None:
        size = fcntl.ioctl(0, termios.TIOCGWINSZ, bytes(8))
        if size != self._size:
            self._size = size
            fcntl.ioctl(self._ours, termios.TIOCSWINSZ, size)

    def _set_title(self, title: str | None) -> None:
        """The terminal keeps the earlier title on a stack."""
        if title != self._title:
            pop = b"\x1b[23;2t" if self._title else b""
            push = b"\x1b[22;2t\x1b]2;%b\x1b\\\a" % title.encode() if title else b""
            self._title = title
            _write(pop + push)

    def _suspend(self) -> None:
        self._may_suspend_until = 0
        self._give_back()
        os.killpg(0, signal.SIGTSTP)
        time.sleep(0.1)  # Another thread may take the signal, and stop this one a moment later.
        tty.setraw(0, termios.TCSANOW)  # After `bg`, this stops us again until `fg`.
        self._copy_size()
        self._tell_guard(self._screen.undoing())
        _write(self._screen.redoing())

    def _give_back(self) -> None:
        with contextlib.suppress(OSError, termios.error):
            if not _is_in_foreground():  # We are suspended, and the terminal is the shell's.
                return
            try:
                _write(self._screen.undoing())
                self._set_title(None)
                self._tell_guard(b"")
                if self._screen.may_answer or not self._screen.is_between_sequences:
                    _discard_answers()
            finally:
                termios.tcflush(0, termios.TCIFLUSH)
                termios.tcsetattr(0, termios.TCSANOW, self._usual)

    def _start_guard(self) -> None:
        settings = marshal.dumps((self._usual, termios.tcgetattr(0))).hex()
        reader, self._to_guard = forks.private_pipe()
        self.callback(forks.close, self._to_guard)
        os.set_blocking(self._to_guard.fileno(), False)
        with forks.no_fork, reader:
            command = [*module_command("fumehood.profiles.terminal_guard"), settings]
            guard = subprocess.Popen(
                command, stdin=reader, stderr=subprocess.DEVNULL, cwd="/", start_new_session=True
            )
        self.callback(guard.wait)
        self.callback(guard.kill)

    def _tell_guard(self, undoing: bytes) -> None:
        if undoing != self._guarded:
            with contextlib.suppress(OSError):
                os.write(self._to_guard.fileno(), undoing.hex().encode() + b"\n")
                self._guarded = undoing


def _is_in_foreground() -> bool:
    try:
        return os.tcgetpgrp(0) == os.getpgrp()
    except OSError:  # It is not our controlling terminal, so no shell competes for it.
        return True


def _is_suspended(job: int) -> bool:
    """Whether the program itself has stopped. A shell inside looks after its own jobs."""
    import psutil

    with contextlib.suppress(psutil.Error):
        if job > 1 and psutil.Process(job).status() == psutil.STATUS_STOPPED:
            parent = psutil.Process(job).ppid()
            return os.getpgid(parent) == os.getsid(job)
    return False


def _discard_answers() -> None:
    """Reads until the terminal has answered all that the program asked, or the shell would.

    A terminal answers in order, so we ask last. We ask where the cursor is after moving it to
    random columns, so that the program cannot have asked for the same answer earlier.
    """
    width = min(termios.tcgetwinsize(0)[1] or 80, 32)
    columns = [1 + byte % width for byte in os.urandom(8)]
    _write(b"\x1b7%b\x1b8" % b"".join(b"\x1b[%dG\x1b[6n" % each for each in columns))
    last_answer = re.compile(b"".join(rb"\x1b\[\d+;%dR" % each for each in columns))
    deadline, recent = time.monotonic() + _ANSWERING_SECONDS, b""
    while time.monotonic() < deadline and select.select([0], [], [], _SILENT_SECONDS)[0]:
        chunk = os.read(0, 4096)
        recent = recent[-256:] + chunk
        if not chunk or last_answer.search(recent):
            return


def _write(text: bytes, descriptor: int = 1) -> None:
    with contextlib.suppress(OSError):
        if text and select.select([], [descriptor], [], 1)[1]:
            os.write(descriptor, text)
