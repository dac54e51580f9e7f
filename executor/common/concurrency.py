"""Calls side by side: waits that can be cancelled, closing, forks, signals and asyncio."""

import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Generic, TypeVar

from fumehood.executor.errors import ConfigurationError

if TYPE_CHECKING:
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

# Sandboxes that one supervisor runs at once. Further calls wait their turn.
MAX_AT_ONCE = 32
_MAX_THREADS = 256
_POLL_SECONDS = 0.05
_CLOSING_SECONDS = 120
_T = TypeVar("_T")


class PerProcess(Generic[_T]):
    """Made on first use, and again after a fork, which copies locks but not their holders."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._made: dict[int, _T] = {}

    def __call__(self) -> _T:
        return self.if_made() or self._made.setdefault(os.getpid(), self._make())

    def if_made(self) -> _T | None:
        return self._made.get(os.getpid())


@contextlib.contextmanager
def turn(gate: "threading.Lock", cancel: threading.Event) -> Iterator[bool]:
    """Holds `gate`, or yields False if the caller gave up first."""
    held = False
    while not (held or cancel.is_set()):
        held = gate.acquire(timeout=_POLL_SECONDS)
    try:
        yield held
    finally:
        if held:
            gate.release()


class Callers:
    """Whoever is using a supervisor now. Closing cancels them all, and the last out tidies up."""

    def __init__(self, *closers: Callable[[], None]) -> None:
        self._closers = closers
        self._inside: list[tuple[int, threading.Event]] = []
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self.is_closed = False

    @contextlib.contextmanager
    def entering(self, cancel: threading.Event) -> Iterator[None]:
        with self._lock:
            if self.is_closed:
                raise ConfigurationError("this supervisor is closed; make a new one")
            self._inside.append(caller := (threading.get_ident(), cancel))
        try:
            yield
        finally:
            with self._lock:
                self._inside.remove(caller)
                if self.is_closed:
                    if not self._inside:
                        self._tidy_up()
                    self._changed.notify_all()

    def close(self) -> None:
        """Waits for all but this thread's own call, which a signal handler may have interrupted."""
        with self._lock:
            self.is_closed, me = True, threading.get_ident()
            if not self._inside:
                self._tidy_up()
            for _, cancel in self._inside:
                cancel.set()
            self._changed.wait_for(lambda: all(t == me for t, _ in self._inside), _CLOSING_SECONDS)

    def _tidy_up(self) -> None:
        for close in self._closers:
            close()


def uninterrupted(work: Callable[[], None], cancel: threading.Event) -> None:
    """A signal's exception sets `cancel`, and is raised only once the work is done.

    Python runs signal handlers in the main thread alone, so the work is done in another.
    """
    if threading.current_thread() is not threading.main_thread():
        return work()
    errors: list[BaseException] = []
    done = threading.Event()

    def run() -> None:
        try:
            work()
        except BaseException as error:
            errors.append(error)
        done.set()

    thread = threading.Thread(target=run, name="fumehood-apply")
    while not done.is_set():
        try:
            if thread.ident is None:
                thread.start()
            done.wait()
        except BaseException as error:
            cancel.set()
            errors.insert(0, error)
            done.wait(_POLL_SECONDS)  # Lets a thread that was just starting show itself.
    if errors:
        raise errors[0]
    return None


def _new_pool() -> "ThreadPoolExecutor":
    """Not asyncio's own small pool, which calls that wait for approval would fill."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, "fumehood-call")


_pool = PerProcess(_new_pool)


async def in_thread(work: "Callable[[threading.Event, asyncio.AbstractEventLoop], _T]") -> _T:
    """Cancelling sets the event, and waits until the tree is gone and the outcome is logged."""
    import asyncio

    cancel, loop = threading.Event(), asyncio.get_running_loop()
    task = loop.run_in_executor(_pool(), contextvars.copy_context().run, work, cancel, loop)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancel.set()
        while not task.done():  # anyio cancels again at every wait.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
