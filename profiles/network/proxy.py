"""The gateway as an HTTP proxy on the host's loopback, for a sandbox with no network of its own."""

import base64
import hmac
import os
import re
import socket

from fumehood.profiles import forks
from fumehood.profiles.network.gateway import Gateway
from fumehood.profiles.network.host_sniffing import MAX_HEAD_BYTES
from fumehood.profiles.network.hosts import plain_name
from fumehood.profiles.network.listening import Link
from fumehood.profiles.network.tally import Destination
from fumehood.profiles.network.upstream import CONNECT_SECONDS

_REQUEST = re.compile(
    rb"(?:CONNECT |[A-Z]+ (http://))([\w.-]+|\[::1\])(?::([0-9]{1,5}))?(/\S*)? HTTP/1\.[01]\r\n"
)
_LOGIN = re.compile(rb"(?i)\r\nproxy-authorization: *basic +(\S+) *(?=\r\n)")
_FOR_THE_PROXY = re.compile(rb"(?i)\r\n(?:proxy-[a-z]+|connection):[^\r]*")
_NEED_LOGIN = b"407 Login needed\r\nProxy-Authenticate: Basic realm=fumehood\r\nConnection: close"


class ProxyFront:
    """Every program on the machine can reach the port, so it has a password."""

    def __init__(self, gateway: Gateway) -> None:
        self._gateway, login = gateway, f"fumehood:{os.urandom(16).hex()}"
        self.authorization = base64.b64encode(login.encode())
        with forks.no_fork:
            listener = forks.private(socket.create_server(("127.0.0.1", 0)))
        self.port: int = listener.getsockname()[1]
        url = f"http://{login}@127.0.0.1:{self.port}"
        names = ("HTTP_PROXY", "HTTPS_PROXY", "http_proxy", "https_proxy")
        self.variables = {**dict.fromkeys(names, url), "NODE_USE_ENV_PROXY": "1"}
        # With this, Go from 1.27 reads SSL_CERT_FILE on macOS, and needs no system service.
        self.variables["GODEBUG"] = "x509sslcertoverrideplatform=1"
        gateway.listening.listen(listener, self._serve)
        gateway.listening.start()

    def _serve(self, link: Link, client: socket.socket) -> None:
        client.settimeout(CONNECT_SECONDS)
        head = bytearray()
        # Byte by byte, since what follows belongs to the server.
        while not head.endswith(b"\r\n\r\n"):
            byte = client.recv(1) if len(head) <= MAX_HEAD_BYTES else b""
            if not byte:
                return None
            head += byte
        request, login = _REQUEST.match(head), _LOGIN.search(head)
        if not (login and hmac.compare_digest(login[1], self.authorization)):
            return _answer(client, _NEED_LOGIN)
        name = plain_name(request[2].decode()) if request else None
        port = int(request[3] or 80) if request else 0
        if not (request and name and 0 < port < 1 << 16):
            return _answer(client, b"400 Bad request")
        if not self._gateway.may_pass(name, port):
            # A client would take an answer to a plain request for the server's own, and go on.
            return link.end() if request[1] else _answer(client, b"403 The host is not allowed")

        def on_open() -> bytes:
            if not request[1]:
                client.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                return b""
            # One request to a connection, as the client's next may be for another host.
            line = b"%s %s HTTP/1.1" % (head.partition(b" ")[0], request[4] or b"/")
            headers = _FOR_THE_PROXY.sub(b"", head[request.end() - 2 :])
            return bytes(line + b"\r\nConnection: close" + headers)

        return self._gateway.serve(link, client, Destination(name, port), on_open)


def _answer(client: socket.socket, status: bytes) -> None:
    client.sendall(b"HTTP/1.1 %s\r\nContent-Length: 0\r\n\r\n" % status)
