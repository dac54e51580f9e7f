"""Decides each of a sandbox's connections, carries those that are allowed, and keeps count.

How a connection arrives, and how its destination is known, is the backend's part.
"""

import contextlib
import socket
import threading
import time
from collections.abc import Callable

from fumehood.profiles.job import Refusal, Traffic
from fumehood.profiles.network import upstream
from fumehood.profiles.network.access import Network
from fumehood.profiles.network.host_proxy import proxy_for
from fumehood.profiles.network.host_sniffing import (
    MAX_HEAD_BYTES,
    UnreadableError,
    all_match,
    is_http,
    sniff_hosts,
)
from fumehood.profiles.network.hosts import allows, is_address, is_localhost
from fumehood.profiles.network.listening import Link, Listening
from fumehood.profiles.network.relay import relay
from fumehood.profiles.network.tally import Destination, Tally
from fumehood.profiles.network.upstream import StoppedError

# How long uploads may go on after the sandbox has ended: in a hurry, and otherwise.
_SHORT_FLUSH_SECONDS, _LONG_FLUSH_SECONDS = 2, 60
_CUT = "the program ended, and the server did not take all that it had sent in time"
_PEEK_SECONDS = 1
_WITHDRAWING_SECONDS = 0.5
Ask = Callable[[str, int, threading.Event], bool]


