"""`run --jobs`: calls side by side, with their results in the order of the input."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

# Another thread can take a signal, and Python then handles it only when the main one wakes.
_WAKE_SECONDS = 0.2
_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


def in_order(
    work: Callable[[_Item], _Answer], items: Iterable[_Item], jobs: int, stop: Callable[[], None]
) -> Generator[_Answer, None, None]:
    """`map` on `jobs` threads. It reads only a little ahead, and calls `stop` when it is left."""
    if jobs == 1:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor, wait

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
        while (answer := _next_of(pending)) is not None:
            if isinstance(answer, BaseException):
                raise answer
            while not wait([answer], _WAKE_SECONDS).done:
                pass
            yield answer.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        stop()


def _next_of(pending: queue.Queue[_Item]) -> _Item:
    while True:
        with contextlib.suppress(queue.Empty):
            return pending.get(timeout=_WAKE_SECONDS)
