"""Reads a stream of work a little ahead, and hands it to threads in groups."""

import contextlib
import queue
import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Protocol, TypeVar

# The weights in one group add up to this at most.
FULL = 64
# A group waits this long to be filled. Without the wait, idle threads would take one item each.
_FILLING_SECONDS = 0.02
# Another thread can take a signal, and Python then handles it only when the main one wakes.
_WAKE_SECONDS = 0.2


class Weighed(Protocol):
    # From 1 to `FULL`.
    weight: int


_Item = TypeVar("_Item", bound=Weighed)


class Backlog(Generic[_Item]):
    """`work` gets each group, and passes each of its items to `finish`, `replace` or `put_back`."""

    def __init__(self, work: Callable[[list[_Item]], None], threads: int) -> None:
        self._work, self._pool = work, ThreadPoolExecutor(threads, "fumehood-job")
        self._waiting: deque[_Item] = deque()
        self._finished: queue.SimpleQueue[Sequence[_Item] | BaseException] = queue.SimpleQueue()
        # The weight of the items that wait, and of all that the caller has yet to take.
        self._waiting_weight = self._load = 0
        self._most_load = 2 * threads * FULL
        self._lock = threading.RLock()
        self._has_group, self._has_room = (threading.Condition(self._lock) for _ in range(2))
        # Whether a thread has been asked to take the next group.
        self._is_asked = False
        self._is_read = self._is_closed = False
        self._input_error: BaseException | None = None

    def run(self, items: Iterable[_Item]) -> Generator[_Item, None, None]:
        """Gives the items as they are finished. An error of the input is raised after the last."""
        # Items are read in a thread, so that a result need not wait for the next line of a pipe.
        threading.Thread(target=self._read, args=[items], daemon=True).start()
        while not self._is_read or self._load:
            with contextlib.suppress(queue.Empty):
                finished = self._finished.get(timeout=_WAKE_SECONDS)
                if isinstance(finished, BaseException):
                    raise finished
                with self._lock:
                    self._load -= sum(item.weight for item in finished)
                    self._has_room.notify()
                yield from finished
        if self._input_error:
            raise self._input_error

    def finish(self, items: Sequence[_Item]) -> None:
        if items:
            self._finished.put(items)

    def replace(self, old: _Item, new: _Item) -> None:
        """`new` goes to the front. Raises InterruptedError once the backlog is closed."""
        with self._lock:
            self._add(new, self._waiting.appendleft)
            self._load -= old.weight

    def put_back(self, item: _Item) -> None:
        """For an item whose group took too long: its next is smaller. Raises as `replace` does."""
        with self._lock:
            old, item.weight = item.weight, min(FULL, 2 * item.weight)
            self._add(item, self._waiting.appendleft)
            self._load -= old

    def close(self) -> list[_Item]:
        """Starts no more groups, and gives the items that were waiting."""
        with self._lock:
            self._is_closed = True
            self._has_room.notify()
            waiting, self._waiting = self._waiting, deque()
        self._pool.shutdown(wait=False, cancel_futures=True)
        return [*waiting]

    def _read(self, items: Iterable[_Item]) -> None:
        try:
            for item in items:
                with self._lock:
                    self._add(item, self._waiting.append)
                    self._has_room.wait_for(lambda: self._load < self._most_load or self._is_closed)
        except BaseException as error:
            self._input_error = error
        with self._lock:
            self._is_read = True
            self._has_group.notify()
        self._finished.put(())

    def _add(self, item: _Item, append: Callable[[_Item], None]) -> None:
        if self._is_closed:
            raise InterruptedError
        self._ask_a_thread()
        append(item)
        self._load += item.weight
        self._waiting_weight += item.weight
        if self._waiting_weight >= FULL:
            self._has_group.notify()

    def _ask_a_thread(self) -> None:
        """No thread of the pool waits for input, since Python would wait for it at exit."""
        if not self._is_asked:
            self._pool.submit(self._run_group)
            self._is_asked = True

    def _run_group(self) -> None:
        try:
            if group := self._take_group():
                self._work(group)
        except BaseException as error:
            self._finished.put(error)

    def _take_group(self) -> list[_Item]:
        group, room = [], FULL
        with self._lock:
            self._has_group.wait_for(
                lambda: self._waiting_weight >= FULL or self._is_read, _FILLING_SECONDS
            )
            while self._waiting and self._waiting[0].weight <= room:
                group.append(self._waiting.popleft())
                room -= group[-1].weight
            self._waiting_weight -= FULL - room
            self._is_asked = False
            if self._waiting:
                self._ask_a_thread()
        return group
