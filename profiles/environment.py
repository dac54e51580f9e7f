"""The child's environment, built from an allowlist. The backend adds HOME and TMPDIR."""

import os
import re
from collections.abc import Iterable, Mapping

_INHERITED = (
    "COLORTERM",
    "JAVA_HOME",
    "NO_COLOR",
    "PYENV_VERSION",
    "RBENV_VERSION",
    "RUSTUP_TOOLCHAIN",
    "TERM",
    "VIRTUAL_ENV",
)
_FIXED = {
    # Present without locale files, and keeps error messages in the English that denials read.
    "LANG": "C.UTF-8",
    "GIT_TERMINAL_PROMPT": "0",
    "PAGER": "cat",
}
_SECRET_NAME = re.compile(
    r"SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|APIKEY|TOKEN(?!IZ)|(^|_)(KEYS?|PASS|PAT)(_|$)",
    re.IGNORECASE,
)
# Shorter values ("1", "true") would be found everywhere.
_SHORTEST_SECRET = 8


def child_environment(host: Mapping[str, str], granted: Iterable[str]) -> dict[str, str]:
    names = (*_INHERITED, *granted)
    inherited = {name: host[name] for name in names if name in host}
    return {**_FIXED, "PATH": host.get("PATH", os.defpath), **inherited}


def secret_variables(host: Mapping[str, str]) -> dict[str, str]:
    """The host's variables whose names mark them as secrets."""
    return {
        name: value
        for name, value in host.items()
        if len(value) >= _SHORTEST_SECRET and _SECRET_NAME.search(name)
    }
