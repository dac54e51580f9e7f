"""Maps a function over a stream of items in threads, with bounded memory."""

import contextlib
import queue
import threading
from collections.abc import Callable, Generator, Iterable
from typing import TypeVar

# Another thread can take a signal, and Python then handles it only when the main one wakes.
_WAKE_SECONDS = 0.2
_Item = TypeVar("_Item")
_Answer = TypeVar("_Answer")


def thread_map(
    work: Callable[[_Item], _Answer],
    items: Iterable[_Item],
    threads: int,
    stop: Callable[[], None],
    *,
    in_order: bool,
) -> Generator[_Answer, None, None]:
    """Reads only a few items ahead, and calls `stop` when the generator ends or is closed."""
    if threads == 1 and in_order:
        yield from map(work, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor, wait

    pending: queue.SimpleQueue[Future[_Answer] | BaseException | None] = queue.SimpleQueue()
    room = threading.Semaphore(2 * threads)
    pool = ThreadPoolExecutor(threads, "fumehood-job")

    def feed() -> None:
        # Items are read in a thread, so that an answer need not wait for the next line of a pipe.
        ending = None
        try:
            for item in items:
                answer = pool.submit(work, item)
                if in_order:
                    pending.put(answer)
                else:
                    answer.add_done_callback(pending.put)
                room.acquire()
        except BaseException as error:
            ending = error
        pool.shutdown()
        pending.put(ending)

    threading.Thread(target=feed, daemon=True).start()
    try:
        for answer in iter(lambda: _next_of(pending), None):
            if isinstance(answer, BaseException):
                raise answer
            while not wait([answer], _WAKE_SECONDS).done:
                pass
            room.release()
            yield answer.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
        room.release()  # The feeder then finds the pool shut, and ends.
        stop()


def _next_of(pending: queue.SimpleQueue[_Item]) -> _Item:
    while True:
        with contextlib.suppress(queue.Empty):
            return pending.get(timeout=_WAKE_SECONDS)
