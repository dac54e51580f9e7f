"""The user's console, for the approver. It is opened by name, as stdin may carry proposals."""

# Checked on every platform, though only Windows has some of these names.
# mypy: disable-error-code="attr-defined, no-untyped-call"

import contextlib
import time

import wcwidth
import win32console
import win32file


class Console(contextlib.ExitStack):
    """Reads a line with a deadline, and shows the question."""

    _typed = ""  # Kept from one wait to the next.

    def __init__(self) -> None:
        super().__init__()
        self.screen = self.enter_context(open("CONOUT$", "w", encoding="utf-8"))  # noqa: SIM115
        access = win32file.GENERIC_READ | win32file.GENERIC_WRITE
        sharing = win32file.FILE_SHARE_READ | win32file.FILE_SHARE_WRITE
        try:
            handle = win32file.CreateFile(
                "CONIN$", access, sharing, None, win32file.OPEN_EXISTING, 0, None
            )
        except win32file.error as error:
            self.close()
            raise OSError(error.strerror) from None
        self.callback(handle.Close)
        self._keys = win32console.PyConsoleScreenBufferType(handle)

    def is_ours(self) -> bool:
        return self.screen.isatty()

    def discard_typed(self) -> None:
        self._keys.FlushConsoleInputBuffer()

    def read_line(self, deadline: float) -> str | None:
        """Key by key, because the console's own line input cannot be given a deadline."""
        while time.monotonic() < deadline:
            if not self._keys.GetNumberOfConsoleInputEvents():
                time.sleep(0.02)
                continue
            # As an event, because `getwch` gives `à` and the start of an arrow key the same code.
            [event] = self._keys.ReadConsoleInput(1)
            if event.EventType != win32console.KEY_EVENT or not event.KeyDown:
                continue
            key = event.Char or "\0"
            if key == "\x03":
                raise KeyboardInterrupt
            if key in "\r\n":
                self._echo("\n")
                line, self._typed = self._typed, ""
                return line
            if key == "\b" and self._typed:
                self._echo("\b \b" * wcwidth.width(self._typed[-1]))
                self._typed = self._typed[:-1]
            elif key.isprintable():
                self._typed += key
                self._echo(key)
        return None

    def _echo(self, text: str) -> None:
        print(text, end="", file=self.screen, flush=True)
