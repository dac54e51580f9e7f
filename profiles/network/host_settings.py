"""Reads the host's certificate variables."""

import glob
import os
import re
import ssl
from collections.abc import Callable, Mapping

from fumehood.profiles.network.access import CERTIFICATE_VARIABLES

_SYSTEM_FILES = (
    *("/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt"),
    *("/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"),
)
# Certificates alone, since such a file may hold a private key too.
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----[A-Za-z0-9+/=\s]+-----END CERTIFICATE-----"


def certificates_in(text: str) -> list[str]:
    return re.findall(_CERTIFICATE, text, re.ASCII)


def has_own_certificates(environment: Mapping[str, str]) -> bool:
    return any(environment.get(name) for name in (*CERTIFICATE_VARIABLES, "SSL_CERT_DIR"))


def trusted_certificates(
    environment: Mapping[str, str], check: Callable[[str, str], object]
) -> str:
    """In PEM. `check` gets each variable and its path, and raises if a tool could write there."""
    named = [(name, path) for name in CERTIFICATE_VARIABLES if (path := environment.get(name))]
    folders = [each for each in environment.get("SSL_CERT_DIR", "").split(os.pathsep) if each]
    for name, path in (*named, *(("SSL_CERT_DIR", each) for each in folders)):
        check(name, os.path.abspath(path))
    files = [path for _, path in named]
    files += (path for each in folders for path in glob.glob(f"{glob.escape(each)}/*.[0-9]"))
    if not environment.get("SSL_CERT_FILE"):  # It replaces the system's, and the others add.
        usual = (ssl.get_default_verify_paths().openssl_cafile, *_SYSTEM_FILES)
        files += [*filter(os.path.isfile, usual)][:1]
    found: dict[str, None] = {}
    for path in filter(os.path.isfile, dict.fromkeys(files)):
        with open(path, encoding="ascii", errors="replace") as file:
            found |= dict.fromkeys(certificates_in(file.read()))
    return "".join(f"{each}\n" for each in found)
