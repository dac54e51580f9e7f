"""The user's console, for the approver. It is opened by name, as stdin may carry proposals."""

# Checked on every platform, though only Windows has some of these names.
# mypy: disable-error-code="attr-defined"

import contextlib
import msvcrt
import time

# A function or arrow key comes as one of these, then a code that may look like a letter.
_KEY_PREFIXES = "\x00\xe0"


class Console(contextlib.ExitStack):
    """Reads a line with a deadline, and shows the question."""

    _typed = ""  # Kept from one wait to the next.

    def __init__(self) -> None:
        super().__init__()
        self.screen = self.enter_context(open("CONOUT$", "w", encoding="utf-8"))  # noqa: SIM115

    def is_ours(self) -> bool:
        return self.screen.isatty()

    def discard_typed(self) -> None:
        while msvcrt.kbhit():
            msvcrt.getwch()

    def read_line(self, deadline: float) -> str | None:
        """Key by key, because the console's own line input cannot be given a deadline."""
        while time.monotonic() < deadline:
            if not msvcrt.kbhit():
                time.sleep(0.02)
                continue
            key = msvcrt.getwch()
            if key == "\x03":
                raise KeyboardInterrupt
            if key in "\r\n":
                self._echo("\n")
                line, self._typed = self._typed, ""
                return line
            if key in _KEY_PREFIXES:
                msvcrt.getwch()
            elif key == "\b" and self._typed:
                self._typed = self._typed[:-1]
                self._echo("\b \b")
            elif key.isprintable():
                self._typed += key
                self._echo(key)
        return None

    def _echo(self, text: str) -> None:
        print(text, end="", file=self.screen, flush=True)
