"""Checks a policy's network settings as it loads. Each function raises ValueError."""

import re
from collections.abc import Mapping

from fumehood.executor.policy.document import Document
from fumehood.profiles.network.hosts import is_address, is_localhost, parse_hosts, parse_name
from fumehood.profiles.network.request_rules import check_list, parse_rules

_TOKEN = r"[!#$%&'*+.^_`|~0-9A-Za-z-]+"
_OUR_HEADERS = ("host", "content-length", "transfer-encoding", "connection", "accept-encoding")


def check_addresses(hosts: Mapping[str, str]) -> None:
    import ipaddress

    for name, address in hosts.items():
        plain = parse_name(name)
        if is_address(plain) or is_localhost(plain):
            raise ValueError(f"{name!r} is an address or localhost, and needs no entry; remove it")
        try:
            ipaddress.ip_address(address.strip())
        except ValueError:
            raise ValueError(f"{name}: {address!r} must be an IP address, with no port") from None


def check_ports(ports: tuple[int, ...]) -> None:
    if len(set(ports)) < len(ports) or not all(0 < port < 1 << 16 for port in ports):
        raise ValueError("give each port once, as a number from 1 to 65535")


def check_credentials(document: Document) -> None:
    for index, entry in enumerate(document.credentials):
        try:
            if not re.fullmatch(r"[A-Za-z_]\w*", entry.env, re.ASCII):
                raise ValueError("env: give the name of a variable, and not its value")
            if not parse_hosts(entry.hosts):
                raise ValueError("hosts: name at least one")
            if any(host.name == "*" for host in parse_hosts(entry.hosts)):
                raise ValueError("hosts: '*' would send the value to anyone; name its hosts")
            if parse_rules(entry.hosts):
                raise ValueError("hosts: name hosts alone; put request rules in sandbox.network")
            if not re.fullmatch(_TOKEN, entry.header) or entry.header.lower() in _OUR_HEADERS:
                raise ValueError("header: give a header's name alone, such as 'X-API-Key'")
            if entry.methods == () or not all(each.isalpha() for each in entry.methods or ()):
                raise ValueError("methods: list them as in ['GET', 'HEAD'], or leave the key out")
            if [each.env for each in document.credentials].count(entry.env) > 1:
                raise ValueError(
                    f"env: {entry.env} has another entry; give one entry all its hosts"
                )
        except ValueError as error:
            raise ValueError(f"credentials[{index}]: {error}") from None


def check_together(document: Document) -> None:
    """Checks the settings against each other, once parents and command line are merged in."""
    sandbox = document.sandbox
    check_list(sandbox.network)
    for entry in document.credentials:
        if entry.env in (*sandbox.env, *sandbox.set_env):
            raise ValueError(
                f"{entry.env} is a credential, so tools get a placeholder for it; "
                "remove it from sandbox.env and sandbox.set_env"
            )
    if sandbox.publish and not document.session.persistent:
        raise ValueError(
            "sandbox.publish opens a persistent sandbox's ports; set persistent = true"
        )
    for host in parse_hosts(sandbox.network):
        if host.port in sandbox.publish:
            raise ValueError(f"sandbox.publish: the sandbox's port {host.port} leads to {host}")


def needs_gateway(document: Document) -> bool:
    """Whether the policy has a setting that would be void without the gateway."""
    sandbox = document.sandbox
    own_lists = (entry.permissions.network for entry in document.tools)
    lists = [sandbox.network, *(each for each in own_lists if isinstance(each, tuple))]
    settings = document.credentials, document.session.ask_network, sandbox.hosts
    return any((*settings, sandbox.deny_network, *map(parse_rules, lists)))
