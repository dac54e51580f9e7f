"""From a policy to each call's network, and from that call's traffic to its result."""

import hashlib
import json
import os
import re
import shlex
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from fumehood.executor.call import Call
from fumehood.executor.errors import ConfigurationError
from fumehood.executor.planning.host_paths import HostPaths, is_socket, out_of_reach
from fumehood.executor.policy.document import CredentialEntry, Document
from fumehood.executor.policy.sockets import host_service
from fumehood.executor.recording.redaction import spellings_of
from fumehood.executor.result import Alert
from fumehood.profiles.denials import MAX_DENIALS, Denial
from fumehood.profiles.job import Outcome, Refusal, Traffic
from fumehood.profiles.network.access import Credential, Network, Upstream
from fumehood.profiles.network.hosts import (
    EVERY_PORT,
    IPV6_LOOPBACK,
    WEB_PORTS,
    Host,
    allows,
    explained,
    is_localhost,
    overlap,
    parse_denied,
    parse_hosts,
    parse_name,
    shown,
)
from fumehood.profiles.network.request_rules import METHODS, parse_rules
from fumehood.profiles.profile import Profile, within_any

if TYPE_CHECKING:
    from fumehood.profiles.network.authority import Authority

_SHORTEST_VALUE = 8
_NO_SYSTEM_VERIFIER = (
    "A program asked macOS to verify a certificate, and the sandbox keeps that service closed, "
    "because it could carry data past the allowlist. Give pip --use-deprecated=legacy-certs. A Go "
    "program such as gh must be built with Go 1.27 or later. Otherwise use curl or git."
)


class Networks:
    """Reads the host's network settings as the supervisor starts, if any call may need them."""

    def __init__(
        self,
        document: Document,
        lists: Sequence[Sequence[str]],
        host: HostPaths,
        environment: Mapping[str, str],
    ) -> None:
        """`lists` are those of the sandbox and of each tool. Raises ConfigurationError."""
        self._made: dict[tuple[tuple[str, ...], bool], Network] = {}
        self._credentials = tuple(_credential(each, environment) for each in document.credentials)
        listed = parse_hosts(entry for each in lists for entry in each)
        for each in self._credentials:
            if not (document.session.ask_network or overlap(each.hosts, listed)):
                raise ConfigurationError(
                    f"credentials: {each.variable} is for {each.hosts[-1]}, which is not on any "
                    "allowlist; add that host to sandbox.network"
                )
        self._denied = parse_denied(document.sandbox.deny_network)
        ends_tls = bool(self._credentials) or any(map(parse_rules, lists))
        self._authority = _new_authority() if ends_tls else None
        if listed or document.session.ask_network:
            self._upstream = _upstream(document, listed, host, environment, ends_tls)

    def of(self, call: Call) -> Network | None:
        return self.for_list(call.network, asks=call.asks_network) if call.has_network else None

    def for_list(self, entries: tuple[str, ...], *, asks: bool) -> Network:
        if (entries, asks) not in self._made:
            allowed = parse_hosts(entries)
            lent = tuple(each for each in self._credentials if asks or overlap(each.hosts, allowed))
            rules = parse_rules(entries)
            authority = self._authority if lent or rules else None
            certificates = self._upstream.trusted + (authority.certificate if authority else "")
            self._made[entries, asks] = Network(
                allowed, self._upstream, asks, lent, certificates, authority, self._denied, rules
            )
        return self._made[entries, asks]


def denials_in(traffic: Traffic, call: Call | None = None) -> Iterator[Denial]:
    for refusal in traffic.refusals:
        if refusal.cause == "request":
            yield _refused_request(refusal, call)
        elif refusal.cause != "unreachable":
            yield Denial("connect", shown(*refusal[:2]), "observed", _remedy(refusal, call))


def _refused_request(refusal: Refusal, call: Call | None) -> Denial:
    """The target is written as the entry that would allow this request and no other."""
    method, _, path = refusal.detail.partition(" ")
    name = "localhost" if refusal.name == IPV6_LOOPBACK else refusal.name
    entry = f"{method} {shown(name, refusal.port)}{path.replace('*', '%2A')}"
    remedy = _listing(entry, call) if method in METHODS else None
    return Denial("request", entry, "observed", remedy)


def with_network(
    others: list[Denial], traffic: Traffic, profile: Profile, call: Call
) -> list[Denial]:
    """The gateway's own refusals come first, and make guesses about the same ones needless."""
    seen = [*denials_in(traffic, call)]
    for denial in others:
        if denial.target.startswith("/") and is_socket(os.path.realpath(denial.target)):
            seen += _for_socket(denial, profile, call)
        elif denial.operation != "connect" or denial.target.startswith("/"):
            seen.append(denial)
        elif not (traffic.refusals and denial.source == "inferred"):
            seen += _with_remedy(denial, profile, call)
    return [*dict.fromkeys(seen)][:MAX_DENIALS]


def _for_socket(denial: Denial, profile: Profile, call: Call) -> list[Denial]:
    """A socket that is out of sight looks like a missing file, but `--read` would not open it."""
    path = os.path.realpath(denial.target)
    if path in profile.granted_sockets:
        return []
    is_grantable = call.takes_sockets and not within_any(path, profile.untrusted)
    is_advisable = is_grantable and not host_service(denial.target, path)
    remedy = f"--socket {shlex.quote(denial.target)}" if is_advisable else None
    return [replace(denial, operation="connect", remedy=remedy)]


