"""Makes calls wait until the process has the descriptors for them. All supervisors share this."""

import contextlib
import threading
from collections.abc import Iterator

from fumehood.executor.concurrency import PerProcess
from fumehood.profiles import descriptors

# The most that one call holds as it starts, and that two dozen connections add.
_FOR_A_CALL, _FOR_A_NETWORK = 24, 48
_POLL_SECONDS = 0.05


class _Running:
    """The descriptors that running calls may need."""

    def __init__(self) -> None:
        self.reserved = 0
        self.changed = threading.Condition()

    def has_room(self, needed: int) -> bool:
        """A call that runs may not have opened its own yet. One alone is always tried."""
        return not self.reserved or descriptors.free() >= self.reserved + needed


_running = PerProcess(_Running)


@contextlib.contextmanager
def descriptors_for_a_call(cancel: threading.Event, *, has_network: bool) -> Iterator[bool]:
    """Yields False if the caller gave up first."""
    running, needed = _running(), _FOR_A_CALL + _FOR_A_NETWORK * has_network
    with running.changed:
        while not ((held := running.has_room(needed)) or cancel.is_set()):
            running.changed.wait(_POLL_SECONDS)
        running.reserved += needed * held
    try:
        yield held
    finally:
        with running.changed:
            running.reserved -= needed * held
            running.changed.notify()
