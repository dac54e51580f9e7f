"""One thread that waits on sockets, and a bounded number that each serve a connection."""

import contextlib
import select
import socket
import threading
import time
from collections.abc import Callable

from fumehood.profiles import descriptors, forks
from fumehood.profiles.network.relay import interrupt, undelivered

# Further connections wait in the kernel's queue.
MAX_CONNECTIONS = 256
_LEFT_TO_THE_HOST = 32
BACKLOG = 1024
_PAUSE_SECONDS = 0.02
_ABANDONED_SECONDS = 2
# After the clients have exited, uploads are given up if none moves for this long.
STALLED_SECONDS = 10


class Link(contextlib.ExitStack):
    """The sockets of one connection. Leaving its `with` block closes them."""

    def __init__(self) -> None:
        super().__init__()
        self._sockets: list[socket.socket] = []
        self._is_ended = False
        # For tallies, which must not keep the sockets alive.
        self.key = object()
        self.active_at = time.monotonic()
        # Set when the client has nothing more to send.
        self.is_sent = threading.Event()
        # Once the client has exited, a reply would make its kernel drop the rest of its upload.
        self.drops_replies = False
        self.on_cut: Callable[[], None] = lambda: None
        self.callback(self.is_sent.set)
        self.callback(lambda: forks.close(*self._sockets))

    def hold(self, new: socket.socket) -> socket.socket:
        with forks.no_fork:
            self._sockets = [*(each for each in self._sockets if each.fileno() >= 0), new]
            forks.private(new)
            if self._is_ended:
                interrupt(new)
        return new

    def undelivered(self) -> int:
        with forks.no_fork:
            return sum(map(undelivered, self._sockets))

    def is_delivered(self) -> bool:
        """Whether the server has all that the client will ever send."""
        return self.is_sent.is_set() and not self.undelivered()

    def end(self, *, gently: bool = False) -> None:
        """`gently` lets out what the kernel holds already."""
        with forks.no_fork:  # So that no socket is closed, and its number used again, meanwhile.
            self._is_ended = True
            interrupt(*self._sockets, resetting=not gently)


class Listening:
    """Serves sockets on its thread, and closes them at the end."""

    def __init__(self) -> None:
        self._handlers: dict[socket.socket, Callable[[], bool]] = {}
        self._listeners: set[socket.socket] = set()
        self._links: dict[Link, None] = {}  # The oldest comes first.
        self._is_closing = False
        self._woken, self._waker = forks.private_sockets()
        self._thread = threading.Thread(target=self._wait, name="fumehood-network", daemon=True)

    def start(self) -> None:
        """From here on, only a handler may add sockets."""
        self._thread.start()

    def watch(self, each: socket.socket, handler: Callable[[], bool]) -> None:
        """The handler must not block. It gives False when the socket is to be watched no more."""
        each.setblocking(False)
        self._handlers[each] = handler

    def listen(self, listener: socket.socket, serve: Callable[[Link, socket.socket], None]) -> None:
        def run(link: Link, client: socket.socket) -> None:
            try:
                with contextlib.suppress(OSError), link:
                    serve(link, client)
            finally:
                self._links.pop(link, None)

        def accept() -> bool:
            if self._is_full():
                oldest = self._abandoned()
                if oldest is None:
                    return True
                oldest.end()
                self._links.pop(oldest, None)
            link = Link()
            with forks.no_fork:
                client = link.hold(listener.accept()[0])
            client.settimeout(None)  # Not the host program's default timeout.
            self._links[link] = None
            try:
                threading.Thread(target=run, args=(link, client), daemon=True).start()
            except RuntimeError:  # The host has no thread to spare.
                self._links.pop(link, None)
                link.close()
            return True

        listener.listen(BACKLOG)
        self._listeners.add(listener)
        self.watch(listener, accept)

    def close(self, may_wait: Callable[[], bool] = bool) -> None:
        """While `may_wait` gives True, what the clients have sent is still delivered."""
        if self._is_closing:
            return
        self._is_closing = True
        if self._thread.ident:
            self._waker.send(b".")
            self._thread.join()
        forks.close(*self._handlers, self._woken, self._waker)
        links = list(self._links)
        for link in links:
            link.drops_replies = True
        _await_delivery(links, may_wait)
        for link in links:
            is_delivered = link.is_delivered()
            if not is_delivered:
                link.on_cut()
            link.end(gently=is_delivered)

    def _abandoned(self) -> Link | None:
        """A connection that only a silent server keeps open, and that can make room for another."""
        long_ago = time.monotonic() - _ABANDONED_SECONDS
        links = (link for link in list(self._links) if link.active_at < long_ago)
        return next((link for link in links if link.is_delivered()), None)

    def _is_full(self) -> bool:
        """A child's connections must not use up the host's descriptors."""
        count = len(self._links)
        return count >= MAX_CONNECTIONS or (count > 1 and descriptors.free() < _LEFT_TO_THE_HOST)

    def _wait(self) -> None:
        last_rounds = MAX_CONNECTIONS
        while last_rounds:
            is_full = self._is_full() and not self._abandoned()
            is_last = self._is_closing
            watched = {
                s.fileno(): s for s in self._handlers if not (is_full and s in self._listeners)
            }
            poller = select.poll()
            for descriptor in watched if is_last else [*watched, self._woken.fileno()]:
                poller.register(descriptor, select.POLLIN)
            # At the end, take what has arrived: a child may connect, send and exit at once.
            ready = poller.poll(0 if is_last else _PAUSE_SECONDS * 1000 if is_full else None)
            if is_last:
                last_rounds = last_rounds - 1 if ready else 0
            for each in (watched[descriptor] for descriptor, _ in ready if descriptor in watched):
                try:
                    if not self._handlers[each]():
                        del self._handlers[each]
                        forks.close(each)
                except BlockingIOError:
                    continue
                except OSError:  # No descriptor is free, or the client has gone already.
                    time.sleep(_PAUSE_SECONDS)


def _await_delivery(links: list[Link], may_wait: Callable[[], bool]) -> None:
    earlier, moved_at = None, time.monotonic()
    while may_wait() and time.monotonic() < moved_at + STALLED_SECONDS:
        links = [link for link in links if not link.is_delivered()]
        if not links:
            return
        progress = [(link.active_at, link.undelivered()) for link in links]
        if progress != earlier:
            earlier, moved_at = progress, time.monotonic()
        if links[0].is_sent.is_set():
            time.sleep(_PAUSE_SECONDS / 10)
        else:
            links[0].is_sent.wait(_PAUSE_SECONDS)
