"""Which hosts a list allows, and which addresses they may have. Pure."""

import re
from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from ipaddress import IPv4Address, IPv6Address

WEB_PORTS = (80, 443)
IPV6_LOOPBACK = "[::1]"
_LOOPBACK_NAMES = ("localhost", "127.0.0.1", IPV6_LOOPBACK)
_LABEL = r"[a-z0-9_](?:[a-z0-9_-]{0,62})"
_LONGEST_NAME = 253
# In a deny list, an entry without a port has this one.
EVERY_PORT = 0


class Host(NamedTuple):
    """One entry of a list. A name that starts with `*.` stands for all names beneath the rest."""

    name: str
    port: int

    def covers(self, name: str, port: int | None) -> bool:
        """`name` is in plain form. Without a port, any will do."""
        if port not in (None, self.port) and self.port != EVERY_PORT:
            return False
        if self.name == "*":  # This machine and plain addresses must be listed themselves.
            return not (is_localhost(name) or is_address(name) or ":" in name)
        is_beneath = self.name.startswith("*.") and name.endswith(self.name[1:])
        return is_beneath or is_same(self.name, name)

    def __str__(self) -> str:
        return shown(self.name, self.port or None)


def allows(hosts: Iterable[Host], name: str, port: int | None) -> bool:
    return any(host.covers(name, port) for host in hosts)


def overlap(some: Iterable[Host], others: Iterable[Host]) -> bool:
    return any(a.covers(*b) or b.covers(*a) for a in some for b in others)


def is_same(name: str, other: str) -> bool:
    return name == other or (is_localhost(name) and is_localhost(other))


def is_localhost(name: str) -> bool:
    return name in _LOOPBACK_NAMES


def is_address(name: str) -> bool:
    """Whether a resolver takes it for an IPv4 address, as it does `0x7f000001`."""
    return re.fullmatch(r"\d+|0x[0-9a-f]*", name.rpartition(".")[2]) is not None


def plain_name(text: str) -> str | None:
    """In lower case and without a final dot. None unless it is a DNS name, or is `[::1]`."""
    if text == IPV6_LOOPBACK:
        return text
    name = text.lower().removesuffix(".")
    is_name = text.isascii() and len(name) <= _LONGEST_NAME
    return name if is_name and re.fullmatch(rf"{_LABEL}(?:\.{_LABEL})*", name) else None


def parse_name(text: str) -> str:
    """A name as a person types it. Raises ValueError."""
    spelled = text.strip()
    if not spelled.isascii():
        import idna  # Python's own codec follows the rules of 2003, and so names other hosts.

        try:
            spelled = idna.encode(spelled, uts46=True).decode()
        except UnicodeError as error:
            raise ValueError(f"{text!r} is not a host name: {error}") from None
    name = plain_name(spelled)
    if name is None:
        raise ValueError(f"{text!r} is not a host name; write one such as 'api.example.com'")
    if is_address(name):
        import ipaddress

        try:
            address = ipaddress.IPv4Address(name)
        except ValueError:
            raise ValueError(f"{text!r} is neither a name nor a whole IPv4 address") from None
        if address.is_unspecified or address.is_multicast or name.startswith("127.77."):
            raise ValueError(
                f"{text!r} cannot be on the allowlist; for this machine, write 'localhost:PORT'"
            )
    return name


def split_entry(entry: str) -> tuple[list[str], str, str]:
    """The methods, the host and the path. Only an entry with methods has a path."""
    rule = re.fullmatch(r"([A-Za-z]+(?:, *[A-Za-z]+)*) +(\S+)", entry.strip())
    if not rule:
        return [], entry.strip(), ""
    place, slash, path = (rule[2], "", "") if "://" in rule[2] else rule[2].partition("/")
    return rule[1].replace(" ", "").split(","), place, slash + path


def parse_hosts(entries: Iterable[str]) -> tuple[Host, ...]:
    """Raises ValueError, with the right spelling where there is one."""
    places = (split_entry(entry)[1] for entry in entries)
    return tuple(dict.fromkeys(host for place in places for host in _parse(place, WEB_PORTS)))