def _with_remedy(denial: Denial, profile: Profile, call: Call) -> list[Denial]:
    """Empty if the list allows the host, since the failure then has another cause."""
    text, colon, number = denial.target.replace(IPV6_LOOPBACK, "localhost").partition(":")
    try:
        name = parse_hosts([denial.target])[0].name if text != "network" else None
    except ValueError:
        name = None
    if name is None or call.result.dry_run:
        return [denial]
    name = "localhost" if is_localhost(name) else name
    port = int(number) if colon else None
    if allows(parse_denied(call.sandbox.deny_network), name, port or EVERY_PORT):
        return [denial]
    if profile.network and allows(profile.network.allowed, name, port):
        return []
    return [replace(denial, remedy=remedy_for(name, port, call))]


def alerts_in(traffic: Traffic) -> Iterator[Alert]:
    """An alert for each refusal that a denial's remedy does not explain."""
    for name, port, cause, detail in traffic.refusals:
        if reason := explained(cause, detail):
            ending = "failed" if cause == "unreachable" else "was stopped"
            message = f"The connection to {shown(name, port)} {ending}: {reason}."
            yield Alert("connection_failed", None, message)


def verifier_alerts(outcome: Outcome) -> Iterator[Alert]:
    """-26276 is what macOS answers when its certificate service cannot be reached."""
    said = outcome.stdout.tail + outcome.stderr.tail
    if outcome.enforcement.backend == "seatbelt" and re.search(rb"OSStatus.{0,3}-26276", said):
        yield Alert("connection_failed", None, _NO_SYSTEM_VERIFIER)


def remedy_for(name: str, port: int | None, call: Call | None) -> str:
    name = "localhost" if name == IPV6_LOOPBACK else name
    entry = shown(name, None if port in WEB_PORTS and name != "localhost" else port)
    return _listing(entry, call)


def _listing(entry: str, call: Call | None) -> str:
    if call and call.tool and call.tool.network is not None:
        return f"permissions.network = [{json.dumps(entry)}]"
    return f"--network {shlex.quote(entry)}"


def _remedy(refusal: Refusal, call: Call | None) -> str | None:
    if refusal.cause == "private":
        return f'hosts = {{ "{refusal.name}" = "{refusal.detail}" }}'
    is_unlisted = refusal.cause in ("unlisted", "declined")
    return remedy_for(refusal.name, refusal.port, call) if is_unlisted else None


def _credential(entry: CredentialEntry, environment: Mapping[str, str]) -> Credential:
    from fumehood.profiles.network.masking import Masking

    value = environment.get(entry.env, "").strip()  # `$(cat token)` on Windows files leaves a CR.
    if not value:
        raise ConfigurationError(
            f"credentials: the variable {entry.env} is not set; export it first"
        )
    if len(value) < _SHORTEST_VALUE or not (value.isascii() and value.isprintable()):
        raise ConfigurationError(
            f"credentials: {entry.env} must be one line of ASCII, of at least {_SHORTEST_VALUE} "
            "characters, so that it fits a header and can be found in a reply"
        )
    digits = value.encode().hex()
    texts = {*spellings_of(value), value.lower(), value.upper(), digits, digits.upper()}
    spellings = {*(each.encode() for each in texts), value.encode("utf-16-le")[:-1]}
    Masking(spellings, [value.encode()])  # Compiled now, and not by many first connections at once.
    # The same in every run, because a wrapped program may ask about each key that it has not seen.
    placeholder = f"fumehood-placeholder-{hashlib.sha256(os.fsencode(entry.env)).hexdigest()[:16]}"
    methods = entry.methods and tuple(each.upper() for each in entry.methods)
    hosts = parse_hosts(entry.hosts)
    return Credential(entry.env, placeholder, value, tuple(spellings), hosts, entry.header, methods)


def _new_authority() -> "Authority":
    import fumehood.profiles.network.credential_proxy  # noqa: F401
    from fumehood.profiles.network.authority import Authority

    return Authority()


def _upstream(
    document: Document,
    listed: Sequence[Host],
    host: HostPaths,
    environment: Mapping[str, str],
    ends_tls: bool,
) -> Upstream:
    from fumehood.profiles.network import host_proxy, host_settings

    trusted = ""
    try:
        # On macOS the system's verifier is closed to tools, so they always get a file.
        if ends_tls or sys.platform == "darwin" or host_settings.has_own_certificates(environment):
            trusted = host_settings.trusted_certificates(
                environment, lambda name, path: out_of_reach(name, path, host.untrusted)
            )
    except (OSError, ValueError) as error:
        raise ConfigurationError(str(error)) from None
    addresses = {parse_name(name): value.strip() for name, value in document.sandbox.hosts.items()}
    proxies = dict(host_proxy.proxies_in(environment))
    upstream = Upstream(addresses, proxies, host_proxy.variable(environment, "NO_PROXY"), trusted)
    for each in listed:
        proxy = host_proxy.proxy_for(upstream, *each)
        if proxy and proxy.problem:
            raise ConfigurationError(f"{proxy.problem}, or NO_PROXY must name {each.name}")
    return upstream
