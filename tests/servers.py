"""Servers on loopback for the network's tests. Each notes what reaches it."""

import base64
import contextlib
import gzip
import os
import socket
import socketserver
import ssl
import struct
import subprocess
import threading
from http.server import BaseHTTPRequestHandler
from pathlib import Path


class Server(socketserver.ThreadingTCPServer):
    daemon_threads, request_queue_size = True, 512

    def __init__(self, handler, context=None, address=("127.0.0.1", 0), **settings):
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        super().__init__(address, handler)
        self.port, self.context = self.server_address[1], context
        self.connections, self.requests = 0, []
        vars(self).update(settings)
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def finish_request(self, request, address):
        self.connections += 1
        request.settimeout(None)
        with contextlib.suppress(OSError):
            wire = self.context.wrap_socket(request, server_side=True) if self.context else request
            with wire:
                self.RequestHandlerClass(wire, address, self)

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class Echo(socketserver.BaseRequestHandler):
    """It speaks first, as ssh does."""

    def handle(self):
        self.request.sendall(b"hi ")
        while piece := self.request.recv(1 << 16):
            self.server.requests.append(piece)
            self.request.sendall(piece)


class Silent(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.release.wait(60)


class Tunnel(socketserver.StreamRequestHandler):
    """A proxy that takes every CONNECT to the port that it was given."""

    def handle(self):
        self.server.requests.append(b"".join(iter(self.rfile.readline, b"\r\n")).decode())
        with socket.create_connection(("127.0.0.1", self.server.onward)) as far:
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n" + far.recv(100))


class Web(BaseHTTPRequestHandler):
    """Files from `root`, a git repository there, and ways to give the login back."""

    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

    def log_message(self, *_):
        pass

    def do_GET(self):
        self.body = self.read_body()
        self.server.requests.append((self.command, self.path, self.headers, self.body))
        login = self.headers.get("Authorization", "").encode()
        name = self.path.split("/")[1].partition("?")[0]
        if name == "echo":
            self.answer(login + b" " + base64.b64encode(b"x" + login), **{"X-Echo": login.decode()})
        elif name == "redirect":
            self.answer(b"", 302, Location=f"/?{login.decode().replace(' ', '+')}")
        elif name == "gzip":
            self.answer(gzip.compress(login), **{"Content-Encoding": "gzip"})
        elif name == "cut":
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\npart")
            self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.close_connection = True
        elif name == "drop":
            self.close_connection = True
        elif name == "stream":
            self.stream(login)
        elif name == "repo.git":
            self.git(login)
        elif (root := getattr(self.server, "root", None)) and name:
            file = Path(root, self.path.strip("/"))
            kind = {"Content-Type": "text/html"} if self.path.endswith("/") else {}
            self.answer(*([file.read_bytes()] if file.is_file() else [b"", 404]), **kind)
        else:
            self.answer(b"hello" + self.body)

    def do_PUT(self):
        """It answers as it reads, so neither side can finish first."""
        self.send_response(200)
        self.send_header("Content-Length", left := int(self.headers["Content-Length"]))
        self.end_headers()
        while left and (piece := self.rfile.read1(left if left < 65536 else 65536)):
            left -= self.wfile.write(piece)

    do_POST = do_HEAD = do_GET

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while size := int(self.rfile.readline(), 16):
            body += self.rfile.read(size + 2)[:-2]
        return body + self.rfile.readline().strip()

    def answer(self, body, status=200, **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body * (self.command != "HEAD"))

    def stream(self, login):
        """One line; then, once a second request has come, the login a byte at a time."""
        self.send_response(200)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        self.wfile.write(b"6\r\nfirst\n\r\n")
        count = len(self.server.requests)
        for _ in range(3000):
            if len(self.server.requests) == count:
                threading.Event().wait(0.01)
        for byte in login:
            self.wfile.write(b"1\r\n%c\r\n" % byte)
        self.wfile.write(b"0\r\n\r\n")

    def git(self, login):
        if login != b"Basic " + base64.b64encode(f"me:{self.server.token}".encode()):
            return self.answer(b"", 401, **{"WWW-Authenticate": "Basic realm=git"})
        path, _, query = self.path.partition("?")
        env = {
            "PATH": os.environ["PATH"],
            "GIT_PROJECT_ROOT": str(self.server.root),
            "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "me",
            "REQUEST_METHOD": self.command,
            "PATH_INFO": path,
            "QUERY_STRING": query,
            "CONTENT_TYPE": self.headers["Content-Type"] or "",
        }
        said = subprocess.check_output(["git", "http-backend"], env=env, input=self.body)
        head, _, body = said.partition(b"\r\n\r\n")
        return self.answer(body, **dict(each.split(": ") for each in head.decode().splitlines()))


def secured(name, folder):
    """A context that serves this name, and a file with the authority that vouches for it."""
    from fumehood.profiles.network.authority import Authority  # It needs an extra.

    authority, file = Authority(), folder / f"{os.urandom(4).hex()}.pem"
    file.write_text(authority.certificate)
    context: ssl.SSLContext = authority.context_for(name)
    return context, file
