"""Opens ports of a persistent sandbox on the host's loopback."""

import functools
import socket
from collections.abc import Callable, Iterable

from fumehood.profiles import forks
from fumehood.profiles.network.listening import Link, Listening
from fumehood.profiles.network.relay import relay


def publish(ports: Iterable[int], connect: Callable[[int], socket.socket | None]) -> Listening:
    """`connect` gives a connection to that port in the sandbox. Raises OSError, naming the port."""

    def serve(port: int, link: Link, client: socket.socket) -> None:
        if server := connect(port):
            relay(client, link.hold(server), bytes, bytes)
        else:
            link.end()

    listening = Listening()
    for port in ports:
        try:
            with forks.no_fork:
                listener = forks.private(socket.create_server(("127.0.0.1", port)))
        except OSError as error:
            listening.close()
            raise OSError(f"port {port} cannot be opened: {error.strerror}") from None
        listening.listen(listener, functools.partial(serve, port))
    listening.start()
    return listening
