"""Reads the host's proxy variables, and chooses the proxy for a destination. Pure."""

import ipaddress
import re
from collections.abc import Iterator, Mapping
from urllib.parse import unquote, urlsplit

from fumehood.profiles.network.access import Proxy, Upstream
from fumehood.profiles.network.hosts import is_address, is_localhost

_DEFAULT_PORTS = {"http": 80, "socks5": 1080, "socks5h": 1080}
_LONGEST_SOCKS_FIELD = 255


def variable(environment: Mapping[str, str], name: str) -> str:
    return (environment.get(name.lower()) or environment.get(name, "")).strip()


def proxies_in(environment: Mapping[str, str]) -> Iterator[tuple[str, Proxy]]:
    """By the scheme that each serves. ALL_PROXY serves a scheme that has no variable."""
    for scheme in ("http", "https"):
        own = f"{scheme.upper()}_PROXY"
        name = own if variable(environment, own) else "ALL_PROXY"
        if text := variable(environment, name):
            yield scheme, _parse(name, text)


def _parse(name: str, text: str) -> Proxy:
    """No problem quotes the text, which may hold a password."""
    try:
        url = urlsplit(text if "://" in text else f"http://{text}")
        port = url.port
    except ValueError:
        return Proxy(problem=f"{name} must be a URL")
    if url.scheme not in _DEFAULT_PORTS or not url.hostname:
        return Proxy(problem=f"{name} must be an http://, socks5:// or socks5h:// proxy")
    user, password = (unquote(each or "").encode() for each in (url.username, url.password))
    if url.scheme != "http" and max(len(user), len(password)) > _LONGEST_SOCKS_FIELD:
        return Proxy(problem=f"{name} must have a shorter user name and password for SOCKS")
    return Proxy(url.scheme, url.hostname, port or _DEFAULT_PORTS[url.scheme], user, password)


def proxy_for(upstream: Upstream, name: str, port: int, *, is_http: bool = False) -> Proxy | None:
    """None for a direct connection. `is_http` says that the connection carries plain HTTP."""
    address = upstream.addresses.get(name) or (name if is_address(name) else None)
    if is_localhost(name) or (address or "").startswith(("127.", "::1")):
        return None
    entries = re.split(r"[,\s]+", upstream.no_proxy.lower())
    if any(_exempts(entry, name, address, port) for entry in entries):
        return None
    return upstream.proxies.get("http" if is_http or port == 80 else "https")


def _exempts(entry: str, name: str, address: str | None, port: int) -> bool:
    """One entry of NO_PROXY, in the forms that curl and Go accept. No name is looked up."""
    if with_port := re.fullmatch(r"(\[.*\]|[^:]*):([0-9]{1,5})", entry):
        if int(with_port[2]) != port:
            return False
        entry = with_port[1]
    try:
        addresses = ipaddress.ip_network(entry.strip("[]"), strict=False)
    except ValueError:
        if entry == "*" or is_address(name):
            return entry == "*"
        if entry.startswith("*."):
            return name.endswith(entry[1:].rstrip("."))
        return f".{name}".endswith(f".{entry.strip('.')}")
    try:
        return ipaddress.ip_address(address or "") in addresses
    except ValueError:
        return False
