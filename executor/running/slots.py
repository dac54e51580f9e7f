"""Makes calls wait until few enough run, and the process has the descriptors for one more."""

import contextlib
import threading
from collections.abc import Iterator

from fumehood.executor.call import INTERRUPTED, Call
from fumehood.executor.common.concurrency import PerProcess
from fumehood.profiles import descriptors

# The most descriptors that one call holds as it starts, and that two dozen connections add.
_FOR_A_CALL, _FOR_A_NETWORK = 24, 48
_POLL_SECONDS = 0.05


class _Descriptors:
    """Counts the descriptors that running calls may need, over all supervisors."""

    def __init__(self) -> None:
        self.reserved = 0
        self.lock = threading.RLock()

    def has_room(self, needed: int) -> bool:
        """A running call may not have opened its descriptors yet. A lone call is always tried."""
        return not self.reserved or descriptors.free() >= self.reserved + needed


_descriptors = PerProcess(_Descriptors)


class Slots:
    def __init__(self, count: int) -> None:
        self._free, self._shared = count, _descriptors()
        self._freed = threading.Condition(self._shared.lock)

    @contextlib.contextmanager
    def turn(self, call: Call) -> Iterator[None]:
        """Rejects the call if its caller gives up first. A server would keep a place for ever."""
        needed = 0 if call.is_rejected or call.is_server else self._take(call)
        if not needed:
            yield
            return
        try:
            yield
        finally:
            with self._shared.lock:
                self._free += 1
                self._shared.reserved -= needed
                self._freed.notify()

    def _take(self, call: Call) -> int:
        """Waits for a slot. Gives the number of descriptors reserved, or 0 if cancelled."""
        needed = _FOR_A_CALL + (_FOR_A_NETWORK if call.has_network else 0)
        with self._shared.lock:
            while not call.cancel.is_set():
                if self._free and self._shared.has_room(needed):
                    self._free -= 1
                    self._shared.reserved += needed
                    return needed
                self._freed.wait(_POLL_SECONDS)
        call.reject(INTERRUPTED)
        return 0
