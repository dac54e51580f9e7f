"""Reads one call's denials from the unified log. Delivery is best effort, so some may be lost."""

import contextlib
import errno
import json
import re
import subprocess
import threading
from collections.abc import Iterable
from dataclasses import replace

from fumehood.profiles.job import Attempt, Outcome

_MAX_ATTEMPTS = 1000
_START_SECONDS = 2.0
_DELIVERY_SECONDS = 0.5
_DENIAL = re.compile(r"\) deny(?:\(\d+\))? (\S+) (.+)", re.DOTALL)
# Seatbelt always says EPERM. `denials` knows a sandbox's refusals by the numbers that Linux gives.
_KINDS = {
    "file-read": ("read", errno.ENOENT),
    "file-write": ("write", errno.EROFS),
    "network-outbound": ("connect", errno.ENETUNREACH),
}


def attempt_in(line: bytes, tag: str) -> Attempt | None:
    """The denial in one line of `log stream --style ndjson`, if the kernel wrote it for `tag`."""
    try:
        entry = json.loads(line)
    except ValueError:
        return None
    match entry:
        case {"processID": 0, "eventMessage": str(message)} if message.endswith(tag):
            found = _DENIAL.search(message.removesuffix(tag).rstrip())
            for family, (operation, number) in _KINDS.items():
                if found and found[1].startswith(family):
                    return Attempt(operation, found[2].removeprefix("remote:"), number)
    return None


class DenialLog(contextlib.ExitStack):
    """Follows the log until it is closed. It only explains, so its failure stops no call."""

    def __init__(self, program: str, tag: str) -> None:
        super().__init__()
        self.attempts: list[Attempt] = []
        self.worked = False
        self._tag = tag
        self._spoke = threading.Event()
        predicate = f'processID == 0 AND eventMessage ENDSWITH "{tag}"'
        try:
            process = subprocess.Popen(
                [program, "stream", "--style", "ndjson", "--predicate", predicate],
                env={},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
            )
        except OSError:
            return
        self.enter_context(process)
        reader = threading.Thread(target=self._read, args=(process.stdout,), daemon=True)
        reader.start()
        self.callback(self._finish, process, reader)
        self._spoke.wait(_START_SECONDS)  # It prints a heading once it is listening.

    def added_to(self, outcome: Outcome) -> Outcome:
        self.close()
        missing = [] if self.worked else ["unified-log"]
        applied = replace(outcome.enforcement, missing=missing)
        return replace(outcome, enforcement=applied, observed=tuple(self.attempts))

    def _read(self, lines: Iterable[bytes]) -> None:
        for line in lines:
            self._spoke.set()
            attempt = attempt_in(line, self._tag)
            if attempt and len(self.attempts) < _MAX_ATTEMPTS and attempt not in self.attempts:
                self.attempts.append(attempt)
        self._spoke.set()

    def _finish(self, process: subprocess.Popen[bytes], reader: threading.Thread) -> None:
        try:
            process.wait(_DELIVERY_SECONDS)
        except subprocess.TimeoutExpired:
            self.worked = True  # A stream ends by itself only when it is refused.
        finally:
            process.kill()
            reader.join()
