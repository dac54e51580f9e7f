"""A tool's sockets, on the loopback that the sandbox shares with the host.

We make each socket, and keep a copy until it listens or connects. So we can make those two calls
ourselves, on an address that the tool can no longer change, and need no `pidfd_getfd`, which
containers refuse. A connection may lead only to a listener of this sandbox, to the gateway, or to
a granted socket.

Each TCP socket is tied to the loopback device, which only a privileged process can undo. It also
signs its packets with the sandbox's key (RFC 2385), so that the kernel drops a host's connection
to a tool's server.
"""

import _socket
import _thread
import contextlib
import errno
import io
import os
import select
import struct
from collections.abc import Callable

from fumehood.profiles.linux.inside import processes
from fumehood.profiles.linux.inside.landlock import listeners, metadata
from fumehood.profiles.linux.inside.notices import AT_FDCWD, Notice, Refusal, failure
from fumehood.profiles.linux.inside.observer import host_and_port, is_outside

TYPE_CHECKING = False
if TYPE_CHECKING:
    from fumehood.profiles.linux.inside.messages import LandlockSetup

CALLS = ("socket", "bind", "listen", "connect")
TCP_MD5SIG_EXT = 32
_SO_BINDTODEVICE = 25
_KIND = 0xF
_LONGEST_ADDRESS = 128
# Copies are looked over when there are this many, and a tool can have four times as many.
_MANY_COPIES = 128
_MAX_LISTENERS, _MAX_CONNECTING = 4096, 256
_GATEWAY_SECONDS = 600


