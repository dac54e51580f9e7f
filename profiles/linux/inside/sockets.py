"""Makes sockets in the sandbox's network namespace, for the supervisor's gateway to use."""

import _socket
import _thread
import contextlib

from fumehood.profiles.inside import channel

RESOLVER = "127.0.0.53"
# The gateway gives each name an address that starts so.
NAMED = "127.77."


def _listener() -> _socket.socket:
    """An IPv6 socket, which can serve both versions, unless the kernel has no IPv6."""
    try:
        return _socket.socket(_socket.AF_INET6)
    except OSError:
        return _socket.socket()


class Sockets:
    """Process 1's sockets for the gateway. No tool gets any of them."""

    def __init__(self, link: _socket.socket, ports: list[int]) -> None:
        """Passes out one socket for `announce`, one for DNS, and one for each port."""
        self._news, far = _socket.socketpair(_socket.AF_UNIX, _socket.SOCK_SEQPACKET)
        self._lock = _thread.allocate_lock()
        made = [far, _socket.socket(type=_socket.SOCK_DGRAM), *(_listener() for _ in ports)]
        channel.send_bytes(link, b"sockets\n", [each.fileno() for each in made])
        for each in made:
            each.close()

    def announce(self, address: str, port: int) -> bool:
        """Tells the gateway that a tool is about to connect. False if the gateway will refuse."""
        with self._lock:
            spare = _socket.socket()
            try:
                channel.send_bytes(self._news, f"{address} {port}".encode(), [spare.fileno()])
            finally:
                spare.close()
            return self._news.recv(1) != b"\0"


def hand_out_socket(family: int, reply_to: int) -> None:
    """Through this socket the supervisor reaches a server in here, for a published port."""
    with contextlib.closing(channel.adopt(reply_to)) as line, contextlib.suppress(OSError):
        made = _socket.socket(family)
        with contextlib.closing(made):
            channel.send_bytes(line, b".", [made.fileno()])
