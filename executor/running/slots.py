"""Makes calls wait until few enough run, and the process has the descriptors for one more."""

import contextlib
import threading
from collections.abc import Iterator

from fumehood.executor.call import INTERRUPTED, Call
from fumehood.executor.common.concurrency import PerProcess
from fumehood.profiles import descriptors

# The most that one call holds as it starts, and that two dozen connections add.
_FOR_A_CALL, _FOR_A_NETWORK = 24, 48
_POLL_SECONDS = 0.05


class _Descriptors:
    """Those that running calls may need. All supervisors share them."""

    def __init__(self) -> None:
        self.reserved = 0
        self.lock = threading.RLock()

    def has_room(self, needed: int) -> bool:
        """A call that runs may not have opened its own yet. One alone is always tried."""
        return not self.reserved or descriptors.free() >= self.reserved + needed


_descriptors = PerProcess(_Descriptors)


class Slots:
    """One supervisor's places for running calls."""

    def __init__(self, count: int) -> None:
        self._free, self._shared = count, _descriptors()
        self._freed = threading.Condition(self._shared.lock)

    @contextlib.contextmanager
    def turn(self, call: Call) -> Iterator[None]:
        """Rejects the call if its caller gives up first. A server would keep a place for ever."""
        if call.is_rejected or call.is_server or not (needed := self._take(call)):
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
        """The descriptors that it has reserved with its place."""
        needed = _FOR_A_CALL + _FOR_A_NETWORK * call.has_network
        with self._shared.lock:
            while not call.cancel.is_set():
                if self._free and self._shared.has_room(needed):
                    self._free -= 1
                    self._shared.reserved += needed
                    return needed
                self._freed.wait(_POLL_SECONDS)
        call.reject(INTERRUPTED)
        return 0
