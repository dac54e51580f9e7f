"""Shares a few inotify instances among all of a process's trackers.

A user usually has 128 instances, for editors and all other programs too. A tracker gets its own
while the process has few, since a queue that overflows makes each of its readers walk everything.
"""

import ctypes
import fcntl
import os
import select
import struct
import termios
import threading
import time

OVERFLOW = -1  # In place of a watch's number.
WATCH_DROPPED = 0x8000
_MAX_INSTANCES = 12
# For a subscription that is not read while others on its instance are.
_MAX_EVENTS = 1 << 16
_LAG_SECONDS = 0.01
_HEADER = struct.Struct("iIII")
_libc = ctypes.CDLL(None, use_errno=True)

# The watch's number, the mask, the cookie and the name.
Event = tuple[int, int, int, bytes]


class _Instance:
    def __init__(self) -> None:
        self.descriptor = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self.descriptor < 0:
            raise OSError(ctypes.get_errno(), "inotify_init1")
        # The collector can close a subscription at any point, even in a thread that has this lock.
        # So the lock is reentrant, and the sets are replaced and never changed.
        self.lock = threading.RLock()
        self.members: frozenset[Subscription] = frozenset()
        self.watchers: dict[int, frozenset[Subscription]] = {}
        self.read_at = 0.0

    def deal_out(self) -> None:
        """Reads only what is queued by now, so that a flood cannot keep the lock."""
        self.read_at = time.monotonic()
        (size,) = struct.unpack("i", fcntl.ioctl(self.descriptor, termios.FIONREAD, bytes(4)))
        if not size:
            return
        data, offset = os.read(self.descriptor, size), 0
        while offset < len(data):
            number, mask, cookie, length = _HEADER.unpack_from(data, offset)
            offset += _HEADER.size + length
            event = number, mask, cookie, data[offset - length : offset].rstrip(b"\0")
            for member in self.members if number == OVERFLOW else self.watchers.get(number, ()):
                member.events.append(event)
            if mask & WATCH_DROPPED:
                self.watchers.pop(number, None)
        for member in self.members:
            if len(member.events) > _MAX_EVENTS:
                member.events = [(OVERFLOW, 0, 0, b"")]


class Subscription:
    """One reader's watches and events. All readers must watch with the same mask."""

    def __init__(self) -> None:
        """Raises OSError."""
        self.events: list[Event] = []
        self._process = os.getpid()
        # A fork of the host starts afresh, or it would take its parent's notices.
        self._pool_lock, self._pool = _pools.setdefault(self._process, (threading.RLock(), []))
        with self._pool_lock:
            try:
                if len(self._pool) < _MAX_INSTANCES:
                    self._pool.append(_Instance())
            except OSError:  # The user's allowance is used up.
                if not self._pool:
                    raise
            self._instance = min(self._pool, key=lambda each: len(each.members))
            self._instance.members |= {self}

    def add(self, folder: bytes, mask: int) -> int:
        """Gives the watch's number, which is negative on failure."""
        instance = self._instance
        with instance.lock:
            number: int = _libc.inotify_add_watch(instance.descriptor, folder, mask)
            if number >= 0:
                instance.watchers[number] = instance.watchers.get(number, frozenset()) | {self}
            return number

    def has_events(self) -> bool:
        with self._instance.lock:
            # After `close`, the descriptor's number may be another file's.
            if self in self._instance.members:
                self._instance.deal_out()
            return bool(self.events)

    def had_events(self) -> bool:
        """It may miss those of the last moment."""
        if time.monotonic() - self._instance.read_at < _LAG_SECONDS:
            return bool(self.events)
        return self.has_events()

    def take(self) -> list[Event]:
        with self._instance.lock:
            self._instance.deal_out()
            events, self.events = self.events, []
            return events

    def wait(self, seconds: float) -> None:
        """Another reader's event ends the wait too."""
        if not self.events:
            poller = select.poll()
            poller.register(self._instance.descriptor, select.POLLIN)
            poller.poll(seconds * 1000)

    def close(self) -> None:
        instance = self._instance
        if os.getpid() != self._process:
            return
        with self._pool_lock, instance.lock:
            instance.members -= {self}
            if not instance.members:
                self._pool.remove(instance)
                os.close(instance.descriptor)
                return
            for number, watchers in list(instance.watchers.items()):
                instance.watchers[number] = watchers - {self}
                if not instance.watchers[number]:
                    del instance.watchers[number]
                    _libc.inotify_rm_watch(instance.descriptor, number)


# By process.
_pools: dict[int, tuple[threading.RLock, list[_Instance]]] = {}