class Loopback:
    def __init__(self, setup: "LandlockSetup", is_writable: Callable[[str], bool]) -> None:
        self._setup, self._is_writable = setup, is_writable
        self._copies: dict[int, _socket.socket] = {}  # By inode.
        self._listeners: dict[int, bytes] = {}  # Their cookies, by inode.
        self._connecting: set[Notice] = set()

    def answer(self, notice: Notice, report: Callable[[Refusal], None]) -> None:
        if notice.name == "socket":
            self._make(notice)
        elif notice.name == "bind":
            self._free_port(notice)
        elif notice.name == "listen":
            self._listen(notice)
        else:
            self._connect(notice, report)

    def forget(self) -> None:
        """No tool is left."""
        self._copies, self._listeners = {}, {}

    def _make(self, notice: Notice) -> None:
        family, flags, protocol = map(notice.number, range(3))
        is_unix = family == _socket.AF_UNIX
        # A datagram can name its own destination, so it would never pass through `connect`.
        kinds = (_socket.SOCK_STREAM, _socket.SOCK_SEQPACKET) if is_unix else (_socket.SOCK_STREAM,)
        if flags & _KIND not in kinds or protocol not in (0, _socket.IPPROTO_TCP):
            raise failure(errno.EPROTONOSUPPORT)
        if self._copies and len(self._copies) % _MANY_COPIES == 0:
            self._drop_closed()
        if len(self._copies) >= 4 * _MANY_COPIES:
            raise failure(errno.ENFILE)
        made = _socket.socket(family, flags & _KIND, protocol)
        os.set_blocking(made.fileno(), not flags & _socket.SOCK_NONBLOCK)
        if not is_unix:
            made.setsockopt(_socket.SOL_SOCKET, _SO_BINDTODEVICE, b"lo")
        self._copies[os.fstat(made.fileno()).st_ino] = made
        notice.give(made.fileno(), flags)

    def _free_port(self, notice: Notice) -> None:
        """A copy of a socket that the tool has closed must not keep its port. Landlock decides
        where a unix socket may be bound, and a bound socket can do nothing until it listens."""
        with contextlib.suppress(OSError):
            port = host_and_port(_address(notice))[1]
            if port and any(_port_of(each) == port for each in [*self._copies.values()]):
                self._drop_closed()
        notice.proceed()

    def _drop_closed(self) -> None:
        held = set()
        for pid in processes.others():
            with contextlib.suppress(OSError):
                for entry in os.scandir(f"/proc/{pid}/fd"):
                    with contextlib.suppress(OSError):
                        held.add(os.readlink(entry))
        for inode in [*self._copies]:
            if f"socket:[{inode}]" not in held:
                del self._copies[inode]

    def _listen(self, notice: Notice) -> None:
        inode = _inode_of(notice)
        if inode not in self._listeners:  # A second call would only change the queue's length.
            copy = self._copies.get(inode)
            if copy is None:
                raise failure(errno.EINVAL)
            if copy.family != _socket.AF_UNIX:
                _keep_on_loopback(copy)
                self._sign(copy, _port_of(copy))
            elif not isinstance(copy.getsockname(), str):
                raise failure(errno.EACCES)  # Any program of the host's could use an abstract name.
            copy.listen(notice.number(1) & 0x7FFFFFFF)
            self._listeners[inode] = listeners.cookie_of(self._copies.pop(inode))
            if len(self._listeners) > _MAX_LISTENERS:
                del self._listeners[next(iter(self._listeners))]
        notice.succeed()

    def _connect(self, notice: Notice, report: Callable[[Refusal], None]) -> None:
        inode, address = _inode_of(notice), _address(notice)
        copy = self._copies.get(inode)
        if copy is None:
            raise failure(errno.EISCONN)
        if len(self._connecting) >= _MAX_CONNECTING:
            raise failure(errno.EAGAIN)
        is_unix = copy.family == _socket.AF_UNIX
        if address[:2] != struct.pack("H", copy.family) or len(address) < 3:
            raise failure(errno.EAFNOSUPPORT)
        try:
            connect = (
                self._route_unix(notice, copy, address) if is_unix else self._route(copy, address)
            )
        except _RefusedError as error:
            if self._setup["explains"] or self._setup["proxy"]:
                report(("connect", error.args[0], error.args[1]))
            raise failure(error.args[0]) from None
        self._connecting.add(notice)
        del self._copies[inode]  # The server must see the end when the tool closes its socket.
        try:  # In a thread, since it waits for as long as the server's queue is full.
            _thread.start_new_thread(self._finish, (notice, {inode: copy}, connect))
        except RuntimeError:
            self._connecting.remove(notice)
            raise failure(errno.EAGAIN) from None

    def _finish(
        self, notice: Notice, taken: dict[int, _socket.socket], connect: Callable[[], int]
    ) -> None:
        try:
            error = connect()
        except OSError as raised:
            error = raised.errno or errno.ETIMEDOUT
        if error not in (0, errno.EINPROGRESS):  # The tool may try again.
            self._copies.update(taken)
        self._connecting.discard(notice)
        if error:
            notice.fail(error)
        else:
            notice.succeed()

    def _route(self, copy: _socket.socket, address: bytes) -> Callable[[], int]:
        host, port = host_and_port(address)
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if not host:
            raise failure(errno.EINVAL)
        if is_outside(host):
            raise _RefusedError(errno.ENETUNREACH, target)
        mapped = "::ffff:" if copy.family == _socket.AF_INET6 else ""
        if mapped:
            _keep_on_loopback(copy)
        proxy = self._setup["proxy"]
        if proxy and port == proxy["port"]:
            return lambda: copy.connect_ex((f"{mapped}127.0.0.1", port))
        if proxy and port in proxy["forwarded"]:
            place = b"%s:%d" % (b"[::1]" if host == "::1" else b"localhost", port)
            return lambda: _through_gateway(
                copy, (f"{mapped}127.0.0.1", proxy["port"]), place, proxy["authorization"]
            )
        if not self._are_ours(listeners.on_port(port)):
            raise _RefusedError(errno.ECONNREFUSED, target)
        self._sign(copy, port)
        return lambda: copy.connect_ex((host if ":" in host else mapped + host, port))

    def _route_unix(
        self, notice: Notice, copy: _socket.socket, address: bytes
    ) -> Callable[[], int]:
        name = address[2:]
        if name.startswith(b"\0"):
            raise failure(errno.ECONNREFUSED)
        pinned = io.FileIO(metadata.pin(notice, AT_FDCWD, name.partition(b"\0")[0], 0))
        path = os.readlink(f"/proc/self/fd/{pinned.fileno()}")
        if path not in self._setup["granted_sockets"]:
            found = listeners.on_inode(os.fstat(pinned.fileno()).st_ino)
            if self._is_writable(path) and not found:
                raise failure(errno.ECONNREFUSED)
            if not (self._is_writable(path) and self._are_ours(found)):
                raise _RefusedError(errno.EACCES, path)
        return lambda: copy.connect_ex(f"/proc/self/fd/{pinned.fileno()}")

    def _are_ours(self, cookies: set[bytes]) -> bool:
        return bool(cookies) and cookies <= {*self._listeners.values()}

    def _sign(self, copy: _socket.socket, port: int) -> None:
        key = self._setup["tcp_key"]
        if key and port not in self._setup["published"]:
            for option in signing_options(copy.family, key):
                copy.setsockopt(_socket.IPPROTO_TCP, TCP_MD5SIG_EXT, option)


