"""Loopback servers that stand for the hosts of an exercise."""

import threading
from contextlib import ExitStack
from socketserver import BaseRequestHandler, TCPServer

# How long the server may take to notice that it should stop.
_POLL_SECONDS = 0.01


def serve(stack: ExitStack, handler: type[BaseRequestHandler]) -> int:
    """Gives the port of a server that runs until the stack closes."""
    server = stack.enter_context(TCPServer(("127.0.0.1", 0), handler))
    threading.Thread(target=server.serve_forever, args=[_POLL_SECONDS], daemon=True).start()
    stack.callback(server.shutdown)
    return server.server_address[1]
