"""Rewrites the requests and replies that the gateway reads as HTTP. Pure."""

import base64
import binascii
import re
from collections.abc import Sequence
from typing import Any
from urllib.parse import unquote_plus

import h11

from fumehood.profiles.network.access import Credential
from fumehood.profiles.network.host_sniffing import all_match, hosts_in_target
from fumehood.profiles.network.masking import Masking
from fumehood.profiles.network.request_rules import Rule, is_plain
from fumehood.profiles.network.upstream import StoppedError

Headers = list[tuple[bytes, bytes]]
# Each could get a reply that cannot be searched, because it is compressed or partial.
_DROPPED = (b"accept-encoding", b"te", b"range", b"if-range", b"request-range")
_METHOD_OVERRIDES = (b"x-http-method-override", b"x-http-method", b"x-method-override")
# Some servers take the path or the site from these.
_TARGET_OVERRIDES = (b"x-original-url", b"x-original-uri", b"x-rewrite-url", b"x-forwarded-host")
_LONGEST_SHOWN_PATH = 500


def ruled_request(request: h11.Request, rules: Sequence[Rule]) -> h11.Request:
    """The request to send to a host that has rules. Raises StoppedError."""
    path = request.target.decode("latin-1").partition("?")[0]
    for method in sorted(_methods(request)):
        if any(rule.allows(method, path) for rule in rules):
            continue
        if not (is_plain(path) and method.isalpha() and len(method + path) < _LONGEST_SHOWN_PATH):
            raise StoppedError("no rule allows a request whose path or method is not plain")
        raise StoppedError(f"{method} {path}", "request")
    if any(key.replace(b"_", b"-") in _TARGET_OVERRIDES for key, _ in request.headers):
        raise StoppedError("a header of a request could replace its path or its host")
    if not (_is_chunked(request) or int(dict(request.headers).get(b"content-length", 0))):
        return request
    # A server that leaves a body unread would take it for the next request, which no rule has seen.
    if request.method in (b"GET", b"HEAD"):
        raise StoppedError("a GET or HEAD request to a host with rules cannot have a body")
    headers = [each for each in request.headers.raw_items() if each[0].lower() != b"connection"]
    headers.append((b"Connection", b"close"))
    return h11.Request(method=request.method, target=request.target, headers=headers)


def _methods(request: h11.Request) -> set[str]:
    """Each method that a server might take the request to have."""
    # An upgrade starts as a GET, but can write, so it is listed by name.
    is_upgrade = is_websocket(request)
    methods = {"WEBSOCKET"} if is_upgrade else set()
    if not (is_upgrade and request.method == b"GET"):
        methods.add(request.method.decode())
    for key, value in request.headers:
        if key.replace(b"_", b"-") in _METHOD_OVERRIDES:
            methods.add(value.decode("latin-1"))
    query = unquote_plus(request.target.decode("latin-1").partition("?")[2])
    return methods | set(re.findall(r"(?i)(?:\A|[&;]) *[_.]method=([^&;]*)", query))


def upstream_request(
    request: h11.Request, name: str, credentials: Sequence[Credential], *, is_private: bool
) -> tuple[h11.Request, list[bytes]]:
    """The request to send, and the Basic logins in it that hold a secret. Raises StoppedError."""
    hosts = [value.decode("latin-1") for key, value in request.headers if key == b"host"]
    if not all_match(name, [*hosts, *hosts_in_target(request.method, request.target)]):
        raise StoppedError("a request named another host")
    if request.method == b"CONNECT":
        raise StoppedError("a tunnel cannot be searched for the credential")
    # No other protocol that a connection can be upgraded to is searched.
    dropped = set() if is_websocket(request) else {b"upgrade", b"http2-settings"}
    dropped.add(b"sec-websocket-extensions")  # They compress the frames.
    headers: Headers = [] if hosts else [(b"Host", name.encode())]  # HTTP/1.0 needs none.
    if credentials:
        dropped.update(_DROPPED)
        headers.append((b"Accept-Encoding", b"identity"))
    filled = []
    for key, value in request.headers.raw_items():
        for credential in credentials:
            if key.decode().lower() != credential.header.lower():
                continue
            lent = _with_value(value, credential)
            if lent != value:
                _check_use(credential, _methods(request), is_private)
                value = lent
                if lent.startswith(b"Basic "):
                    filled.append(lent.removeprefix(b"Basic "))
        # A server that believed the length could take the rest for a request of its own.
        is_framed_twice = key.lower() == b"content-length" and _is_chunked(request)
        if key.lower() not in dropped and not is_framed_twice:
            headers.append((key, value))
    return h11.Request(method=request.method, target=request.target, headers=headers), filled