class Gateway:
    """One sandbox's gateway. Traffic outside any call goes to a tally of its own."""

    def __init__(self, network: Network) -> None:
        self.network, self.listening = network, Listening()
        self._between_calls = Tally(None)
        # The open tallies: True for that of a call, False for that of a long-running server.
        self._tallies: dict[Tally, bool] = {}
        # The latest tally. After its call has ended, it only repeats the session's answers.
        self._asker: Tally | None = None
        self._questions: set[threading.Event] = set()
        self._lock = threading.Lock()

    def open_tally(self, ask: Ask | None, *, is_call: bool = True) -> Tally:
        tally = Tally(ask)
        with self._lock:
            self._tallies = {**self._tallies, tally: is_call}
        self._asker = tally
        return tally

    def close_tally(self, tally: Tally) -> Traffic:
        tally.ended.set()
        deadline = time.monotonic() + _WITHDRAWING_SECONDS
        for answered in list(self._questions):  # A withdrawn question must count as this call's.
            answered.wait(max(0, deadline - time.monotonic()))
        with self._lock:
            self._tallies = {each: v for each, v in self._tallies.items() if each is not tally}
        return tally.traffic()

    def take_between_calls(self) -> Traffic:
        tally, self._between_calls = self._between_calls, Tally(None)
        return tally.traffic()

    def close(self, is_hurried: Callable[[], bool] = bool) -> None:
        """Waits for what the sandbox's programs have sent, and records each upload that is cut."""
        for tally in self._tallies:
            tally.ended.set()
        began = time.monotonic()

        def may_wait() -> bool:
            seconds = _SHORT_FLUSH_SECONDS if is_hurried() else _LONG_FLUSH_SECONDS
            return time.monotonic() < began + seconds

        self.listening.close(may_wait)

    def note_look_up(self, name: str) -> None:
        if not self.network.permits(name, None):
            for tally in self._open_tallies():
                tally.note_look_up(name, self._cause(name, None))

    def may_pass(self, name: str, port: int) -> bool:
        """Decides without asking the approver. False is final, and is recorded."""
        if self.network.permits(name, port) or self._can_ask(name, port):
            return True
        self.refuse(object(), Destination(name, port), self._cause(name, port))
        return False

    def refuse(self, key: object, to: Destination, cause: str, detail: str = "") -> None:
        for tally in self._open_tallies():
            tally.count(key, to, cause == "unreachable", 0, 0)
            tally.note(Refusal(*to, cause, detail))

    def serve(
        self,
        link: Link,
        client: socket.socket,
        to: Destination,
        on_open: Callable[[], bytes] = bytes,
    ) -> None:
        """`on_open` is called once the connection is allowed, and gives what was read of it."""
        name, port = to
        assert port is not None

        def count(sent: int, received: int) -> None:
            link.active_at = time.monotonic()
            for tally in self._open_tallies():
                tally.count(link.key, to, True, sent, received)

        def note(error: StoppedError) -> None:
            self.refuse(link.key, to, error.cause, str(error))

        if not (self.network.permits(name, port) or self._is_approved(link, name, port)):
            return link.end()
        link.on_cut = lambda: note(StoppedError(_CUT, "unreachable"))
        try:
            count(0, 0)
            has_credential = any(
                allows(each.hosts, name, port) for each in self.network.credentials
            )
            must_read = has_credential or bool(self.network.rules_for(name, port))
            proxy = proxy_for(self.network.upstream, name, port, is_http=True)
            if not (must_read or (proxy and port != 443)):
                return self._carry(link, client, to, count, on_open)
            read = on_open()
            if must_read or is_http(read or _peek(client, port)):
                from fumehood.profiles.network.credential_proxy import CredentialProxy

                CredentialProxy(self.network, link, name, port, count, note).serve(client, read)
            else:
                self._carry(link, client, to, count, lambda: read)
        except StoppedError as error:
            note(error)
            link.end()

    def _carry(
        self,
        link: Link,
        client: socket.socket,
        to: Destination,
        count: Callable[[int, int], None],
        on_open: Callable[[], bytes],
    ) -> None:
        server = link.hold(upstream.connect(self.network, to.name, to.port or 0))
        unchecked: bytes | None = b""

        def on_out(piece: bytes) -> bytes:
            nonlocal unchecked
            if not piece:
                link.is_sent.set()
                return piece
            if unchecked is not None:
                unchecked += piece
                try:
                    unchecked = None if _is_checked(unchecked, to.name) else unchecked
                except StoppedError as error:  # It is recorded before the child can notice.
                    self.refuse(link.key, to, error.cause, str(error))
                    raise
            count(len(piece), 0)
            return piece

        def on_back(piece: bytes) -> bytes:
            if link.drops_replies or not piece:
                return b""
            count(0, len(piece))
            return piece

        if read := on_open():
            server.sendall(on_out(read))
        with contextlib.suppress(StoppedError):
            relay(client, server, on_out, on_back)

    def _open_tallies(self) -> list[Tally]:
        tallies = self._tallies
        return [*tallies] if any(tallies.values()) else [*tallies, self._between_calls]

    def _cause(self, name: str, port: int | None) -> str:
        return "denied" if self.network.denies(name, port) else "unlisted"

    def _can_ask(self, name: str, port: int) -> bool:
        """The approver is asked only about names. Local ports and addresses must be listed."""
        is_name = not (is_address(name) or is_localhost(name))
        return self.network.asks and is_name and not self.network.denies(name, port)

    def _is_approved(self, link: Link, name: str, port: int) -> bool:
        """Asks the approver, and records a refusal."""
        tally, can_ask = [self._asker, *self._tallies][-1], self._can_ask(name, port)
        answered = threading.Event()
        self._questions.add(answered)
        try:
            if can_ask and tally and tally.ask and tally.ask(name, port, tally.ended):
                return True
            cause = "declined" if can_ask else self._cause(name, port)
            self.refuse(link.key, Destination(name, port), cause)
            return False
        finally:
            self._questions.discard(answered)
            answered.set()


def _peek(client: socket.socket, port: int) -> bytes:
    """The client's first bytes, which stay unread. On other ports a server may speak first."""
    client.settimeout(None if port == 80 else _PEEK_SECONDS)
    try:
        return client.recv(MAX_HEAD_BYTES, socket.MSG_PEEK)
    except TimeoutError:
        return b""


def _is_checked(first_bytes: bytes, name: str) -> bool:
    """False if more bytes are needed to tell. Raises StoppedError."""
    try:
        named = sniff_hosts(first_bytes)
    except UnreadableError:
        raise StoppedError("its TLS handshake or HTTP request could not be read") from None
    if named is not None and not all_match(name, named):
        raise StoppedError("its TLS handshake or HTTP request named another host")
    return named is not None
