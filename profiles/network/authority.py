"""A certificate authority that only one supervisor's sandboxes trust. Its key stays in memory."""

import datetime
import functools
import ipaddress
import os
import ssl
import tempfile
from typing import Any

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID

from fumehood.profiles.network.hosts import is_address, is_localhost

_VALID = datetime.timedelta(days=365)
_PEM = serialization.Encoding.PEM


class Authority:
    """Vouches for a credential's hosts, so that the gateway can read what a child sends to them."""

    def __init__(self) -> None:
        self._key = ec.generate_private_key(ec.SECP256R1())
        self._name = _name(f"fumehood {os.urandom(4).hex()}")
        signs_certificates = x509.KeyUsage(
            False, False, False, False, False, True, True, False, False
        )
        limits = x509.BasicConstraints(ca=True, path_length=0)
        self.certificate = self._signed(self._name, self._key, limits, signs_certificates).decode()
        self.context_for = functools.lru_cache(maxsize=64)(self._context_for)

    def _context_for(self, name: str) -> ssl.SSLContext:
        key = ec.generate_private_key(ec.SECP256R1())
        names = [
            x509.IPAddress(ipaddress.ip_address(each))
            if is_address(each) or ":" in each
            else x509.DNSName(each)
            for each in (["localhost", "127.0.0.1", "::1"] if is_localhost(name) else [name])
        ]
        serves = x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH])
        certificate = self._signed(
            _name(name[:64]), key, x509.SubjectAlternativeName(names), serves
        )
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.set_alpn_protocols(["http/1.1"])
        context.sni_callback = lambda wire, sni, _: setattr(wire, "named", [sni] if sni else [])
        # Python loads a key only from a file, so it is there for a moment, and encrypted.
        password = os.urandom(32).hex().encode()
        locked = serialization.BestAvailableEncryption(password)
        with tempfile.NamedTemporaryFile(buffering=0) as file:
            file.write(
                certificate + key.private_bytes(_PEM, serialization.PrivateFormat.PKCS8, locked)
            )
            context.load_cert_chain(file.name, password=password)
        return context

    def _signed(self, subject: x509.Name, key: ec.EllipticCurvePrivateKey, *more: Any) -> bytes:
        start = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=1)
        number, public = x509.random_serial_number(), key.public_key()
        builder = x509.CertificateBuilder(
            self._name, subject, public, number, start, start + _VALID
        )
        for extension in (
            x509.SubjectKeyIdentifier.from_public_key(public),
            x509.AuthorityKeyIdentifier.from_issuer_public_key(self._key.public_key()),
            *more,
        ):
            is_critical = isinstance(extension, x509.BasicConstraints | x509.KeyUsage)
            builder = builder.add_extension(extension, is_critical)
        return builder.sign(self._key, hashes.SHA256()).public_bytes(_PEM)


def _name(text: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, text)])
