"""Concurrent calls: waits that can be cancelled, closing, forks, signals and asyncio."""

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

# One supervisor runs at most this many sandboxes at once. Further calls wait.
MAX_AT_ONCE = 32
_MAX_THREADS = 256
_POLL_SECONDS = 0.05
_CLOSING_SECONDS = 120
_T = TypeVar("_T")


class PerProcess(Generic[_T]):
    """A value made on first use, and again after a fork, which copies locks without holders."""

    def __init__(self, make: Callable[[], _T]) -> None:
        self._make = make
        self._made: dict[int, _T] = {}

    def __call__(self) -> _T:
        return self.if_made() or self._made.setdefault(os.getpid(), self._make())

    def if_made(self) -> _T | None:
        return self._made.get(os.getpid())


@contextlib.contextmanager
def turn(lock: "threading.Lock", cancel: threading.Event) -> Iterator[bool]:
    """Holds `lock` and yields True, or yields False if `cancel` is set first."""
    held = False
    while not (held or cancel.is_set()):
        held = lock.acquire(timeout=_POLL_SECONDS)
    try:
        yield held
    finally:
        if held:
            lock.release()


class Callers:
    """The calls in progress on a supervisor. Closing cancels them, and the last one cleans up."""

    def __init__(self, *closers: Callable[[], None]) -> None:
        self._closers = closers
        self._active: list[tuple[int, threading.Event]] = []
        self._lock = threading.RLock()
        self._changed = threading.Condition(self._lock)
        self.is_closed = False

    @contextlib.contextmanager
    def entering(self, cancel: threading.Event) -> Iterator[None]:
        with self._lock:
            if self.is_closed:
                raise ConfigurationError("this supervisor is closed; make a new one")
            caller = (threading.get_ident(), cancel)
            self._active.append(caller)
        try:
            yield
        finally:
            with self._lock:
                self._active.remove(caller)
                if self.is_closed:
                    if not self._active:
                        self._clean_up()
                    self._changed.notify_all()

    def close(self) -> None:
        """Waits for all but this thread's own call, which a signal handler may have interrupted."""
        with self._lock:
            self.is_closed = True
            me = threading.get_ident()
            if not self._active:
                self._clean_up()
            for _, cancel in self._active:
                cancel.set()
            self._changed.wait_for(lambda: all(t == me for t, _ in self._active), _CLOSING_SECONDS)

    def _clean_up(self) -> None:
        for close in self._closers:
            close()


def uninterrupted(work: Callable[[], object], cancel: threading.Event) -> None:
    """Runs `work` to its end. A signal's exception sets `cancel`, and is raised afterwards.

    Python runs signal handlers in the main thread alone, so the work is done in another.
    """
    if threading.current_thread() is not threading.main_thread():
        work()
        return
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
            done.wait(_POLL_SECONDS)  # Gives a thread that was starting time to get its `ident`.
    if errors:
        raise errors[0]


def _new_pool() -> "ThreadPoolExecutor":
    """We need our own pool, because calls that wait for approval would fill asyncio's."""
    from concurrent.futures import ThreadPoolExecutor

    return ThreadPoolExecutor(_MAX_THREADS, "fumehood-call")


_pool = PerProcess(_new_pool)


async def in_thread(work: "Callable[[threading.Event, asyncio.AbstractEventLoop], _T]") -> _T:
    """Runs `work` in a thread. Cancelling sets its event, and waits until it has ended."""
    import asyncio

    cancel = threading.Event()
    loop = asyncio.get_running_loop()
    task = loop.run_in_executor(_pool(), contextvars.copy_context().run, work, cancel, loop)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        cancel.set()
        while not task.done():  # anyio cancels again at every wait.
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        raise
