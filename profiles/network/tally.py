"""What went through the gateway during one call. Its size is bounded, whatever the child does."""

import threading
from collections.abc import Callable
from typing import NamedTuple

from fumehood.profiles.job import Connection, Refusal, Traffic

# Past this many, connections to one host and port are added up, and past twice as many, all are.
_MAX_ROWS = 1000
_MAX_REFUSALS = 50


class Destination(NamedTuple):
    name: str
    port: int | None


class Tally:
    """Counts one call's traffic. It is thread-safe."""

    def __init__(self, ask: Callable[[str, int, threading.Event], bool] | None) -> None:
        self.ask = ask
        # Set at its end, so that a question is withdrawn.
        self.ended = threading.Event()
        self._rows: dict[object, list[int]] = {}
        self._labels: dict[object, tuple[Destination, bool]] = {}
        self._looked_up: dict[str, str] = {}
        self._refusals: dict[Refusal, None] = {}
        self._lock = threading.Lock()

    def count(self, key: object, to: Destination, allowed: bool, sent: int, received: int) -> None:
        """`key` tells one connection from another."""
        with self._lock:
            if key not in self._rows and len(self._rows) >= _MAX_ROWS:
                key = to, allowed
            if key not in self._rows and len(self._rows) >= 2 * _MAX_ROWS:
                to = Destination("(other hosts)", None)
                key = to, allowed
            row = self._rows.setdefault(key, [0, 0])
            row[:] = row[0] + sent, row[1] + received
            self._labels[key] = to, allowed and self._labels.get(key, (to, True))[1]

    def note_look_up(self, name: str, cause: str) -> None:
        """Records the look-up of a name that is not allowed."""
        with self._lock:
            if len(self._looked_up) < _MAX_ROWS:
                self._looked_up[name] = cause

    def note(self, refusal: Refusal) -> None:
        with self._lock:
            if len(self._refusals) < _MAX_REFUSALS:
                self._refusals[refusal] = None

    def traffic(self) -> Traffic:
        with self._lock:
            rows = [Connection(*to, ok, *self._rows[key]) for key, (to, ok) in self._labels.items()]
            tried = {row.host for row in rows}
            only_looked_up = [name for name in self._looked_up if name not in tried]
            refusals = [Refusal(name, None, self._looked_up[name]) for name in only_looked_up]
            return Traffic(
                (*rows, *(Connection(name, None, False, 0, 0) for name in only_looked_up)),
                (*self._refusals, *refusals),
            )
