"""An HTTP proxy that puts a credential into requests to its host, and masks it in replies."""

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
from fumehood.profiles.network.host_sniffing import all_match, is_tls
from fumehood.profiles.network.hosts import allows, is_localhost
from fumehood.profiles.network.http_peer import IDLE_SECONDS, Peer, wait
from fumehood.profiles.network.listening import Link
from fumehood.profiles.network.masking import Masking
from fumehood.profiles.network.relay import drain, reset
from fumehood.profiles.network.requests import masked_reply, upstream_request
from fumehood.profiles.network.upstream import CONNECT_SECONDS, StoppedError

_LINGERING_SECONDS = 2
_ANSWERING = (h11.SEND_RESPONSE, h11.SEND_BODY)
_UNTRUSTED = "the program ended the TLS handshake; it must trust the file in SSL_CERT_FILE"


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
        self._count, self._note = count, note
        self._credentials = [each for each in network.credentials if allows(each.hosts, name, port)]
        self._secrets = [spelling for each in network.credentials for spelling in each.spellings]
        self._server: Peer | None = None
        self._is_tls = False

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
            self._refuse(client, StoppedError("only HTTP/1.1 can go to a credential's host"))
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
        if not all_match(self._name, getattr(secured, "named", [])):
            raise StoppedError("its TLS greeting or HTTP request named another host")
        return secured

    def _server_connection(self) -> Peer:
        if self._server:
            if self._server.start_next_request() and not self._server.has_unread_data():
                return self._server
            drain(self._server.wire)
            forks.close(self._server.wire)
        wire = self._link.hold(upstream.connect(self._network, self._name, self._port))
        if self._is_tls:
            context = upstream.verifying_context(self._network.upstream.trusted)
            options = {"server_hostname": self._name, "do_handshake_on_connect": False}
            self._link.hold(secured := context.wrap_socket(wire, **options))  # type: ignore[arg-type]
            try:
                secured.do_handshake()
            except OSError as error:
                why = getattr(error, "verify_message", "the handshake failed")
                raise StoppedError(f"its certificate was not verified: {why}") from None
            wire = secured
        self._server = Peer(wire, h11.CLIENT)
        return self._server

    def _exchange(self, client: Peer, request: h11.Request) -> None:
        """Copies both ways at once, since a server may answer before it has read the request."""
        is_private, earlier = self._is_tls or is_localhost(self._name), self._server
        sent, filled = upstream_request(
            request, self._name, self._credentials, is_private=is_private
        )
        values = [each.value.encode() for each in self._network.credentials]
        masking, server = Masking([*self._secrets, *filled], values), self._server_connection()
        server.queue(sent)
        while _is_uploading(client, server) or _is_replying(client):
            if self._link.drops_replies and not client.is_broken:
                client.stop_sending()
                continue
            has_moved = client.send() | server.send()
            takes_body = client.http.their_state is h11.SEND_BODY and not server.unsent
            if takes_body and isinstance(event := client.receive(), h11.Event):
                server.queue(event)
                has_moved = True
            is_answered = client.http.our_state not in _ANSWERING
            takes_reply = not (client.unsent or (is_answered and client.is_broken))
            try:
                if takes_reply and is_answered:
                    has_moved |= _pass_on_half_close(client, server)
                elif takes_reply and (event := server.receive()) is not None:
                    client.queue(*masked_reply(event, request.method, masking))
                    has_moved = True
            except (OSError, h11.RemoteProtocolError):
                if is_answered:
                    return
                if server is earlier and client.http.our_state is h11.SEND_RESPONSE:
                    # The server closed an idle connection. The client decides whether to retry.
                    raise ConnectionResetError from None
                raise StoppedError("it gave no whole HTTP answer", "unreachable") from None
            if not has_moved:
                self._wait(client, server, takes_body, takes_reply)

    def _wait(self, client: Peer, server: Peer, takes_body: bool, takes_reply: bool) -> None:
        has_more = _is_uploading(client, server) or client.http.trailing_data[0]
        awaits_end = not (has_more or self._link.is_sent.is_set())
        from_client = select.POLLIN * (takes_body or awaits_end)
        _await_any({client: from_client, server: select.POLLIN * takes_reply})
        piece = client.read() if awaits_end else None
        if piece is not None:
            client.http.receive_data(piece)
        if piece == b"":
            self._link.is_sent.set()

    def _refuse(self, client: Peer, error: StoppedError) -> None:
        self._note(error)
        if client.http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            body = f"fumehood: {error}\n".encode()
            headers = [("Content-Length", str(len(body))), ("Connection", "close")]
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
    if not _is_uploading(client, server) or server.read() is None:
        return False
    client.stop_sending()
    socket.socket.shutdown(client.wire, socket.SHUT_WR)  # A TLS socket's own method ends TLS.
    return True


def _await_any(wanted: dict[Peer, int]) -> None:
    if not wait(wanted, IDLE_SECONDS):
        raise StoppedError(f"nothing moved for {IDLE_SECONDS} seconds", "unreachable")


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