def for_proxy(request: h11.Request, authority: str, login: bytes) -> h11.Request:
    """The request as an HTTP proxy takes it. The child's own target never chooses the server."""
    path = re.sub(rb"\A[^/]*://[^/?#]*/?", b"/", request.target)
    if not path.startswith(b"/") and path != b"*":
        raise StoppedError("a request's target was neither a path nor a URL")
    if request.method.upper() == b"TRACE":
        raise StoppedError("a TRACE request could give back the proxy's login")
    headers = [each for each in request.headers.raw_items() if each[0].lower()[:6] != b"proxy-"]
    if login:
        headers.append((b"Proxy-Authorization", b"Basic " + login))
    target = b"http://" + authority.removesuffix(":80").encode() + path.removeprefix(b"*")
    return h11.Request(method=request.method, target=target, headers=headers)


def is_websocket(message: h11.Request | h11.InformationalResponse) -> bool:
    return [value.lower() for key, value in message.headers if key == b"upgrade"] == [b"websocket"]


def masked_reply(event: object, masking: Masking) -> list[h11.Event]:
    """What the child gets for one event of the server's. Raises StoppedError."""

    def masked(headers: Any) -> Headers:
        return [(k, masking.whole(v)) for k, v in headers.raw_items() if masking.whole(k) == k]

    if isinstance(event, h11.Response):
        reason, status = masking.whole(event.reason), event.status_code
        return [h11.Response(status_code=status, reason=reason, headers=masked(event.headers))]
    if isinstance(event, h11.InformationalResponse) and event.status_code == 101:
        if not is_websocket(event):
            raise StoppedError("it switched to a protocol that could hide the credential")
        reason, headers = b"Switching Protocols", masked(event.headers)
        return [h11.InformationalResponse(status_code=101, reason=reason, headers=headers)]
    if isinstance(event, h11.InformationalResponse):
        go_on = h11.InformationalResponse(status_code=100, headers=[])
        return [go_on] if event.status_code == 100 else []
    if isinstance(event, h11.Data):
        data = masking.feed(bytes(event.data))
        return [h11.Data(data)] if data else []
    if isinstance(event, h11.EndOfMessage):
        data, end = masking.flush(), h11.EndOfMessage(headers=masked(event.headers))
        return [h11.Data(data), end] if data else [end]
    raise StoppedError("it closed the connection without a response", "unreachable")


def check_searchable(response: h11.Response, method: bytes) -> None:
    """Raises StoppedError."""
    codings = [value.lower() for key, value in response.headers if key == b"content-encoding"]
    has_body = method != b"HEAD" and response.status_code not in (204, 304)
    if has_body and (set(codings) - {b"identity", b""} or response.status_code == 206):
        raise StoppedError("a reply was compressed or partial, so it could hide the credential")


def _is_chunked(request: h11.Request) -> bool:
    return any(key == b"transfer-encoding" for key, _ in request.headers)


def _with_value(header: bytes, credential: Credential) -> bytes:
    placeholder, value = credential.placeholder.encode(), credential.value.encode()
    scheme, _, rest = header.partition(b" ")
    if scheme.lower() == b"basic" and placeholder not in rest:
        try:
            pair = base64.b64decode(rest.strip(), validate=True)
        except binascii.Error:
            return header
        if placeholder in pair:
            return b"Basic " + base64.b64encode(pair.replace(placeholder, value))
    return header.replace(placeholder, value)


def _check_use(credential: Credential, methods: set[str], is_private: bool) -> None:
    if not is_private:
        raise StoppedError(f"{credential.variable} is never sent in clear text; use https")
    if credential.methods is not None and methods - set(credential.methods):
        raise StoppedError(
            f"{credential.variable} is injected only for {', '.join(credential.methods)}"
        )
