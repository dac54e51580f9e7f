"""Lets code in the persistent Python call the host's tools. All of this runs in the sandbox.

The host cannot reach into a running call. So it runs this file as a command beside it, the relay,
which brings the answer to the last request and ends with the next request as its output.
It needs Python 3.8 and nothing else.
"""

from __future__ import annotations

import json
import os
import socket
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


class HostTools:
    """The code's side of the relay. Each connection starts with a line: an answer, or nothing."""

    def __init__(self, address: str) -> None:
        address = os.path.expandvars(address)
        self._listener = socket.socket(socket.AF_UNIX)
        if os.path.lexists(address):
            os.unlink(address)
        self._listener.bind(address)
        self._listener.listen(socket.SOMAXCONN)
        self._relay: socket.socket | None = None
        self._lock = threading.Lock()

    def tool(self, name: str) -> Callable[..., Any]:
        def call(*positional: object, **named: object) -> Any:
            request = json.dumps(as_json([name, positional, named]), allow_nan=False)
            with self._lock:
                self._send(request.encode())
                answer = json.loads(self._next_relay())
            if "error" in answer:
                raise RuntimeError(f"{name}: {answer['error']}")
            print(end=answer.get("printed", ""))
            if name == "final_answer":
                raise SystemExit
            return answer["value"]

        call.__name__ = name
        return call

    def _send(self, request: bytes) -> None:
        while True:
            if self._relay is None:
                self._next_relay()
            relay, self._relay = self._relay, None
            assert relay is not None
            try:
                with relay:
                    return relay.sendall(request)
            except OSError:
                continue  # This relay belonged to an earlier call, and has ended.

    def _next_relay(self) -> bytes:
        self._relay = self._listener.accept()[0]
        with self._relay.makefile("rb") as file:
            return file.readline()


def as_json(value: Any) -> Any:
    """Raises TypeError for what JSON would change, such as a key that is a number."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, dict):
        if not all(isinstance(key, str) for key in value):
            raise TypeError("only JSON passes to and from a tool, so a dict's keys must be strings")
        return {key: as_json(each) for key, each in value.items()}
    if isinstance(value, (list, tuple, set, frozenset, range)):
        return [as_json(each) for each in value]
    # NumPy's scalars and arrays. A pandas Series would lose its keys.
    if hasattr(value, "tolist") and not hasattr(value, "keys"):
        return as_json(value.tolist())
    raise TypeError(f"only JSON passes to and from a tool, and a {type(value).__name__} is not")


def _relay(address: str) -> None:
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(os.path.expandvars(address))
        connection.sendall(sys.stdin.buffer.read() + b"\n")
        with connection.makefile("rb") as file:
            sys.stdout.buffer.write(file.read())


if __name__ == "__main__":
    _relay(sys.argv[1])
