"""Lets threads that would poll sleep instead, while one thread asks their questions for them.

The kernel sends no notice when a sleeping job wakes, so someone has to look. Most of the cost of a
look is that of waking a thread, which all of a process's supervisors share in this way.
"""

import threading
import time
from collections.abc import Callable

from fumehood.executor.common.concurrency import PerProcess

TICK_SECONDS = 0.05


class _Poller:
    def __init__(self) -> None:
        self._questions: dict[threading.Event, Callable[[], bool]] = {}
        self._lock = threading.Lock()
        self._is_running = False

    def wait(self, has_work: Callable[[], bool], seconds: float, woken: threading.Event) -> bool:
        """False at once if its thread cannot start."""
        with self._lock:
            if not self._is_running:
                try:
                    threading.Thread(target=self._poll, name="fumehood-idle", daemon=True).start()
                except RuntimeError:
                    return False
                self._is_running = True
            self._questions[woken] = has_work
        woken.wait(seconds)
        del self._questions[woken]
        return True

    def _poll(self) -> None:
        while True:
            time.sleep(TICK_SECONDS)
            with self._lock:
                questions = self._questions.copy()
                if not questions:
                    self._is_running = False
                    return
            for woken, has_work in questions.items():
                if _ask(has_work):
                    woken.set()


_poller = PerProcess(_Poller)


class Idler:
    """For one thread. `has_work` is called from another, so it must be quick and never wait."""

    def __init__(self) -> None:
        self._woken = threading.Event()

    def wait(self, has_work: Callable[[], bool], seconds: float) -> None:
        """Waits for one tick, or for up to `seconds` while `has_work` stays false."""
        if _ask(has_work) or not _poller().wait(has_work, seconds, self._woken):
            self._woken.wait(TICK_SECONDS)
        self._woken.clear()

    def wake(self) -> None:
        self._woken.set()


def _ask(has_work: Callable[[], bool]) -> bool:
    try:
        return has_work()
    except Exception:  # It takes no locks, so it may meet a file that is just being closed.
        return True
