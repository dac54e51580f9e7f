"""An HTTP proxy that applies a host's request rules, adds its credential and masks that in replies.

It also forwards plain HTTP to the host's own proxy. That proxy would fetch any URL, so every
request needs the same check of its host.
"""

import contextlib
import select
import socket
import ssl
import time
from collections.abc import Callable

import h11

from fumehood.profiles import forks
from fumehood.profiles.network import upstream
from fumehood.profiles.network.access import Network
from fumehood.profiles.network.host_proxy import proxy_for
from fumehood.profiles.network.host_sniffing import all_match, is_tls
from fumehood.profiles.network.hosts import IPV6_LOOPBACK, allows, explained, is_localhost
from fumehood.profiles.network.http_peer import IDLE_SECONDS, Peer, wait
from fumehood.profiles.network.listening import Link
from fumehood.profiles.network.masking import Masking
from fumehood.profiles.network.relay import drain, reset
from fumehood.profiles.network.requests import (
    check_searchable,
    for_proxy,
    is_websocket,
    masked_reply,
    ruled_request,
    upstream_request,
)
from fumehood.profiles.network.upstream import CONNECT_SECONDS, StoppedError
from fumehood.profiles.network.websocket import FrameMasking

_LINGERING_SECONDS = 2
_ANSWERING = (h11.SEND_RESPONSE, h11.SEND_BODY)
_UNTRUSTED = (
    "the program ended the TLS handshake. For a host with an injected credential or request "
    "rules, it must trust the file in $SSL_CERT_FILE, and not a file of its own or the system's "
    "verifier"
)


class CredentialProxy:
    """Serves one connection from the child."""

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
        self._server_name = name.strip("[]")
        self._count, self._note = count, note
        self._credentials = [each for each in network.credentials if allows(each.hosts, name, port)]
        self._rules = network.rules_for(name, port)
        self._server: Peer | None = None
        self._is_tls = self._is_http = False

    def serve(self, wire: socket.socket, read: bytes) -> None:
        """Raises StoppedError before HTTP begins. A later one is recorded and sent as a reply."""
        wire.settimeout(IDLE_SECONDS)
        self._is_tls = not read and is_tls(wire.recv(1, socket.MSG_PEEK))
        client = Peer(self._accept_tls(wire) if self._is_tls else wire, h11.SERVER, self._count)
        if read:
            client.http.receive_data(read)
        try:
            self._serve_requests(client)
        finally:
            forks.close(client.wire)
            if self._server:
                drain(self._server.wire)

    def _serve_requests(self, client: Peer) -> None:
        try:
            while isinstance(request := _next_event(client), h11.Request):
                self._exchange(client, request)
                if not client.start_next_request():
                    break
        except StoppedError as error:
            self._refuse(client, error)
        except h11.ProtocolError:  # h11's message is not passed on: it could quote the secret.
            if client.http.trailing_data[1]:
                return  # The child closed the connection, which breaks no rule.
            self._refuse(client, StoppedError("only HTTP/1.1 and WebSocket can go to this host"))
        self._link.is_sent.set()
        if client.http.our_state is h11.SEND_BODY:
            reset(client.wire)
        else:
            _close_gracefully(client)

    def _accept_tls(self, wire: socket.socket) -> socket.socket:
        assert self._network.authority is not None
        context = self._network.authority.context_for(self._name)
        secured = context.wrap_socket(wire, server_side=True, do_handshake_on_connect=False)
        self._link.hold(secured).settimeout(CONNECT_SECONDS)
        try:
            secured.do_handshake()
        except OSError:
            if all_match(self._name, getattr(secured, "named", [])):
                raise StoppedError(_UNTRUSTED, "unreachable") from None
        if self._name == IPV6_LOOPBACK and getattr(secured, "named", []):
            self._server_name = "localhost"  # The client has only looked that name up.
        if not all_match(self._name, getattr(secured, "named", [])):
            raise StoppedError("its TLS handshake or HTTP request named another host")
        return secured

    def _server_connection(self, *, is_http: bool) -> Peer:
        if self._server:
            is_reusable = is_http == self._is_http and self._server.start_next_request()
            if is_reusable and not self._server.has_unread_data():
                return self._server
            drain(self._server.wire)
            forks.close(self._server.wire)
        wire = upstream.connect(self._network, self._name, self._port, is_http=is_http)
        self._link.hold(wire)
        self._is_http = is_http
        if self._is_tls:
            context = upstream.verifying_context(self._network.upstream.trusted)
            options = {"server_hostname": self._server_name, "do_handshake_on_connect": False}
            secured = context.wrap_socket(wire, **options)  # type: ignore[arg-type]
            self._link.hold(secured)
            try:
                secured.do_handshake()
            except OSError as error:
                why = getattr(error, "verify_message", "the handshake failed")
                raise StoppedError(f"its certificate was not verified: {why}") from None
            wire = secured
        self._server = Peer(wire, h11.CLIENT)
        return self._server

    def _send_head(self, request: h11.Request) -> tuple[Peer, Masking]:
        """Queues the rewritten request. Gives the server, and the masking for its reply."""
        name, port, settings = self._name, self._port, self._network.upstream
        is_private = self._is_tls or is_localhost(name)
        if self._rules:
            request = ruled_request(request, self._rules)
        request, secrets = upstream_request(request, name, self._credentials, is_private=is_private)
        proxy = proxy_for(settings, name, port, is_http=True)
        is_http = bool(proxy) and not (self._is_tls or is_websocket(request))
        if is_http and proxy and proxy.scheme == "http":
            login = upstream.basic_login(proxy)
            place = upstream.authority(settings.addresses.get(name, name), port)
            request = for_proxy(request, place, login)
            secrets.append(login)  # A proxy's error page may quote the request.
        server = self._server_connection(is_http=is_http)
        server.queue(request)
        credentials = self._network.credentials if self._credentials else ()
        secrets += [spelling for each in credentials for spelling in each.spellings]
        return server, Masking(secrets, [each.value.encode() for each in credentials])

    def _exchange(self, client: Peer, request: h11.Request) -> None:
        """Copies both ways at once, since a server may answer before it has read the request."""
        earlier = self._server
        server, masking = self._send_head(request)
        while _is_uploading(client, server) or _is_replying(client):
            if self._link.drops_replies and not client.is_broken:
                client.stop_sending()
                continue
            has_moved = client.send() | server.send()
            takes_body = client.http.their_state is h11.SEND_BODY and not server.unsent
            event = client.receive() if takes_body else None
            if self._rules and isinstance(event, h11.EndOfMessage):
                event = h11.EndOfMessage()  # A server may take trailers for headers.
            if isinstance(event, h11.Event):
                server.queue(event)
                has_moved = True
            is_answered = client.http.our_state not in _ANSWERING
            awaits_close = client.http.their_state is h11.SEND_BODY and not client.is_broken
            takes_reply = not client.unsent and (awaits_close or not is_answered)
            try:
                event = server.receive() if takes_reply and not is_answered else None
                if takes_reply and is_answered:
                    has_moved |= _pass_on_half_close(client, server)
                elif event is not None:
                    if self._credentials and isinstance(event, h11.Response):
                        check_searchable(event, request.method)
                    client.queue(*masked_reply(event, masking))
                    has_moved = True
            except (OSError, h11.RemoteProtocolError):
                if is_answered:
                    return
                if server is earlier and client.http.our_state is h11.SEND_RESPONSE:
                    # The server closed an idle connection. The client decides whether to retry.
                    raise ConnectionResetError from None
                raise StoppedError("its HTTP response was incomplete", "unreachable") from None
            if not has_moved:
                self._wait(client, server, takes_body, takes_reply)
        if client.http.our_state is h11.SWITCHED_PROTOCOL:
            self._relay_websocket(client, server, FrameMasking(masking))

    def _relay_websocket(self, client: Peer, server: Peer, frames: FrameMasking) -> None:
        """Returns when either side has closed, and what it sent has been passed on."""
        server.write(client.http.trailing_data[0])
        client.write(frames.feed(server.http.trailing_data[0]))
        is_open = True
        while is_open or client.unsent or server.unsent:
            if self._link.drops_replies:
                client.stop_sending()
            has_moved = client.send() | server.send()
            wanted = {client: 0, server: 0}
            for source, target in ((client, server), (server, client)):
                if is_open and not target.unsent:
                    wanted[source] = select.POLLIN
                    piece = source.read()
                    if piece is not None:
                        target.write(frames.feed(piece) if source is server else piece)
                        is_open, has_moved = bool(piece), True
            if not has_moved and (is_open or client.unsent or server.unsent):
                _await_any(wanted)

    def _wait(self, client: Peer, server: Peer, takes_body: bool, takes_reply: bool) -> None:
        has_more = _is_uploading(client, server) or client.http.trailing_data[0]
        awaits_end = not (has_more or self._link.is_sent.is_set())
        from_client = select.POLLIN if takes_body or awaits_end else 0
        _await_any({client: from_client, server: select.POLLIN if takes_reply else 0})
        piece = client.read() if awaits_end else None
        if piece is not None:
            client.http.receive_data(piece)
        if piece == b"":
            self._link.is_sent.set()

    def _refuse(self, client: Peer, error: StoppedError) -> None:
        self._note(error)
        if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"fumehood: {explained(error.cause, str(error))}\n".encode()
            headers = [("Content-Length", str(len(body))), ("Connection", "close")]
            headers.append(("Content-Type", "text/plain"))  # git shows only such a body.
            status = 502 if error.cause == "unreachable" else 403
            client.queue(h11.Response(status_code=status, headers=headers))
            with contextlib.suppress(h11.ProtocolError):  # An answer to HEAD has no body.
                client.queue(h11.Data(body), h11.EndOfMessage())
            client.send()


