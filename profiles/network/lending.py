"""Carries HTTP to a credential's host: the value goes into requests, and is kept out of replies."""

import contextlib
import select
import socket
import ssl
from collections.abc import Callable

import h11

from fumehood.profiles import forks
from fumehood.profiles.network import onward
from fumehood.profiles.network.access import Network
from fumehood.profiles.network.hosts import allows, is_localhost
from fumehood.profiles.network.listening import Link
from fumehood.profiles.network.masking import Masking
from fumehood.profiles.network.onward import CONNECT_SECONDS, StoppedError
from fumehood.profiles.network.opening import LONGEST_OPENING, is_tls, names_only
from fumehood.profiles.network.requests import Headers, check_searchable, onward_request

_IDLE_SECONDS = 900
_CHUNK = 1 << 16


class _Peer:
    """One side's socket, and its place in HTTP."""

    def __init__(self, wire: socket.socket, role: type[h11.CLIENT] | type[h11.SERVER]) -> None:
        wire.settimeout(_IDLE_SECONDS)
        wire.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.wire, self.http = wire, h11.Connection(role, LONGEST_OPENING)
        self.count: Callable[[int, int], None] = lambda *_: None

    def receive(self) -> object:
        while (event := self.http.next_event()) is h11.NEED_DATA:
            self.http.receive_data(piece := self.wire.recv(_CHUNK))
            self.count(len(piece), 0)
        return event

    def send(self, event: h11.Event) -> None:
        self.count(0, len(data := self.http.send(event) or b""))
        self.wire.sendall(data)

    def goes_on(self) -> bool:
        if is_done := self.http.states == {h11.CLIENT: h11.DONE, h11.SERVER: h11.DONE}:
            self.http.start_next_cycle()
        return is_done

    def has_hung_up(self) -> bool:
        poller = select.poll()
        poller.register(self.wire, select.POLLIN)
        return bool(poller.poll(0) or self.http.trailing_data[0])


class Lending:
    """One connection from the child."""

    def __init__(
        self,
        network: Network,
        link: Link,
        name: str,
        port: int,
        count: Callable[[int, int], None],
        note: Callable[[StoppedError], None],
    ) -> None:
        self._network, self._link, self._name, self._port = network, link, name, port
        self._count, self._note = count, note
        self._credentials = [each for each in network.credentials if allows(each.hosts, name, port)]
        self._secrets = [spelling for each in network.credentials for spelling in each.spellings]
        self._server: _Peer | None = None
        self._is_tls = False

    def serve(self, wire: socket.socket, read: bytes) -> None:
        """Raises StoppedError only before HTTP has begun. Later it is noted, and answered."""
        wire.settimeout(_IDLE_SECONDS)
        self._is_tls = not read and is_tls(wire.recv(1, socket.MSG_PEEK))
        client = _Peer(self._greeted(wire) if self._is_tls else wire, h11.SERVER)
        client.count = self._count
        if read:
            client.http.receive_data(read)
        try:
            while isinstance(request := client.receive(), h11.Request):
                self._exchange(client, request)
                if not client.goes_on():
                    break
        except StoppedError as error:
            self._refuse(client, error)
        except h11.ProtocolError:  # Its message could quote the value.
            self._refuse(client, StoppedError("only HTTP/1.1 can go to a credential's host"))
        if isinstance(client.wire, ssl.SSLSocket) and client.http.our_state is not h11.SEND_BODY:
            client.wire.setblocking(False)
            with contextlib.suppress(OSError):
                client.wire.unwrap()

    def _greeted(self, wire: socket.socket) -> socket.socket:
        assert self._network.authority is not None
        context = self._network.authority.context_for(self._name)
        secured = context.wrap_socket(wire, server_side=True, do_handshake_on_connect=False)
        self._link.hold(secured).settimeout(CONNECT_SECONDS)
        try:
            secured.do_handshake()
        except OSError:
            reason = "the program did not trust the gateway; it must read SSL_CERT_FILE"
            if names_only(self._name, getattr(secured, "named", [])):
                raise StoppedError(reason, "unreachable") from None
        if not names_only(self._name, getattr(secured, "named", [])):
            raise StoppedError("its TLS greeting or HTTP request named another host")
        return secured

    def _connected(self) -> _Peer:
        if self._server and self._server.goes_on() and not self._server.has_hung_up():
            return self._server
        if self._server:
            forks.close(self._server.wire)
        wire = self._link.hold(onward.connect(self._network, self._name, self._port))
        if self._is_tls:
            context = onward.verifying_context(self._network.onward.trusted)
            options = {"server_hostname": self._name, "do_handshake_on_connect": False}
            self._link.hold(secured := context.wrap_socket(wire, **options))  # type: ignore[arg-type]
            try:
                secured.do_handshake()
            except OSError as error:
                why = getattr(error, "verify_message", "the handshake failed")
                raise StoppedError(f"its certificate was not verified: {why}") from None
            wire = secured
        self._server = _Peer(wire, h11.CLIENT)
        return self._server

    def _exchange(self, client: _Peer, request: h11.Request) -> None:
        is_private = self._is_tls or is_localhost(self._name)
        sent, filled = onward_request(request, self._name, self._credentials, is_private=is_private)
        masking, server = Masking([*self._secrets, *filled]), self._connected()
        if client.http.they_are_waiting_for_100_continue:
            client.send(h11.InformationalResponse(status_code=100, headers=[]))
        event: object = sent
        while isinstance(event, h11.Event):
            # A server may answer before it has read everything, and hang up.
            with contextlib.suppress(OSError):
                server.send(event)
            event = None if isinstance(event, h11.EndOfMessage) else client.receive()
        self._return_reply(server, client, request.method, masking)

    def _return_reply(self, server: _Peer, client: _Peer, method: bytes, masking: Masking) -> None:
        def masked(event: h11.Response | h11.EndOfMessage) -> Headers:
            pairs = event.headers.raw_items()
            return [
                (key, masking.whole(value)) for key, value in pairs if masking.whole(key) == key
            ]

        while not isinstance(event := server.receive(), h11.EndOfMessage):
            if isinstance(event, h11.Response):
                check_searchable(event, method)
                reason, status = masking.whole(event.reason), event.status_code
                client.send(h11.Response(status_code=status, reason=reason, headers=masked(event)))
            elif isinstance(event, h11.Data):
                if data := masking.feed(bytes(event.data)):
                    client.send(h11.Data(data))
            elif not isinstance(event, h11.InformationalResponse):
                raise StoppedError("it hung up without an answer", "unreachable")
        if data := masking.flush():
            client.send(h11.Data(data))
        client.send(h11.EndOfMessage(headers=masked(event)))

    def _refuse(self, client: _Peer, error: StoppedError) -> None:
        self._note(error)
        if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"fumehood: {error}\n".encode()
            headers = [("Content-Length", str(len(body))), ("Connection", "close")]
            status = 502 if error.cause == "unreachable" else 403
            with contextlib.suppress(h11.ProtocolError):  # An answer to HEAD has no body.
                client.send(h11.Response(status_code=status, headers=headers))
                client.send(h11.Data(body))
                client.send(h11.EndOfMessage())