class _RefusedError(Exception):
    """The arguments are the errno and the target."""


def _keep_on_loopback(copy: _socket.socket) -> None:
    """Binding to a link-local address changes a socket's device. Once it is bound, nothing can."""
    if not _port_of(copy):
        copy.bind(("", 0))
    if copy.getsockopt(_socket.SOL_SOCKET, _SO_BINDTODEVICE, 16) != b"lo\0":
        raise failure(errno.EACCES)


def signing_options(family: int, key: bytes) -> list[bytes]:
    """A `tcp_md5sig` for every peer of each version: its prefix has the length 0."""
    peers = [bytes(24)]
    if family == _socket.AF_INET6:
        peers.append(bytes(6) + _socket.inet_pton(family, "::ffff:0.0.0.0"))
    return [struct.pack("H126sBBHi80s", family, peer, 1, 0, len(key), 0, key) for peer in peers]


def _through_gateway(
    copy: _socket.socket, gateway: tuple[str, int], place: bytes, authorization: bytes
) -> int:
    """Asks the gateway for a tunnel, as a program that honours a proxy would have."""
    error = copy.connect_ex(gateway)
    if error not in (0, errno.EINPROGRESS):
        return error
    _await(copy, select.POLLOUT)
    request = b"CONNECT %s HTTP/1.1\r\nProxy-Authorization: Basic %s\r\n\r\n"
    copy.send(request % (place, authorization), _socket.MSG_NOSIGNAL)
    reply = b""
    while not reply.endswith(b"\r\n\r\n"):  # Byte by byte, since the rest is the tool's.
        _await(copy, select.POLLIN)
        byte = copy.recv(1)
        if not byte:
            break
        reply += byte
    return 0 if reply.startswith(b"HTTP/1.1 200 ") else errno.ECONNREFUSED


def _await(copy: _socket.socket, event: int) -> None:
    poller = select.poll()
    poller.register(copy, event)
    if not poller.poll(_GATEWAY_SECONDS * 1000):
        raise failure(errno.ETIMEDOUT)


def _inode_of(notice: Notice) -> int:
    try:
        name = os.readlink(f"/proc/{notice.pid}/fd/{notice.number(0)}")
    except FileNotFoundError:
        raise failure(errno.EBADF) from None
    if not name.startswith("socket:["):
        raise failure(errno.ENOTSOCK)
    return int(name[8:-1])


def _address(notice: Notice) -> bytes:
    if not 0 <= notice.number(2) <= _LONGEST_ADDRESS:
        raise failure(errno.EINVAL)
    return notice.read(notice.arguments[1], notice.number(2))


def _port_of(copy: _socket.socket) -> int:
    return 0 if copy.family == _socket.AF_UNIX else int(copy.getsockname()[1])