def _is_uploading(client: Peer, server: Peer) -> bool:
    has_more = client.http.their_state is h11.SEND_BODY or bool(server.unsent)
    return has_more and not server.is_broken


def _is_replying(client: Peer) -> bool:
    """A client that has gone needs no reply, unless its next request waits behind that reply."""
    if client.is_broken and not client.http.trailing_data[0]:
        return False
    return bool(client.unsent) or client.http.our_state in _ANSWERING


def _pass_on_half_close(client: Peer, server: Peer) -> bool:
    """A server may end its side after an early reply, and a client may be waiting for that."""
    if server.read() is None:
        return False
    client.stop_sending()
    socket.socket.shutdown(client.wire, socket.SHUT_WR)  # A TLS socket's own method ends TLS.
    return True


def _await_any(wanted: dict[Peer, int]) -> None:
    if not wait(wanted, IDLE_SECONDS):
        raise StoppedError(f"the connection was idle for {IDLE_SECONDS} seconds", "unreachable")


def _next_event(client: Peer) -> object:
    while (event := client.receive()) is None and wait({client: select.POLLIN}, IDLE_SECONDS):
        pass
    return event


def _close_gracefully(client: Peer) -> None:
    """Closing with an upload unread would reset the connection, and could lose the answer."""
    wire, deadline = client.wire, time.monotonic() + _LINGERING_SECONDS
    if isinstance(wire, ssl.SSLSocket):
        with contextlib.suppress(OSError):
            wire.unwrap()
    wire.shutdown(socket.SHUT_WR)
    wire.settimeout(_LINGERING_SECONDS)
    while time.monotonic() < deadline and wire.recv(1 << 16):
        pass
