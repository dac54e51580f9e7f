"""Joins a sandbox's empty network namespace to its gateway.

The sandbox's first process makes sockets and passes them out. We own its user namespace, so we can
bind them to any port there. The address on which a connection arrives tells which name it is for.
"""

import contextlib
import fcntl
import socket
import struct

from fumehood.profiles import forks
from fumehood.profiles.job import SandboxError
from fumehood.profiles.linux.bubblewrap.setup import gateway_ports
from fumehood.profiles.linux.inside.sockets import RESOLVER
from fumehood.profiles.network import dns
from fumehood.profiles.network.access import Network
from fumehood.profiles.network.gateway import Gateway
from fumehood.profiles.network.hosts import IPV6_LOOPBACK, is_address, plain_name
from fumehood.profiles.network.listening import Link
from fumehood.profiles.network.tally import Destination

_SIOCSIFADDR, _SIOCSIFNETMASK = 0x8916, 0x891C
_MAX_LATE_LISTENERS = 100
_LONGEST_PACKET = 4096


def attach(network: Network, descriptors: list[int]) -> Gateway:
    """Takes over what `inside.sockets.Sockets` has passed out. Raises SandboxError."""
    with forks.no_fork:
        sockets = [forks.private(socket.socket(fileno=each)) for each in descriptors]
    gateway = Gateway(network)
    try:
        _Endpoints(gateway, *sockets)
    except (OSError, TypeError, ValueError) as error:
        gateway.close()
        forks.close(*sockets)
        is_refused = isinstance(error, PermissionError)
        cause = "; use a bwrap that is not set-user-ID" if is_refused else ""
        raise SandboxError(f"the sandbox's network could not be set up: {error}{cause}") from None
    return gateway


def receive_sockets(line: socket.socket) -> tuple[bytes, list[socket.socket]]:
    """One short message and its socket. `socket.recv_fds` drops its flags, close-on-exec too."""
    data, rights, _, _ = line.recvmsg(64, socket.CMSG_LEN(4), socket.MSG_CMSG_CLOEXEC)
    numbers = [number for _, _, packed in rights for number in memoryview(packed).cast("i")]
    return data, [forks.private(socket.socket(fileno=number)) for number in numbers]


def add_address(inside: socket.socket, number: int, address: str) -> None:
    """Adds exactly one address to the loopback of that socket's namespace."""
    for request, value in ((_SIOCSIFADDR, address), (_SIOCSIFNETMASK, "255.255.255.255")):
        setting = struct.pack(
            "16sH2x4s16x", b"lo:%d" % number, socket.AF_INET, socket.inet_aton(value)
        )
        fcntl.ioctl(inside, request, setting)


class _Endpoints:
    """The resolver and the listeners, which lead from inside the sandbox to the gateway."""

    def __init__(
        self,
        gateway: Gateway,
        news: socket.socket,
        resolver: socket.socket,
        *listeners: socket.socket,
    ) -> None:
        self._gateway, self._news, self._resolver = gateway, news, resolver
        self._addresses, self._ports = dns.Addresses(), gateway_ports(gateway.network)
        self._late: set[tuple[str, int]] = set()
        names = {host.name for host in gateway.network.allowed}
        listed = (name for name in names if is_address(name) and not name.startswith("127."))
        # With 127.0.0.1 alone, the C library takes the machine to have no IPv4, and asks nobody.
        for number, address in enumerate((RESOLVER, *listed)):
            add_address(resolver, number, address)
        resolver.bind((RESOLVER, 53))
        gateway.listening.watch(resolver, self._answer)
        gateway.listening.watch(news, self._hear_of_connection)
        for listener, port in zip(listeners, self._ports, strict=True):
            if listener.family == socket.AF_INET6:  # It serves IPv4 too.
                listener.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
            listener.bind(("", port))
            gateway.listening.listen(listener, self._serve)
        gateway.listening.start()

    def _answer(self) -> bool:
        packet, sender = self._resolver.recvfrom(_LONGEST_PACKET)
        if reply := dns.answer(packet, self._address_of):
            self._resolver.sendto(reply, sender)
        return True

    def _address_of(self, asked: str) -> str | None:
        """A name that is not allowed gets an address too, so that its refusal can name the port."""
        name = plain_name(asked)
        if name is None or is_address(name) or name == IPV6_LOOPBACK:
            return None
        self._gateway.note_look_up(name)
        return "127.0.0.1" if name == "localhost" else self._addresses.of(name)

    def _hear_of_connection(self) -> bool:
        """A tool is about to connect. This only prepares for it: `_serve` decides again."""
        with forks.no_fork:
            news, spares = receive_sockets(self._news)
        if not news:
            return False
        place = (news.split()[0].decode(), int(news.split()[1]))
        may_pass = self._gateway.may_pass(self._addresses.name_at(place[0]), place[1])
        is_new = place[1] not in self._ports and place not in self._late
        if spares and may_pass and is_new and len(self._late) < _MAX_LATE_LISTENERS:
            with contextlib.suppress(OSError):  # A server in the sandbox has that port.
                spares[0].bind(place)
                self._gateway.listening.listen(spares.pop(), self._serve)
                self._late.add(place)
        forks.close(*spares)
        self._news.send(bytes([may_pass]))
        return True

    def _serve(self, link: Link, client: socket.socket) -> None:
        address, port = client.getsockname()[:2]
        name = self._addresses.name_at(address.removeprefix("::ffff:"))
        self._gateway.serve(
            link, client, Destination(IPV6_LOOPBACK if name == "::1" else name, port)
        )