def parse_denied(entries: Iterable[str]) -> tuple[Host, ...]:
    """Raises ValueError."""
    hosts = []
    for entry in entries:
        if split_entry(entry)[0]:
            raise ValueError("only whole hosts can be denied; list the requests to allow instead")
        hosts += _parse(entry.strip(), (EVERY_PORT,))
    return tuple(dict.fromkeys(hosts))


def _parse(entry: str, default_ports: tuple[int, ...]) -> list[Host]:
    if re.fullmatch(r"[0-9.]+/\d+", entry):
        raise ValueError(f"{entry!r} is a range; list each address, or use names")
    if url := re.fullmatch(r"(?:(\w[\w+.-]*)://|(?=.*[/@]))(?:[^/]*@)?([^/?#]*).*", entry):
        usual = {"ssh": ":22", "git": ":9418", "postgres": ":5432", "postgresql": ":5432"}
        name, colon, port = url[2].partition(":")
        scheme = (url[1] or ("ssh" if colon else "")).lower()  # As in git@example.com:path.
        place = url[2] if port.isdecimal() else name + usual.get(scheme, "")
        # The message does not quote the entry, which may hold a password.
        raise ValueError(f"an entry is a host and not a URL; write {place!r}")
    if entry.partition("]:")[0] in ("[::1", IPV6_LOOPBACK):
        entry = entry.replace(IPV6_LOOPBACK, "localhost", 1)
    if entry.count(":") > 1:
        raise ValueError(f"{entry!r}: to reach an IPv6 address, give it a name in sandbox.hosts")
    if re.search(r"[,\s]", entry):
        raise ValueError(f"{entry!r} has several parts; give each host as an entry of its own")
    name, colon, port = entry.partition(":")
    if colon and not (re.fullmatch("[0-9]{1,5}", port) and 0 < int(port) < 1 << 16):
        raise ValueError(f"{entry!r}: the port must be a number from 1 to 65535")
    if name.startswith("."):
        raise ValueError(f"{entry!r}: for the names beneath a domain, write '*{entry}'")
    ports = [int(port)] if colon else default_ports
    if name == "*":
        return [Host(name, each) for each in ports]
    rest = name.removeprefix("*.")
    if "*" in rest or (rest != name and is_address(rest)):
        raise ValueError(f"{entry!r}: a star can only start a name, as in '*.example.com'")
    name = parse_name(rest) if rest == name else f"*.{parse_name(rest)}"
    return [Host(name, each) for each in ports]


def _unwrapped(address: str) -> "IPv4Address | IPv6Address":
    """The IPv4 address that an IPv6 one carries, if it is mapped, NAT64 or 6to4."""
    from ipaddress import IPv4Address, IPv6Address, ip_address

    parsed = ip_address(address.partition("%")[0])
    if not isinstance(parsed, IPv6Address):
        return parsed
    if int(parsed) >> 32 in (0xFFFF, 0x64FF9B << 64):
        return IPv4Address(int(parsed) & 0xFFFFFFFF)
    return parsed.sixtofour or parsed


def lists_address(hosts: Iterable[Host], address: str, port: int) -> bool:
    """Whether an entry names this address, in any of its forms."""
    parsed = _unwrapped(address)
    is_here = parsed.is_unspecified or str(parsed) == "::1"
    return allows(hosts, "localhost" if is_here else str(parsed), port)


def is_public(address: str) -> bool:
    """Whether an allowed name may lead to this address even though the policy does not list it."""
    parsed = _unwrapped(address)
    if parsed.version == 6 and int(parsed) >> 125 != 1:  # Only 2000::/3 is in public use.
        return False
    # Before Python 3.11.10, `is_global` lets most of 192.0.0.0/24 through.
    return parsed.is_global and not (parsed.is_multicast or str(parsed).startswith("192.0.0."))


def shown(name: str, port: int | None) -> str:
    """A destination, written as the entry that would allow it."""
    return name if port is None else f"{name}:{port}"


def explained(cause: str, detail: str) -> str:
    """A refusal's cause in words. It is empty for a host that is merely not listed."""
    return {
        "declined": "it was not approved",
        "denied": f"deny_network has {f'its address, {detail}' if detail else 'it'}",
        "private": f"the name leads to {detail}, which is not a public address",
        "request": f"no rule for this host allows {detail}",
    }.get(cause, detail)
