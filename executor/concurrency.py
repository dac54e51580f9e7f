"""Running calls side by side: waiting that can be cancelled, and batches that keep their order."""

import contextlib
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

# Sandboxes that one supervisor runs at once. Further calls wait their turn.
MAX_AT_ONCE = 32
_POLL_SECONDS = 0.05

_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


@contextlib.contextmanager
def turn(gate: "threading.Lock | threading.Semaphore", cancel: threading.Event) -> Iterator[bool]:
    """Holds `gate`, or yields False if the caller gave up first."""
    held = False
    while not (held or cancel.is_set()):
        held = gate.acquire(timeout=_POLL_SECONDS)
    try:
        yield held
    finally:
        if held:
            gate.release()


def in_order(
    work: Callable[[_Item], _Answer], items: Iterable[_Item], jobs: int, cancel: threading.Event
) -> Iterator[_Answer]:
    """`map` on `jobs` threads. It reads only a little ahead, and sets `cancel` when it is left."""
    from concurrent.futures import Future, ThreadPoolExecutor

    pending: queue.Queue[Future[_Answer] | BaseException | None] = queue.Queue(2 * jobs)

    def feed() -> None:
        # In a thread, so that an answer need not wait for the next line of a pipe.
        try:
            for item in items:
                pending.put(pool.submit(work, item))
            pending.put(None)
        except BaseException as error:
            pending.put(error)

    pool = ThreadPoolExecutor(jobs, "fumehood-job")
    threading.Thread(target=feed, daemon=True).start()
    try:
        while (answer := pending.get()) is not None:
            if isinstance(answer, BaseException):
                raise answer
            yield answer.result()
    finally:
        cancel.set()
        pool.shutdown(cancel_futures=True)
