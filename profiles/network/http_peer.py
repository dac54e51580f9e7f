"""One side of an HTTP connection. It never blocks, so one thread can serve both directions."""

import select
import socket
import ssl
from collections.abc import Callable

import h11

from fumehood.profiles.network.host_sniffing import MAX_HEAD_BYTES

IDLE_SECONDS = 900
_CHUNK = 1 << 16
_LATER = (BlockingIOError, ssl.SSLWantReadError, ssl.SSLWantWriteError)


class Peer:
    """A socket, and its place in HTTP. `count` gets the bytes that came, and those that went."""

    def __init__(
        self,
        wire: socket.socket,
        role: type[h11.CLIENT] | type[h11.SERVER],
        count: Callable[[int, int], None] = lambda *_: None,
    ) -> None:
        wire.setblocking(False)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wire, self.http, self._count = wire, h11.Connection(role, MAX_HEAD_BYTES), count
        self.unsent = memoryview(b"")
        # Set once a write has failed. What the peer sent before that can still be read.
        self.is_broken = False

    def read(self) -> bytes | None:
        """Raw bytes: None if nothing has come, and empty at the end. Raises OSError."""
        try:
            piece = self.wire.recv(_CHUNK)
        except _LATER:
            return None
        if not piece and self.http.their_role is h11.SERVER:
            self.wire.getpeername()  # It fails after a reset, which TLS reports as an end.
        self._count(len(piece), 0)
        return piece

    def receive(self) -> object:
        """None if nothing has come. Raises OSError or h11.RemoteProtocolError."""
        while (event := self.http.next_event()) is h11.NEED_DATA:
            piece = self.read()
            if piece is None:
                return None
            self.http.receive_data(piece)
        return event

    def write(self, data: bytes) -> None:
        """Queues raw bytes for `send`."""
        if not self.is_broken:
            self._count(0, len(data))
            self.unsent = memoryview(bytes(self.unsent) + data)

    def queue(self, *events: h11.Event) -> None:
        self.write(b"".join(self.http.send(event) or b"" for event in events))

    def send(self) -> bool:
        """Whether the queue became shorter."""
        if not self.unsent:
            return False
        try:
            self.unsent = self.unsent[self.wire.send(self.unsent) :]
        except _LATER:
            return False
        except OSError:
            self.stop_sending()
        return True

    def stop_sending(self) -> None:
        self.unsent, self.is_broken = memoryview(b""), True

    def start_next_request(self) -> bool:
        """Prepares the connection for another request. False if it cannot be reused."""
        is_done = self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}
        if is_done and not self.unsent:
            self.http.start_next_cycle()
        return is_done and not self.unsent

    def has_unread_data(self) -> bool:
        return bool(self.http.trailing_data[0] or wait({self: select.POLLIN}, 0))


def wait(wanted: dict[Peer, int], seconds: float) -> dict[int, int]:
    """Waits for these events, or for room to send. Gives what happened, by descriptor."""
    poller = select.poll()
    for peer, events in wanted.items():
        if peer.unsent:
            events |= select.POLLOUT
        if events:
            poller.register(peer.wire, events)
    return dict(poller.poll(seconds * 1000))
