"""What a child may reach, and how the gateway gets there. Plain data."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from fumehood.profiles.network.hosts import EVERY_PORT, Host, allows
from fumehood.profiles.network.request_rules import Rule, rules_for
from fumehood.profiles.values import Value

if TYPE_CHECKING:
    from fumehood.profiles.network.authority import Authority

# Between them, these reach OpenSSL, Python, pip, uv, curl, git, Node, npm, Go and cargo.
CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "PIP_CERT", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "CARGO_HTTP_CAINFO"),
)


class Credential(Value):
    """A secret that the gateway puts into requests, so that the child never holds it."""

    variable: str
    placeholder: str
    value: str = field(repr=False)
    # The forms in which a server might give it back.
    spellings: tuple[bytes, ...] = field(repr=False)
    hosts: tuple[Host, ...]
    header: str
    methods: tuple[str, ...] | None


class Proxy(Value):
    """The host's own proxy."""

    scheme: str = ""
    name: str = ""
    port: int = 0
    user: bytes = b""
    password: bytes = field(default=b"", repr=False)
    # Why it cannot be used. That is an error only for a connection that would go through it.
    problem: str | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Upstream:
    """How one supervisor reaches the outside."""

    # By name, as in /etc/hosts.
    addresses: Mapping[str, str]
    # By scheme, and the value of NO_PROXY.
    proxies: Mapping[str, Proxy]
    no_proxy: str
    # The authorities that the host trusts, in PEM. Empty for the system's own.
    trusted: str


class Network(Value):
    """What one child may reach, and with which credentials."""

    allowed: tuple[Host, ...]
    upstream: Upstream
    # Whether a host that is not listed is put to the job's owner.
    asks: bool = False
    credentials: tuple[Credential, ...] = ()
    # For the child to trust, in PEM. Empty for the system's own.
    certificates: str = field(default="", repr=False)
    authority: "Authority | None" = None
    # These win over `allowed`, and over any answer.
    denied: tuple[Host, ...] = ()
    # The host of each is in `allowed` too.
    rules: tuple[Rule, ...] = ()

    def denies(self, name: str, port: int | None) -> bool:
        """Without a port, whether all its ports are denied."""
        return allows(self.denied, name, port or EVERY_PORT)

    def permits(self, name: str, port: int | None) -> bool:
        return allows(self.allowed, name, port) and not self.denies(name, port)

    def rules_for(self, name: str, port: int) -> list[Rule]:
        """If there are any, only HTTP requests that one of them allows may go there."""
        return rules_for(self.rules, self.allowed, name, port)

    def variables(self, certificates_path: str) -> dict[str, str]:
        """For the child, which finds `certificates` at that path."""
        names: tuple[str, ...] = CERTIFICATE_VARIABLES if self.certificates else ()
        if self.authority:  # A `cafile` in .npmrc would make npm ignore the other variables.
            names = (*names, "npm_config_cafile")
        placeholders = {each.variable: each.placeholder for each in self.credentials}
        return dict.fromkeys(names, certificates_path) | placeholders
